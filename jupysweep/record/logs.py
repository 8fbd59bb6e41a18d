"""The drivers' logs: read each on from where it was left, and write one's own."""

import collections
import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jupysweep.disk import patient
from jupysweep.record.facts import About, Fact
from jupysweep.record.folder import Folder
from jupysweep.record.reports import BLOCK_BYTES, KEY, START, Block, parse_lines
from jupysweep.record.state.sweep import State

_OTHER = re.compile(rb"\n(?!" + START + rb")(.+)")
_RESTART = b'"kept":'  # In a report that the fold must see, even once its attempt is over.


class _Summary(NamedTuple):
    """A line of a log's index: all that a block says, but for the rows of its reports."""

    offset: int
    size: int
    counts: dict[str, int]  # Of reports, by key.
    facts: list[Fact]


def _index_of(log: Path) -> Path:
    return log.with_suffix(".index")


def _counts(data: bytes) -> collections.Counter[bytes]:
    return collections.Counter(KEY.findall(b"\n" + data))


def _about(key: bytes) -> About:
    return About(trial=int(key.partition(b",")[0]), attempt=int(key.rpartition(b":")[2]))


class _Blocks:
    """Tells the state where a log has each attempt's reports.

    Most of a large sweep is the reports of trials that are over. Those are only counted.

    Attributes:
        keeps_data: Whether the last block stays in memory. That saves a driver from opening the log again.
    """

    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._driver, self._state, self.last = driver, state, Block(path, 0)
        self.keeps_data = False

    def add(self, data: bytes, is_new: bool) -> None:
        """Take in the log's next lines, and apply them if they are new to the state."""
        counts, block = _counts(data), self.last
        if is_new:
            self._apply(parse_lines(self._needed_lines(data, counts), block.path))
        if block.size >= BLOCK_BYTES:
            block = self._begin_block()
        held = block.data or b""
        block.data = held + data if self.keeps_data and len(held) == block.size else None
        self._grow(len(data), counts)

    def _needed_lines(self, data: bytes, counts: collections.Counter[bytes]) -> list[bytes]:
        """The lines that the fold must see: all but the reports of settled attempts."""
        needed = counts.keys() if _RESTART in data else self._unsettled(counts)
        if needed:
            keyed = ((KEY.match(b"\n" + line), line) for line in data.splitlines())
            return [line for match, line in keyed if not match or match[1] in needed]
        if data.count(b"\n") > counts.total():
            return _OTHER.findall(b"\n" + data)
        return []

    def skip(self, summary: _Summary) -> bool:
        """Take in the log's next block from its summary, if that will do."""
        counts = {key.encode(): count for key, count in summary.counts.items()}
        if self._unsettled(counts):
            return False
        self._apply(summary.facts)
        self._begin_block()
        self._grow(summary.size, counts)
        return True

    def _unsettled(self, keys: Iterable[bytes]) -> set[bytes]:
        return {key for key in keys if not self._state.is_settled(self._driver, _about(key))}

    def _apply(self, facts: list[Fact]) -> None:
        for fact in facts:
            self._state.apply_fact(self._driver, fact)

    def _begin_block(self) -> Block:
        self.last.data = None
        self.last = Block(self.last.path, self.last.offset + self.last.size)
        return self.last

    def _grow(self, size: int, counts: dict[bytes, int]) -> None:
        self.last.size += size
        for key, count in counts.items():
            self._state.stored(self._driver, _about(key), self.last, key, count)


class LogReader:
    """Reads another driver's log into the state.

    Attributes:
        promised: How long the ledger says that it is, at least.
        is_due: Whether the ledger has news that only makes sense with it.
    """

    def __init__(self, folder: Folder, driver: str, state: State) -> None:
        path = folder.facts(driver)
        self._path, self._driver, self._damage = path, driver, folder.damage
        self.blocks = _Blocks(path, driver, state)
        self._offset = self.promised = 0
        self.is_due, self.read_at = True, 0.0

    @patient
    def read(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as log:
            size = os.fstat(log.fileno()).st_size
            if size > self._offset + 2 * BLOCK_BYTES:
                self._read_by_index(log, size)
            self._read_to(log, None)
        self.is_due, self.read_at = False, time.monotonic()
        self._damage.pop(self._driver, None)
        if self._offset < self.promised:
            self._damage[self._driver] = (
                f"{self._path} is {'cut short' if self._path.exists() else 'missing'}. The results are intact, but its "
                "trials' histories, checkpoints and suggested parameters may not be. Restore it from a backup."
            )

    def _read_by_index(self, log: BinaryIO, size: int) -> None:
        """Read on through the blocks that the index has, and skip each one whose summary will do."""
        for summary in self._summaries():
            if self._offset <= summary.offset <= size - summary.size:
                self._read_to(log, summary.offset)
                if self._offset == summary.offset and self.blocks.skip(summary):
                    self._offset += summary.size

    def _summaries(self) -> Iterator[_Summary]:
        """The summaries in the index, up to the first damaged one. The log itself has the rest."""
        with contextlib.suppress(OSError, ValueError, TypeError), _index_of(self._path).open("rb") as index:
            yield from (_Summary(*json.loads(line)) for line in index)

    def _read_to(self, log: BinaryIO, end: int | None) -> None:
        log.seek(self._offset)
        while self._offset != end and (chunk := log.read(BLOCK_BYTES) + log.readline()):
            chunk = chunk[: end and end - self._offset]
            # NFS may show zeros for a page that is still on its way, and a last line may be torn.
            whole = chunk[: chunk.partition(b"\0")[0].rfind(b"\n") + 1]
            self.blocks.add(whole, is_new=True)
            self._offset += len(whole)
            if len(whole) < len(chunk):
                return


class LogWriter:
    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._path, self._unwritten, self._blocks = path, bytearray(), _Blocks(path, driver, state)
        self._blocks.keeps_data = True
        self.size = self.synced = 0
        self.written_at = 0.0

    def add(self, line: bytes) -> None:
        self._unwritten += line

    @patient
    def flush(self, sync: bool) -> None:
        """Write the added lines. Closing the file each time shows them to other NFS hosts, and reveals errors."""
        if not self._unwritten and not (sync and self.synced < self.size):
            return
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as log:
            log.seek(self.size)  # So that doing it again doubles nothing.
            log.write(self._unwritten)
            if sync:
                log.flush()
                os.fsync(log.fileno())
        self.size, self.written_at = self.size + len(self._unwritten), time.monotonic()
        if sync:
            self.synced = self.size
        data, self._unwritten = bytes(self._unwritten), bytearray()
        for piece in re.findall(rb"(?s).{1,%d}(?<=\n)|.+?\n" % BLOCK_BYTES, data):
            self._blocks.add(piece, is_new=False)
            if self._blocks.last.size >= BLOCK_BYTES:
                self._summarize(self._blocks.last)

    def _summarize(self, block: Block) -> None:
        """Add a full block to the index, if that saves readers most of it."""
        data = block.data or b""
        others = _OTHER.findall(b"\n" + data)
        if _RESTART not in data and sum(map(len, others)) < block.size / 4:
            counts = {key.decode(): count for key, count in _counts(data).items()}
            summary = _Summary(block.offset, block.size, counts, parse_lines(others, self._path))
            with contextlib.suppress(OSError), _index_of(self._path).open("a") as index:
                index.write(json.dumps(summary) + "\n")

    @patient
    def beat(self, every_s: float) -> None:
        if time.monotonic() > self.written_at + every_s:
            self._path.touch()
            self.written_at = time.monotonic()
