"""How values map onto an axis: log or linear, numbers or names, and outliers held at the edge."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import NDArray

from jupysweep.spec.params import Choice, Param
from jupysweep.spec.values import canonical, is_number
from jupysweep.views.filters import Clause
from jupysweep.views.fonts import drawable
from jupysweep.views.summary import number_text, scientific

Floats = NDArray[numpy.float64]

MAX_TICKS = 8


def label(text: Any, limit: int = 28) -> str:
    """Users' text, short and on one line. Matplotlib would read what is between dollar signs as mathematics."""
    plain = "".join(drawable(char) if char.isprintable() else " " for char in str(text))
    short = plain if len(plain) <= limit else f"{plain[: limit // 2]}…{plain[-(limit - limit // 2 - 1) :]}"
    return short.replace("$", r"\$")


def labels(texts: Sequence[str], limit: int) -> list[str]:
    """Short labels for these texts. Where shortening would make some alike, each keeps the part that differs."""
    short = [label(each, limit) for each in texts]
    for n, text in enumerate(texts):
        if alike := [other for other in texts if other != text and label(other, limit) == label(text, limit)]:
            shared = min(len(os.path.commonprefix([text, other])) for other in alike)  # noqa: RUF071
            short[n] = label(_excerpt(text, shared - 3, limit), 6 * limit)
    return short


def _excerpt(text: str, start: int, limit: int) -> str:
    """About `limit` characters of a text from near `start`, with an ellipsis at each end that is cut."""
    start = max(0, min(start, len(text) - limit + 1))
    end = start + limit - 2
    head = "…" if start else ""
    if len(text) > end + 1:
        return f"{head}{text[start:end]}…"
    return head + text[start:]


def is_drawable(value: Any) -> bool:
    return is_number(value) and abs(value) < 1e300


def _tick_text(value: float, _: object = None) -> str:
    if value and not 1e-3 <= abs(value) < 1e6:
        return scientific(value, 4)
    return f"{value:.6g}"


def _rounded(value: float, gap: float, digits: int) -> float:
    """A value with at least three digits, and with so many beyond those that it shares with a value `gap` away."""
    shared = math.ceil(math.log10(abs(value) / gap)) if value and gap > 0 else 0
    return float(f"{value:.{min(17, max(3, digits + shared))}g}")


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    """The finest round numbers between two exponents that are few enough."""
    decades = range(math.floor(low), min(math.ceil(high), 300) + 1)
    for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [d * 10.0**n for n in decades for d in digits if low <= n + math.log10(d) <= high]
        if len(ticks) <= most:
            return ticks
    return ticks[:: math.ceil(len(ticks) / most)]


