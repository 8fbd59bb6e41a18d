"""Parameters and trials in Optuna's terms."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from jupysweep.spec.distributions import Distribution
from jupysweep.spec.params import Choice, Integer, Param, Uniform
from jupysweep.spec.values import canonical, is_number


def categories(values: list[Any]) -> list[Any]:
    """Optuna's choices must be scalars and differ under `==`. Where these are not, they go as JSON text."""
    scalars = not any(isinstance(value, list | dict) for value in values)
    return list(values) if scalars and len(set(values)) == len(values) else [canonical(v) for v in values]


def holding(distribution: BaseDistribution, value: Any) -> BaseDistribution:
    """The distribution itself if it has this value, which may have been enqueued; else a wider one."""
    if not isinstance(distribution, FloatDistribution | IntDistribution) or distribution._contains(value):
        return distribution
    low, high = min(distribution.low, value), max(distribution.high, value)
    kind: Any = type(distribution) if isinstance(value, int) else FloatDistribution
    return kind(low, high, log=distribution.log and low > 0)  # type: ignore[no-any-return]


def allows(distribution: BaseDistribution, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return is_number(value) and distribution._contains(value)


def as_asked(value: Any, distribution: BaseDistribution) -> Any:
    """A value that a trial was given, as the answer to its suggest_*(). A choice that is no scalar has a name."""
    if not isinstance(distribution, CategoricalDistribution):
        if not is_number(value):
            raise ValueError(f"it was given {value!r}, which is not a number")
        return value
    names = [value, repr(value), *([repr(tuple(value))] if isinstance(value, list) else [])]
    for name in names:
        if name in distribution.choices:
            return name
    raise ValueError(f"it was given {value!r}, which is not among {distribution.choices}")


class Codec:
    """A parameter as a distribution. One that Optuna lacks is searched by its quantile."""

    def __init__(self, param: Param) -> None:
        self.param = param
        self.distribution: BaseDistribution
        if isinstance(param, Uniform):
            high = param.high if param.size is None else param.nth(param.size - 1)
            self.distribution = FloatDistribution(param.low, high, log=param.log, step=param.step)
        elif isinstance(param, Integer):
            self.distribution = IntDistribution(param.low, param.nth(param.size - 1), param.log, param.step)
        elif isinstance(param, Distribution):
            self.distribution = (
                FloatDistribution(0.001, 0.999) if param.size is None else FloatDistribution(0, 1)
            )
        else:
            self._values = param.values if isinstance(param, Choice) else [param.nth(0)]
            self._categories = categories(self._values)
            self.distribution = CategoricalDistribution(self._categories)

    def encode(self, value: Any) -> Any:
        """Optuna's form of a value that the parameter contains."""
        if isinstance(self.param, Distribution):
            return min(max(self.param.quantile(value), 0.001), 0.999)
        if isinstance(self.param, Uniform | Integer):
            return value
        return self._categories[
            self.param.positions[canonical(value)] if isinstance(self.param, Choice) else 0
        ]

    def decode(self, value: Any) -> Any:
        if isinstance(self.param, Distribution):
            return self.param.at(float(value))
        if isinstance(self.param, Uniform | Integer):
            return self.param.snap(float(value))
        return self._values[self._categories.index(value)]
