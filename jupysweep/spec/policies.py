"""The sampler and the pruner that are jupysweep's own, as plain descriptions."""

from dataclasses import dataclass

from jupysweep.errors import BadInput
from jupysweep.spec.values import whole


@dataclass(frozen=True)
class PBT:
    """Population based training, given as `sampler=`.

    Args:
        population: How many models train side by side.
        interval: Steps between chances for a poor member to copy a good one.
        steps: Steps that each member trains for in all.
    """

    population: int
    interval: int
    steps: int

    def __post_init__(self) -> None:
        for name, least in (("population", 2), ("interval", 1), ("steps", 1)):
            object.__setattr__(self, name, whole(getattr(self, name), f"PBT's {name}", least, 10**12))
        if self.interval > self.steps:
            raise BadInput(
                f"PBT's interval ({self.interval}) is longer than its steps ({self.steps}). Lower it."
            )


@dataclass(frozen=True)
class Rungs:
    """W&B's early termination: at each rung, counted in logged values, keep about the best 1/eta.

    Unless `strict`, a trial is judged by its best value so far.
    """

    at: list[int]
    eta: float
    strict: bool = True
