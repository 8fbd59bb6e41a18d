"""The best candidates of sweeps or of methods, side by side, as a table or a figure for a paper."""

from __future__ import annotations

import math
import re
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jupysweep.errors import BadInput, brief, did_you_mean, require, warn
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json, printable
from jupysweep.views import markup, statistics, usage
from jupysweep.views.summary import metrics_of, number_text
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

CHANGE = "change"  # As `by`: what each candidate of an ablation has changed.
_LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {each: f"{{{each}}}" for each in "[]*"}
_LATEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "`": "{}`"}
_LATEX |= {"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "→": r"$\to$", "−": "$-$"}


@dataclass
class Entrant:
    """A sweep, or a value of `by`.

    Attributes:
        values: The results of its best candidate: for each metric, by repeat.
        progress: After each of its attempts, the GPU hours and the CPU hours so far, and the best result so far.
    """

    name: str
    objective: str
    sign: int
    rank: tuple[float, ...] = (math.inf,)
    values: dict[str, dict[str, float]] = field(default_factory=dict)
    trials: int = 0
    gpu_hours: float = 0
    progress: list[tuple[float, float, float]] = field(default_factory=list)


def _groups(state: State, name: str, by: str | None) -> dict[str, list[TrialRecord]]:
    if by is None:
        return {name: state.trials.current}
    space = state.definition.space
    groups: dict[str, list[TrialRecord]] = {
        number_text(v): [] for v in getattr(space.params.get(by), "values", ())
    }
    for trial in state.trials.current:
        point = ({CHANGE: trial.tags[0]} if trial.tags else {}) | space.flatten(trial.first.point)
        if by in point:
            groups.setdefault(_group_name(point[by]), []).append(trial)
    return groups


def _group_name(value: object) -> str:
    """A value as text, in full if rounding would change it."""
    text = number_text(value)
    return repr(value) if isinstance(value, float) and float(text) != value else text


def _standing(state: State, trial: TrialRecord) -> tuple[float, ...]:
    """A candidate's rank across sweeps. Better evidence comes first, since the best of a search is in part luck."""
    is_partial, score = candidates.rank(state, trial)
    is_search = (state.definition.origin or {}).get("how") != "confirm"
    return is_partial, is_search, -len(candidates.results(state, trial)), score


def _enter(entrant: Entrant, view: SweepView, state: State, trials: list[TrialRecord], is_all: bool) -> None:
    """Add some of a sweep's trials to an entrant. With `is_all` of them, the hours that its jobs idled count too."""
    _take_best(entrant, state, trials)
    used_hours = _add_progress(entrant, view, state, trials)
    entrant.trials += sum(bool(trial.attempts) for trial in trials)
    entrant.gpu_hours += view.usage().gpu_hours_allocated if is_all else used_hours


def _take_best(entrant: Entrant, state: State, trials: list[TrialRecord]) -> None:
    """Give an entrant the results of the best candidate among these trials, if that ranks above its own."""
    best = candidates.ranked(state, trials)[:1]
    if best and (rank := _standing(state, best[0])) < entrant.rank:
        if words := candidates.unvaried(state, best[0]):
            warn(words)
        metrics = dict.fromkeys(
            name for trial in candidates.results(state, best[0]) for name in trial.metrics
        )
        found = {metric: candidates.evidence(state, best[0], metric) for metric in metrics}
        entrant.rank = rank
        entrant.values = {metric: values for metric, values in found.items() if values}


def _add_progress(entrant: Entrant, view: SweepView, state: State, trials: list[TrialRecord]) -> float:
    """Add a point for each attempt of these trials, in the order that they ended. Returns their GPU-hours."""
    own = set(trials)
    gpu, cpu, so_far = entrant.progress[-1] if entrant.progress else (0, 0, math.nan)
    gpu_before = gpu
    # A candidate counts once the last of its repeats has ended.
    left = {t.first: len(candidates.results(state, t)) for t in trials if candidates.is_whole(state, t)}
    spans = [each for each in usage.attempt_spans(state, view.summary().live, time.time()) if each[0] in own]
    spans.sort(key=lambda each: each[0].attempts[each[1]["attempt"]].ended or math.inf)
    for trial, claim, start, end in spans:
        hours = len(claim["hosts"]) * (end - start) / 3600
        gpu += hours * claim["gpus"]
        cpu += hours * claim["cpus"]
        if claim is trial.attempts[-1].claim and trial.first in left:
            left[trial.first] -= 1
            if not left[trial.first]:
                mean = candidates.mean(state, trial)
                is_worse = entrant.sign * mean > entrant.sign * so_far  # False while there is none so far.
                if not is_worse:
                    so_far = mean
        entrant.progress.append((gpu, cpu, so_far))
    return gpu - gpu_before


def _metric_names(by: str | None, metrics: Sequence[str] | str | None) -> Sequence[str]:
    """The metrics that were asked for. Raises unless they and `by` are names."""
    listed: Sequence[str] = [] if metrics is None else metrics
    if isinstance(listed, str):
        listed = [listed]
    are_names = isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed)
    if not (are_names and isinstance(by, str | None)):
        raise BadInput(f"by is a name, and metrics a list of names; not {brief(by)} and {brief(metrics)}.")
    return listed


