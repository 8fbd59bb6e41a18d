"""What a driver's machine has its loop do, in order.

The result of an `Append`, a `Sync`, a `Refresh` or a `Judge` is the machine's next event.
"""

from collections.abc import Callable
from dataclasses import dataclass

from jupysweep.driver.machine.events import Judged, Proposed, Suggested, Told
from jupysweep.places.events import Demand
from jupysweep.record.entries import Departure, Entry
from jupysweep.record.facts import Fact
from jupysweep.record.state.sweep import State
from jupysweep.search.policy import Logs
from jupysweep.trial.protocol import FileRequest, Order, ToRunner


@dataclass(frozen=True)
class Append:
    """Write the log, to disk if `sync`; then add entries to the ledger, unless another writer is first."""

    entries: list[Entry]
    sync: bool = False


@dataclass(slots=True)
class Log:
    """Add a fact to the driver's log. The state has it already."""

    fact: Fact


class Sync:
    """Bring the log to disk, and then read what is new."""


@dataclass(frozen=True)
class Refresh:
    """Read the ledger, and other drivers' `logs`: none, some or all. If `thorough`, also look for dead drivers."""

    thorough: bool = False
    logs: Logs = "none"


@dataclass(frozen=True)
class Consult:
    """Have the sampler propose, suggest or learn: on its own thread if `slow`. The work returns its event."""

    work: Callable[[], Proposed | Suggested | Told]
    slow: bool


@dataclass(slots=True)
class Judge:
    """Read what other drivers have reported, and then do the work."""

    work: Callable[[], Judged]
    logs: Logs


@dataclass(slots=True)
class Send:
    """Have a slot run an order, terminate it, reply to it, or dismiss it."""

    slot: str
    message: ToRunner


@dataclass(frozen=True)
class ServeFile:
    slot: str
    order: Order
    request: FileRequest


@dataclass(frozen=True)
class ServeStudy:
    slot: str
    id: int


@dataclass(frozen=True)
class SetDemand:
    demand: Demand


@dataclass(frozen=True)
class DeleteCheckpoints:
    """Those of a trial, up to an attempt's, that are not in `keep`. See `record.checkpoints.superseded`."""

    trial: int
    attempt: int
    keep: list[str]
    ended: bool


@dataclass(frozen=True)
class CancelJobs:
    """Those of a driver that has died."""

    driver: str


@dataclass(frozen=True)
class TickSoon:
    within_s: float


class CloseExecutor:
    pass


@dataclass(frozen=True)
class Exit:
    departure: Departure


Instruction = (
    Append
    | Log
    | Sync
    | Refresh
    | Consult
    | Judge
    | Send
    | ServeFile
    | ServeStudy
    | SetDemand
    | DeleteCheckpoints
    | CancelJobs
    | TickSoon
    | CloseExecutor
    | Exit
)


class Outbox:
    """The instructions that the event in hand has led to so far."""

    def __init__(self, state: State, driver: str) -> None:
        self._state, self._driver = state, driver
        self._instructions: list[Instruction] = []
        self.consulting = 0  # Pieces of work that the sampler has not answered yet.

    def add(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def consult(self, work: Callable[[], Proposed | Suggested | Told], slow: bool) -> None:
        self.consulting += 1
        self._instructions.append(Consult(work, slow))

    def log(self, *facts: Fact) -> None:
        for fact in facts:
            self._state.apply_fact(self._driver, fact)
            self._instructions.append(Log(fact))

    def note(self, fact: Fact) -> None:
        """Log it, unless it is a problem that is shown already."""
        if (
            fact["op"] != "problem"
            or self._state.drivers[self._driver].problems.get(fact["key"], "") != fact["text"]
        ):
            self.log(fact)

    def take(self) -> list[Instruction]:
        taken, self._instructions = self._instructions, []
        return taken
