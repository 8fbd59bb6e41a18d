"""What ran where and when, and which trial came from which."""

import math
import time
from collections import defaultdict

from matplotlib.collections import LineCollection, PolyCollection

from jupysweep.record.entries import Lineage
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


def timeline(data: PlotData) -> Plot:
    every = sorted(attempt_spans(data.state, data.live, time.time()), key=lambda span: span[2])
    every = [span for span in every if data.shows(span[0])]
    spans = every[-MAX_BARS:]
    if not spans:
        raise Blank("No trial has started yet.")
    first, length_s = spans[0][2], max(span[3] for span in spans) - spans[0][2]
    unit, unit_s = (
        ("hours", 3600) if length_s > 7200 else ("minutes", 60) if length_s > 180 else ("seconds", 1)
    )
    free_at: dict[tuple[str, str], list[float]] = defaultdict(list)
    bars = defaultdict(list)
    for trial, claim, start, end in spans:
        state: str = trial.state if claim is trial.attempts[-1].claim and trial.state in STATE_COLOURS else ""
        for host, devices in zip(claim["hosts"], claim["devices"], strict=True):
            for device in devices or [""]:
                lanes = free_at[host, device]
                # A slot's next trial may be claimed a moment before the last one's end is written.
                lane = next((n for n, at in enumerate(lanes) if at <= start + 0.005), len(lanes))
                lanes[lane : lane + 1] = [end]
                bars[state].append(
                    (trial.number, (host, device, lane), (start - first) / unit_s, (end - first) / unit_s)
                )
    rows = [(*where, lane) for where in sorted(free_at) for lane in range(len(free_at[where]))]
    row_of = {row: n for n, row in enumerate(rows)}
    figure = new_figure(min(0.95 + 0.22 * len(rows), 7))
    recent = f" (the last {len(spans):,} of {len(every):,} attempts)" if len(every) > len(spans) else ""
    axes = dress(figure.subplots(), unit + recent, grid="x")
    for state, colour in (STATE_COLOURS | {"": ORANGE}).items():
        shapes = []
        for number, row, start, end in bars[state]:
            figure.marks.line(axes, number, [(start, row_of[row]), (end, row_of[row])])
            y, end = row_of[row], end - min(length_s / unit_s / 700, (end - start) / 4)
            shapes.append([(start, y - 0.36), (end, y - 0.36), (end, y + 0.36), (start, y + 0.36)])
        if shapes:
            axes.add_collection(PolyCollection(shapes, facecolors=colour, lw=0, label=state or "interrupted"))
    names = [
        label(host, 16)
        + (f" GPU {label(gpu, 10)}" if gpu else "")
        + (f" · {n + 1}" * (len(free_at[host, gpu]) > 1))
        for host, gpu, n in rows
    ]
    stride = math.ceil(len(rows) / MAX_LABELS)
    axes.set_yticks(range(0, len(rows), stride), names[::stride])
    axes.set(xlim=(0, max(length_s, 0.1) / unit_s), ylim=(len(rows) - 0.4, -0.6))
    legend(figure)
    return figure


def _colour(line: Lineage) -> str:
    return _MEMBERS[line["member"] % len(_MEMBERS)]


def lineage(data: PlotData) -> Plot:
    """Above, each stretch joined to its parent. Below, the parameters along the best one's ancestry."""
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
    for copied in (False, True):
        pairs = [
            (parent, child)
            for child in ends
            if (parent := of[child]["parent"]) is not None and parent in ends
            if (of[parent]["member"] != of[child]["member"]) == copied
        ]
        lines = [[ends[parent], ends[child]] for parent, child in pairs]
        colours = [_colour(of[child]) for _, child in pairs]
        top.add_collection(LineCollection(lines, colors=colours, lw=1, alpha=0.9, ls=":" if copied else "-"))
        top.plot(
            [], [], ":" if copied else "-", color=GREY, label="copies another" if copied else "trains on"
        )
    for number, (step, value) in ends.items():
        if of[number]["parent"] is None:
            dots(top, [step], [value], _colour(of[number]), len(ends))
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
