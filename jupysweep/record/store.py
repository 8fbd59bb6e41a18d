"""Read a folder into a state, and write to it: entries to the shared ledger, facts to one's own log."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import itertools
import json
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jupysweep.disk import patient, written_to
from jupysweep.errors import NewerFormat, SweepError
from jupysweep.project.objective import located
from jupysweep.record import layout
from jupysweep.record.entries import ENTRY_OPS, Entry
from jupysweep.record.folder import Folder, publish
from jupysweep.record.layout import PACK
from jupysweep.record.logs import LogReader, LogWriter
from jupysweep.record.state.sweep import State
from jupysweep.record.upgrade import Upgrader
from jupysweep.spec.definition import Definition

CROWD = 6  # Drivers, past which the latest files are copied into one too. Else each would open them all.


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
    """A folder and the state that has been read from it.

    Hold `lock` while using `state` if another thread may refresh it.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.state = State(functools.partial(located, folder=str(folder.path), root=folder.project))
        self.lock = threading.RLock()
        self._ledger = str(folder.ledger)
        self._next = 0
        self._upgrader = Upgrader()
        self._unpacked: list[bytes] = []  # The files since the last multiple of PACK.
        self._logs: dict[str, LogReader] = {}  # Those of others that may have more in them.
        self._writer: str | None = None
        self.log: LogWriter
        with _no_collections():
            last = self._last_listed()
            self.refresh()
        if last >= self._next:
            raise SweepError(
                f"{self._entry_path()} is missing, and later entries are there. Restore it from a backup: "
                "the sweep cannot be read past it."
            )

    def refresh(self, logs: float = math.inf) -> State:
        """Read what is new. The ledger comes first, so that an end is never seen before its reports.

        Args:
            logs: How many of the other drivers' logs to read, the stalest first, beside those that are due.
        """
        with self.lock:
            if not self._writer and (mirror := self.folder.find_mirror()):
                mirror.catch_up(self._next)
            self._read_ledger()
            stalest_first = sorted(self._logs.items(), key=lambda each: each[1].read_at)
            for count, (driver, log) in enumerate(stalest_first):
                if count < logs or log.is_due:
                    log.blocks.keeps_data = self._writer is not None
                    log.read()
                    if driver not in self.state.drivers.present:
                        del self._logs[driver]
            return self.state

    @patient
    def _last_listed(self) -> int:
        names = os.listdir(self._ledger) if os.path.isdir(self._ledger) else []
        return max(
            (int(m[1]) for name in names if (m := re.fullmatch(r"(?:\d+-)?(\d+)\.jsonl?", name))), default=-1
        )

    @patient
    def _read_ledger(self) -> None:
        try:
            # Opening the directory makes an NFS client forget that the next entry was missing.
            os.close(os.open(self._ledger, os.O_RDONLY))
        except FileNotFoundError:
            if self.folder.path.exists():
                raise SweepError(f"{self._ledger} is missing. Restore it.") from None
            raise SweepError(f"{self.folder.path} was moved or deleted. Open the sweep again.") from None
        if self._writer and len(self.state.drivers.present) > CROWD and self._read_entries():
            self._read_recent()
        while self._read_pack() or self._read_entries():
            pass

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
        self.folder.prepare()
        stamped: list[Any] = [{"time": round(time.time(), 3), **entry} for entry in entries]
        if self._writer and self.log.synced:
            stamped[0]["logged"] = [self._writer, self.log.synced]
        data = json.dumps(stamped).encode()
        if not self._writer and (mirror := self.folder.find_mirror()):
            is_won = mirror.append(self._next, data, self._with_new_code(stamped))
            self.refresh()
            return is_won
        if not publish(self._entry_path(), data):
            return False
        self._fold_file(data)
        if self._next % PACK == 0:
            with contextlib.suppress(OSError):  # Readers can do without it.
                publish(self._pack_path(self._next - PACK), b"\n".join(self._unpacked))
        if len(self.state.drivers.present) > CROWD and self._next % 3 == 0:
            self._write_recent()
        return True

    @property
    def length(self) -> int:
        """How many ledger files it has read."""
        return self._next

    def write_as(self, driver: str) -> None:
        """Become the one writer of a driver's log."""
        self._writer, self.log = driver, LogWriter(self.folder.facts(driver), driver, self.state)
        self._logs.pop(driver, None)
        written_to.add(f"{self.folder.path}/")

    def _entry_path(self) -> str:
        return f"{self.folder.path}/{layout.entries(self._next)}"

    def _pack_path(self, first: int) -> str:
        return f"{self.folder.path}/{layout.pack(first)}"

    def _read_pack(self) -> bool:
        if self._next % PACK:
            return False
        try:
            files = [json.loads(line) for line in Path(self._pack_path(self._next)).read_bytes().splitlines()]
        except (FileNotFoundError, ValueError):
            return False
        if len(files) != PACK or any(entry["op"] not in ENTRY_OPS for entries in files for entry in entries):
            return False
        for entries in files:
            self._fold(entries)
        return True

    def _write_recent(self) -> None:
        files = self._unpacked[-6 * len(self.state.drivers.present) :]
        with contextlib.suppress(OSError):
            draft = self.folder.drivers / f".{self._writer}.recent"
            draft.write_bytes(b"\n".join([b"%d" % (self._next - len(files)), *files, b""]))
            draft.replace(self.folder.drivers / "recent")

    def _read_recent(self) -> None:
        try:
            first, *files = (self.folder.drivers / "recent").read_bytes().split(b"\n")[:-1]
            files = files[self._next - int(first) :] if int(first) <= self._next else []
        except (OSError, ValueError):
            return
        for data in itertools.takewhile(lambda data: b"\0" not in data, files):
            self._fold_file(data)

    def _read_entries(self) -> bool:
        try:
            with open(self._entry_path(), "rb", buffering=0) as file:
                data = file.read()
        except FileNotFoundError:
            return False
        self._fold_file(data)
        return True

    def _with_new_code(self, entries: list[Any]) -> Definition | None:
        """The definition after these entries, if they change the code or what a copy of the project links to."""
        changes = {key: value for entry in entries for key, value in entry.get("set", {}).items()}
        if not changes.keys() & {"objective", "shared"}:
            return None
        definition = Definition.from_json(self.state.settings | changes)
        return dataclasses.replace(definition, objective=located(definition.objective, str(self.folder.path)))

    def _fold_file(self, data: bytes) -> None:
        try:
            entries = json.loads(data)
            ops = {entry["op"] for entry in entries}
        except (ValueError, TypeError, KeyError) as error:
            raise SweepError(
                f"{self._entry_path()} is damaged ({error}). Restore it from a backup."
            ) from None
        if unknown := ops - ENTRY_OPS:
            raise NewerFormat(f"an entry {unknown.pop()!r} in {self._entry_path()}")
        if self._next % PACK == 0:
            self._unpacked = []
        self._unpacked.append(data)
        self._fold(entries)

    def _fold(self, entries: list[Entry]) -> None:
        for entry in map(self._upgrader.upgraded, entries):
            self.state.apply(entry)
            if entry["op"] == "join" and entry["driver"] != self._writer:
                self._logs[entry["driver"]] = LogReader(self.folder, entry["driver"], self.state)
            if "logged" in entry and (log := self._logs.get(entry["logged"][0])):
                log.promised = entry["logged"][1]
            for number in _go_on(entry):
                attempts = self.state.trials[number].attempts
                if attempts and (log := self._logs.get(attempts[-1].claim["driver"])):
                    log.is_due = True
        self._next += 1


def _go_on(entry: Entry) -> list[int]:
    """The trials that an entry makes wait for another attempt, which needs all that the last one has said."""
    if entry["op"] == "retry" or entry["op"] == "redo" or entry["op"] == "set_aside":
        return entry["trials"]
    if entry["op"] == "end" and (entry["state"] == "waiting" or "releases" in entry):
        return [entry["trial"]]
    return []
