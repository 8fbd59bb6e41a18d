"""The fold of what a sweep's trials have found."""

from dataclasses import dataclass, field

from jupysweep.record.entries import End
from jupysweep.record.state import candidates
from jupysweep.record.state.trials import TrialRecord


@dataclass
class Results:
    """The best result, and what trials have shown of the objective.

    Attributes:
        best: The best candidate's median trial, by the first objective.
        ties: How many other candidates are as good.
        last_steps: The steps at which complete trials ended.
        working_code: The versions that have given a report or a result.
        restarts: The ends of attempts that could not resume from their checkpoints.
    """

    best: TrialRecord | None = None
    ties: int = 0
    metric_names: dict[str, None] = field(default_factory=dict)
    last_steps: set[int] = field(default_factory=set)
    working_code: set[str] = field(default_factory=set)
    restarts: list[End] = field(default_factory=list)

    def ended(self, state: candidates.Ranking, trial: TrialRecord, end: End) -> None:
        """Take in the end of a current trial's attempt."""
        if trial.state == "complete" and "last_step" in end:
            self.last_steps.add(end["last_step"])
        if trial.state in ("complete", "pruned"):
            self.working_code.add(trial.attempts[end["attempt"]].claim["code"])
        if self.best and self.best.first is trial.first:
            self.find_best(state)
        elif state.is_sound(trial):
            self._consider(state, trial)

    def recount(self, state: candidates.Ranking) -> None:
        self.find_best(state)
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
