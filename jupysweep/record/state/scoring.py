"""What a trial's reports come to, worked out as they arrive and in little memory."""

import math
from dataclasses import dataclass, field

from jupysweep.record.facts import Row
from jupysweep.spec.values import Json, is_number

TREND_POINTS = 20

_CHECKPOINT = ""  # Stands for the names of a row that has nothing but a checkpoint.

Best = tuple[int, str | None]  # A step, and its checkpoint.


@dataclass
class Goal:
    """The first objective. All of a sweep's trials share one."""

    name: str = "value"
    sign: int = 1
    is_best: bool = False
    window: int = 1  # The score is the mean of so many reports.


def smoothed(recent: list[float], value: float, window: int) -> float:
    """Add a value to the `recent` ones, and return the mean of the last `window`."""
    if window == 1:
        return value
    recent.append(value)
    del recent[:-window]
    return sum(recent) / len(recent)


@dataclass(slots=True, kw_only=True)
class Fold:
    """Something that is worked out from a trial's history, a report at a time. See `TrialRecord.caught_up`."""

    start: object = None  # What its reports follow on from.
    read: int = 0

    def add(self, report: Row) -> None:
        raise NotImplementedError


@dataclass(slots=True)
class Tally(Fold):
    """A trial's last and best metrics, and its trend.

    The best row is the first with the lowest objective, which NaN never is. Other rows belong to it if they have its
    step. Where steps only count the reports, an epoch's rows come in the order of the first epoch's.

    Attributes:
        last: Each name's last value.
        best_when_saved: What `best` was at the last checkpoint.
    """

    name: str
    sign: int
    window: int = 1
    last: Json = field(default_factory=dict)
    best: Best | None = None
    best_when_saved: Best | None = None
    _value: float = math.inf
    _then: Json = field(default_factory=dict)  # `last`, as of the best row and those that belong to it.
    _late: set[str] = field(default_factory=set)  # Names that first came after the last objective.
    _leading: set[str] = field(default_factory=set)  # Those that came before the first.
    _is_counted: bool = True
    _saved: tuple[int, str] | None = None  # The last checkpoint since the last objective.
    _following: set[str] | None = None  # While rows may yet belong to the best, the names that have.
    _is_own: bool = False  # Whether the best's checkpoint came with it or after it.
    _sums: list[float] = field(default_factory=list)  # Of the objective, over runs of `_width` values.
    _width: int = 1
    _values: int = 0
    _recent: list[float] = field(default_factory=list)  # The objective's last values, if `window` is above 1.

    def add(self, report: Row) -> None:
        row, saved = report["row"], report.get("checkpoint")
        step, is_first = row["step"], self.name not in self.last
        is_counted = self._is_counted and (not self.last or step == self.last["step"] + 1)
        self._is_counted, late = is_counted, self._late
        if self.name in row:
            late.clear()
            self.last.update(row)
            self._add_objective(row[self.name], step, saved)
        else:
            late.update(row.keys() - self.last.keys())
            self.last.update(row)
            names = row.keys() - {"step"} or {_CHECKPOINT}
            if is_first:
                self._leading.update(names)
            if saved:
                self._saved = step, saved
            self._follow(names, step, saved)
        if saved:
            self.best_when_saved = self.best

    def _add_objective(self, value: float, step: int, saved: str | None) -> None:
        before = self._saved
        self._saved = self._following = None
        if self.window > 1 and is_number(value):
            smoothed(self._recent, value, self.window)
        if not is_number(value) or value != value:
            return
        if self.best is None or self.sign * value < self._value:
            leads = before and (before[0] == step or (self._is_counted and _CHECKPOINT in self._leading))
            self.best = step, saved or (before[1] if before and leads else None)
            self._value = self.sign * value
            self._then = dict(self.last)
            self._following = set()
            self._is_own = bool(saved)
        if self._values == 2 * TREND_POINTS * self._width:
            self._sums = [a + b for a, b in zip(self._sums[::2], self._sums[1::2], strict=True)]
            self._width *= 2
        if self._values % self._width == 0:
            self._sums.append(0.0)
        self._sums[-1] += value
        self._values += 1

    def _follow(self, names: set[str], step: int, saved: str | None) -> None:
        if self._following is None or self.best is None:
            return
        is_new = names.isdisjoint(self._following) and not (self._is_counted and names & self._leading)
        if step != self.best[0] and not (is_new and (self._is_counted or names == {_CHECKPOINT})):
            self._following = None
            return
        self._following |= names
        self._then = dict(self.last)
        if saved and not self._is_own:
            self.best, self._is_own = (self.best[0], saved), True

    def metrics(self, at_best: bool) -> Json:
        """The last metrics; or those at the best step, with any that came only after training, such as a test score."""
        found = self.last
        if at_best and self.best:
            found = self._then | {name: self.last[name] for name in self._late}
        elif self._recent:
            found = found | {self.name: sum(self._recent) / len(self._recent)}
        return {name: value for name, value in found.items() if name != "step"}

    @property
    def trend(self) -> list[float]:
        """The objective's course, as the means of up to twice TREND_POINTS equal stretches."""
        whole = self._sums[: self._values // self._width]
        return [float(f"{each / self._width:.5g}") for each in whole]
