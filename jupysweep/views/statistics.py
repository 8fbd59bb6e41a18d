"""Means with their intervals, and differences between them. Intervals are Student's t, at 95%."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    """A mean with its standard deviation and interval. Those are NaN with fewer than two values."""

    mean: float
    std: float
    low: float
    high: float
    n: int


def _reach(error: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) * error if error else 0.0


def estimate(values: Sequence[float]) -> Estimate:
    count = len(values)
    mean = math.fsum(values) / count if count and all(map(math.isfinite, values)) else sum(values) or math.nan
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean, math.nan, math.nan, math.nan, count)
    std = statistics.stdev(values)
    reach = _reach(std / math.sqrt(count), count - 1)
    return Estimate(mean, std, mean - reach, mean + reach, count)


def difference(one: dict[str, float], other: dict[str, float]) -> tuple[float, float, float, bool]:
    """The mean of `one` less that of `other`, with its interval, and whether that is paired.

    Each has its values by repeat. They are paired if they share two repeats or more. Else the interval is Welch's.
    """
    if len(shared := [key for key in one if key in other]) > 1:
        found = estimate([one[key] - other[key] for key in shared])
        return found.mean, found.low, found.high, True
    both = [estimate(list(each.values())) for each in (one, other)]
    gap, parts = both[0].mean - both[1].mean, [each.std**2 / max(each.n, 1) for each in both]
    if not sum(parts) > 0:
        return gap, gap + sum(parts), gap + sum(parts), False
    freedom = sum(parts) ** 2 / sum(part**2 / (each.n - 1) for part, each in zip(parts, both, strict=True))
    reach = _reach(math.sqrt(sum(parts)), freedom)
    return gap, gap - reach, gap + reach, False


def decimals_for(deviation: float, mean: float) -> int:
    """The decimals that show two digits of a deviation; with none, four of the mean."""
    scale, digits = (deviation, 2) if 0 < deviation < math.inf else (abs(mean), 4)
    return digits - 1 - int(f"{scale:.{digits - 1}e}".partition("e")[2]) if 0 < scale < math.inf else 0


def spread_text(found: Estimate, decimals: int | None = None) -> str:
    """A mean and its deviation, as in "0.912 ± 0.014", or "(3.1 ± 1.2)e-7"."""
    decimals = decimals_for(found.std, found.mean) if decimals is None else decimals
    numbers = [found.mean] if math.isnan(found.std) else [found.mean, found.std]
    size = max(map(abs, numbers))
    power = math.floor(math.log10(size)) if 0 < size < math.inf and not 1e-3 <= size < 1e6 else 0
    text = " ± ".join(f"{each / 10**power:.{min(12, max(0, decimals + power))}f}" for each in numbers)
    if not power:
        return text
    return f"({text})e{power}" if len(numbers) > 1 else f"{text}e{power}"


def goes_with(pairs: Sequence[tuple[float, float]]) -> bool:
    """Whether the first numbers of these pairs follow the second, and are of about their size."""
    try:
        ones, others = zip(*pairs, strict=True)
        if statistics.correlation(ones, others) < 0.5:
            return False
    except ValueError:  # There are too few, or one side is constant.
        return False
    one, other = statistics.median(ones), statistics.median(others)
    spreads = statistics.pstdev(ones), statistics.pstdev(others)
    is_near = abs(one - other) <= max(abs(other) / 2, 2 * spreads[1])
    return bool(is_near and max(spreads) <= 10 * min(spreads))
