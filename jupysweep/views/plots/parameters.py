"""How the parameters bear on a metric."""

import functools
import math
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba

from jupysweep.errors import BadInput, require
from jupysweep.spec.values import Json
from jupysweep.views.canvas import (
    BLUE,
    GREY,
    ORANGE,
    Blank,
    Plot,
    dots,
    dress,
    legend,
    new_figure,
)
from jupysweep.views.filters import Clause
from jupysweep.views.marks import Span
from jupysweep.views.plots.data import PlotData, thinned
from jupysweep.views.scales import Names, Scale, label, labels

MAX_LINES, MAX_DOTS, MAX_FITTED, MAX_PARAMETERS = 250, 1500, 1000, 24
LEAST_FITTED = 8
_ABSENT_AT = -0.17  # The height, under an axis from 0 to 1, for trials that lack its parameter.

_GOOD_TO_BAD = LinearSegmentedColormap.from_list("", [BLUE + "e6", BLUE + "50", GREY + "38", GREY + "28"])


_Column = tuple[str, tuple[Scale, list[Any]]]  # A name, with its scale and each trial's value.


def parallel(data: PlotData) -> Plot:
    """Parallel coordinates: a line for each trial, through its parameters to the metric."""
    complete, pruned = data.results()
    sign = data.sign or -1  # For a metric that is no objective, the highest come first.
    ranked = sorted(complete + pruned, key=lambda each: sign * each[1])
    shown = (ranked[:10] + thinned(ranked[10:], MAX_LINES))[::-1]
    columns = list(data.columns([trial for trial, _ in shown]).items())[:MAX_PARAMETERS]
    values = [value for _, value in shown]
    columns.append((data.metric, (data.scale(values), values)))
    heights = numpy.array([scale.unit(found) for _, (scale, found) in columns]).T
    absent = numpy.isnan(heights).any(axis=0)
    lines = [
        numpy.column_stack([range(len(columns)), row]) for row in numpy.nan_to_num(heights, nan=_ABSENT_AT)
    ]
    crowded = len(columns) > 9
    figure = new_figure(3.7 if crowded else 3.1)
    axes = dress(figure.subplots(), grid=None)
    colours = _GOOD_TO_BAD(numpy.linspace(1, 0, len(lines)))
    colours[:, 3] = numpy.maximum(colours[:, 3], min(0.8, 6 / len(lines)))
    for title, colour, places in data.colours([trial for trial, _ in shown]) if data.by else ():
        colours[places] = to_rgba(colour, 0.55)
        axes.plot([], [], color=colour, label=title)
    axes.add_collection(LineCollection(lines, colors=colours, lw=0.9))
    for line, (trial, _) in zip(lines, shown, strict=True):
        figure.marks.line(axes, trial.number, line)
        if trial is data.best:
            axes.plot(*line.T, color=ORANGE, linewidth=2, label=f"best: trial {trial.number}")
    if not data.by:
        axes.plot([], [], color=BLUE, label="better" if data.sign else "higher")
        axes.plot([], [], color=GREY + "70", label="worse" if data.sign else "lower")
    figure.marks.brushes[axes] = functools.partial(_in_parallel, data, columns)
    for x, (_, (scale, _)) in enumerate(columns):
        _draw_axis(axes, x, scale, absent[x], crowded)
    slant: Json = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    names = labels([name for name, _ in columns], 18 if crowded else 110 // len(columns))
    axes.set_xticks(range(len(columns)), names, **slant)
    margin = 0.025 * len(columns)
    axes.set(
        yticks=[], ylim=(-0.23 if absent.any() else -0.08, 1.08), xlim=(-margin, len(columns) - 1 + margin)
    )
    legend(figure)
    return figure


def _draw_axis(axes: Axes, x: int, scale: Scale, has_absent: bool, crowded: bool) -> None:
    """Draw one upright axis of the parallel plot, with its labels."""
    axes.plot([x, x], [0, 1], color=GREY, linewidth=0.8)
    # Numbers stand clear of the lines, at the ends. Names have to stand where they are.
    marks = scale.marks() if isinstance(scale, Names) else scale.marks()[::2]
    if has_absent:
        marks.append((_ABSENT_AT, "absent"))
    for y, text in marks:
        style: Json
        if y in (0, 1):
            style = {"xytext": (0, 4 if y else -4), "va": "bottom" if y else "top", "color": GREY}
        else:
            box = {"boxstyle": "round,pad=0.2", "facecolor": "#666666", "edgecolor": "none"}
            style = {"xytext": (0, 0), "va": "center", "bbox": box, "color": "white"}
            if crowded:
                text = label(text.replace("\\$", "$"), 6)
        axes.annotate(
            text, (x, y), textcoords="offset points", size=6.5 if crowded else 8, ha="center", **style
        )


def _in_parallel(data: PlotData, columns: list[_Column], x: Span, y: Span) -> list[Clause]:
    """What a drag selects on the axes that it crosses, or else on the nearest. The last axis is the metric's."""
    last = len(columns) - 1
    crossed = [n for n in range(len(columns)) if x[0] <= n <= x[1]]
    if not crossed:
        crossed = [min(max(round(sum(x) / 2), 0), last)]
    clauses = []
    for n in crossed:
        name, (scale, _) = columns[n]
        clauses += data.selected(name, scale, (scale.at(y[0]), scale.at(y[1])), is_param=n < last)
    return clauses


def _in_slice(data: PlotData, name: str, across: Scale, up: Scale, x: Span, y: Span) -> list[Clause]:
    return data.selected(name, across, x, is_param=True) + data.selected(data.metric, up, y)


def slices(data: PlotData) -> Plot:
    complete, pruned = (thinned(found, MAX_DOTS) for found in data.results())
    best = [(t, t.metrics.get(data.metric, math.nan)) for t in [data.best] if t]
    shown = pruned + complete + best
    columns = list(data.columns([trial for trial, _ in shown]).items())[:MAX_PARAMETERS]
    rows = math.ceil(len(columns) / (4 if len(columns) <= 12 else 5))
    across = math.ceil(len(columns) / rows)
    figure = new_figure(3.1 if rows == 1 else 0.3 + 1.75 * rows)
    heights = data.scale([value for _, value in pruned + complete])
    y = heights.place([value for _, value in shown])
    parts = data.colours([trial for trial, _ in pruned + complete])
    titles = labels([name for name, _ in columns], 90 // across)
    for n, (name, (scale, values)) in enumerate(columns):
        axes = dress(figure.add_subplot(rows, across, n + 1), titles[n])
        axes.set_facecolor(GREY + "10")
        x = scale.place(values)
        if isinstance(scale, Names):  # Spread by trial, so that no dot jumps between frames.
            x += numpy.array([trial.number * 0.618 % 1 - 0.5 for trial, _ in shown]) * 0.4
        for title, colour, part in parts:
            dots(axes, x[part], y[part], colour, len(shown) * across, label=title)
        dots(axes, x[len(shown) - len(best) :], y[-1:], ORANGE, 0, label="best", alpha=1)
        figure.marks.dots(axes, (trial.number for trial, _ in shown), x, y)
        figure.marks.brushes[axes] = functools.partial(_in_slice, data, name, scale, heights)
        scale.apply(axes, "x", 3 if across > 2 else 6)
        heights.apply(axes, "y", 6 if rows == 1 else 3)
        axes.tick_params(labelleft=n % across == 0)
        axes.set_ylabel(label(data.metric, 18) if n % across == 0 else "")
    legend(figure)
    return figure


def importances(data: PlotData) -> Plot:
    """A bar for each parameter: its share of what a random forest explains of the trials' ranks."""
    complete, pruned = data.results()
    shown = thinned(sorted(complete + pruned, key=lambda each: each[0].number), MAX_FITTED)
    if len(shown) < LEAST_FITTED:
        raise Blank(f"Importances need {LEAST_FITTED} results; there are {len(shown)}.")
    if len({value for _, value in shown}) == 1:
        raise Blank(f"Every trial has the same {data.metric}.")
    try:
        require("This plot", "sklearn")
    except BadInput as missing:
        raise Blank(missing) from None
    from scipy.stats import rankdata
    from sklearn.ensemble import ExtraTreesRegressor

    columns = data.columns([trial for trial, _ in shown])
    # A parameter's absence would tell the forest of its switch, so the gaps are filled with its other values. What
    # a last column of noise gets, any parameter would get by chance.
    rng = numpy.random.default_rng(0)
    features = [scale.unit(values) for scale, values in columns.values()]
    for column in features:
        gaps = numpy.isnan(column)
        column[gaps] = rng.choice(column[~gaps], gaps.sum()) if not gaps.all() else 0
    features.append(rng.random(len(shown)))
    forest = ExtraTreesRegressor(40, min_samples_leaf=max(2, len(shown) // 100), random_state=0)
    forest.fit(numpy.transpose(features), rankdata([value for _, value in shown]))
    *found, chance = forest.feature_importances_
    shares = numpy.maximum(numpy.array(found) - chance, 0)
    shares /= shares.sum() or 1
    ranked = sorted(zip(shares, columns, strict=True))[-MAX_PARAMETERS:]
    figure = new_figure(max(1.6, 0.6 + 0.24 * len(ranked)))
    axes = dress(figure.subplots(), f"share of the explained variation in {data.title}", grid=None)
    bars = axes.barh(range(len(ranked)), [share for share, _ in ranked], 0.62, color=BLUE)
    axes.bar_label(bars, [f"{share:.0%}" for share, _ in ranked], padding=4, color=GREY, fontsize=8.5)
    axes.set_yticks(range(len(ranked)), labels([name for _, name in ranked], 40))
    axes.set(xticks=[], xlim=(0, 1.08 * ranked[-1][0] or 1), ylim=(-0.6, len(ranked) - 0.4))
    return figure
