"""A sweep's trials as rows."""

import csv
from collections.abc import Container
from typing import Any, TextIO

from jupysweep.errors import require
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec.values import Json, canonical, is_number
from jupysweep.views.statistics import estimate, spread_text
from jupysweep.views.summary import best_text, metrics_of
from jupysweep.views.usage import HEADINGS, trial_usage

_FIRST, _LAST = ("number", "state"), ("code", "earlier", "attempts", "host", "duration_s", *HEADINGS, "error")


_NO_LINEAGE = {"member": None, "parent": None}


def _extra_columns(state: State) -> list[str]:
    """The columns that only some sweeps have."""
    columns = []
    if state.definition.repeats:
        columns.append("candidate")
    if state.goal.is_best or any(best.best() for best in state.bests):
        columns.append("best_step")
    if state.definition.pbt:
        columns += ["member", "parent"]
    if state.definition.sizer:
        columns.append("resources")
    if any(entry["op"] == "discard_trial" for entry in state.events):
        columns.append("discarded")
    return columns


class Table:
    """A column for each metric and parameter. Where names clash, `metrics.` or `params.` tells them apart."""

    def __init__(self, state: State, live: Container[str]) -> None:
        self._state = state
        self._space = state.definition.full_space
        self._live = live
        self.extra = _extra_columns(state)
        labels = dict.fromkeys(self._space.params)
        # Otherwise every trial was drawn from this space, and has no other parameter.
        if state.search.epoch > 1 or state.search.suggests or state.search.draws < len(state.trials):
            for trial in state.trials:
                labels.update(dict.fromkeys(self._space.flatten(trial.params)))
        objectives = state.definition.metrics
        self.params = {
            k: f"params.{k}" if k in (*_FIRST, *_LAST, *self.extra, *objectives) else k for k in labels
        }
        taken = {*_FIRST, *_LAST, *self.extra, *self.params.values()}
        self.metrics = {name: f"metrics.{name}" if name in taken else name for name in metrics_of(state)}
        fixed = {
            label
            for label, param in self._space.params.items()
            if param.size == 1 and state.search.epoch == 1
        }
        self.varied = [column for label, column in self.params.items() if label not in fixed]
        self.columns = [*_FIRST, *self.metrics.values(), *self.params.values(), *self.extra, *_LAST]

    def row(self, trial: TrialRecord) -> Json:
        attempts = trial.attempts
        best = trial.best() if "best_step" in self.extra else None
        extra: Json = {
            "candidate": trial.first.number,
            "best_step": best and best[0],
            "discarded": trial.discarded,
            "resources": had.describe() if "resources" in self.extra and (had := trial.resources) else None,
            **(trial.lineage or _NO_LINEAGE),
        }
        return {
            **{name: extra[name] for name in self.extra},
            "number": trial.number,
            "state": trial.seen_state(self._live),
            **{self.metrics[k]: v for k, v in trial.metrics.items() if k in self.metrics},
            **{self.params[k]: v for k, v in self._space.flatten(trial.params).items() if k in self.params},
            "code": trial.code,
            "earlier": trial.is_earlier,
            "attempts": len(attempts),
            "host": attempts[-1].claim["hosts"][0] if attempts else None,
            "duration_s": round(sum(a.end["time"] - a.claim["time"] for a in attempts if a.end), 3),
            **{name: value for name, value in trial_usage(trial).items() if name in HEADINGS},
            "error": trial.error,
        }

    def ordered(self, column: str | None = None, descending: bool = False) -> list[TrialRecord]:
        """Trials by a column, blanks last. By default: the running, then the complete, best first."""
        state = self._state
        if column is None:
            name, sign = state.definition.metrics[0], state.definition.signs[0]
            groups = {"running": 0, "complete": 1, "pruned": 2}

            places = {group.key: n for n, group in enumerate(state.groups)}

            def rank(trial: TrialRecord) -> tuple[int, bool, int, float, float]:
                value = trial.metrics.get(name) if trial.state in ("complete", "pruned") else None
                place = places.get(trial.group, 0)
                if trial.repeats and state.is_sound(trial):  # A candidate's trials stay together.
                    is_part, mean = candidates.rank(state, trial)
                    return True, trial.is_left_out, place, 1 + is_part / 2, mean
                group = groups.get(trial.seen_state(self._live), 3)
                return (
                    group > 0,
                    trial.is_left_out,
                    place,
                    group,
                    sign * value if value is not None and is_number(value) and value == value else 0,
                )

            return sorted(state.trials, key=rank)
        values = [(self.row(trial).get(column), trial) for trial in state.trials]
        filled = [(v, t) for v, t in values if v is not None and v == v]
        filled.sort(key=lambda e: (0, e[0], "") if is_number(e[0]) else (1, 0, str(e[0])), reverse=descending)
        return [t for _, t in filled] + [t for v, t in values if v is None or v != v]


