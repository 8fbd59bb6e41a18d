"""What ran where and when, and which trial came from which."""

import math
from collections import defaultdict
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from jupysweep.record.entries import Claim, Lineage
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    STATE_COLOURS,
    Blank,
    Plot,
    count_along,
    dots,
    dress,
    legend,
    new_figure,
)
from jupysweep.views.plots.data import PlotData
from jupysweep.views.scales import label
from jupysweep.views.usage import attempt_spans

MAX_BARS, MAX_LABELS, MAX_SCHEDULES = 1500, 32, 4

_MEMBERS = (BLUE, GREEN, "#9a6fd6", "#22a3bd", "#d0679d", "#a39420")


_Lane = tuple[str, str, int]  # A host, a GPU or "", and which of the trials that ran there at once.
_Ends = dict[int, tuple[int, float]]  # The last step and the result of each complete stretch, by trial.


class _Bar(NamedTuple):
    """An attempt in one lane of the timeline. `state` is empty if it was interrupted."""

    trial: int
    state: str
    lane: _Lane
    start: float
    end: float


def _bars(spans: list[tuple[TrialRecord, Claim, float, float]]) -> list[_Bar]:
    """A bar for each attempt on each of its devices, in the first lane that is free. `spans` are by their start."""
    free_at: dict[tuple[str, str], list[float]] = defaultdict(list)
    bars = []
    for trial, claim, start, end in spans:
        state: str = trial.state if claim is trial.attempts[-1].claim and trial.state in STATE_COLOURS else ""
        for host, devices in zip(claim["hosts"], claim["devices"], strict=True):
            for device in devices or [""]:
                lanes = free_at[host, device]
                # A slot's next trial may be claimed a moment before the last one's end is written.
                lane = next((n for n, at in enumerate(lanes) if at <= start + 0.005), len(lanes))
                lanes[lane : lane + 1] = [end]
                bars.append(_Bar(trial.number, state, (host, device, lane), start, end))
    return bars


def _lane_name(lane: _Lane, lanes: dict[_Lane, int]) -> str:
    host, gpu, index = lane
    name = label(host, 16)
    if gpu:
        name += f" GPU {label(gpu, 10)}"
    if (host, gpu, 1) in lanes:
        name += f" · {index + 1}"
    return name


def _time_unit(length_s: float) -> tuple[str, int]:
    """The unit for an axis of this length, and its seconds."""
    if length_s > 7200:
        return "hours", 3600
    if length_s > 180:
        return "minutes", 60
    return "seconds", 1


def timeline(data: PlotData) -> Plot:
    """A bar for each attempt, by the host and GPU that it ran on."""
    every = sorted(attempt_spans(data.state, data.live, data.now), key=lambda span: span[2])
    every = [span for span in every if data.shows(span[0])]
    spans = every[-MAX_BARS:]
    if not spans:
        raise Blank("No trial has started yet.")
    first = spans[0][2]
    length_s = max(span[3] for span in spans) - first
    unit, unit_s = _time_unit(length_s)
    bars = _bars(spans)
    rows = {lane: row for row, lane in enumerate(sorted({bar.lane for bar in bars}))}
    figure = new_figure(min(0.95 + 0.22 * len(rows), 7))
    recent = f" (the last {len(spans):,} of {len(every):,} attempts)" if len(every) > len(spans) else ""
    axes = dress(figure.subplots(), unit + recent, grid="x")
    for state, colour in (STATE_COLOURS | {"": ORANGE}).items():
        shapes = []
        for bar in bars:
            if bar.state != state:
                continue
            y = rows[bar.lane]
            start, end = (bar.start - first) / unit_s, (bar.end - first) / unit_s
            figure.marks.line(axes, bar.trial, [(start, y), (end, y)])
            end -= min(length_s / unit_s / 700, (end - start) / 4)  # A gap before the next bar.
            shapes.append([(start, y - 0.36), (end, y - 0.36), (end, y + 0.36), (start, y + 0.36)])
        if shapes:
            axes.add_collection(PolyCollection(shapes, facecolors=colour, lw=0, label=state or "interrupted"))
    names = [_lane_name(lane, rows) for lane in rows]
    stride = math.ceil(len(rows) / MAX_LABELS)
    axes.set_yticks(range(0, len(rows), stride), names[::stride])
    axes.set(xlim=(0, max(length_s, 0.1) / unit_s), ylim=(len(rows) - 0.4, -0.6))
    legend(figure)
    return figure


def _colour(line: Lineage) -> str:
    return _MEMBERS[line["member"] % len(_MEMBERS)]


def _draw_descent(axes: Axes, of: dict[int, Lineage], ends: _Ends) -> None:
    """Join each stretch to its parent, with a dotted line if that is another member's. A first stretch is a dot."""
    for copied, dashes, name in ((False, "-", "trains on"), (True, ":", "copies another")):
        pairs = [
            (parent, child)
            for child in ends
            if (parent := of[child]["parent"]) is not None and parent in ends
            if (of[parent]["member"] != of[child]["member"]) == copied
        ]
        lines = [[ends[parent], ends[child]] for parent, child in pairs]
        colours = [_colour(of[child]) for _, child in pairs]
        axes.add_collection(LineCollection(lines, colors=colours, lw=1, alpha=0.9, ls=dashes))
        axes.plot([], [], dashes, color=GREY, label=name)
    for number, (step, value) in ends.items():
        if of[number]["parent"] is None:
            dots(axes, [step], [value], _colour(of[number]), len(ends))


def lineage(data: PlotData) -> Plot:
    """PBT's stretches, each joined to its parent; and below them, the parameters of the best one's ancestors."""
    trials = data.state.trials
    of = {trial.number: trial.lineage for trial in trials if trial.lineage}
    ends = {t.number: (of[t.number]["until"], value) for t, value in data.ended("complete") if t.lineage}
    if not ends:
        raise Blank(
            "No stretch is complete yet." if data.state.definition.pbt else "Only js.PBT makes a lineage."
        )
    best = min(
        (trials[number] for number in ends),
        key=lambda t: (t is not data.state.results.best, data.state.score(t)),
    )
    chain = [best]
    while (parent := of[chain[0].number]["parent"]) is not None:
        chain.insert(0, trials[parent])
    varying = data.columns(chain)
    columns = list(varying.items())[:MAX_SCHEDULES]
    figure = new_figure(2.9 + 0.9 * len(columns))
    top, *below = figure.subplots(1 + len(columns), sharex=True, height_ratios=[3] + [1] * len(columns))
    dress(top, y=data.title)
    _draw_descent(top, of, ends)
    figure.marks.dots(top, ends, *zip(*ends.values(), strict=True))
    line = [ends[trial.number] for trial in chain if trial.number in ends]
    top.plot(
        *zip(*line, strict=True),
        color=ORANGE,
        lw=2,
        marker="o",
        ms=3,
        label=f"best: trial {best.number}, and its ancestors",
    )
    data.scale([value for _, value in ends.values()]).apply(top, "y")
    edges = [*(of[trial.number]["start"] for trial in chain), of[best.number]["until"]]
    for axes, (name, (scale, values)) in zip(below, columns, strict=True):
        dress(axes).set_facecolor(GREY + "10")
        axes.set_title(label(name, 60), loc="left", pad=3, color=GREY, fontsize=9)
        axes.step(edges, scale.place([*values, values[-1]]), where="post", color=ORANGE)
        scale.apply(axes, "y", 2)
    some = f" (the first {len(columns)} of {len(varying)} parameters)" if len(columns) < len(varying) else ""
    below[-1].set_xlabel("step" + some)
    count_along(top)
    legend(figure)
    return figure
