"""Where the contents of frozen files are stored already. The sweeps in one root share packs, by hard links."""

import collections
import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_NEIGHBOURS = 5  # The sweeps that were defined last.

Places = dict[str, list[Any]]  # By the hash of a content: that hash, its pack, its offset and its size.


def places_in(code: Path) -> Places:
    return {entry[0]: entry for _, entry in _entries(code)}


def reusable(code: Path, wanted: dict[str, str], had: Places) -> Places:
    """Link into a sweep's `code` folder the packs of other sweeps that hold contents which it lacks.

    Args:
        wanted: The hash of each file, by its key. A pack with any other file stays out: packs are sent to hosts.
    """
    found: Places = {}
    lacking = set(wanted.values()) - had.keys()
    if not lacking:
        return found
    for other in _neighbours(code):
        packs = collections.defaultdict(list)
        for key, entry in _entries(other):
            packs[entry[1]].append((key, entry))
        for name, held in packs.items():
            useful = {entry[0]: entry for _, entry in held if entry[0] in lacking}
            sizes = {entry[0]: entry[3] for key, entry in held if key in wanted}
            if useful and _link(other / name, code / name, sum(sizes.values())):
                found |= useful
                lacking -= useful.keys()
    return found


def _neighbours(code: Path) -> list[Path]:
    times = {}
    for each in code.parent.parent.glob(f"*/{code.name}"):
        with contextlib.suppress(OSError):
            times[each] = each.stat().st_mtime
    times.pop(code, None)
    return sorted(times, key=lambda each: -times[each])[:MAX_NEIGHBOURS]


def _link(pack: Path, target: Path, size: int) -> bool:
    with contextlib.suppress(OSError):
        about = pack.stat()
        is_usable = about.st_size == size and about.st_uid == os.getuid()
        if is_usable and hashlib.sha256(pack.read_bytes()).hexdigest().startswith(pack.stem):
            os.link(pack, target)
            return True
    return False


def _entries(code: Path) -> Iterator[tuple[str, list[Any]]]:
    """The key and the place of each file in each manifest, unless its pack is missing or cut short."""
    with contextlib.suppress(OSError):
        sizes = {each.name: each.stat().st_size for each in code.glob("*.pack")}
        for manifest in code.glob("*.files"):
            with contextlib.suppress(ValueError):
                for folder, entries in json.loads(manifest.read_bytes())["folders"].items():
                    for name, each in entries.items():
                        if isinstance(each, list) and each[2] + each[3] <= sizes.get(each[1], -1):
                            yield os.path.normpath(f"{folder}/{name}"), each
