"""What the automatic search knows of each trial's learning curve. Lower is better."""

import math
from dataclasses import dataclass, field

from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord
from jupysweep.spec.policies import ETA
from jupysweep.spec.values import Json, is_number


@dataclass(slots=True)
class Curve:
    """`rungs` has its best value so far at each that it has reached."""

    start: object = None  # What its rows follow on from.
    read: int = 0  # Of its last attempt's rows.
    reports: int = 0
    best: float = math.inf
    rungs: list[float] = field(default_factory=list)

    @property
    def is_at_rung(self) -> bool:
        return bool(self.rungs) and self.reports == ETA ** (len(self.rungs) - 1)

    def add(self, value: float) -> None:
        self.reports += 1
        self.best = min(self.best, value)  # Which passes over NaN.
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
        start, count = (len(trial.attempts), attempt.beginning()), min(attempt.counted(), len(attempt.rows))
        rows: list[Json]
        if curve is None or curve.start != start or count < curve.read:
            curve, rows = Curve(start), trial.history
        else:
            rows = attempt.rows[curve.read : count]
        goal = self._state.goal
        for row in rows:
            if is_number(value := row.get(goal.name, "")):
                curve.add(goal.sign * value)
        curve.read, self._curves[trial.number] = count, curve
        if attempt.end and count == attempt.counted() and len(trial.attempts) == 1:
            self._settled[trial.number] = attempt.end
        return curve
