"""The ledger's entries: whatever needs one order, or one winner. These names are on disk."""

from typing import Literal, NotRequired, TypedDict, cast, get_args, get_type_hints

from jupysweep.spec.values import Json
from jupysweep.trial.protocol import FailureCause, FileUse, LossCause

MAX_NAMES = 50  # Of what has changed, in the entry for an edit.

TrialState = Literal["waiting", "running", "complete", "pruned", "stopped", "failed"]
SweepOutcome = Literal["finished", "failed", "stopped"]  # Why a sweep came to rest.
DriverKind = Literal["dask", "agent", "merge"]
NoteKind = Literal["suggested", "system", "user", "run"]

# Why a driver ends an attempt. A "stretch" is an interval of PBT, and "moved" leaves a job that is near its end.
StopReason = Literal["pruned", "stretch", "stopped", "moved", "redone", "interrupted"]
# Why an attempt did not resume properly: it could not restore its checkpoint, or ran all its steps once more.
RestartCause = Literal["damaged", "miscounted"]
Cause = Literal["complete", StopReason, LossCause, FailureCause, RestartCause]


class _Entry(TypedDict):
    time: NotRequired[float]  # The store adds it, by the writer's clock.
    logged: NotRequired[tuple[str, int]]  # And a driver's name, with how many bytes of its log are on disk.
    joins: NotRequired[list[str]]  # Versions that give the same results. Only `upgrade` adds it.


class Edit(TypedDict, total=False):
    """What an entry that changes the version or the objective may say of that."""

    changed: list[str]  # The names of what differs from the last version that has trials.
    found: dict[str, str]  # The digests of the files that trials rewrite.
    is_met: bool  # A running trial has come upon it.
    rescored: dict[str, Json]  # The objective has changed, and this replaces parts of each trial's end.


class Define(_Entry, Edit):
    """`Sweep(…)` was called with `given`, which changes the settings in `set`."""

    op: Literal["define"]
    given: Json
    set: Json
    place: NotRequired[Json | None]  # Where the sweep that it was made from ran.


class Update(_Entry, Edit):
    op: Literal["update"]
    set: Json


class Steer(_Entry):
    op: Literal["pause", "resume", "stop", "discard"]


class SteerTrial(_Entry):
    op: Literal["stop_trial", "ask_stack"]
    trial: int


class DiscardTrial(_Entry):
    """The trial counts for nothing. With no `reason`, it counts again."""

    op: Literal["discard_trial"]
    trial: int
    reason: str | None


class Enqueue(_Entry):
    op: Literal["enqueue"]
    params: Json
    tags: list[str]
    start: NotRequired["Start"]


class Retry(_Entry):
    op: Literal["retry"]
    trials: list[int]


class Keep(_Entry):
    """These versions of the code give the same results."""

    op: Literal["keep"]
    versions: list[str]


class Files(_Entry):
    """What a running attempt has done with files that other trials see. Its `end` has the rest."""

    op: Literal["files"]
    trial: int
    attempt: int
    files: dict[str, FileUse]


class Redo(_Entry):
    """These trials' results do not stand, so they start afresh. Each trial now has `outputs` to itself."""

    op: Literal["redo"]
    trials: list[int]
    outputs: list[str]
    suspects: NotRequired[dict[str, int]]  # See `SharedFiles`.
    forgotten: NotRequired[list[str]]  # Files that an earlier version's trials made, and that are gone.
    edited: NotRequired[list[str]]  # Frozen files in which trials have met an edit.
    # What the sweep that this one was made from wrote in the project. If it kept an original, whether trials read that.
    inherited: NotRequired[dict[str, bool | None]]


class SetAside(_Entry):
    """Until the next start, no trial is given these `hardware.Device`s. The trials that failed on them run again."""

    op: Literal["set_aside"]
    devices: list[tuple[str, str]]
    trials: list[int]
    error: str


class Join(_Entry):
    """A driver came. Unless it `starts` the sweep, it only adds to a start that is under way.

    Its `pid`, when that was `born` and the name of its process `table` let another process tell whether it lives.
    """

    op: Literal["join"]
    driver: str
    kind: DriverKind
    starts: bool
    host: str
    table: str
    pid: int
    born: float
    place: NotRequired[Json | None]  # None for a user's own cluster.
    detach: NotRequired[bool]
    slurm_job: NotRequired[str | None]
    source: NotRequired[str]  # The folder that a merge read.


class Departure(TypedDict, total=False):
    """Why a driver left. Without an `outcome`, the sweep's status is not its to say."""

    outcome: SweepOutcome
    error: str
    why: str
    died: bool


