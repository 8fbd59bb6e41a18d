"""The kinds of parameter. Each maps a quantile to a value, and a finite one also counts its values."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Self

from jupysweep.errors import BadInput, brief
from jupysweep.spec.names import named, named_apart
from jupysweep.spec.values import MAX_VALUES, Json, canonical, finite, flag, is_number, whole

MAX_CONDITIONS = 100


@dataclass(frozen=True, repr=False)
class Param:
    kind: ClassVar[str]
    conditions: Json = field(default_factory=dict, kw_only=True)
    # The values that are not JSON, by their names as canonical text.
    objects: Json = field(default_factory=dict, kw_only=True, compare=False)

    def when(self, conditions: Mapping[str, Any] | None = None, /, **more: Any) -> Self:
        """The same parameter, present only when other parameters have these values.

        Args:
            conditions: The values by name, for names that are not Python identifiers.
            **more: The values by name, as in `when(optimizer="sgd")`. A list means any of them.
        """
        if conditions is None:
            pairs = more
        elif isinstance(conditions, Mapping):
            pairs = {**conditions, **more}
        else:
            pairs = {}
        if not pairs or not all(isinstance(name, str) for name in pairs):
            raise BadInput('when() needs a condition, such as when(optimizer="sgd").')
        given = {name: named(value, "a condition")[0] for name, value in pairs.items()}
        if len(self.conditions) + len(given) > MAX_CONDITIONS:
            raise BadInput(f"a parameter may have at most {MAX_CONDITIONS} conditions.")
        return dataclasses.replace(self, conditions=self.conditions | given)

    @property
    def size(self) -> int | None:
        """How many values there are; None for a continuum."""
        raise NotImplementedError

    def nth(self, index: int) -> Any:
        raise NotImplementedError

    def at(self, quantile: float) -> Any:
        """The value at a quantile in [0, 1): a uniform quantile gives a draw."""
        assert self.size is not None
        return self.nth(min(int(quantile * self.size), self.size - 1))

    def contains(self, value: Any) -> bool:
        raise NotImplementedError

    def arguments(self) -> list[str]:
        """The arguments of the call that makes this parameter, as Python."""
        raise NotImplementedError

    @property
    def function(self) -> str:
        return self.kind

    def __repr__(self) -> str:
        call = f"{self.function}({', '.join(self.arguments())})"
        return f"{call}.when({self.conditions!r})" if self.conditions else call

    def to_json(self) -> Json:
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.compare}
        return {"kind": self.kind, **fields}


def exact(number: float) -> Decimal:
    return Decimal(repr(number))


def _check_range(function: str, low: float, high: float, log: bool) -> None:
    if low > high:
        raise BadInput(f"{function}({low}, {high}): low must be below high. Swap them.")
    if log and low <= 0:
        raise BadInput(
            f"{function}({low}, {high}): a log range must be above zero. "
            "Give the values themselves, not exponents, with low above 0."
        )


@dataclass(frozen=True, repr=False)
class Uniform(Param):
    kind = "uniform"
    low: float
    high: float
    step: float | None = None
    log: bool = False

    def __post_init__(self) -> None:
        _check_range(self.function, self.low, self.high, self.log)
        call = f"{self.function}({self.low}, {self.high})"
        if self.low == self.high:
            raise BadInput(f"{call} is an empty range. Widen it, or use constant({self.low}).")
        if math.isinf(self.high - self.low):
            raise BadInput(f"{call} is too wide for a float. Narrow it.")
        if self.step is not None and not 0 < exact(self.step) <= exact(self.high) - exact(self.low):
            raise BadInput(f"{call}: step must be above 0 and fit in the range, not {self.step}.")

    @property
    def function(self) -> str:
        return "loguniform" if self.log else "uniform"

    @cached_property
    def size(self) -> int | None:
        if self.step is None:
            return None
        return int((exact(self.high) - exact(self.low)) / exact(self.step)) + 1

    def nth(self, index: int) -> float:
        assert self.step is not None
        return float(exact(self.low) + index * exact(self.step))

    def snap(self, value: float) -> float:
        """The nearest of this parameter's values."""
        value = min(max(value, self.low), self.high)
        if self.step is None or self.size is None:
            return float(value)
        return self.nth(min(round((value - self.low) / self.step), self.size - 1))

    def at(self, quantile: float) -> Any:
        if self.step is not None:
            return super().at(quantile)
        if self.log:
            return self.snap(math.exp(math.log(self.low) * (1 - quantile) + math.log(self.high) * quantile))
        return self.snap(self.low + quantile * (self.high - self.low))

    def contains(self, value: Any) -> bool:
        return is_number(value) and self.low <= value <= self.high and self.snap(value) == value

    def arguments(self) -> list[str]:
        arguments = [repr(self.low), repr(self.high)]
        if self.step:
            arguments.append(f"step={self.step!r}")
        return arguments


