"""Find the drivers that have died, so that others can go on from their checkpoints."""

import contextlib
import functools
import math
import time

from jupysweep.driver.machine.decisions import death_entries
from jupysweep.places.slurm import commands as slurm
from jupysweep.record import presence
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.store import Store

ASK_SLURM_EVERY_S = presence.LAPSE_S / 4
WATCHED = 2  # Each driver reads the heartbeats of the next ones in a ring, so that the cost does not grow.


class DeadDriverCheck:
    """Finds dead drivers by their processes, their Slurm jobs and their heartbeats.

    Attributes:
        has_suspects: Whether one is silent that may only have been cut off, as this one was, or as all may have been
            just before this one came.
    """

    def __init__(self, store: Store, own_name: str | None = None) -> None:
        self._store, self._own_name = store, own_name
        self._asked_at = self._read_at = -math.inf
        self._began_at = time.monotonic()
        self._listed: dict[str, slurm.Queued] = {}
        self.stalls = presence.Stalls()
        self.has_suspects = False

    def find(self, now: bool = False) -> list[str]:
        """The names of the dead drivers. Heartbeats are read only now and then, unless they are needed `now`."""
        names = list(self._store.state.drivers.present)
        first = names.index(self._own_name) + 1 if self._own_name in names else 0
        ring = (name for name in names[first:] + names[:first] if name != self._own_name)
        others = {name: self._store.state.drivers.present[name] for name in ring}
        known = {name: presence.by_its_process(driver) for name, driver in others.items()}
        dead = [name for name in others if known[name] is False]
        dead += self._ended_by_slurm(others)
        if not now:
            gap_s = 3 * presence.HEARTBEAT_S
        elif self.has_suspects:
            gap_s = presence.HEARTBEAT_S
        else:
            gap_s = 0
        if time.monotonic() >= self._read_at + gap_s:
            lapsed = self._lapsed([driver for name, driver in others.items() if known[name] is None])
            dead += [name for name in lapsed if not self._is_suspended(others[name])]
        return list(dict.fromkeys(dead))

    def _lapsed(self, drivers: list[DriverRecord]) -> list[str]:
        silent, heard = {}, 0
        for driver in drivers:
            if (silent_s := presence.silent_s(self._store.folder, driver)) >= presence.LAPSE_S:
                silent[driver.join["driver"]] = silent_s
            elif self._own_name and (heard := heard + 1) == WATCHED:
                break
        self._read_at = time.monotonic()
        is_new = self._own_name and self._read_at < self._began_at + presence.LAPSE_S
        if self.stalls.is_recent():
            limit_s = math.inf
        elif is_new:
            limit_s = 10 * presence.LAPSE_S
        else:
            limit_s = 0
        dead = [name for name, silent_s in silent.items() if silent_s > limit_s]
        self.has_suspects = len(dead) < len(silent)
        return dead

    def _is_suspended(self, driver: DriverRecord) -> bool:
        listed = self._listed.get(driver.join.get("slurm_job") or "")
        return listed is not None and listed.state in slurm.SUSPENDED

    def _ended_by_slurm(self, drivers: dict[str, DriverRecord]) -> list[str]:
        in_jobs = {name: job for name, each in drivers.items() if (job := each.join.get("slurm_job"))}
        if not in_jobs or time.monotonic() < self._asked_at + ASK_SLURM_EVERY_S:
            return []
        self._asked_at = time.monotonic()
        try:
            self._listed = listed = slurm.queue(timeout_s=5)
        except slurm.SlurmError:
            return []
        # A job that is not listed may be another user's, or another cluster's.
        return [
            name for name, job in in_jobs.items() if job in listed and listed[job].state not in slurm.RUNNING
        ]


def recover_dead_drivers(store: Store) -> None:
    """End dead drivers' attempts, from a process that is no driver itself. A mirror leaves that to its cluster."""
    if store.folder.find_mirror():
        return
    for name in DeadDriverCheck(store).find():
        store.refresh()
        if store.publish(functools.partial(death_entries, name=name)):
            cancel_jobs(store.refresh().drivers[name])


def cancel_jobs(driver: DriverRecord) -> None:
    """Cancel a dead driver's jobs. Its cleanup process has done this already, unless their whole host went down."""
    for name in {job["name"] for job in driver.jobs.values() if "name" in job and job["state"] != "ended"}:
        with contextlib.suppress(slurm.SlurmError):
            slurm.cancel_named(name)
