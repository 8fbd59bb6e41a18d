"""An attempt's use of the project on its node: what it loads and shares, and what no hook can keep apart."""

import contextlib
import fnmatch
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jupysweep.spec.code.meaning import meaning
from jupysweep.trial.protocol import MAX_LISTED, Code, Outcome, Script, Used
from jupysweep.trial.site.data import MAX_DATA
from jupysweep.trial.site.digests import of_data, of_file
from jupysweep.trial.site.evidence import USES
from jupysweep.trial.site.frozen import Manifest
from jupysweep.trial.site.kinds import OPTIONAL, shape


def cannot_keep_apart(path: str) -> str:
    return (
        f"Trials share {path}, and it is written in a way that jupysweep cannot give each of them its own. Have the "
        "trial write it under $JUPYSWEEP_TRIAL_DIR, which is ${trial_dir} in a command, and run the sweep again."
    )


def lacking(outcome: Outcome, unsent: list[str]) -> Outcome:
    """The outcome of an attempt that looked in vain for these paths, which the user's own machine has."""
    words = (
        f"The trial looked for {', '.join(unsent[:3])}, which is here, but was not sent to its host: git "
        "ignores it, it is outside the project, or it may hold a secret. "
        "Name it in include= or --include; or put one on each host."
    )
    if unsent and outcome["state"] == "complete":
        return {"state": "blocked", "error": words, "spoiled": True}
    return outcome | {"error": f"{outcome['error']}\n{words}"} if unsent and "error" in outcome else outcome


class ProjectUse:
    def __init__(self, code: Code, script: Script | None) -> None:
        self._code, self._root = code, code["root"]
        self._guarded, rewritten = (script["guarded"], script["rewritten"]) if script else ({}, [])
        self._named = {key: _stamp(Path(self._root, key)) for key in code["outputs"][: code["named"]]}
        self._rewritten = {key: _stamp(Path(self._root, key)) for key in rewritten}
        self._offsets: dict[str, int] = {}
        self._written: set[str] = set()
        self._foreign: set[str] = set()
        self._missed: dict[str, None] = {}
        self._data: set[str] = set()
        self._updating: dict[str, int] = {}  # Opened to read and write, each with its `mtime` then.

    def frozen(self, path: Path) -> bytes | None:
        manifest = Manifest(self._root, self._code["snapshot"])
        entry = manifest.entry(str(path.parent.resolve() / path.name))
        return manifest.read(entry) if isinstance(entry, list) else None

    def obstacle(self) -> str | None:
        """Why no result can be trusted. Ask before the attempt, and after it."""
        for key, digest in self._guarded.items():
            if of_file(os.path.join(self._root, key)) != digest:
                return (
                    f"{key} has changed, and a program that is not Python cannot be given the frozen one. Undo the "
                    "edit and start the sweep, or define it again to take the edit. If trials write that file, have "
                    "them write under ${trial_dir} instead."
                )
        changed = (key for key, stamp in self._named.items() if _stamp(Path(self._root, key)) != stamp)
        return next(map(cannot_keep_apart, changed), None)

    def news(self, addresses: list[str], ended: bool) -> list[Used]:
        """What the processes behind these runner sockets have noted since the last call."""
        used = Used(op="used", files=[], loaded={}, packages={})
        for address in addresses:
            for kind, key, detail in self._lines(address, ended):
                if kind == "packages":
                    used["packages"] = detail
                elif kind == "missed":
                    self._missed[key] = None
                elif kind == "loaded":
                    with contextlib.suppress(FileNotFoundError):
                        used["loaded"][key] = meaning(
                            key, Path(f"{address}.{detail}").read_bytes() if detail else None
                        )
                elif kind == "updating":
                    self._updating.setdefault(key, int(detail))
                elif kind == "data":
                    used["loaded"] |= self._digest(key)
                else:
                    used["files"].append(
                        ["reread" if kind == "read" and key in self._written else kind, key, detail]
                    )
                    self._written.update([key] * (kind == "wrote"))
        self._foreign |= {
            key for kind, key, _ in used["files"] if kind == "read" and "cache" not in key.lower()
        }
        shapes = set(map(shape, self._written)) if used["files"] else ()
        for key in [key for key in self._foreign if shape(key) in shapes and key not in self._written]:
            self._foreign.remove(key)
            used["files"].append(["mixed", key, ""])
        for key, stamp in self._rewritten.items() if ended else ():
            if _stamp(Path(self._root, key)) != stamp:
                used["files"].append(["rewrote", key, os.urandom(4).hex()])
        for key, time in self._updating.items() if ended else ():
            if [each[1] for each in _stamp(Path(self._root, key))] != [time]:
                used["files"] += [["wrote", key, os.urandom(4).hex()], ["reread", key, ""]]
        return [used] if used["files"] or used["loaded"] or used["packages"] else []

    def missed(self) -> Any:
        """For its outcome.

        A folder that it listed is `folder//pattern`, and comes with the names that are there.
        """
        found: dict[str, list[str]] = {}
        own = {os.path.normpath(each) for each in (self._root, self._code["cwd"], *self._code["import_path"])}
        listed = {each.partition("//")[0].rstrip("/") + "/" for each in self._missed}
        for each in self._missed:
            key, _, pattern = each.partition("//")
            key += "/" * bool(pattern)
            path = os.path.normpath(os.path.join(self._root, key))
            if not os.path.exists(path):
                found[key] = []
            elif (
                key.endswith("/")
                and os.path.isdir(path)
                and (pattern or path not in own or _was_walked(key, path, listed))
            ):
                found[f"{key}/{pattern or '*'}"] = os.listdir(path)[:MAX_LISTED]
        return {"missed": found} if found else {}

    def _digest(self, key: str) -> dict[str, str]:
        """Of the first few data files that the attempt reads, in all its processes."""
        if key in self._data or len(self._data) == MAX_DATA:
            return {}
        self._data.add(key)
        path = Path(self._root, key)
        with contextlib.suppress(OSError):
            about = (path.parent if path.name.startswith("*.") else path).stat()
            if digest := _digest_of(str(path), about.st_ino, about.st_ctime_ns, about.st_size):
                return {key: digest}
        return {}

    def _lines(self, address: str, ended: bool) -> list[Any]:
        try:
            with open(address + USES, "rb", buffering=0) as file:
                file.seek(self._offsets.get(address, 0))
                data = file.read().rpartition(b"\n")[0]
            self._offsets[address] = self._offsets.get(address, 0) + len(data) + bool(data)
            if ended:
                os.unlink(address + USES)
        except FileNotFoundError:
            return []
        return [json.loads(line) for line in data.splitlines()]


