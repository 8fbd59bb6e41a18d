"""A trial's files on its node. An order names them by paths relative to the sweep's folder."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from jupysweep.disk import patient, written_to
from jupysweep.spec.values import Json
from jupysweep.trial.node.project.own_folder import OwnFolder
from jupysweep.trial.process.checkpoints import measure
from jupysweep.trial.protocol import Code, Order, ToDriver

MEDIA = "jupysweep-media"  # In a trial's folder: a folder for each name, with a file for each step.
MADE_NOTE = "made"  # A trial's note of where the files of its own folder are kept. See `OwnFolder.names`.


class Interrupted(Exception):
    """The driver ended the attempt, or went away, while the runner waited for it."""


def code_files(order: Order) -> list[str]:
    code = order["code"]
    objects = [entry.get("file") for _, entry in order["call"]["objects"]]
    files = [code["file"], code["settings"], code["snapshot"], *code["packs"], *objects]
    return [file for file in files if file]


def checkpoint_folders(order: Order) -> list[str]:
    """The checkpoints that an attempt reads: its own last one, and those of other sweeps."""
    items = [order["paths"]["restore"], *(entry.get("checkpoint") for _, entry in order["call"]["objects"])]
    return [os.path.dirname(item) for item in items if item]


def damaged_code(paths: Iterable[str], is_thorough: bool = True) -> str | None:
    """The error for the first of a sweep's code files that is missing or damaged. Each is named by its hash."""
    for path in map(Path, paths):
        if not path.exists() or (
            is_thorough and not hashlib.sha256(path.read_bytes()).hexdigest().startswith(path.stem)
        ):
            return (
                f"{path.parent.name}/{path.name} in the sweep's folder is missing or damaged. Restore it; or define "
                "the sweep again under its name, which writes the file again."
            )
    return None


class Files:
    """The files of an attempt whose node sees the folder: the trial reads and writes them in place."""

    shared = True

    def __init__(self, order: Order, root: str) -> None:
        self._order, self._paths, self.root = order, order["paths"], root
        self._serial = itertools.count()
        self.own: OwnFolder | None = None  # The trial's own folder, if it runs in one.
        self._names: dict[str, str] = {}
        self._logs: dict[str, tuple[int, int]] = {}  # Each one's descriptor and size.

    def path(self, relative: str) -> str:
        return f"{self.root}/{relative}"

    @property
    def dir(self) -> str:
        """The trial's folder in the sweep's, as `trial.dir` gives it."""
        return self.path(self._paths["dir"])

    @property
    def is_replaced(self) -> bool:
        """Whether a later attempt has started. That happens if this one's node was frozen before it began."""
        return os.path.exists(self.path(self._paths["replaced"]))

    def own_folder(self, code: Code) -> OwnFolder:
        """The trial's own folder, not built yet. What a killed attempt has left there is moved to `dir`."""
        top, attempt = os.path.realpath(self.root) + "/" + self._paths["own"], self._order["attempt"]
        own = OwnFolder(top, self.path(self._paths["dir"]), code, self.root, attempt)
        if attempt and not (self.shared and self._order["gang"]["node"]):
            own.recover()
        return own

    def with_lasting_paths(self, row: Json) -> Json:
        """Metrics in which the path of a file that the trial has made leads to that file at home too."""
        return row

    def new_names(self) -> list[ToDriver]:
        """A note for the trial's next attempt, if its own folder has files that it has not noted yet."""
        if self.own is None or self.own.names == self._names:
            return []
        self._names = dict(self.own.names)
        return [{"op": "note", "kind": "run", "key": MADE_NOTE, "value": self._names}]

    @patient
    def prepare(self) -> None:
        """Make the trial's folder. For a first attempt, whatever a merge or a cut-off copy left there is set aside."""
        own, attempt = Path(self.path(self._paths["dir"])), self._order["attempt"]
        for relative in self._paths["replaces"]:
            marker = Path(self.path(relative))
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
        try:
            own.mkdir(parents=True)
            if self.shared:
                written_to.add(f"{self.root}/")
        except FileExistsError:
            if self._order["gang"]["node"] or (attempt and not self._paths["afresh"]):
                return
            strangers = [] if attempt else [self._paths["checkpoints"], *self._paths["outputs"]]
            aside = own / f".before-attempt-{attempt}"
            found = [*own.glob("[!.]*"), *filter(Path.exists, (Path(self.path(s)) for s in strangers))]
            if self.is_replaced:  # Asked after the listing, so that none of `found` is a later attempt's.
                return
            for each in found:
                aside.mkdir(exist_ok=True)
                each.rename(aside / each.name)

    @patient
    def write_log(self, relative: str, offset: int, data: bytes) -> None:
        if relative not in self._logs:
            self._logs[relative] = os.open(self.path(relative), os.O_WRONLY | os.O_CREAT, 0o666), 0
        descriptor, size = self._logs.pop(relative)
        try:
            if offset < size:
                os.ftruncate(descriptor, offset)
            elif not data:
                os.utime(descriptor)
            while data:
                count = os.pwrite(descriptor, data, offset)
                offset, data = offset + count, data[count:]
        except OSError:
            os.close(descriptor)
            raise
        self._logs[relative] = descriptor, offset

    def code(self) -> Code:
        """The order's code, with this node's paths."""
        code = self._order["code"]
        file, settings, snapshot = (
            each and self.path(each) for each in (code["file"], code["settings"], code["snapshot"])
        )
        return code | {"file": file, "settings": settings, "snapshot": snapshot}

    def commit(self, draft: str, source: str | None, step: int) -> str:
        """Give a draft, which may be a copy of `source`, its lasting name. Returns its item's relative path."""
        name = self._name(step) + patient(measure)(Path(draft))
        patient(os.rename)(os.path.dirname(draft), self.path(name))
        return f"{name}/{os.path.basename(draft)}"

    @patient
    def keep_media(self, name: str, stem: str, draft: str) -> None:
        """Give the draft of a picture or a file its lasting name."""
        own = Path(self.path(self._paths["dir"]))
        folder = (
            own / MEDIA / quote(name, safe=" ", errors="replace").replace(".", "%2E", name.startswith("."))
        )
        folder.mkdir(parents=True, exist_ok=True)
        (own / draft).replace(folder / f"{stem}{os.path.splitext(draft)[1]}")

    def _name(self, step: int) -> str:
        return f"{self._paths['checkpoints']}/{self._order['attempt']}-{step}-{next(self._serial)}"

    def gather(self, source: str | None, into: str) -> None:
        """Add what only this node has to a checkpoint that the first node is committing."""

    def keep_up(self) -> None:
        """Bring what has changed into the folder. The runner calls this every second."""

    def committed(self, checkpoint: str) -> None:
        """Note that the driver has recorded this checkpoint."""

    def finish(self) -> None:
        """Bring the trial's files into the folder."""

    def close(self) -> None:
        """Remove whatever was kept on the node."""
        for descriptor, _ in self._logs.values():
            with contextlib.suppress(OSError):  # NFS tells of a full disk only now.
                os.close(descriptor)
