"""List what goes to a machine that shares no disk: what `select` chooses, and what the user includes."""

import collections
import contextlib
import functools
import glob
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jupysweep.errors import BadInput
from jupysweep.project.ignored import Rules, ignored_by_git, is_ignored_by, outer_rules, rules_of
from jupysweep.project.select import has_secret_name, is_kept_by_a_tool, may_hold_secret
from jupysweep.spec.objective import Objective
from jupysweep.spec.paths import is_among
from jupysweep.trial.startup.frozen import Manifest

MAX_FILES, MAX_BYTES = 100_000, 10 << 30  # What is included may be any size.
MAX_LEFT_OUT = 2000

Listing = dict[str, list[int] | str | None]


def _walk(
    folder: Path, is_ignored: Callable[[Path], bool] | None, rules: Rules
) -> Iterator[tuple[Path, bool]]:
    """The paths to send, each with whether it goes as a link. In a repository, git says what it ignores."""
    names = ignored_by_git(str(folder))
    if names is not None:
        is_ignored = {folder / name for name in names}.__contains__
    rules = rules_of(folder) + rules
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if is_kept_by_a_tool(path) or has_secret_name(path):
            continue
        if is_ignored(path) if is_ignored else is_ignored_by(path, is_folder, rules):
            yield from ((each, True) for each in _links_out_of(folder, path, is_folder))
        elif is_folder:
            yield from _walk(path, is_ignored, rules)
        elif not may_hold_secret(path):
            yield path, path.is_symlink() and not path.is_file()


def _links_out_of(folder: Path, ignored: Path, is_folder: bool) -> Iterator[Path]:
    """The links that lead out of `folder`, among an ignored path and its first entries. Data is often linked in."""
    near = [ignored]
    if is_folder:
        with contextlib.suppress(PermissionError):
            near += itertools.islice(ignored.iterdir(), 200)
    for path in near:
        if path.is_symlink() and not path.resolve().is_relative_to(folder) and not may_hold_secret(path):
            yield path


def _file(path: Path) -> list[int]:
    about = path.stat()
    return [about.st_size, about.st_mtime_ns, stat.S_IMODE(about.st_mode)]


def _link(path: Path, root: str) -> str:
    """A link's target for a copy of the project: relative if it is in the project, and else absolute."""
    target = os.path.normpath(path.parent / os.readlink(path))
    return os.path.relpath(target, path.parent) if f"{target}/".startswith(f"{root}/") else target


def named_by(root: str, cwd: str, patterns: Sequence[str]) -> Iterator[Path]:
    """The files and folders that `include` names."""
    for pattern in patterns:
        expanded = os.path.expanduser(pattern)
        found = _matches(os.path.join(cwd, expanded)) or _matches(os.path.join(root, expanded))
        paths = [Path(os.path.normpath(each)) for each in found]
        if not paths or not all(path.is_relative_to(root) for path in paths):
            raise BadInput(
                f"include names {pattern!r}, which is not in the project {root}. Link to it from there."
            )
        yield from paths


def _matches(pattern: str) -> list[str]:
    return [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)


def _included(root: str, cwd: str, patterns: Sequence[str]) -> Iterator[Path]:
    for path in named_by(root, cwd, patterns):
        inner = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
        yield from filter(Path.is_file, (path, *inner))


def listing(root: str, include: Sequence[str] = (), cwd: str | None = None) -> Listing:
    """The files to send, by their paths from the root: each with its size, time and mode, or a link's target."""
    found: Listing = {}
    total = 0
    try:
        for path, is_link in _walk(Path(root), None, outer_rules(Path(root))):
            name = str(path.relative_to(root))
            if is_link:
                found[name] = _link(path, root)
            elif path.is_file():
                found[name] = _file(path)
                total += path.stat().st_size
            if len(found) > MAX_FILES or total > MAX_BYTES:
                raise BadInput(
                    f"{root} is copied to each host, and has over {MAX_FILES:,} files or {MAX_BYTES >> 30} GB, "
                    f"counting {name}. List the data in .gitignore."
                )
        for path in _included(root, cwd or root, include):
            for parent in path.relative_to(root).parents:
                found.pop(str(parent), None)  # A link to what is sent itself.
            found[str(path.relative_to(root))] = _file(path)
    except OSError as error:
        raise BadInput(f"cannot read {error.filename}: {error.strerror}. List it in .gitignore.") from None
    return found


def left_out(root: str, sent: Listing, is_named: Callable[[str], bool]) -> list[str]:
    """The paths that are not sent, those nearest the root first. A folder's ends in a slash.

    Even the name of a hidden file or of a credential stays here, unless the objective's code `is_named` it.
    """
    folders = {str(parent) for name in sent for parent in Path(name).parents}
    found: list[str] = []
    pending = collections.deque([Path(root)])
    while pending and len(found) < MAX_LEFT_OUT:
        with contextlib.suppress(OSError):
            for path in itertools.islice(pending.popleft().iterdir(), MAX_LEFT_OUT // 10):
                name = str(path.relative_to(root))
                is_folder = path.is_dir() and not path.is_symlink()
                if (name in sent and not is_folder) or is_kept_by_a_tool(path):
                    continue
                if name not in folders:
                    is_private = path.name[0] == "." or has_secret_name(path)
                    if is_private and not is_named(path.name):
                        continue
                    found.append(f"{name}/" if is_folder else name)
                if is_folder:
                    pending.append(path)
    return found


def unsent_of(objective: Objective, code: Path, sent: Listing) -> list[str]:
    """What a host's copy has stand-ins for. `code` is the sweep's folder of that name."""
    manifest = Manifest(objective.top, objective.snapshot and str(code / objective.snapshot))

    @functools.cache
    def texts() -> bytes:
        parts = [manifest.read(path) for path in manifest.files() if manifest.key(path) in objective.sources]
        if objective.file:
            parts.append((code / objective.file).read_bytes())
        words = [*(objective.command or ()), *objective.named]
        if "dotenv" in objective.libraries:
            words.append(".env")
        return b" ".join([*parts, *map(os.fsencode, words)])

    def is_named(name: str) -> bool:
        return bool(re.search(rb"(?<!\w)%b(?![A-Za-z])" % re.escape(os.fsencode(name)), texts()))

    sweeps = objective.key(str(code.parents[1]))
    return [
        name for name in left_out(objective.top, sent, is_named) if not is_among(name.rstrip("/"), [sweeps])
    ]
