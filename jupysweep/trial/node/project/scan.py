"""Find what changes in a project's small folders, from sizes and times. That catches C libraries and shell commands."""

import contextlib
import itertools
import os
import threading
import time
import zlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jupysweep.project.digests import open_unnoticed

MAX_IN_TREE = 200  # A folder with more entries than this, at any depth, is large.
MAX_IN_FOLDER = 1000  # So is one that has frozen files, if it has more entries than this of its own.
MAX_IN_ALL = 5000
SHARE_OF_TIME = 0.01

_FIRST_SCANS = 24  # These are made whatever they cost: the first trials show what the program does.
_WINDOW, _MAX_MARKS = 256, 10_000

Folders = dict[str, list[os.DirEntry[str]]]


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int  # Unpacking a file, or linking it, changes this time and not the other.
    inode: int
    accessed: int = 0

    @classmethod
    def of(cls, about: os.stat_result) -> "Stamp":
        return cls(about.st_size, about.st_mtime_ns, about.st_ctime_ns, about.st_ino, about.st_atime_ns)

    def is_like(self, other: "Stamp | None") -> bool:
        return other is not None and self[:4] == other[:4]


def stamp_of(path: str) -> Stamp | None:
    try:
        return Stamp.of(os.stat(path))
    except OSError:
        return None


def entries_of(folder: str, limit: int | None) -> list[os.DirEntry[str]] | None:
    """A folder's entries, or None if it has more than `limit` or cannot be listed."""
    try:
        with os.scandir(folder) as found:
            entries = list(itertools.islice(found, None if limit is None else limit + 1))
    except OSError:
        return None
    return entries if limit is None or len(entries) <= limit else None


def small_folders(
    root: str, with_code: Collection[str], needed: Collection[str], sweep: str, follows_links: bool
) -> tuple[Folders, list[str]]:
    """The project's small folders with their entries, and the large folders that lie directly in those.

    Args:
        with_code: Folders that are judged by their own entries alone.
        needed: Folders that are listed whatever their size.
        sweep: The sweep's folder. The folder of sweeps around it is never entered.
    """
    found: Folders = {}
    large: list[str] = []
    pending, count = [root], 0
    while pending:
        folder = pending.pop()
        is_needed = folder == root or folder in needed
        entries = entries_of(folder, None if is_needed else MAX_IN_FOLDER)
        if entries is None and not is_needed:
            large.append(folder)
            continue
        found[folder] = entries or []
        for entry in found[folder]:
            if entry.path in needed or (entry.path in with_code and not entry.is_symlink()):
                pending.append(entry.path)
            elif _may_enter(entry, follows_links) and entry.path not in (sweep, os.path.dirname(sweep)):
                tree = _tree(entry.path, sweep) if count < MAX_IN_ALL else None
                if tree is None:
                    large.append(entry.path)
                else:
                    found |= tree
                    count += sum(map(len, tree.values()))
    return found, large


def _may_enter(entry: os.DirEntry[str], follows_links: bool) -> bool:
    return (
        entry.name[0] != "." and entry.name != "__pycache__" and entry.is_dir(follow_symlinks=follows_links)
    )


def _tree(top: str, sweep: str) -> Folders | None:
    found: Folders = {}
    pending, room = [top], MAX_IN_TREE
    while pending:
        folder = pending.pop()
        entries = entries_of(folder, room)
        if entries is None:
            return None
        found[folder], room = entries, room - len(entries)
        inner = (each.path for each in entries if _may_enter(each, False))
        pending += (each for each in inner if each not in (sweep, os.path.dirname(sweep)))
    return found


class Scanner:
    """A node's view of one project. Its slots share it, and so share the time that it may take."""

    def __init__(self, root: str, with_code: Collection[str], sweep: str) -> None:
        self._root, self._with_code, self._sweep = root, with_code, sweep
        self._lock = threading.Lock()
        self._stamps: dict[str, Stamp] = {}
        self._count = 0
        self._scanned_at = self._due_at = 0.0

    def scan(self, is_needed: bool = False, fresh_s: float = 0) -> tuple[dict[str, Stamp], bool]:
        """The files' stamps by key, and whether those are from now. A scan of the last `fresh_s` will do."""
        with self._lock:
            began = time.monotonic()
            if self._count > _FIRST_SCANS and not is_needed and began < self._due_at:
                return self._stamps, False
            if began - self._scanned_at < fresh_s:
                return self._stamps, True
            self._stamps, self._count = self._read(), self._count + 1
            self._scanned_at = time.monotonic()
            self._due_at = began + (self._scanned_at - began) / SHARE_OF_TIME
            return self._stamps, True

    def _read(self) -> dict[str, Stamp]:
        folders, large = small_folders(self._root, self._with_code, (), self._sweep, follows_links=True)
        # A model may be saved beside a data set's own folders.
        tops = (entries_of(each, MAX_IN_TREE) or [] for each in large[:50])
        stamps, start = {}, len(self._root) + 1
        for entry in itertools.chain(*folders.values(), *tops):
            if entry.name[0] != "." and not entry.is_dir(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    stamps[entry.path[start:]] = Stamp.of(entry.stat(follow_symlinks=not entry.is_dir()))
        return stamps


class Growth:
    """Tells a file that was appended to from one that was replaced, by the ends of what it held before."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._marks: dict[tuple[str, int], int | None] = {}  # By a file's key, and when it changed.

    def remember(self, stamps: Iterable[tuple[str, Stamp]]) -> None:
        if len(self._marks) > _MAX_MARKS:
            self._marks = {}
        for key, stamp in stamps:
            if (key, stamp.changed) not in self._marks:
                self._marks[key, stamp.changed] = self._ends(key, stamp.size)

    def has_only_grown(self, key: str, now: Stamp, before: Stamp | None) -> bool:
        if before is None or now.inode != before.inode or now.size <= before.size:
            return False
        ends = self._marks.get((key, before.changed))
        return before.size == 0 or (ends is not None and self._ends(key, before.size) == ends)

    def _ends(self, key: str, size: int) -> int | None:
        try:
            with open(open_unnoticed(os.path.join(self._root, key)), "rb", buffering=0) as file:
                count = min(size, _WINDOW)
                return zlib.crc32(b"".join(os.pread(file.fileno(), count, at) for at in (0, size - count)))
        except OSError:
            return None
