"""Note the data files that a trial reads. The runner hashes them, and they become part of its version."""

from __future__ import annotations

import collections
import contextlib
import os

from . import evidence
from .borrowed import is_borrowed
from .frozen import Manifest, is_new, is_scratch
from .kinds import DATA, MAYBE_DATA, SETTINGS

MAX_DATA, MAX_ALIKE = 16, 8  # For each attempt; and in one folder, with one suffix.
_MIN_TEXT_BYTES = 4096


def is_flag(path: str) -> bool:
    """A short JSON or text file is more likely a token or a flag than data."""
    return path.endswith(MAYBE_DATA) and os.path.getsize(path) < _MIN_TEXT_BYTES


class DataFiles:
    """Each goes by the name that the trial used, since a link on the way may come to lead elsewhere."""

    def __init__(self, manifest: Manifest, address: str) -> None:
        self._manifest, self._address = manifest, address
        self._keys: dict[str, str] = {}  # By real path. `folder/*.suffix` stands for the names there.
        self._counts: collections.Counter[str] = collections.Counter()
        self.listed: set[str] = set()  # Real folders.

    def read(self, path: str, real: str) -> None:
        is_data = real.endswith(DATA) or (real.endswith(SETTINGS) and is_borrowed(real))
        if not is_data or real in self._keys or len(self._keys) >= MAX_DATA:
            return
        root, alike = self._manifest.root, _alike(real)
        path = path if path.startswith(root + "/") else real
        key = self._manifest.key(path)
        if self._counts[alike] == MAX_ALIKE or is_scratch(key) or "cache" in key.lower():
            return
        with contextlib.suppress(OSError):
            if is_flag(real) or self._may_be_own(path):
                return
            self._counts[alike] += 1
            self._note(real, key)
            folder = os.path.dirname(real)
            if folder in self.listed - {root, os.getcwd()} and alike not in self._keys and not is_new(folder):
                self._note(alike, _alike(key))

    def written(self, real: str) -> None:
        for each in {real, _alike(real)} & self._keys.keys():
            evidence.note_use(self._address, "changed", self._keys[each], "")

    def _may_be_own(self, path: str) -> bool:
        """What is newer than the attempt may be the work of a library or a program that no hook sees."""
        way = [path]
        while (folder := os.path.dirname(way[-1])).startswith(self._manifest.root + "/"):
            way.append(folder)
        return any(map(is_new, [os.path.realpath(path), *filter(_is_users_link, way)]))

    def _note(self, real: str, key: str) -> None:
        self._keys[real] = key
        evidence.note_use(self._address, "data", key, "")


def _is_users_link(path: str) -> bool:
    return os.path.islink(path) and not is_borrowed(path)


def _alike(path: str) -> str:
    return os.path.join(os.path.dirname(path), "*" + os.path.splitext(path)[1])
