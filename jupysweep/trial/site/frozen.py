"""The frozen project, as a trial's processes see it: old bytes, under the live paths."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import zlib
from typing import Any

from . import evidence
from .borrowed import is_borrowed
from .kinds import CONFIGS, MAYBE_DATA, SETTINGS, settings_among

# In a manifest, a file that is not frozen is "left out", or "watched": live, but part of a version.
FOLDER, LEFT_OUT, WATCHED = "folder", "left out", "watched"
BEGAN_VARIABLE = "JUPYSWEEP_BEGAN"

_RESULT = re.compile(r"(?i)metric|result|score|eval|out|pred|log|model|stat|hist")
_CODE = (".py", *SETTINGS)
_MAX_WATCHED_BYTES = 1 << 20


class Manifest:
    """With no `file`, nothing is frozen."""

    def __init__(self, root: str, file: str | None) -> None:
        self.root, self._packs = root, os.path.dirname(file or "")
        data: Any = {"folders": {}, "whole": [], "modules": {}, "live": True}
        if file:
            with open(file, "rb") as stream:
                data = json.load(stream)
        self.folders: dict[str, dict[str, Any]] = {self.path(k): v for k, v in data["folders"].items()}
        self.whole = set(map(self.path, data["whole"]))
        self.modules = {name: self.path(key) for name, key in data["modules"].items()}
        self.live: bool = data["live"]

    def path(self, key: str) -> str:
        return os.path.normpath(os.path.join(self.root, key))

    def key(self, path: str) -> str:
        return path[len(self.root) + 1 :] if path.startswith(self.root + "/") else path

    def entry(self, path: str) -> Any:
        folder, name = os.path.split(path)
        return self.folders.get(folder, {}).get(name)

    def read(self, entry: list[Any]) -> bytes:
        _, pack, offset, size = entry
        with open(os.path.join(self._packs, pack), "rb") as file:
            file.seek(offset)
            data = file.read(size)
        if len(data) < size:
            raise EOFError(f"{file.name} is cut short")
        return data


class Frozen(Manifest):
    """Its paths are real ones. A file that is used gets a copy beside `address`, by which the runner hashes it."""

    def __init__(self, root: str, file: str | None, address: str) -> None:
        super().__init__(root, file)
        self._address = address
        self._noted: set[str] = set()
        self._own: set[str] = set()

    def locate(self, path: str, is_used: bool) -> str | None:
        """What stands in for a path, if anything does.

        Raises:
            FileNotFoundError: It was not there when the project was frozen.
        """
        entry = self.entry(path)
        if entry == FOLDER:
            return None if os.path.isdir(path) else self._empty_folder()
        if isinstance(entry, list) and not self._is_own(path):
            name = entry[0] + os.path.splitext(path)[1]  # A library may go by the suffix.
            copy = self._copy(name, lambda: self.read(entry), like=path)
            self._note(path, name, is_used)
            return copy
        if path.endswith(SETTINGS) and is_borrowed(path):  # The cluster's own, which counts as data.
            return None
        if self._is_hidden(path):
            self._note(path, "", path.endswith(SETTINGS))
            late = "It was not in the sweep's project when that was frozen" if os.path.exists(path) else ""
            raise FileNotFoundError(errno.ENOENT, late or os.strerror(errno.ENOENT), path)
        if is_used and path not in self._noted and self._is_watched(path, entry) and not self._is_own(path):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                data = file.read(_MAX_WATCHED_BYTES if path.endswith(CONFIGS) else -1)
                self._copy(name := f"{len(data)}-{zlib.crc32(data):x}", lambda: data)
                self._note(path, name, len(data) != _MAX_WATCHED_BYTES)
        return None

    def has_noted(self, path: str) -> bool:
        return path in self._noted

    def listing(self, folder: str, names: list[str]) -> list[str]:
        """What a folder that has these names now had then."""
        if folder not in self.folders and folder not in self.whole:
            return names
        kept = [name for name in names if not (name.endswith(_CODE) and self._is_hidden(f"{folder}/{name}"))]
        gone = self.folders.get(folder, {}).keys() - set(names)
        frozen = (name for name in gone if self.folders[folder][name] not in (LEFT_OUT, WATCHED))
        names = kept + sorted(name for name in frozen if not self._is_own(f"{folder}/{name}"))
        listed = settings_among([name for name in names if self.entry(f"{folder}/{name}")])
        if listed and folder != self.root and not any(name.endswith(".py") for name in names):
            self._copy(copy := f"{zlib.crc32(listed):x}", lambda: listed)
            self._note(f"{folder}/", copy, True)
        return names

    def thaw(self, path: str) -> None:
        """The trial changes this file, so its processes get the live one from now on."""
        if (
            path.endswith((".py", *CONFIGS))
            and path not in self._own
            and (self.live or self.key(path) != path or self.entry(path))
        ):
            self._own.add(path)
            if self.entry(path) or self.live or os.path.dirname(path) in self.whole:
                with open(self._marker(path), "w") as marker:
                    marker.write(os.environ.get(BEGAN_VARIABLE, ""))
                evidence.note_use(self._address, "changed", self.key(path), "")

    def _is_hidden(self, path: str) -> bool:
        folder, name = os.path.split(path)
        is_new = folder in self.whole and name.endswith(_CODE) and name[0] != "." and self.entry(path) is None
        return is_new and not self._is_own(path)

    def _is_watched(self, path: str, entry: Any) -> bool:
        if entry:
            return bool(entry == WATCHED or (path.endswith(".py") and entry == LEFT_OUT))
        key = self.key(path)
        if is_scratch(key):
            return False
        is_config = path.endswith(SETTINGS) or (path.endswith(".json") and "conf" in key)
        return path.endswith(".py") or (self.live and is_config and key != path)

    def _is_own(self, path: str) -> bool:
        """Whether this attempt has changed it. A library or a program may write a result where no hook sees it."""
        if path in self._own:
            return True
        with contextlib.suppress(OSError), open(self._marker(path)) as marker:
            if marker.read() == os.environ.get(BEGAN_VARIABLE):
                return True
        if (
            path.endswith(MAYBE_DATA)
            and _RESULT.search(name := os.path.basename(path))
            and "conf" not in name
        ):
            with contextlib.suppress(OSError):
                if is_new(os.path.realpath(path)):
                    self.thaw(path)
        return path in self._own

    def _marker(self, path: str) -> str:
        return f"{self._address}.thawed-{zlib.crc32(os.fsencode(path)):x}"

    def _copy(self, name: str, read: Any, like: str = "") -> str:
        path = f"{self._address}.{name}"
        if not os.path.exists(path):
            with open(f"{path}.{os.getpid()}", "wb") as file:
                file.write(read())
            os.chmod(file.name, 0o755 if os.access(like, os.X_OK) else 0o644)
            os.replace(file.name, path)
        return path

    def _empty_folder(self) -> str:
        os.makedirs(self._address + ".empty", exist_ok=True)
        return self._address + ".empty"

    def _note(self, path: str, copy: str, is_used: bool) -> None:
        if is_used and path not in self._noted:
            self._noted.add(path)
            evidence.note_use(self._address, "loaded", self.key(path), copy)


def is_scratch(key: str) -> bool:
    return "/." in f"/{key}" or key.startswith(("/tmp/", os.environ.get("TMPDIR", "/tmp") + "/"))


def is_new(path: str) -> bool:
    """Whether it has been made or changed since the attempt began. Unpacking a file gives it an old `mtime`."""
    return os.lstat(path).st_ctime > float(os.environ.get(BEGAN_VARIABLE, "inf")) - 0.01