@dataclass(frozen=True, repr=False)
class Integer(Param):
    kind = "integer"
    low: int
    high: int
    step: int = 1
    log: bool = False

    def __post_init__(self) -> None:
        _check_range("integer", self.low, self.high, self.log)
        if self.log and self.step != 1:
            raise BadInput("integer() takes step or log=True, not both. For powers of two, list them.")

    @property
    def size(self) -> int:
        return (self.high - self.low) // self.step + 1

    def nth(self, index: int) -> int:
        return self.low + index * self.step

    def snap(self, value: float) -> int:
        return self.nth(min(max(round((value - self.low) / self.step), 0), self.size - 1))

    def at(self, quantile: float) -> Any:
        if self.log:
            return self.snap((self.low - 0.5) * ((self.high + 0.5) / (self.low - 0.5)) ** quantile)
        return super().at(quantile)

    def contains(self, value: Any) -> bool:
        return type(value) is int and self.low <= value <= self.high and (value - self.low) % self.step == 0

    def arguments(self) -> list[str]:
        arguments = [repr(self.low), repr(self.high)]
        if self.log:
            arguments.append("log=True")
        elif self.step != 1:
            arguments.append(f"step={self.step}")
        return arguments


@dataclass(frozen=True, repr=False)
class Choice(Param):
    kind = "choice"
    values: list[Any]
    weights: list[float] | None = None

    def __post_init__(self) -> None:
        if not self.values:
            raise BadInput("a choice needs at least one value.")

    @classmethod
    def of(cls, values: Any, weights: list[float] | None = None) -> Choice:
        """A choice among distinct values: a repeated one adds to its weight, if there are weights."""
        if len(values) > MAX_VALUES:
            raise BadInput(f"a choice has more than {MAX_VALUES:,} values. Use js.integer or js.uniform.")
        values, objects = named_apart(list(values), "a choice's value")
        distinct = {canonical(value): value for value in values}
        if weights is None:
            return cls(list(distinct.values()), objects=objects)
        totals = dict.fromkeys(distinct, 0.0)
        for value, weight in zip(values, weights, strict=True):
            totals[canonical(value)] += weight
        likely = {key: weight for key, weight in totals.items() if weight > 0}
        return cls([distinct[key] for key in likely], list(likely.values()), objects=objects)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {canonical(value): index for index, value in enumerate(self.values)}

    @property
    def size(self) -> int:
        return len(self.values)

    def nth(self, index: int) -> Any:
        return self.values[index]

    def at(self, quantile: float) -> Any:
        if self.weights is None:
            return super().at(quantile)
        edges = list(itertools.accumulate(self.weights))
        return self.values[min(bisect.bisect(edges, quantile * edges[-1]), self.size - 1)]

    def contains(self, value: Any) -> bool:
        return canonical(value) in self.positions

    def arguments(self) -> list[str]:
        arguments = [repr(value) for value in self.values]
        if self.weights:
            arguments.append(f"weights={self.weights!r}")
        return arguments


@dataclass(frozen=True, repr=False)
class Constant(Param):
    kind = "constant"
    value: Any

    @property
    def size(self) -> int:
        return 1

    def nth(self, index: int) -> Any:
        return self.value

    def contains(self, value: Any) -> bool:
        return canonical(value) == canonical(self.value)

    def arguments(self) -> list[str]:
        return [repr(self.value)]


def uniform(low: float, high: float, step: float | None = None) -> Uniform:
    """A float from `low` to `high`, both included.

    Args:
        low: The smallest value.
        high: The largest value.
        step: If given, only `low`, `low + step` and so on are drawn.
    """
    step = None if step is None else finite(step, "step")
    return Uniform(finite(low, "low"), finite(high, "high"), step)


def loguniform(low: float, high: float) -> Uniform:
    """A float on a log scale: each factor of ten is equally likely. Use it for learning rates.

    Args:
        low: The smallest value, above zero. It is not an exponent.
        high: The largest value.
    """
    return Uniform(finite(low, "low"), finite(high, "high"), log=True)


def integer(low: int, high: int, step: int = 1, log: bool = False) -> Integer:
    """An int from `low` to `high`, both included.

    Args:
        low: The smallest value.
        high: The largest value.
        step: The gap between allowed values.
        log: Draw on a log scale, so that small values are more likely.
    """
    return Integer(whole(low, "low"), whole(high, "high"), whole(step, "step", 1), flag(log, "log"))


def choice(*values: Any, **by_name: Any) -> Choice:
    """A choice among some values. Each may be any picklable object.

    Args:
        *values: The values, as in `choice(32, 64)`.
        **by_name: Values with the names to record for them, as in `choice(relu=nn.ReLU, gelu=nn.GELU)`.
    """
    if by_name and values:
        raise BadInput(
            f"choice() names some of its values, such as {next(iter(by_name))}=. Name all, or none."
        )
    if by_name:
        return Choice(list(by_name), objects={canonical(name): value for name, value in by_name.items()})
    if len(values) == 1 and isinstance(values[0], list | tuple | range):
        raise BadInput(
            f"choice({brief(values[0])}) has one value, a list. "
            "Write choice(*values) to choose among its items, or constant(values) to pass it whole."
        )
    return Choice.of(values)


def constant(value: Any) -> Constant:
    """A parameter that has the same value in every trial.

    Args:
        value: Any picklable object. A list or a dict is passed whole.
    """
    (name,), objects = named_apart([value], "a constant")
    return Constant(name, objects=objects)
