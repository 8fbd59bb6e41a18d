"""Figures that suit a light and a dark page, and that any thread may draw.

There is no pyplot, mathtext or rc_context here: each is shared with the user's own plots, and breaks them.
"""

import io
import warnings
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from jupysweep.views.fonts import choose_fonts
from jupysweep.views.marks import Marks

BLUE, ORANGE, GREEN, RED, GREY = "#2f7ed8", "#eb6834", "#1f9d74", "#e0474c", "#828282"
STATE_COLOURS = {"complete": BLUE, "running": GREEN, "pruned": "#a3a3a3", "failed": RED}
PALETTE = (BLUE, "#d55e00", GREEN, "#cc79a7", "#e6a800", "#56b4e9", "#9a6fd6", "#8c6d31")
WIDTH_IN, HEIGHT_IN, DPI = 8.4, 3.1, 200

# A warning from the panel's thread, such as of a missing glyph, would land in whichever cell is running.
warnings.filterwarnings("ignore", module=r"jupysweep\.views\.(canvas|scales|plots)")


class Blank(Exception):
    """There is nothing to plot. The message says why, to a user."""


class Plot(Figure):
    """A figure that knows which trial each of its marks is."""

    marks: Marks

    def draw(self, renderer: Any) -> None:
        choose_fonts(self)
        super().draw(renderer)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """The picture for a notebook, which shows a plain Figure only once pyplot has been used."""
        return png(self), {"width": round(100 * self.get_figwidth())}


def new_figure(height_in: float = HEIGHT_IN) -> Plot:
    figure = Plot((WIDTH_IN, height_in), facecolor="none", layout="constrained")
    FigureCanvasAgg(figure)
    figure.marks = Marks()
    return figure


def dress(axes: Axes, x: str = "", y: str = "", grid: Any = "y") -> Axes:
    axes.set_facecolor("none")
    axes.spines[:].set_visible(False)
    axes.tick_params(which="both", length=0, labelsize=8.5, labelcolor=GREY)
    axes.set_xlabel(x, color=GREY, fontsize=9)
    axes.set_ylabel(y, color=GREY, fontsize=9)
    axes.set_axisbelow(True)
    axes.grid(False)
    if grid:
        axes.grid(True, axis=grid, color=GREY, alpha=0.22, linewidth=0.6)
    return axes


def count_along(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def legend(figure: Figure, across: int = 8) -> None:
    """Add a legend with one entry for each name, however many of the axes use it."""
    named = {
        name: handle
        for axes in figure.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if named:
        made = figure.legend(
            named.values(),
            named,
            loc="outside upper right",
            ncols=across,
            frameon=False,
            fontsize=8.5,
            labelcolor=GREY,
        )
        for handle in filter(None, made.legend_handles):
            handle.set_alpha(1)
            if isinstance(handle, Line2D) and handle.get_linestyle() == "None":
                handle.set_markersize(5)


def dots(axes: Axes, x: Any, y: Any, colour: str, among: int, **style: Any) -> None:
    """Points that get smaller and fainter as there are more of them."""
    size: float
    if among <= 150:
        size, alpha = 5, 0.85
    elif among <= 1500:
        size, alpha = 3.5, 0.6
    else:
        size, alpha = 2, 0.35
    if len(x):
        defaults: dict[str, Any] = {"marker": "o", "markersize": size, "markeredgewidth": 0, "alpha": alpha}
        axes.plot(x, y, linestyle="", color=colour, **defaults | style)


def png(figure: Figure) -> bytes:
    """A transparent picture at twice the size, in 256 colours."""
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    picture = Image.fromarray(numpy.asarray(canvas.buffer_rgba())).quantize(256, Image.Quantize.FASTOCTREE)
    stream = io.BytesIO()
    picture.save(stream, "png", compress_level=3)
    return stream.getvalue()
