"""Note the files that a trial's process reads, and the folders that it lists."""

from __future__ import annotations

import collections
import contextlib
import fnmatch
import importlib.util
import os
import re
import sys
from typing import Any

from . import event_files, links
from .workplace import Location, Workplace

# Past so many files of one kind in a folder, or so many folders in a folder, one pattern stands for them all.
MANY = 32
_MAX_SEEN = 20_000


class Reads:
    """The files and folders that one process has read, so that each is noted once.

    Attributes:
        seen: Paths, as the trial gave them, that need no further note.
        covered: Folders, as the trial gave them, each with the suffix of the files that a pattern covers there.
        configs: Frozen files that it has read, each with how it stood then. Any later read may meet an edit.
        loaded: Frozen Python files that it has run. Reading their text afterwards changes nothing.
    """

    def __init__(self, workplace: Workplace) -> None:
        self._workplace = workplace
        self.seen: set[Any] = set()
        self.covered: dict[str, str] = {}
        self.configs: dict[Any, tuple[int, int]] = {}
        self.loaded: set[str] = set()
        self._groups: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        self._last_pattern = ""
        self._is_named = False

    def forget(self) -> None:
        """Relative paths mean something else now, or a new trial begins."""
        self.seen.clear()
        self.covered.clear()
        self.configs.clear()

    def file(self, given: str) -> None:
        if len(self.seen) > _MAX_SEEN:
            self.seen.clear()
        self.seen.add(given)
        place = self._locate(_source_of(given))
        if place is None:
            return
        try:
            about = os.stat(place.path)
        except OSError:
            about = None
        manifest = self._workplace.manifest
        is_frozen = manifest.is_frozen(manifest.path(place.key))
        if is_frozen and not place.is_in_own:
            self._frozen(given, place, about)
        elif about is None:
            self.seen.remove(given)
            self._note_once("absent", place)
        elif links.is_stand_in(about):
            self._note("unsent", place, None)
        elif not is_frozen and self._is_among_many("read many", place):
            self.seen.remove(given)
            self.covered[given.rpartition("/")[0]] = os.path.splitext(given)[1]
        else:
            self._note("read", place, [about.st_size, about.st_mtime_ns, about.st_ctime_ns, about.st_ino])

    def named(self, given: str) -> None:
        """Note a file that a command line names. The trial's own read of it, later, is noted too."""
        self._is_named = True
        try:
            self.file(given)
        finally:
            self._is_named = False
            self.seen.discard(given)
            self.configs.pop(given, None)

    def folder(self, given: str, caller: Any) -> None:
        """Note a listing that the frame `caller` asked for."""
        module = caller.f_globals.get("__name__", "").partition(".")[0]
        if module in ("importlib", "_frozen_importlib_external") or (place := self._locate(given)) is None:
            return
        is_library = caller.f_code.co_filename.startswith(self._workplace.ignored)
        is_standard = module in ("os", "glob", "pathlib", "shutil")
        if is_library and not is_standard and place.path in map(os.path.abspath, sys.path):
            return  # It looks for plugins or for packages' versions.
        is_matching = module in ("glob", "pathlib") and caller.f_code.co_name not in ("iterdir", "walk")
        if not (is_matching and self._last_pattern):
            every = Location(os.path.normpath(f"{place.key}/*"), f"{place.path}/*", place.is_in_own)
            if not self._is_among_many("listed", every):
                self._note_once("listed", every)

    def pattern(self, given: str) -> None:
        """Note a glob, in place of the listings that it makes."""
        self._last_pattern = given
        if place := self._locate(given):
            self._note_once("listed", place)
            top = os.path.dirname(re.split(r"[*?[]", place.path)[0])
            if not os.path.exists(top):
                self._note_once(
                    "absent", place._replace(key=os.path.dirname(re.split(r"[*?[]", place.key)[0]))
                )

    def _locate(self, given: str) -> Location | None:
        workplace = self._workplace
        if workplace.climbs_too_far(given):
            event_files.note_use(workplace.address, "climbed", given, None)
        place = workplace.locate(given)
        if place and place.is_in_own and place.key.startswith("../"):
            _link_neighbour(workplace, place.key)
        return place

    def _frozen(self, given: str, place: Location, about: os.stat_result | None) -> None:
        if place.path in self.loaded:
            return
        self.seen.remove(given)
        self.configs[given] = (about.st_size, about.st_mtime_ns) if about else (-1, -1)
        self._note("edited" if self._workplace.manifest.is_edited(place.path) else "frozen", place, None)

    def _is_among_many(self, kind: str, place: Location) -> bool:
        """Count a file with those like it. The first time that they are many, note the pattern that covers them."""
        parts, suffix = place.key.split("/"), os.path.splitext(place.key)[1]
        if suffix == ".py":
            return False
        for depth in range(min(3, len(parts)), 0, -1):
            pattern = "/".join([*parts[:-depth], *["*"] * (depth - 1), "*" + suffix])
            group = self._groups[kind, pattern]
            if len(group) < MANY and parts[-depth] not in ("", "..", "*"):
                group.add(parts[-depth])
            if len(group) == MANY and fnmatch.fnmatch(parts[-1], "*" + suffix):
                self._note_once(kind, place._replace(key=pattern))
                return True
        return False

    def _note_once(self, kind: str, place: Location) -> None:
        if (kind, place.key) not in self.seen:
            self.seen.add((kind, place.key))
            self._note(kind, place, None)

    def _note(self, kind: str, place: Location, stamp: list[int] | None) -> None:
        detail = {"stamp": stamp, "own": place.is_in_own, "named": self._is_named}
        event_files.note_use(self._workplace.address, kind, place.key, detail)


def _source_of(path: str) -> str:
    """Python reads a module's cached bytecode in place of its source."""
    if path.endswith(".pyc"):
        with contextlib.suppress(ValueError):
            return importlib.util.source_from_cache(path)
    return path


def _link_neighbour(workplace: Workplace, key: str) -> None:
    """A folder above the project that has very many entries gets each link only when the trial needs it."""
    parts = key.split("/")
    first = "/".join(parts[: parts.count("..") + 1])
    source, path = workplace.manifest.path(first), os.path.normpath(f"{workplace.own_root}/{first}")
    if os.path.isdir(source) and not os.path.lexists(path):
        with contextlib.suppress(OSError):
            links.link(*os.path.split(source), path)
