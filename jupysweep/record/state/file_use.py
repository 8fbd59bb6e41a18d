"""What trials have done with the files that they share, as the fold has it. Paths are keys from the project's root."""

import fnmatch
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from jupysweep.project.digests import CONTENTS
from jupysweep.record.entries import Redo
from jupysweep.spec.paths import alike, way_to
from jupysweep.trial.protocol import FileUse

AttemptKey = tuple[int, int]  # A trial's number, and its attempt's.
Uses = dict[AttemptKey, FileUse]


@dataclass
class SharedFile:
    """The attempts that have used one file, and how.

    Attributes:
        writers: Attempts that were seen to write it where others see it.
        own_writers: Trials that wrote a file of its name in their own folders.
        witnesses: Attempts during which it changed, with no writer seen. Any of them may have written it.
        is_for_all: Trials append to it or use it as a database, or the user has named it as shared.
        was_cleared: A trial in its own folder has shown that trials do not replace it.
        probes: Trials that ran again to show that.
    """

    writers: Uses = field(default_factory=dict)
    own_writers: dict[int, None] = field(default_factory=dict)
    witnesses: Uses = field(default_factory=dict)
    readers: Uses = field(default_factory=dict)
    maker: tuple[AttemptKey, FileUse] | None = None  # If it is a folder, or a pattern for many files.
    built: dict[int, str] = field(default_factory=dict)  # The digest of a large file that each trial built.
    is_for_all: bool = False
    is_flag: bool = False
    was_cleared: bool = False
    probes: list[int] = field(default_factory=list)

    def add(self, attempt: AttemptKey, use: FileUse) -> None:
        if "wrote" in use and use.get("own"):
            self.own_writers[attempt[0]] = None
        elif "wrote" in use:
            self.writers[attempt] = use
            self.witnesses.pop(attempt, None)
        elif "unseen" in use:
            self.witnesses[attempt] = use
        if "read" in use:
            self.readers[attempt] = use
        if use.keys() & {"folder", "many"}:
            self.maker = self.maker or (attempt, use)
        if "built" in use:
            self.built[attempt[0]] = use["built"]
        self.is_for_all = self.is_for_all or "shared" in use
        self.is_flag = self.is_flag or "flag" in use

    @property
    def is_made(self) -> bool:
        """Whether trials make or change the file, so that it is no part of a version."""
        if self.writers or self.own_writers or self.maker or self.is_for_all or self.is_flag:
            return True
        changes = {use["unseen"][0] for use in self.witnesses.values()}
        return 0 in changes or len(changes) > 1

    @property
    def possible_writers(self) -> Uses:
        return self.writers or {key: use for key, use in self.witnesses.items() if use["replaced"]}

    @property
    def is_late(self) -> bool:
        """Whether the file was written after its writer's first report."""
        if self.writers:
            return any(use.get("late") for use in self.writers.values())
        if writers := self.possible_writers:
            return all(use.get("late") for use in writers.values())
        return self.maker is not None and bool(self.maker[1].get("late"))

    @property
    def was_there(self) -> bool:
        """Whether the project had the file before trials changed it."""
        return not any(use.get("new") for use in self.possible_writers.values()) and not self.maker

    @property
    def is_read_first(self) -> bool:
        """Whether a trial has read the file before writing it."""
        return any(use["read"] == "first" for use in self.readers.values())

    def first_witnesses(self) -> Uses:
        """The attempts that saw its first change."""
        beginning = min((use["unseen"][0] for use in self.witnesses.values()), default=0)
        return {key: use for key, use in self.witnesses.items() if use["unseen"][0] == beginning}

    def foreign_readers(self) -> list[int]:
        """The trials that read it and did not write it."""
        writers = {number for number, _ in self.writers}
        found = (
            key[0] for key in self.readers if key[0] not in writers and (writers or key not in self.witnesses)
        )
        return list(dict.fromkeys(found))


class SharedFiles(dict[str, SharedFile]):
    """The files that trials have used, by path, and what has been decided about them.

    Attributes:
        outputs: Files that each trial must have to itself.
        inherited: Files that the trials of the sweep that this was made from wrote. See `Redo`.
        suspects: Files that may be outputs, each with how many trials must write it in their own folders to prove that.
        edits: For each frozen copy of the project, the files in which trials have met an edit.
        news: Each path and attempt of which something was learnt, in order.
    """

    def __init__(self) -> None:
        super().__init__()
        self.outputs: dict[str, None] = {}
        self.inherited: dict[str, bool | None] = {}
        self.suspects: dict[str, int] = {}
        self.edits: dict[str | None, dict[str, None]] = {}
        self.news: list[tuple[str, AttemptKey, FileUse]] = []

    def used(self, attempt: AttemptKey, uses: Mapping[str, FileUse]) -> None:
        for path, use in uses.items():
            self.setdefault(path, SharedFile()).add(attempt, use)
            self.news.append((path, attempt, use))

    def probed(self, number: int, paths: list[str]) -> None:
        """Note that a trial has completed in its own folder, with copies of these suspects."""
        for path in paths:
            if path in self.suspects and number not in self[path].own_writers:
                del self.suspects[path]
                self[path].was_cleared = True
                self[path].witnesses.clear()

    def decided(self, entry: Redo, snapshot: str | None) -> None:
        self.outputs |= dict.fromkeys(entry["outputs"])
        self.inherited |= entry.get("inherited", {})
        self.update({path: SharedFile() for path in entry.get("forgotten", ())})
        self.suspects |= entry.get("suspects", {})
        for path in entry.get("suspects", ()):
            self[path].probes += entry["trials"]
        for path in entry["outputs"]:
            self.suspects.pop(path, None)
        if "edited" in entry:
            self.edits.setdefault(snapshot, {}).update(dict.fromkeys(entry["edited"]))

    def left_in_project(self) -> dict[str, bool | None]:
        """The files that trials have written in the project, less caches and shared files. See `Redo.inherited`."""
        found = self.inherited | {path: None for path in self.outputs if path[0] != "/"}
        for path, file in self.items():
            if path[0] == "/" or file.is_for_all:
                continue
            is_cache = path not in self.outputs and not file.is_late and file.foreign_readers()
            is_written = file.possible_writers and file.is_made and not file.was_cleared
            if (is_written and not is_cache) or (file.maker and file.is_late):
                found[path] = file.is_read_first if file.was_there else None
        return found

    def is_made(self, key: str) -> bool:
        """Whether trials make or change a path, or a folder that it is in."""
        for each in (*way_to(key), alike(key)):
            if each in self.outputs or each in self.inherited or (each in self and self[each].is_made):
                return True
        return False

    def made(self) -> Iterator[str]:
        return (path for path, file in self.items() if file.is_made)

    def made_matches(self, key: str) -> Iterator[str]:
        """The files that trials make, and that this pattern matches."""
        pattern = key.removesuffix(CONTENTS).replace("**/", "*")
        return (path for path in itertools.chain(self.outputs, self.made()) if fnmatch.fnmatch(path, pattern))

    def has_made_match(self, key: str) -> bool:
        return any(self.made_matches(key))
