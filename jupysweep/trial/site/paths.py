"""Where a path leads in a trial: to a frozen file, to the trial's own copy of an output, or where it says."""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import os
import re
import sys
import threading
from typing import Any

from . import evidence
from .data import DataFiles
from .frozen import Frozen
from .kinds import OPTIONAL, is_installed, shape
from .run_folders import DIR_VARIABLE

SETUP = ".project"
MAX_NOTED, MAX_NOTED_ALIKE = 2000, 50

_NOBODYS_RESULT = re.compile(
    r"^/(?:dev(?!/shm)|proc|sys)/|(?:^|/)(?:__pycache__/|\.git/|torchinductor_)|[./_-]lock$|^/.*/\.\w"
)


class NoTrialYet(BaseException):
    """A module uses an output as it is imported, so each trial must import it anew."""


def _pattern_sought() -> str:
    """What the trial's own code wants of the folder that is being listed; nothing if it is a library that lists it."""
    frame, pattern = sys._getframe(3), "*"
    while frame.f_back and re.match(
        rf"({__package__}|glob|os|pathlib)\b", frame.f_globals.get("__name__", "")
    ):
        own = frame.f_locals.get("pattern")
        pattern, frame = own if pattern == "*" and isinstance(own, str) else pattern, frame.f_back
    is_own = not is_installed(frame.f_code.co_filename) and "<frozen" not in frame.f_code.co_filename
    return os.path.basename(pattern) if is_own else ""