def _gather(views: Sequence[SweepView], by: str | None) -> tuple[list[Entrant], list[str], dict[str, None]]:
    """The entrants of these sweeps, their objectives, and the names of all their metrics and parameters."""
    found: dict[str, Entrant] = {}
    known: dict[str, None] = {}
    objectives: list[str] = []
    names = [view.folder.name for view in views]
    for view in views:
        with view.reading() as state:
            goal = state.definition.metrics[0], state.definition.signs[0]
            objectives += state.definition.metrics
            known |= dict.fromkeys([*metrics_of(state), *state.definition.space.params])
            label = view.folder.name if names.count(view.folder.name) == 1 else str(view.folder.path)
            for name, trials in _groups(state, label, by).items():
                entrant = found.setdefault(name, Entrant(name, *goal))
                if (entrant.objective, entrant.sign) != goal:
                    raise BadInput(
                        f"the sweeps have different goals, so {by}={name} has no best. Compare fewer."
                    )
                _enter(entrant, view, state, trials, by is None)
    entrants = [each for each in found.values() if each.values or each.trials or by is None]
    return entrants, objectives, known


class Comparison:
    """The best candidates of several sweeps or methods, side by side. See `jupysweep.compare`."""

    def __init__(
        self, views: Sequence[SweepView], by: str | None, metrics: Sequence[str] | str | None
    ) -> None:
        listed = _metric_names(by, metrics)
        self._entrants, objectives, known = _gather(views, by)
        if not any(each.values for each in self._entrants):
            if by:
                hint = did_you_mean(by, known)
                raise BadInput(f"there is no result to compare with a parameter {brief(by)}.{hint}")
            raise BadInput("there is no result to compare. Run the sweeps first.")
        self._metrics = list(dict.fromkeys(listed or objectives))
        for metric in self._metrics:
            if not any(metric in each.values for each in self._entrants):
                raise BadInput(
                    f"no best candidate has a number for {brief(metric)}.{did_you_mean(metric, known)}"
                )
        self._heading = by or "sweep"

    def _rows(self) -> list[Json]:
        rows = []
        for entrant in self._entrants:
            for metric in self._metrics:
                values, first = (each.values.get(metric, {}) for each in (entrant, self._entrants[0]))
                gap, low, high, is_paired = statistics.difference(values, first)
                rows.append(
                    {
                        "name": entrant.name,
                        "metric": metric,
                        **statistics.estimate(list(values.values()))._asdict(),
                        "trials": entrant.trials,
                        "gpu_hours": entrant.gpu_hours,
                        "difference": gap,
                        "difference_low": low,
                        "difference_high": high,
                        "paired": is_paired,
                        "pairs": len(values.keys() & first.keys()) if is_paired else 0,
                    }
                )
        return rows

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each name and metric. `difference` is from the first name, over `pairs` shared repeats if any."""
        require("to_dataframe()", "pandas")
        import pandas

        return pandas.DataFrame(self._rows())

    def _table(self) -> list[list[str]]:
        """The table's cells by row, the headings first. A metric has the same decimals in every row."""
        columns = [[self._heading, *(each.name for each in self._entrants)]]
        for metric in self._metrics:
            found = [
                statistics.estimate(list(each.values.get(metric, {}).values())) for each in self._entrants
            ]
            spread = [each for each in found if each.std > 0] or [each for each in found if each.n]
            wanted = sorted(statistics.decimals_for(each.std, each.mean) for each in spread)
            decimals = wanted[len(wanted) // 2]
            columns.append(
                [metric, *(statistics.spread_text(each, decimals) if each.n else "–" for each in found)]
            )
        counts = (
            {len(each.values[m]) for m in self._metrics if m in each.values} or {0} for each in self._entrants
        )
        columns.append(["n", *("/".join(map(str, sorted(each))) for each in counts)])
        return [[" ".join(printable(cell).split()) for cell in row] for row in zip(*columns, strict=True)]

    def to_latex(self) -> str:
        """A `tabular` of means ± standard deviations. It needs booktabs."""
        head, *rows = self._table()
        lines = [list(map(_latex, head)), *([_latex(row[0]), *map(_latex_number, row[1:])] for row in rows)]
        first, *rest = (" & ".join(line) + r" \\" for line in lines)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}"
        return "\n".join(
            [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""]
        )

    def to_markdown(self) -> str:
        head, *rows = (
            [re.sub(r"[\\`*\[\]<>|$~&]|\b_|_\b", r"\\\g<0>", cell) for cell in row] for row in self._table()
        )
        lines = [head, [":--", *["--:"] * (len(head) - 1)], *rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def plot(self) -> Figure:
        """The best objective so far against the compute that trials used, at the width of a paper's column."""
        from jupysweep.views.paper import progress_figure

        is_gpu = any(point[0] for each in self._entrants for point in each.progress)
        curves = {
            each.name: [(gpu if is_gpu else cpu, best) for gpu, cpu, best in each.progress]
            for each in self._entrants
            if each.values
        }
        objectives = " or ".join(dict.fromkeys(each.objective for each in self._entrants))
        return progress_figure(curves, "GPU" if is_gpu else "CPU", f"best {objectives} so far")

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        cells = ((row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])) for row in table)
        return "\n".join("  ".join(row) for row in cells)

    def _repr_html_(self) -> str:
        head, *rows = self._table()
        table = markup.table(head, (map(markup.text, row) for row in rows))
        return f'<style>{markup.STYLE}</style><div class="js-card">{table}</div>'


def _latex(text: str) -> str:
    def letter(char: str) -> str:
        words = unicodedata.name(char, "").replace("LAMDA", "LAMBDA").split()
        if words[:3] == ["GREEK", "SMALL", "LETTER"] and len(words) == 4 and words[3] != "OMICRON":
            return f"$\\{words[3].lower()}$"
        if char in "ΓΔΘΛΞΠΣΦΨΩ":
            return f"$\\{words[3].title()}$"
        # pdflatex stops at a character that it has no glyph for.
        return (
            char if char.isascii() or (char in "–—" or ("À" <= char <= "ÿ" and char not in "ÐÞðþ")) else "?"
        )

    return "".join(_LATEX.get(char) or letter(char) for char in text).replace("--", "-{}-")


def _latex_number(text: str) -> str:
    if not re.search(r"\d", text):
        return {"–": "--", "inf": r"$\infty$", "-inf": r"$-\infty$"}.get(text, text)
    return "$" + re.sub(r"e(-?\d+)$", r" \\times 10^{\1}", text).replace("±", r"\pm") + "$"
