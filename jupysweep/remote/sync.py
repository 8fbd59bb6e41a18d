"""Files as they cross a link, in parcels of a few megabytes. No name in one can lead out of its folder."""

import base64
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import SweepError, brief
from jupysweep.trial.node import trees
from jupysweep.trial.protocol import FileInfo

MAX_BYTES = 4 << 20
MAX_PIECES = 2000

Piece = tuple[str, FileInfo, int, int]  # A name and its entry; and of a file, an offset and a length.


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


decoded = base64.b64decode


def inside(root: Path, name: Any) -> Path:
    """Where a name leads, with any links among its folders followed."""
    path = root / name if isinstance(name, str) and "\0" not in name else None
    if (
        not path
        or ".." in path.parts[len(root.parts) :]
        or not path.parent.resolve().is_relative_to(root.resolve())
    ):
        raise SweepError(
            f"the other side named {brief(name)}, which is outside {root}. Nothing was written there."
        )
    return path


def lacking(wanted: dict[str, FileInfo], there: dict[str, FileInfo]) -> dict[str, FileInfo]:
    """Some disks keep only a file's whole seconds."""

    def mark(entry: FileInfo) -> object:
        return (entry[0], entry[1] // 10**9) if isinstance(entry, list) else entry

    return {
        name: entry for name, entry in wanted.items() if name not in there or mark(there[name]) != mark(entry)
    }


def planned(entries: dict[str, FileInfo]) -> Iterator[list[Piece]]:
    parcel: list[Piece] = []
    room = MAX_BYTES
    for name, entry in entries.items():
        size = entry[0] if isinstance(entry, list) else 0
        for offset in range(0, size or 1, MAX_BYTES):
            length = min(MAX_BYTES, size - offset)
            if length > room or len(parcel) == MAX_PIECES:
                yield parcel
                parcel, room = [], MAX_BYTES
            parcel.append((name, entry, offset, length))
            room -= length
    yield from [parcel] * bool(parcel)


def packed(root: Path, parcel: list[Piece]) -> list[str | None]:
    """Each piece's bytes; None if its file has since been replaced or removed. One that has only grown will do."""
    found: list[str | None] = []
    for name, entry, offset, length in parcel:
        if not isinstance(entry, list):
            found.append("")
            continue
        try:
            with (root / name).open("rb") as file:
                data, about = os.pread(file.fileno(), length, offset), os.fstat(file.fileno())
            found.append(encoded(data) if about.st_mtime_ns == entry[1] or about.st_size > entry[0] else None)
        except FileNotFoundError:
            found.append(None)
    return found


def unpack(root: Path, parcel: list[Piece], contents: list[str | None]) -> list[str]:
    """A file takes its place only once it is whole. Returns the names of those that changed on the way."""
    changed = []
    for (name, entry, offset, length), data in zip(parcel, contents, strict=True):
        path = inside(root, name)
        draft = path.with_name(f"{trees.DRAFT}-link")
        if data is None or (
            offset and (draft.is_symlink() or not draft.exists() or draft.stat().st_size < offset)
        ):
            changed.append(name)
            draft.unlink(missing_ok=True)
        else:
            trees.put(
                path,
                entry,
                "link",
                offset,
                decoded(data),
                not isinstance(entry, list) or offset + length == entry[0],
            )
    return changed
