"""The facts in a driver's own log. They need no order among drivers. These names are on disk."""

from typing import Any, Literal, NotRequired, TypedDict

from jupysweep.record.entries import NoteKind
from jupysweep.spec.values import Json

Verdict = Literal["pruned", "stretch"]  # "stretch": a PBT interval is over.


class About(TypedDict):
    trial: int
    attempt: int


class Row(TypedDict):
    """A row of metrics, with its `step`."""

    row: Json
    checkpoint: NotRequired[str]
    kept: NotRequired[int]  # The history starts anew here, after this many rows of earlier attempts.
    at: NotRequired[Json]  # A script's own counters, such as its epoch.


class Report(About, Row):
    op: Literal["report"]


class Judged(About):
    op: Literal["verdict"]
    verdict: Verdict


class Note(About):
    op: Literal["note"]
    kind: NoteKind
    key: str
    value: Any


class Stack(About):
    op: Literal["stack"]
    node: int
    text: str


class Used(About):
    """The files that an attempt used. Only format 2 has this fact: see `upgrade.written_in_format_2`."""

    op: Literal["used"]
    files: list[list[str]]


class Loaded(TypedDict):
    """Files of the project that a version's trials have loaded, each with its `source_hash`."""

    op: Literal["loaded"]
    code: str
    files: dict[str, str]


class StudyAttr(TypedDict):
    op: Literal["study_attr"]
    group: NotRequired[str]  # The key of the group whose sampler wrote it.
    key: str
    value: Any


class JobChange(TypedDict, total=False):
    state: Literal["pending", "running", "suspended", "ended"]
    name: str
    reason: str
    hosts: str
    started: float
    ended: float
    gpus: float
    cpus: int
    size: str  # What each of its trials gets, in words.


class Job(JobChange):
    """What has changed about a job. Folded, all that is known of it."""

    op: Literal["job"]
    id: str
    time: float


class Problem(TypedDict):
    """Something to show the user. With no `text`, the one under this key is withdrawn."""

    op: Literal["problem"]
    key: str
    text: str
    time: float


class Notice(TypedDict):
    """A problem that outlasts its driver."""

    op: Literal["notice"]
    key: str
    text: str


class Versions(TypedDict):
    """The versions of Python and its packages on a `host`; without one, wherever the driver's trials ran."""

    op: Literal["versions"]
    versions: Json
    host: NotRequired[str]


class Alive(TypedDict):
    op: Literal["alive"]
    time: float


Fact = Report | Judged | Note | Stack | Used | Loaded | StudyAttr | Job | Problem | Notice | Versions | Alive
