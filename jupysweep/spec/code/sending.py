"""What goes to a host that shares no disk: what git would take, less credentials, and what the user includes."""

import collections
import contextlib
import glob
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from jupysweep.errors import BadInput
from jupysweep.spec.code.project import git
from jupysweep.spec.code.snapshot import has_secret, is_credential
from jupysweep.trial.site.kinds import CONFIGS

MAX_FILES, MAX_BYTES = 100_000, 10 << 30  # What is included may be any size.
MAX_LEFT_OUT = 20_000
_NEVER = (".git", "__pycache__", ".ipynb_checkpoints")
_NOT_OURS = ("pyvenv.cfg", "conda-meta", "ledger/0.json")
_PRIVATE = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|docker|kaggle|git-credentials|pypirc|npmrc|pgpass|s3cfg|boto)|gcloud"
)
_PLURAL = re.compile(r"(?i).+[._-](tokens|keys)[._-].*|(tokens?|keys?)[_-].*")  # Such as a tokenizer has.

Listing = dict[str, list[int] | str | None]
_Rules = list[tuple[Path, GitIgnoreSpec]]  # The nearest first.


def _rules(folder: Path) -> _Rules:
    if not (folder / ".gitignore").is_file():
        return []
    text = (folder / ".gitignore").read_text(encoding="utf-8-sig", errors="surrogateescape")
    return [(folder, GitIgnoreSpec.from_lines(text.splitlines()))]


def _outer_rules(root: Path) -> _Rules:
    """Those of the repository around `root`; none if they ignore `root` itself, which is wanted."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    rules = [rule for parent in root.parents if parent.is_relative_to(top) for rule in _rules(parent)]
    return [] if _is_ignored(root, True, rules) else rules


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    verdicts = (spec.check_file(f"{path.relative_to(base)}{'/' * is_folder}").include for base, spec in rules)
    return next((each for each in verdicts if each is not None), False)


def _holds_secret(path: Path) -> bool:
    names = {path.name, path.resolve().name}
    if any(map(_PRIVATE.fullmatch, (*names, path.resolve().parent.name))):
        return True
    if not path.is_file() or path.stat().st_size > 1 << 20:
        return False
    is_named = any(is_credential(name) and not _PLURAL.fullmatch(name) for name in names)
    return is_named or (path.name.endswith(CONFIGS) and has_secret(path.read_bytes()))


def _walk(
    folder: Path, is_ignored: Callable[[Path], bool] | None, rules: _Rules
) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it goes as a link. In a repository, git says what it ignores."""
    names = git(str(folder), "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    is_ignored = is_ignored if names is None else {folder / name for name in names}.__contains__
    rules = _rules(folder) + rules
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if (
            path.name in _NEVER
            or _holds_secret(path)
            or any(os.path.exists(path / each) for each in _NOT_OURS)
        ):
            continue
        if is_ignored(path) if is_ignored else _is_ignored(path, is_folder, rules):
            near = [path, *(itertools.islice(path.iterdir(), 200) if is_folder else ())]
            leads_out = (
                each for each in near if each.is_symlink() and not each.resolve().is_relative_to(folder)
            )
            yield from ((each, True) for each in leads_out if not _holds_secret(each))
        elif is_folder:
            yield from _walk(path, is_ignored, rules)
        else:
            yield path, path.is_symlink() and not path.is_file()


def _file(path: Path) -> list[int]:
    about = path.stat()
    return [about.st_size, about.st_mtime_ns, stat.S_IMODE(about.st_mode)]


def _link(path: Path, root: str) -> str:
    """One that leads out of the project must do so from any copy."""
    target = os.path.normpath(path.parent / os.readlink(path))
    return os.path.relpath(target, path.parent) if f"{target}/".startswith(f"{root}/") else target


def included(root: str, cwd: str, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        places = (os.path.join(each, os.path.expanduser(pattern)) for each in (cwd, root))
        found = next(
            filter(None, ([p] if os.path.exists(p) else glob.glob(p, recursive=True) for p in places)), []
        )
        paths = [Path(os.path.normpath(each)) for each in found]
        if not paths or not all(path.is_relative_to(root) for path in paths):
            raise BadInput(
                f"include names {pattern!r}, which is not in the project {root}. Link to it from there."
            )
        for path in paths:
            inner = (
                Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names
            )
            yield from filter(Path.is_file, (path, *inner))


def listing(root: str, include: Sequence[str] = (), cwd: str | None = None) -> Listing:
    """Each file's size, time and mode, or a link's target, by its path from the root."""
    found: Listing = {}
    total = 0
    try:
        for path, is_link in _walk(Path(root), None, _outer_rules(Path(root))):
            name = str(path.relative_to(root))
            if is_link or path.is_file():
                found[name] = _link(path, root) if is_link else _file(path)
                total += 0 if is_link else path.stat().st_size
            if len(found) > MAX_FILES or total > MAX_BYTES:
                raise BadInput(
                    f"{root} is copied to each host, and has over {MAX_FILES:,} files or {MAX_BYTES >> 30} GB, "
                    f"counting {name}. List the data in .gitignore."
                )
        for path in included(root, cwd or root, include):
            for parent in path.relative_to(root).parents:
                found.pop(str(parent), None)  # A link to what is sent itself.
            found[str(path.relative_to(root))] = _file(path)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}. List it in .gitignore.") from None
    return found


def left_out(root: str, sent: Listing) -> list[str]:
    """The paths that are not sent, those nearest the root first, so that a trial that misses one is told why."""
    folders = {str(parent) for name in sent for parent in Path(name).parents}
    found: list[str] = []
    pending = collections.deque([Path(root)])
    while pending and len(found) < MAX_LEFT_OUT:
        with contextlib.suppress(OSError):
            for path in itertools.islice(pending.popleft().iterdir(), MAX_LEFT_OUT // 10):
                name = str(path.relative_to(root))
                if path.name not in _NEVER and not any(os.path.exists(path / each) for each in _NOT_OURS):
                    found += [name] * (name not in sent and name not in folders)
                    pending += [path] * (path.is_dir() and not path.is_symlink())
    return found
