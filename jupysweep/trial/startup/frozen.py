"""The manifest of a frozen project: which files it has, and where their bytes are."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

# What a manifest has in place of a frozen file's hash, pack, offset and size.
FOLDER, LEFT_OUT = "folder", "left out"


class Manifest:
    """A frozen project's files, by their absolute paths under `root`. With no `file`, nothing is frozen.

    Attributes:
        whole: The folders in which every file of code and every config was seen.
        modules: The folder of each top module that comes from an editable install or an added path.
    """

    def __init__(self, root: str, file: str | None) -> None:
        self.root, self._packs = root, os.path.dirname(file or "")
        data: Any = {"folders": {}, "whole": [], "modules": {}, "live": True}
        self.frozen_at = 0  # In nanoseconds, by the disk's clock.
        if file:
            with open(file, "rb") as stream:
                data, self.frozen_at = json.load(stream), os.fstat(stream.fileno()).st_mtime_ns
        self.folders: dict[str, dict[str, Any]] = {self.path(k): v for k, v in data["folders"].items()}
        self.whole = set(map(self.path, data["whole"]))
        self.modules = {name: self.path(key) for name, key in data["modules"].items()}
        self.live: bool = data["live"]

    def path(self, key: str) -> str:
        return os.path.normpath(os.path.join(self.root, key))

    def key(self, path: str) -> str:
        return path[len(self.root) + 1 :] if path.startswith(self.root + "/") else path

    def entry(self, path: str) -> Any:
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name)

    def is_frozen(self, path: str) -> bool:
        return isinstance(self.entry(path), list)

    def files(self) -> Iterator[str]:
        for folder, entries in self.folders.items():
            yield from (f"{folder}/{name}" for name, entry in entries.items() if isinstance(entry, list))

    def read(self, path: str) -> bytes:
        _, pack, offset, size = self.entry(path)
        with open(os.path.join(self._packs, pack), "rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, offset)
        if len(data) < size:
            raise EOFError(f"{file.name} is cut short")
        return data

    def is_edited(self, path: str) -> bool:
        """Whether the live file differs from the frozen one, or is gone."""
        try:
            with open(path, "rb", buffering=0) as file:
                live = file.read(self.entry(path)[3] + 1)
        except OSError:
            return True
        return live != self.read(path)
