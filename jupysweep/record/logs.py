"""The drivers' logs: read each on from where it was left, and write one's own."""

import collections
import os
import re
import time
from pathlib import Path

from jupysweep.disk import patient
from jupysweep.record.facts import About
from jupysweep.record.reports import BLOCK_BYTES, KEY, START, Block, parse_lines
from jupysweep.record.state import State

_OTHER = re.compile(rb"\n(?!" + START + rb")(.+)")


class _Index:
    """Tells the state where a log has each attempt's reports.

    Attributes:
        keeps_data: Whether the last block stays in memory. That saves a driver from opening the log again.
    """

    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._driver, self._state, self._block = driver, state, Block(path, 0)
        self.keeps_data = False

    def add(self, data: bytes, is_new: bool) -> None:
        """Take in the log's next lines, and apply them if they are new to the state.

        Most of a large sweep is the reports of trials that are over. Those are only counted.
        """
        state, driver, lined = self._state, self._driver, b"\n" + data
        counts = collections.Counter(KEY.findall(lined))
        abouts = {
            key: About(trial=int(key.partition(b",")[0]), attempt=int(key.rpartition(b":")[2]))
            for key in counts
        }
        if is_new:
            restarts = b'"kept":' in data
            needed = {key for key, about in abouts.items() if restarts or not state.is_settled(driver, about)}
            if needed:
                keyed = ((KEY.match(b"\n" + line), line) for line in data.splitlines())
                lines = [line for match, line in keyed if not match or match[1] in needed]
            else:
                lines = _OTHER.findall(lined) if data.count(b"\n") > counts.total() else []
            for fact in parse_lines(lines, self._block.path):
                state.apply_fact(driver, fact)
        block = self._block
        if block.size >= BLOCK_BYTES:
            block.data = None
            self._block = block = Block(block.path, block.offset + block.size)
        block.data = (
            (block.data or b"") + data if self.keeps_data and len(block.data or b"") == block.size else None
        )
        block.size += len(data)
        for key, about in abouts.items():
            state.stored(driver, about, block, key, counts[key])


class LogReader:
    """
    Attributes:
        promised: How long the ledger says that it is, at least.
        is_due: Whether the ledger has news that only makes sense with it.
    """

    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._path, self._driver, self._state = path, driver, state
        self.index = _Index(path, driver, state)
        self._offset = self.promised = 0
        self.is_due, self.read_at = True, 0.0

    @patient
    def read(self) -> None:
        self._read_on()
        self.is_due, self.read_at = False, time.monotonic()
        self._state.damage.pop(self._driver, None)
        if self._offset < self.promised:
            self._state.damage[self._driver] = (
                f"{self._path} is {'cut short' if self._path.exists() else 'missing'}. Results are whole, but its "
                "trials' histories, checkpoints and suggested parameters may not be. Restore it from a backup."
            )

    def _read_on(self) -> None:
        try:
            log = self._path.open("rb")
        except FileNotFoundError:
            return
        with log:
            log.seek(self._offset)
            while chunk := log.read(BLOCK_BYTES) + log.readline():
                # NFS may show zeros for a page that is still on its way, and a last line may be torn.
                whole = chunk[: chunk.partition(b"\0")[0].rfind(b"\n") + 1]
                self.index.add(whole, is_new=True)
                self._offset += len(whole)
                if len(whole) < len(chunk):
                    return


class LogWriter:
    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._path, self._unwritten, self._index = path, bytearray(), _Index(path, driver, state)
        self._index.keeps_data = True
        self.size = self.synced = 0
        self.written_at = 0.0

    def add(self, line: bytes) -> None:
        self._unwritten += line

    @patient
    def flush(self, sync: bool) -> None:
        """Closing the file each time is what shows it to other NFS hosts, and when they report an error."""
        if not self._unwritten and not (sync and self.synced < self.size):
            return
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as log:
            log.seek(self.size)  # So that doing it again doubles nothing.
            log.write(self._unwritten)
            if sync:
                log.flush()
                os.fsync(log.fileno())
        self.size, self.written_at = self.size + len(self._unwritten), time.monotonic()
        self.synced = self.size if sync else self.synced
        data, self._unwritten = bytes(self._unwritten), bytearray()
        for piece in re.findall(rb"(?s).{1,%d}(?<=\n)|.+?\n" % BLOCK_BYTES, data):
            self._index.add(piece, is_new=False)

    @patient
    def beat(self, every_s: float) -> None:
        if time.monotonic() > self.written_at + every_s:
            self._path.touch()
            self.written_at = time.monotonic()
