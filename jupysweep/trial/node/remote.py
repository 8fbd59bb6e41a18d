"""A sweep on a node that shares no disk with its driver: its own copy of the project, and what trials leave there.

Usage: python -m jupysweep.trial.node.remote FOLDER prints what they have left, as JSON.
"""

import contextlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from jupysweep.trial.node import transfers, trees
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.project import lacking
from jupysweep.trial.node.transfers import Ask, TransferredFiles
from jupysweep.trial.protocol import PROJECT, Entry, Order, Outcome
from jupysweep.trial.site.borrowed import link_target

_MANIFEST = ".jupysweep-manifest"
_LINKED_BYTES = 1 << 20  # A larger file is a hard link to the one that was sent.


def alias_for(sweep_id: str, folder: str, replace: bool) -> str | None:
    """The path by which trials know a sweep's files on every host, and at home. It is a link, made if need be."""
    alias = f"/tmp/jupysweep-{sweep_id}"
    with contextlib.suppress(OSError):
        is_ours = os.path.islink(alias) and os.lstat(alias).st_uid == os.getuid()
        if is_ours and (os.readlink(alias) != folder if replace else not os.path.exists(alias)):
            os.unlink(alias)
        with contextlib.suppress(FileExistsError):
            os.symlink(folder, alias)
        if os.lstat(alias).st_uid == os.getuid():
            return alias
    return None


def _read_manifest(copy: Path) -> dict[str, list[Entry]]:
    """For each name, its entry where it came from and in the copy."""
    return json.loads((copy / _MANIFEST).read_bytes()) if (copy / _MANIFEST).exists() else {}


def refresh(copy: Path, wanted: dict[str, Entry], bring: Callable[[str, Entry, Path], None]) -> None:
    """Bring a copy of the project up to date. What trials have written there stays, unless a new one has come."""
    before, now = _read_manifest(copy), trees.tree(str(copy))
    copy.mkdir(parents=True, exist_ok=True)
    for name in sorted(before.keys() - wanted.keys(), reverse=True):
        if now.get(name, "") == before[name][1]:
            with contextlib.suppress(OSError):  # A folder that still holds something.
                if now[name] is None:
                    (copy / name).rmdir()
                else:
                    (copy / name).unlink()
    after = {}
    for name, entry in wanted.items():
        if name not in now or name not in before or before[name][0] != entry:
            bring(name, entry, copy / name)
            before[name] = [entry, trees.entry_of(copy / name, [str(copy)])]
        after[name] = before[name]
    (copy / _MANIFEST).write_text(json.dumps(after))


def copy_sent(sent: Path, name: str, entry: Entry, target: Path) -> None:
    if not isinstance(entry, list):
        trees.put(target, entry, "copy")
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    trees.remove(target)
    with contextlib.suppress(OSError):
        if entry[0] > _LINKED_BYTES:
            os.link(sent / name, target)
    if not target.exists():
        shutil.copy2(sent / name, target)


def written_in(copy: Path) -> list[str]:
    """The files of a copy that trials have made or changed."""
    manifest = _read_manifest(copy)
    return [
        name
        for name, entry in trees.tree(str(copy)).items()
        if isinstance(entry, list) and name != _MANIFEST and "__pycache__" not in name
        if name not in manifest or manifest[name][1] != entry
    ]


def left_in(base: str) -> dict[str, str]:
    """The files that only this node has: each one's path here, by the name that it gets at home."""
    found = {}
    for copy in sorted(Path(base).glob("project-*"), key=os.path.getmtime):
        for name in written_in(copy):
            found[f"{copy.name}/{name}" if name in found else name] = f"{copy}/{name}"
    for name, entry in trees.tree(f"{base}/folder", "trials").items():
        found |= {name: f"{base}/folder/{name}"} if isinstance(entry, list) else {}
    return found


