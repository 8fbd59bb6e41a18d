"""Agents as a Slurm job array: submit it, follow it and cancel it, with nothing left running here."""

import contextlib
import math
import secrets
import shutil
import time

from jupysweep.errors import BadInput, SweepError, warn
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm.reasons import advice
from jupysweep.record.entries import Array
from jupysweep.record.places import record_place, recorded_place
from jupysweep.record.state import budget
from jupysweep.record.store import Store
from jupysweep.spec.places import SlurmArray
from jupysweep.spec.values import Json

MAX_TASKS = 1000  # Slurm's default MaxArraySize allows indexes up to 1000.
POLL_FIRST_S, POLL_LAST_S = 1.0, 20.0


_STATES = dict.fromkeys((*slurm.RUNNING, "COMPLETING"), "running") | dict.fromkeys(
    slurm.SUSPENDED, "suspended"
)


def submit(store: Store, place: SlurmArray) -> None:
    """Submit agents for whatever remains, unless an earlier array is still in the queue."""
    from jupysweep.places.slurm.script import JobScript

    state, folder = store.refresh(), store.folder
    queued, recorded = ArrayWatch(store).queued(), record_place(folder, place) or {}
    if (
        queued
        and (old := state.run.array)
        and (old["id"] in state.run.stopped_arrays or state.run.arrays[old["id"]] != state.run.sizing)
    ):
        slurm.cancel_named(old["name"], "--state=PENDING")  # Its agents start no more trials.
        queued = []
    if queued and state.run.array and state.run.array["place"] != recorded:
        warn(
            f"sweep {folder.name!r} is already running on js.{recorded_place(folder, state.run.array['place'])!r}. "
            "To change that, stop it and start it again."
        )
    if queued or not budget.most_at_once(state):
        return
    resources = state.definition.resources
    if resources.nodes > 1 and place.slots > 1:
        raise BadInput("a job array runs one multi-node trial in each job. Leave slots= out.")
    # Each task works until nothing is left, so more tasks than may run at once would only start and exit.
    tasks = math.ceil(
        min(budget.most_at_once(state), min(place.max_jobs, MAX_TASKS) * place.slots) / place.slots
    )
    script = JobScript(place, resources, asks=True)
    name, logs = script.job_name(folder.name, secrets.token_hex(4)), script.logs(folder.jobs)
    logs.mkdir(parents=True, exist_ok=True)
    options = [*script.sbatch_options(name, logs, "%A_%a"), f"--array=1-{tasks}%{tasks}", "--requeue"]
    try:
        job = slurm.submit(script.agent(str(folder.path)), options)
    except slurm.SlurmError as error:
        if error.may_pass:  # An sbatch that timed out may have gone through.
            with contextlib.suppress(slurm.SlurmError):
                slurm.cancel_named(name)
        raise SweepError(f"Slurm refused the job array.\n{error}\n{advice(str(error))}") from None
    store.publish(lambda _: [Array(op="array", id=job, name=name, logs=str(logs), place=recorded)])
    with contextlib.suppress(slurm.SlurmError):  # It is submitted, and the watch will ask again.
        if never := next((j for j in slurm.queue(name).values() if j.is_hopeless(place.partition)), None):
            slurm.cancel_named(name)
            raise SweepError(never.why_never)


def resubmit(store: Store, watch: "ArrayWatch") -> None:
    """Submit new agents for a resumed sweep that ran as an array, since agents do not wait through a pause."""
    state = store.refresh()
    if state.run.array and state.run.place == state.run.array["place"] and state.run.outcome is None:
        place = recorded_place(store.folder, state.run.array["place"])
        assert isinstance(place, SlurmArray)
        submit(store, place)
        watch.forget()


def _as_row(job: slurm.Queued, problem: str) -> Json:
    row = {"id": job.id, "state": _STATES.get(job.state, "pending"), "reason": job.reason, "hosts": job.nodes}
    if problem:
        row["problem"] = problem
    return row


class ArrayWatch:
    """What squeue last said of the sweep's array. It is asked less and less often."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queued: list[Json] = []
        self.known: list[Json] = []  # The last answer.
        self._array: str | None = None
        self._over: str | None = None
        self.was_cancelled = False
        self.forget()

    def forget(self) -> None:
        self._asked_at, self._gap_s, self._drivers = -math.inf, POLL_FIRST_S, 0

    def queued(self) -> list[Json]:
        self.known = self._ask()
        return self.known

    def _ask(self) -> list[Json]:
        state = self._store.refresh()
        if mirror := self._store.folder.mirror:
            self.was_cancelled = mirror.standing["was_cancelled"]
            return list(mirror.standing["queued"])
        array = state.run.array
        if array is None or array["id"] == self._over:
            return []
        if array["id"] != self._array:  # Another process has submitted a new one.
            self._array = array["id"]
            self.forget()
        if self._drivers != len(state.drivers.present):
            self._drivers, self._gap_s = len(state.drivers.present), POLL_FIRST_S
        if time.monotonic() >= self._asked_at + self._gap_s:
            self._asked_at = time.monotonic()
            self._gap_s = min(1.5 * self._gap_s, POLL_LAST_S)
            try:
                listed = slurm.queue(array["name"], timeout_s=10)
            except slurm.SlurmError as error:  # With no Slurm on this host, only live agents can tell.
                problem = (
                    f"Slurm does not answer, so job array {array['id']} is assumed to be running.\n{error}"
                )
                unknown = {"id": array["id"], "state": "unknown", "problem": problem}
                self._queued = [unknown] if error.may_pass and not state.run.outcome else []
                return self._queued
            jobs = [job for job in listed.values() if job.state not in slurm.ENDED]
            self.was_cancelled = any(job.state == "CANCELLED" for job in listed.values())
            problem = slurm.first_obstacle(jobs)
            self._queued = [_as_row(job, problem) for job in jobs]
            self._over = None if self._queued else array["id"]
        return self._queued

    def cancel(self) -> None:
        self.forget()
        self.queued()
        array = self._store.state.run.array
        if array and array["id"] != self._over and shutil.which("scancel"):
            try:
                slurm.cancel_named(array["name"])
            except slurm.SlurmError as error:
                raise SweepError(
                    f"the sweep is stopped, and its tasks leave as they start. But Slurm did not cancel job array "
                    f"{array['id']}: stop it again later.\n{error}"
                ) from None
            self.forget()
