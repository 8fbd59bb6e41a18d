"""An attempt's reports. Only the latest are held in memory; the rest are read from its driver's log when asked for."""

from __future__ import annotations

import bisect
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupysweep.disk import patient
from jupysweep.errors import SweepError
from jupysweep.record.facts import Row

BLOCK_BYTES = 1 << 18
HELD = 50  # Of a running attempt.

# A report's line, after the end of the one before. Its key has the numbers of its trial and attempt.
START = rb'{"op": ?"report", ?"trial": ?'
KEY = re.compile(rb"\n" + START + rb'(\d+, ?"attempt": ?\d+)')
_LINE = re.compile(rb"\n(" + START + rb'(\d+, ?"attempt": ?\d+).*)')


def parse_lines(lines: list[bytes], where: object) -> list[Any]:
    try:
        return json.loads(b"[" + b",".join(lines) + b"]")  # type: ignore[no-any-return]
    except ValueError as error:
        raise SweepError(f"{where} is damaged ({error}). Restore it from a backup.") from None


@dataclass(slots=True, eq=False)
class Block:
    """Whole lines of a log. Its last one grows, and may have its `data` at hand."""

    path: Path
    offset: int
    size: int = 0
    data: bytes | None = None


@functools.lru_cache(8)
def _lines(block: Block, size: int) -> dict[bytes, list[bytes]]:
    data = block.data
    if data is None or len(data) < size:
        try:
            data = _read(block.path, block.offset, size)
        except FileNotFoundError:
            raise SweepError(
                f"{block.path} has been moved or deleted, so the trials' histories are missing."
            ) from None
    found: dict[bytes, list[bytes]] = {}
    for line, key in _LINE.findall(b"\n" + data):
        found.setdefault(key, []).append(line)
    return found


@patient
def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        return file.read(size)


class Reports:
    """An attempt's reports. Another thread may read those that are there, while more are added."""

    __slots__ = ("_blocks", "_count", "_held", "_key")

    def __init__(self) -> None:
        self._count, self._key = 0, b""
        self._held: tuple[int, list[Row]] = 0, []  # The latest, and the index of the first of those.
        self._blocks: list[tuple[int, Block]] = []  # Each with how many it and those before it have.

    def __len__(self) -> int:
        return self._count

    def add(self, report: Row) -> None:
        self._held[1].append(report)
        self._count += 1

    def stored(self, block: Block, key: bytes, count: int) -> None:
        """Note that the next `count` reports lie in this block. They need not have been added."""
        self._key, total = key, self._stored + count
        if self._blocks and self._blocks[-1][1] is block:
            self._blocks[-1] = total, block
        else:
            self._blocks.append((total, block))
        if total > self._count:
            self._held, self._count = (total, []), total

    @property
    def _stored(self) -> int:
        return self._blocks[-1][0] if self._blocks else 0

    @property
    def is_crowded(self) -> bool:
        return len(self._held[1]) > 2 * HELD

    def holds_from(self, start: int) -> bool:
        """Whether the reports from this index on are in memory, so that reading them opens no log."""
        return start >= self._held[0]

    def let_go(self, keep: int) -> None:
        first, held = self._held
        start = max(first, min(self._stored, self._count - keep))
        self._held = start, held[start - first :]

    def read(self, start: int, stop: int) -> Iterator[Row]:
        first, held = self._held
        index = bisect.bisect_right(self._blocks, start, key=lambda each: each[0]) if start < first else 0
        while start < min(first, stop):
            before = self._blocks[index - 1][0] if index else 0
            total, block = self._blocks[index]
            lines = _lines(block, block.size).get(self._key, [])
            lines = lines[start - before : min(first, stop, total) - before]
            yield from parse_lines(lines, block.path)
            start, index = min(first, total), index + 1
        yield from held[max(0, start - first) : max(0, stop - first)]
