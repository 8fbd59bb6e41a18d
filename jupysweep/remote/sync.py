"""Move files to and from a helper: only those that differ, in batches of a few megabytes.

A file takes its place only once it is whole. No name can lead out of its folder.
"""

import base64
import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jupysweep.errors import SweepError, brief
from jupysweep.spec.values import Json
from jupysweep.trial import trees
from jupysweep.trial.protocol import FileInfo

MAX_BYTES = 4 << 20
MAX_PIECES = 2000
TRIES = 3  # For a file that changes on its way.

Ask = Callable[..., Json]  # Makes a request of a `helper.FileService`.
Piece = tuple[str, FileInfo, int, int]  # A name and its info; and of a file, an offset and a length.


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


def send(ask: Ask, root: Path, files: Mapping[str, FileInfo], writer: str) -> int:
    """Send those of these files that the other side lacks, as they are now. Returns how many it lacked.

    Args:
        writer: Names the drafts there. Any two that may send to one folder at once must differ in it.
    """
    current = _as_they_are_now(root, files)
    pending = {name: current[name] for name in ask("lacks", files=current)["names"]}
    count = len(pending)
    for _ in range(TRIES):
        changed: list[str] = []
        for batch in planned(pending):
            changed += ask("put", batch=batch, contents=read_batch(root, batch), writer=writer)["changed"]
        pending = _as_they_are_now(root, {name: pending[name] for name in changed})
        if not pending:
            return count
    raise SweepError(f"{next(iter(pending))} keeps changing while it is sent. Try again once it is written.")


def fetch(
    ask: Ask, root: Path, files: Mapping[str, FileInfo], sources: Mapping[str, str] | None = None
) -> list[str]:
    """Bring these files here, and return the names of those that changed on the way.

    Args:
        sources: The names on the other side, where they differ.
    """
    changed: list[str] = []
    for batch in planned(files):
        asked = [((sources or {}).get(name, name), *rest) for name, *rest in batch]
        changed += write_batch(root, batch, ask("fetch", batch=asked)["contents"], "fetch")
    return changed


def _as_they_are_now(root: Path, files: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    """Files may have been edited or removed since they were listed."""
    found: dict[str, FileInfo] = {}
    for name, info in files.items():
        if not isinstance(info, list):
            found[name] = info
            continue
        with contextlib.suppress(FileNotFoundError):
            about = (root / name).stat()
            found[name] = [about.st_size, about.st_mtime_ns, stat.S_IMODE(about.st_mode)]
    return found


def lacking(wanted: Mapping[str, FileInfo], there: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
    """The wanted files that have no current copy there."""
    return {
        name: info for name, info in wanted.items() if name not in there or not _is_copy(there[name], info)
    }


def _is_copy(copy: FileInfo, original: FileInfo) -> bool:
    if not (isinstance(copy, list) and isinstance(original, list)):
        return copy == original
    # A disk may keep a time less exactly, down to whole seconds.
    has_time = any(copy[1] == original[1] - original[1] % 10**digits for digits in (0, 2, 3, 6, 7, 9))
    return (
        copy[0] == original[0] and has_time and bool(copy[2] & stat.S_IXUSR or not original[2] & stat.S_IXUSR)
    )


def planned(files: Mapping[str, FileInfo]) -> Iterator[list[Piece]]:
    """Cut these files into batches."""
    batch: list[Piece] = []
    room = MAX_BYTES
    for name, info in files.items():
        size = info[0] if isinstance(info, list) else 0
        for offset in range(0, size or 1, MAX_BYTES):
            length = min(MAX_BYTES, size - offset)
            if length > room or len(batch) == MAX_PIECES:
                yield batch
                batch, room = [], MAX_BYTES
            batch.append((name, info, offset, length))
            room -= length
    if batch:
        yield batch


def read_batch(root: Path, batch: list[Piece], may_grow: bool = False) -> list[str | None]:
    """Read each piece's bytes; None if its file has changed or gone since. A running trial's files `may_grow`."""
    found: list[str | None] = []
    for name, info, offset, length in batch:
        if not isinstance(info, list):
            found.append("")
            continue
        try:
            with (root / name).open("rb") as file:
                data, about = os.pread(file.fileno(), length, offset), os.fstat(file.fileno())
            is_same = [about.st_size, about.st_mtime_ns] == info[:2]
            found.append(encoded(data) if is_same or (may_grow and about.st_size > info[0]) else None)
        except FileNotFoundError:
            found.append(None)
    return found


def write_batch(root: Path, batch: list[Piece], contents: list[str | None], writer: str) -> list[str]:
    """Write a batch's pieces, and return the names of the files that changed on the way."""
    changed = []
    for (name, info, offset, length), data in zip(batch, contents, strict=True):
        path = inside(root, name)
        draft = path.with_name(f"{trees.DRAFT}-{writer}")
        if data is None or (
            offset and (draft.is_symlink() or not draft.exists() or draft.stat().st_size < offset)
        ):
            changed.append(name)
            draft.unlink(missing_ok=True)
        else:
            trees.put(
                path,
                info,
                writer,
                offset,
                decoded(data),
                not isinstance(info, list) or offset + length == info[0],
            )
    return changed
