"""The fold of what a sweep's sampler has drawn."""

from dataclasses import dataclass, field

from jupysweep.record.entries import Claim
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json


@dataclass
class Search:
    """What the sampler has done.

    Attributes:
        epoch: Rises when the space, the sampler, the seed or the objective changes.
        goal_epoch: The first epoch with the current objective.
        draws: How many trials a sampler has made.
        drawn: The numbers of this epoch's draws. Shards leave gaps.
        suggests: Whether trials add parameters of their own.
    """

    epoch: int = 0
    draws: int = 0
    drawn: set[int] = field(default_factory=set)
    goal_epoch: int = 0
    suggests: bool = False
    study_attrs: Json = field(default_factory=dict)

    def begin_epoch(self) -> None:
        self.epoch += 1
        self.drawn = set()

    def claimed(self, claim: Claim) -> None:
        if "draw" in claim:
            self.draws += 1
            self.drawn.add(claim["draw"])

    def recount(self, current: list[TrialRecord]) -> None:
        claims = filter(None, (trial.first_claim for trial in current if trial.is_drawn))
        self.drawn = {claim["draw"] for claim in claims if claim["epoch"] == self.epoch}
