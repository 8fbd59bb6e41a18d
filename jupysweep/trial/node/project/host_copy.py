"""A version's copy of the project, on an SSH host or behind a login node. There it plays the project's part.

A file that was not sent has an empty stand-in, so that a trial sees the names that it would see at home, and so that
jupysweep sees whether it reads one.
"""

import contextlib
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from jupysweep.spec.paths import way_to
from jupysweep.trial import trees
from jupysweep.trial.node.project import project_tree
from jupysweep.trial.node.project.project_tree import Item, Plan
from jupysweep.trial.protocol import Code, FileInfo
from jupysweep.trial.startup import links
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.writes import COPY_MANIFEST

DISPUTED = "disputed"  # The source of a stand-in for a file that the two sides have with different contents.
_LIFTED = ".jupysweep-lifted"  # A file for each stand-in that a trial has read, with its key.


def plan_for(
    sent: str,
    files: dict[str, FileInfo],
    unsent: Iterable[str],
    manifest: Manifest,
    own: str | None = None,
    shared: Collection[str] = (),
    included: Collection[str] = (),
) -> Plan:
    """The frozen files, those that were `sent`, what only the host's `own` folder has, and stand-ins for the rest.

    The host's small files are copied, so that no trial can change them. A folder that is `included` has only what
    was sent.
    """
    plan = {key: _sent_item(f"{sent}/{key}", entry) for key, entry in files.items()}
    for key, item in project_tree.frozen_files(manifest).items():
        # One that was sent unchanged keeps its time and its mode.
        if not _is_copy_of(plan.get(key), item, manifest):
            plan[key] = item
    hosts: Plan = {}
    if own:
        hosts = _host_files(own, plan, shared, included)
        linked = {key: Item("link", f"{own}/{key}") for key in shared if os.path.lexists(f"{own}/{key}")}
        plan = project_tree.without(hosts | plan, linked) | linked
    theirs = hosts.keys() - {each for key in files for each in way_to(key)}
    return _with_stand_ins(plan, unsent, theirs)


def _sent_item(path: str, entry: FileInfo) -> Item:
    if entry is None:
        return Item("folder")
    if isinstance(entry, str):
        return Item("symlink", entry)
    return Item("copy" if entry[0] <= project_tree.SMALL_BYTES else "hard link", path)


def _is_copy_of(sent: Item | None, frozen: Item, manifest: Manifest) -> bool:
    if sent is None or sent.kind != "copy":
        return False
    return Path(sent.source).read_bytes() == manifest.read(frozen.source)


def _host_files(own: str, plan: Plan, shared: Collection[str], included: Collection[str]) -> Plan:
    """The plan for what the host's own folder has. Folders that hold anything of `plan` are real ones."""
    needed = {each for key in (*plan, *shared) for each in way_to(os.path.dirname(key))} - set(shared)
    hosts = project_tree.like(own, (), needed, f"{own}/sweeps/any", copies_small_files=True)
    return project_tree.without(hosts, {".git", ".jupysweep", "sweeps", *included})


def _with_stand_ins(plan: Plan, unsent: Iterable[str], theirs: Collection[str]) -> Plan:
    """The plan with a stand-in for each unsent path, except within `theirs`, which only the host has."""
    plan = dict(plan)
    for name in unsent:
        key = name.rstrip("/")
        if not any(each in theirs for each in way_to(key)):
            plan.setdefault(key, Item("folder" if name.endswith("/") else "stand-in"))
    return plan


