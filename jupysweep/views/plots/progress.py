"""How the results went: by trial, by step, and against each other."""

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jupysweep.record.facts import Row
from jupysweep.record.state import candidates
from jupysweep.record.state.scoring import Fold
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views.canvas import (
    BLUE,
    GREEN,
    ORANGE,
    RED,
    STATE_COLOURS,
    Blank,
    Plot,
    count_along,
    dots,
    dress,
    legend,
    new_figure,
)
from jupysweep.views.filters import Clause
from jupysweep.views.marks import Span
from jupysweep.views.plots.data import PlotData, thinned
from jupysweep.views.scales import Scale, is_drawable, label
from jupysweep.views.summary import pareto_front

MAX_CURVES, MAX_POINTS = 200, 200

_FAINT = {"pruned": STATE_COLOURS["pruned"], "stopped": "#c98500", "waiting": "#9a6fd6", "failed": RED}


def history(data: PlotData) -> Plot:
    complete, pruned = data.results()
    figure = new_figure()
    axes = dress(figure.subplots(), "trial", data.title)
    scale, among = data.scale([value for _, value in complete + pruned]), len(complete) + len(pruned)
    shown = pruned + complete
    for name, colour, places in data.colours([trial for trial, _ in shown]):
        found = [shown[n] for n in places]
        numbers, values = numpy.array([t.number for t, _ in found]), numpy.array([v for _, v in found])
        inside = (values >= scale.low) & (values <= scale.high)
        dots(axes, numbers[inside], values[inside], colour, among, label=name)
        figure.marks.dots(axes, numbers, numbers, scale.place(list(values)))
        for marker, off, edge in (
            ("^", values > scale.high, scale.high),
            ("v", values < scale.low, scale.low),
        ):
            dots(axes, numbers[off], [edge] * off.sum(), colour, 0, marker=marker)
    if any(not scale.low <= value <= scale.high for _, value in complete + pruned):
        axes.plot([], [], "v" if data.sign < 0 else "^", color="grey", markersize=4, label="off the scale")
    last = data.state.trials.next_number - 1
    if data.sign and data.state.trials.repeated:  # One lucky repeat is not the best so far.
        whole = (
            t
            for t, _ in complete
            if data.state.is_sound(t)
            and t is candidates.results(data.state, t)[-1]
            and candidates.is_whole(data.state, t)
        )
        complete = [(t, candidates.mean(data.state, t, data.metric)) for t in whole]
    if data.sign and complete and not data.state.definition.each:
        best = list(itertools.accumulate((value for _, value in complete), min if data.sign > 0 else max))
        numbers = numpy.array([*(trial.number for trial, _ in complete), last])
        axes.step(numbers, scale.place([*best, best[-1]]), where="post", color=ORANGE, label="best so far")
    figure.marks.brushes[axes] = lambda x, y: [
        Clause("trial", ">=", [math.ceil(x[0])]),
        Clause("trial", "<=", [math.floor(x[1])]),
        *data.selected(data.metric, scale, y),
    ]
    scale.apply(axes, "y")
    axes.set_xlim(-0.5 - last / 100, max(last, 4) + 0.5 + last / 100)
    count_along(axes)
    legend(figure)
    return figure


@dataclass(slots=True)
class _Points(Fold):
    """The points to draw of a trial's curve: the first, the last, and ever fewer between as it grows."""

    metric: str
    kept: list[tuple[float, float]] = field(default_factory=list)
    last: list[tuple[float, float]] = field(default_factory=list)
    count: int = 0
    stride: int = 1

    def add(self, report: Row) -> None:
        if is_drawable(value := report["row"].get(self.metric)):
            self.last = [(report["row"]["step"], value)]  # type: ignore[list-item]
            if self.count % self.stride == 0:
                self.kept.append(self.last.pop())
            if len(self.kept) > MAX_POINTS:
                self.kept, self.stride = self.kept[::2], 2 * self.stride
            self.count += 1


def _curve(trial: TrialRecord, metric: str) -> list[tuple[float, float]]:
    points: _Points = trial.caught_up(trial.folds.get(metric), lambda: _Points(metric))
    trial.folds[metric] = points
    return points.kept + points.last


class _Group(NamedTuple):
    """Trials whose curves look alike, under one name in the legend."""

    name: str
    trials: list[TrialRecord]
    colour: str
    width: float
    alpha: float


