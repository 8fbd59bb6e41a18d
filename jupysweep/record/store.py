"""Read a folder into a state, and write to it: entries to the shared ledger, facts to one's own log."""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jupysweep.errors import NewerFormat, SweepError
from jupysweep.record.entries import ENTRY_OPS, Entry
from jupysweep.record.facts import About, Fact
from jupysweep.record.folder import Folder, publish
from jupysweep.record.state import State
from jupysweep.record.trials import parse_lines
from jupysweep.spec.objective import located

PACK = 1000  # Ledger files to a pack: a copy of them in one file, since each open is slow on a shared disk.

_CHUNK_BYTES = 1 << 22
_REPORT = re.compile(rb'{"op":"report","trial":(\d+),"attempt":(\d+)')


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """A large sweep is a million new objects and no garbage, which the collector would walk again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Store:
    """Hold `lock` while using `state` if another thread may refresh it."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.state = State(functools.partial(located, folder=str(folder.path)))
        self.lock = threading.RLock()
        self._ledger = str(folder.ledger)
        self._next = 0
        self._unpacked: list[bytes] = []  # The files since the last multiple of PACK.
        self._offsets: dict[str, int] = {}  # How much of each log has been read.
        self._growing: set[str] = set()
        self._writer: str | None = None
        self._unwritten = bytearray()
        self._unsynced = False
        with _no_collections():
            self.refresh()

    def refresh(self) -> State:
        """Read what is new. The ledger comes first, so that an end is never seen before its reports."""
        with self.lock:
            try:
                # Opening the directory makes an NFS client forget that the next entry was missing.
                os.close(os.open(self._ledger, os.O_RDONLY))
            except FileNotFoundError:
                raise SweepError(f"{self.folder.path} was moved or deleted. Open the sweep anew.") from None
            while self._read_pack() or self._read_entries():
                pass
            for driver in [each for each in self._offsets if each in self._growing]:
                if driver != self._writer:
                    for fact in self._read_facts(driver):
                        self.state.apply_fact(driver, fact)
                if driver not in self.state.present:
                    self._growing.discard(driver)
            return self.state

    def publish(self, decide: Callable[[State], Sequence[Entry]]) -> Sequence[Entry]:
        """Add the entries that `decide` returns, atomically, as the next word on the state that it saw.

        If another writer gets in first, `decide` is asked again. Returns what was added.
        """
        with self.lock:
            while (entries := decide(self.state)) and not self.append(entries):
                self.refresh()
            return entries

    def append(self, entries: Sequence[Entry]) -> bool:
        """Add entries after the last that were read. False if another writer has got there first."""
        self.folder.upgrade()
        now = round(time.time(), 3)
        data = json.dumps([{"time": now, **entry} for entry in entries]).encode()
        if not publish(self._entry_path(), data):
            return False
        self._fold_file(data)
        if self._next % PACK == 0:
            with contextlib.suppress(OSError):  # Readers can do without it.
                publish(self._pack_path(self._next - PACK), b"\n".join(self._unpacked))
        return True

    def write_as(self, driver: str) -> None:
        """Become the one writer of a driver's log."""
        self._writer = driver

    def log(self, fact: Fact) -> None:
        """Add a fact, which the state has already, to the log at the next `flush`."""
        self._unwritten += json.dumps(fact, separators=(",", ":")).encode() + b"\n"

    def flush(self, *, sync: bool = False) -> None:
        """Write the facts logged so far. Closing the file each time is what shows them to other NFS hosts."""
        if not self._unwritten and not (sync and self._unsynced):
            return
        assert self._writer is not None
        with self.folder.facts(self._writer).open("ab", buffering=0) as log:
            while self._unwritten:  # A full disk may take part of a line; the rest then follows it later.
                del self._unwritten[: log.write(self._unwritten)]
            if sync:
                os.fsync(log.fileno())
        self._unsynced = not sync

    def _entry_path(self) -> str:
        return f"{self._ledger}/{self._next}.json"

    def _pack_path(self, first: int) -> str:
        return f"{self._ledger}/{first}-{first + PACK - 1}.jsonl"

    def _read_pack(self) -> bool:
        if self._next % PACK:
            return False
        try:
            files = [json.loads(line) for line in Path(self._pack_path(self._next)).read_bytes().splitlines()]
        except (FileNotFoundError, ValueError):
            return False
        if len(files) != PACK:
            return False
        for entries in files:
            self._fold(entries)
        return True

    def _read_entries(self) -> bool:
        try:
            with open(self._entry_path(), "rb", buffering=0) as file:
                data = file.read()
        except FileNotFoundError:
            return False
        self._fold_file(data)
        return True

    def _fold_file(self, data: bytes) -> None:
        try:
            entries = json.loads(data)
        except ValueError as error:
            raise SweepError(
                f"{self._entry_path()} is damaged ({error}). Restore it from a backup."
            ) from None
        if self._next % PACK == 0:
            self._unpacked = []
        self._unpacked.append(data)
        self._fold(entries)

    def _fold(self, entries: list[Entry]) -> None:
        for op in {entry["op"] for entry in entries} - ENTRY_OPS:
            raise NewerFormat(f"an entry {op!r} in {self._entry_path()}")
        for entry in entries:
            self.state.apply(entry)
            if entry["op"] == "join":
                self._offsets[entry["driver"]] = 0
                self._growing.add(entry["driver"])
        self._next += 1

    def _read_facts(self, driver: str) -> Iterator[Fact]:
        try:
            log = self.folder.facts(driver).open("rb")
        except FileNotFoundError:
            return
        with log:
            log.seek(self._offsets[driver])
            while chunk := log.read(_CHUNK_BYTES) + log.readline():
                # NFS may show zeros for a page that is still on its way, and a last line may be torn.
                whole = chunk[: chunk.partition(b"\0")[0].rfind(b"\n") + 1]
                facts = self._parse(whole, self.folder.facts(driver))
                self._offsets[driver] += len(whole)
                yield from facts
                if len(whole) < len(chunk):
                    return

    def _parse(self, data: bytes, path: Path) -> list[Fact]:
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
                if about and self.state.is_settled(about):
                    places[head] = []
                    later.append((about, places[head]))
            places[head].append(line)
        facts: list[Fact] = parse_lines(now, path)
        for about, lines in later:
            self.state.shelve(about, lines)
        return facts
