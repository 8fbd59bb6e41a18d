"""Build a real folder that looks like the project: a trial's own folder, or a host's copy."""

import contextlib
import os
import shutil
from collections.abc import Collection, Container, Iterator, Mapping
from typing import Literal, NamedTuple

from jupysweep.spec.paths import is_among, way_to
from jupysweep.trial.node.project import scan
from jupysweep.trial.startup import links
from jupysweep.trial.startup.frozen import Manifest

SMALL_BYTES = 1 << 20


class Item(NamedTuple):
    """What is put at one path, and the path that it comes from.

    A "link" is one of ours. A "symlink" is the user's own, and its `source` is its target. A "hard link" becomes a copy
    where none can be made. A "frozen" file has the manifest's bytes. A "stand-in" is empty.
    """

    kind: Literal["folder", "link", "symlink", "hard link", "copy", "frozen", "stand-in"]
    source: str = ""


Plan = dict[str, Item]  # By key.


def like(
    source: str, with_code: Collection[str], needed: Collection[str], sweep: str, copies_small_files: bool
) -> Plan:
    """The plan for a folder that looks like `source`.

    Small folders become real ones, with links to their files. Large and hidden ones are linked whole.

    Args:
        with_code: The keys of folders that have frozen files.
        needed: The keys of folders that must be real, whatever their size.
    """
    with_code = {os.path.normpath(f"{source}/{key}") for key in with_code}
    needed = {os.path.normpath(f"{source}/{key}") for key in needed}
    folders, _ = scan.small_folders(source, with_code, needed, sweep, follows_links=False)
    plan: Plan = {}
    for entry in (each for entries in folders.values() for each in entries if each.name != "__pycache__"):
        key = entry.path[len(source) + 1 :]
        if entry.path in folders:
            plan[key] = Item("folder")
        elif entry.is_symlink() and not (copies_small_files and is_small(entry.path)):
            plan[key] = Item("symlink", _target(entry.path, source))
        else:
            plan[key] = Item("copy" if copies_small_files and is_small(entry.path) else "link", entry.path)
    return plan


def without(plan: Plan, keys: Container[str]) -> Plan:
    """The plan less these paths, and less all that lies in them."""
    return {key: item for key, item in plan.items() if not is_among(key, keys)}


def is_small(path: str) -> bool:
    try:
        return os.path.isfile(path) and os.path.getsize(path) <= SMALL_BYTES
    except FileNotFoundError:  # Another trial has just removed it.
        return False


def _target(link: str, root: str) -> str:
    """The target for a link's copy. One that leads out of the project must lead to the same place from there."""
    target = os.readlink(link)
    whole = os.path.normpath(os.path.join(os.path.dirname(link), target))
    return target if os.path.isabs(target) or f"{whole}/".startswith(f"{root}/") else whole


def frozen_files(manifest: Manifest) -> Plan:
    """The frozen files that are in the project, each with the live file that gives it its time and its mode."""
    keys = ((manifest.key(path), path) for path in manifest.files())
    return {key: Item("frozen", path) for key, path in keys if not os.path.isabs(key)}


def with_folders(plan: Mapping[str, Item]) -> Iterator[tuple[str, Item]]:
    """A plan's items and their folders, in an order in which they can be made. None lies behind a link."""
    kinds: dict[str, str] = {}
    for key in sorted(plan):
        folder = key.rpartition("/")[0]
        if kinds.get(folder, "") != "folder":
            missing = [each for each in way_to(folder) if kinds.get(each) != "folder"]
            if any(each in kinds for each in missing):
                continue
            for each in reversed(missing):
                kinds[each] = "folder"
                yield each, Item("folder")
        if key not in kinds:
            kinds[key] = plan[key].kind
            yield key, plan[key]


def place(item: Item, path: str, manifest: Manifest) -> None:
    """Make one item where there is nothing yet.

    Raises:
        FileExistsError: Something is there.
    """
    match item.kind:
        case "folder":
            os.mkdir(path)
        case "link":
            links.link(*os.path.split(item.source), path)
        case "symlink":
            os.symlink(item.source, path)
        case "hard link":
            try:
                os.link(item.source, path)
            except FileExistsError:
                raise
            except OSError:
                place(Item("copy", item.source), path, manifest)
        case "copy":
            _create(path, b"", 0o600, None)
            shutil.copy2(item.source, path)
        case "frozen":
            _place_frozen(item.source, path, manifest)
        case "stand-in":
            _create(path, b"", 0o644, links.STAND_IN_TIME * 10**9)


def _place_frozen(live: str, path: str, manifest: Manifest) -> None:
    """Write a frozen file. If it has been edited or removed since, it gets the time of the manifest."""
    data = manifest.read(live)
    mode, modified = 0o755 if data.startswith(b"#!") else 0o644, manifest.frozen_at
    with contextlib.suppress(OSError):
        about = os.stat(live)
        mode, modified = about.st_mode & 0o777, min(modified, about.st_mtime_ns)
    _create(path, data, mode, modified)


def _create(path: str, data: bytes, mode: int, modified: int | None) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        if modified is not None:
            os.utime(descriptor, ns=(modified, modified))
    finally:
        os.close(descriptor)
