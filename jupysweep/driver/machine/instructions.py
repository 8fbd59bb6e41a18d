"""What a driver's machine has its loop do, in order. Instructions are plain data.

The result of an `Append`, a `Sync`, a `Refresh`, a `Judge` or a `Question` is the machine's next event. Only a slow
sampler answers later.
"""

from dataclasses import dataclass, field

from jupysweep.driver.machine.events import Heard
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


class LoadPolicy:
    """Make the policy that the sweep's definition now names."""


@dataclass(slots=True)
class LoadHistories:
    """Read trials' reports from the logs. The state keeps only what they come to. Each list has trials' numbers.

    Attributes:
        tally: Bring `TrialRecord.tally` up to date.
        find_checkpoint: Find the last attempt's last checkpoint.
        check_steps: Answer whether the trial `resuming.began_anew`.
    """

    tally: list[int] = field(default_factory=list)
    find_checkpoint: list[int] = field(default_factory=list)
    check_steps: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Propose:
    """Have the sampler propose at least one new trial, and at most `count`."""

    count: int


@dataclass(frozen=True)
class Complete:
    """Have the sampler fill in the parameters that an enqueued trial lacks."""

    trial: int


@dataclass(frozen=True)
class Suggest:
    """Have the sampler choose a parameter that a running trial asks for."""

    trial: int
    attempt: int
    name: str
    distribution: str


@dataclass(frozen=True)
class Tell:
    """Have the sampler take in the end of the candidate whose first trial this is."""

    trial: int


@dataclass(slots=True)
class Judge:
    """Read what other drivers have reported. Then judge a trial's report, or answer its question whether to prune."""

    trial: int
    heard: Heard


@dataclass(slots=True)
class Launch:
    """Fill in the trial's history, and send each slot its order."""

    trial: int
    orders: dict[str, Order]


@dataclass(slots=True)
class Send:
    """Send a slot a message: terminate its trial, reply to it, or dismiss it."""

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
    group: str


@dataclass(frozen=True)
class SetDemand:
    demand: Demand


@dataclass(frozen=True)
class DeleteCheckpoints:
    """Delete a trial's checkpoints up to an attempt's, except its `kept_checkpoints` and those `still_read`."""

    trial: int
    attempt: int
    still_read: list[str]
    ended: bool


class DeleteFreedCheckpoints:
    """Delete the checkpoints of the trials that the policy no longer needs."""


@dataclass(frozen=True)
class CancelJobs:
    """Cancel the jobs of a driver that has died."""

    driver: str


@dataclass(frozen=True)
class TickSoon:
    within_s: float


class CloseExecutor:
    pass


@dataclass(frozen=True)
class Exit:
    departure: Departure


ForStore = Append | Sync | Refresh
ForSampler = Propose | Complete | Suggest | Tell
Question = ForSampler | LoadPolicy | LoadHistories
ForExecutor = Launch | ServeFile | ServeStudy | SetDemand | CloseExecutor
Chore = DeleteCheckpoints | DeleteFreedCheckpoints | CancelJobs
Instruction = Log | Send | Judge | ForStore | Question | ForExecutor | Chore | TickSoon | Exit


class Outbox:
    """The instructions that the event in hand has led to so far."""

    def __init__(self, state: State, driver: str) -> None:
        self._state, self._driver = state, driver
        self._instructions: list[Instruction] = []
        self.consulting = 0  # Questions that the sampler has not answered yet.

    def add(self, instruction: Instruction) -> None:
        self._instructions.append(instruction)

    def consult(self, question: ForSampler) -> None:
        self.consulting += 1
        self._instructions.append(question)

    def log(self, *facts: Fact) -> None:
        for fact in facts:
            self._state.apply_fact(self._driver, fact)
            self._instructions.append(Log(fact))

    def note(self, fact: Fact) -> None:
        """Log a fact, unless it is a problem that is shown already."""
        if (
            fact["op"] != "problem"
            or self._state.drivers[self._driver].problems.get(fact["key"], "") != fact["text"]
        ):
            self.log(fact)

    def take(self) -> list[Instruction]:
        taken, self._instructions = self._instructions, []
        return taken
