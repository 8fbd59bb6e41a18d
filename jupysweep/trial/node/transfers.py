"""The files of an attempt whose node does not see the folder. They go through the driver."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from jupysweep.spec.paths import way_to
from jupysweep.spec.values import Json
from jupysweep.trial import trees
from jupysweep.trial.node.files import Files, checkpoint_folders, code_files
from jupysweep.trial.process.checkpoints import STATES
from jupysweep.trial.protocol import FileAnswer, FileInfo, FileRequest, Order

Ask = Callable[[FileRequest], FileAnswer]  # Sends the driver a request, and waits for its answer.
SETTLE_S = 1.0  # A file that is younger may be half written.


def fetch(ask: Ask, name: str, entry: FileInfo, target: Path, sender: str) -> None:
    offset, last = 0, False
    while not last:
        data = ask({"op": "read", "path": name, "offset": offset})["data"] if isinstance(entry, list) else b""
        trees.put(target, entry, sender, offset, data, last := len(data) < trees.CHUNK_BYTES)
        offset += len(data)


def send(ask: Ask, source: str, entry: FileInfo, name: str) -> bool:
    """Send the driver a file, a link or a folder. Returns False if it changed meanwhile, and so was not taken."""
    if not isinstance(entry, list):
        ask({"op": "put", "path": name, "entry": entry})
        return True
    with contextlib.suppress(FileNotFoundError), open(source, "rb") as file:
        while True:
            offset, data = file.tell(), file.read(trees.CHUNK_BYTES)
            if (last := len(data) < trees.CHUNK_BYTES) and trees.info_of(source) != entry:
                return False
            ask({"op": "put", "path": name, "entry": entry, "offset": offset, "data": data, "last": last})
            if last:
                return True
    return False


class TransferredFiles(Files):
    """The files of an attempt on a node with a disk of its own.

    They lie under `root`, which outlasts the worker. Trials know that as `alias`, which is the same on every host.
    A trial's folder is removed only once the driver has it.
    """

    shared = False

    def __init__(self, order: Order, root: str, alias: str, ask: Ask) -> None:
        super().__init__(order, root)
        self._alias, self._ask = alias, ask
        self._sent: dict[str, FileInfo] = {}
        self._sync_at, self._is_home = 0.0, False
        self._owner = Path(self.path(f"attempts/{order['trial']}"))  # Which attempt has its folder here.

    @property
    def dir(self) -> str:
        return f"{self._alias}/{self._paths['dir']}"

    @property
    def _cwd(self) -> str:
        return self.own.cwd if self.own else self._order["code"]["cwd"]

    def with_lasting_paths(self, row: Json) -> Json:
        return {
            name: self._lasting(value) if isinstance(value, str) else value for name, value in row.items()
        }

    def _lasting(self, text: str) -> str:
        own, real = self.own, self.path(self._paths["dir"])
        if own and text.startswith(f"{own.root}/") and own.is_changed(key := os.path.relpath(text, own.root)):
            return f"{self.dir}/{own.name_of(key)}"
        return self.dir + text[len(real) :] if text.startswith(f"{real}/") else text

    def prepare(self) -> None:
        own, attempt = Path(self.path(self._paths["dir"])), self._order["attempt"]
        last = self._owner.read_text() if self._owner.exists() else ""
        if own.exists() and (last != str(attempt - 1) or self._paths["afresh"]):
            own.rename(f"{own}.attempt-{last}")  # It has run elsewhere since.
        for folder in (own, self._owner.parent, Path(self.path(self._paths["outputs"][0])).parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._owner.write_text(str(attempt))
        for file in code_files(self._order):
            if not os.path.exists(self.path(file)):
                self._fetch(self._ask({"op": "list", "path": file})["files"])
        for checkpoint in checkpoint_folders(self._order):
            self._fetch(self._ask({"op": "list", "path": checkpoint})["files"])
        self._sent = self._fetch(self._ask({"op": "prepare", "path": self._paths["dir"]})["files"])

    def commit(self, draft: str, source: str | None, step: int) -> str:
        """Send a checkpoint. The trial's own files go first, so that they are never older than it."""
        self._sync()
        name = self._name(step)
        self.gather(draft, f"{name}/{os.path.basename(draft)}")
        self.gather(os.path.join(os.path.dirname(draft), STATES), f"{name}/{STATES}")
        # Each node has its own copy of the project.
        if source and source.startswith((self.own.root if self.own else self._order["code"]["root"]) + "/"):
            source = os.path.relpath(source, self._cwd)
        answer = self._ask({"op": "commit", "path": f"{name}/{os.path.basename(draft)}", "source": source})
        item = answer["path"]
        os.rename(os.path.dirname(draft), self.path(os.path.dirname(item)))
        return item

    def gather(self, source: str | None, into: str) -> None:
        """Send this node's part of a checkpoint."""
        if self._order["gang"]["node"]:
            self._sync()
        if not source:
            return
        parent, item = os.path.split(os.path.join(self._cwd, source))
        for name, entry in trees.tree(parent, item).items():
            send(self._ask, f"{parent}/{name}", entry, into + name[len(item) :])

    def committed(self, checkpoint: str) -> None:
        keep = {os.path.dirname(self.path(each)) for each in (checkpoint, self._paths["restore"] or "")}
        for other in Path(self.path(self._paths["checkpoints"])).glob("*-[0-9]*-*"):
            if str(other) not in keep:
                shutil.rmtree(other, ignore_errors=True)

    def write_log(self, relative: str, offset: int, data: bytes) -> None:
        self._ask({"op": "write", "path": relative, "offset": offset, "data": data})

    def keep_up(self) -> None:
        if (began := time.monotonic()) >= self._sync_at:
            self._sync(SETTLE_S)
            self._sync_at = began + 10 * (time.monotonic() - began)

    def finish(self) -> None:
        self._is_home = self._sync()

    def close(self) -> None:
        shutil.rmtree(self.path(self._paths["checkpoints"]), ignore_errors=True)
        if self._is_home:
            shutil.rmtree(self.path(self._paths["dir"]), ignore_errors=True)
            shutil.rmtree(self.path(self._paths["own"]), ignore_errors=True)
            self._owner.unlink(missing_ok=True)

    def _fetch(self, entries: dict[str, FileInfo]) -> dict[str, FileInfo]:
        """Fetch the files that this node lacks; those here are as new. Returns the entries of what the driver has."""
        for name, entry in entries.items():
            if not os.path.lexists(self.path(name)):
                fetch(self._ask, name, entry, Path(self.path(name)), self._order["run_id"] + str(os.getpid()))
                entries[name] = trees.info_of(self.path(name))
        return entries

    def _made_in_own_folder(self, found: dict[str, FileInfo]) -> dict[str, str]:
        """Add the own folder's new files to `found`, by the names that they will have. Returns where each is now."""
        own = self.own
        if own is None or not own.is_open:
            return {}
        sources = {}
        for key in own.made():
            name = f"{self._paths['dir']}/{own.name_of(key)}"
            with contextlib.suppress(FileNotFoundError):
                found[name] = trees.info_of(own.path(key))
                sources[name] = own.path(key)
                folders = [each for each in way_to(os.path.dirname(name)) if each.count("/") > 1]
                found.update(dict.fromkeys(folders))
        return sources

    def _sync(self, settle_s: float = 0) -> bool:
        """Send what has changed, and then say what has gone. Returns whether the driver now has it all."""
        found = trees.tree(self.root, self._paths["dir"], [self._alias])
        is_whole = True
        sources = self._made_in_own_folder(found)
        for name, entry in found.items():
            if self._sent.get(name, "") == entry or "/.attempt-" in name:
                continue
            is_young = isinstance(entry, list) and abs(time.time() - entry[1] / 1e9) < settle_s
            if not is_young and send(self._ask, sources.get(name, self.path(name)), entry, name):
                self._sent[name] = entry
            else:
                is_whole = False
        if is_whole:
            for name in sorted(self._sent.keys() - found.keys(), reverse=True):
                self._ask({"op": "remove", "path": name})
                del self._sent[name]
        return is_whole