def candidate_rows(state: State, limit: int) -> tuple[list[str], list[list[Any]]]:
    """The best candidates, under their headings."""
    definition = state.definition
    each = max(1, limit // len(state.groups))
    best = [first for group in state.groups for first in candidates.ranked(group)[:each]][:limit]
    points = [definition.space.flatten(trial.point) for trial in best]
    labels = [
        k
        for k in dict.fromkeys(k for each in points for k in each)
        if getattr(definition.space.params.get(k), "size", 0) != 1
    ]
    rows = []
    for trial, point in zip(best, points, strict=True):
        spreads = (
            spread_text(estimate(candidates.values(state, trial, name))) for name in definition.metrics
        )
        count = f"{len(candidates.results(state, trial))} of {len(definition.repeat_points)}"
        rows.append([trial.number, count, *spreads, *(point.get(label, "–") for label in labels)])
    return ["candidate", "repeats", *definition.metrics, *labels], rows


def group_rows(state: State, limit: int) -> tuple[list[str], list[list[Any]]]:
    """The first groups, each with its best result, under their headings."""
    rows = []
    for group in state.groups[:limit]:
        best, ended = group.results.best, sum(group.trials.counts[name] for name in FINAL)
        found = [best_text(group, state.goal.name), best.number] if best else ["–", "–"]
        rows.append([*group.params.values(), ended, group.trials.counts["failed"], *found])
    return [*state.definition.group_names, "done", "failed", f"best {state.goal.name}", "trial"], rows


def to_dataframe(state: State, live: Container[str], history: bool = False) -> Any:
    require("to_dataframe()", "pandas")
    import pandas

    table = Table(state, live)
    if not history:
        return pandas.DataFrame([table.row(trial) for trial in state.trials], columns=table.columns)
    params = {k: "params.step" if column == "step" else column for k, column in table.params.items()}
    rows = []
    for trial in state.trials:
        own = {
            params[k]: v for k, v in state.definition.full_space.flatten(trial.params).items() if k in params
        }
        own |= {"number": trial.number, "state": trial.seen_state(live), "earlier": trial.is_earlier}
        rows += [own | {table.metrics.get(k, k): v for k, v in report.items()} for report in trial.rows()]
    reported = [column for column in table.metrics.values() if any(column in row for row in rows)]
    return pandas.DataFrame(rows, columns=[*_FIRST, "step", *reported, *params.values(), "earlier"])


def write_csv(state: State, live: Container[str], file: TextIO) -> None:
    table = Table(state, live)
    writer = csv.writer(file)
    writer.writerow(map(_cell, table.columns))
    for row in map(table.row, state.trials):
        writer.writerow(_cell(row.get(column)) for column in table.columns)


def _cell(value: Any) -> Any:
    """A value for CSV. Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    if isinstance(value, list | dict):
        return canonical(value)
    if isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))
    ):
        return "'" + value
    return value
