"""A project's code and configs as they are now, to be frozen in a sweep's folder."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import sys
from pathlib import Path

from jupysweep.errors import BadInput, see
from jupysweep.project import packs, select, variables, walk
from jupysweep.project.ignored import ignored_among
from jupysweep.project.reach import Reach
from jupysweep.project.source_hash import DOCSTRINGS, docstrings, source_hash
from jupysweep.spec.objective import Objective
from jupysweep.spec.resources import GPU_DEVICE
from jupysweep.spec.values import Json
from jupysweep.trial.startup import installed
from jupysweep.trial.startup.frozen import FOLDER, LEFT_OUT
from jupysweep.trial.startup.workplace import SYSTEM

MAX_FILES, MAX_BYTES = 50_000, 200 << 20
MAX_CONFIG_BYTES, MAX_TEXT_BYTES = 1 << 20, 256 << 10
_MAX_NAMED = 100


def read_live(objective: Objective, key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        path = Path(objective.top, key)
        if key.endswith("/"):  # How format 2 holds a folder of configs that trials listed.
            names = (name for name in os.listdir(path) if name.endswith(select.SETTINGS) and name[0] != ".")
            return os.fsencode("/".join(sorted(names)))
        with path.open("rb") as file:
            return file.read(MAX_BYTES)
    return None


# A GPU as a device: quoted, or as the value of a flag or a config's key.
_NAMES_GPU = re.compile(rf"""(?m)(["']){GPU_DEVICE}\1|(?:[=:] *|device ){GPU_DEVICE}(?:$|\s)""".encode())


class Snapshot:
    """The files to freeze for an objective. Paths here are absolute; those on record are `Objective.key`s.

    Attributes:
        objective: The one that it was taken for, with all that it found except how it is stored.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.files: dict[str, bytes] = {}
        self._marks: dict[str, str] = {}  # The files that were seen and not taken.
        self._walk = walk.Walk()
        self._packages: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        named = _named_by_command(objective)
        sources = _sources_of(objective)
        if not objective.live:
            self._take_all([*sources, *(path for path in named if path.endswith(select.KINDS))])
        candidates = {path: data for path in sources if (data := read_live(objective, path))} | self.files
        ignored = ignored_among(objective.top, list(self.files))
        text = " ".join([*(objective.command or ()), *objective.mentions]).encode(errors="replace")
        reach = Reach(
            candidates, objective.top, sources, [text], objective.modules + objective.imported, ignored
        )
        for path in ignored - reach.paths:  # It may be private, and the frozen copy goes to other machines.
            del self.files[path]
        reached = {path: candidates[path] for path in sorted(reach.named)}
        self.objective = dataclasses.replace(
            objective,
            parts=_with_docstrings(objective.parts, reached),
            sources={objective.key(path): self.source_hash(path) for path in sources},
            named=[objective.key(path) for path in named if not path.endswith(".py")],
            mentioned=self._mentioned(reach, sources),
            libraries=reach.libraries,
            names_gpu=objective.names_gpu or any(map(_NAMES_GPU.search, [text, *reached.values()])),
            variables=variables.described(objective.variables, (candidates[path] for path in reach.paths)),
            git=walk.commit_of(
                objective.top, (each for each in [*self.files, *sources] if each.endswith(".py"))
            ),
        )

    def _mentioned(self, reach: Reach, sources: list[str]) -> list[str]:
        """The keys of the frozen configs and importable modules that the objective's code names."""
        objective = self._objective
        on_path = {objective.cwd, *objective.import_path, *map(os.path.dirname, sources)}
        return sorted(
            objective.key(path)
            for path in reach.named & self.files.keys()
            if path.endswith(select.CONFIGS) or (path.endswith(".py") and os.path.dirname(path) in on_path)
        )

    def read(self, key: str) -> bytes | None:
        frozen = self.files.get(os.path.join(self._objective.top, key))
        return read_live(self._objective, key) if frozen is None else frozen

    def source_hash(self, key: str) -> str:
        return source_hash(key, self.read(key))

    def hashes(self) -> dict[str, str]:
        """The hash of each frozen file's contents, by its path."""
        return {path: hashlib.sha256(data).hexdigest()[:20] for path, data in sorted(self.files.items())}

    def stored(self, folder: Path) -> tuple[Objective, dict[str, bytes]]:
        """The files to add to a sweep's code `folder`, and the objective that names them."""
        key = self._objective.key
        hashes = self.hashes()
        places = packs.places_in(folder)
        places = packs.reusable(folder, {key(path): sha for path, sha in hashes.items()}, places) | places
        files: dict[str, bytes] = {}
        if new := {sha: self.files[path] for path, sha in hashes.items() if sha not in places}:
            packed = b"".join(new.values())
            pack = hashlib.sha256(packed).hexdigest()[:16] + ".pack"
            files[pack] = packed
            offset = 0
            for sha, data in new.items():
                places[sha] = [sha, pack, offset, len(data)]
                offset += len(data)
        manifest = {
            "folders": self._by_folder(self._marks | {path: places[sha] for path, sha in hashes.items()}),
            "whole": sorted(map(key, self._walk.whole)),
            "modules": {name: key(os.path.dirname(path)) for name, path in self._packages.items()},
            "live": self._objective.live,
            "packages": installed.packages(),
        }
        data = json.dumps(manifest, sort_keys=True).encode()
        name = hashlib.sha256(data).hexdigest()[:16] + ".files"
        files[name] = data
        needed = sorted({places[sha][1] for sha in hashes.values()})
        return dataclasses.replace(self.objective, snapshot=name, packs=needed), files

    def _by_folder(self, entries: Json) -> dict[str, Json]:
        """The manifest's entries by folder and name. Each folder is listed in its parent, up to the root."""
        listed: dict[str, Json] = {}
        for path, entry in entries.items():
            while True:
                path, name = os.path.split(path)
                is_known = path in listed
                listed.setdefault(path, {})[name] = entry
                if is_known or path in (self._objective.top, "/"):
                    break
                entry = FOLDER
        return {self._objective.key(folder): names for folder, names in listed.items()}

    def _take_all(self, sources: list[str]) -> None:
        root, found = self._objective.top, self._walk
        for folder in dict.fromkeys([root, self._objective.cwd]):
            if folder not in found.whole:
                found.add(folder)
        self._take([*sources, *found.files, *walk.tracked(root)])
        outside = walk.importable_outside_site()
        while used := {name: path for name, path in outside.items() if self._imports(name, path)}:
            self._packages |= used
            outside = {name: path for name, path in outside.items() if name not in used}
            for path in used.values():
                if os.path.isdir(path) and path not in found.whole:
                    found.add(path)
            self._take([*found.files, *(path for path in used.values() if path.endswith(".py"))])

    def _imports(self, name: str, path: str) -> bool:
        word = name.encode()
        pattern = re.compile(rb"(?:from|import|-m|_target_:) +%b\b" % re.escape(word))
        texts = [" ".join(self._objective.command or ()).encode(errors="replace"), *self.files.values()]
        is_held = name in self._objective.modules or any(
            f"{each}/".startswith(f"{path}/") for each in self.files
        )
        return is_held or any(word in text and pattern.search(text) for text in texts)

    def _take(self, paths: list[str]) -> None:
        sizes = {}
        for path in dict.fromkeys(paths):
            if path in self.files or path in self._marks:
                continue
            with contextlib.suppress(OSError):
                size = os.stat(path).st_size
                limit = MAX_TEXT_BYTES if path.endswith(select.MAYBE_DATA) else MAX_CONFIG_BYTES
                self._marks[path] = LEFT_OUT
                if (
                    os.path.isfile(path)
                    and not select.has_secret_name(path)
                    and (path.endswith(".py") or size <= limit)
                ):
                    sizes[path] = size
        self._sizes |= sizes
        if len(self._sizes) > MAX_FILES or sum(self._sizes.values()) > MAX_BYTES:
            raise BadInput(self._too_large())
        for path in sizes:
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                data = file.read()
                if not select.has_secret_text(path, data):
                    self.files[path] = data

    def _too_large(self) -> str:
        sizes = self._sizes
        largest = sorted(sizes, key=sizes.__getitem__)[:-6:-1]
        return (
            f"the project in {self._objective.top} has {len(sizes):,} files of code and configs, of "
            f"{sum(sizes.values()) >> 20:,} MB, and at most {MAX_FILES:,} files and {MAX_BYTES >> 20} MB are frozen. "
            f"The largest are {', '.join(f'{self._objective.key(p)} ({sizes[p] >> 10:,} KB)' for p in largest)}. "
            "Move those out, work from the project's own folder, or give snapshot=False. "
            f"{see('code')}"
        )


def _sources_of(objective: Objective) -> list[str]:
    """The paths of an objective's source files, and of the code and configs that its command names."""
    sources = [os.path.join(objective.top, each) for each in objective.sources]
    for word in objective.command or ():
        sources += [path for path in _files_in(word, objective.cwd) if path.endswith(select.KINDS)]
    return sources


def _with_docstrings(parts: dict[str, str], files: dict[str, bytes]) -> dict[str, str]:
    """A version's parts, with one for the docstrings in these files if the code reads docstrings."""
    sources = [data for path, data in files.items() if path.endswith(".py")]
    is_read = DOCSTRINGS in parts or any(b".__doc__" in each or b"getdoc(" in each for each in sources)
    found = docstrings(sources) if is_read else None
    return parts | {f"{DOCSTRINGS} of the modules": found} if found else parts


def _named_by_command(objective: Objective) -> list[str]:
    """The files that a command names, and those that its shell scripts name. The system's own are left out."""
    found: dict[str, None] = {}
    pending = list(objective.command or ())
    while pending and len(found) < _MAX_NAMED:
        for path in _files_in(pending.pop(), objective.cwd):
            if path not in found and not path.startswith((*SYSTEM, f"{sys.prefix}/", f"{sys.base_prefix}/")):
                found[path] = None
                if path.endswith(select.SHELL) or _is_shell_script(path):
                    lines = Path(path).read_bytes().decode(errors="replace").splitlines()
                    pending += (line for line in lines if not line.lstrip().startswith("#"))
    return sorted(found)


def _files_in(word: str, cwd: str) -> list[str]:
    """The files that an item of a command names: itself, a flag's value, a `${config:}`, or a shell word."""
    paths = (
        os.path.join(cwd, each) for each in {word, *re.split(r"\$\{config:|[\s=;&|<>'\"(){}]", word)[:200]}
    )
    files = sorted(each for each in paths if len(each) < 4000 and os.path.isfile(each))
    return [os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each)) for each in files]


def _is_shell_script(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return bool(re.match(rb"#!.*sh\b", file.readline(200)))
    return False
