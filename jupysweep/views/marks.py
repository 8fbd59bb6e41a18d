"""Where each trial is on a plot, and what a drag over it selects. With these, a picture can be explored."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
from matplotlib.axes import Axes

from jupysweep.views.filters import Clause

Span = tuple[float, float]
Brush = Callable[[Span, Span], list[Clause]]  # Takes a box in the axes' own units.
MAX_LINE_POINTS = 40


@dataclass
class Marks:
    _parts: list[tuple[Axes, Any]] = field(default_factory=list)
    brushes: dict[Axes, Brush] = field(default_factory=dict)

    def dots(self, axes: Axes, numbers: Iterable[int], x: Any, y: Any) -> None:
        self._parts.append(
            (axes, numpy.column_stack([list(numbers), x, y, numpy.zeros(len(x)), numpy.zeros(len(x))]))
        )

    def line(self, axes: Axes, number: int, points: Any, is_curve: bool = False) -> None:
        """Mark a trial's line. If it `is_curve`, a tooltip also shows each point's step and value."""
        kept = numpy.asarray(points, float)[
            numpy.unique(numpy.linspace(0, len(points) - 1, MAX_LINE_POINTS).astype(int))
        ]
        count = len(kept)
        self._parts.append(
            (axes, numpy.column_stack([[number] * count, kept, numpy.arange(count) > 0, [is_curve] * count]))
        )

    def packed(self) -> bytes:
        """The marks of a figure that has been drawn, as six floats for each point.

        Those are its trial; its place from the top left, 0 to 1; whether a line leads to it; and any step and value.
        """
        found = []
        for axes, rows in self._parts:
            places = (axes.transData + axes.figure.transFigure.inverted()).transform(
                rows[:, 1:3].reshape(-1, 2)
            )
            shown = numpy.where(rows[:, 4:] > 0, rows[:, 1:3], numpy.nan)
            packed = numpy.column_stack([rows[:, 0], places[:, 0], 1 - places[:, 1], rows[:, 3], shown])
            found.append(packed[numpy.isfinite(places).all(axis=1)])
        with numpy.errstate(over="ignore"):
            return numpy.concatenate(found or [[]]).astype("<f4").tobytes()

    def selected(self, box: Sequence[float], numbers: list[int]) -> list[Clause]:
        """The clauses that a drag selects. `box` is its left, top, right and bottom, and holds these trials' marks."""
        left, top, right, bottom = box
        x, y = (left + right) / 2, 1 - (top + bottom) / 2

        def distance(axes: Axes) -> float:
            """From the middle of the box to the axes; 0 inside them."""
            place = axes.get_position()
            return math.hypot(max(place.x0 - x, x - place.x1, 0), max(place.y0 - y, y - place.y1, 0))

        if self.brushes:
            axes = min(self.brushes, key=distance)
            to_data = axes.figure.transFigure + axes.transData.inverted()
            (x0, y0), (x1, y1) = to_data.transform([(left, 1 - bottom), (right, 1 - top)]).tolist()
            return self.brushes[axes]((x0, x1), (y0, y1))
        return [Clause("trial", "=", sorted(set(numbers)))] if numbers else []
