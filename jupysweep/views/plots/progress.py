"""How the results went: by trial, by step, and against each other."""

import functools
import itertools
import math
from dataclasses import dataclass, field

import numpy
from matplotlib.collections import LineCollection

from jupysweep.record.facts import Row
from jupysweep.record.state import candidates
from jupysweep.record.state.scoring import Fold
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
    for name, found in (("pruned", pruned), ("complete", complete)):
        numbers, values = numpy.array([t.number for t, _ in found]), numpy.array([v for _, v in found])
        inside, colour = (values >= scale.low) & (values <= scale.high), STATE_COLOURS[name]
        dots(axes, numbers[inside], values[inside], colour, among, label=name)
        figure.marks.dots(axes, numbers, numbers, scale.place(list(values)))
        for marker, off, edge in (
            ("^", values > scale.high, scale.high),
            ("v", values < scale.low, scale.low),
        ):
            dots(axes, numbers[off], [edge] * off.sum(), colour, 0, marker=marker)
    if any(not scale.low <= value <= scale.high for _, value in complete + pruned):
        axes.plot([], [], "v" if data.sign < 0 else "^", color="grey", markersize=4, label="off the scale")
    last = len(data.state.trials) - 1
    if data.sign and data.state.trials.repeated:  # One lucky repeat is not the best so far.
        whole = (t for t, _ in complete if t is t.repeats[-1] and candidates.is_whole(data.state, t))
        complete = [(t, candidates.mean(data.state, t, data.metric)) for t in whole]
    if data.sign and complete:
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
    """Of a long curve, the first, the last, and ever fewer between."""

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


def curves(data: PlotData) -> Plot:
    state, best = data.state, data.best
    if data.chosen is None:
        running = [state.trials[number] for number in sorted(state.trials.running)]
        running = list(filter(data.shows, running))[: MAX_CURVES // 2]
        others = [trial for trial in data.trials if trial.state != "running" and trial is not best]
        complete = thinned([trial for trial in others if trial.state == "complete"], MAX_CURVES // 2)
        rest = thinned([trial for trial in others if trial.state != "complete"], MAX_CURVES - len(complete))
        groups = [
            *(
                (name, [t for t in rest if t.state == name], colour, 0.8, 0.45)
                for name, colour in _FAINT.items()
            ),
            ("complete", complete, BLUE, 1.0, 0.55 if len(complete) < 30 else 0.3),
            ("running", running, GREEN, 1.5, 0.9),
            (f"best: trial {best and best.number}", [best] if best else [], ORANGE, 2.0, 1.0),
        ]
    else:
        groups = [("", [state.trials[data.chosen]], BLUE, 1.8, 1.0)]
    drawn = [{t.number: line for t in group[1] if (line := _curve(t, data.metric))} for group in groups]
    lines = [list(each.values()) for each in drawn]
    if not any(lines):
        raise Blank(f"No reports of {data.metric} yet. Call js.report() at each epoch to see curves.")
    figure = new_figure() if data.chosen is None else new_figure(1.9)
    axes = dress(figure.subplots(), "step", data.title)
    # A curve's first steps may be far worse than all that follows, so each curve has the same say.
    values = [value for line in itertools.chain(*lines) for _, value in line]
    says = [line[n * (len(line) - 1) // 7][1] for line in itertools.chain(*lines) for n in range(8)]
    scale = data.scale(says + ([min(values) if data.sign > 0 else max(values)] if data.sign else []))
    for (name, _, colour, width, alpha), found in zip(groups, lines, strict=True):
        if found:
            axes.add_collection(
                LineCollection(found, colors=colour, linewidths=width, alpha=alpha, label=name)
            )
            ends = [line[-1] for line in found if len(line) == 1 or name != "complete"]
            dots(axes, [x for x, _ in ends], [y for _, y in ends], colour, 1000, alpha=alpha)
    for number, line in (pair for each in drawn for pair in each.items()):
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


def pareto(data: PlotData) -> Plot:
    state, definition = data.state, data.state.definition
    if len(definition.metrics) < 2:
        raise Blank("A Pareto front needs several objectives.")
    complete = [trial for trial in data.trials if state.has_result(trial)]
    if state.trials.repeated:  # A point is a candidate's mean, as the front has it.
        complete = [
            trial for trial in complete if state.is_sound(trial) and candidates.median(state, trial) is trial
        ]

    def value(trial: TrialRecord, name: str) -> float:
        return candidates.mean(state, trial, name) if state.trials.repeated else trial.metrics[name]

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
            name: Scale([value(t, name) for t in complete if is_drawable(value(t, name))], sign=sign)
            for name, sign in pair
        }
        for title, trials, colour in (("complete", behind, BLUE), ("Pareto front", front, ORANGE)):
            values = numpy.array([[value(trial, name) for trial in trials] for name in scales], float)
            x, y = placed = numpy.array(
                [s.place(list(v)) for s, v in zip(scales.values(), values, strict=True)]
            )
            figure.marks.dots(axes, (trial.number for trial in trials), x, y)
            off = (placed != values).any(axis=0)
            dots(axes, x[~off], y[~off], colour, len(trials), label=title)
            dots(axes, x[off], y[off], colour, 0, marker="x", markeredgewidth=1.2, label="off the scale")
        figure.marks.brushes[axes] = functools.partial(_in_box, data, scales)
        if len(pairs) == 1:
            axes.step(x, y, where="post", color=ORANGE, linewidth=1)
        for which, scale in zip("xy", scales.values(), strict=True):
            scale.apply(axes, which, 6 if len(pairs) == 1 else 4)
    legend(figure)
    return figure
