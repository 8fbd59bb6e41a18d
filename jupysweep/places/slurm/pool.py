"""An elastic SLURMCluster, held at the size that the driver asks for and reconciled with squeue."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from distributed.utils import get_ip_interface

from jupysweep.errors import BadInput, SweepError, see, tail
from jupysweep.places.addresses import own_addresses, write_private
from jupysweep.places.dask import servers
from jupysweep.places.dask.keys import Keys, listen
from jupysweep.places.events import Demand, JobClosed, JobDeadline, JobRequeued, SizeRefused
from jupysweep.places.pool import Pool
from jupysweep.places.sizing import Held, plan_jobs
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm.cluster import Cluster
from jupysweep.places.slurm.losses import Loss
from jupysweep.places.slurm.reasons import advice, asks_too_much
from jupysweep.places.slurm.script import JobScript
from jupysweep.record.facts import JobChange
from jupysweep.record.presence import LAPSE_S
from jupysweep.spec.places import Slurm
from jupysweep.spec.resources import Size
from jupysweep.spec.values import Json
from jupysweep.trial.protocol import LossCause

# squeue is asked soon after a change, and then less and less often.
POLL_FIRST_S, POLL_WAITING_S, POLL_STEADY_S = 1.0, 15.0, 60.0
MAX_BACKOFF_S = 120.0
SLOW_START_S = 25.0
# Jobs in a row that die before their worker links up: at first, and once some job has worked.
MAX_FAILED_STARTS, MAX_FAILED_STARTS_LATER = 2, 10


@dataclass
class _Kind:
    """The jobs for one size of trial.

    Attributes:
        slots: The trials that each holds. That is more than its script asks for, once one has had a whole node.
    """

    size: Size
    script: JobScript
    settings: Path
    slots: int
    has_worked: bool = False
    is_refused: bool = False


@dataclass
class _Entry:
    name: str
    id: str
    kind: _Kind
    phase: str = "pending"
    workers: set[str] = field(default_factory=set)
    worked: bool = False
    seen: slurm.Queued | None = None
    started: float | None = None
    ends_at: float | None = None
    run: int = 0  # A requeued job runs more than once.
    losses: int = 0  # Of workers, not yet explained.


class SlurmPool(Pool):
    def __init__(self, place: Slurm, *args: Any) -> None:
        super().__init__(*args)
        self._place = place
        self._script = JobScript(place, self.size.resources)
        self._kinds: dict[Size, _Kind] = {}
        self._next_kind: _Kind | None = None
        self._files = itertools.count()
        self._name = self._script.job_name(self.folder.name, self.driver)
        self._logs = self._script.logs(self.folder.jobs)
        shared = self._script.option("shared_temp_directory")
        parent = os.path.expanduser(os.path.expandvars(shared)) if shared else self.folder.drivers
        self._private = self.folder.drivers.joinpath(parent, f"{self.driver}.private")
        self._jobs: dict[str, _Entry] = {}
        self._names = (f"{self.driver}-job-{number}" for number in itertools.count())
        self._wake = asyncio.Event()
        self._polled_at, self._poll_gap_s = 0.0, POLL_FIRST_S
        self._submit_at, self._backoff_s = 0.0, 0.0
        self._options = self._script.sbatch_options(self._name, self._logs)
        self._bad_starts: Counter[str] = Counter()  # By node.
        self._bad_nodes: set[str] = set()
        self._can_exclude = not any(re.match("-x|--exclude|-w|--nodelist", each) for each in place.directives)
        self._failed_starts = 0
        self._any_worked = self._unsure = False
        self._cluster: Any = None
        self._cleanup: subprocess.Popen[str] | None = None

    @staticmethod
    def reach(place: Slurm) -> tuple[int, int]:
        return place.max_jobs * place.slots, 0

    def _next_job(self) -> tuple[JobScript, str, list[str]]:
        kind = self._next_kind  # The cluster makes a job that it never submits, to check its arguments.
        return (
            kind.script if kind else self._script,
            str(kind and kind.settings),
            self._options + self._exclusion,
        )

    def _new_kind(self, size: Size, slots: int) -> _Kind:
        script = JobScript(self._place, size.resources, asks=True, slots=slots)
        self._kinds[size] = kind = _Kind(
            size, script, self._private / f"worker-{next(self._files)}.json", slots
        )
        return kind

    def _write_settings(self, kind: _Kind) -> None:
        silence_s = float(self._place.options.get("death_timeout") or LAPSE_S)
        limits: Json = {"slots": kind.script.slots, "owns_job": True}
        settings = self.worker_settings(kind.size, self._addresses, self._keys.pem, silence_s, **limits)
        settings["local_directory"] = self._script.option("local_directory")
        write_private(kind.settings, json.dumps(settings))

    async def open(self) -> tuple[str, Any]:
        self._logs.mkdir(parents=True, exist_ok=True)
        given = self._script.option("scheduler_options") or {}
        dashboard = given.get("dashboard_address")
        port = None if dashboard is None else int(str(dashboard).rpartition(":")[2])
        self._cluster = await Cluster(
            asynchronous=True,
            silence_logs=False,
            scheduler_cls=servers.QuietScheduler,
            scheduler_options={**servers.scheduler_options(port), "interface": None},
            next_job=self._next_job,
        )
        self._cleanup = subprocess.Popen(
            [sys.executable, "-P", "-m", "jupysweep.places.slurm.cleanup", self._name, self._private],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._keys = Keys()
        self._addresses = await self._listen(self._keys, given)
        return self._cluster.scheduler.address, None

    async def _listen(self, keys: Keys, given: Json) -> list[str]:
        interface = given.get("interface") or self._script.option("interface")
        try:
            host = given.get("host") or (interface and get_ip_interface(interface))
            port = await listen(self._cluster.scheduler, keys, host or "0.0.0.0", given.get("port", 0))
        except (ValueError, OSError) as error:
            raise BadInput(
                f"the driver cannot listen for its jobs: {error}. Try without interface=."
            ) from None
        if contact := given.get("contact_address"):
            return [contact.rpartition("://")[2]]
        return [f"{address}:{port}" for address in ([host] if host else own_addresses())]

    def want(self, demand: Demand) -> None:
        super().want(demand)
        self._wake.set()

    def joined(self, hello: Json) -> bool:
        job = self._jobs.get(hello["job"])
        if job is None or job.phase == "ending":
            return False
        job.workers.add(hello["worker"])
        if len(job.workers) >= (nodes := job.kind.size.resources.nodes):
            job.phase, job.worked, job.kind.has_worked = "ready", True, True
            self._any_worked, self._failed_starts = True, 0
            self._began(job, hello["host"])
            job.kind.slots, (gpus, cpus) = hello["slots"], hello["held"]
            self._note(job, gpus=gpus * nodes, cpus=cpus * nodes)
            self.problem("start")
            self.problem(f"slow-{job.id}")
            self._poll_soon()
        return True

    def is_suspended(self, hello: Json) -> bool:
        job = self._jobs.get(hello["job"])
        self._poll_gap_s = min(self._poll_gap_s, 5)
        return bool(job and job.seen and job.seen.state in slurm.SUSPENDED)

    @property
    def _exclusion(self) -> list[str]:
        if self._bad_nodes and self._can_exclude:
            return [f"--exclude={','.join(sorted(self._bad_nodes))}"]
        return []

    async def explain_loss(self, hello: Json) -> tuple[LossCause, str]:
        job = self._jobs.get(hello["job"])
        if job is None or job.phase == "ending":
            return "cancelled", "its job was cancelled to free its resources"
        job.workers.discard(hello["worker"])
        job.losses += 1
        is_shared = self.demand.busy.get(job.name, 0) > 1
        run = job.run
        self._poll_soon()
        lost_at = time.monotonic()
        await self._wait_for_news(job, run, lost_at)
        job.losses -= 1
        is_queued = job.name in self._jobs
        loss = Loss(
            where=f"job {job.id} on {hello['host']}",
            state=job.seen.state if job.seen else "",
            log=tail(self._log(job), 8),
            was_requeued=is_queued and job.run != run,
            is_shared=is_shared,
            is_past_deadline=job.ends_at is not None and lost_at >= job.ends_at,
        )
        if is_queued and job.run == run:  # It lives on with no worker.
            job.phase = "ending"
            self._unsure = True
            self._poll_soon()
        return loss.explain()

    async def _wait_for_news(self, job: _Entry, run: int, lost_at: float) -> None:
        """Wait a while for a poll to show that a job has ended, or has been requeued."""
        while job.run == run and job.name in self._jobs:
            # Slurm signals a job before it says why, and then shows it as COMPLETING for a while.
            patience_s = 45 if job.seen and job.seen.state == "COMPLETING" else 8
            if time.monotonic() > lost_at + patience_s:
                break
            await asyncio.sleep(0.1)

    async def run(self) -> None:
        while True:
            self._wake.clear()
            if (self._jobs or self._unsure) and time.monotonic() >= self._polled_at + self._poll_gap_s:
                await self._poll()
            await self._resize()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), 0.25)

    async def close(self) -> None:
        tidy = False
        with contextlib.suppress(slurm.SlurmError):  # The cleanup process goes on trying.
            if self._jobs or self._unsure:
                await asyncio.to_thread(slurm.cancel_named, self._name)
                for delay_s in (0.2, 0.3, 0.5, 1, 2, 4):
                    await asyncio.sleep(delay_s)
                    listed = await asyncio.to_thread(slurm.queue, self._name)
                    if all(job.state in slurm.ENDED for job in listed.values()):
                        break
            tidy = not self._unsure
        for job in self._jobs.values():
            self._ended(job, "CANCELLED")
        shutil.rmtree(self._private, ignore_errors=True)
        if self._cleanup and self._cleanup.stdin:
            self._cleanup.stdin.write("tidy" if tidy else "")
            self._cleanup.stdin.close()

    async def _resize(self) -> None:
        demand = self.demand
        # Slurm cannot leave out one GPU. Where it cannot leave out the node, a job keeps the GPU from the next ones.
        self._bad_nodes |= {host for _, host in demand.aside}
        spoiled = {job for job, _ in demand.aside}
        keepers: set[str] = set()
        if self._can_exclude:
            for name in spoiled:
                self.post(JobClosed(name))
        elif demand.sizes:
            keepers = spoiled - demand.busy.keys()
        room = max(1, self._place.max_jobs - len(keepers)) - len(self._jobs.keys() - keepers)
        wanted, surplus = [], []
        for size in dict.fromkeys([*demand.sizes, *self._kinds]):
            kind = self._kinds.get(size) or self._new_kind(size, 1 if size.is_alone else self._place.slots)
            held = [
                self._held_as(job)
                for job in self._jobs.values()
                if job.kind.size == size and job.name not in keepers
            ]
            count, spare = plan_jobs(held, demand.trials(size), kind.slots, len(held) + room)
            if count and not kind.is_refused:
                wanted.append(kind)
            # While a trial may yet be drawn for it, a job that has just become free is kept.
            kept = {
                job.name for job in held if job.phase == "ready" and not job.closed and size in demand.probes
            }
            surplus += [name for name in spare if name not in kept]
        going = []
        for name in surplus:
            if self._jobs[name].workers and name not in demand.closed:
                self.post(JobClosed(name))  # The driver may be starting a trial there just now.
            else:
                self._jobs[name].phase = "ending"
                going.append(self._jobs[name].id)
        if going:
            await self._cancel(going)
        if wanted and time.monotonic() >= self._submit_at:
            await self._submit(wanted[0])
            self._wake.set()

    def _held_as(self, job: _Entry) -> Held:
        busy = self.demand.busy.get(job.name, 0) or job.losses
        return Held(job.name, job.phase, busy, job.name in self.demand.closed or job.losses > 0)

    async def _submit(self, kind: _Kind) -> None:
        cluster, self._next_kind = self._cluster, kind
        if not kind.settings.exists():
            self._write_settings(kind)
        cluster.next_name = name = next(self._names)
        unsure, self._unsure = self._unsure, True
        cluster.scale(len(cluster.worker_spec) + 1)
        await cluster
        job = cluster.workers[name]
        self._poll_soon()
        if job.refusal is None:
            self._jobs[name] = entry = _Entry(name, job.job_id, kind)
            self._unsure = unsure
            self._note(entry, state="pending", size=kind.size.resources.describe())
            self.problem("submit")
            return
        await cluster.scale_down([name])
        if not job.refusal.may_pass and self._exclusion:
            self._can_exclude, self._unsure = False, unsure
        elif not job.refusal.may_pass:
            self._unsure = unsure
            words = f"Slurm refused the job.\n{job.refusal}\n{advice(str(job.refusal))}"
            if kind.has_worked:
                self._give_up_or_wait("submit", words)
            else:
                self._refuse(kind, words)
        else:
            self.problem("submit", f"Slurm takes no more jobs for now; trying again.\n{job.refusal}")
            self._back_off()

    def _refuse(self, kind: _Kind, words: str) -> None:
        """Give up on jobs that Slurm will never run. If that is for their size, only trials of that size fail."""
        if not (self.demand.is_mixed and asks_too_much(words)):
            raise SweepError(words)
        if kind.script.slots > 1 and self._kinds[kind.size] is kind:
            self._new_kind(kind.size, kind.script.slots // 2)
        elif self._kinds[kind.size] is kind:
            kind.is_refused = True
            self.post(SizeRefused(kind.size, words))

    async def _cancel(self, ids: list[str]) -> None:
        with contextlib.suppress(slurm.SlurmError):  # The next poll sees that they are still there.
            await asyncio.to_thread(slurm.cancel, ids)
        self._poll_soon()

    def _poll_soon(self) -> None:
        self._poll_gap_s = POLL_FIRST_S

    async def _poll(self) -> None:
        known = list(self._jobs.values())
        steady = all(
            job.phase == "ready" and not job.losses and job.seen and job.seen.state == "RUNNING"
            for job in known
        )
        self._poll_gap_s = min(self._poll_gap_s * 1.5, POLL_STEADY_S if steady else POLL_WAITING_S)
        try:
            listed = await asyncio.to_thread(slurm.queue, self._name)
        except slurm.SlurmError as error:  # Unknown is not dead.
            self.problem("queue", f"Slurm does not answer; running trials continue.\n{error}")
            self._poll_gap_s = POLL_WAITING_S
            return
        finally:
            self._polled_at = time.monotonic()
        self.problem("queue")
        # A cancel may have been lost, and an sbatch that timed out may have gone through.
        wanted = {job.id for job in known if job.phase != "ending"}
        strays = [
            i
            for i, job in listed.items()
            if i not in wanted and job.state not in (*slurm.ENDED, "COMPLETING")
        ]
        self._unsure = bool(strays)
        if strays:
            await self._cancel(strays)
        for job in known:
            await self._reconcile(job, listed.get(job.id))
        seen = [job.seen for job in self._jobs.values() if job.seen and job.phase != "ending"]
        self.problem("obstacle", slurm.first_obstacle(seen))

    async def _reconcile(self, job: _Entry, seen: slurm.Queued | None) -> None:
        """Bring a job up to date with what squeue says of it. `seen` is None if squeue no longer lists it."""
        before, job.seen = job.seen, seen
        if seen is None or seen.state in slurm.ENDED:
            await self._seen_ended(job, seen)
        elif job.phase == "ending" or seen.state == "COMPLETING":
            pass
        elif seen.state in slurm.RUNNING:
            self._seen_running(job, seen, before)
        elif not job.workers:
            self._seen_pending(job, seen, before)

    async def _seen_ended(self, job: _Entry, seen: slurm.Queued | None) -> None:
        del self._jobs[job.name]
        state = seen.state if seen else "GONE"
        self._ended(job, state)
        self.problem(f"slow-{job.id}")
        await self._cluster.scale_down([job.name])
        if job.worked:
            self._submit_at = self._backoff_s = 0  # There is room in the queue again.
        elif job.phase != "ending" and state not in ("CANCELLED", "PREEMPTED"):
            self._failed_to_start(job, state, seen.nodes if seen else "")

    def _failed_to_start(self, job: _Entry, state: str, nodes: str) -> None:
        """Report a job that ended before its worker started, and avoid nodes where that has happened twice."""
        log = tail(self._log(job), 15) or f"(nothing: can the nodes write to {self._logs}?)"
        words = f"Job {job.id} ended as {state} before its worker started. Its log ends:\n{log}"
        if "jupysweep: " not in log:
            words += f"\nFix the error in that log, usually with prologue= or python=. {see('slurm')}"
        if self._any_worked and nodes:
            self._bad_starts[nodes] += 1
            self._bad_nodes |= {each for each, count in self._bad_starts.items() if count > 1}
        self._give_up_or_wait("start", words)

    def _seen_running(self, job: _Entry, seen: slurm.Queued, before: slurm.Queued | None) -> None:
        self._began(job, seen.nodes)
        is_suspended = seen.state in slurm.SUSPENDED
        was_suspended = before is not None and before.state in slurm.SUSPENDED
        if is_suspended != was_suspended:
            self._note(job, state="suspended" if is_suspended else "running")
        if job.phase == "pending":
            job.phase = "starting"
        if seen.left_s is not None:
            job.ends_at = time.monotonic() + seen.left_s
            self.post(JobDeadline(job.name, job.ends_at))
        if job.phase == "starting" and time.time() > (job.started or 0) + SLOW_START_S:
            log = tail(self._log(job), 8) or "(nothing)"
            self.problem(f"slow-{job.id}", f"Job {job.id} runs, but has no worker yet. Its log ends:\n{log}")

    def _seen_pending(self, job: _Entry, seen: slurm.Queued, before: slurm.Queued | None) -> None:
        if job.started:
            self._ended(job, "REQUEUED")
            job.phase = "pending"
            job.started = job.ends_at = None
            job.run += 1
            self.post(JobRequeued(job.name))
        if seen != before:
            self._note(job, state="pending", reason=seen.reason)
        if not job.kind.has_worked and seen.is_hopeless(self._place.partition):
            self._refuse(job.kind, seen.why_never)
            job.phase, self._unsure = "ending", True  # The next poll cancels it.
            self._poll_soon()

    def _give_up_or_wait(self, key: str, words: str) -> None:
        """Count a failed start, and raise after too many: one bad node should not end a sweep."""
        self._failed_starts += 1
        hopeful = any(job.workers or job.phase == "starting" for job in self._jobs.values())
        most = MAX_FAILED_STARTS_LATER if self._any_worked else MAX_FAILED_STARTS
        if not hopeful and self._failed_starts >= most:
            raise SweepError(words)
        self.problem(key, words)
        if self._failed_starts > 1:
            self._back_off()

    def _back_off(self) -> None:
        self._backoff_s = min(max(2 * self._backoff_s, 2), MAX_BACKOFF_S)
        self._submit_at = time.monotonic() + self._backoff_s

    def _log(self, job: _Entry) -> str:
        return f"{self._logs}/{job.id}.log"

    def _began(self, job: _Entry, hosts: str) -> None:
        if job.started is None:
            job.started = time.time()
            resources, slots = job.kind.size.resources, job.kind.script.slots
            held = resources.gpus_for(slots), resources.cores * slots
            self._note(job, **self.running(hosts, held, resources.nodes) | {"reason": ""})

    def _ended(self, job: _Entry, why: str) -> None:
        self._note(job, state="ended", reason="released" if job.phase == "ending" else why, ended=time.time())

    def _note(self, job: _Entry, **change: Unpack[JobChange]) -> None:
        self.note_job(f"{job.id} (run {job.run + 1})" if job.run else job.id, **change | {"name": self._name})
