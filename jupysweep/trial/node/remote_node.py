"""A sweep on a node that shares no disk with its driver: its own copy of the project, and what trials leave there."""

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path
from typing import Any

from jupysweep.trial import trees
from jupysweep.trial.node import transfers
from jupysweep.trial.node.files import Files, code_files
from jupysweep.trial.node.project import host_copy
from jupysweep.trial.node.project.review import lacking
from jupysweep.trial.node.transfers import Ask, TransferredFiles
from jupysweep.trial.process.relocation import moved
from jupysweep.trial.protocol import PROJECT, Call, Code, FileInfo, Order, Outcome, Script
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.writes import COPY_MANIFEST


def alias_for(sweep_id: str, folder: str, replace: bool) -> str | None:
    """The path by which trials know a sweep's files on every host, and at home. It is a link, made if need be."""
    alias = f"/tmp/jupysweep-{sweep_id}"
    with contextlib.suppress(OSError):
        is_ours = os.path.islink(alias) and os.lstat(alias).st_uid == os.getuid()
        if is_ours:
            is_stale = os.readlink(alias) != folder if replace else not os.path.exists(alias)
            if is_stale:
                os.unlink(alias)
        with contextlib.suppress(FileExistsError):
            os.symlink(folder, alias)
        if os.lstat(alias).st_uid == os.getuid():
            return alias
    return None


def in_copy(code: Code, call: Call, script: Script | None) -> tuple[Code, Call, Script | None]:
    """The code, the call and the script, with each path into the user's project moved into the host's copy."""

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: convert(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(convert, value))
        if not isinstance(value, str):
            return value
        flag, equals, path = value.rpartition("=")
        return flag + equals + moved(path, code["home"] or code["root"], code["root"])

    code = code | {"variables": convert(code["variables"]), "defaults": convert(code["defaults"])}
    call = call | {"params": convert(call["params"])}
    if script:
        script = script | {"command": convert(script["command"])}
    return code, call, script


def _fetch_project(ask: Ask, sent: Path) -> dict[str, FileInfo]:
    files = ask({"op": "list", "path": PROJECT})["files"]
    for name, entry in files.items():
        if not os.path.lexists(sent / name) or trees.info_of(sent / name) != entry:
            transfers.fetch(ask, f"{PROJECT}/{name}", entry, sent / name, "copy")
    return files


def left_in(base: str) -> dict[str, str]:
    """The files that only this node has: each one's path here, by the name that it gets at home."""
    found = {}
    for copy in sorted(Path(base).glob("project-*"), key=os.path.getmtime):
        for name in host_copy.written_in(copy):
            found[f"{copy.name}/{name}" if name in found else name] = f"{copy}/{name}"
    for name, entry in trees.tree(f"{base}/folder", "trials").items():
        if isinstance(entry, list):
            found[name] = f"{base}/folder/{name}"
    return found


