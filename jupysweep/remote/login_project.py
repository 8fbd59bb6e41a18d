"""A sweep's copy of the project behind a login node: what the laptop has sent, with what the cluster has itself."""

import glob
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jupysweep.project.digests import CONTENTS, differ, is_pattern, of_data, of_key
from jupysweep.spec.paths import is_among, way_to
from jupysweep.trial.node.project import host_copy
from jupysweep.trial.node.project.project_tree import Item
from jupysweep.trial.protocol import FileInfo
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.workplace import is_hidden

_MAX_COMPARED = 1000  # Names of one folder.


@dataclass(frozen=True)
class Sent:
    """What the laptop has sent. Paths are keys from the project's root."""

    files: dict[str, FileInfo]
    snapshot: str | None  # The manifest of the frozen project, in the sweep's folder.
    included: list[str]
    shared: list[str]


class ClusterProject:
    def __init__(self, workdir: Path, sent: Path, copy: Path, sweep: Path) -> None:
        self._workdir, self._sent, self._copy, self._sweep = workdir, sent, copy, sweep

    def _manifest(self, sent: Sent) -> Manifest:
        return Manifest(str(self._copy), sent.snapshot and str(self._sweep / sent.snapshot))

    def _data(self, sent: Sent) -> list[str]:
        """The files that were sent and are not frozen, and of which the user has not said which side counts."""
        manifest, decided = self._manifest(sent), [*sent.included, *sent.shared]
        return [
            key
            for key, entry in sent.files.items()
            if isinstance(entry, list) and not (is_hidden(key) or is_among(key, decided))
            if not manifest.is_frozen(manifest.path(key))
        ]

    def mixed_folders(self, sent: Sent) -> dict[str, dict[str, list[str]]]:
        """The folders without code in which each side has data that the other lacks, each with those paths."""
        with_code = {folder for key in sent.files if key.endswith(".py") for folder in way_to(key)}
        known = {each for key in sent.files for each in way_to(key)}
        only_here: dict[str, set[str]] = {}
        for key in self._data(sent):
            missing = [each for each in way_to(key) if not os.path.lexists(self._workdir / each)]
            if missing and (folder := os.path.dirname(missing[-1])) and folder not in with_code:
                only_here.setdefault(folder, set()).add(key if missing[-1] == key else f"{missing[-1]}/")
        found = {}
        for folder, names in only_here.items():
            paths = itertools.islice((self._workdir / folder).glob("[!.]*"), _MAX_COMPARED)
            keys = {f"{folder}/{path.name}": "/" if path.is_dir() else "" for path in paths}
            if only_there := [key + slash for key, slash in keys.items() if key not in known]:
                found[folder] = {"here": sorted(names), "there": sorted(only_there)}
        return found

    def refresh(self, sent: Sent, unsent: list[str]) -> None:
        """A file that the two sides have with different contents gets a stand-in, so that no trial reads either."""
        manifest, folders = self._manifest(sent), [str(self._sent), str(self._workdir)]
        files = {
            k: v for k, v in sent.files.items() if not isinstance(v, str) or os.path.exists(self._sent / k)
        }
        plan = host_copy.plan_for(folders[0], files, unsent, manifest, folders[1], sent.shared, sent.included)
        for key in (each for each in self._data(sent) if (self._workdir / each).is_file()):
            if differ(*(of_data(f"{folder}/{key}") for folder in folders)):
                plan[key] = Item("stand-in", host_copy.DISPUTED)
        host_copy.refresh(self._copy, plan, manifest, folders)

    def digests(self, keys: dict[str, str], is_made: Callable[[str], bool]) -> dict[str, str]:
        """The digests of the cluster's own data. Each key comes with the digest that it had. Empty means unknown."""
        found = {}
        in_use = {each for key in host_copy.taken_from(self._copy, str(self._sent)) for each in way_to(key)}
        for key, before in keys.items():
            pattern = key.removesuffix(CONTENTS) if is_pattern(before) else glob.escape(key)
            own, sent = (
                set(glob.iglob(pattern, root_dir=each, recursive=True))
                for each in (self._workdir, self._sent)
            )
            sent &= in_use  # Other sweeps, and earlier starts, have sent more.
            is_at_top = is_pattern(before) and "/" not in pattern  # The copy's own names differ there.
            if os.path.isabs(key) or (own and not sent and not is_at_top):
                found[key] = of_key(str(self._workdir), key, before, is_made)
            elif own - sent:  # Only a trial sees the two sides together.
                found[key] = ""
        return found
