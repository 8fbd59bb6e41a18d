"""A search by one of Optuna's samplers."""

import math
from collections.abc import Callable
from typing import Any

from jupysweep.record import budget
from jupysweep.record.entries import Start
from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord
from jupysweep.search.draws import unit, unseen
from jupysweep.search.policy import Policy, Seed
from jupysweep.search.study import Study
from jupysweep.search.tried import Tried
from jupysweep.spec.values import canonical


class OptunaPolicy(Policy):
    slow = learns = True
    _study: Study

    def __init__(self, state: State, seed: Seed, study: Study) -> None:
        super().__init__(state, seed, study)
        self._tried = Tried(state)

    def available(self) -> float:
        size = budget.points(self._state)
        return min(math.inf if size is None else size - len(self._tried.points()), self._study.remaining())

    def propose(self, count: int) -> Callable[[], list[Start]]:
        seen = set(self._tried.points()) if budget.points(self._state) else set()
        sample = self._study.ask(None, lambda point: canonical(point) not in seen)
        number, draw = len(self._state.trials), self._tried.next_draw()

        def finish() -> list[Start]:
            point, attrs = sample()
            if canonical(point) in seen:
                point, attrs = unseen(self._space, seen, unit(self._seed, number)), {}
            return [{"params": self._space.nest(point), "draw": draw, "notes": {"system": attrs}}]

        return finish

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        if not self._samples(enqueued):
            return super().complete(enqueued)
        sample = self._study.ask(enqueued, lambda point: True)

        def finish() -> list[Start]:
            point, attrs = sample()
            return [{"params": self._filled(enqueued, point), "notes": {"system": attrs}}]

        return finish

    def settle(self, number: int, claimed: bool) -> None:
        self._study.settle(number, claimed)

    def suggest(self, trial: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        if name in self._space.flatten(trial.params) or not self._samples(trial):
            return super().suggest(trial, name, distribution)
        return self._study.suggest(trial.number, name, distribution)

    def tell(self, trial: TrialRecord) -> Callable[[], None] | None:
        return self._study.tell(trial) if self._samples(trial) else None

    def _samples(self, trial: TrialRecord) -> bool:
        return trial.is_drawn or not self._study.is_exhaustive
