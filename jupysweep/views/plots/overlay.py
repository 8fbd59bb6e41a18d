"""Several sweeps in one plot, with a line for each row of their comparison."""

import itertools
from collections.abc import Iterator
from typing import Any

from jupysweep.views.canvas import PALETTE, Blank, Plot, count_along, dress, legend, new_figure
from jupysweep.views.comparison import Cell, Comparison
from jupysweep.views.paper import time_unit
from jupysweep.views.plots.bands import mean_curve
from jupysweep.views.scales import label, labels

MAX_LINES = 16


def _styled(comparison: Comparison) -> Iterator[tuple[Cell, dict[str, Any]]]:
    results = list(comparison.results())
    if len(results) > MAX_LINES:
        raise Blank(
            f"That is {len(results):,} lines, and a plot holds {MAX_LINES}. Choose fewer sweeps, or open one."
        )
    looks = itertools.product(("-", "--"), PALETTE)
    names = labels([row for _, row, _ in results], 30)
    for (_, _, cell), name, (dashes, colour) in zip(results, names, looks, strict=False):
        yield cell, {"label": f" {name}", "color": colour, "linestyle": dashes}


def curves(comparison: Comparison, metric: str) -> Plot:
    """The learning curve of each best candidate."""
    figure = new_figure()
    axes = dress(figure.subplots(), "step", label(metric))
    for cell, style in _styled(comparison):
        if cell.best and (line := mean_curve(cell.best[0].trials, metric)):
            axes.plot(line.x, line.y, marker="o" if len(line.x) == 1 else "", **style)
            axes.fill_between(line.x, line.low, line.high, color=style["color"], alpha=0.18, linewidth=0)
    if not axes.lines:
        raise Blank(f"No best trial has reports of {metric}. Call js.report() at each epoch to see curves.")
    count_along(axes)
    legend(figure, across=4)
    return figure


def progress(comparison: Comparison, metric: str) -> Plot:
    """The best result so far against compute, for the sweeps that have this objective."""
    own = [(cell, style) for cell, style in _styled(comparison) if cell.objective == metric and cell.progress]
    if not own:
        raise Blank(f"None of these sweeps has {metric} as its objective.")
    at = 0 if comparison.device == "GPU" else 1
    unit, factor = time_unit(max(cell.progress[-1][at] for cell, _ in own))
    figure = new_figure()
    axes = dress(figure.subplots(), f"{comparison.device} {unit}", f"best {label(metric)} so far")
    for cell, style in own:
        x, y = [factor * each[at] for each in cell.progress], [each[2] for each in cell.progress]
        axes.plot(x, y, drawstyle="steps-post", marker="o", markersize=4, markevery=[-1], **style)
    axes.set_xlim(left=0)
    legend(figure, across=4)
    return figure
