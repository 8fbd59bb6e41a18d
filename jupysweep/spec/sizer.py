"""The resources of each trial, where `resources` is a function of its parameters."""

import dataclasses
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec import objects
from jupysweep.spec.formats.text import literal, read_value, values_of, words
from jupysweep.spec.resources import MAX_SIZES, Resources
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, size_bytes

_SAMPLE = 300  # Points on which a function is tried before the sweep starts.


class Sizer:
    """A sweep's function for resources, ready to call. `load` unpickles a file of the sweep's by its name."""

    def __init__(self, described: Json, space: Space, table: Json, load: Callable[[str], Any]) -> None:
        self._space, self._table, self._load = space, table, functools.cache(load)
        self._function, self._takes_ooms = load(described["file"]), described["takes_ooms"]

    def __call__(self, given: Json, ooms: int) -> Resources:
        params = objects.as_values(given, self._table, self._space, self._load)
        try:
            found = self._function(params, ooms) if self._takes_ooms else self._function(params)
        except Exception as error:
            hint = ""
            if isinstance(error, KeyError):
                hint = (
                    " It gets only the parameters of the space. A conditional one may be absent: use .get()."
                )
            raise BadInput(
                f"resources fails on {brief(given)}: {type(error).__name__}: {str(error).rstrip('.')}.{hint}"
            ) from None
        if not isinstance(found, Resources):
            raise BadInput(f"resources returns {brief(found)} for {brief(given)}. Return a js.Resources(…).")
        return found

    def sample(self) -> list[Resources]:
        """The sizes of some points of the space, the smallest first."""
        space, rng = self._space, random.Random(0)
        if space.size is not None and space.size <= _SAMPLE:
            points = [space.nth(index) for index in range(space.size)]
        else:
            points = [space.point(lambda _, param: param.at(rng.random())) for _ in range(_SAMPLE)]
        sizes = {self(space.nest(point), 0) for point in points}
        if self._takes_ooms:  # A mistake in that branch would otherwise show only once memory has run out.
            try:
                self(space.nest(points[0]), 1)
            except BadInput as error:
                if not isinstance(
                    error.__context__, LookupError
                ):  # As from a list of sizes that has no more.
                    raise
        if len(sizes) > MAX_SIZES:
            raise too_many_sizes()
        return sorted(sizes, key=lambda each: (each.amounts, repr(each)))


def too_many_sizes() -> BadInput:
    return BadInput(
        f"resources gives more than {MAX_SIZES} different sizes, and each needs jobs of its own. Round them to a few, "
        "such as powers of two for memory."
    )


@dataclass(frozen=True)
class ResourceRule:
    """A function for resources, as the command line and the builder describe one.

    Attributes:
        name: The parameter that they depend on, if any.
        cases: Values of that parameter, each with its resources.
        max_memory: Memory doubles each time that a trial runs out of it, up to this.
    """

    base: Resources
    name: str | None
    cases: tuple[tuple[Any, Resources], ...]
    max_memory: str | None

    @classmethod
    def read(cls, base: Resources, lines: list[str], max_memory: str | None) -> "ResourceRule":
        """Read lines such as `size=7b gpus=4 memory=64GB`."""
        names, cases = set(), []
        for line in lines:
            condition, *rest = [each.rstrip(":,") for each in words(line)] or [""]
            name, _, value = condition.partition("=")
            changes = values_of(rest)
            if not (value and changes) or changes.keys() - {each.name for each in dataclasses.fields(base)}:
                raise BadInput(
                    f"resources_for is a parameter with its value, and then gpus, cpus, memory, ranks or nodes; as in "
                    f'"size=7b gpus=4 memory=64GB". It is not {line!r}.'
                )
            names.add(name)
            cases += [(read_value(each), dataclasses.replace(base, **changes)) for each in value.split(",")]
        if len(names) > 1:
            raise BadInput(
                f"resources_for goes by one parameter, not {sorted(names)}. Use a function in Python."
            )
        if max_memory:
            for each in (base, *(resources for _, resources in cases)):
                if not each.memory_bytes or each.memory_bytes > size_bytes(max_memory, "max_memory"):
                    raise BadInput("max_memory needs a smaller memory to start from. Set the memory too.")
        return cls(base, next(iter(names), None), tuple(cases), max_memory)

    def check(self, space: Space) -> None:
        """Refuse a parameter or a value that the space lacks."""
        if self.name is None:
            return
        if self.name not in space.names or self.name not in space.params:
            hint = did_you_mean(self.name, space.names)
            raise BadInput(f"resources_for names {self.name!r}, which is not in the space.{hint}")
        for value, _ in self.cases:
            if not (param := space.params[self.name]).contains(value):
                raise BadInput(f"resources_for names {self.name}={value}, and {self.name} is {param!r}.")

    def __call__(self, params: Json, ooms: int) -> Resources:
        found = next((each for value, each in self.cases if params.get(self.name or "") == value), self.base)
        if not self.max_memory:
            return found
        return dataclasses.replace(found, memory=f"{min(_megabytes(found) << ooms, self._max_megabytes)}MB")

    @property
    def _max_megabytes(self) -> int:
        return size_bytes(self.max_memory, "max_memory") >> 20

    def python(self) -> str:
        """The same function as a lambda."""

        def call(resources: Resources) -> str:
            texts = {name: literal(value) for name, value in resources.arguments().items()}
            if self.max_memory:
                texts["memory"] = f'f"{{min({_megabytes(resources)} * 2**ooms, {self._max_megabytes})}}MB"'
            return f"js.Resources({', '.join(f'{name}={text}' for name, text in texts.items())})"

        branches = (
            f"{call(each)} if params.get({literal(self.name)}) == {literal(v)} else "
            for v, each in self.cases
        )
        return f"lambda params, ooms: {''.join(branches)}{call(self.base)}"


def _megabytes(resources: Resources) -> int:
    return (resources.memory_bytes or 0) >> 20
