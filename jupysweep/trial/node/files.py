"""A trial's files on its node. An order names them by paths relative to the sweep's folder."""

import contextlib
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from jupysweep.disk import patient, write_sparsely, written_to
from jupysweep.trial.process.checkpoints import measure
from jupysweep.trial.protocol import Code, FileAnswer, FileRequest, Order

CHUNK_BYTES = 1 << 20


class Interrupted(Exception):
    """The driver ended the attempt, or went away, while the runner waited for it."""


def code_files(order: Order) -> list[str]:
    code, objects = order["code"], (entry.get("file") for _, entry in order["call"]["objects"])
    return [
        file for file in (code["file"], code["settings"], code["snapshot"], *code["packs"], *objects) if file
    ]


def damaged_code(paths: Iterable[str], is_thorough: bool = True) -> str | None:
    """Each of a sweep's code files is named by a hash of what it holds."""
    for path in map(Path, paths):
        if not path.exists() or (
            is_thorough and not hashlib.sha256(path.read_bytes()).hexdigest().startswith(path.stem)
        ):
            return (
                f"{path.parent.name}/{path.name} in the sweep's folder is missing or damaged. Restore it; or define "
                "the sweep again under its name, which writes it anew."
            )
    return None


class Files:
    """The files of an attempt whose node sees the folder: the trial reads and writes them in place."""

    shared = True

    def __init__(self, order: Order, root: str) -> None:
        self._order, self._paths, self.root = order, order["paths"], root
        self._serial = itertools.count()
        self._logs: dict[str, tuple[int, int]] = {}  # Each one's descriptor and size.

    def path(self, relative: str) -> str:
        return f"{self.root}/{relative}"

    @patient
    def prepare(self) -> None:
        """A first attempt finds nothing in its folder, whatever a merge or a copy that was cut short has left."""
        own, attempt = Path(self.path(self._paths["dir"])), self._order["attempt"]
        try:
            own.mkdir(parents=True)
            written_to.update([f"{self.root}/"] * self.shared)
        except FileExistsError:
            if self._order["gang"]["node"] or (attempt and not self._paths["afresh"]):
                return
            strangers = [] if attempt else [self._paths["checkpoints"], *self._paths["outputs"]]
            aside = own / f".before-attempt-{attempt}"
            for each in (*own.glob("[!.]*"), *filter(Path.exists, (Path(self.path(s)) for s in strangers))):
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
        """With this node's paths."""
        code = self._order["code"]
        file, settings, snapshot = (
            each and self.path(each) for each in (code["file"], code["settings"], code["snapshot"])
        )
        return code | {"file": file, "settings": settings, "snapshot": snapshot}

    def commit(self, draft: str, step: int) -> str:
        """Give a finished draft its lasting name. Returns the relative path of its item."""
        name = f"{self._paths['checkpoints']}/{self._order['attempt']}-{step}-{next(self._serial)}"
        name += patient(measure)(Path(draft))
        patient(os.rename)(os.path.dirname(draft), self.path(name))
        return f"{name}/{os.path.basename(draft)}"

    def committed(self, checkpoint: str) -> None:
        """The driver has recorded this checkpoint."""

    def finish(self) -> None:
        """Bring the trial's files into the folder."""

    def close(self) -> None:
        """Remove whatever was kept on the node."""
        for descriptor, _ in self._logs.values():
            with contextlib.suppress(OSError):  # NFS tells of a full disk only now.
                os.close(descriptor)


class TransferredFiles(Files):
    """The files of an attempt whose node does not see the folder. They go through the driver, in chunks.

    Args:
        scratch: A folder on this node that lasts as long as its worker.
        workdir: This node's copy of the driver's working directory, if it has one.
        ask: Sends the driver a request and waits for its answer.
    """

    shared = False

    def __init__(
        self, order: Order, scratch: str, workdir: str | None, ask: Callable[[FileRequest], FileAnswer]
    ) -> None:
        super().__init__(order, tempfile.mkdtemp(dir=scratch))
        self._scratch, self._workdir, self._ask = scratch, workdir, ask
        self._fetched: dict[Path, int] = {}
        self._code = code_files(order)

    def path(self, relative: str) -> str:
        # The objective stays between trials, under one path, so that its template can too.
        return f"{self._scratch if relative in self._code else self.root}/{relative}"

    def prepare(self) -> None:
        super().prepare()
        os.makedirs(os.path.dirname(self.path(self._paths["outputs"][0])), exist_ok=True)
        for file in (file for file in self._code if not os.path.exists(self.path(file))):
            self._fetch(file)
            os.makedirs(os.path.dirname(self.path(file)), exist_ok=True)
            with contextlib.suppress(
                FileNotFoundError
            ):  # The trial fails, and the runner then finds out why.
                os.replace(f"{self.root}/{file}", self.path(file))
        if self._paths["restore"]:
            self._fetch(self._paths["restore"])
        if self._order["attempt"] > 0 and not self._paths["afresh"]:
            self._fetch(self._paths["dir"])

    def code(self) -> Code:
        code = super().code()
        if self._workdir is None and os.path.isdir(code["cwd"]):
            return code
        old, new = Path(code["root"]), Path(self._workdir or os.getcwd())

        def moved(path: str) -> str:
            return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

        os.makedirs(cwd := moved(code["cwd"]), exist_ok=True)
        return code | {"root": str(new), "cwd": cwd, "import_path": list(map(moved, code["import_path"]))}

    def commit(self, draft: str, step: int) -> str:
        checkpoint = super().commit(draft, step)
        self._send_tree(os.path.dirname(checkpoint))
        return checkpoint

    def committed(self, checkpoint: str) -> None:
        keep = {os.path.dirname(self.path(each)) for each in (checkpoint, self._paths["restore"] or "")}
        for other in Path(self.path(self._paths["checkpoints"])).glob("*-[0-9]*-*"):
            if str(other) not in keep:
                shutil.rmtree(other, ignore_errors=True)

    def write_log(self, relative: str, offset: int, data: bytes) -> None:
        self._ask({"op": "write", "path": relative, "offset": offset, "data": data, "last": False})

    def finish(self) -> None:
        self._send_tree(self._paths["dir"])

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def _fetch(self, relative: str) -> None:
        for name in self._ask({"op": "list", "path": relative})["files"]:
            target = Path(self.root, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                while data := self._ask({"op": "read", "path": name, "offset": file.tell()})["data"]:
                    write_sparsely(file, data)
            self._fetched[target] = target.stat().st_mtime_ns

    def _send_tree(self, relative: str) -> None:
        for path in sorted(Path(self.path(relative)).rglob("*")):
            name = str(path.relative_to(self.root))
            if path.is_dir():
                self._ask({"op": "write", "path": name})
            elif path.is_file() and path.stat().st_mtime_ns != self._fetched.get(path):
                self._send_file(name, 0)

    def _send_file(self, relative: str, offset: int) -> int:
        with open(self.path(relative), "rb") as file:
            file.seek(offset)
            while True:
                data = file.read(CHUNK_BYTES)
                last = len(data) < CHUNK_BYTES
                self._ask({"op": "write", "path": relative, "offset": offset, "data": data, "last": last})
                offset += len(data)
                if last:
                    return offset
