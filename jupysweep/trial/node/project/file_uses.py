"""Sum up what an attempt has done with each file, as the `FileUse` that the driver's file rules read."""

import os
import socket
from collections.abc import Container

from jupysweep.project import digests
from jupysweep.spec.paths import is_among
from jupysweep.trial.node.project import host_copy, other_sweeps
from jupysweep.trial.node.project.notes import Read, Write
from jupysweep.trial.node.project.observations import Observations
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.node.project.scan import stamp_of
from jupysweep.trial.protocol import FileUse, Outcome
from jupysweep.trial.startup.workplace import is_hidden, is_temporary
from jupysweep.trial.startup.writes import original_of

LARGE_BYTES = 50 << 20  # The user is told if every trial builds the same file of this size.

_MAX_CLASH_CHECKS = 20


class FileUses:
    """The uses of files by one attempt. Its methods take the attempt's `outcome`, which is None while it runs.

    Args:
        named: The keys of the files that the command names.
        shares_disk: Whether this node sees the sweep's folder.
    """

    def __init__(self, seen: Observations, sweep_id: str, named: Container[str], shares_disk: bool) -> None:
        self._code, self._rules = seen.code, seen.rules
        self._notes, self._unseen = seen.notes, seen.unseen
        self._project, self._manifest = seen.project, seen.project.manifest
        self._sweep, self._sweep_id = seen.sweep, sweep_id
        self._own = seen.own
        self._named = named
        self._shares_disk = shares_disk
        self._extra: dict[str, FileUse] = {}  # Findings that neither the notes nor the scans hold.
        self._checked: set[str] = set()  # The keys that have been checked for a clash with another sweep.

    def note_edited(self, keys: list[str]) -> None:
        """Record the edited files that made the attempt start in its own folder."""
        for key in keys:
            self._extra[key] = {"edited": True, "own": True}

    def so_far(self, outcome: Outcome | None) -> dict[str, FileUse]:
        """The files' uses by key. At the end of a probe, this also gives the files that it made to the project."""
        if self._own:
            self._note_suspects(self._own)
            if outcome is not None:
                self._note_made_files(self._own, outcome)
        notes, unseen = self._notes, self._unseen
        keys = {*notes.writes, *notes.reads, *notes.folders, *notes.shared, *unseen.changes, *self._extra}
        uses: dict[str, FileUse] = {}
        for key in keys:
            if use := self._use(key, outcome):
                uses[key] = use
        uses |= {key: {"many": True} for key in notes.many}
        uses |= {key: {"flag": True} for key in unseen.flags if key not in uses}
        return uses

    # In the project

    def _use(self, key: str, outcome: Outcome | None) -> FileUse:
        has_ended = outcome is not None
        use = self._written(key, outcome)
        is_changed = "wrote" in use or "unseen" in use or key in self._notes.shared
        if is_among(key, self._code["shared"]) or (key in self._notes.shared and "wrote" not in use):
            return self._shared_use(key, is_changed)
        use |= self._reading(key, is_changed)
        if has_ended and "unseen" in use and self._has_changed_since_read(key):
            use["torn"] = True
        if has_ended and use.get("read") == "first" and is_changed and not use.get("new"):
            use |= self._digests_of_rewritten(key)
        if self._has_met_edit(key, has_ended) and not is_among(key, self._rules["shared"]):
            use["edited"] = True
        if use:
            use |= self._whereabouts(key, use)
        return use | self._extra.get(key, {})

    def _shared_use(self, key: str, is_changed: bool) -> FileUse:
        """The use of a file that the user names as shared, that is appended to, or that is a database."""
        if (
            key in self._notes.appended
            and key in self._notes.reads
            and not is_among(key, self._code["shared"])
        ):
            return {"shared": True, "read": "own"}
        if is_changed and key not in self._rules["shared"]:
            return {"shared": True}
        return {}

    def _reading(self, key: str, is_changed: bool) -> FileUse:
        """Whether the attempt read a file, and if so whether before or only after it had written it."""
        if read := self._notes.reads.get(key):
            is_first = self._was_read_first(key, read, is_changed)
        elif is_changed and self._unseen.was_read(key):
            is_first = key in self._unseen.at_start
        else:
            return {}
        return {"read": "first" if is_first else "own"}

    def _was_read_first(self, key: str, read: Read, is_changed: bool) -> bool:
        unseen = self._unseen
        if not read.is_first:
            return False
        if read.stamp is not None and key in unseen.changes and not unseen.was_at_start(key, read.stamp):
            return False
        if read.is_named and is_changed:  # The command may name it only in order to write it.
            return unseen.was_read(key) and key in unseen.at_start
        return True

    def _has_changed_since_read(self, key: str) -> bool:
        read = self._notes.reads.get(key)
        if not (read and read.stamp):
            return False
        now = stamp_of(self._manifest.path(key))
        return now is None or now[:2] != read.stamp[:2]

    def _whereabouts(self, key: str, use: FileUse) -> FileUse:
        """Whether a use got past the trial's own folder, and whose file it is if each host has its own."""
        found = FileUse()
        if self._own and (use.get("edited") or ("wrote" in use and is_among(key, self._rules["outputs"]))):
            found["escaped"] = True
        if os.path.isabs(key) and (is_temporary(key) or not self._shares_disk):
            found["host"] = socket.gethostname()
        return found

    def _digests_of_rewritten(self, key: str) -> FileUse:
        """A file's digests before and after trials changed it, by which the next definition knows a user's edit."""
        path = self._manifest.path(key)
        use = FileUse()
        before = [original_of(self._sweep, key), *host_copy.sources_of(self._code, key)]
        if self._manifest.is_frozen(path):
            use["found"] = self._project.hasher.of_frozen(key)
        elif original := next(filter(os.path.isfile, before), None):
            use["found"] = digests.of_rewritten(original)
        if not (self._own or self._code["home"]) and not os.path.isabs(key):
            use["left"] = digests.of_rewritten(path)
        return use

    def _written(self, key: str, outcome: Outcome | None) -> FileUse:
        if folder := self._notes.folders.get(key):
            return _made_folder(key, folder, outcome)
        if write := self._notes.writes.get(key):
            return self._seen_write(key, write, has_ended=outcome is not None)
        if key in self._notes.shared:
            return {}
        use = self._unseen.use(key)
        if use and (self._code["home"] or self._manifest.is_frozen(self._manifest.path(key))):
            use["keeps"] = True
        return use

    def _seen_write(self, key: str, write: Write, has_ended: bool) -> FileUse:
        now = stamp_of(self._manifest.path(key))
        if now is not None and [now.size, now.modified] == write.stamp:  # It was only opened.
            return {}
        if now and now.size == 0 and key not in self._notes.reads:
            return {} if write.was_there else {"flag": True}
        use = FileUse(wrote=write.count)
        if write.is_late:
            use["late"] = True
        if not write.was_there and key not in self._unseen.at_start:
            use["new"] = True
        if has_ended and now is None:
            use["gone"] = True
        if self._clashes(key, use, is_last=has_ended):
            self._extra.setdefault(key, {})["clash"] = True
        return use

    def _clashes(self, key: str, use: FileUse, is_last: bool) -> bool:
        """Whether another sweep wrote the file before this trial did, or has written it since."""
        is_first = key not in self._checked
        if os.path.isabs(key) or self._code["home"] or not (is_first or is_last):
            return False
        if is_first and len(self._checked) >= _MAX_CLASH_CHECKS:
            return False
        self._checked.add(key)
        other = other_sweeps.last_writer(self._sweep, self._manifest.path(key), self._sweep_id)
        return other is not None and not (is_first and use.get("new"))

    def _has_met_edit(self, key: str, has_ended: bool) -> bool:
        if key in self._notes.edited:
            return True
        if key in self._named and not self._own and key not in self._notes.writes:
            # A shell reads its script as it goes, so an edit at any moment may have reached it.
            return has_ended and key in self._unseen.changes and self._project.is_edited(key)
        imported = self._notes.imported.get(key)
        return bool(imported and self._unseen.had_changed(key, imported) and self._project.is_edited(key))

    # In the trial's own folder

    def _note_suspects(self, own: OwnFolder) -> None:
        """Note which of the files that changed with no writer seen this trial has changed in its own folder."""
        wrote = FileUse(wrote=1, own=True)
        for key in self._rules["suspects"]:
            if not own.is_changed(key):
                continue
            # Unless it is frozen, the copy that the trial started with may be another trial's.
            if self._has_read_copy(own, key) and not self._manifest.is_frozen(self._manifest.path(key)):
                self._extra[key] = wrote | FileUse(read="first")
            else:
                self._extra[key] = wrote.copy()

    def _note_made_files(self, own: OwnFolder, outcome: Outcome) -> None:
        """Note which of the project's files the trial would have replaced, had it run there."""
        made = [key for key in own.made() if not is_hidden(key) and not is_among(key, self._code["shared"])]
        clashing = [key for key in made if self._would_replace(own, key)]
        for key in clashing[:50]:
            self._extra[key] = self._extra.get(key, {}) | FileUse(wrote=1, own=True)
            if self._has_read_copy(own, key):
                self._extra[key] |= self._digests_of_rewritten(key)
        is_probe = self._rules["folder"] == "probe"
        if is_probe and outcome["state"] == "complete" and not (clashing or self._extra):
            self._give_new_files_to_project(own, made)
        elif self._rules["compares_files"]:
            self._note_large_files(own, made)

    def _has_read_copy(self, own: OwnFolder, key: str) -> bool:
        """Whether the trial read a file as it was put in its own folder."""
        return own.was_as_placed(key, self._notes.own_reads.get(key))

    def _would_replace(self, own: OwnFolder, key: str) -> bool:
        if not (os.path.isfile(self._manifest.path(key)) or key in self._rules["hidden"]):
            return False
        return not is_among(key, self._rules["outputs"]) and _size(own.path(key)) > 0

    def _give_new_files_to_project(self, own: OwnFolder, made: list[str]) -> None:
        new = [key for key in made if not os.path.lexists(self._manifest.path(key))]
        for key in own.give_to_project(new):
            self._extra[key] = {"wrote": 1, "new": True, "late": self._notes.is_late}

    def _note_large_files(self, own: OwnFolder, made: list[str]) -> None:
        large = [key for key in made if _size(own.path(key)) >= LARGE_BYTES]
        for key in large[:3]:
            built = digests.of_data(own.path(key)).partition("@")[0]
            self._extra[key] = self._extra.get(key, {}) | FileUse(built=built)


def _made_folder(key: str, folder: Write, outcome: Outcome | None) -> FileUse:
    if not folder.was_there:
        return {"folder": True, "late": True} if folder.is_late else {"folder": True}
    last_line = outcome.get("error", "").strip().rpartition("\n")[2] if outcome else ""
    if last_line.startswith("FileExistsError") and last_line.rstrip("'/").endswith(os.path.basename(key)):
        return {"wrote": 1, "read": "first"}  # It wanted the folder to itself.
    return {}


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0
