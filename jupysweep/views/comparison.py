"""The best candidates of sweeps, methods or groups, side by side, as a table or a figure for a paper."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupysweep.errors import BadInput, brief, did_you_mean, require, warn
from jupysweep.record.entries import Claim
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json, canonical, is_number
from jupysweep.views import cells, exports, markup, statistics, usage
from jupysweep.views.cells import Key
from jupysweep.views.paper_table import PaperTable
from jupysweep.views.summary import metrics_of
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

SWEEP = "sweep"  # As a name: the sweep that a trial is in.
MAX_METRICS = 8  # That are shown of sweeps with no objective, unless others are named.
_SIGNS = {"min": 1, "minimize": 1, "max": -1, "maximize": -1}

Names = Sequence[str] | str | None
_Span = tuple[TrialRecord, Claim, float, float]


@dataclass
class Cell:
    """The trials that have one value for each name that the table shows.

    Attributes:
        values: The results of its best candidate: for each metric, by repeat.
        progress: After each of its attempts, the GPU hours and the CPU hours so far, and the best result so far.
        fixed: For each value that no search chose, that value as text, and the sweep that has it.
        best: Its best candidate, and the sweep that has it.
        leader: The score and the point of the best candidate that its searches found.
        checked: The points that its confirmations ran.
        sweeps: For each of its sweeps, the one that has superseded its code, if any.
    """

    what: str
    objective: str
    sign: int
    rank: tuple[float, ...] = (math.inf,)
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    trials: int = 0
    gpu_hours: float = 0
    progress: list[tuple[float, float, float]] = field(default_factory=list)
    fixed: dict[str, tuple[str, str]] = field(default_factory=dict)
    sweeps: dict[str, str | None] = field(default_factory=dict)
    best: tuple[cells.Result, SweepView] | None = None
    leader: tuple[float, str] = math.inf, ""
    checked: set[str] = field(default_factory=lambda: {""})

    @property
    def is_confirmed(self) -> bool:
        return not self.rank[0]

    def check(self, sweep: str, state: State, trials: list[TrialRecord], shown: Sequence[str]) -> None:
        """Refuse trials that cannot be ranked with each other, or with those that it has."""
        if (self.objective, self.sign) != (state.goal.name, state.goal.sign):
            raise BadInput(f"the sweeps have different goals, so {self.what} has no best. Compare fewer.")
        if len(self.sweeps) > 1 and (old := next((name for name, by in self.sweeps.items() if by), None)):
            raise BadInput(
                f"{old!r} ran code that {self.sweeps[old]!r} has since replaced, so its results cannot count for "
                f"{self.what}. Leave it out. If the edit does not change results, call keep_results() on "
                f"{self.sweeps[old]!r}."
            )
        for trial in {each.group: each for each in trials}.values():
            for label, value in cells.fixed_values(state, trial).items():
                text, other = self.fixed.setdefault(label, (canonical(value), sweep))
                if text != canonical(value) and label not in shown:
                    where = f" ({other!r} and {sweep!r})" if other != sweep else ""
                    raise BadInput(
                        f"{self.what} would mix results with {label}={text} and {label}={canonical(value)}{where}. "
                        f'Show {label} too, as with columns="{label}" or --columns {label}.'
                    )

    def take_best(
        self, view: SweepView, state: State, trials: list[TrialRecord], warn: Callable[[str], object]
    ) -> None:
        """Take the results of the best candidate among these trials, if that ranks above its own."""
        if not (result := cells.result_of(state, trials, self.what)):
            return
        # Better evidence comes first, since the best of a search is in part luck.
        is_search = (state.definition.origin or {}).get("how") != "confirm"
        rank = is_search, result.rank[0], -len(result.trials), result.rank[1]
        if is_search:
            self.leader = min(self.leader, (result.rank[1], _point_text(result.firsts[0])))
        else:
            self.checked |= set(map(_point_text, trials))
        if rank < self.rank:
            if words := cells.is_ranked(state) and candidates.unvaried(state, result.firsts[0]):
                warn(words)
            metrics = dict.fromkeys(name for trial in result.trials for name in trial.metrics)
            self.best = result, view
            self.rank, self.values = rank, {name: found for name in metrics if (found := result.values(name))}

    def add_progress(self, state: State, trials: list[TrialRecord], spans: list[_Span]) -> float:
        """Add a point for each of these trials' attempts, in the order that they ended. Returns their GPU-hours."""
        gpu, cpu, so_far = self.progress[-1] if self.progress else (0, 0, math.nan)
        gpu_before = gpu
        # A candidate counts once the last of its repeats has ended.
        left = {t.first: len(t.repeats) or 1 for t in trials if candidates.is_whole(state, t)}
        spans.sort(key=lambda each: each[0].attempts[each[1]["attempt"]].ended or math.inf)
        for trial, claim, start, end in spans:
            hours = len(claim["hosts"]) * (end - start) / 3600
            gpu += hours * claim["gpus"]
            cpu += hours * claim["cpus"]
            if claim is trial.attempts[-1].claim and trial.first in left:
                left[trial.first] -= 1
                if not left[trial.first]:
                    mean = candidates.mean(state, trial)
                    is_worse = self.sign * mean > self.sign * so_far  # False while there is none so far.
                    if not is_worse:
                        so_far = mean
            self.progress.append((gpu, cpu, so_far))
        return gpu - gpu_before