def _was_walked(key: str, path: str, listed: set[str]) -> bool:
    """Libraries list the folders of the code for their own ends, but do not go on into all that are in them."""
    inner = [each.name for each in os.scandir(path) if each.is_dir() and not OPTIONAL.search(each.name)]
    return bool(inner) and all(f"{os.path.normpath(key + name)}/" in listed for name in inner)


def unsent_among(
    missed: dict[str, list[str]], exists: Callable[[str], bool], names_in: Callable[[str], Iterable[str]]
) -> list[str]:
    """The first few paths that an attempt would have found on the user's own machine. See `ProjectUse.missed`."""
    found = []
    for key, seen in missed.items():
        folder, _, pattern = key.partition("//")
        if not pattern:
            found += [key] * exists(os.path.normpath(key))
        elif len(seen) < MAX_LISTED:
            names = fnmatch.filter(sorted(set(names_in(folder)).difference(seen)), pattern)
            found += [
                os.path.normpath(f"{folder}/{n}")
                for n in names
                if not (OPTIONAL.search(n) or n.startswith("README"))
            ]
    return found[:10]


@functools.lru_cache(256)
def _digest_of(path: str, *stamp: int) -> str:
    return of_data(path)


def _stamp(path: Path) -> list[tuple[Path, int, int]]:
    found = []
    with contextlib.suppress(OSError):
        for each in itertools.islice(path.rglob("*"), 200) if path.is_dir() else [path]:
            found.append((each, each.stat().st_mtime_ns, each.stat().st_size))
    return found
