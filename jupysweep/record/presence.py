"""Which drivers are alive, and so what a sweep's status is."""

import contextlib
import functools
import os
import secrets
import socket
from pathlib import Path

import psutil

from jupysweep.record import budget
from jupysweep.record.entries import DriverKind, Join
from jupysweep.record.folder import Folder
from jupysweep.record.state import DriverRecord, State

HEARTBEAT_S = 5.0
LAPSE_S = float(os.environ.get("JUPYSWEEP_LAPSE_S", 120))


@functools.cache
def _process_table() -> str:
    """A name for the table that this process's pid belongs to: containers may share a host name."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _born(process: psutil.Process) -> float:
    # Linux counts from boot, and its idea of the boot time moves whenever the clock is set.
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 1)


def joining(pid: int, kind: DriverKind) -> Join:
    """The entry for a new driver in this process of this host."""
    return {
        "op": "join",
        "driver": secrets.token_hex(4),
        "kind": kind,
        "starts": kind != "merge",
        "host": socket.gethostname(),
        "table": _process_table(),
        "pid": pid,
        "born": _born(psutil.Process(pid)),
    }


def is_alive(folder: Folder, driver: DriverRecord) -> bool:
    """False once the driver has left, its process is gone from this host, or its heartbeat has lapsed."""
    join = driver.join
    if driver.leave is not None:
        return False
    if join["table"] == _process_table():
        try:
            process = psutil.Process(join["pid"])
            if process.status() == psutil.STATUS_ZOMBIE or abs(_born(process) - join["born"]) > 1.5:
                return False
        except psutil.Error:
            return False
        if join["kind"] == "dask":  # A laptop that slept has missed its heartbeats, and lost nothing.
            return True
    age_s = folder.age_s(folder.facts(join["driver"]))
    return age_s is not None and age_s < LAPSE_S


def live_drivers(folder: Folder, state: State) -> dict[str, DriverRecord]:
    return {name: driver for name, driver in state.present.items() if is_alive(folder, driver)}


def status(state: State, driven: bool) -> str:
    if driven:
        return "paused" if state.paused else "running"
    if state.outcome in ("finished", "failed"):
        return state.outcome
    if budget.is_spent(state):
        return "failed" if state.counts["failed"] == len(state.current) else "finished"
    return "paused" if state.paused else "idle"
