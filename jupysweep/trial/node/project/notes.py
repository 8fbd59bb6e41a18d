"""What an attempt's Python processes have noted of their files, through `startup.reads` and `startup.writes`."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from jupysweep.project.digests import CONTENTS
from jupysweep.trial.node.project.scan import Stamp
from jupysweep.trial.startup.event_files import USES
from jupysweep.trial.startup.workplace import is_hidden, is_temporary


@dataclass
class Read:
    is_first: bool  # The attempt had not written the file yet.
    stamp: Stamp | None  # None for a frozen file.
    is_named: bool = False  # A command line names the file, which may also be in order to write it.


@dataclass
class Write:
    was_there: bool
    is_late: bool
    count: int = 0  # Up to 2.
    stamp: list[int] | None = None  # Its size and time before, if it was only opened for an update.


class Notes:
    """The notes of one attempt's processes, gathered by file. All paths are keys.

    Args:
        is_own_file: Whether a path in the trial's own folder leads to the trial's own work, which no other sees.

    Attributes:
        shared: Files that it appends to, and those of its databases that have changed.
        many: Patterns of files that it wrote in numbers.
        edited: Frozen files that differed from the frozen copy when it read them.
        imported: Frozen modules, each with when its live file had last changed.
        patterns: What it listed; and, ending in `CONTENTS`, what it read in numbers.
    """

    def __init__(self, is_own_file: Callable[[str], bool]) -> None:
        self._is_own_file = is_own_file
        self._offsets: dict[str, int] = {}
        self.is_late = False
        self.reads: dict[str, Read] = {}
        self.own_reads: dict[str, Stamp] = {}  # How each file in its own folder stood when it was first read.
        self.writes: dict[str, Write] = {}
        self.folders: dict[str, Write] = {}
        self.shared: set[str] = set()
        self.appended: set[str] = set()
        self.databases: set[str] = set()
        self.many: set[str] = set()
        self.edited: set[str] = set()
        self.imported: dict[str, int] = {}
        self.patterns: dict[str, None] = {}
        self.absent: dict[str, None] = {}
        self.stand_ins: set[str] = set()
        self.obstacles: list[tuple[str, str]] = []
        self.packages: dict[str, str] = {}
        self.unfit: dict[str, str] = {}

    def take(self, address: str) -> None:
        """Read what is new from the processes behind one runner socket."""
        offset = self._offsets.get(address, 0)
        try:
            with open(address + USES, "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read().rpartition(b"\n")[0]
        except FileNotFoundError:
            return
        self._offsets[address] = offset + len(data) + 1 if data else offset
        for line in data.splitlines():
            self._add(*json.loads(line))

    def remove(self, address: str) -> None:
        if self._offsets.pop(address, None) is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(address + USES)

    def named(self, key: str, stamp: Stamp | None, is_frozen: bool) -> None:
        """Note that the command names this file. Its program is taken to read it."""
        if stamp or is_frozen:
            self.reads.setdefault(key, Read(True, None if is_frozen else stamp, is_named=True))

    def _add(self, kind: str, key: str, detail: Any) -> None:
        match kind:
            case "read" | "frozen" | "edited":
                self._read(kind, key, detail)
            case "replace" | "update" | "remove":
                self._write(kind, key, detail)
            case "mkdir":
                self.folders.setdefault(key, Write(detail["there"], detail["late"] or self.is_late))
            case "append":
                self.shared.add(key)
                self.appended.add(key)
            case "database":
                self.databases.add(key)
            case "wrote many":
                self.many.add(key)
            case "listed" | "read many":
                if is_input(key) and not (detail["own"] and self._is_own_folder(key)):
                    self.patterns[key + CONTENTS if kind == "read many" else key] = None
            case _:
                self._add_finding(kind, key, detail)

    def _add_finding(self, kind: str, key: str, detail: Any) -> None:
        """Add a note of anything but a read or a write: an import, a missing file, or an obstacle."""
        match kind:
            case "packages":
                self.packages = detail
            case "unfit":
                self.unfit[key] = detail
            case "imported":
                self.imported[key] = detail
            case "absent":
                self.absent[key] = None
            case "unsent":
                self.stand_ins.add(key)
            case _:
                self.obstacles.append((kind, key))

    def _is_own_folder(self, pattern: str) -> bool:
        return self._is_own_file(pattern.partition("*")[0].rpartition("/")[0])

    def _read(self, kind: str, key: str, detail: Any) -> None:
        if detail["own"] and detail["stamp"]:
            self.own_reads.setdefault(key, Stamp(*detail["stamp"]))
        if detail["own"] and self._is_own_file(key):
            return
        is_first = key not in self.writes or self.writes[key].stamp is not None
        if key not in self.reads or (self.reads[key].is_named and not detail["named"]):
            self.reads[key] = Read(is_first, detail["stamp"] and Stamp(*detail["stamp"]), detail["named"])
        if kind == "edited" and key not in self.writes and key not in self.shared:
            self.edited.add(key)

    def _write(self, kind: str, key: str, detail: Any) -> None:
        write = self.writes.setdefault(key, Write(detail["there"], False, stamp=detail["stamp"]))
        write.is_late = write.is_late or detail["late"] or self.is_late
        if kind != "update":
            write.stamp = None
        # Removing the file of an earlier run, and then writing it, is one write.
        is_clearing = kind == "remove" and not write.count and detail["there"]
        if not is_clearing and not (kind == "update" and write.count):
            write.count = min(2, write.count + 1)

    def share_changed_databases(self, stamp_now: Callable[[str], Stamp | None]) -> None:
        """Mark the databases that have changed as shared. One that is only read is data like any other."""
        for key in self.databases - self.shared:
            read = self.reads.get(key)
            if not (read and read.stamp and read.stamp.is_like(stamp_now(key))) or stamp_now(f"{key}-wal"):
                self.shared.add(key)

    def folders_in_use(self) -> list[str]:
        """The folders that the attempt has made, or has made sure of. C code may write there."""
        return [key for key in self.folders if not os.path.isabs(key) or not is_temporary(key)][:20]

    def inputs(self, has_ended: bool) -> Iterator[tuple[str, Stamp | None]]:
        """The files that its version may depend on, each with how it stood. That is None if it was not there."""
        yield from ((key, None) for key in self.imported)
        for key, read in self.reads.items():
            if is_input(key) and (has_ended or not (read.is_named or key in self.databases)):
                yield key, read.stamp
        for key in self.absent:
            if key not in self.reads and not key.startswith(("/", "../")) and not is_hidden(key):
                yield key, None


def is_input(key: str) -> bool:
    """Whether a file can be part of a version.

    Temporary files, git's own, and hidden files outside the project, such as a library's cache, cannot.
    """
    if key.startswith(("/", "../")):
        return not is_temporary(key) and not is_hidden(key)
    return not key.startswith(".git/") and "__pycache__" not in key
