"""A space as the unit cube: each parameter that varies is an axis, and a value lies at its quantile."""

import bisect
import itertools
from typing import Any

import numpy
from numpy.typing import NDArray

from jupysweep.spec.params import Choice, Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number

Array = NDArray[Any]

_STEPS = 1 << 24
_FEW = 64  # A range with more values than this counts as continuous.
ABSENT = 0.5001  # Where a parameter lies whose condition does not hold. No choice's value does.


class Cube:
    """The map between a space's points and their places in the unit cube.

    Attributes:
        unordered: For each axis, whether two values on it are only equal or not.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self.axes = {label: param for label, param in space.params.items() if param.size != 1}
        self._edges = {label: _edges(param) for label, param in self.axes.items()}
        self.unordered = numpy.array([_is_unordered(param) for param in self.axes.values()], bool)
        parents = {parent for label in space.conditional for parent in space.needs(label)}
        self._is_parent = numpy.array([label in parents for label in self.axes], bool)

    def place(self, point: Json) -> Array:
        """A point's place. A number beyond a range lies at the range's end."""
        return numpy.array([self._place(label, point.get(label, ...)) for label in self.axes])

    def point(self, place: Array) -> Json:
        quantiles = dict(zip(self.axes, place.tolist(), strict=True))
        return self._space.point(lambda label, param: _value(param, quantiles.get(label, 0)))

    def snapped(self, places: Array) -> Array:
        """Where the points that these stand for lie."""
        found = places.copy()
        for axis, edges in enumerate(self._edges.values()):
            if edges is not None:
                index = numpy.clip(edges.searchsorted(places[:, axis], "right") - 1, 0, len(edges) - 2)
                found[:, axis] = (edges[index] + edges[index + 1]) / 2
        if not self._space.conditional:
            return found
        absent: dict[bytes, list[bool]] = {}  # By the values of the parameters that others depend on.
        for row, place in zip(found, places, strict=True):
            if (parents := row[self._is_parent].tobytes()) not in absent:
                point = self.point(place)
                absent[parents] = [label not in point for label in self.axes]
            row[absent[parents]] = ABSENT
        return found

    def _place(self, label: str, value: Any) -> float:
        param, edges = self.axes[label], self._edges[label]
        if value is ...:
            return ABSENT
        if isinstance(param, Choice):
            index = param.positions.get(canonical(value))
            assert edges is not None
            return ABSENT if index is None else float(edges[index] + edges[index + 1]) / 2
        if not is_number(value):
            return ABSENT
        quantile = _quantile(param, value)
        if edges is None:
            return quantile
        index = min(int(edges.searchsorted(quantile, "right")) - 1, len(edges) - 2)
        return float(edges[index] + edges[index + 1]) / 2


def _value(param: Param, quantile: float) -> Any:
    is_top = quantile >= 1 and isinstance(param, Uniform) and param.step is None
    return param.high if is_top else param.at(min(quantile, 1 - 1e-12))  # type: ignore[attr-defined]


def _quantile(param: Param, value: float) -> float:
    """The first quantile at which the parameter has this value, or more."""
    found = bisect.bisect_left(range(_STEPS - 1), value, key=lambda n: param.at((n + 0.5) / _STEPS))
    return (found + 0.5) / _STEPS


def _edges(param: Param) -> Array | None:
    """The quantiles between which each of a parameter's few values lies."""
    if isinstance(param, Choice):
        sums = numpy.array([0, *itertools.accumulate(param.weights or [1] * param.size)])
        return sums / sums[-1]  # type: ignore[no-any-return]
    if isinstance(param, Uniform | Integer) and param.size and param.size <= _FEW:
        return numpy.array([*(_quantile(param, param.nth(n)) for n in range(param.size)), 1])
    return None


def _is_unordered(param: Param) -> bool:
    if not isinstance(param, Choice):
        return False
    is_numeric = all(map(is_number, param.values))
    return not (is_numeric and sorted(param.values) in (param.values, param.values[::-1]))