class Leave(_Entry, Departure):
    op: Literal["leave"]
    driver: str


def with_edit(entry: Define | Update, edit: Edit) -> Define | Update:
    return cast(Define | Update, {**entry, **edit})


def rescored(end: "End", parts: Json) -> "End":
    """An end with these parts in place of its own. A part that is None is dropped, and so is the old `trend`."""
    merged = {**end, "trend": None, "unreported": None, **parts}
    return cast(End, {key: value for key, value in merged.items() if value is not None})


def leave(driver: str, departure: Departure) -> Leave:
    return Leave(op="leave", driver=driver) | cast(Leave, departure)


class Array(_Entry):
    """A job array was submitted."""

    op: Literal["array"]
    id: str
    name: str
    logs: str
    place: Json


class Notify(_Entry):
    """The driver that writes this runs the `notify` command, so no other does."""

    op: Literal["notify"]
    error: str | None


class Lineage(TypedDict):
    """Under PBT: a trial's place in the population, and the steps that it runs."""

    member: int
    parent: int | None
    start: int
    until: int


class Start(TypedDict, total=False):
    """What an attempt starts from."""

    params: Json
    draw: int  # Its number among the sampler's draws.
    notes: dict[NoteKind, Json]
    lineage: Lineage
    checkpoint: str | None
    kept: int  # How many rows of earlier attempts lead up to the checkpoint.
    step: int  # That of a checkpoint from another sweep.
    repeat: Json  # With repeats, its own values of those.
    repeats: list[Json]  # Those of its candidate's other trials, which this entry adds after it.
    holds: bool  # They wait until it is complete.
    candidate: int  # Of one that was merged in, its candidate's first trial.
    hints: Json  # What to answer an Optuna objective's suggestions with, where they allow it.
    afresh: bool  # Nothing of its earlier attempts counts.
    origin: str  # What names it in the folder that it was merged from.
    foreign: bool  # It was merged from a sweep of other code.


class Draw(_Entry):
    """A trial's parameters are settled, and it waits for a slot of its size. It is a new one, or was enqueued."""

    op: Literal["draw"]
    trial: int
    start: Start
    code: str
    epoch: int


class Refuse(_Entry):
    """A waiting trial fails, since no node can hold it."""

    op: Literal["refuse"]
    trial: int
    error: str


class Claim(_Entry, Start):
    """An attempt began. `hosts` and `devices` have an item for each node."""

    op: Literal["claim"]
    trial: int
    attempt: int
    driver: str
    hosts: list[str]
    devices: list[list[str]]
    gpus: float
    cpus: int
    ranks: int
    resources: NotRequired[Json]  # The arguments of its `Resources`. Formats 1 and 2 lack them.
    code: str
    epoch: int
    git: Json | None


class End(_Entry):
    """An attempt ended, and left its trial in `state`. One that is final has the `metrics`."""

    op: Literal["end"]
    trial: int
    attempt: int
    state: TrialState
    cause: Cause
    saved: bool  # Whether it made a checkpoint. A reader folds the ledger before the logs.
    metrics: NotRequired[Json]
    reports: NotRequired[int]
    last_step: NotRequired[int]
    unreported: NotRequired[bool]  # It made reports, and none had the objective.
    usage: NotRequired[Json]  # See `trial.node.usage`.
    trend: NotRequired[list[float]]  # See `Tally.trend`.
    best_step: NotRequired[int]
    best: NotRequired[str]  # That step's checkpoint.
    releases: NotRequired[bool]  # Its candidate's other trials can now start, from its facts.
    error: NotRequired[str]
    words: NotRequired[str]  # Why it was interrupted.
    mistake: NotRequired[bool]  # The failure points at the sweep's definition, and not at its parameters.
    out_of_memory: NotRequired[bool]
    noted_usage: NotRequired[Json]  # In place of `usage`, if another driver wrote the end.
    halts: NotRequired[bool]  # It called `study.stop()`.
    code: NotRequired[str]  # The version that it turned out to run, if that is not its claim's.
    afresh: NotRequired[bool]  # The next attempt takes nothing over.
    files: NotRequired[dict[str, FileUse]]
    probed: NotRequired[list[str]]  # The suspects that it had copies of, in its own folder.


Entry = (
    Define
    | Update
    | Steer
    | SteerTrial
    | DiscardTrial
    | Enqueue
    | Retry
    | Keep
    | Files
    | Redo
    | SetAside
    | Join
    | Leave
    | Array
    | Notify
    | Draw
    | Refuse
    | Claim
    | End
)

ENTRY_OPS = frozenset(op for kind in get_args(Entry) for op in get_args(get_type_hints(kind)["op"]))
