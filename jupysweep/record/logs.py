"""The drivers' logs: read each on from where it was left, and write one's own."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from jupysweep.disk import patient
from jupysweep.record.facts import About, Fact
from jupysweep.record.state import State
from jupysweep.record.trials import parse_lines

_CHUNK_BYTES = 1 << 22
_REPORT = re.compile(rb'{"op":"report","trial":(\d+),"attempt":(\d+)')


class LogReader:
    """
    Attributes:
        promised: How long the ledger says that it is, at least.
        is_due: Whether the ledger has news that only makes sense with it.
    """

    def __init__(self, path: Path, driver: str, state: State) -> None:
        self._path, self._driver, self._state = path, driver, state
        self._offset = self.promised = 0
        self.is_due, self.read_at = True, 0.0

    @patient
    def read(self) -> None:
        for fact in self._facts():
            self._state.apply_fact(self._driver, fact)
        self.is_due, self.read_at = False, time.monotonic()
        self._state.damage.pop(self._driver, None)
        if self._offset < self.promised:
            self._state.damage[self._driver] = (
                f"{self._path} is {'cut short' if self._path.exists() else 'missing'}. Results are whole, but its "
                "trials' histories, checkpoints and suggested parameters may not be. Restore it from a backup."
            )

    def _facts(self) -> Iterator[Fact]:
        try:
            log = self._path.open("rb")
        except FileNotFoundError:
            return
        with log:
            log.seek(self._offset)
            while chunk := log.read(_CHUNK_BYTES) + log.readline():
                # NFS may show zeros for a page that is still on its way, and a last line may be torn.
                whole = chunk[: chunk.partition(b"\0")[0].rfind(b"\n") + 1]
                facts = self._parse(whole)
                self._offset += len(whole)
                yield from facts
                if len(whole) < len(chunk):
                    return

    def _parse(self, data: bytes) -> list[Fact]:
        """The facts that are needed now. Most of a large sweep is reports that are never looked at."""
        now: list[bytes] = []
        places: dict[bytes, list[bytes]] = {}
        later: list[tuple[About, list[bytes]]] = []
        for line in data.splitlines():
            head = line.partition(b',"row":')[0]
            if head not in places:
                match = _REPORT.fullmatch(head)
                about = About(trial=int(match[1]), attempt=int(match[2])) if match else None
                places[head] = now
                if about and self._state.is_settled(self._driver, about):
                    places[head] = []
                    later.append((about, places[head]))
            places[head].append(line)
        facts: list[Fact] = parse_lines(now, self._path)
        for about, lines in later:
            self._state.shelve(self._driver, about, lines)
        return facts


class LogWriter:
    def __init__(self, path: Path) -> None:
        self._path, self._unwritten = path, bytearray()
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
        self._unwritten.clear()

    @patient
    def beat(self, every_s: float) -> None:
        if time.monotonic() > self.written_at + every_s:
            self._path.touch()
            self.written_at = time.monotonic()
