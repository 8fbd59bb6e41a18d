"""A checkpoint is a folder that holds one item: a pickled object, or a copy of the user's file or folder.

It is written under a draft name and synced; the runner then gives it its real name, which ends in its `measure`.
"""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupysweep.disk import patient, write_sparsely
from jupysweep.errors import BadInput, SweepError, is_full_disk
from jupysweep.permissions import make_private
from jupysweep.spec.objects import with_paths
from jupysweep.spec.values import Json

PICKLED = "checkpoint.cloudpickle"
STATES = ".jupysweep-random"  # Beside the item. See `generators`.


@patient
def draft(checkpoint: Any, parent: str, attempt: int, states: bytes | None = None) -> str:
    """Write a checkpoint into a new folder under `parent`. Returns the path of its item."""
    folder = Path(parent, f"{attempt}-draft-{os.urandom(6).hex()}")
    folder.mkdir(parents=True)
    try:
        item = _copy(checkpoint, folder) if isinstance(checkpoint, Path) else _dump(checkpoint, folder)
        if states:
            (folder / STATES).write_bytes(states)
        for path in folder.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError) and is_full_disk(error):
            raise OSError(error.errno, error.strerror, parent) from None
        raise
    return str(item)


def measure(item: Path) -> str:
    """How many files and bytes a checkpoint has, as the end of its folder's name."""
    files = [each for each in (item, *item.rglob("*")) if each.is_file()]
    return f"_{len(files)}_{sum(each.stat().st_size for each in files)}"


@patient
def damage(item: Path) -> str | None:
    """What a checkpoint has lost since it was made. One of format 1 has no measure in its name."""
    _, *made = item.parent.name.split("_")
    _, *now = measure(item).split("_")
    if now == made or (not made and now[0] != "0"):
        return None
    if not item.parent.parent.exists():
        return "its checkpoints have been removed, as clean() does."
    had = f", of {made[0]} and {int(made[1]):,}" if made else ""
    return f"its checkpoint {item} is damaged: it has {now[0]} file(s) and {int(now[1]):,} bytes left{had}."


def load(item: Path) -> Any:
    from jupysweep.project.pickles import Unpickler

    if words := damage(item):
        raise SweepError(f"the trial cannot be restored, since {words} Restore it from a backup.")
    if item.name != PICKLED:
        return item
    try:
        file = item.open("rb")
    except PermissionError:
        raise BadInput(
            f"{item} is a pickle, and so private to its owner. They can share it with chmod."
        ) from None
    with file:
        return Unpickler(file).load()


def working_copy(item: Path, parent: str, attempt: int) -> Path:
    """A copy that the trial may write to. A node's ranks share one, which goes when the attempt ends."""
    node = os.environ.get("GROUP_RANK", "0")
    folder = Path(
        parent, f"{attempt}-draft-{node}.{item.parent.parent.name}.{item.parent.name.replace('-', '.')}"
    )
    done = folder / ".done"
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        while not done.exists():
            time.sleep(0.02)
    else:
        _copy(item, folder)
        done.touch()
    return folder / item.name


def for_attempt(
    objects: list[tuple[list[str], Json]], locate: Callable[[str], str], parent: str, attempt: int
) -> list[tuple[list[str], Json]]:
    """An order's objects with their full paths. Another sweep's checkpoint is copied, unless it is a pickle.

    A trial may then write to its copy, as a script does that resumes from a file and saves to it.
    """
    found = []
    for path, given in objects:
        entry = with_paths(given, locate)
        if "checkpoint" in entry:
            item = Path(entry["checkpoint"])
            own = str(item if item.name == PICKLED else working_copy(item, parent, attempt))
            entry |= {"checkpoint": own, "plain": own}
        found.append((path, entry))
    return found


def _dump(checkpoint: Any, folder: Path) -> Path:
    from jupysweep.project.pickles import Pickler

    try:
        with (folder / PICKLED).open("wb") as file:
            make_private(file.fileno())
            Pickler(file).dump(checkpoint)
    except Exception as error:
        if is_full_disk(error):
            raise
        raise BadInput(
            f"the checkpoint cannot be pickled: {error}. Pass plain data such as a state_dict, "
            "or save a file yourself and pass its Path."
        ) from error
    return folder / PICKLED


def _copy(source: Path, folder: Path) -> Path:
    source = Path(os.path.abspath(source))
    if not source.exists():
        raise BadInput(f"the checkpoint {source} does not exist. Write it before you report it.")
    if folder.is_relative_to(source):
        raise BadInput(f"the checkpoint {source} holds the sweep's own folder. Save it in js.current().dir.")
    item = folder / source.name
    if source.is_dir():
        # Copying the files one by one keeps a full disk's error, which copytree would turn into text.
        for parent, _, names in os.walk(source, followlinks=True):
            (item / os.path.relpath(parent, source)).mkdir(exist_ok=True)
            for name in names:
                _copy_file(Path(parent, name), item / os.path.relpath(parent, source) / name)
    else:
        _copy_file(source, item)
    return item


def _copy_file(source: Path, target: Path) -> None:
    """A sparse file stays sparse."""
    about = source.stat()
    if about.st_blocks * 512 >= about.st_size:
        shutil.copy(source, target)
        return
    with source.open("rb") as old, target.open("wb") as new:
        while block := old.read(1 << 16):
            write_sparsely(new, block)
    shutil.copymode(source, target)
