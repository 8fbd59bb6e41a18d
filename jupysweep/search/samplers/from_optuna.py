"""A search by one of Optuna's samplers."""

import math
from collections.abc import Callable
from typing import Any

from optuna.distributions import json_to_distribution

from jupysweep.record.entries import Start
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.search.encoding import allows
from jupysweep.search.policy import Policy, Seed, Written
from jupysweep.search.samplers.draws import unit, unseen
from jupysweep.search.samplers.first_points import FirstPoints
from jupysweep.search.study import Study
from jupysweep.search.tried import Tried
from jupysweep.search.warm_start import Result
from jupysweep.spec.values import canonical


class OptunaPolicy(Policy):
    slow = learns = True
    _study: Study

    def __init__(self, state: State, seed: Seed, written: Written, study: Study, warm: list[Result]) -> None:
        super().__init__(state, seed, written, study)
        self._tried = Tried(state)
        is_refined = (state.definition.origin or {}).get("how") == "refine"
        if is_refined and not state.trials.earlier and study.is_independent:
            study.storage.learn(warm)  # They are results of this very code.
            warm = []
        self._first_points = FirstPoints(state, warm)

    def available(self) -> float:
        size = budget.points(self._state)
        return min(math.inf if size is None else size - len(self._tried.points()), self._study.remaining())

    def propose(self, count: int) -> Callable[[], list[Start]]:
        if not self._study.is_exhaustive and (
            lead := self._first_points.next(self.where, self._tried.next_draw())
        ):
            return lambda: [lead]
        seen = set(self._tried.points()) if budget.points(self._state) else set()
        is_plain = self._state.definition.sampler["name"] == "tpe"
        if is_plain and (listed := self._first_points.in_order(self.where, self._tried)):
            return lambda: [listed]
        sample = self._study.ask(
            None, lambda point: canonical(point) not in seen and self.where.allows(point)
        )
        number, draw = len(self._state.trials), self._tried.next_draw()

        def finish() -> list[Start]:
            point, attrs = sample()
            if canonical(point) in seen:
                point, attrs = unseen(self._space, seen, unit(self._seed, number), self.where.allows), {}
            elif not self.where.allows(point):
                point, attrs = self._nearby(point, number, {}, seen), {}
            return [{"params": self._space.nest(point), "draw": draw, "notes": {"system": attrs}}]

        return finish

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        if not self._samples(enqueued):
            return super().complete(enqueued)
        sample = self._study.ask(enqueued, lambda point: True)

        def finish() -> list[Start]:
            point, attrs = sample()
            fixed = self._space.flatten(enqueued.given)
            if not (point.keys() <= fixed.keys() or self.where.allows(point)):
                point = self._nearby(point, enqueued.number, fixed, set())
            return [{"params": self._filled(enqueued, point), "notes": {"system": attrs}}]

        return finish

    def settle(self, number: int, claimed: bool) -> None:
        self._study.settle(claimed)

    def suggest(self, trial: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        if name in self._space.flatten(trial.params) or not self._samples(trial):
            return super().suggest(trial, name, distribution)
        hints = trial.attempts[0].claim.get("hints", {})
        if name in hints and allows(json_to_distribution(distribution), hints[name]):
            return lambda: hints[name]
        return self._study.suggest(trial, name, distribution)

    def learns_from(self, trial: TrialRecord) -> bool:
        return self._samples(trial) and all(each.state in FINAL for each in trial.repeats)

    def tell(self, trial: TrialRecord) -> Callable[[], None]:
        return self._study.tell(trial)

    def _samples(self, trial: TrialRecord) -> bool:
        return (
            not trial.is_left_out
            and trial.first is trial
            and (trial.is_drawn or not self._study.is_exhaustive)
        )
