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
        values: Those of its best candidate: for each metric, by repeat.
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
            value = point[by]
            text = (
                number_text(value)
                if not isinstance(value, float) or float(number_text(value)) == value
                else repr(value)
            )
            groups.setdefault(text, []).append(trial)
    return groups


def _standing(state: State, trial: TrialRecord) -> tuple[float, ...]:
    """Across sweeps the better evidence counts, since the best of a search is in part luck."""
    is_partial, score = candidates.rank(state, trial)
    is_search = (state.definition.origin or {}).get("how") != "confirm"
    return is_partial, is_search, -len(candidates.results(state, trial)), score


def _enter(entrant: Entrant, view: SweepView, state: State, trials: list[TrialRecord], is_all: bool) -> None:
    own, best = set(trials), candidates.ranked(state, trials)[:1]
    if best and (rank := _standing(state, best[0])) < entrant.rank:
        if words := candidates.unvaried(state, best[0]):
            warn(words)
        metrics = dict.fromkeys(
            name for trial in candidates.results(state, best[0]) for name in trial.metrics
        )
        found = {metric: candidates.evidence(state, best[0], metric) for metric in metrics}
        entrant.rank, entrant.values = rank, {metric: values for metric, values in found.items() if values}
    gpu, cpu, so_far = entrant.progress[-1] if entrant.progress else (0, 0, math.nan)
    before, left = (
        gpu,
        {t.first: len(candidates.results(state, t)) for t in trials if candidates.is_whole(state, t)},
    )
    spans = (each for each in usage.attempt_spans(state, view.summary().live, time.time()) if each[0] in own)
    for trial, claim, start, end in sorted(
        spans, key=lambda each: each[0].attempts[each[1]["attempt"]].ended or math.inf
    ):
        hours = len(claim["hosts"]) * (end - start) / 3600
        gpu, cpu = gpu + hours * claim["gpus"], cpu + hours * claim["cpus"]
        if claim is trial.attempts[-1].claim and trial.first in left:
            left[trial.first] -= 1
            if (
                not left[trial.first]
                and not entrant.sign * (mean := candidates.mean(state, trial)) > entrant.sign * so_far
            ):
                so_far = mean
        entrant.progress.append((gpu, cpu, so_far))
    entrant.trials += sum(bool(trial.attempts) for trial in trials)
    entrant.gpu_hours += view.usage().gpu_hours_allocated if is_all else gpu - before


class Comparison:
    """See `jupysweep.compare`."""

    def __init__(
        self, views: Sequence[SweepView], by: str | None, metrics: Sequence[str] | str | None
    ) -> None:
        listed = [] if metrics is None else [metrics] if isinstance(metrics, str) else metrics
        if not isinstance(listed, list | tuple) or not all(
            isinstance(n, str) for n in [*listed, "" if by is None else by]
        ):
            raise BadInput(
                f"by is a name, and metrics a list of names; not {brief(by)} and {brief(metrics)}."
            )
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
        self._entrants = [each for each in found.values() if each.values or each.trials or by is None]
        if not any(each.values for each in self._entrants):
            hint = (
                f" with a parameter {brief(by)}.{did_you_mean(by, known)}"
                if by
                else ". Run the sweeps first."
            )
            raise BadInput(f"there is no result to compare{hint}")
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
                gap = statistics.difference(values, first)
                row = {
                    "name": entrant.name,
                    "metric": metric,
                    **statistics.estimate(list(values.values()))._asdict(),
                }
                row |= {"trials": entrant.trials, "gpu_hours": entrant.gpu_hours}
                rows.append(
                    row
                    | dict(
                        zip(("difference", "difference_low", "difference_high", "paired"), gap, strict=True)
                    )
                    | {"pairs": len(values.keys() & first.keys()) * gap[3]}
                )
        return rows

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each name and metric. `difference` is from the first name, over `pairs` shared repeats if any."""
        require("to_dataframe()", "pandas")
        import pandas

        return pandas.DataFrame(self._rows())

    def _table(self) -> list[list[str]]:
        """The headings first. A metric has the same decimals in every row."""
        columns = [[self._heading, *(each.name for each in self._entrants)]]
        for metric in self._metrics:
            found = [
                statistics.estimate(list(each.values.get(metric, {}).values())) for each in self._entrants
            ]
            spread = [each for each in found if each.std > 0] or [each for each in found if each.n]
            decimals = sorted(statistics.decimals_for(each.std, each.mean) for each in spread)[
                len(spread) // 2
            ]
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
        curves = {e.name: [(p[not is_gpu], p[2]) for p in e.progress] for e in self._entrants if e.values}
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
