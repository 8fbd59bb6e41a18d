"""Random, quasi-random and grid points. Each depends only on the seed and its number, never on results."""

import hashlib
import itertools
import math
import warnings
from collections.abc import Callable, Container, Iterator
from typing import Any

from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical

_SPARE_DIMENSIONS = 32  # For parameters that trials suggest as they run.
_PATIENCE = 200  # Repeats in a row before a nearly spent space is scanned instead.


def unit(*key: object) -> float:
    """A uniform number in [0, 1) that is a function of `key`."""
    return (int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 11) / 2**53


def unseen(
    space: Space, seen: Container[str], quantile: float, allows: Callable[[Json], bool] = lambda _: True
) -> Json:
    """The first point of a finite space that is not in `seen`, looking on from a quantile of the way."""
    assert space.size is not None
    start = int(quantile * space.size)
    points = (space.nth((start + offset) % space.size) for offset in range(space.size))
    return next(point for point in points if canonical(point) not in seen and allows(point))


class Draws:
    def __init__(self, kind: str, space: Space, seed: object) -> None:
        self._kind, self._space, self._seed = kind, space, seed
        self._dimensions = {label: index for index, label in enumerate(space.params)}
        self._sobol: Any = None
        self._row: tuple[int, list[float]] = (-1, [])
        self._distinct: list[Json] = []
        self._stream = self._without_repeats()

    def point(self, number: int, distinct: bool) -> Json:
        """The point with this number. With `distinct`, a finite space's points are numbered without repeats."""
        if self._kind == "grid" and self._space.params:
            return self._space.nth(number)
        if not distinct:
            return self._draw(number)
        self._distinct += itertools.islice(self._stream, max(0, number + 1 - len(self._distinct)))
        return self._distinct[number]

    def quantile(self, number: int, label: str, order: int = 0) -> float:
        """A draw's quantile for a parameter. `order` places one that is not in the space among its like."""
        dimension = self._dimensions.get(label, len(self._dimensions) + order)
        if self._kind == "qmc" and order < _SPARE_DIMENSIONS:
            return self._sobol_row(number)[dimension]
        return unit(self._seed, number, label)

    def _draw(self, number: int) -> Json:
        return self._space.point(lambda label, param: param.at(self.quantile(number, label)))

    def _without_repeats(self) -> Iterator[Json]:
        seen: set[str] = set()
        numbers = itertools.count()
        while len(seen) < (self._space.size or math.inf):
            tries = map(self._draw, itertools.islice(numbers, _PATIENCE))
            point = next((each for each in tries if canonical(each) not in seen), None)
            if point is None:
                point = unseen(self._space, seen, unit(self._seed, len(seen)))
            seen.add(canonical(point))
            yield point

    def _sobol_row(self, number: int) -> list[float]:
        if self._sobol is None:
            from numpy.random import default_rng
            from scipy.stats import qmc

            dimensions = len(self._dimensions) + _SPARE_DIMENSIONS
            self._sobol = qmc.Sobol(dimensions, seed=default_rng(int(unit(self._seed) * 2**53)))
        if self._row[0] != number:
            if number < self._sobol.num_generated:
                self._sobol.reset()
            with warnings.catch_warnings(action="ignore"):  # It wants to be asked for a power of two.
                if skipped := number - self._sobol.num_generated:
                    self._sobol.fast_forward(skipped)
                self._row = number, self._sobol.random()[0].tolist()
        return self._row[1]
