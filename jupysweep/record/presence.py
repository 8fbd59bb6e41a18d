"""Tell which drivers are alive, and so what a sweep's status is."""

import contextlib
import functools
import math
import os
import secrets
import socket
import time
from pathlib import Path

import psutil

from jupysweep.record.entries import DriverKind, Join
from jupysweep.record.folder import Folder
from jupysweep.record.state import budget, stakes
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.sweep import State

LAPSE_S = float(os.environ.get("JUPYSWEEP_LAPSE_S", 120))
HEARTBEAT_S = LAPSE_S / 6


class Stalls:
    """The stalls of this process. They may have stalled other drivers too, who need time to show that they live.

    That is up to twice the stall, since TCP doubles its pause with each try.
    """

    def __init__(self) -> None:
        self._last, self._until = (time.monotonic(), time.time()), 0.0

    def is_recent(self) -> bool:
        """Whether a stall has just ended. Call this all the time: a gap between calls is a stall.

        Only the wall clock counts a laptop's sleep.
        """
        before, self._last = self._last, (time.monotonic(), time.time())
        gap_s = max(now - then for now, then in zip(self._last, before, strict=True))
        if gap_s > HEARTBEAT_S:
            self._until = min(max(self._until, self._last[0]) + 2 * gap_s, self._last[0] + 3 * LAPSE_S)
        return self._last[0] < self._until


@functools.cache
def _process_table() -> str:
    """A name for the table that this process's pid belongs to: containers may share a host name."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _born(process: psutil.Process) -> float:
    # Linux counts from boot, and its idea of the boot time moves whenever the clock is set.
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 1)


def driver_name() -> str:
    return secrets.token_hex(4)


def joining(pid: int, kind: DriverKind) -> Join:
    """The entry for a new driver in this process of this host."""
    return {
        "op": "join",
        "driver": driver_name(),
        "kind": kind,
        "starts": kind != "merge",
        "host": socket.gethostname(),
        "table": _process_table(),
        "pid": pid,
        "born": _born(psutil.Process(pid)),
    }


def by_its_process(driver: DriverRecord) -> bool | None:
    """Whether a driver lives, if this host's process table can tell."""
    join = driver.join
    if driver.leave is not None:
        return False
    if join["table"] != _process_table():
        return None
    try:
        process = psutil.Process(join["pid"])
        if process.status() == psutil.STATUS_ZOMBIE or abs(_born(process) - join["born"]) > 1.5:
            return False
    except psutil.Error:
        return None if _is_hidden(join["pid"]) else False
    return join["kind"] == "dask" or None  # A laptop that slept has missed its heartbeats, and lost nothing.


def _is_hidden(pid: int) -> bool:
    """Whether a process exists but cannot be seen. Under hidepid, /proc leaves out those of other users."""
    with contextlib.suppress(ProcessLookupError):
        try:
            os.kill(pid, 0)
        except PermissionError:
            return True
    return False


def silent_s(folder: Folder, driver: DriverRecord) -> float:
    age_s = folder.age_s(folder.facts(driver.join["driver"]))
    return math.inf if age_s is None else age_s


def is_alive(folder: Folder, driver: DriverRecord) -> bool:
    """Whether a driver lives: it has not left, its process is not gone, and its heartbeat has not lapsed."""
    known = by_its_process(driver)
    return silent_s(folder, driver) < LAPSE_S if known is None else known


def live_drivers(folder: Folder, state: State) -> dict[str, DriverRecord]:
    if folder.mirror:
        return {
            name: driver
            for name, driver in state.drivers.present.items()
            if name in folder.mirror.standing["live"]
        }
    return {name: driver for name, driver in state.drivers.present.items() if is_alive(folder, driver)}


def status(state: State, driven: bool) -> str:
    if driven:
        return "paused" if state.run.paused else "running"
    if state.run.outcome in ("finished", "failed"):
        return state.run.outcome
    if stakes.unanswered(state):
        return "idle"
    if budget.is_spent(state):
        return "failed" if budget.all_failed(state) else "finished"
    return "paused" if state.run.paused else "idle"
