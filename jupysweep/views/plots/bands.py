"""Figures for a paper: a line for each value of a parameter, with a 95% band over the repeats.

A line is the best candidate that has its value. The groups that it does not tell apart get a panel each.
"""

import math
from collections.abc import Iterator, Sequence

import numpy
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views import cells
from jupysweep.views.canvas import Blank
from jupysweep.views.paper import Line, figure_of
from jupysweep.views.scales import Names, for_parameter, is_drawable
from jupysweep.views.statistics import estimate

MAX_POINTS = 500


def _lines(state: State, by: Sequence[str], x: str | None) -> Iterator[tuple[str, str, list[TrialRecord]]]:
    """The panel's title, the name and the trials of each line."""
    apart = [name for name in state.definition.group_names if name not in (*by, x, cells.SEED)]
    for key, trials in cells.split(state, state.trials.current, [*apart, *by]).items():
        yield ", ".join(key[: len(apart)]), ", ".join(key[len(apart) :]), trials


def _with_band(x: Sequence[float], samples: Sequence[Sequence[float]]) -> Line:
    found = [estimate(values) for values in samples]
    return Line(x, [each.mean for each in found], [each.low for each in found], [each.high for each in found])


def curves(state: State, metric: str, by: Sequence[str]) -> Figure:
    panels: dict[str, dict[str, Line]] = {}
    for title, name, trials in _lines(state, by, None):
        result = cells.result_of(state, trials, f"the line {name}")
        if result and (line := mean_curve(result.trials, metric)):
            panels.setdefault(title, {})[name] = line
    if not panels:
        raise Blank(
            f"No complete trial has reports of {metric}. Call js.report() at each epoch to see curves."
        )
    figure = figure_of(panels, "step", metric)
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return figure


def mean_curve(trials: list[TrialRecord], metric: str) -> Line | None:
    """The mean over the steps that every trial has reached. Past those, it would be a mean of the survivors."""
    reported = (
        {row["step"]: row[metric] for row in t.rows() if is_drawable(row.get(metric))} for t in trials
    )
    runs = [sorted(each.items()) for each in reported if each]
    if not runs:
        return None
    first, last = max(run[0][0] for run in runs), min(run[-1][0] for run in runs)
    steps = sorted({step for run in runs for step, _ in run if first <= step <= last})
    steps = steps[:: -max(1, math.ceil(len(steps) / MAX_POINTS))][::-1]
    values = numpy.array([numpy.interp(steps, [s for s, _ in run], [v for _, v in run]) for run in runs])
    distinct = numpy.unique(values, axis=0)  # Repeats that gave the same curve count as one, as in the table.
    return _with_band(steps, (values if len(distinct) > 1 else distinct).T.tolist()) if steps else None


def effect(state: State, metric: str, x: str, by: Sequence[str]) -> Figure:
    """A metric against one parameter. At each of its values, the other parameters are the best that were tried."""
    space = state.definition.space
    found: dict[tuple[str, str], list[tuple[object, list[float]]]] = {}
    for title, name, trials in _lines(state, by, x):
        for (text,), own in cells.split(state, trials, [x]).items():
            result = cells.result_of(state, own, f"{x}={text}")
            if text != cells.ABSENT and result and (values := list(result.values(metric).values())):
                found.setdefault((title, name), []).append((cells.values_of(state, own[0])[x], values))
    if not found:
        raise Blank(f"No complete trial has both {x} and a number for {metric}.")
    tried = [value for points in found.values() for value, _ in points]
    scale = for_parameter(None if all(map(is_drawable, tried)) else space.params.get(x), tried)
    scale.log = scale.log or bool(getattr(space.params.get(x), "log", False))
    panels: dict[str, dict[str, Line]] = {}
    for (title, name), points in found.items():
        placed = sorted(
            zip(scale.place([value for value, _ in points]).tolist(), (v for _, v in points), strict=True)
        )
        panels.setdefault(title, {})[name] = _with_band(*zip(*placed, strict=True))
    figure = figure_of(panels, x, metric, markers=True)
    for axes in figure.axes:
        scale.apply(axes, "x", 6 if len(panels) == 1 or isinstance(scale, Names) else 4)
    return figure
