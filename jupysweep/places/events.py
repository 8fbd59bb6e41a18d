"""What a place tells its driver, and what the driver wants of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jupysweep.record import facts


@dataclass(frozen=True)
class Demand:
    trials: int = 0  # Running now, or able to start.
    busy: dict[str, int] = field(default_factory=dict)  # Running trials, by job.
    closed: frozenset[str] = frozenset()  # Jobs on which it will start nothing more.
    # The job and the host of each slot that it holds and will not use.
    aside: tuple[tuple[str, str], ...] = ()
    sizing: int = 0  # See `State.run.sizing`.
    outdated: dict[str, int] = field(default_factory=dict)  # Running trials of an earlier sizing, by job.

    @property
    def startable(self) -> int:
        return self.trials - sum(self.busy.values())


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


ClusterEvent = Noted | JobDeadline | JobClosed | JobRequeued
Tell = Callable[[ClusterEvent], None]
