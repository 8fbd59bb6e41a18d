"""A project's code and configs as they are now, to be frozen in a sweep's folder."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.code import project, variables
from jupysweep.spec.code.meaning import meaning
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import Json
from jupysweep.trial.site import kinds
from jupysweep.trial.site.digests import of_file
from jupysweep.trial.site.frozen import FOLDER, LEFT_OUT, WATCHED

MAX_FILES, MAX_BYTES = 50_000, 200 << 20
MAX_CONFIG_BYTES, MAX_TEXT_BYTES = 1 << 20, 256 << 10

_PYTHON = re.compile(r"\$\{interpreter\}|python[\d.]*|torchrun|accelerate|deepspeed|.*\.py")
_IMPORTS = re.compile(rb"(?m)(?:^[ \t]*(?:from|import)|; *import|\s-m|_target_:) +([\w., ]+)")
_SECRET_NAME = re.compile(
    r"(?i)(?:.*[._-])?(?:secrets?|credentials?|creds|tokens?|passwords?|(?:api_?)?keys?|kaggle|service.?account)"
    r"(?:[._-].*)?\.(?!py$)\w+|(?:secrets?|credentials)\.py|\.env.*|.*\.(?:pem|key|p12|env)|\.netrc|id_[a-z\d]+"
)
_SECRET_TEXT = re.compile(
    rb"(?i)PRIVATE KEY-|(?:api_?key|secret(?:_?\w*key)?|password|(?:access|auth|api|hf)_?token)['\"]?"
    rb" *[:=] *['\"]?[^\s'\"$<{]{8}"
)


def is_credential(path: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(os.path.basename(path)))


def has_secret(config: bytes) -> bool:
    return bool(_SECRET_TEXT.search(config))


def read_live(objective: Objective, key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        path = Path(objective.top, key)
        return kinds.settings_among(os.listdir(path)) if key.endswith("/") else path.read_bytes()
    return None


class Snapshot:
    """Its paths are absolute. The record's are `Objective.key`s.

    Attributes:
        objective: The one that it was taken for, with all that it found except how it is stored.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self.files = objective, dict[str, bytes]()
        self._marks: dict[str, str] = {}  # The files that were seen and not taken.
        self._walk, self._packages, self._sizes = project.Walk(), dict[str, str](), dict[str, int]()
        named = [path for word in objective.command or () for path in _files_in(word, objective.cwd)]
        shell = [path for path in named if path.endswith(project.SHELL) or _is_shell_script(path)]
        scripts = b"\n".join(Path(each).read_bytes() for each in shell).decode(errors="replace")
        written = {
            os.path.normpath(os.path.join(objective.cwd, each)): each for each in kinds.written_by(scripts)
        }
        sources = [os.path.join(objective.top, each) for each in objective.sources]
        sources += [path for path in named if path.endswith(project.KINDS) and path not in written]
        self._marks = dict.fromkeys(written, LEFT_OUT)
        if not objective.live:
            self._take_all(sources)
        programs = (
            os.path.basename(w)
            for w in objective.command or ()
            if w not in ("env", "${env}") and "=" not in w
        )
        unserved = [] if _PYTHON.fullmatch(next(programs, "python")) or objective.live else named
        inside = [each for each in unserved if not each.endswith(".py") and each not in written]
        texts = (
            self.files.values()
            if self.files
            else [Path(p).read_bytes() for p in sources if os.path.isfile(p)]
        )
        self.objective = dataclasses.replace(
            objective,
            sources={objective.key(path): self.meaning(path) for path in sources},
            guarded={key: of_file(path) for path in inside if not os.path.isabs(key := objective.key(path))},
            rewritten=[objective.key(path) for path, word in written.items() if scripts.count(word) > 1],
            libraries=self._libraries(sources),
            variables=variables.described(objective.variables, texts),
            git=project.commit_of(
                objective.top, (each for each in [*self.files, *sources] if each.endswith(".py"))
            ),
        )

    def read(self, key: str) -> bytes | None:
        frozen = self.files.get(os.path.join(self._objective.top, key))
        return read_live(self._objective, key) if frozen is None else frozen

    def meaning(self, key: str) -> str:
        return meaning(key, self.read(key))

    def stored(self, folder: Path) -> tuple[Objective, dict[str, bytes]]:
        """The files to add to a sweep's code `folder`, and the objective that names them."""
        places = {entry[0]: entry for entry in _stored_in(folder)}
        hashes = {path: hashlib.sha256(data).hexdigest()[:20] for path, data in sorted(self.files.items())}
        new = {sha: self.files[path] for path, sha in hashes.items() if sha not in places}
        pack, offset = hashlib.sha256(packed := b"".join(new.values())).hexdigest()[:16] + ".pack", 0
        for sha, data in new.items():
            places[sha], offset = [sha, pack, offset, len(data)], offset + len(data)
        key, listed = self._objective.key, dict[str, Json]()
        for path, entry in (self._marks | {path: places[sha] for path, sha in hashes.items()}).items():
            while True:
                path, name = os.path.split(path)
                is_known = path in listed
                listed.setdefault(path, {})[name], entry = entry, FOLDER
                if is_known or path in (self._objective.top, "/"):
                    break
        manifest = {
            "folders": {key(folder): entries for folder, entries in listed.items()},
            "whole": sorted(map(key, self._walk.whole)),
            "modules": {name: key(os.path.dirname(path)) for name, path in self._packages.items()},
            "live": self._objective.live,
            "packages": kinds.packages(),
        }
        data = json.dumps(manifest, sort_keys=True).encode()
        name = hashlib.sha256(data).hexdigest()[:16] + ".files"
        packs = sorted({places[sha][1] for sha in hashes.values()})
        files = ({pack: packed} if new else {}) | {name: data}
        return dataclasses.replace(self.objective, snapshot=name, packs=packs), files

    def _libraries(self, sources: list[str]) -> list[str]:
        """Follows imports by name through the project, where other files may use what the objective does not."""
        by_name = collections.defaultdict(list)
        for path in (each for each in self.files if each.endswith(".py")):
            by_name[path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]].append(path)
        texts = [" ".join(self._objective.command or ()).encode(errors="replace")]
        texts += [self.read(path) or b"" for path in sources]
        names, seen = list(self._objective.modules), set[str]()
        tops = set(names)
        while texts or names:
            for name in set(names) - seen:
                seen.add(name)
                texts += [self.files[path] for path in by_name.get(name, ())]
            lines = _IMPORTS.findall(texts.pop()) if texts else ()
            modules = (each for line in lines for each in line.partition(b" import")[0].split(b","))
            tops.update(top[0].decode() for each in modules if (top := re.match(rb"\w+", each.strip())))
            names = [name.decode() for line in lines for name in re.findall(rb"(?<!as )\b\w+", line)]
        return sorted(tops - by_name.keys() - sys.stdlib_module_names)

    def _take_all(self, sources: list[str]) -> None:
        root, walk = self._objective.top, self._walk
        for folder in dict.fromkeys([root, self._objective.cwd]):
            if folder not in walk.whole:
                walk.add(folder)
        self._take([*sources, *walk.files, *project.tracked(root)])
        outside = project.importable_outside_site()
        while used := {name: path for name, path in outside.items() if self._imports(name, path)}:
            self._packages |= used
            outside = {name: path for name, path in outside.items() if name not in used}
            for path in used.values():
                if os.path.isdir(path) and path not in walk.whole:
                    walk.add(path)
            self._take([*walk.files, *(path for path in used.values() if path.endswith(".py"))])

    def _imports(self, name: str, path: str) -> bool:
        word, pattern = (
            name.encode(),
            re.compile(rb"(?:from|import|-m|_target_:) +%b\b" % re.escape(name.encode())),
        )
        texts = [" ".join(self._objective.command or ()).encode(errors="replace"), *self.files.values()]
        is_held = name in self._objective.modules or any(
            f"{each}/".startswith(f"{path}/") for each in self.files
        )
        return is_held or any(word in text and pattern.search(text) for text in texts)

    def _take(self, paths: list[str]) -> None:
        sizes = {}
        for path in (
            each for each in dict.fromkeys(paths) if each not in self.files and each not in self._marks
        ):
            with contextlib.suppress(OSError):
                size = os.stat(path).st_size
                limit = MAX_TEXT_BYTES if path.endswith(kinds.MAYBE_DATA) else MAX_CONFIG_BYTES
                self._marks[path] = LEFT_OUT
                if (
                    os.path.isfile(path)
                    and not is_credential(path)
                    and (path.endswith(".py") or size <= limit)
                ):
                    sizes[path] = size
        self._sizes |= sizes
        if len(self._sizes) > MAX_FILES or sum(self._sizes.values()) > MAX_BYTES:
            raise BadInput(self._too_large())
        for path in sizes:
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                data = file.read()
                if not path.endswith(".py") and has_secret(data):
                    self._marks[path] = WATCHED
                else:
                    self.files[path] = data

    def _too_large(self) -> str:
        sizes = self._sizes
        largest = sorted(sizes, key=sizes.__getitem__)[:-6:-1]
        return (
            f"the project in {self._objective.top} has {len(sizes):,} files of code and configs, of "
            f"{sum(sizes.values()) >> 20:,} MB, and at most {MAX_FILES:,} files and {MAX_BYTES >> 20} MB are frozen. "
            f"The largest are {', '.join(f'{self._objective.key(p)} ({sizes[p] >> 10:,} KB)' for p in largest)}. "
            "Move those out, work from the project's own folder, or give snapshot=False."
        )


def _files_in(word: str, cwd: str) -> list[str]:
    """Those that an item of a command names: itself, a flag's value, a `${config:}`, or a word of a shell's line."""
    paths = (os.path.join(cwd, each) for each in {word, *re.split(r"[\s=;&|<>'\"}]|\$\{config:", word)[:200]})
    files = sorted(each for each in paths if len(each) < 4000 and os.path.isfile(each))
    return [os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each)) for each in files]


def _is_shell_script(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return bool(re.match(rb"#!.*sh\b", file.readline(200)))
    return False


def _stored_in(folder: Path) -> Iterator[list[Any]]:
    sizes = {each.name: each.stat().st_size for each in folder.glob("*.pack")}
    for manifest in folder.glob("*.files"):
        with contextlib.suppress(ValueError):
            entries = (
                each
                for files in json.loads(manifest.read_bytes())["folders"].values()
                for each in files.values()
            )
            yield from (e for e in entries if isinstance(e, list) and e[2] + e[3] <= sizes.get(e[1], -1))
