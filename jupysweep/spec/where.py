"""The condition that a point must meet to be tried: a function of its parameters, or an expression as text."""

import ast
import functools
import math
import random
from collections.abc import Callable
from typing import Any

from jupysweep.errors import BadInput, brief
from jupysweep.spec import objects
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json

MAX_TRIES = 100_000  # Refusals in a row; and points of a finite space that are counted.
_SAMPLE = 5000


class Where:
    """A sweep's `where` condition, ready to test points. With nothing `described`, every point is allowed.

    `space` is the whole sweep's, also for a group's points. `load` unpickles a file of the sweep's by its name.
    """

    def __init__(self, described: Json | None, space: Space, table: Json, load: Callable[[str], Any]) -> None:
        self._space, self._table, self._load = space, table, functools.cache(load)
        self._test: Callable[[Json], Any] | None = None
        if described and "file" in described:
            self._test = load(described["file"])
        elif described:
            code = compile(_with_quotes(described["text"], space), "where", "eval")
            absent = dict.fromkeys(space.names)
            self._test = lambda params: eval(code, {"math": math, "params": params, **absent, **params})

    def __bool__(self) -> bool:
        return self._test is not None

    def allows(self, point: Json) -> bool:
        if self._test is None:
            return True
        params = objects.as_values(self._space.nest(point), self._table, self._space, self._load)
        try:
            answer = self._test(params)
            is_allowed = bool(answer)
        except Exception as error:
            hint = ""
            if isinstance(error, KeyError):
                hint = " A conditional parameter may be absent: use .get()."
            raise BadInput(
                f"where fails on {brief(params)}: {type(error).__name__}: {error}.{hint}"
            ) from None
        if answer is None and self._test.__name__ != "<lambda>":
            raise BadInput(f"where returns nothing for {brief(params)}. Have it return True or False.")
        return is_allowed

    def first(self, make: Callable[[int], Json]) -> Json:
        """The first of the points that `make` gives for 0, 1, 2… that is allowed."""
        found = next(filter(self.allows, map(make, range(MAX_TRIES))), None)
        if found is None:
            raise _too_strict(MAX_TRIES)
        return found

    def count(self, space: Space, most: int) -> int | None:
        """How many points it allows, if a space has at `most` so many. Refuses one that leaves next to none."""
        size, rng = space.size, random.Random(0)
        if not self:
            return None
        if size is not None and size <= most:
            if count := sum(self.allows(space.nth(index)) for index in range(size)):
                return count
            raise _too_strict(size)
        drawn = (space.point(lambda _, param: param.at(rng.random())) for _ in range(_SAMPLE))
        allowed = filter(self.allows, drawn)
        if [next(allowed, None) for _ in range(5)][-1] is None:
            raise _too_strict(_SAMPLE)
        return None


def _with_quotes(text: str, space: Space) -> ast.Expression:
    """An expression in which a choice's value is text where it is compared, as in `optimizer == sgd`."""
    tree = ast.parse(text.strip(), mode="eval")
    values = (value for param in space.params.values() for value in getattr(param, "values", ()))
    words = {value for value in values if isinstance(value, str)} - set(space.names)

    def quoted(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            node.elts = [quoted(each) for each in node.elts]
        if isinstance(node, ast.Name) and node.id in words:
            return ast.copy_location(ast.Constant(node.id), node)
        return node

    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            node.left, node.comparators = quoted(node.left), [quoted(each) for each in node.comparators]
    return tree


def _too_strict(tried: int) -> BadInput:
    return BadInput(
        f"where refuses nearly all of the {tried:,} points that were tried. Narrow the space to what it allows, or "
        "have the objective work out one parameter from the others."
    )
