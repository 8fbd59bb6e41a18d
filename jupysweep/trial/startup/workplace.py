"""Where a trial's process works, and the name in the record, or key, of each path that it uses.

A key is a path from the project's root. It begins with ".." if the trial climbed out of the project, and is absolute
if the trial named a place outside it.
"""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

from .frozen import Manifest
from .installed import installed_folders

SETUP = ".project"  # The suffix of the file, beside a runner's socket, that describes the project.
OWN_VARIABLE = "JUPYSWEEP_OWN_ROOT"  # Where the project's root is in a trial's own folder. Else it is empty.
LEVELS = 2  # A trial's own folder also mirrors so many of the folders above the project.

SYSTEM = (
    *("/proc/", "/sys/", "/etc/", "/run/", "/bin/", "/lib/", "/lib64/", "/var/lib/"),
    *(
        f"/usr/{local}{name}/"
        for local in ("", "local/")
        for name in ("bin", "include", "lib", "lib64", "share")
    ),
)


class Location(NamedTuple):
    key: str
    path: str  # Absolute, as the trial reaches it.
    is_in_own: bool  # Whether that path is in the trial's own folder. It may still lead through a link.


class Workplace:
    """The project as one process sees it, and the trial's own folder if it has one.

    Attributes:
        home: The root on the user's machine, if `root` is a host's copy of the project.
        own_root: Empty while the trial runs in the project.
        ignored: The folders of the system, of the environment and of jupysweep itself.
    """

    def __init__(self, address: str) -> None:
        with open(address + SETUP, "rb") as file:
            setup = json.load(file)
        self.address, self.root, self.folder = address, setup["root"], setup["folder"]
        self.home: str | None = setup["home"]
        self.shared: list[str] = setup["shared"]
        self.manifest = Manifest(self.root, setup["snapshot"])
        others = (*SYSTEM, *installed_folders(), *(f"{each}/" for each in (sys.prefix, sys.base_prefix)))
        self.ignored = (
            os.path.dirname(address),
            *(each for each in others if each != "/usr/" and not f"{self.root}/".startswith(each)),
        )
        self._folders = tuple(f"{each}/" for each in setup["folders"])  # All names of the sweep's folder.
        self.own_root = self.own_top = ""
        self.enter()

    def enter(self) -> None:
        """Take up the folder that the environment names."""
        self.own_root = os.environ.get(OWN_VARIABLE, "")
        self.own_top = self.own_root and os.path.normpath(self.own_root + "/.." * LEVELS)
        sys.path[:] = [self.in_own(each) if isinstance(each, str) else each for each in sys.path]

    def in_own(self, path: str) -> str:
        """The counterpart of one of the project's paths in the trial's own folder, if it has one."""
        is_inside = f"{path}/".startswith(f"{self.root}/") and not path.startswith(
            self.ignored + self._folders
        )
        return self.own_root + path[len(self.root) :] if self.own_root and is_inside else path

    def is_shared(self, key: str) -> bool:
        return any(key == each or key.startswith(f"{each}/") for each in self.shared)

    def is_output(self, key: str) -> bool:
        """Whether a key is an output. Call it only in a trial's own folder, which has the list beside it."""
        with open(f"{self.own_top}.json", "rb") as file:
            outputs = json.load(file)["outputs"]
        return any(key == each or key.startswith(f"{each}/") for each in outputs)

    def locate(self, given: str) -> Location | None:
        """The place of a path, or None if it is the system's, the environment's or the sweep's own."""
        is_absolute = given.startswith("/")
        path = given if is_absolute else f"{os.getcwd()}/{given}"
        if "/../" in given.lstrip("./") and not self.own_root:  # It may climb out of a link.
            path = f"{os.path.realpath(os.path.dirname(path))}/{os.path.basename(path)}"
        path = os.path.normpath(path)
        if self.own_top and f"{path}/".startswith(f"{self.own_top}/"):
            return Location(os.path.relpath(path, self.own_root), path, True)
        if not f"{path}/".startswith(f"{self.root}/"):
            real = f"{os.path.realpath(os.path.dirname(path))}/{os.path.basename(path)}"
            path = real if real.startswith((f"{self.root}/", *self._folders, *self.ignored)) else path
        if f"{path}/".startswith(self.ignored + self._folders):
            return None
        if path.startswith("/dev/") and not path.startswith("/dev/shm/"):
            return None
        key = os.path.relpath(path, self.root)
        if key.startswith("..") and (
            is_absolute or key.startswith("../" * (LEVELS + 1)) or not self._is_in_root()
        ):
            key = path
        return Location(key, path, False)

    def climbs_too_far(self, given: str) -> bool:
        """Whether a relative path leads above all that the trial's own folder mirrors."""
        if not (self.own_top and given.startswith("../") and os.getcwd().startswith(self.own_top)):
            return False
        return not f"{os.path.abspath(given)}/".startswith(f"{self.own_top}/")

    def _is_in_root(self) -> bool:
        return f"{os.getcwd()}/".startswith(f"{self.root}/")


def is_hidden(key: str) -> bool:
    return any(part == "__pycache__" or (part[:1] == "." and part.strip(".")) for part in key.split("/"))


def is_temporary(key: str) -> bool:
    return f"{key}/".startswith(("/tmp/", "/dev/shm/", os.environ.get("TMPDIR", "/tmp").rstrip("/") + "/"))
