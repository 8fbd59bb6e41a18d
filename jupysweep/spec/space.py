"""A search space: named parameters, nested and conditional, and the points in it."""

from __future__ import annotations

import bisect
import graphlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, see
from jupysweep.spec.distributions import param_from_json, param_from_optuna, param_from_scipy
from jupysweep.spec.names import TrialInput, is_same
from jupysweep.spec.params import Choice, Constant, Integer, Param, constant
from jupysweep.spec.values import MAX_DEPTH, MAX_VALUES, Json, canonical, plain, whole

Leaves = dict[tuple[str, ...], Param]

MAX_BRANCHES = 100_000
MAX_PARAMS = 5000

_A_CALL = re.compile(
    r"\s*(js\.)?(q?(log_?)?(uniform|normal)|integer|randint|choice|beta)\s*(\(.*,.*\)|\[.*:.*\])\s*"
)


class Space:
    """Parameters by label: a nested parameter's label is its path, joined with dots.

    A *point* maps labels to values and omits inactive parameters. `nest` turns one into a trial's params.

    Attributes:
        points: Of a space that was given as a list: its points, in order. Each is combined with every value of the
            parameters that none of them has.
    """

    def __init__(self, leaves: Mapping[tuple[str, ...], Param], points: list[Json] | None = None) -> None:
        self.points = points
        listed = Counter(label for point in points or () for label in point)
        self._listed, self._optional = (
            set(listed),
            {k for k, count in listed.items() if count < len(points or ())},
        )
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
                raise BadInput(f"the conditions form a cycle: {circle}. Remove one of them.") from None
            depths: dict[str, int] = {}
            for label in self._order:
                depths[label] = 1 + max((depths[switch] for switch in self._needs[label]), default=0)
                if depths[label] > MAX_DEPTH:
                    raise BadInput(f"{label!r} ends a chain of more than {MAX_DEPTH} conditions. Shorten it.")

    @classmethod
    def of(cls, given: Any, fixed: Leaves | None = None) -> Space:
        """Read what a user passes as a space. `fixed` has the parameters of `each`, which conditions may name."""
        fixed = fixed or {}
        if isinstance(given, Space):
            return cls(fixed | given.leaves | fixed, given.points) if fixed else given
        if isinstance(given, list):
            listed = cls.listed(given, MAX_VALUES)
            leaves, points = listed.leaves, listed.points
        elif given is None or isinstance(given, Mapping):
            leaves, points = dict(itertools.islice(_leaves(given or {}, ()), MAX_PARAMS + 1)), None
        else:
            raise BadInput(
                f'a space is a dict such as {{"lr": js.loguniform(1e-5, 1e-1)}}, or a list of runs; not '
                f"{brief(given)}. "
                f"{see('spaces')}"
            )
        if twice := [path[0] for path in leaves if path[:1] in fixed]:
            raise BadInput(f"{twice[0]!r} is both in the space and in each. Take it out of the space.")
        return cls(fixed | leaves, points)

    @classmethod
    def listed(cls, items: list[Any], most: int) -> Space:
        """The space of these points and grids. It refuses more than `most` points."""
        if not items or not all(isinstance(item, Mapping) for item in items):
            raise BadInput(
                f'a list of runs needs a dict for each run, such as [{{"lr": 0.1}}]; not {brief(items)}.'
            )
        values: dict[tuple[str, ...], _Values] = {}
        points: dict[str, Json] = {}
        count = 0
        for item in items:
            grid = cls(dict(itertools.islice(_leaves(item, (), takes_objects=True), MAX_PARAMS + 1)))
            if grid.size is None:
                label = next(label for label, param in grid.params.items() if param.size is None)
                raise BadInput(
                    f"{label!r} is a range, and only listed values can all be run. List its values."
                )
            if (count := count + grid.size) > most:
                raise BadInput(f"there are more than {most:,} combinations. Give fewer values.")
            for point in map(grid.nth, range(grid.size)):
                named = {
                    label: values.setdefault(grid.paths[label], _Values()).add(point[label], param.objects)
                    for label, param in grid.params.items()
                    if label in point
                }
                points.setdefault(canonical(named), named)
        return cls({path: each.choice() for path, each in values.items()}, list(points.values()))

    @classmethod
    def from_json(cls, data: list[Json]) -> Space:
        leaves = {tuple(leaf["path"]): param_from_json(leaf["param"]) for leaf in data if "path" in leaf}
        return cls(leaves, next((leaf["points"] for leaf in data if "points" in leaf), None))

    def to_json(self) -> list[Json]:
        leaves: list[Json] = [{"path": list(path), "param": p.to_json()} for path, p in self.leaves.items()]
        return leaves if self.points is None else [*leaves, {"points": self.points}]

    @property
    def leaves(self) -> Leaves:
        return {self.paths[label]: param for label, param in self.params.items()}

    def with_leaves(self, leaves: Leaves) -> Space:
        """The same kind of space with other parameters. Of a list, the points that still fit are kept."""
        if self.points is None:
            return Space(leaves)
        params = {".".join(path): param for path, param in leaves.items()}
        cut = ({k: v for k, v in point.items() if k in params} for point in self.points)
        fitting = {
            canonical(point): point for point in cut if all(params[k].contains(v) for k, v in point.items())
        }
        return Space(leaves, list(fitting.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and canonical(self.to_json()) == canonical(other.to_json())

    def __repr__(self) -> str:
        return repr(self.nest(self.params) if self.points is None else list(map(self.nest, self.points)))

    @property
    def names(self) -> list[str]:
        """The top-level names, which become the objective's keyword arguments."""
        return list(dict.fromkeys(path[0] for path in self.paths.values()))

    @property
    def conditional(self) -> set[str]:
        """The labels that some points lack."""
        return {label for label in self.paths if self._needs[label]} | self._optional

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
        """The point whose active parameters have the values that `pick` gives them.

        Of a list, a parameter is active only if every point has it.
        """
        point: Json = {}
        for label in self._order:
            if self._active(label, point):
                point[label] = pick(label, self.params[label])
        return point

    def completed(self, given: Json, spare: Json | None = None) -> Json:
        """The point with the `given` values. One that it lacks is the `spare` one, or the middle of its range."""
        wanted = (spare or {}) | given
        point = self.point(lambda label, param: wanted.get(label, param.at(0.5)))
        return point | {label: given[label] for label in self._optional & given.keys()}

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
        if self.points is not None:
            point |= {label: given[label] for label in self._optional & given.keys()}
            if canonical({k: v for k, v in point.items() if k in self._listed}) not in self._listed_keys:
                return None
        if point.keys() == given.keys() and all(self.params[k].contains(v) for k, v in point.items()):
            return canonical(point)
        return None

    @cached_property
    def _listed_keys(self) -> set[str]:
        return set(map(canonical, self.points or ()))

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
        settings: list[Json] = [{}] if self.points is None else self.points
        for label in self._order:
            if label not in switches:
                continue
            param = self.params[label]
            size = param.size or 1
            if len(settings) * size > MAX_BRANCHES:
                raise BadInput(f"the conditions split the space into over {MAX_BRANCHES:,} parts. Use fewer.")
            options = [{label: param.nth(index)} for index in range(size)]
            settings = [s | o for s in settings for o in (options if self._active(label, s) else [{}])]
        rest = [label for label in self.params if label not in switches and label not in self._listed]
        branches = [(s, [label for label in rest if self._active(label, s)]) for s in settings]
        sizes = (math.prod(self.params[label].size or 1 for label in free) for _, free in branches)
        return [0, *itertools.accumulate(sizes)], branches

    def _active(self, label: str, point: Json) -> bool:
        if label in self._optional:
            return False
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


class _Values:
    """The values that one parameter has in a list of runs. Objects that would share a name are numbered."""

    def __init__(self) -> None:
        self._names: Json = {}
        self._objects: Json = {}

    def add(self, name: Any, objects: Json) -> Any:
        """Add a value, which is only a name if `objects` has it. Returns its name among all the values."""
        if (key := canonical(name)) in objects:
            value, stem = objects[key], name
            for number in itertools.count(2):
                if key not in self._names or (key in self._objects and is_same(self._objects[key], value)):
                    break
                key = canonical(name := f"{stem} #{number}")
            self._objects[key] = value
        self._names[key] = name
        return name

    def choice(self) -> Choice:
        return Choice(list(self._names.values()), objects=self._objects)


def _leaves(
    group: Mapping[Any, Any], path: tuple[str, ...], takes_objects: bool = False
) -> Iterator[tuple[tuple[str, ...], Param]]:
    if len(path) > MAX_DEPTH:
        raise BadInput(f"the space is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.")
    for name, value in group.items():
        if not isinstance(name, str) or not 0 < len(name) <= 1000:
            raise BadInput(f"a parameter's name must be text of up to 1,000 characters, not {brief(name)}.")
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, (*path, name), takes_objects)
            continue
        try:
            yield (*path, name), _param(value, takes_objects)
        except BadInput as error:
            raise BadInput(f"parameter {'.'.join((*path, name))!r}: {error}") from None


def _param(value: Any, takes_objects: bool) -> Param:
    if isinstance(value, Param):
        return value
    if isinstance(value, TrialInput):
        return constant(value)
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
    if takes_objects and not isinstance(value, list | range) and not hasattr(value, "tolist"):
        return constant(value)
    if not isinstance(value, list | range):
        value = plain(value, "its value")
    return Choice.of(value) if isinstance(value, list | range) else Constant(value)
