"""Find a project's code and configs, without walking its data."""

import collections
import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from jupysweep.project.select import CONFIGS, KINDS, MAYBE_DATA, SETTINGS, is_kept_by_a_tool
from jupysweep.spec.values import Json
from jupysweep.trial.startup.installed import is_installed

_BARREN = 2000  # Entries with no code among them, after which a folder is taken for data.
_MANY = 200  # JSON and text files in one folder, past which they are data.
_SKIPPED = re.compile(r"\..*|__pycache__|node_modules|.*\.egg-info|wandb|mlruns|lightning_logs")
_RESULTS = re.compile(r"(?i)data|datasets?|outputs?|multirun|runs|logs?|results?|checkpoints?")
_LINKED = re.compile(r"(?i)co?nf|cfg|settings|params|prompts")


def root_of(cwd: str) -> str:
    """The git root around a folder, else that folder. A home that is kept in git is no project."""
    folders = (each for each in (Path(cwd), *Path(cwd).parents) if each != Path.home())
    return str(next((each for each in folders if os.path.exists(each / ".git")), cwd))


def git(root: str, *words: str) -> list[str] | None:
    """The names that git prints; None where there is no git, or no repository."""
    if not os.path.exists(os.path.join(root, ".git")):
        return None
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *words], cwd=root, capture_output=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return None if done.returncode else [each for each in os.fsdecode(done.stdout).split("\0") if each]


def commit_of(root: str, code: Iterable[str]) -> Json | None:
    """The repository's commit, and whether it is dirty.

    It is dirty if a tracked file has changed, or if a path in `code` is neither tracked nor ignored.
    """
    lines = git(root, "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "-z")
    if lines is None:
        return None
    untracked = tuple(os.path.join(root, line[2:]) for line in lines if line.startswith("? "))
    changed = any(line[0] not in "#?" for line in lines) or any(each.startswith(untracked) for each in code)
    return {"commit": lines[0].split()[-1], "dirty": changed}


def tracked(root: str) -> list[str]:
    """The code and configs that git tracks, wherever they lie."""
    names = [name for name in git(root, "ls-files", "-z") or () if name.endswith((".py", *CONFIGS))]
    counts = collections.Counter(os.path.dirname(name) for name in names if name.endswith(MAYBE_DATA))
    data = {
        each
        for each, count in counts.items()
        if count > _MANY or any(map(_RESULTS.fullmatch, each.split("/")))
    }
    is_data = len(counts) > _BARREN
    return [
        f"{root}/{n}"
        for n in names
        if not (n.endswith(MAYBE_DATA) and (is_data or os.path.dirname(n) in data))
    ]


class Walk:
    """A search of folders for code and configs, which gives up on folders that look like data.

    Attributes:
        files: The files that may be code or a config.
        whole: The folders in which every such file was seen.
    """

    def __init__(self) -> None:
        self.files: list[str] = []
        self.whole: list[str] = []
        self._seen: set[str] = set()

    def add(self, folder: str, is_top: bool = True) -> int:
        """Search a folder. Returns how many entries it looked at in vain, which is 0 if it found code."""
        if folder in self._seen and not is_top:
            return 0
        self._seen.add(folder)
        names, inner = self._list(folder, is_top)
        if not is_top and (is_kept_by_a_tool(folder) or is_installed(f"{folder}/")):
            return 0
        has_code = is_top or any(name.endswith(".py") for name in names)
        found = _code_and_configs(folder, names, has_code)
        files_before, whole_before = len(self.files), len(self.whole)
        has_code, barren = self._add_inner(folder, inner, has_code, barren=len(names) + len(inner))
        if not has_code and (barren >= _BARREN or _RESULTS.fullmatch(os.path.basename(folder))):
            del self.files[files_before:]
            del self.whole[whole_before:]
            self.files += _descriptions_of_data(folder, found)
            return barren
        self.files += [f"{folder}/{name}" for name in found if not name.startswith(".")]
        if found or is_top:
            self.whole.append(folder)
        return 0 if has_code else barren

    def _add_inner(self, folder: str, inner: list[str], has_code: bool, barren: int) -> tuple[bool, int]:
        """Search a folder's subfolders, those named like results last. Returns `has_code` and `barren` after that."""
        if folder in ("/", "/tmp", str(Path.home())):  # What else lies there is no part of one project.
            inner = [name for name in inner if name.startswith("conf") or _is_package(f"{folder}/{name}")]
        for name in sorted(inner, key=lambda name: bool(_RESULTS.fullmatch(name))):
            if barren >= _BARREN and not has_code:
                break
            if _SKIPPED.fullmatch(name) and not _is_package(f"{folder}/{name}"):
                continue
            count = len(self.files)
            barren += min(self.add(os.path.realpath(f"{folder}/{name}"), False), _BARREN // 10)
            has_code = has_code or any(each.endswith(".py") for each in self.files[count:])
        return has_code, barren

    @staticmethod
    def _list(folder: str, is_top: bool) -> tuple[list[str], list[str]]:
        names: list[str] = []
        inner: list[str] = []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for count, entry in enumerate(entries):
                follows = bool(_LINKED.match(entry.name))  # Other links lead to data, and to scratch disks.
                if entry.is_dir(follow_symlinks=follows):
                    inner.append(entry.name)
                else:
                    names.append(entry.name)
                if count == _BARREN and not is_top and not any(name.endswith(".py") for name in names):
                    break
        return names, inner


def _is_package(folder: str) -> bool:
    return os.path.exists(f"{folder}/__init__.py")


def _code_and_configs(folder: str, names: list[str], has_code: bool) -> list[str]:
    """The names that may be code or configs. JSON and text files may be data if many, or if far from code."""
    found = [name for name in names if name.endswith(KINDS)]
    if has_code and sum(name.endswith(MAYBE_DATA) for name in found) <= _MANY:
        return found
    is_data = len(found) > _MANY or _RESULTS.fullmatch(os.path.basename(folder))
    dropped = MAYBE_DATA if is_data else ".txt"
    return [name for name in found if not name.endswith(dropped)]


def _descriptions_of_data(folder: str, found: list[str]) -> list[str]:
    """The configs at the top of a data folder, such as data/coco.yaml."""
    if not os.path.basename(folder).startswith("data") or len(found) > _MANY:
        return []
    return [f"{folder}/{name}" for name in found if name.endswith(SETTINGS)]


def importable_outside_site() -> dict[str, str]:
    """The top modules that come from an editable install or an added path, each with its file or folder."""
    found: dict[str, str] = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            found |= {k: v for k, v in getattr(module, "MAPPING", {}).items() if "." not in k}
    for folder in reversed(own_import_path()):
        if folder != os.getcwd() and os.path.isdir(folder):
            names = (name for name in os.listdir(folder) if name.removesuffix(".py").isidentifier())
            found |= {name.removesuffix(".py"): f"{folder}/{name}" for name in names}
    paths = {
        name: os.path.realpath(path) for name, path in found.items() if name not in sys.stdlib_module_names
    }
    files = {
        name: next(filter(os.path.isfile, (p + "/__init__.py", p + ".py", p)), "")
        for name, p in paths.items()
    }
    return {
        name: file.removesuffix("/__init__.py")
        for name, file in files.items()
        if file.endswith(".py") and not is_installed(file)
    }


def own_import_path() -> list[str]:
    """`sys.path`, less what belongs to this Python: a trial has its own."""
    prefixes = tuple(
        os.path.join(each, "lib") for each in (sys.prefix, sys.base_prefix, Path.home() / ".local")
    )
    return [os.path.realpath(each) for each in sys.path if not os.path.abspath(each).startswith(prefixes)]
