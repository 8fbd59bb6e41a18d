"""What a driver, a runner and a trial's process say to each other. Every message is JSON, file data aside.

A slot says that it is `ready`, is told to `run` an order or is dismissed, and says last that it has `exited`.
"""

from typing import Any, Literal, NotRequired, TypedDict

from jupysweep.spec.values import Json

FileInfo = list[int] | str | None  # A file's size, time in ns and mode; a link's target; or a folder.
PROJECT = "project"  # In a `FileRequest`, where the project's own files seem to lie.

# Why an attempt's worker went away. With "driver", its driver died, and the trial is not suspected of that.
LossCause = Literal["walltime", "preempted", "cancelled", "memory", "lost", "driver"]
# Why a trial failed. After any but "failed", another try would end the same way.
FailureCause = Literal["failed", "mistake", "no metric", "unused"]

# Of a metric. The first that gives a name has it.
Source = Literal["report", "trainer", "wandb", "mlflow", "tensorboard"]


class Code(TypedDict):
    """What a template loads. `file` is the function's pickle; a command has none. See `spec.objective.Objective`."""

    file: str | None
    settings: str | None
    snapshot: str | None
    packs: list[str]
    live: bool
    version: str
    root: str
    cwd: str
    home: str | None  # The root on the user's machine, if `root` is a host's copy.
    aliases: list[str]  # Other names that trials know the sweep's folder by.
    import_path: list[str]
    imports: list[str]
    variables: dict[str, str]
    defaults: dict[str, str]  # Variables for a node that lacks them.
    shared: list[str]  # The keys of the paths that the user has named as shared.
    packages: list[str]
    has_modules: bool  # Whether loading the objective imports any of the project's own.
    is_for_own: bool  # Whether the trials run in folders of their own. The runner decides that.
    why_no_gpu: str | None  # Why its trials must not be given a GPU.
    seed: int  # For what its modules draw as they are imported.
    is_seeded: bool  # By the user, so a trial's ranks draw alike, as those of a seeded script do.


class Call(TypedDict):
    """How the objective is called, and how its result is read."""

    params: Json
    objects: list[tuple[list[str], Json]]  # See `spec.objects.of_trial`.
    special: dict[str, str]  # See `Objective.special`.
    asks: list[str]  # The parameters that an Optuna objective must ask for.
    metrics: list[str]
    signs: list[int]
    returns: list[str] | None
    returned: list[str]  # The metrics that returned numbers are: the objectives that the sweep began with.
    pruning: bool  # Whether a report waits for its verdict.
    score: str
    until: int | None  # Under PBT, it is stopped at the first checkpoint from this step on.


class Script(TypedDict):
    """What only a command has."""

    command: list[str]
    optional: list[str]  # The parameters that some trials lack.
    unpassed: list[str]  # Those that the script must read for itself.
    varying: list[str]  # Those that must have an effect.
    needs_metric: bool
    named: list[str]  # The keys of the files, other than Python's, that it or its shell scripts name.


class FileRules(TypedDict):
    """Where an attempt runs, and what the driver knows of the project's files. Paths are keys from the root.

    A "probe" is an own folder that only shows who writes the `suspects`. If that is not the trial, whatever it makes
    goes to the project.
    """

    folder: Literal["project", "own", "probe"]
    outputs: list[str]
    hidden: list[str]  # Files that other trials left in the project. An own folder lacks them.
    originals: dict[str, bool]  # Those that the project had before, each with whether trials read it so.
    copied: list[str]  # Files that an own folder has copies of, as they are now.
    suspects: list[str]
    shared: list[str]  # Files that trials append to, or use as databases.
    made: list[str]
    watched: list[str]  # Files that have changed with no writer seen.
    made_before: dict[str, str]  # See `OwnFolder.names`.
    resumes: bool
    is_as_frozen: bool  # An own folder lacks the code and configs that the project has gained.
    is_first: bool  # No trial has completed yet.
    is_last: bool  # No trial is left to start.
    is_quiet: bool  # No trial has changed a file.
    compares_files: bool  # It gives the digests of large files that it builds.


