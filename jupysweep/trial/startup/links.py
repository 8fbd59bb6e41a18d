"""The links by which a trial's own folder, or a host's copy of the project, leads to files that it does not hold."""

from __future__ import annotations

import contextlib
import os

MAX_EXPANDED = 200_000
# The modification time of an empty file that stands in for one that was not sent to a host.
STAND_IN_TIME = 1


def link(folder: str, name: str, path: str) -> None:
    """Make `path` a link to `name` in `folder`. The dot in its target tells it from a link of the user's own."""
    os.symlink(f"{folder}/./{name}", path)


def is_ours(path: str) -> bool:
    try:
        return "/./" in os.readlink(path)
    except OSError:
        return False


def is_stand_in(about: os.stat_result) -> bool:
    return about.st_size == 0 and about.st_mtime == STAND_IN_TIME


def detach(path: str, keep_contents: bool) -> None:
    """Put a file of its own in place of a link, so that writing to it changes nothing else."""
    draft = f"{path}.jupysweep-{os.getpid()}"
    if keep_contents:
        import shutil

        shutil.copy2(path, draft)
    else:
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT, os.stat(path).st_mode & 0o777 | 0o200))
    os.replace(draft, path)


def folder_links(top: str) -> list[str]:
    """Our links to folders below `top`, which a walk from there would not enter. Hidden ones are left out."""
    found: list[str] = []
    for folder, inner, _ in os.walk(top):
        inner[:] = [name for name in inner if name[0] != "."]
        found += filter(is_ours, (f"{folder}/{name}" for name in inner))
    return found


def expand(path: str) -> bool:
    """Put real folders, with links to their files, in place of a link to a folder. False if there are too many."""
    import shutil

    source, count = os.path.realpath(path), 0
    draft = f"{os.path.dirname(path)}/.jupysweep-draft-{os.urandom(6).hex()}"
    try:
        for folder, inner, names in os.walk(source):
            count += len(names) + len(inner)
            if count > MAX_EXPANDED:
                return False
            os.mkdir(target := draft + folder[len(source) :])
            for name in names:
                link(folder, name, f"{target}/{name}")
            for name in inner:
                if os.path.islink(f"{folder}/{name}"):
                    os.symlink(os.path.realpath(f"{folder}/{name}"), f"{target}/{name}")
        with contextlib.suppress(OSError):  # Another process has just done the same.
            os.unlink(path)
            os.rename(draft, path)
        return True
    finally:
        shutil.rmtree(draft, ignore_errors=True)
