"""Trials of one sweep that are values in another's space.

The sweep that uses a trial gets its checkpoint by hard links or as a copy, so that it goes wherever its code goes.
The sweep that has the trial gets a file in `used-by/`.
"""

import contextlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import NamedTuple

from jupysweep.errors import BadInput, SweepError
from jupysweep.record.folder import Folder, is_sweep
from jupysweep.record.state.versions import version_name
from jupysweep.spec.values import Json

USED_BY = "used-by"


class Link(NamedTuple):
    sweep: str  # The other sweep's name.
    trial: int


def entry_for(folder: Folder, number: int, item: Path) -> Json:
    """The entry of a trial and its checkpoint's `item` in a table of objects."""
    relative = folder.relative(item)
    version = version_name(folder.id, relative)
    return {
        "version": version,
        "checkpoint": f"inputs/{version}/{item.parent.name}/{item.name}",
        "plain": f"{folder.name}#{number}",
        "trial": {"sweep": folder.name, "path": str(folder.path), "number": number, "item": relative},
    }


def _entries(table: Json) -> list[Json]:
    return [entry for entries in table.values() for entry in entries.values() if "checkpoint" in entry]


def sources(table: Json) -> list[Link]:
    """The trials of other sweeps that a table of objects names."""
    return list(
        dict.fromkeys(Link(each["trial"]["sweep"], each["trial"]["number"]) for each in _entries(table))
    )


def take(folder: Folder, table: Json, made_from: Folder | None = None) -> None:
    """Give a sweep the checkpoints that its table of objects names. The sweep that it was `made_from` has them."""
    for entry in _entries(table):
        source, target = Path(entry["trial"]["path"]), (folder.code / entry["checkpoint"]).parent
        item = source / entry["trial"]["item"]
        if made_from and (made_from.code / entry["checkpoint"]).exists():
            item = made_from.code / entry["checkpoint"]
        if not target.exists():
            _link_tree(item.parent, target)
        with contextlib.suppress(
            OSError
        ):  # Another user's sweep cannot be told, and the copy is safe anyway.
            (source / USED_BY).mkdir(exist_ok=True)
            about = {"path": str(folder.path), "id": folder.id, "trial": entry["trial"]["number"]}
            (source / USED_BY / f"{folder.id}.{about['trial']}.json").write_text(json.dumps(about))


def _link_tree(source: Path, target: Path) -> None:
    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copy2(old, new)

    draft = target.with_name(f".{secrets.token_hex(4)}")
    try:
        shutil.copytree(source, draft, copy_function=link)
        draft.rename(target)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        if not target.exists():
            raise BadInput(f"cannot take the checkpoint {source}: {error}") from None


def users(folder: Folder) -> list[Link]:
    """The sweeps that still exist, and have a trial of this one as a value."""
    found = []
    for file in sorted((folder.path / USED_BY).glob("*.json")):
        with contextlib.suppress(OSError, ValueError, KeyError, SweepError):
            about = json.loads(file.read_bytes())
            places = (
                Path(about["path"]),
                folder.path.parent / Path(about["path"]).name,
            )  # The root may have moved.
            if about["id"] != folder.id and any(
                is_sweep(at) and Folder(at).id == about["id"] for at in places
            ):
                found.append(Link(places[0].name, about["trial"]))
    return found
