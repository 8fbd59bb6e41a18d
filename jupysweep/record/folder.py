"""A sweep's folder on disk: making it, finding it, and how a file appears there."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import time
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, SweepError, brief
from jupysweep.permissions import make_private
from jupysweep.record import layout
from jupysweep.spec.values import path_text

FORMAT = 2

_MARKER = "sweep.json"
_PARTS = ("ledger", "drivers", "code", "trials", "output", "checkpoints", "jobs")
_PRIVATE = ("code", "jobs")  # Pickles hold globals, and a job's log may echo its prologue.


def default_root(root: str | os.PathLike[str] | None = None) -> Path:
    given = None if root is None else path_text(root, "root")
    return Path(os.path.abspath(os.path.expanduser(given or os.environ.get("JUPYSWEEP_HOME") or "sweeps")))


def check_name(name: Any) -> str:
    if (
        not isinstance(name, str)
        or not name.strip(". ")
        or not name.isprintable()
        or len(name.encode()) > 200
    ):
        raise BadInput(f"a sweep's name must be printable text of at most 200 bytes, not {brief(name)}.")
    if "/" in name or "\\" in name:
        raise BadInput(f"the name {name!r} has a path separator. Give the folder as root=, and a plain name.")
    return name


def is_sweep(path: Path) -> bool:
    return (path / _MARKER).is_file()


def sweeps_in(root: Path) -> list[Path]:
    return sorted(marker.parent for marker in root.glob(f"*/{_MARKER}"))


def hide_from_git(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")


def publish(path: str | Path, data: bytes, private: bool = False) -> bool:
    """Create a file, whole and on disk, unless it exists. Of any number of racing hosts, one gets True."""
    draft = os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}")
    try:
        with open(draft, "wb") as file:
            if private:
                make_private(file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except FileExistsError:
            # NFS repeats a link whose reply was lost, and then reports the first one's success as a clash.
            return os.stat(draft).st_nlink == 2
        return True
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            marker = json.loads((path / _MARKER).read_bytes())
            version, self.id = marker["format"], str(marker["id"])
        except (ValueError, KeyError, TypeError) as error:
            raise SweepError(f"{path / _MARKER} is not a sweep's marker ({error!r}). Restore it.") from None
        if version not in range(1, FORMAT + 1):
            raise SweepError(
                f"{path} has format {version}, and this jupysweep reads up to {FORMAT}. Upgrade jupysweep."
            )
        self._format = version
        self.ledger, self.drivers, self.code = path / "ledger", path / "drivers", path / "code"
        self.jobs = path / "jobs"

    @classmethod
    def create(cls, path: Path) -> Folder:
        """Make a sweep's folder, or open the one that is there."""
        try:
            if path.exists() and not is_sweep(path):
                ours = (*_PARTS, _MARKER)
                if any(name not in ours and not name.startswith(".") for name in os.listdir(path)):
                    raise BadInput(f"{path} holds other files and is not a sweep. Choose another name.")
            for part in _PARTS:
                (path / part).mkdir(parents=True, exist_ok=True)
            for part in _PRIVATE:
                make_private(path / part)
            hide_from_git(path)
            if not is_sweep(path):
                publish(path / _MARKER, json.dumps({"format": FORMAT, "id": secrets.token_hex(4)}).encode())
        except OSError as error:
            raise BadInput(f"cannot create {path}: {error.strerror}. Choose another root=.") from None
        return cls(path)

    @property
    def name(self) -> str:
        return self.path.name

    def relative(self, path: Path) -> str:
        return str(path)[len(str(self.path)) + 1 :]

    def upgrade(self) -> None:
        """Call this before writing. What format 1 holds means the same in format 2, so only the marker changes."""
        if self._format < FORMAT:
            draft = self.path / f".{secrets.token_hex(8)}"
            publish(draft, json.dumps({"format": FORMAT, "id": self.id}).encode())
            draft.replace(self.path / _MARKER)
            self._format = FORMAT

    def keep_code(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            if not (self.code / name).exists():
                publish(self.code / name, data, private=True)

    def run_id(self, number: int) -> str:
        return layout.run_id(self.id, number)

    def trial_dir(self, number: int) -> Path:
        return self.path / layout.trial_dir(number)

    def checkpoints(self, number: int) -> Path:
        return self.path / layout.checkpoints(number)

    def output(self, number: int, attempt: int, rank: int = 0) -> Path:
        return self.path / layout.output(number, attempt, rank)

    def facts(self, driver: str) -> Path:
        """A driver's log. Its modification time is the driver's heartbeat."""
        return self.path / layout.facts(driver)

    def driver_output(self, driver: str) -> Path:
        return self.drivers / f"{driver}.log"

    def now(self) -> float:
        """The time by the clock that stamps this folder's files, which need not be this host's."""
        clock = self.drivers / ".clock"
        try:
            clock.touch()
            return clock.stat().st_mtime
        except OSError:  # A reader with no right to write has only its own clock.
            return time.time()

    def age_s(self, path: Path) -> float | None:
        """Seconds since a file here was last written; None if there is none."""
        try:
            with path.open("rb") as file:  # On NFS only opening a file refreshes its cached times.
                written = os.fstat(file.fileno()).st_mtime
        except FileNotFoundError:
            return None
        return max(0.0, self.now() - written)
