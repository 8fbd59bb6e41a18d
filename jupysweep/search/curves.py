"""What the automatic search knows of each trial's learning curve. Lower is better."""

import math
from dataclasses import dataclass, field

from jupysweep.record.facts import Row
from jupysweep.record.scoring import Fold, Goal
from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord
from jupysweep.spec.policies import ETA
from jupysweep.spec.values import is_number


@dataclass(slots=True)
class Curve(Fold):
    """`rungs` has its best value so far at each that it has reached."""

    goal: Goal
    reports: int = 0
    best: float = math.inf
    rungs: list[float] = field(default_factory=list)

    @property
    def is_at_rung(self) -> bool:
        return bool(self.rungs) and self.reports == ETA ** (len(self.rungs) - 1)

    def add(self, report: Row) -> None:
        if is_number(value := report["row"].get(self.goal.name, "")):
            self.reports += 1
            self.best = min(self.best, self.goal.sign * value)  # Which passes over NaN.
            if self.reports == ETA ** len(self.rungs):
                self.rungs.append(self.best)


class Curves:
    """Each report is read once."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._curves: dict[int, Curve] = {}
        self._settled: dict[int, object] = {}  # The end at which each was read whole.

    def of(self, trial: TrialRecord) -> Curve:
        """Of one that has been claimed."""
        attempt, curve = trial.attempts[-1], self._curves.get(trial.number)
        if curve and attempt.end and self._settled.get(trial.number) is attempt.end:
            return curve
        self._curves[trial.number] = curve = trial.caught_up(curve, lambda: Curve(self._state.goal))
        if attempt.end and attempt.end.get("reports") == attempt.counted() and len(trial.attempts) == 1:
            self._settled[trial.number] = attempt.end
        return curve
