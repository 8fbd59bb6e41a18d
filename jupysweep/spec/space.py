"""A search space: named parameters, nested and conditional, and the points in it."""

from __future__ import annotations

import bisect
import graphlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec.distributions import param_from_json, param_from_optuna, param_from_scipy
from jupysweep.spec.params import Choice, Constant, Integer, Param
from jupysweep.spec.values import MAX_DEPTH, MAX_VALUES, Json, canonical, plain, whole

MAX_BRANCHES = 100_000
MAX_PARAMS = 5000

_A_CALL = re.compile(
    r"\s*(js\.)?(q?(log_?)?(uniform|normal)|integer|randint|choice|beta)\s*(\(.*,.*\)|\[.*:.*\])\s*"
)


class Space:
    """Parameters by label: a nested parameter's label is its path, joined with dots.

    A *point* maps labels to values and omits inactive parameters. `nest` turns one into a trial's params.
    """

    def __init__(self, leaves: Mapping[tuple[str, ...], Param]) -> None:
        if len(leaves) > MAX_PARAMS:
            raise BadInput(f"the space has more than {MAX_PARAMS:,} parameters.")
        self.params: dict[str, Param] = {}
        self.paths: dict[str, tuple[str, ...]] = {}
        for path, param in leaves.items():
            label = ".".join(path)
            if label in self.params:
                raise BadInput(f"{label!r} is both a dotted name and a nested parameter. Rename one of them.")
            self.params[label], self.paths[label] = param, path
        self._needs = {label: self._resolve(label) for label in self.params}
        self._order = list(self.params)
        if any(self._needs.values()):
            try:
                self._order = list(graphlib.TopologicalSorter(self._needs).static_order())
            except graphlib.CycleError as error:
                circle = " → ".join(error.args[1])
                raise BadInput(f"the conditions go in a circle: {circle}. Remove one of them.") from None
            depths: dict[str, int] = {}
            for label in self._order:
                depths[label] = 1 + max((depths[switch] for switch in self._needs[label]), default=0)
                if depths[label] > MAX_DEPTH:
                    raise BadInput(f"{label!r} ends a chain of more than {MAX_DEPTH} conditions. Shorten it.")

    @classmethod
    def of(cls, given: Any) -> Space:
        """Read what a user passes as a space."""
        if isinstance(given, Space):
            return given
        if given is not None and not isinstance(given, Mapping):
            raise BadInput(
                f'a space is a dict such as {{"lr": js.loguniform(1e-5, 1e-1)}}, not {brief(given)}.'
            )
        return cls(dict(itertools.islice(_leaves(given or {}, ()), MAX_PARAMS + 1)))

    @classmethod
    def from_json(cls, data: list[Json]) -> Space:
        return cls({tuple(leaf["path"]): param_from_json(leaf["param"]) for leaf in data})

    def to_json(self) -> list[Json]:
        return [{"path": list(self.paths[label]), "param": p.to_json()} for label, p in self.params.items()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and canonical(self.to_json()) == canonical(other.to_json())

    def __repr__(self) -> str:
        return repr(self.nest(self.params))

    @property
    def names(self) -> list[str]:
        """The top-level names, which become the objective's keyword arguments."""
        return list(dict.fromkeys(path[0] for path in self.paths.values()))

    @property
    def conditional(self) -> set[str]:
        """The labels that some points lack."""
        return {label for label in self.paths if self._needs[label]}

    @property
    def switches(self) -> set[str]:
        """The labels that others depend on."""
        return {switch for needs in self._needs.values() for switch in needs}

    @property
    def optional_names(self) -> set[str]:
        """The top-level names that some points lack."""
        return {label for label in self.conditional if len(self.paths[label]) == 1}

    def needs(self, label: str) -> dict[str, list[Any]]:
        """A parameter's conditions: the values that each of its switches may have, by label."""
        return self._needs[label]

    def point(self, pick: Callable[[str, Param], Any]) -> Json:
        """The point whose active parameters have the values that `pick` gives them."""
        point: Json = {}
        for label in self._order:
            if self._active(label, point):
                point[label] = pick(label, self.params[label])
        return point

    def nest(self, point: Mapping[str, Any]) -> Json:
        params: Json = {}
        for label, path in self.paths.items():
            group = params
            for name in path[:-1]:
                group = group.setdefault(name, {})
            if label in point:
                group[path[-1]] = point[label]
        return params

    def flatten(self, params: Json, prefix: str = "") -> Json:
        """Values by label. A dict stays whole where it is the value of one of this space's parameters."""
        point: Json = {}
        for name, value in params.items():
            if isinstance(value, dict) and prefix + name not in self.params:
                point |= self.flatten(value, f"{prefix}{name}.")
            else:
                point[prefix + name] = value
        return point

    def key(self, params: Json) -> str | None:
        """Text that identifies the point of these params, or None if they are not a point of this space."""
        given = self.flatten(params)
        point = self.point(lambda label, _: given.get(label))
        if point.keys() == given.keys() and all(self.params[k].contains(v) for k, v in point.items()):
            return canonical(point)
        return None

    @cached_property
    def size(self) -> int | None:
        """How many distinct points there are; None if a parameter is continuous."""
        if any(param.size is None for param in self.params.values()):
            return None
        return self._branches[0][-1]

    def nth(self, index: int) -> Json:
        """A finite space's point by number, in constant memory. The last parameter varies fastest."""
        starts, branches = self._branches
        position = bisect.bisect(starts, index) - 1
        index -= starts[position]
        point, free = dict(branches[position][0]), branches[position][1]
        for label in reversed(free):
            index, digit = divmod(index, self.params[label].size or 1)
            point[label] = self.params[label].nth(digit)
        return point

    @cached_property
    def _branches(self) -> tuple[list[int], list[tuple[Json, list[str]]]]:
        """The number of each branch's first point, and the branches.

        A branch is one setting of the parameters that others depend on, with the labels that are then free. Its
        points are a plain product of those.
        """
        switches = self.switches
        settings: list[Json] = [{}]
        for label in self._order:
            if label not in switches:
                continue
            param = self.params[label]
            size = param.size or 1
            if len(settings) * size > MAX_BRANCHES:
                raise BadInput(f"the conditions split the space into over {MAX_BRANCHES:,} parts. Use fewer.")
            options = [{label: param.nth(index)} for index in range(size)]
            settings = [s | o for s in settings for o in (options if self._active(label, s) else [{}])]
        rest = [label for label in self.params if label not in switches]
        branches = [(s, [label for label in rest if self._active(label, s)]) for s in settings]
        sizes = (math.prod(self.params[label].size or 1 for label in free) for _, free in branches)
        return [0, *itertools.accumulate(sizes)], branches

    def _active(self, label: str, point: Json) -> bool:
        return all(switch in point and point[switch] in ok for switch, ok in self._needs[label].items())

    def _resolve(self, label: str) -> dict[str, list[Any]]:
        """A parameter's conditions by label. A name is looked up in its own group first, then outward."""
        needs = {}
        group = self.paths[label][:-1]
        for name, wanted in self.params[label].conditions.items():
            nearest = (".".join((*group[:depth], name)) for depth in range(len(group), -1, -1))
            switch = next((each for each in nearest if each in self.params), None)
            if switch is None:
                hint = did_you_mean(name, self.params)
                raise BadInput(f"{label!r} depends on {name!r}, which is not in the space.{hint}")
            param = self.params[switch]
            if param.size is None:
                raise BadInput(f"{label!r} depends on {name!r}, which is continuous. Depend on a choice.")
            values = wanted if isinstance(wanted, list) and not param.contains(wanted) else [wanted]
            # A switch that is fixed for now may well leave a parameter out; anywhere else it is a typo.
            if not isinstance(param, Constant) and not (values and all(map(param.contains, values))):
                raise BadInput(f"{label!r} needs {name}={wanted!r}, but {name} is {param!r}. Use its values.")
            needs[switch] = values
        return needs


def _leaves(group: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Param]]:
    if len(path) > MAX_DEPTH:
        raise BadInput(f"the space is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.")
    for name, value in group.items():
        if not isinstance(name, str) or not 0 < len(name) <= 1000:
            raise BadInput(f"a parameter's name must be text of up to 1,000 characters, not {brief(name)}.")
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*path, name))
            continue
        try:
            yield (*path, name), _param(value)
        except BadInput as error:
            raise BadInput(f"parameter {'.'.join((*path, name))!r}: {error}") from None


def _param(value: Any) -> Param:
    if isinstance(value, Param):
        return value
    if type(value).__module__.startswith("optuna.distributions"):
        return param_from_optuna(value)
    if type(value).__module__.startswith("scipy.stats"):
        return param_from_scipy(value)
    if isinstance(value, str) and len(value) < 1000 and _A_CALL.fullmatch(value):
        raise BadInput(
            f"{value!r} is text, so every trial would get that text. To search it, write js.parameter({value!r}); "
            f"to pass the text, js.constant({value!r})."
        )
    if isinstance(value, tuple):
        raise BadInput(
            f"the tuple {brief(value)} is ambiguous. Write js.uniform(low, high) for a range, "
            "a list for a choice, or js.constant(...) to pass it whole."
        )
    if isinstance(value, range) and value[MAX_VALUES:]:
        low, high = sorted(whole(each, "a range's end") for each in (value[0], value[-1]))
        return Integer(low, high, abs(value.step))
    if not isinstance(value, list | range):
        value = plain(value, "its value")
    return Choice.of(value) if isinstance(value, list | range) else Constant(value)
