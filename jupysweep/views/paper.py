"""A figure for print: black on white, told apart without colour, and with fonts that publishers accept."""

import itertools
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jupysweep.views.canvas import png
from jupysweep.views.fonts import choose_fonts
from jupysweep.views.scales import label

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's.
_DASHES = ("-", "--", "-.", ":")


class _PaperFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # Not Type 3.
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png(self), {"width": 420}


def progress_figure(curves: dict[str, list[tuple[float, float]]], device: str, name: str) -> Figure:
    """A figure of results against compute. A curve's points are the hours used, and the value by then."""
    figure = _PaperFigure((3.4, 2.4), dpi=300, facecolor="white", layout="constrained")
    FigureCanvasAgg(figure)
    axes = figure.add_subplot()
    longest = max(points[-1][0] for points in curves.values())
    if longest >= 1:
        unit, factor = "hours", 1
    elif longest >= 1 / 30:
        unit, factor = "minutes", 60
    else:
        unit, factor = "seconds", 3600
    lines = []
    for points, colour, dashes in zip(curves.values(), itertools.cycle(_COLOURS), itertools.cycle(_DASHES)):
        x, y = [factor * hours for hours, _ in points], [value for _, value in points]
        style: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 1.3, "markersize": 3}
        lines += axes.plot(x, y, drawstyle="steps-post", marker="o", markevery=[-1], **style)
    axes.set_xlabel(f"{device} {unit}", fontsize=8)
    axes.set_ylabel(label(name, 40), fontsize=8)
    axes.set_xlim(left=0)
    axes.tick_params(labelsize=7, width=0.6, length=2.5)
    axes.yaxis.get_offset_text().set_fontsize(7)
    axes.spines[:].set_linewidth(0.6)
    axes.spines[["top", "right"]].set_visible(False)
    # A leading space keeps a name that starts with an underscore in the legend.
    axes.legend(lines, [f" {label(each)}" for each in curves], frameon=False, fontsize=7, handletextpad=0.3)
    choose_fonts(figure)
    return figure
