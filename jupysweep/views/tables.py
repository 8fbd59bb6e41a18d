"""A sweep's trials as rows."""

import csv
from collections.abc import Container
from pathlib import Path
from typing import Any

from jupysweep.errors import require
from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord
from jupysweep.spec.values import Json, canonical, is_number
from jupysweep.views.summary import metrics_of

_FIRST, _LAST = ("number", "state"), ("code", "earlier", "attempts", "host", "duration_s", "error")


class Table:
    """A column for each metric and parameter. Where names clash, `metrics.` or `params.` tells them apart."""

    def __init__(self, state: State, live: Container[str]) -> None:
        self._state, self._space, self._live = state, state.definition.space, live
        labels = dict.fromkeys(self._space.params)
        for trial in (
            state.trials if state.epoch > 1 or state.suggests or state.draws < len(state.trials) else ()
        ):
            labels.update(dict.fromkeys(self._space.flatten(trial.params)))
        objectives = state.definition.metrics
        self.params = {k: f"params.{k}" if k in (*_FIRST, *_LAST, *objectives) else k for k in labels}
        taken = {*_FIRST, *_LAST, *self.params.values()}
        self.metrics = {name: f"metrics.{name}" if name in taken else name for name in metrics_of(state)}
        fixed = {label for label, param in self._space.params.items() if param.size == 1 and state.epoch == 1}
        self.varied = [column for label, column in self.params.items() if label not in fixed]
        self.columns = [*_FIRST, *self.metrics.values(), *self.params.values(), *_LAST]

    def row(self, trial: TrialRecord) -> Json:
        attempts = trial.attempts
        return {
            "number": trial.number,
            "state": trial.seen_state(self._live),
            **{self.metrics[k]: v for k, v in trial.metrics.items() if k in self.metrics},
            **{self.params[k]: v for k, v in self._space.flatten(trial.params).items() if k in self.params},
            "code": trial.code,
            "earlier": trial.is_earlier,
            "attempts": len(attempts),
            "host": attempts[-1].claim["hosts"][0] if attempts else None,
            "duration_s": round(sum(a.end["time"] - a.claim["time"] for a in attempts if a.end), 3),
            "error": trial.error,
        }

    def ordered(self, column: str | None = None, descending: bool = False) -> list[TrialRecord]:
        """Trials by a column, blanks last. By default: the running, then the complete, best first."""
        state = self._state
        if column is None:
            name, sign = state.definition.metrics[0], state.definition.signs[0]
            groups = {"running": 0, "complete": 1, "pruned": 2}

            def rank(trial: TrialRecord) -> tuple[int, bool, int, float]:
                value = trial.metrics.get(name) if trial.state in ("complete", "pruned") else None
                group = groups.get(trial.seen_state(self._live), 3)
                return (
                    group > 0,
                    trial.is_earlier,
                    group,
                    sign * value if value is not None and value == value else 0,
                )

            return sorted(state.trials, key=rank)
        values = [(self.row(trial).get(column), trial) for trial in state.trials]
        filled = [(v, t) for v, t in values if v is not None and v == v]
        filled.sort(key=lambda e: (0, e[0], "") if is_number(e[0]) else (1, 0, str(e[0])), reverse=descending)
        return [t for _, t in filled] + [t for v, t in values if v is None or v != v]


def to_dataframe(state: State, live: Container[str]) -> Any:
    require("to_dataframe()", "pandas")
    import pandas

    table = Table(state, live)
    return pandas.DataFrame([table.row(trial) for trial in state.trials], columns=table.columns)


def write_csv(state: State, live: Container[str], path: Path) -> None:
    table = Table(state, live)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, table.columns))
        for row in map(table.row, state.trials):
            writer.writerow(_cell(row.get(column)) for column in table.columns)


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if isinstance(value, list | dict):
        return canonical(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))
    ):
        return "'" + value
    return value
