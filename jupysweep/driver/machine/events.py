"""What happens to a driver's machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jupysweep.places.events import ClusterEvent
from jupysweep.record.entries import Departure, Start
from jupysweep.record.facts import Verdict
from jupysweep.search.policy import PolicyView
from jupysweep.spec.resources import Size
from jupysweep.trial.protocol import LossCause, ToDriver


class Tick:
    """Nothing more has happened for now, so it is time to decide."""


@dataclass(frozen=True)
class Slot:
    """Room for one trial's ranks on one node. It waits for an order, or to be dismissed."""

    name: str
    job: str
    node: str
    host: str
    address: str
    devices: list[str]
    size: Size


@dataclass(frozen=True)
class SlotOffered:
    slot: Slot


@dataclass(frozen=True)
class SlotWaiting:
    """A slot waits, since others have its host's GPUs. This is said again every few seconds."""

    host: str
    words: str


@dataclass(frozen=True)
class SlotWithdrawn:
    """A slot's worker has gone. `SlotLost` follows, once the cause is known."""

    slot: str


@dataclass(frozen=True)
class SlotLost:
    slot: str
    cause: LossCause
    words: str


@dataclass(slots=True)
class Heard:
    """A message from a slot, such as a report, or that its attempt has exited."""

    slot: str
    message: ToDriver


@dataclass(frozen=True)
class PolicyLoaded:
    policy: PolicyView


@dataclass(frozen=True)
class HistoriesLoaded:
    """The answer to `LoadHistories`, for these `trials`."""

    trials: list[int]
    began_anew: list[int]


@dataclass(frozen=True)
class Proposed:
    starts: list[Start]


@dataclass(frozen=True)
class Suggested:
    trial: int
    attempt: int
    name: str
    distribution: str
    value: Any = None
    error: str | None = None


class Told:
    """The sampler has taken in a trial's end."""


@dataclass(slots=True)
class Judged:
    heard: Heard
    verdict: Verdict | None


@dataclass(frozen=True)
class LedgerAdvanced:
    """The state is up to date. If `thorough`, each dead driver has just been named too."""

    thorough: bool = False
    suspects: bool = False  # Whether one may yet turn out to be dead.


class AppendWon:
    """The entries are in the ledger, and in the state."""


class AppendLost:
    """Another writer got there first. The state has its entries instead."""


class Synced:
    """The log is on disk, and the state has been read again since."""


@dataclass(frozen=True)
class DriverDied:
    name: str


@dataclass(frozen=True)
class Stop:
    departure: Departure


@dataclass(frozen=True)
class Failed:
    """The sweep cannot go on. An instruction that was under way has no result."""

    error: str


class ExecutorClosed:
    """No trial's process is left."""


Recorded = LedgerAdvanced | AppendWon | AppendLost | Synced
Answered = Proposed | Suggested | Told | PolicyLoaded | HistoriesLoaded
SlotEvent = SlotOffered | SlotWaiting | SlotWithdrawn | SlotLost | Heard
Leaving = Stop | Failed | ExecutorClosed
Event = Tick | SlotEvent | ClusterEvent | Judged | Recorded | Answered | DriverDied | Leaving
Post = Callable[[Event], None]