def _point_text(trial: TrialRecord) -> str:
    return canonical(trial.point | {cells.SEED: None})


def _names(given: Any, what: str) -> list[str]:
    listed = [] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(listed, list | tuple | Mapping) and all(isinstance(name, str) for name in listed)):
        raise BadInput(f"{what} is a name, or a list of names; not {brief(given)}.")
    return list(dict.fromkeys(listed))


class Comparison:
    """The best candidates of several sweeps, methods or groups, side by side. See `jupysweep.compare`."""

    def __init__(
        self,
        views: Sequence[SweepView],
        by: Names,
        metrics: Names | Mapping[str, str],
        rows: Names = None,
        columns: Names = None,
        is_quiet: bool = False,
    ) -> None:
        self._warn: Callable[[str], object] = (lambda _: None) if is_quiet else warn
        if by is not None and rows is not None:
            raise BadInput("by and rows both name the table's rows. Give one of them.")
        self._rows, self._columns = _names(by, "by") + _names(rows, "rows"), _names(columns, "columns")
        if twice := set(self._rows) & set(self._columns):
            raise BadInput(f"{min(twice)!r} is in both the rows and the columns. Keep one.")
        self._is_bold = rows is not None or columns is not None
        self._rows, self.views = self._rows or self._default_rows(views), views
        self._signs = _signs_of(metrics)
        self._cells: dict[Key, Cell] = {}
        self._known: dict[str, None] = {}  # The names of all metrics and parameters.
        # Each metric's values, beside the objective's.
        self._pairs: dict[str, list[tuple[float, float]]] = {}
        objectives = [name for view in views for name in self._add(view, views)]
        self._check_names()
        self._warn_of_weak_cells()
        self._metrics = _names(metrics, "metrics") or list(dict.fromkeys(objectives))
        for metric in self._metrics:
            if not any(metric in each.values for each in self._cells.values()):
                raise BadInput(
                    f"no best candidate has a number for {brief(metric)}.{did_you_mean(metric, self._known)}"
                )

    def _default_rows(self, views: Sequence[SweepView]) -> list[str]:
        """A row for each sweep, and for each of its groups."""
        each = [[name for name in view.definition.group_names if name != cells.SEED] for view in views]
        shared = [name for name in (each[0] if each else ()) if all(name in names for names in each)]
        rows = [name for name in shared if name not in self._columns]
        return (
            rows
            if rows and len(views) == 1
            else [name for name in (SWEEP, *rows) if name not in self._columns]
        )

    def _add(self, view: SweepView, every: Sequence[SweepView]) -> list[str]:
        """Put a sweep's trials into their cells. Returns the metrics that it has shown by default."""
        is_unique = sum(each.folder.name == view.folder.name for each in every) == 1
        label, names = view.folder.name if is_unique else str(view.folder.path), self._rows + self._columns
        with view.reading() as state:
            summary, superseder = view.summary(), cells.superseded_by(view.folder, state)
            own = [name for name in names if name != SWEEP or name in state.definition.space.params]
            parts = cells.split(state, state.trials.current, own) if own else {(): state.trials.current}
            spans: dict[int, list[_Span]] = {}
            for span in usage.attempt_spans(state, summary.live, summary.now):
                spans.setdefault(span[0].number, []).append(span)
            for part, trials in parts.items():
                values = {SWEEP: label} | dict(zip(own, part, strict=True))
                what = ", ".join(f"{name}={values[name]}" for name in names)
                key = tuple(values[name] for name in names)
                cell = self._cells.setdefault(key, Cell(what, state.goal.name, state.goal.sign))
                cell.sweeps[label] = superseder
                cell.check(label, state, trials, names)
                cell.take_best(view, state, trials, self._warn)
                hours = cell.add_progress(
                    state, trials, [s for trial in trials for s in spans.get(trial.number, ())]
                )
                cell.trials += sum(bool(trial.attempts) for trial in trials)
                # A whole sweep has also the hours that its jobs idled.
                cell.gpu_hours += hours if own else view.usage().gpu_hours_allocated
            if superseder:
                self._warn(
                    f"{label!r} ran code that {superseder!r} has since replaced. Its results may be out of date."
                )
            self._note_metrics(state)
            return state.definition.metrics if cells.is_ranked(state) else _numbers_of(state)[:MAX_METRICS]

    def _note_metrics(self, state: State) -> None:
        self._known |= dict.fromkeys([*metrics_of(state), *state.definition.space.params])
        if cells.is_ranked(state):
            self._signs = (
                dict(zip(state.definition.metrics, state.definition.signs, strict=True)) | self._signs
            )
        for trial in filter(state.has_result, state.trials.current):
            for name, value in trial.metrics.items():
                if (
                    is_number(value)
                    and math.isfinite(value)
                    and math.isfinite(own := trial.metrics[state.goal.name])
                ):
                    self._pairs.setdefault(name, []).append((value, own))

    def _check_names(self) -> None:
        keys = [key for key, each in self._cells.items() if each.values]
        if not keys:
            raise BadInput("there is no result to compare. Run the sweeps first.")
        for n, name in enumerate(self._rows + self._columns):
            if all(key[n] == cells.ABSENT for key in keys):
                hint = did_you_mean(name, self._known) if name not in self._known else ""
                raise BadInput(f"there is no result to compare with a parameter {brief(name)}.{hint}")

    def _warn_of_weak_cells(self) -> None:
        filled = [cell for cell in self._cells.values() if cell.best]
        lucky = [cell.what for cell in filled if not cell.is_confirmed]
        if 0 < len(lucky) < len(filled):
            self._warn(
                f"only some results are confirmed. The best of a search is partly luck, which favours {brief(lucky)}. "
                "Call confirm() on those too."
            )
        if outdated := [
            cell.what for cell in filled if cell.is_confirmed and cell.leader[1] not in cell.checked
        ]:
            self._warn(f"the search's best was not confirmed for {brief(outdated)}. Call confirm() again.")
        if partial := [cell.what for cell in filled if cell.best and cell.best[0].rank[0]]:
            self._warn(
                f"a repeat has failed or has not finished for {brief(partial)}. The mean is of the others."
            )

    # The table

    def _keys(self) -> tuple[list[Key], list[Key]]:
        """The keys of the rows, and of the columns."""
        count = len(self._rows)
        return list(dict.fromkeys(k[:count] for k in self._cells)), list(
            dict.fromkeys(k[count:] for k in self._cells)
        )

    def _values(self, key: Key, metric: str) -> dict[str, float]:
        return self._cells[key].values.get(metric, {}) if key in self._cells else {}

    def to_json(self) -> list[Json]:
        """The rows of `to_dataframe`."""
        found, count = [], len(self._rows)
        firsts: dict[Key, Key] = {}
        for key, cell in self._cells.items():
            first = firsts.setdefault(key[count:], key)
            names = (
                dict(zip(self._rows + self._columns, key, strict=True))
                if len(key) > 1 or self._is_bold
                else {}
            )
            for metric in self._metrics:
                values, others = self._values(key, metric), self._values(first, metric)
                gap, low, high, is_paired = statistics.difference(values, others)
                own = {
                    "name": ", ".join(key[:count]),
                    "metric": metric,
                    **statistics.estimate(list(values.values()))._asdict(),
                    "trials": cell.trials,
                    "gpu_hours": cell.gpu_hours,
                    "difference": gap,
                    "difference_low": low,
                    "difference_high": high,
                    "paired": is_paired,
                    "pairs": len(values.keys() & others.keys()) if is_paired else 0,
                }
                found.append({f"params.{k}" if k in own else k: text for k, text in names.items()} | own)
        return found

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each cell and metric. `difference` is from its column's first, over `pairs` shared repeats."""
        require("to_dataframe()", "pandas")
        import pandas

        return pandas.DataFrame(self.to_json())

    def table(self) -> PaperTable:
        """The table's cells. A column has the same decimals in every row."""
        rows, parts = self._keys()
        columns = [[name, *(row[n] for row in rows)] for n, name in enumerate(self._rows)]
        bold = set()
        for part in parts:
            for metric in self._metrics:
                found = [statistics.estimate(list(self._values(row + part, metric).values())) for row in rows]
                texts = _texts(found)
                bold |= {(y + 1, len(columns)) for y in self._best(found, texts, metric)}
                heading = [", ".join(part), metric if len(self._metrics) > 1 or not part else ""]
                columns.append([" ".join(filter(None, heading)), *texts])
        counts = (
            {len(self._values(row + part, m)) for part in parts for m in self._metrics} - {0} or {0}
            for row in rows
        )
        columns.append(["n", *("/".join(map(str, sorted(each))) for each in counts)])
        return PaperTable([list(row) for row in zip(*columns, strict=True)], len(self._rows), bold)

    def _best(self, found: list[statistics.Estimate], texts: list[str], metric: str) -> list[int]:
        """The rows to make bold: the best, and those that show the same mean."""
        known = [n for n, each in enumerate(found) if each.n and not math.isnan(each.mean)]
        if not self._is_bold or len(known) < 2 or not (sign := self._sign(metric)):
            return []
        best = min(known, key=lambda n: sign * found[n].mean)
        return [n for n in known if n == best or _mean_text(texts[n]) == _mean_text(texts[best])]

    def _sign(self, metric: str) -> int:
        """1 if lower is better, -1 if higher, and 0 if that is not known.

        A metric that rises and falls with the objective, and on its scale, measures the same thing on other data.
        """
        if metric not in self._signs:
            goals = {cell.sign for cell in self._cells.values()}
            follows = len(goals) == 1 and statistics.goes_with(self._pairs.get(metric, []))
            self._signs[metric] = goals.pop() if follows else 0
            if not follows:
                self._warn(
                    f"the trials do not show whether a higher or a lower {metric!r} is better, so none is in bold. Say "
                    f'which, as in metrics={{"{metric}": "max"}} or --metric {metric}=max.'
                )
        return self._signs[metric]

    def to_latex(self) -> str:
        """A `tabular` of means ± standard deviations. It needs booktabs."""
        return self.table().latex()

    def to_markdown(self) -> str:
        """The table as Markdown."""
        return self.table().markdown()

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One self-contained page with the table, the figures, the pictures and the settings.

        Args:
            path: A file to write it to.
        """
        from jupysweep.views.comparison_page import page

        html = page(self)
        if path is not None:
            with exports.writing(Path(path)) as file:
                file.write(html)
        return html

    def results(self) -> Iterator[tuple[str, str, Cell]]:
        """The cells that have a result, each after its column's name and its row's."""
        for key, cell in self._cells.items():
            if cell.values:
                yield ", ".join(key[len(self._rows) :]), ", ".join(key[: len(self._rows)]), cell

    @property
    def device(self) -> str:
        """What compute is counted in."""
        return "GPU" if any(point[0] for each in self._cells.values() for point in each.progress) else "CPU"

    def plot(self) -> Figure:
        """The best objective so far against the compute that trials used, with a panel for each column."""
        from jupysweep.views.paper import progress_figure

        is_gpu = self.device == "GPU"
        panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
        for column, row, cell in self.results():
            panels.setdefault(column, {})[row] = [
                (gpu if is_gpu else cpu, best) for gpu, cpu, best in cell.progress
            ]
        objectives = " or ".join(dict.fromkeys(each.objective for each in self._cells.values()))
        return progress_figure(panels, self.device, f"best {objectives} so far")

    def __repr__(self) -> str:
        return self.table().plain()

    def _repr_html_(self) -> str:
        return f'<style>{markup.STYLE}</style><div class="js-card">{self.table().html()}</div>'


def _signs_of(metrics: Any) -> dict[str, int]:
    if not isinstance(metrics, Mapping):
        return {}
    if not all(goal is None or (isinstance(goal, str) and goal in _SIGNS) for goal in metrics.values()):
        raise BadInput(
            f'metrics maps each name to "min" or "max", as in {{"test_acc": "max"}}; not {brief(metrics)}.'
        )
    return {name: _SIGNS[goal] for name, goal in metrics.items() if goal}


def _numbers_of(state: State) -> list[str]:
    complete = [trial for trial in state.trials.current if trial.state == "complete"]
    return list(
        dict.fromkeys(name for trial in complete for name, value in trial.metrics.items() if is_number(value))
    )


def _texts(found: list[statistics.Estimate]) -> list[str]:
    spread = [each for each in found if each.std > 0] or [each for each in found if each.n]
    wanted = sorted(statistics.decimals_for(each.std, each.mean) for each in spread)
    return [statistics.spread_text(each, wanted[len(wanted) // 2]) if each.n else "–" for each in found]


def _mean_text(text: str) -> tuple[str, str]:
    """The digits and the power of a mean that is written with its deviation."""
    return text.partition(" ±")[0], text.partition(")e")[2]