class FileUse(TypedDict, total=False):
    """All that one attempt has done with one file so far. These names are on disk."""

    wrote: int  # It was seen to replace the file: once, or 2 for more often.
    unseen: list[
        int
    ]  # The file changed with no writer seen: its time before, which is 0 if it was absent, and after.
    replaced: int  # How many of those changes did more than append.
    age_s: int  # How long the attempt had run by then.
    keeps: bool  # The file as it was before is kept anyway: it is frozen, or in a host's copy.
    late: bool  # After the attempt's first report.
    new: bool  # The file was not there.
    gone: bool  # The file was not there at the end.
    own: bool  # In the attempt's own folder.
    escaped: bool  # In the project, although the attempt had its own folder.
    clash: bool  # Another sweep has written it too.
    host: str  # Whose file it is, if each host has its own.
    shared: bool  # It was appended to, used as a database, or is named as shared.
    flag: bool  # It is new and empty, as a flag or a lock is.
    folder: bool  # The attempt made this folder.
    many: bool  # The path is a pattern, and the attempt wrote many such files.
    read: Literal["first", "own"]  # Before it had written the file, or only after.
    torn: bool  # The file changed after the attempt had read it.
    edited: bool  # It is frozen, and the attempt read a file that differs.
    found: str  # It read the file and then changed it: the digest of the file before any trial did.
    left: str  # And the digest that the project's file had at the attempt's end.
    built: str  # The digest of a large file that it made in its own folder.


class Paths(TypedDict):
    """Within the folder at `root`. A node that finds `marker` there sees the driver's own folder."""

    root: str
    marker: str
    dir: str
    own: str  # Its own folder, while it runs in one.
    checkpoints: str
    outputs: list[str]  # For each of this node's ranks.
    restore: str | None
    afresh: bool  # What is in `dir` must not be gone on from.
    replaces: list[str]  # Files to make first, one for each lost attempt of the trial.
    replaced: str  # The file that a later attempt makes if this one is lost.


class Gang(TypedDict):
    """The trial's size, and this node's place in it. `cpus` and `ranks` are for each node."""

    cpus: int
    shares_gpu: bool
    ranks: int
    nodes: int
    node: int
    address: str
    hosts: list[str]
    memory: int | None


class History(TypedDict):
    """See `node.steps.Steps`."""

    last: int
    kept: int
    earlier: list[tuple[int, Json]]


class Order(TypedDict):
    """All that a node needs to run its part of an attempt."""

    trial: int
    attempt: int
    run_id: str
    timeout_s: float | None
    seed: int
    has_worked: bool  # Whether any trial of this version has given a report or a result.
    code: Code
    call: Call
    script: Script | None
    files: FileRules
    paths: Paths
    gang: Gang
    history: History


class Context(Call):
    """What a trial's processes know. Its paths are this node's."""

    trial: int
    attempt: int
    run_id: str
    dir: str
    checkpoints: str
    restore: str | None
    params_read: bool  # Through `js.current()`.
    reported: Json  # The last row with the objective that it gave `js.report`.


class Outcome(TypedDict):
    """How an attempt ended, on one node or on all.

    It was "terminated" as the driver said, "evicted" as its node went away, "lost" with its worker, or the disk
    is "full". It is "blocked" by something else that stands in any trial's way, "limited" by what the host allows at
    once, or its checkpoint is "damaged".
    """

    state: Literal[
        "complete",
        "pruned",
        "failed",
        "terminated",
        "evicted",
        "lost",
        "full",
        "blocked",
        "limited",
        "damaged",
    ]
    result: NotRequired[Json]
    error: NotRequired[str]
    cause: NotRequired[LossCause | FailureCause]
    words: NotRequired[str]
    mistake: NotRequired[bool]
    usage: NotRequired[Json]  # See `node.usage`.
    spoiled: NotRequired[bool]  # Nothing that it has reported stands.
    missed: NotRequired[list[str]]  # Paths above a host's copy of the project that it looked for in vain.
    printed: NotRequired[list[str]]  # Some names in its output, if that was all there was to go by.


# From a runner to its driver. Those of a trial's process are passed on, with an `id` if it waits for a reply.


class _Request(TypedDict):
    id: NotRequired[int]


class Ready(TypedDict):
    op: Literal["ready"]
    devices: list[str]


class Waiting(TypedDict):
    """A slot cannot be ready, since others have its GPUs."""

    op: Literal["waiting"]
    words: str


class Report(_Request):
    op: Literal["report"]
    row: Json
    checkpoint: NotRequired[str]
    kept: NotRequired[int]
    at: NotRequired[Json]
    advisory: NotRequired[bool]  # An Optuna objective's, which asks for its verdict itself.
    printed: NotRequired[bool]
    logged: NotRequired[bool]  # To another library.


class Ask(_Request):
    """Whether to prune; or for the whole study."""

    op: Literal["judge", "study"]


class Follow(_Request):
    """Another rank asks for the verdict on rank 0's report of this count."""

    op: Literal["follow"]
    count: int


class Suggest(_Request):
    op: Literal["suggest"]
    name: str
    distribution: str


class Enqueue(_Request):
    op: Literal["enqueue"]
    params: Json


class Note(_Request):
    op: Literal["note"]
    kind: Literal["system", "user", "run"]
    key: str
    value: Any


class StudyAttr(_Request):
    op: Literal["study_attr"]
    key: str
    value: Any


class Halt(_Request):
    op: Literal["halt"]


