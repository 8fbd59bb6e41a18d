"""What a running attempt has done with files, on its way to the record; and the version that it turns out to run."""

import fnmatch
from typing import cast

from jupysweep.driver.machine.instructions import Outbox
from jupysweep.project.digests import CONTENTS, is_pattern
from jupysweep.record import facts
from jupysweep.record.entries import End, Files
from jupysweep.record.state.sweep import State
from jupysweep.record.state.versions import differing, version_name
from jupysweep.spec.paths import is_among
from jupysweep.trial.protocol import FileRules, FileUse, Used

_MAX_IN_ENTRY = 300
_FIRST_ENTRIES = 4  # After these, each wait is half as long as the attempt has run.
_OF_A_READ = {"read", "torn", "edited", "escaped", "own"}
_CHANGES = {"wrote", "unseen", "shared", "folder", "many", "flag"}


class AttemptFiles:
    def __init__(self, state: State, out: Outbox, about: facts.About, rules: FileRules, now: float) -> None:
        self._state, self._out, self._about, self._rules = state, out, about, rules
        self._key = about["trial"], about["attempt"]
        self._objective = state.definition.objective
        self._uses: dict[str, FileUse] = {}
        self._pending: dict[str, FileUse] = {}
        self._loaded: dict[str, str] = {}
        self._began_at = self._due_at = now
        self._entries = 0
        self._has_news = False  # Of more than reads that concern nobody yet.

    def heard(self, message: Used) -> None:
        for path, use in message["files"].items():
            if "unseen" in use and self._is_explained(path, use):
                use = cast(FileUse, {name: value for name, value in use.items() if name in _OF_A_READ})
            self._uses[path] = use = self._uses.get(path, {}) | use
            if use.keys() - {"read", "host"} or path in self._state.files:
                self._pending[path], self._has_news = use, True
        self._loaded |= message["loaded"]
        code = self.version()
        known = self._state.versions[code].files
        if new := {key: each for key, each in self._inputs().items() if key not in known}:
            self._out.log({"op": "loaded", "code": code, "files": new})

    def _is_explained(self, path: str, use: FileUse) -> bool:
        """Whether a change is known to be no unseen write of this attempt's."""
        state = self._state
        if file := state.files.get(path):
            began = state.trials[self._key[0]].attempts[self._key[1]].began
            ends = (state.trials[number].attempts[attempt].ended for number, attempt in file.writers)
            return file.is_for_all or any(not ended or ended > began for ended in ends)
        if self._rules["is_first"] or path in self._pending:
            return False
        # A trial has completed that used the file or listed its folder, and changed nothing there. So it is the user's.
        known = state.versions[self._objective.version].files
        patterns = (key for key, each in known.items() if is_pattern(each) and use.get("new"))
        return path in known or any(
            fnmatch.fnmatch(path, key.removesuffix(CONTENTS))
            and "/" in key
            and not state.files.has_made_match(key)
            for key in patterns
        )

    # The ledger

    def is_due(self, now: float) -> bool:
        return self._has_news and now >= self._due_at

    def entry(self) -> Files:
        return Files(op="files", trial=self._key[0], attempt=self._key[1], files=self._unpublished())

    def published(self, now: float) -> None:
        self._pending, self._has_news, self._entries = {}, False, self._entries + 1
        self._due_at = now if self._entries < _FIRST_ENTRIES else now + (now - self._began_at) / 2

    def add_to(self, end: End) -> None:
        for path, use in self._uses.items():
            # Another trial may be writing what it read. In the first trials, that may not be on record yet.
            is_new = path not in self._state.files or self._key not in self._state.files[path].readers
            may_matter = path in self._state.files or (
                self._rules["is_first"] and len(self._state.trials.running) > 1
            )
            if "read" in use and is_new and may_matter:
                self._pending[path] = use
        if files := self._unpublished():
            end["files"] = files
        if self._rules["suspects"] and end["state"] == "complete":
            end["probed"] = self._rules["suspects"]

    def _unpublished(self) -> dict[str, FileUse]:
        """The uses for the next entry. Files that other trials have used come first."""
        paths = sorted(
            self._pending, key=lambda path: (path not in self._state.files, "read" not in self._pending[path])
        )
        return {path: self._pending[path] for path in paths[:_MAX_IN_ENTRY]}

    # The version

    def _inputs(self) -> dict[str, str]:
        """The files that the attempt has loaded, less what trials make, or may have made."""
        files, own = self._state.files, set()
        for path, use in self._uses.items():
            is_once = (
                "unseen" in use
                and use.get("read") == "first"
                and not (path in files and files[path].witnesses.keys() - {self._key})
            )
            if use.keys() & _CHANGES and not (is_once and not use.get("new")):
                own.add(path)
        found = self._state.inputs(self._loaded)
        return {key: each for key, each in found.items() if not is_among(key, own)} if own else found

    def changed_inputs(self) -> list[str]:
        """The files that the attempt has found to differ from those of its claim's version."""
        known = self._state.versions[self._objective.version].files
        return [key for key in differing(self._inputs(), known) if not self._lists_trials_files(key)]

    def _lists_trials_files(self, key: str) -> bool:
        """Whether an input is a listing with files that trials make. What it finds then depends on the moment."""
        if not is_pattern(self._loaded[key]):
            return False
        own = (path for path, use in self._uses.items() if use.keys() & _CHANGES)
        return self._state.files.has_made_match(key) or any(
            fnmatch.fnmatch(path, key.removesuffix(CONTENTS)) for path in own
        )

    def version(self) -> str:
        """The version that the attempt runs: another than its claim's, if a file that was not frozen has changed."""
        versions, claimed = self._state.versions, self._objective
        changed = self.changed_inputs()
        if not changed:
            return claimed.version
        loaded = {key: each for key, each in self._inputs().items() if not self._lists_trials_files(key)}
        for name, version in versions.items():
            is_like = version.objective and version.objective.parts == claimed.parts
            is_like = is_like and version.constants == versions[claimed.version].constants
            if is_like and version.files.keys() >= set(changed) and not differing(loaded, version.files):
                return name
        return version_name(claimed.version, {path: loaded[path] for path in changed})
