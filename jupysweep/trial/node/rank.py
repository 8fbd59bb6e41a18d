"""What the runner holds for each of an attempt's ranks on its node."""

from dataclasses import dataclass, field

from jupysweep.trial.node.launcher import Launcher
from jupysweep.trial.node.log import Log
from jupysweep.trial.protocol import Answer, FromTrial, Outcome
from jupysweep.trial.startup.wire import Wire

TrialWire = Wire[Answer, FromTrial]


@dataclass(eq=False)
class Rank:
    """A rank's template, its log, the wires to its processes, and how it has ended.

    Attributes:
        number: Its rank among those of all the attempt's nodes.
        address: Its launcher's socket, beside which its processes leave their event files.
        catches_term: It handles SIGTERM, so it may have ended well only because its node is going away.
    """

    number: int
    log: Log
    variables: dict[str, str]
    launcher: Launcher | None = None
    address: str = ""
    wires: list[TrialWire] = field(default_factory=list)
    outcome: Outcome | None = None
    catches_term: bool = False
    exited: bool = False

    @property
    def is_complete(self) -> bool:
        return self.outcome is not None and self.outcome["state"] == "complete"


def addresses_of(ranks: list[Rank]) -> list[str]:
    return [rank.address for rank in ranks]


def pids_of(ranks: list[Rank]) -> list[int]:
    """The process ids of the ranks that are running."""
    return [rank.launcher.trial_pid for rank in ranks if rank.launcher and rank.launcher.trial_pid]


def send_signal(ranks: list[Rank], number: int) -> None:
    for rank in ranks:
        if rank.launcher and rank.launcher.ready and not rank.exited:
            rank.launcher.signal(number)
