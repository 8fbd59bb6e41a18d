"""What a place tells its driver, and what the driver wants of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jupysweep.record import facts


@dataclass(frozen=True)
class Demand:
    trials: int = 0  # Running now, or able to start.
    busy: dict[str, int] = field(default_factory=dict)  # Running trials, by job.
    closed: frozenset[str] = frozenset()  # Jobs on which it will start nothing more.


@dataclass(frozen=True)
class Noted:
    """For the log: a job has changed, or there is a problem to show."""

    fact: facts.Job | facts.Problem | facts.Versions | facts.Alive


@dataclass(frozen=True)
class JobDeadline:
    job: str
    at: float  # By the monotonic clock.


@dataclass(frozen=True)
class JobClosed:
    """Start no more trials on it."""

    job: str


@dataclass(frozen=True)
class JobRequeued:
    job: str


ClusterEvent = Noted | JobDeadline | JobClosed | JobRequeued
Tell = Callable[[ClusterEvent], None]