class Remote:
    """
    Args:
        base: This sweep's own folder on the node.
        sent: Where the project has been sent to. With none, it is asked for, and what trials leave is sent back.
        env: Variables for this node, which outrank the caller's.
    """

    def __init__(self, base: str, sent: str | None = None, env: dict[str, str] | None = None) -> None:
        self._base, self._sent, self._env = base, sent, env or {}
        self._copy: Path | None = None
        self._lock = threading.Lock()
        self._alias: str | None = None
        self._look_at = 0.0
        self._left: dict[str, Entry] = {}

    def files_for(self, order: Order, ask: Ask) -> tuple[Order, Files]:
        """With the order in this node's paths."""
        with self._lock:
            os.makedirs(store := f"{self._base}/folder", 0o700, exist_ok=True)
            self._alias = alias_for(order["run_id"].rpartition("-")[0], store, replace=False)
            if self._copy is None and (self._sent or not os.path.isdir(order["code"]["cwd"])):
                self._copy = self._make_copy(order, ask)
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
        missed = outcome.pop("missed", {})
        unsent = ask({"op": "which", "path": PROJECT, "seen": missed})["names"] if missed else []
        return lacking(outcome, unsent)

    def close(self) -> None:
        """Remove all of it, unless trials have left something."""
        if all(self._left.get(path) == trees.entry_of(path) for path in left_in(self._base).values()):
            shutil.rmtree(self._base, ignore_errors=True)
            if self._alias and os.path.islink(self._alias) and not os.path.exists(self._alias):
                os.unlink(self._alias)

    def _make_copy(self, order: Order, ask: Ask) -> Path:
        """Each version has its own, so that no trial finds a cache that other code has filled."""
        copy = Path(self._base, f"project-{order['code']['version']}")

        def bring(name: str, entry: Entry, target: Path) -> None:
            if self._sent:
                copy_sent(Path(self._sent), name, entry, target)
            else:
                transfers.fetch(ask, f"{PROJECT}/{name}", entry, target, "copy")

        if self._sent:
            wanted = trees.tree(self._sent)
            wanted.pop(_MANIFEST, None)
        else:  # What its worker's own folder holds is the data that the cluster has.
            own = {name: link_target(os.getcwd(), name) for name in os.listdir()}
            wanted = ask({"op": "list", "path": PROJECT})["files"]
            tops = {name.partition("/")[0] for name in wanted}
            wanted |= {name: path for name, path in own.items() if name not in tops}
        refresh(copy, wanted, bring)
        return copy

    def _moved(self, order: Order, store: str) -> Order:
        code, script = order["code"], order["script"]
        old, new = code["root"], str(self._copy or code["root"])
        moves = [(each, store) for each in (self._alias, order["paths"]["root"]) if each and each != store]

        def moved(text: str) -> str:
            there = new + text[len(old) :]
            is_ours = f"{text}/".startswith(f"{old}/") and (
                os.path.lexists(there) or not os.path.lexists(text)
            )
            return there if is_ours else text

        os.makedirs(cwd := new + code["cwd"][len(old) :], exist_ok=True)
        paths = [
            new + each[len(old) :] if f"{each}/".startswith(f"{old}/") else each
            for each in code["import_path"]
        ]
        code = code | {
            "root": new,
            "cwd": cwd,
            "import_path": paths,
            "moves": moves,
            "home": old if old != new else None,
        }
        code["variables"] = {name: moved(value) for name, value in code["variables"].items()} | self._env
        code["defaults"] = {name: moved(value) for name, value in code["defaults"].items()}
        return order | {
            "code": code,
            "script": script and script | {"command": list(map(moved, script["command"]))},
        }

    def _name_what_is_left(self, ask: Ask) -> None:
        with self._lock:
            if (began := time.monotonic()) < self._look_at:
                return
            left = {name: path for name, path in left_in(self._base).items() if "/folder/trials/" not in path}
            took_s = time.monotonic() - began
            self._look_at = began + 10 * took_s if took_s > 0.1 else 0
            for name, path in () if self._sent else left.items():
                with contextlib.suppress(FileNotFoundError):
                    entry = trees.entry_of(path)
                    if self._left.get(path) != entry and transfers.send(ask, path, entry, f"hosts/{name}"):
                        self._left[path] = entry
        if left:
            ask({"op": "left", "path": "" if self._sent else "hosts", "names": sorted(left)[:4]})


if __name__ == "__main__":
    print(f"\njupysweep-left {json.dumps(left_in(sys.argv[1]))}")
