"""End the attempts of drivers that have died, so that others can go on from their checkpoints."""

import contextlib
import time

from jupysweep.clusters.slurm import commands as slurm
from jupysweep.driver import decisions
from jupysweep.record import presence
from jupysweep.record.state import DriverRecord, State
from jupysweep.record.store import Store
from jupysweep.spec.values import Json

ASK_SLURM_EVERY_S = 30.0


def death_entries(state: State, name: str, last_words: Json | None = None) -> list[Json]:
    """The entries that declare a driver dead. One that declares it of itself says why, in `last_words`."""
    if name not in state.present:
        return []
    join = state.present[name].join
    # A Dask driver runs no trial itself, so none is suspected of killing it.
    cause = "driver" if join["kind"] == "dask" or last_words else "lost"
    outcome = {"state": "gone", "cause": cause, "words": f"its {join['kind']} driver on {join['host']} died"}
    entries = []
    for trial in (state.trials[number] for number in sorted(state.running)):
        if trial.owner == name:
            fields = decisions.ending(state, trial, None, outcome)
            entries.append({"op": "end", "trial": trial.number, "attempt": len(trial.attempts) - 1, **fields})
    return [*entries, {"op": "leave", "driver": name, **(last_words or {"died": True})}]


class DeadDriverCheck:
    def __init__(self, store: Store, own_name: str | None = None) -> None:
        self._store, self._own_name = store, own_name
        self._asked_at = -ASK_SLURM_EVERY_S

    def recover_dead_drivers(self) -> None:
        store = self._store
        others = {name: each for name, each in store.state.present.items() if name != self._own_name}
        dead = [name for name, driver in others.items() if not presence.is_alive(store.folder, driver)]
        for name in dict.fromkeys(dead + self._ended_by_slurm(others)):
            store.refresh()
            if store.publish(lambda state: death_entries(state, name)):  # noqa: B023
                # It may only have been frozen, and have committed a checkpoint just now. Either it sees the
                # death_entries before it removes the older one, or this read sees the newer.
                store.reread(name)
                self._cancel_jobs(others[name])

    def _ended_by_slurm(self, drivers: dict[str, DriverRecord]) -> list[str]:
        in_jobs = {
            name: each.join["slurm_job"] for name, each in drivers.items() if each.join.get("slurm_job")
        }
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

    def _cancel_jobs(self, driver: DriverRecord) -> None:
        """Its cleanup process has done this already, unless their whole host went down."""
        for name in {
            job["name"] for job in driver.jobs.values() if "name" in job and job["state"] != "ended"
        }:
            with contextlib.suppress(slurm.SlurmError):
                slurm.cancel_named(name)