class Paths:
    """Its methods take a path as the trial gave it, and a `mode`.

    That is "read", "write", "change" (to append to it, or remove it), "make" (a folder or a link), "look" (at whether
    it is there) or "pass" (for what does not depend on a file's contents).
    """

    def __init__(self, address: str) -> None:
        with open(address + SETUP, "rb") as file:
            setup = json.load(file)
        self._address, self._cwd, self._since = address, setup["cwd"], setup["since"]
        self._ours = (address, setup["folder"] + "/")
        self.frozen = Frozen(setup["root"], setup["snapshot"], address)
        self._data = DataFiles(self.frozen, address)
        self._home, self._moves = setup.get("home"), setup.get("moves", [])
        self.is_copy = bool(self._home)
        self._missed: set[str] = set()
        self._outputs = set(map(self.frozen.path, setup["outputs"]))
        self._inside = tuple(each + "/" for each in self._outputs)
        self._named = tuple(self.frozen.path(each) + "/" for each in setup["outputs"][: setup["named"]])
        self._parents = set(map(os.path.dirname, self._outputs))
        self._noted: collections.Counter[str] = collections.Counter()
        self._last: dict[str, str] = {}
        self._thread = threading.local()
        self._real_folder = functools.lru_cache(4096)(os.path.realpath)

    def locate(self, given: Any, mode: str) -> tuple[Any, str | None]:
        """The path to use; and, if other trials see the same file, its real path."""
        result = self._unhooked(self._locate, given, mode)
        return (given, None) if result is None else (result[0] or given, result[1])

    def listing(self, given: Any, names: list[str]) -> list[str]:
        """A folder's names as the trial should see them."""
        result = None if isinstance(given, bytes) else self._unhooked(self._listing, given, names)
        return names if result is None else result

    def is_listed(self, given: Any) -> None:
        if self._home:  # A copy's folder may have fewer names than the user's own.
            self._unhooked(self._miss, given, _pattern_sought())
        else:
            self._unhooked(lambda path, _: self._data.listed.add(self._real_folder(path)), given, None)

    def may_differ(self, given: Any) -> bool:
        """Whether a folder's entries may not be those that the trial should see."""
        known = (self.frozen.folders, self.frozen.whole, self._parents)

        def differs(path: str, _: None) -> bool:
            folder = self._real_folder(path)
            is_copied = self.is_copy and f"{folder}/".startswith(f"{self.frozen.root}/")
            return is_copied or any(folder in each for each in known)

        return bool(self._unhooked(differs, given, None))

    def note(self, kind: str, path: str, digest: str = "") -> None:
        """Say that the trial "read" or "wrote" a file that others see. One older than the sweep is no trial's."""
        if kind == "read":
            try:
                if self._last.get(path) == kind or self.unhooked(os.stat, path).st_mtime < self._since:
                    return
            except OSError:
                return
        alike = shape(path)
        # Of a dataset or a series only the first are noted, so that they crowd out no other file.
        counted = {alike: MAX_NOTED_ALIKE, f"{kind} {os.path.splitext(path)[1]}": MAX_NOTED}
        is_few = all(self._noted[name] < most for name, most in counted.items())
        if path in self._last or is_few:
            self._noted.update(() if path in self._last else list(counted))
            self._last[path] = kind
            evidence.note_use(self._address, kind, self.frozen.key(path), digest)

    def has_written(self, path: str) -> bool:
        return self._last.get(path) == "wrote"

    def unhooked(self, work: Any, *args: Any) -> Any:
        """Call something that is to see the files as they are."""
        before, self._thread.is_busy = getattr(self._thread, "is_busy", False), True
        try:
            return work(*args)
        finally:
            self._thread.is_busy = before

    def _unhooked(self, work: Any, given: Any, more: Any) -> Any:
        if not isinstance(given, (str, bytes, os.PathLike)) or getattr(self._thread, "is_busy", False):
            return None
        path = os.fsdecode(given)
        if is_installed(path) or path.startswith(self._ours) or "\0" in path:
            return None
        try:
            path = os.path.join(os.getcwd(), path) if path and path[0] != "/" else path
        except OSError:
            return None
        return self.unhooked(work, path, more) if path else None

    def _locate(self, path: str, mode: str) -> tuple[str | None, str | None] | None:
        if moved := self._moved(os.path.normpath(path)) if self._moves or self._home else None:
            found = (
                None
                if moved.startswith(self._ours) or moved + "/" in self._ours
                else self._locate(moved, mode)
            )
            return (found[0] or moved, found[1]) if found else (moved, None)
        folder, name = os.path.split(path)
        real = os.path.normpath(os.path.join(self._real_folder(folder), name))
        for each in (os.path.normpath(path), real) if self._outputs else ():
            if each in self._outputs or each.startswith(self._inside):
                own = self._own(each, mode)
                if (
                    mode in ("read", "look")
                    and not f"{each}/".startswith(self._named)
                    and not os.path.exists(own)
                ):
                    return self._as_it_was(each) or own, None
                return own, None
        if real.startswith(self._ours):
            return None
        if mode in ("write", "change"):
            self.frozen.thaw(real)
            self._data.written(real)
        elif mode in ("read", "look") and (copy := self.frozen.locate(real, mode == "read")):
            return copy, None
        elif mode in ("read", "look") and self._home:
            self._miss(real if real.startswith(self.frozen.root + "/") else path, None)
        if mode == "read" and not self.frozen.has_noted(real):
            self._data.read(os.path.normpath(path) if ".." not in path else real, real)
        return (
            None
            if mode not in ("read", "write") or _NOBODYS_RESULT.search(self.frozen.key(real))
            else (None, real)
        )

    def _moved(self, path: str) -> str | None:
        """Where a path of the driver's machine leads here. What this host itself has under it stays."""
        for old, new in self._moves:
            if f"{path}/".startswith(f"{old}/") and old != new:
                return new + path[len(old) :]  # type: ignore[no-any-return]
        root = self.frozen.root
        if not self._home or not f"{path}/".startswith(f"{self._home}/") or f"{path}/".startswith(f"{root}/"):
            return None
        inner = ""
        for part in path[len(self._home) :].split("/")[1:]:
            inner += f"/{part}"
            if not (os.path.lexists(root + inner) or self.frozen.entry(root + inner)):
                if part.startswith(".") or os.path.lexists(self._home + inner):
                    return None
                break
        return root + path[len(self._home) :]

    def _miss(self, path: str, listing: str | None) -> None:
        """Note what this copy of the project lacks, and each folder listed, since the driver's may have more."""
        key, root = self.frozen.key(real := os.path.normpath(path)), self.frozen.root
        if key[0] == "/" and (path.startswith(root + "/") or real.startswith(os.path.dirname(root))):
            key = os.path.relpath(real, root)  # It climbs out of the copy.
        is_listed = listing is not None
        key += "/" * is_listed
        is_needed = key == "./" or not OPTIONAL.search(key.replace("../", ""))
        key += f"/{listing}" if listing else ""
        is_new = key[0] != "/" and key not in self._missed and len(self._missed) < MAX_NOTED
        if is_new and is_needed and (is_listed or not (os.path.exists(path) or self.frozen.entry(path))):
            self._missed.add(key)
            evidence.note_use(self._address, "missed", key, "")

    def _as_it_was(self, path: str) -> str | None:
        """Where nobody named an output, what was there before the sweep may be an input."""
        if isinstance(self.frozen.entry(path), list):
            return self.frozen.locate(path, False)
        return path if os.path.isfile(path) and os.path.getmtime(path) < self._since else None

    def _own(self, path: str, mode: str) -> str:
        if DIR_VARIABLE not in os.environ:
            raise NoTrialYet
        inner = path[len(self._cwd) :] if path.startswith(self._cwd + "/") else "/outside" + path
        own = os.environ[DIR_VARIABLE] + inner
        # A script may count on a folder that is there already.
        if mode in ("write", "change", "make") and (
            path in self._outputs or os.path.isdir(os.path.dirname(path))
        ):
            os.makedirs(os.path.dirname(own), exist_ok=True)
        elif path in self._outputs and os.path.isdir(path):
            with contextlib.suppress(FileExistsError):
                os.makedirs(own)
        return own

    def _listing(self, path: str, names: list[str]) -> list[str] | None:
        folder = self._real_folder(path)
        if folder in self._outputs or folder.startswith(self._inside):
            return None
        names = self.frozen.listing(folder, names)
        if folder in self._parents and DIR_VARIABLE in os.environ:
            own = {os.path.basename(each): each for each in self._outputs if os.path.dirname(each) == folder}
            there = [name for name, each in own.items() if os.path.lexists(self._own(each, "look"))]
            names = [name for name in names if name not in own] + there
        return names
