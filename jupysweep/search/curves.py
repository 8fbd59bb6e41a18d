"""What the automatic search knows of each trial's learning curve. Lower is better."""

import math
from dataclasses import dataclass, field

from jupysweep.record.facts import Row
from jupysweep.record.state.scoring import Fold, Goal, smoothed
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import is_number


def is_rung(reports: int) -> bool:
    """Whether the automatic pruner has a rung here. Its rungs are at 1, 3, 9… reports of the objective."""
    return reports > 0 and 3**40 % reports == 0  # Only a power of three divides another.


@dataclass(slots=True)
class Curve(Fold):
    """A trial's curve. At each rung that it has reached, `rungs` has its best value so far, and `steps` its step."""

    goal: Goal
    reports: int = 0
    best: float = math.inf
    last: float = math.inf
    rungs: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    recent: list[float] = field(default_factory=list)

    @property
    def is_due(self) -> bool:
        """Whether to judge the trial now: at each rung, at its first 16 reports, and then at 8 in each doubling."""
        stride = 1 << max(0, self.reports.bit_length() - 4)
        return bool(self.rungs) and (self.reports % stride == 0 or is_rung(self.reports))

    def add(self, report: Row) -> None:
        if is_number(value := report["row"].get(self.goal.name, "")):
            self.reports += 1
            value = smoothed(self.recent, value, self.goal.window)
            self.last = math.inf if math.isnan(value) else self.goal.sign * value
            self.best = min(self.best, self.last)
            if is_rung(self.reports):
                self.rungs.append(self.best)
                self.steps.append(report["row"]["step"])


class Curves:
    """The trials' curves. Each report is read once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._curves: dict[int, Curve] = {}
        self._settled: dict[int, object] = {}  # The end at which each was read whole.

    def of(self, trial: TrialRecord) -> Curve:
        """The curve of a trial that has been claimed."""
        attempt, curve = trial.attempts[-1], self._curves.get(trial.number)
        if curve and attempt.end and self._settled.get(trial.number) is attempt.end:
            return curve
        self._curves[trial.number] = curve = trial.caught_up(curve, lambda: Curve(self._state.goal))
        if all(each.end and each.end.get("reports") == each.counted() for each in trial.attempts):
            self._settled[trial.number] = attempt.end
        return curve