class Remote:
    """A sweep's files on a node that does not use the sweep's folder.

    Args:
        base: This sweep's own folder on the node.
        sent: Where the project has been sent to. With none, it is asked for, and what trials leave is sent back.
        env: Variables for this node, which outrank the caller's.
    """

    def __init__(self, base: str, sent: str | None = None, env: dict[str, str] | None = None) -> None:
        self._base, self._sent, self._env = os.path.realpath(base), sent, env or {}
        self._copy: Path | None = None
        self._lock = threading.Lock()
        self._alias: str | None = None
        self._look_at = 0.0
        self._left: dict[str, FileInfo] = {}

    def files_for(self, order: Order, ask: Ask) -> tuple[Order, Files]:
        """The order in this node's paths, and its attempt's files. The first call copies the project."""
        with self._lock:
            os.makedirs(store := f"{self._base}/folder", 0o700, exist_ok=True)
            self._alias = alias_for(order["run_id"].rpartition("-")[0], store, replace=False)
            if self._copy is None and (self._sent or not os.path.isdir(order["code"]["cwd"])):
                self._copy = self._make_copy(order, ask, os.path.realpath(self._alias or store))
        store = os.path.realpath(self._alias or store)
        order = self._moved(order, store)
        if os.path.exists(f"{store}/{order['paths']['marker']}"):  # The host is the driver's own machine.
            return order, Files(order, order["paths"]["root"])
        return order, TransferredFiles(order, store, self._alias or store, ask)

    def reviewed(self, outcome: Outcome, ask: Ask) -> Outcome:
        """An attempt's outcome, given what it looked for in vain. Tells the driver of what trials have left."""
        if self._copy is None:
            return outcome
        self._name_what_is_left(ask)
        missed = outcome.pop("missed", [])
        unsent = ask({"op": "which", "path": PROJECT, "names": missed})["names"] if missed else []
        return lacking(outcome, unsent)

    def close(self) -> None:
        """Remove the sweep's files from the node, unless trials have left something."""
        if all(self._left.get(path) == trees.info_of(path) for path in left_in(self._base).values()):
            shutil.rmtree(self._base, ignore_errors=True)
            if self._alias and os.path.islink(self._alias) and not os.path.exists(self._alias):
                os.unlink(self._alias)

    def _make_copy(self, order: Order, ask: Ask, store: str) -> Path:
        """Copy the project. Each version has its own copy, so that no trial finds a cache that other code filled."""
        code = order["code"]
        copy, sent = Path(self._base, f"project-{code['version']}"), self._sent or f"{self._base}/sent"
        for name in code_files(order):
            if not os.path.exists(f"{store}/{name}"):
                for path, entry in ask({"op": "list", "path": name})["files"].items():
                    transfers.fetch(ask, path, entry, Path(store, path), "copy")
        files = trees.tree(sent) if self._sent else _fetch_project(ask, Path(sent))
        files.pop(COPY_MANIFEST, None)
        # What a worker's own folder holds is the data that the cluster has.
        own = None if self._sent else os.getcwd()
        manifest = Manifest(str(copy), code["snapshot"] and f"{store}/{code['snapshot']}")
        unsent = ask({"op": "unsent", "path": PROJECT, "names": list(files)})["names"]
        plan = host_copy.plan_for(sent, files, unsent, manifest, own, code["shared"])
        host_copy.refresh(copy, plan, manifest, [sent, *filter(None, [own])])
        return copy

    def _moved(self, order: Order, store: str) -> Order:
        code = order["code"]
        old, new = code["root"], str(self._copy or code["root"])
        os.makedirs(cwd := new + code["cwd"][len(old) :], exist_ok=True)
        paths = [
            new + each[len(old) :] if f"{each}/".startswith(f"{old}/") else each
            for each in code["import_path"]
        ]
        aliases = [each for each in (self._alias, store) if each]
        code = code | {"root": new, "cwd": cwd, "import_path": paths, "aliases": aliases}
        code["home"] = old if old != new else None
        code, call, script = in_copy(code, order["call"], order["script"])
        code["variables"] |= self._env
        return order | {"code": code, "call": call, "script": script}

    def _name_what_is_left(self, ask: Ask) -> None:
        with self._lock:
            if (began := time.monotonic()) < self._look_at:
                return
            left = {name: path for name, path in left_in(self._base).items() if "/folder/trials/" not in path}
            took_s = time.monotonic() - began
            self._look_at = began + 10 * took_s if took_s > 0.1 else 0
            if not self._sent:
                self._send_home(left, ask)
        if left:
            ask({"op": "left", "path": "" if self._sent else "hosts", "names": sorted(left)[:4]})

    def _send_home(self, left: dict[str, str], ask: Ask) -> None:
        """Send the driver those of these files that have changed since they were last sent."""
        for name, path in left.items():
            with contextlib.suppress(FileNotFoundError):
                entry = trees.info_of(path)
                if self._left.get(path) != entry and transfers.send(ask, path, entry, f"hosts/{name}"):
                    self._left[path] = entry
