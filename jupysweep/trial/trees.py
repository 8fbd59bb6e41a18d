"""Folders as they travel between a driver and a node: each name with its info, and files in chunks."""

import contextlib
import os
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from jupysweep.disk import write_sparsely
from jupysweep.trial.protocol import FileInfo

CHUNK_BYTES = 1 << 20
DRAFT = ".jupysweep-draft"


def info_of(path: str | Path, aliases: Sequence[str] = ()) -> FileInfo:
    """A path's info. A link within the first of `aliases`, which are names of one folder, is made relative."""
    about = os.lstat(path)
    if not stat.S_ISLNK(about.st_mode):
        is_file = stat.S_ISREG(about.st_mode)
        return [about.st_size, about.st_mtime_ns, stat.S_IMODE(about.st_mode)] if is_file else None
    target = os.readlink(path)
    for alias in aliases:
        if target.startswith(f"{alias}/"):
            return os.path.relpath(aliases[0] + target[len(alias) :], os.path.dirname(path))
    return target


def tree(root: str, relative: str = "", aliases: Sequence[str] = ()) -> dict[str, FileInfo]:
    """`relative` and all that is in it, by paths from `root`, each folder before what it holds."""
    found: dict[str, FileInfo] = {}
    pending = [relative]
    while pending:
        path = os.path.join(root, name := pending.pop())
        with contextlib.suppress(FileNotFoundError):  # A running trial has just removed it.
            info = info_of(path, (root, *aliases))
            names = os.listdir(path) if info is None and os.path.isdir(path) else None
            if name and (info is not None or names is not None):  # Else it is a socket or a pipe.
                found[name] = info
            pending += [os.path.join(name, each) for each in names or () if not each.startswith(DRAFT)]
    return found


def put(
    path: Path, info: FileInfo, sender: str, offset: int = 0, data: bytes = b"", last: bool = True
) -> None:
    """Take in a folder, a link, or a chunk of a file. What was there stays until the new one is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}-{sender}")
    if info is None:
        if path.is_symlink() or not path.is_dir():
            remove(path)
        path.mkdir(exist_ok=True)
        return
    if offset == 0:
        draft.unlink(missing_ok=True)
    if isinstance(info, str):
        draft.symlink_to(info)
    else:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, info[2] & 0o777 | 0o600), "wb") as file:
            file.seek(offset)
            write_sparsely(file, data)
            file.flush()
            if last:
                # Scripts take the newest checkpoint by its time.
                os.utime(file.fileno(), ns=(info[1], info[1]))
                os.fsync(file.fileno())
    if last:
        if path.is_dir():
            remove(path)
        draft.replace(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