class Stack(TypedDict):
    op: Literal["stack"]
    text: str


class Used(TypedDict):
    """What its processes have used since the last such message. See `record.entries.Files`, and `facts.Loaded`."""

    op: Literal["used"]
    files: dict[str, FileUse]
    loaded: dict[str, str]
    packages: dict[str, str]
    unfit: NotRequired[dict[str, str]]  # Libraries that a hook of ours does not fit, each with what to say.


class Meet(TypedDict):
    """Where a gang's ranks meet. The first node says so, and the driver tells the others."""

    op: Literal["meet"]
    address: str
    port: int


class FileRequest(TypedDict):
    """From a node that does not see the folder. See `driver.file_transfer`."""

    op: Literal["prepare", "list", "read", "write", "put", "remove", "commit", "which", "unsent", "left"]
    path: str
    entry: NotRequired[FileInfo]
    offset: NotRequired[int]
    data: NotRequired[bytes]
    last: NotRequired[bool]
    source: NotRequired[str | None]
    names: NotRequired[list[str]]


class Gathered(TypedDict):
    op: Literal["gathered"]


class Exited(TypedDict):
    op: Literal["exited"]
    outcome: Outcome


PassedOn = Ask | Follow | Suggest | Enqueue | Note | StudyAttr | Halt
ToDriver = Ready | Waiting | Report | PassedOn | Stack | Used | Meet | FileRequest | Gathered | Exited


# From a driver to a runner.


class Run(TypedDict):
    op: Literal["run"]
    order: Order


class Terminate(TypedDict):
    """If `gently`, the trial has been told to stop in a reply, and gets time to unwind."""

    op: Literal["terminate"]
    gently: bool


class Signal(TypedDict):
    """A slot that has no order is dismissed; a trial is to show its stack; the driver is gone."""

    op: Literal["dismiss", "ask_stack", "driver_gone"]


class Answer(TypedDict, total=False):
    stop: bool  # The trial must end.
    prune: bool
    checkpoint: str
    value: Any
    error: str


class Reply(Answer):
    op: Literal["reply"]
    id: int


class FileAnswer(TypedDict):
    op: Literal["file"]
    files: NotRequired[dict[str, FileInfo]]
    names: NotRequired[list[str]]
    path: NotRequired[str]
    data: NotRequired[bytes]
    errno: NotRequired[int | None]
    error: NotRequired[str]


class Gather(TypedDict):
    """Send this node's files, and what it has under `source`, for the checkpoint at `into`."""

    op: Literal["gather"]
    source: str | None
    into: str


ToRunner = Run | Gather | Terminate | Signal | Reply | Meet | FileAnswer


# From a trial's process to its runner.


class Hello(_Request):
    """A process that the template did not fork asks for the context."""

    op: Literal["hello"]
    promises: NotRequired[bool]  # It is likely to report what it prints.


class Metrics(_Request):
    """A report, before the runner has given it a step and committed its `draft` of a checkpoint."""

    op: Literal["metrics"]
    row: Json
    step: int | None
    draft: NotRequired[str]
    source: NotRequired[str]  # The folder that the draft is a copy of.
    media: NotRequired[dict[str, str]]  # See `Media`.
    at: NotRequired[Json]
    advisory: NotRequired[bool]
    models: NotRequired[int]  # It is from a `Report`, and so many models have given the objective.
    logged: NotRequired[Source]  # To another library. It is a step only if it has the objective, as in W&B.


class Media(_Request):
    """Pictures and files that come with no metric: for each name, its draft in the trial's folder."""

    op: Literal["media"]
    media: dict[str, str]
    step: int | None


class Summary(_Request):
    op: Literal["summary"]
    row: Json


class Result(_Request):
    op: Literal["result"]
    outcome: Outcome
    returned: NotRequired[bool]  # And did not exit.
    catches_term: NotRequired[bool]  # So it may have ended because its node is going away.


FromTrial = Hello | Metrics | Media | Summary | Result | PassedOn


# Between a runner and a template.


class Setup(Code):
    threads: int
    preload: bool
    scratch: str
    address: str


class Fork(TypedDict):
    op: Literal["fork"]
    context: Context
    environment: dict[str, str]
    command: list[str] | None
    cwd: str | None  # In its own folder.


class Kill(TypedDict):
    op: Literal["kill"]
    signal: int


class FromTemplate(TypedDict):
    """The template has "loaded" the objective, is "unsafe" to fork or "evicted"; or its trial's pid or code."""

    op: Literal["loaded", "unsafe", "evicted", "forked", "reaped"]
    number: NotRequired[int]
    cpu_s: NotRequired[float]  # Of all its processes.
    peak: NotRequired[int]  # The most bytes that one of a reaped trial's processes has held.
