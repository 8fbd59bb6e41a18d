"""Collect the hashes of the files and folders that an attempt depends on, for its version."""

import functools
import os

from jupysweep.project import digests
from jupysweep.spec.paths import is_among
from jupysweep.trial.node.project import host_copy
from jupysweep.trial.node.project.inputs import Future
from jupysweep.trial.node.project.observations import Observations
from jupysweep.trial.node.project.scan import Stamp
from jupysweep.trial.protocol import FileUse

_MAKING = {"wrote", "shared", "many", "folder", "flag"}  # A file with any of these uses is no input.


class Dependencies:
    """The inputs of one attempt. Each is hashed once, and its hash is given out once."""

    def __init__(self, seen: Observations) -> None:
        self._seen = seen
        self._manifest, self._hasher = seen.project.manifest, seen.project.hasher
        self._begun: set[str] = set()
        self._hashing: dict[str, Future] = {}

    def new_hashes(self, uses: dict[str, FileUse], has_ended: bool) -> dict[str, str]:
        """The hashes that have become ready, by key. At the attempt's end, this waits for all of them."""
        rules = self._seen.rules
        made = {key for key, use in uses.items() if use.keys() & _MAKING}
        made.update(rules["made"], rules["shared"], rules["outputs"])
        found = self._begin_files(made, has_ended)
        new = {key for key, use in uses.items() if use.get("new")}
        sweeps = self._manifest.key(os.path.dirname(self._seen.sweep))
        self._begin_patterns(left_out={*made, *new, sweeps})
        ready = [key for key, future in self._hashing.items() if has_ended or future.done()]
        for key in ready:
            if digest := self._hashing.pop(key).result():
                found[key] = digest
        return found

    def _begin_files(self, made: set[str], has_ended: bool) -> dict[str, str]:
        """Start to hash the files that were read. Returns the hashes known at once: of frozen and absent files."""
        notes = self._seen.notes
        found = {}
        for key, stamp in notes.inputs(has_ended):
            if key in self._begun or key in notes.writes or key in notes.shared:
                continue
            self._begun.add(key)
            if self._manifest.is_frozen(self._manifest.path(key)):
                found[key] = self._hasher.of_frozen(key)
            elif stamp is None:
                found[key] = ""
            elif not is_among(key, made):
                self._hashing[key] = self._hasher.of_file(key, self._stamp_in_project(key, stamp))
        return found

    def _begin_patterns(self, left_out: set[str]) -> None:
        """Start to hash the folders that were listed, or read in numbers."""
        seen = self._seen
        if self._begun.issuperset(seen.notes.patterns) or self._lacks_a_file(left_out):
            return
        is_left_out = functools.partial(is_among, keys=left_out)
        for key in seen.notes.patterns:
            if key in self._begun:
                continue
            self._begun.add(key)
            if seen.own and seen.rules["is_as_frozen"] and not key.endswith(digests.CONTENTS):
                root = seen.own.root
            else:
                root = seen.code["root"]
            self._hashing[key] = self._hasher.of_pattern(root, key, is_left_out)

    def _lacks_a_file(self, made: set[str]) -> bool:
        """Whether a host's copy has lost the stand-in of a file that was not sent, so listings are wrong."""
        if not self._seen.code["home"]:
            return False
        lifted = host_copy.lifted(self._seen.code["root"])
        return any(
            not is_among(key, made) and not os.path.lexists(self._manifest.path(key)) for key in lifted
        )

    def _stamp_in_project(self, key: str, as_read: Stamp) -> Stamp:
        """The stamp of the project's file. A copy in an own folder has only its size and its modification time."""
        if not self._seen.own:
            return as_read
        return as_read._replace(changed=self._seen.unseen.at_start.get(key, as_read).changed)