def refresh(copy: Path, plan: Plan, manifest: Manifest, sources: list[str]) -> None:
    """Bring a copy up to date. What trials have written there stays, unless a new file has come in its place."""
    before = _read(copy).get("placed", {})
    copy.mkdir(parents=True, exist_ok=True)
    wanted = dict(project_tree.with_folders(plan))
    origins = {key: _origin(item, manifest) for key, item in wanted.items()}
    for key in sorted(before, reverse=True):
        origin, entry = before[key]
        is_replaced = key in wanted and wanted[key] != Item("stand-in")
        if origins.get(key) != origin and (is_replaced or _entry(copy / key) == entry):
            with contextlib.suppress(OSError):  # A folder that still holds something.
                if _entry(copy / key) is None:
                    (copy / key).rmdir()
                else:
                    (copy / key).unlink()
    after = {}
    for key, item in wanted.items():
        if key not in before and item.kind not in ("folder", "stand-in"):
            trees.remove(copy / key)
        try:
            project_tree.place(item, str(copy / key), manifest)
            after[key] = [origins[key], _entry(copy / key)]
        except FileExistsError:
            if key in before or item.kind == "folder":
                after[key] = [origins[key], before[key][1] if key in before else None]
        except (FileNotFoundError, PermissionError):  # It has gone, or is not ours to read.
            trees.remove(copy / key)
    shutil.rmtree(copy / _LIFTED, ignore_errors=True)
    (copy / COPY_MANIFEST).write_text(json.dumps({"sources": sources, "placed": after}))


def _origin(item: Item, manifest: Manifest) -> list[Any]:
    """What changes when the item must be placed again."""
    if item.kind == "frozen":
        return [item.kind, manifest.entry(item.source)[0]]
    with contextlib.suppress(OSError):
        if item.kind in ("copy", "hard link"):
            about = os.stat(item.source)
            return [*item, about.st_size, about.st_mtime_ns]
    return list(item)


def _entry(path: Path) -> FileInfo:
    try:
        return trees.info_of(path)
    except OSError:
        return ""


def _read(copy: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads((copy / COPY_MANIFEST).read_bytes()))
    return {}


def sources_of(code: Code, key: str) -> list[str]:
    """The paths at which a copy's file may be found as it was before any trial ran."""
    if not code["home"]:
        return []
    return [f"{each}/{key}" for each in _read(Path(code["root"])).get("sources", [])]


def source_of(copy: Path, key: str) -> str | None:
    """The path that a copy's file was copied from or leads to, if it has one."""
    placed = _read(copy).get("placed", {})
    for each in way_to(key):
        if each in placed and placed[each][0][0] in ("copy", "link", "hard link"):
            return str(placed[each][0][1] + key[len(each) :])
    return None


def taken_from(copy: Path, folder: str) -> set[str]:
    """The keys of the files that a copy has from this folder."""
    placed = _read(copy).get("placed", {})
    return {key for key, (origin, _) in placed.items() if origin[1].startswith(f"{folder}/")}


def is_disputed(copy: str, key: str) -> bool:
    return bool(_read(Path(copy)).get("placed", {}).get(key, [None])[0] == ["stand-in", DISPUTED])


def written_in(copy: Path) -> list[str]:
    """The files of a copy that trials have made or changed."""
    placed = _read(copy).get("placed", {})
    return [
        key
        for key, entry in trees.tree(str(copy)).items()
        if isinstance(entry, list) and not key.startswith(".jupysweep-") and "__pycache__" not in key
        if key not in placed or placed[key][1] != entry
    ]


def lifted(copy: str) -> set[str]:
    """The stand-ins that trials have read. They are gone since, so that a trial can make the file itself."""
    folder = Path(copy, _LIFTED)
    return {each.read_text() for each in folder.iterdir()} - {""} if folder.is_dir() else set()


def lift(copy: str, key: str) -> None:
    """Remove a stand-in, and the folder around it if that has nothing else."""
    Path(copy, _LIFTED).mkdir(exist_ok=True)
    Path(copy, _LIFTED, f"{zlib.crc32(os.fsencode(key)):x}").write_text(key)
    with contextlib.suppress(OSError):
        empty = [each for each in way_to(key) if _has_only_stand_ins(f"{copy}/{each}")]
        if empty:
            trees.remove(Path(copy, empty[-1]))


def _has_only_stand_ins(path: str) -> bool:
    if os.path.isdir(path) and not os.path.islink(path):
        return all(_has_only_stand_ins(f"{path}/{name}") for name in os.listdir(path))
    return links.is_stand_in(os.lstat(path))
