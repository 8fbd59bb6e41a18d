"""The files that change while an attempt runs, though none of its Python processes is seen to write them."""

import os
import time
from dataclasses import dataclass

from jupysweep.trial.node.project import scan
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.node.project.scan import Growth, Scanner, Stamp, stamp_of
from jupysweep.trial.protocol import FileRules, FileUse
from jupysweep.trial.startup.workplace import is_hidden

_FRESH_S = 0.25  # The scan at one attempt's end serves the next, if no other trial is at work.
_EARLY_S = 300.0
_MAX_CHANGES = 200


@dataclass
class Change:
    now: Stamp
    is_late: bool
    replaced: int = 0  # How often it was seen to be created or replaced, and not just to grow.


class UnseenChanges:
    """The changes that scans show during one attempt. The writer may be this trial, another trial, or the user.

    Attributes:
        at_start: The project's small folders as the attempt found them.
    """

    def __init__(self, root: str, scanner: Scanner, growth: Growth, rules: FileRules) -> None:
        self._root, self._scanner, self._growth, self._rules = root, scanner, growth, rules
        self.at_start: dict[str, Stamp] = {}
        self.changes: dict[str, Change] = {}
        self.flags: set[str] = set()  # New, empty files.
        self._latest: dict[str, Stamp] = {}
        self._own: OwnFolder | None = None
        self._is_exact = self._is_late = self._is_due = False
        self._began_at = time.monotonic()

    def begin(self) -> None:
        stamps, self._is_exact = self._scanner.scan(fresh_s=_FRESH_S if self._rules["is_quiet"] else 0)
        self.at_start = self._latest = stamps | self._watched()
        self._growth.remember(
            (key, self.at_start[key]) for key in self._rules["watched"] if key in self.at_start
        )

    def only_through_links(self, own: OwnFolder) -> None:
        """Count only the project's files that the trial's own folder has links to. It can reach no others."""
        self._own = own

    def reported(self) -> None:
        """Note a report. Until some trial has completed, early reports cause a scan, so that a clash costs little."""
        if not self._is_late and self._rules["is_first"]:
            self._compare(*self._scanner.scan(), [])
        self._is_late = True
        self._is_due = self._rules["is_first"] and time.monotonic() - self._began_at < _EARLY_S

    def look(self, has_ended: bool, folders: list[str]) -> None:
        if has_ended or self._is_due:
            self._is_due = False
            self._compare(*self._scanner.scan(is_needed=has_ended and self._rules["is_last"]), folders)

    def _watched(self) -> dict[str, Stamp]:
        """The stamps of the files that have changed before. Every attempt takes these, whatever scans may cost."""
        stamps = ((key, _stamp_afresh(os.path.join(self._root, key))) for key in self._rules["watched"])
        return {key: stamp for key, stamp in stamps if stamp}

    def _compare(self, stamps: dict[str, Stamp], is_fresh: bool, folders: list[str]) -> None:
        if stamps is self._latest or not (is_fresh or folders or self._rules["watched"]):
            return
        now = (stamps if is_fresh else self._latest) | self._watched()
        for key in folders:
            now |= self._in_folder(key)
        for key, stamp in now.items():
            before = self._latest.get(key)
            if not stamp.is_like(before) and self._may_be_ours(key, stamp):
                change = self.changes.setdefault(key, Change(stamp, self._is_late))
                change.now = stamp
                if not self._growth.has_only_grown(key, stamp, before):
                    change.replaced += 1
                    change.is_late = self._is_late
                self._growth.remember([(key, stamp)])
            elif stamp.size == 0 and before is None and len(self.flags) < _MAX_CHANGES:
                self.flags.add(key)
            elif key in self.changes:
                self.changes[key].now = stamp
        self._latest = now

    def _in_folder(self, key: str) -> dict[str, Stamp]:
        """The stamps of the files in a folder that the attempt has just made, which may lie within a large one."""
        entries = scan.entries_of(os.path.join(self._root, key), scan.MAX_IN_TREE) or []
        stamps = (
            (os.path.normpath(f"{key}/{each.name}"), stamp_of(each.path))
            for each in entries
            if each.is_file()
        )
        return {name: stamp for name, stamp in stamps if stamp and not is_hidden(name)}

    def _may_be_ours(self, key: str, stamp: Stamp) -> bool:
        """Whether a change may be this trial's. An empty file is a flag or a lock, and Jupyter saves notebooks."""
        if (
            stamp.size == 0
            or key.endswith(".ipynb")
            or (key not in self.changes and len(self.changes) >= _MAX_CHANGES)
        ):
            return False
        return self._own is None or (os.path.exists(self._own.path(key)) and not self._own.is_private(key))

    def was_at_start(self, key: str, stamp: Stamp) -> bool:
        return stamp.is_like(self.at_start.get(key))

    def had_changed(self, key: str, changed: int) -> bool:
        """Whether a file that last changed at this time had done so during the attempt."""
        return self._is_exact and key in self.at_start and self.at_start[key].changed != changed

    def was_read(self, key: str) -> bool:
        """Whether a file's access time shows a read. Many disks do not keep that, so False proves nothing."""
        before, change = self.at_start.get(key), self.changes.get(key)
        if change is None:
            return False
        if before and before.inode == change.now.inode:
            return change.now.accessed != before.accessed
        return change.now.accessed > change.now.modified

    def use(self, key: str) -> FileUse:
        change, before = self.changes.get(key), self.at_start.get(key)
        if change is None or (key.endswith(".py") and before):  # Trials import the frozen one.
            return {}
        use = FileUse(unseen=[before.changed if before else 0, change.now.changed], replaced=change.replaced)
        if self._rules["is_first"]:
            use["age_s"] = round(time.monotonic() - self._began_at)
        if change.is_late:
            use["late"] = True
        if before is None:
            use["new"] = True
        return use


def _stamp_afresh(path: str) -> Stamp | None:
    """A file's stamp, taken by opening it: on NFS, that gives its true times. A link to a folder is not followed."""
    try:
        if os.path.isdir(path):
            return Stamp.of(os.lstat(path)) if os.path.islink(path) else None
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return Stamp.of(os.fstat(descriptor))
    finally:
        os.close(descriptor)
