"""The fold of what a sweep's trials have found."""

import math
from dataclasses import dataclass, field

from jupysweep.record.entries import End
from jupysweep.record.state import candidates
from jupysweep.record.state.trials import FINAL, TrialRecord


@dataclass
class Results:
    """The best result, and what trials have shown of the objective.

    Attributes:
        best: The best candidate's median trial, by the first objective.
        stale: How many candidates have ended since the best improved, in this epoch.
        ties: How many other candidates are as good.
        last_steps: The steps at which complete trials ended.
        working_code: The versions that have given a report or a result.
        restarts: The ends of attempts that could not resume from their checkpoints.
    """

    best: TrialRecord | None = None
    ties: int = 0
    stale: int = 0
    _record: float = math.inf
    metric_names: dict[str, None] = field(default_factory=dict)
    last_steps: set[int] = field(default_factory=set)
    working_code: set[str] = field(default_factory=set)
    restarts: list[End] = field(default_factory=list)

    def ended(self, state: candidates.Ranking, trial: TrialRecord, end: End) -> None:
        """Take in the end of a current trial's attempt."""
        if trial.state == "complete" and "last_step" in end:
            self.last_steps.add(end["last_step"])
        self._count(state, trial.first)
        if self.best and self.best.first is trial.first:
            self.find_best(state)
        elif state.is_sound(trial):
            self._consider(state, trial)

    def _count(self, state: candidates.Ranking, first: TrialRecord) -> None:
        """Count a candidate for `patience`, once it is over. A failure is no result."""
        if first.state not in ("complete", "pruned") or any(
            each.state not in FINAL for each in first.repeats
        ):
            return
        score = candidates.rank(state, first)[1] if candidates.is_whole(state, first) else math.inf
        self.stale = 0 if score < self._record else self.stale + 1
        self._record = min(self._record, score)

    def recount(self, state: candidates.Ranking, epoch: int) -> None:
        self.find_best(state)
        self.stale, self._record = 0, math.inf
        started = (trial for trial in state.trials.current if trial.first is trial and trial.attempts)
        for first in sorted(started, key=lambda each: each.attempts[-1].ended):
            self._count(state, first)
            if first.attempts[0].claim["epoch"] != epoch:
                self.stale = 0
        ends = (trial.end for trial in state.trials.current if trial.state == "complete")
        self.last_steps = {end["last_step"] for end in ends if end and "last_step" in end}

    def find_best(self, state: candidates.Ranking) -> None:
        self.best, self.ties = None, 0
        for trial in state.trials.current:
            if trial.first is trial and candidates.results(state, trial):
                self._consider(state, trial)

    def _consider(self, state: candidates.Ranking, trial: TrialRecord) -> None:
        rank = candidates.rank(state, trial)
        best_rank = candidates.rank(state, self.best) if self.best else None
        if best_rank is None or rank < best_rank:
            self.best, self.ties = candidates.median(state, trial), 0
        elif rank == best_rank and not rank[0]:
            self.ties += 1
