"""A sweep's folder on disk: making it, finding it, and how a file appears there."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupysweep.disk import patient
from jupysweep.errors import BadInput, SweepError, brief
from jupysweep.permissions import make_private
from jupysweep.record import layout
from jupysweep.spec.values import path_text

if TYPE_CHECKING:
    from jupysweep.remote.mirror import Mirror

FORMAT = 3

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
    return os.path.isfile(path / _MARKER) or any(
        os.path.isfile(path / "ledger" / n) for n in ("0.json", "1.json")
    )


def sweeps_in(root: Path) -> list[Path]:
    """The sweeps' folders in a root, in natural order: `run-2` comes before `run-10`."""

    def key(path: Path) -> list[Any]:
        return [
            int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path.name.casefold()))
        ]

    return sorted(filter(is_sweep, root.glob("*/")), key=key)


def hide_from_git(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n")


def publish(path: str | Path, data: bytes, private: bool = False) -> bool:
    """Create a file, whole and on disk, unless it exists. Of any number of racing hosts, one gets True."""
    draft = _draft(os.path.dirname(path), data, private)
    try:
        return _link(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


@patient
def _draft(folder: str, data: bytes, private: bool) -> str:
    path = os.path.join(folder, f".{secrets.token_hex(8)}")
    try:
        with open(path, "xb") as file:
            if private:
                make_private(file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return path


@patient
def _link(draft: str, path: str | Path) -> bool:
    try:
        os.link(draft, path)
    except FileExistsError:
        # A link whose reply was lost is repeated, and the first one's success then shows as a clash.
        return os.stat(draft).st_ino == os.stat(path).st_ino
    return True


@patient
def _make_parts(path: Path) -> None:
    there = os.listdir(path) if path.is_dir() else []
    for part in _PARTS:
        if part in there:
            continue
        (path / part).mkdir(parents=True, exist_ok=True)
        if part in _PRIVATE:
            make_private(path / part)
    hide_from_git(path)


class Folder:
    """A sweep's folder, and the paths in it.

    Attributes:
        mirror: Set if the sweep lives on a cluster, and this is a copy.
        project: In the folder on that cluster, the root of the project's copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            marker = json.loads(patient((path / _MARKER).read_bytes)())
            version, self.id = marker["format"], str(marker["id"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise SweepError(
                f"{path / _MARKER} is {'missing' if isinstance(error, OSError) else 'damaged'}. Restore it; or write "
                f'{{"format": {FORMAT}, "id": "new"}} there, which changes only the trials\' run ids.'
            ) from None
        if version not in range(1, FORMAT + 1):
            raise SweepError(
                f"{path} has format {version}, and this jupysweep reads up to {FORMAT}. Upgrade jupysweep."
            )
        self._format, self._is_ready = version, False
        self.project: str | None = marker.get("project")
        self.mirror: Mirror | None = None
        self.ledger, self.drivers, self.code = path / "ledger", path / "drivers", path / "code"
        self.jobs, self.hosts = path / "jobs", path / "hosts"
        self.damage: dict[str, str] = {}  # What to say of each driver's log that has lost facts.
        self._skew_s, self._clock_read_at = 0.0, -math.inf

    @classmethod
    def create(cls, path: Path) -> Folder:
        """Make a sweep's folder, or open the one that is there."""
        try:
            if path.exists() and not is_sweep(path):
                ours = (*_PARTS, _MARKER)
                if any(name not in ours and not name.startswith(".") for name in os.listdir(path)):
                    raise BadInput(f"{path} holds other files and is not a sweep. Choose another name.")
            _make_parts(path)
            if not is_sweep(path):
                publish(path / _MARKER, json.dumps({"format": FORMAT, "id": secrets.token_hex(4)}).encode())
        except OSError as error:
            raise BadInput(f"cannot create {path}: {error.strerror}. Choose another root=.") from None
        return cls(path)

    @property
    def name(self) -> str:
        return self.path.name

    def find_mirror(self) -> Mirror | None:
        """The folder's mirror, if it has one by now. Another process may have sent the sweep away."""
        if self.mirror is None and os.path.exists(f"{self.path}/{layout.MIRROR}"):
            from jupysweep.remote.mirror import Mirror

            self.mirror = Mirror.of(self.path)
        return self.mirror

    def refuse_mirror(self) -> None:
        if mirror := self.find_mirror():
            raise BadInput(
                f"sweep {self.name!r} lives on {mirror.place.login}, in {mirror.there['path']}, and this is a copy. "
                "Start it with no place; again() makes a new sweep that can run anywhere."
            )

    def fetch(self, relative: str, stamp: object = None) -> Path:
        """The path of a part of the folder, which a mirror first brings here. See `Mirror.fetch`."""
        if self.mirror:
            self.mirror.fetch(relative, stamp)
        return self.path / relative

    def relative(self, path: Path) -> str:
        return str(path)[len(str(self.path)) + 1 :]

    def prepare(self) -> None:
        """Make the folder ready for writing: restore empty folders that a copy dropped, and upgrade the marker."""
        if not self._is_ready:
            _make_parts(self.path)
            for part in _PRIVATE:
                make_private(self.path / part)
            self._is_ready = True
        if self._format < FORMAT:
            draft = self.path / f".{secrets.token_hex(8)}"
            publish(draft, json.dumps({"format": FORMAT, "id": self.id}).encode())
            draft.replace(self.path / _MARKER)
            self._format = FORMAT

    def keep_code(self, files: dict[str, bytes]) -> None:
        """Store files in the code folder. A file that is there already is kept, unless it has been cut short."""
        self.prepare()
        for name, data in files.items():
            if "/" in name:
                raise SweepError(f"the sweep's record names {brief(name)}, which is outside its folder.")
            with contextlib.suppress(FileNotFoundError):
                if (self.code / name).stat().st_size >= len(data):
                    continue
                (self.code / name).unlink()
            publish(self.code / name, data, private=True)

    def load_code(self, name: str) -> Any:
        from jupysweep.project.pickles import load_code

        with (self.code / name).open("rb") as file:
            return json.load(file) if name.endswith(".json") else load_code(file)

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
        if time.monotonic() > self._clock_read_at + 300:
            clock, began = self.drivers / ".clock", time.monotonic()
            with contextlib.suppress(OSError):  # A reader with no right to write has only its own clock.
                clock.touch()
                skew_s = clock.stat().st_mtime - time.time()
                if time.monotonic() < began + 1:
                    self._skew_s, self._clock_read_at = skew_s, began
        return time.time() + self._skew_s

    @patient
    def age_s(self, path: Path) -> float | None:
        """Seconds since a file here was last written; None if there is none."""
        now = self.now()  # First, so that a stall in between makes it seem younger.
        try:
            # On NFS only opening a file refreshes its cached times.
            with contextlib.suppress(PermissionError):
                os.close(os.open(path, os.O_RDONLY))
            return max(0.0, now - path.stat().st_mtime)
        except FileNotFoundError:
            return None

    def silent_s(self, number: int, attempt: int) -> float:
        """Seconds since a running attempt last reported or printed."""
        if self.mirror:
            return float(self.mirror.standing["silences"].get(str(number), 0))
        age_s = self.age_s(self.output(number, attempt))
        return (self.age_s(self.trial_dir(number)) or 0) if age_s is None else age_s