def _groups(data: PlotData) -> list[_Group]:
    """The curves to draw, from the back to the front."""
    state, best = data.state, data.best
    if data.chosen is not None:
        return [_Group("", [state.trials[data.chosen]], BLUE, 1.8, 1.0)]
    running = [state.trials[number] for number in sorted(state.trials.running)]
    running = list(filter(data.shows, running))[: MAX_CURVES // 2]
    others = [trial for trial in data.trials if trial.state != "running" and trial is not best]
    complete = thinned([trial for trial in others if trial.state == "complete"], MAX_CURVES // 2)
    rest = thinned([trial for trial in others if trial.state != "complete"], MAX_CURVES - len(complete))
    groups = [
        _Group(name, [trial for trial in rest if trial.state == name], colour, 0.8, 0.45)
        for name, colour in _FAINT.items()
    ]
    for name, colour, places in data.colours(complete):
        groups.append(
            _Group(name, [complete[n] for n in places], colour, 1.0, 0.55 if len(complete) < 30 else 0.3)
        )
    groups.append(_Group("running", running, GREEN, 1.5, 0.9))
    if best:
        groups.append(_Group(f"best: trial {best.number}", [best], ORANGE, 2.0, 1.0))
    return groups


def _scale_of_curves(data: PlotData, lines: list[list[tuple[float, float]]]) -> Scale:
    """A scale that holds most of each curve, and the best value of all."""
    # A curve's first steps may be far worse than all that follows, so each curve has the same say.
    samples = [line[n * (len(line) - 1) // 7][1] for line in lines for n in range(8)]
    if data.sign:
        values = [value for line in lines for _, value in line]
        samples.append(min(values) if data.sign > 0 else max(values))
    return data.scale(samples)


def _draw_group(axes: Axes, group: _Group, lines: list[list[tuple[float, float]]]) -> None:
    """Draw a group's curves, with a dot at the end of each but the long complete ones."""
    axes.add_collection(
        LineCollection(
            lines, colors=group.colour, linewidths=group.width, alpha=group.alpha, label=group.name
        )
    )
    ends = [
        line[-1]
        for line in lines
        if len(line) == 1 or group.trials[0].state != "complete" or group.alpha == 1
    ]
    dots(axes, [x for x, _ in ends], [y for _, y in ends], group.colour, 1000, alpha=group.alpha)


def curves(data: PlotData) -> Plot:
    """The metric by step, for many trials or for the chosen one."""
    groups = _groups(data)
    drawn = [{t.number: line for t in group.trials if (line := _curve(t, data.metric))} for group in groups]
    if not any(drawn):
        raise Blank(f"No reports of {data.metric} yet. Call js.report() at each epoch to see curves.")
    figure = new_figure() if data.chosen is None else new_figure(1.9)
    axes = dress(figure.subplots(), "step", data.title)
    scale = _scale_of_curves(data, [line for lines in drawn for line in lines.values()])
    for group, lines in zip(groups, drawn, strict=True):
        if lines:
            _draw_group(axes, group, list(lines.values()))
        for number, line in lines.items():
            figure.marks.line(axes, number, line, is_curve=True)
    axes.autoscale_view()
    scale.apply(axes, "y", 6 if data.chosen is None else 4)
    count_along(axes)
    legend(figure)
    return figure


def _in_box(data: PlotData, scales: dict[str, Scale], *spans: Span) -> list[Clause]:
    return [
        each for pair, span in zip(scales.items(), spans, strict=True) for each in data.selected(*pair, span)
    ]


def _one_for_each_candidate(data: PlotData) -> list[TrialRecord]:
    """The trials with a result; with repeats, only the median one of each candidate."""
    state = data.state
    complete = [trial for trial in data.trials if state.has_result(trial)]
    if not state.trials.repeated:
        return complete
    return [trial for trial in complete if state.is_sound(trial) and candidates.median(state, trial) is trial]


def _values(state: State, trials: list[TrialRecord], name: str) -> list[float]:
    """A metric of these trials; with repeats, their candidates' means, as the front has them."""
    if state.trials.repeated:
        return [candidates.mean(state, trial, name) for trial in trials]
    return [trial.metrics[name] for trial in trials]


def pareto(data: PlotData) -> Plot:
    """The results in up to three pairs of objectives, with the Pareto front marked."""
    state, definition = data.state, data.state.definition
    if len(definition.metrics) < 2:
        raise Blank("A Pareto front needs several objectives.")
    complete = _one_for_each_candidate(data)

    if not complete:
        raise Blank("No trial is complete yet.")
    front = list(filter(data.shows, pareto_front(state)))
    leading = {trial.number for trial in front}
    behind = [trial for trial in complete if trial.number not in leading]
    pairs = list(itertools.combinations(zip(definition.metrics, definition.signs, strict=True), 2))[:3]
    figure = new_figure()
    for axes, pair in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        dress(axes, label(pair[0][0]), label(pair[1][0]), grid="both")
        scales = {
            name: Scale(list(filter(is_drawable, _values(state, complete, name))), sign=sign)
            for name, sign in pair
        }
        sets = [
            (title, [behind[n] for n in places], colour) for title, colour, places in data.colours(behind)
        ]
        for title, trials, colour in (*sets, ("Pareto front", front, ORANGE)):
            values = numpy.array([_values(state, trials, name) for name in scales], float)
            x, y = placed = numpy.array(
                [s.place(list(v)) for s, v in zip(scales.values(), values, strict=True)]
            )
            figure.marks.dots(axes, (trial.number for trial in trials), x, y)
            off = (placed != values).any(axis=0)
            dots(axes, x[~off], y[~off], colour, len(trials), label=title)
            dots(axes, x[off], y[off], colour, 0, marker="x", markeredgewidth=1.2, label="off the scale")
        figure.marks.brushes[axes] = functools.partial(_in_box, data, scales)
        if len(pairs) == 1 and not definition.each:
            axes.step(x, y, where="post", color=ORANGE, linewidth=1)
        for which, scale in zip("xy", scales.values(), strict=True):
            scale.apply(axes, which, 6 if len(pairs) == 1 else 4)
    legend(figure)
    return figure
