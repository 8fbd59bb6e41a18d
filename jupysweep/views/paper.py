"""Figures for print: black on white, told apart without colour, and with fonts that publishers accept."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jupysweep.errors import BadInput
from jupysweep.views.canvas import png
from jupysweep.views.fonts import choose_fonts
from jupysweep.views.scales import label, labels

MAX_PANELS, MAX_LINES = 36, 28

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's.
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv"


class Line(NamedTuple):
    """A line, and the band around it. NaN leaves a gap in either."""

    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


Panels = Mapping[str, Mapping[str, Line]]  # The lines by name, for each panel's title.


class _PaperFigure(Figure):
    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # Not Type 3.
            super().savefig(*args, **kwargs)

    def draw(self, renderer: Any) -> None:
        choose_fonts(self)
        super().draw(renderer)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png(self), {"width": round(125 * self.get_figwidth())}


def figure_of(panels: Panels, x: str, y: str, markers: bool = False, **style: Any) -> Figure:
    """One panel is as wide as a paper's column, and several as its page. A name has one look in all of them."""
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    if len(panels) > MAX_PANELS or len(names) > MAX_LINES:
        raise BadInput(
            f"that is {len(panels):,} panels of {len(names):,} lines, and a figure holds {MAX_PANELS} of {MAX_LINES}. "
            "Plot by a parameter with fewer values, or plot one group."
        )
    across = math.ceil(len(panels) / math.ceil(len(panels) / 4))
    down = math.ceil(len(panels) / across)
    size = (3.4, 2.4) if len(panels) == 1 else (7.0, 0.4 + 1.8 * down)
    figure = _PaperFigure(size, dpi=300, facecolor="white", layout="constrained")
    FigureCanvasAgg(figure)
    handles = {}
    for n, (title, lines) in enumerate(
        zip(labels(list(panels), 100 // across), panels.values(), strict=True)
    ):
        axes = figure.add_subplot(down, across, n + 1)
        for name, line in lines.items():
            handles[name] = _draw(axes, line, names.index(name), markers, style)
        axes.set_title(title, fontsize=8)
        _dress(axes, x if n >= len(panels) - across else "", y if n % across == 0 else "")
    if names != [""]:
        # A leading space keeps a name that starts with an underscore in the legend.
        entries = list(handles.values()), [f" {each}" for each in labels(list(handles), 28)]
        look: dict[str, Any] = {"frameon": False, "fontsize": 7, "handletextpad": 0.3}
        if len(panels) == 1:
            figure.axes[0].legend(*entries, **look)
        else:
            figure.legend(*entries, loc="outside upper center", ncols=min(len(names), 6), **look)
    return figure


def _draw(axes: Axes, line: Line, index: int, markers: bool, style: dict[str, Any]) -> Any:
    colour = _COLOURS[index % len(_COLOURS)]
    look: dict[str, Any] = {
        "color": colour,
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.3,
        "markersize": 3,
    }
    if markers or len(line.x) == 1:
        look["marker"] = _MARKERS[index % len(_MARKERS)]
    if len(line.x) == 1 and len(line.low):
        axes.vlines(line.x, line.low, line.high, color=colour, linewidth=0.8)
    elif len(line.low):
        axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.18, linewidth=0)
    return axes.plot(line.x, line.y, **look | style)[0]


def _dress(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(label(x, 40), fontsize=8)
    axes.set_ylabel(label(y, 40), fontsize=8)
    axes.tick_params(labelsize=7, width=0.6, length=2.5)
    axes.yaxis.get_offset_text().set_fontsize(7)
    axes.spines[:].set_linewidth(0.6)
    axes.spines[["top", "right"]].set_visible(False)


def time_unit(hours: float) -> tuple[str, int]:
    """The unit that suits so many hours, and how many of it an hour has."""
    if hours >= 1:
        return "hours", 1
    return ("minutes", 60) if hours >= 1 / 30 else ("seconds", 3600)


def progress_figure(
    panels: dict[str, dict[str, list[tuple[float, float]]]], device: str, name: str
) -> Figure:
    """A figure of results against compute. A curve's points are the hours used, and the value by then."""
    unit, factor = time_unit(max(points[-1][0] for curves in panels.values() for points in curves.values()))
    lines = {
        title: {
            k: Line([factor * hours for hours, _ in each], [y for _, y in each]) for k, each in curves.items()
        }
        for title, curves in panels.items()
    }
    figure = figure_of(lines, f"{device} {unit}", name, drawstyle="steps-post", marker="o", markevery=[-1])
    for axes in figure.axes:
        axes.set_xlim(left=0)
    return figure