class Scale:
    """A range for some numbers.

    Args:
        log: By default, if they are positive and most of them span more than a factor of six; but never where
            high is good, since it would squash the best together.
        sign: 1 if low values are the good ones, -1 if high; 0 if neither. Outliers on the bad side are clipped.
    """

    def __init__(self, values: Sequence[float], log: bool | None = None, sign: int | None = None) -> None:
        data = numpy.asarray(values or [0, 1], dtype=float)
        self._is_whole = all(isinstance(value, int) for value in values)
        first, third = numpy.quantile(data, [0.1, 0.9], method="nearest" if len(data) < 10 else "linear")
        if log is None:
            log = third > 6 * first and sign != -1
        self.log = bool(data.min() > 0 and log)
        if sign is not None and len(data) >= 8:
            marks = numpy.quantile(self._flat(data), [0.1, 0.5, 0.9])
            reach = (marks[2] - marks[0]) * 2 or math.inf
            low = -math.inf if sign > 0 else marks[0] - reach
            high = math.inf if sign < 0 else marks[2] + reach
            flat = self._flat(data)
            data = data[(flat >= low) & (flat <= high)]
        self.low, self.high = float(data.min()), float(data.max())
        if math.isclose(self.low, self.high, rel_tol=1e-9):
            spread = abs(self.low) / 2 or 1
            self.low, self.high = self.low - spread, self.high + spread

    def _flat(self, values: Any) -> Any:
        return numpy.log10(numpy.maximum(values, 1e-300)) if self.log else numpy.asarray(values, dtype=float)

    def place(self, values: Sequence[Any]) -> Floats:
        """Where values go on the axis. What is no number goes nowhere."""
        numbers = numpy.array([value if is_drawable(value) else math.nan for value in values], dtype=float)
        return numpy.asarray(numpy.clip(numbers, self.low, self.high))

    def unit(self, values: Sequence[Any]) -> Floats:
        low, high = self._flat([self.low, self.high])
        return (self._flat(self.place(values)) - low) / (high - low)  # type: ignore[no-any-return]

    def selected(self, column: str, low: float, high: float) -> list[Clause]:
        """What a drag between these places chooses. Past an edge, it takes in what is held there."""
        gap = min(high - low, self.high - self.low)
        ends = ((">=", low, low > self.low), ("<=", high, high < self.high))
        return [Clause(column, sign, [_rounded(end, gap, 3)]) for sign, end, counts in ends if counts]

    def at(self, unit: float) -> float:
        low, high = self._flat([self.low, self.high])
        return float(10 ** (low + unit * (high - low)) if self.log else low + unit * (high - low))

    def marks(self) -> list[tuple[float, str]]:
        """A few labels, each with its place from 0 to 1."""
        low, high = self._flat([self.low, self.high])
        values = [10**each if self.log else each for each in (low, (low + high) / 2, high)]
        return [
            (n / 2, _tick_text(_rounded(value, self.high - self.low, 1))) for n, value in enumerate(values)
        ]

    def apply(self, axes: Axes, which: str, ticks: int = 6) -> None:
        low, high = self._flat([self.low, self.high])
        limits = numpy.array([low - 0.05 * (high - low), high + 0.05 * (high - low)])
        if self.log:
            axes.set(**{f"{which}scale": "log"})
        axes.set(**{f"{which}lim": 10**limits if self.log else limits})
        axis = getattr(axes, f"{which}axis")
        if self.log and high - low >= 0.6:
            axis.set_major_locator(ticker.FixedLocator(_log_ticks(limits[0], limits[1], ticks + 1)))
        else:
            axis.set_major_locator(ticker.MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=self._is_whole))
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_formatter(ticker.FuncFormatter(_tick_text))


class Names(Scale):
    """Evenly spaced places for values that are not a range."""

    def __init__(self, values: Sequence[Any]) -> None:
        distinct = list({canonical(value): value for value in values}.values())
        self._values = sorted(distinct) if all(map(is_number, distinct)) else distinct
        self._places = {canonical(value): n for n, value in enumerate(self._values)}
        self.log, self.low, self.high = False, -0.5, len(distinct) - 0.5

    def place(self, values: Sequence[Any]) -> Floats:
        return numpy.array([math.nan if v is ABSENT else self._places[canonical(v)] for v in values], float)

    def selected(self, column: str, low: float, high: float) -> list[Clause]:
        values = [value for n, value in enumerate(self._values) if low - 0.2 <= n <= high + 0.2]
        return [Clause(column, "=", values)] if 0 < len(values) < len(self._values) else []

    def _shown(self, limit: int) -> list[tuple[int, str]]:
        shown = list(enumerate(self._values))[:: math.ceil(len(self._values) / limit)]
        texts = labels(['""' if value == "" else number_text(value) for _, value in shown], 16)
        return [(n, text) for (n, _), text in zip(shown, texts, strict=True)]

    def marks(self) -> list[tuple[float, str]]:
        return [((n + 0.5) / len(self._values), text) for n, text in self._shown(MAX_TICKS)]

    def apply(self, axes: Axes, which: str, ticks: int = 6) -> None:
        shown = self._shown(ticks + 2)
        crowded = max(len(text) for _, text in shown) * len(shown) > 6 * ticks
        slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        getattr(axes, f"{which}axis").set_ticks(*zip(*shown, strict=True), **slant)
        axes.set(**{f"{which}lim": (self.low, self.high)})


ABSENT: Any = object()  # The value of a conditional parameter in a trial that lacks it.


def for_parameter(param: Param | None, values: Sequence[Any]) -> Scale:
    present = [value for value in values if value is not ABSENT]
    if all(map(is_drawable, present)) and not (isinstance(param, Choice) and param.size <= MAX_TICKS):
        bounds = [getattr(param, name) for name in ("low", "high") if hasattr(param, name)]
        return Scale([*present, *bounds], getattr(param, "log", None))
    return Names([*(param.values if isinstance(param, Choice) else []), *present])
