"""What every place has: its options, and what of those may be on record."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from jupysweep.errors import BadInput, brief
from jupysweep.spec.resources import MAX_COUNT, Resources
from jupysweep.spec.values import Json, path_text, plain

_FREE_TEXT = ("prologue", "job_script_prologue", "options", "env", "client_keys")


@dataclass(frozen=True)
class Option:
    """An option of a place, as the command line, the magic and the builder offer it.

    Attributes:
        metavar: What the help shows for its value. "N" is a whole number.
        many: Whether it is a list, and is repeated on a command line.
        form: Its field in the builder, if it has one: a caption, a placeholder and a width.
    """

    name: str
    metavar: str | None
    help: str
    many: bool = False
    form: tuple[str, str, int] | None = None


SLOTS = Option(
    "slots", "N", "Trials at once: on this machine, or in each job or host.", form=("Slots", "automatic", 90)
)
GPU_IDS = Option("gpu_ids", "IDS", "The GPUs to use, such as 0,1.")
PYTHON = Option("python", "PATH", "The interpreter on the nodes or hosts.")


ENV = Option("env", "NAME=VALUE", "A variable for the trials on SSH hosts. Repeat it for more.", many=True)
INCLUDE = Option(
    "include",
    "PATH",
    "An ignored path to send too, such as data.",
    many=True,
    form=("Also send", "data", 130),
)
WORKDIR = Option("workdir", "FOLDER", "Where the project's copy lies on the other machine.")


@dataclass
class Place:
    """A description of where a sweep runs.

    Each kind declares the `flag` that chooses it, its `label` in the builder, and its `offered` options. A flag with a
    value gives the first argument.
    """

    flag: ClassVar[Option]
    label: ClassVar[str | None] = None
    offered: ClassVar[tuple[Option, ...]] = ()
    waits: ClassVar[bool] = True  # Whether `jupysweep run` stays until the sweep ends.

    @classmethod
    def from_record(cls, arguments: Json) -> Place:
        return cls(**arguments)

    def check(self, resources: Resources, detach: bool) -> None:
        """Refuse what the description alone shows cannot work."""

    def one_by_one(self, resources: Resources) -> list[Place]:
        """The places to try one by one, since a sweep would go on without any that fails."""
        return [self]

    def to_json(self) -> Json:
        return {"kind": type(self).__name__, "arguments": self.arguments()}

    def arguments(self) -> Json:
        """The keyword arguments that make this place again, less those at their defaults."""
        fields = dataclasses.fields(self)
        given = {f.name: getattr(self, f.name) for f in fields if getattr(self, f.name) != f.default}
        options: Json = given.pop("options", {})
        return {name: value for name, value in given.items() if value != [] or name == "gpu_ids"} | options

    def on_record(self) -> Json:
        """The place as the sweep's folder may keep it."""
        return self.to_json()

    def public(self) -> Json:
        """The place as others may read it: free text, where people put tokens, is left out."""
        recorded = self.on_record()
        shown = {
            name: value for name, value in recorded["arguments"].items() if not may_be_secret(name, value)
        }
        return recorded | {"arguments": shown}

    def __repr__(self) -> str:
        shown = self.public()["arguments"]  # A notebook keeps what it shows.
        said = (f"{name}={shown[name]!r}" if name in shown else f"{name}=…" for name in self.arguments())
        return f"{type(self).__name__}({', '.join(said)})"


def may_be_secret(name: str, value: Any) -> bool:
    if name in ("directives", "job_extra_directives"):
        return any(re.match("--(export|comment|wrap)", str(line)) for line in value or ())
    if name == "by_host":
        return any(may_be_secret(*option) for options in value.values() for option in options.items())
    if name == "python":
        return not re.fullmatch(r"[\w~./-]*", str(value))
    return name in _FREE_TEXT


def read_host(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^\s,-][^\s,]{0,300}", name.strip()):
        raise BadInput(
            f'a host is one name as ssh takes it, such as "gpu1" or "me@gpu1:22"; not {brief(name)}.'
        )
    return name.strip()


def read_gpu_ids(given: Any) -> list[str] | None:
    if given is None:
        return None
    items: Any = given
    if isinstance(given, str):
        items = given.split(",")
    elif isinstance(given, range):
        items = given[: MAX_COUNT + 1]
    items = plain(list(items) if isinstance(items, range | set) else items, "gpu_ids")
    ids = [str(item).strip() for item in (items if isinstance(items, list) else [items]) if str(item).strip()]
    if len(ids) > MAX_COUNT or not all(
        re.fullmatch(r"\d{1,5}|(GPU|MIG)-[\w/-]{1,100}", each) for each in ids
    ):
        raise BadInput(f"gpu_ids must list GPUs by number or UUID, such as [0, 1]; not {brief(given)}.")
    if len(set(ids)) < len(ids):
        raise BadInput(f"gpu_ids {brief(given)} names a GPU twice. To share one, use Resources(gpus=0.5).")
    return ids


def read_include(given: Any) -> list[str]:
    listed: Sequence[Any]
    if isinstance(given, str):
        listed = given.split(",")
    elif isinstance(given, list | tuple):
        listed = given
    else:
        listed = [given]
    return [text for each in listed[:MAX_COUNT] if (text := path_text(each, "each of include").strip())]


def read_lines(value: Any, what: str) -> list[str]:
    lines = value.splitlines() if isinstance(value, str) else value
    if (
        not isinstance(lines, list | tuple)
        or len(lines) > MAX_COUNT
        or not all(isinstance(line, str) for line in lines)
    ):
        raise BadInput(f"{what} must be a list of lines of text, not {brief(value)}.")
    return list(lines)
