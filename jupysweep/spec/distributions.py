"""The distributions that Optuna lacks, W&B's and SciPy's; and parameters from other forms."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

from jupysweep.errors import BadInput, NewerFormat, brief
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform, exact
from jupysweep.spec.values import Json, finite, is_number


class Distribution(Param):
    """A parameter with a distribution that Optuna lacks. Samplers search its quantile."""

    @property
    def log(self) -> bool:
        return False

    def quantile(self, value: float) -> float:
        """The inverse of `at`, as far as rounding allows."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class WandbDistribution(Distribution):
    """A distribution as W&B defines it: a draw, rounded to a multiple of `q` if given.

    `a` and `b` are the bounds of "quniform" and "qloguniform", the mean and deviation of "normal" and
    "lognormal", and the shapes of "beta".
    """

    kind = "law"
    NAMES = ("quniform", "qloguniform", "normal", "lognormal", "beta")
    name: str
    a: float
    b: float
    q: float | None = None

    def __post_init__(self) -> None:
        if self.q is not None and self.q <= 0:
            raise BadInput(f"{self.name}: q must be above 0, not {self.q}.")
        if self.name.startswith("q"):
            Uniform(self.a, self.b, log=self.name == "qloguniform")
            if self.q is None:
                raise BadInput(f"{self.name} needs q, the number whose multiples it draws.")
        elif self.b <= 0 or (self.name == "beta" and self.a <= 0):
            what = "both shapes" if self.name == "beta" else "sigma"
            raise BadInput(f"{self.name}({self.a}, {self.b}): {what} must be above 0.")
        try:
            if self.name != "beta":  # It lies in [0, 1], and a reader of the folder may have no SciPy.
                finite(self.at(0), self.name)
                finite(self.at(1), self.name)
        except OverflowError:
            raise BadInput(f"{self!r} draws numbers too large for a float. Narrow it.") from None

    @property
    def log(self) -> bool:
        return "log" in self.name

    @property
    def function(self) -> str:
        return self.name

    @property
    def size(self) -> int | None:
        if self.q is None or not self.name.startswith("q"):
            return None
        return round(self.b / self.q) - round(self.a / self.q) + 1

    def nth(self, index: int) -> float:
        assert self.q is not None
        return self.snap((round(self.a / self.q) + index) * self.q)

    def snap(self, value: float) -> float:
        if self.q is None:
            return value
        count = round(value / self.q)
        return count * self.q if isinstance(self.q, int) else float(count * exact(self.q))

    def at(self, quantile: float) -> Any:
        if self.name.startswith("q"):
            return self.snap(Uniform(self.a, self.b, log=self.name == "qloguniform").at(quantile))
        if self.name == "beta":
            from scipy.special import betaincinv

            return self.snap(float(betaincinv(self.a, self.b, quantile)))
        draw = NormalDist(self.a, self.b).inv_cdf(min(max(quantile, 1e-12), 1 - 1e-12))
        return self.snap(math.exp(draw) if self.name == "lognormal" else draw)

    def quantile(self, value: float) -> float:
        if self.name == "beta":
            from scipy.special import betainc

            return float(betainc(self.a, self.b, min(max(value, 0), 1)))
        if "log" in self.name:
            value = math.log(max(value, 1e-300))
        if self.name.endswith("normal"):
            return NormalDist(self.a, self.b).cdf(value)
        low, high = (math.log(self.a), math.log(self.b)) if "log" in self.name else (self.a, self.b)
        return min(max((value - low) / (high - low), 0), 1)

    def contains(self, value: Any) -> bool:
        return is_number(value) and self.at(0) <= value <= self.at(1) and self.snap(value) == value

    def arguments(self) -> list[str]:
        arguments = [repr(self.a), repr(self.b)]
        if self.q:
            arguments.append(f"q={self.q!r}")
        return arguments


@dataclass(frozen=True, repr=False)
class ScipyDistribution(Distribution):
    """`scipy.stats.NAME(*args, **keywords)`. A reader of the folder needs no SciPy until it draws."""

    kind = "scipy"
    name: str
    args: list[float]
    keywords: Json

    @classmethod
    def of(cls, name: Any, /, *args: Any, **keywords: Any) -> "ScipyDistribution":
        numbers = {key: finite(value, key) for key, value in keywords.items()}
        made = cls(str(name), [finite(each, "a distribution's argument") for each in args], numbers)
        try:
            drawn = [made.at(quantile) for quantile in (0, 0.5, 1)]
        except (AttributeError, TypeError, ValueError, OverflowError):
            drawn = [math.nan]
        if not all(map(math.isfinite, drawn)):
            raise BadInput(f"{made!r} is not a distribution of scipy.stats that draws finite numbers.")
        return made

    @cached_property
    def _frozen(self) -> Any:
        from scipy import stats

        family = getattr(stats, self.name)
        if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
            raise TypeError
        return family(*self.args, **self.keywords)

    @property
    def size(self) -> None:
        return None

    def at(self, quantile: float) -> Any:
        value = self._frozen.ppf(min(max(quantile, 1e-9), 1 - 1e-9))
        return int(value) if hasattr(self._frozen.dist, "pmf") else float(value)

    def quantile(self, value: float) -> float:
        return float(self._frozen.cdf(value))

    def contains(self, value: Any) -> bool:
        return is_number(value)

    def arguments(self) -> list[str]:
        return [
            self.name,
            *map(repr, self.args),
            *(f"{key}={value!r}" for key, value in self.keywords.items()),
        ]


def param_from_json(data: Json) -> Param:
    kinds = (Uniform, Integer, Choice, Constant, WandbDistribution, ScipyDistribution)
    made: type[Param] | None = next((kind for kind in kinds if kind.kind == data["kind"]), None)
    if made is None:
        raise NewerFormat(f"a parameter of the kind {data['kind']!r}")
    return made(**{key: value for key, value in data.items() if key != "kind"})


def param_from_optuna(distribution: Any) -> Param:
    if hasattr(distribution, "choices"):
        return Choice.of(distribution.choices)
    if distribution.single():
        return Constant(distribution.low)
    kind = Integer if isinstance(distribution.low, int) else Uniform
    return kind(distribution.low, distribution.high, distribution.step, distribution.log)


def param_from_scipy(frozen: Any) -> Param:
    from scipy import stats

    name = getattr(getattr(frozen, "dist", None), "name", "")
    if type(getattr(stats, name, None)) is not type(getattr(frozen, "dist", frozen)):
        raise BadInput(
            f"{brief(frozen)} is not a named distribution with its arguments, such as stats.gamma(2)."
        )
    made = ScipyDistribution.of(name, *frozen.args, **frozen.kwds)
    low, high = (each.item() for each in frozen.support())
    if name == "randint":
        return Integer(int(low), int(high))
    if name == "uniform" or (
        name in ("loguniform", "reciprocal") and len(frozen.args) + len(frozen.kwds) == 2
    ):
        return Uniform(low, high, log=name != "uniform")
    return made
