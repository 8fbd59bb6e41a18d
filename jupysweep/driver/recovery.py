"""Find the drivers that have died, so that others can go on from their checkpoints."""

import contextlib
import functools
import time

from jupysweep.clusters.slurm import commands as slurm
from jupysweep.driver.decisions import death_entries
from jupysweep.record import presence
from jupysweep.record.state import DriverRecord
from jupysweep.record.store import Store

ASK_SLURM_EVERY_S = 30.0


class DeadDriverCheck:
    def __init__(self, store: Store, own_name: str | None = None) -> None:
        self._store, self._own_name = store, own_name
        self._asked_at = -ASK_SLURM_EVERY_S

    def find(self) -> list[str]:
        store = self._store
        others = {name: each for name, each in store.state.present.items() if name != self._own_name}
        dead = [name for name, driver in others.items() if not presence.is_alive(store.folder, driver)]
        return list(dict.fromkeys(dead + self._ended_by_slurm(others)))

    def _ended_by_slurm(self, drivers: dict[str, DriverRecord]) -> list[str]:
        in_jobs = {name: job for name, each in drivers.items() if (job := each.join.get("slurm_job"))}
        if not in_jobs or time.monotonic() < self._asked_at + ASK_SLURM_EVERY_S:
            return []
        self._asked_at = time.monotonic()
        try:
            listed = slurm.queue(timeout_s=5)
        except slurm.SlurmError:
            return []
        # A job that is not listed may be another user's, or another cluster's.
        return [
            name for name, job in in_jobs.items() if job in listed and listed[job].state not in slurm.RUNNING
        ]


def recover_dead_drivers(store: Store) -> None:
    """For a process that is no driver itself."""
    for name in DeadDriverCheck(store).find():
        store.refresh()
        if store.publish(functools.partial(death_entries, name=name)):
            cancel_jobs(store.refresh().drivers[name])


def cancel_jobs(driver: DriverRecord) -> None:
    """Its cleanup process has done this already, unless their whole host went down."""
    for name in {job["name"] for job in driver.jobs.values() if "name" in job and job["state"] != "ended"}:
        with contextlib.suppress(slurm.SlurmError):
            slurm.cancel_named(name)
