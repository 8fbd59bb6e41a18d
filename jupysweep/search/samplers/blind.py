"""Random, quasi-random and grid search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from jupysweep.record.entries import Start
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Policy, Seed, Written
from jupysweep.search.samplers.draws import Draws
from jupysweep.search.tried import Tried
from jupysweep.spec.values import canonical

if TYPE_CHECKING:
    from jupysweep.search.study import Study


class DrawPolicy(Policy):
    """Draws that depend on no result. With `shard` (I, N), it takes only the draws whose number is I modulo N."""

    def __init__(
        self, state: State, seed: Seed, written: Written, study: Study | None, shard: tuple[int, int]
    ) -> None:
        super().__init__(state, seed, written, study)
        self._is_grid = state.definition.sampler["name"] == "grid"
        self._draws, self._tried = Draws(state.definition.sampler["name"], self._space, seed), Tried(state)
        self._first, self._stride = shard
        self._ends: dict[int, float] = {}
        self._looked_at: object = None
        self._end = math.inf  # Of all shards' draws.
        self._error: Exception | None = None

    @property
    def _size(self) -> int | None:
        """How many points there are, if each is to be tried once."""
        return self._space.size if self._is_grid or budget.points(self._state) else None

    def look_ahead(self) -> None:
        """Find the next draw that is untried and allowed. An error from `where` is kept for `available` to raise."""
        if self._stride == 1 and not self.where:
            return
        state = self._state
        now = state.trials.claims, state.search.draws, state.definition.trials, state.search.suggests
        if now == self._looked_at or not self.is_current:
            return
        self._looked_at, self._error = now, None
        try:
            self._first = self._untried(self._first)
            if self._stride > 1:
                self._end = self._end_of_shards()
        except Exception as error:
            self._error = error

    def available(self) -> float:
        if self._error:
            raise self._error
        if self._stride == 1:
            is_spent = self.where and self._first >= (self._size or math.inf)
            left = (self._state.definition.allowed or self._size or math.inf) - (
                len(self._tried.points()) if self._size else 0
            )
            return 0 if is_spent else max(left, bool(self.where))
        limit = min(self._size or math.inf, self._end)
        return limit if limit == math.inf else max(0, math.ceil((limit - self._first) / self._stride))

    def _end_of_shards(self) -> float:
        """The draw before which all shards together have made the sweep's trials."""
        trials = self._state.definition.trials
        if trials is None or not self.where:
            return trials or math.inf
        if trials not in self._ends:
            allowed = filter(self._is_allowed, range(self._size) if self._size else itertools.count())
            self._ends[trials] = next(itertools.islice(allowed, trials, None), math.inf)
        return self._ends[trials]

    def _is_allowed(self, draw: int) -> bool:
        return not self.where or self.where.allows(self._draws.point(draw, self._size is not None))

    def propose(self, count: int) -> Callable[[], list[Start]]:
        draw = self._first = self._untried(self._first)
        starts: list[Start] = []
        while len(starts) < count and draw < (self._size or math.inf):
            point = self._draws.point(draw, self._size is not None)
            starts.append({"params": self._space.nest(point), "draw": draw})
            if len(starts) < count:
                draw = self._untried(draw + self._stride)
        return lambda: starts

    def _untried(self, draw: int) -> int:
        """The shard's first draw from this one on that nobody has made, and whose point has not been tried."""
        while draw < (self._size or math.inf) and (
            draw in self._state.search.drawn
            or (self._size and canonical(self._draws.point(draw, True)) in self._tried.points())
            or not self._is_allowed(draw)
        ):
            draw += self._stride
        return draw

    def _quantile(self, trial: TrialRecord, name: str) -> float:
        if not trial.is_drawn:
            return super()._quantile(trial, name)
        return self._draws.quantile(trial.attempts[0].claim["draw"], name, len(trial.notes("suggested")))
