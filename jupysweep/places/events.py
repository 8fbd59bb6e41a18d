"""What a place tells its driver, and what the driver wants of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jupysweep.record import facts
from jupysweep.spec.resources import Size


@dataclass(frozen=True)
class Demand:
    """How many trials of each size there are to run.

    Attributes:
        waiting: Trials that could start now. The size that has waited longest comes first.
        probes: Sizes for which a free slot is welcome, though no trial waits for it: one would be drawn. No job is
            submitted for those.
        is_mixed: Whether trials differ in size, so that a slot which nobody needs keeps room from others.
        busy: Running trials, by job.
        closed: Jobs on which the driver will start nothing more.
        aside: The job and the host of each slot that it holds and will not use.
    """

    waiting: dict[Size, int] = field(default_factory=dict)
    running: dict[Size, int] = field(default_factory=dict)
    probes: tuple[Size, ...] = ()
    is_mixed: bool = False
    busy: dict[str, int] = field(default_factory=dict)
    closed: frozenset[str] = frozenset()
    aside: tuple[tuple[str, str], ...] = ()

    @property
    def sizes(self) -> list[Size]:
        return list(dict.fromkeys([*self.waiting, *self.running, *self.probes]))

    def trials(self, size: Size) -> int:
        return self.waiting.get(size, 0) + self.running.get(size, 0)

    def wants_slot(self, size: Size) -> bool:
        return size in self.waiting or size in self.probes


@dataclass(frozen=True)
class Noted:
    """For the log: a job has changed, or there is a problem to show."""

    fact: facts.Job | facts.Problem | facts.Notice | facts.Versions | facts.Alive


@dataclass(frozen=True)
class JobDeadline:
    job: str
    at: float  # By the monotonic clock.


@dataclass(frozen=True)
class JobClosed:
    """A job on which the driver must start no more trials."""

    job: str


@dataclass(frozen=True)
class JobRequeued:
    job: str


@dataclass(frozen=True)
class SizeRefused:
    """No node of the place can hold a trial of this size."""

    size: Size
    error: str


ClusterEvent = SizeRefused | Noted | JobDeadline | JobClosed | JobRequeued
Tell = Callable[[ClusterEvent], None]
