"""`pruner="auto"`: successive halving that cuts only as hard as its rungs have proved to predict the end.

A rung keeps its best half, third or quarter; and, once several trials have finished, all that stand as well as the
winner did there. A trial that has passed a rung still answers to it, so one that got by for want of rivals ends when
they come. A share of the compute goes to trials that are spared the cuts. It grows as the sweep goes on, and with each
of them among the best finishers.
"""

import bisect
import math
import statistics
from typing import TYPE_CHECKING

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.curves import Curve, Curves

if TYPE_CHECKING:
    from jupysweep.search.policy import Written

SPARED = "jupysweep:spared"  # A note.
PODIUM = 3  # The best finishers, by which the rungs are judged.
PATIENCE = 30  # Trials, after which one finisher is enough to spare others.
KEPT = (2, 3, 4)  # One in so many, at the first rung, the second, and all later ones.
SHARE, GROWN_AT = 0.5, 100  # Of the compute, for spared trials, once it comes to so many full trainings.
BONUS = 0.2  # More of it, for each of them on the podium.
PROOF = 8  # Finishers, before the best of them is taken for a winner.
HOPELESS = 0.9  # From the third rung on, a trial that stands below this many others is not spared.
LATEST = 1000  # Trials that a rung goes by.


class AutoPruner:
    def __init__(self, state: State, curves: Curves, written: "Written") -> None:
        self._state, self._curves, self._written = state, curves, written
        self._spared: set[int] = set()

    def should_prune(self, trial: TrialRecord) -> bool:
        curve = self._curves.of(trial)
        if not curve.is_due:
            return False
        field = _Field(self._state, self._curves)
        if field.keeps(curve):
            return False
        if (len(curve.rungs) > 2 and field.standing(curve) >= HOPELESS) or curve.best == math.inf:
            return True
        if self._is_spared(trial):
            return False
        if not self._can_spare(field):
            return True
        self._spared.add(trial.number)
        self._written.append((trial.number, SPARED, True))
        return False

    def _is_spared(self, trial: TrialRecord) -> bool:
        return trial.number in self._spared or SPARED in trial.notes("system")

    def _can_spare(self, field: "_Field") -> bool:
        # Rungs that mislead may let hardly any trial finish, so it does not wait for a full podium for long.
        if len(field.finishers) < (PODIUM if len(field.trials) < PATIENCE else 1):
            return False
        winners = sum(self._is_spared(trial) for trial, _ in field.finishers[:PODIUM])
        length = statistics.median(curve.reports for _, curve in field.finishers)
        spent = spared = 0.0
        for trial, curve in field.trials:
            is_spared = self._is_spared(trial)
            cost = max(curve.reports, length) if is_spared and trial.state == "running" else curve.reports
            spent += cost
            if is_spared:
                spared += cost
        share = SHARE * min(1, spent / max(1, length) / GROWN_AT)
        return spared < (share + BONUS * winners) * spent


class _Field:
    """The trials as they stand at each rung."""

    def __init__(self, state: State, curves: Curves) -> None:
        latest = state.trials.current[-LATEST:]
        if state.results.best and state.results.best.number < latest[0].number:
            latest = [state.results.best.first, *latest]
        firsts = (each for each in latest if each.attempts and each.first is each and each.discarded is None)
        self.trials = [(each, curves.of(each)) for each in firsts]
        complete = (pair for pair in self.trials if pair[0].state == "complete" and state.is_sound(pair[0]))
        self.finishers = sorted(complete, key=lambda pair: state.score(pair[0]))
        self._values: dict[tuple[int, int], list[float]] = {}

    def _rivals(self, curve: Curve) -> list[float]:
        """The trials' values at a curve's last rung. A trial that reached the rung at a later step is no rival."""
        rung, step = key = len(curve.rungs) - 1, curve.steps[-1]
        if key not in self._values:
            there = (each for _, each in self.trials if len(each.rungs) > rung)
            self._values[key] = sorted(each.rungs[rung] for each in there if each.steps[rung] <= step)
        return self._values[key] or [curve.best]

    def standing(self, curve: Curve) -> float:
        """The share of a curve's rivals that did better."""
        return bisect.bisect_left(self._rivals(curve), curve.best) / len(self._rivals(curve))

    def keeps(self, curve: Curve) -> bool:
        rung, value, values = len(curve.rungs) - 1, curve.best, self._rivals(curve)
        winner = self.finishers[0][1].rungs[rung : rung + 1] if len(self.finishers) >= PROOF else []
        count = max(1, len(values) // KEPT[min(rung, len(KEPT) - 1)])
        return value <= max([values[count - 1], *winner]) and value < math.inf
