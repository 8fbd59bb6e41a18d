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
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Unpack

from distributed.deploy.spec import ProcessInterface
from distributed.utils import get_ip_interface

from jupysweep.errors import BadInput, SweepError, tail
from jupysweep.places.addresses import own_addresses, write_private
from jupysweep.places.dask import servers
from jupysweep.places.dask.keys import Keys, listen
from jupysweep.places.events import Demand, JobClosed, JobDeadline, JobRequeued
from jupysweep.places.pool import Pool
from jupysweep.places.sizing import Held, plan_jobs
from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm.jobqueue import SLURMCluster, SLURMJob
from jupysweep.places.slurm.reasons import advice
from jupysweep.places.slurm.script import WORKER, JobScript
from jupysweep.record.facts import JobChange
from jupysweep.record.presence import LAPSE_S
from jupysweep.spec.places import Slurm
from jupysweep.spec.values import Json

# squeue is asked soon after a change, and then less and less often.
POLL_FIRST_S, POLL_WAITING_S, POLL_STEADY_S = 1.0, 15.0, 60.0
MAX_BACKOFF_S = 120.0
SLOW_START_S = 25.0
# Jobs in a row that die before their worker links up: at first, and once some job has worked.
MAX_FAILED_STARTS, MAX_FAILED_STARTS_LATER = 2, 10

_CAUSES = {"TIMEOUT": "walltime", "DEADLINE": "walltime", "PREEMPTED": "preempted", "CANCELLED": "cancelled"}
_OVER_MEMORY = re.compile(r"exceeded (job )?memory limit", re.IGNORECASE)  # Slurm then cancels the job.
# Slurm counts these over a job's life, and says so however it ends: the kill may have been an earlier trial's.
_OOM_KILL = re.compile(r"oom[-_]kill|Out Of Memory", re.IGNORECASE)


class _Job(SLURMJob):
    """A job that runs jupysweep's worker, and keeps sbatch's refusal for the pool to read."""

    def __init__(
        self,
        scheduler: str,
        name: str,
        script: JobScript,
        settings: str,
        options: Callable[[], list[str]],
        **_: Any,
    ):
        super().__init__(scheduler, name, **script.job_arguments())  # type: ignore[no-untyped-call]
        self._command_template = script.command(*WORKER, settings, str(name))
        self._options = options()
        self.refusal: slurm.SlurmError | None = None

    async def start(self) -> None:
        try:
            script = self.job_script()  # type: ignore[no-untyped-call]
            self.job_id = await asyncio.to_thread(slurm.submit, script, self._options)
        except slurm.SlurmError as error:
            self.refusal = error
        await ProcessInterface.start(self)

    async def close(self) -> None:
        """The pool cancels its jobs together, and again if Slurm did not hear."""
        await ProcessInterface.close(self)


class _Cluster(SLURMCluster):
    job_cls: Any = _Job
    next_name = ""

    def _new_worker_name(self, worker_number: int) -> str:
        return self.next_name

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """Dask would cancel a job whose worker has gone, and so lose a requeued job its place in the queue."""


@dataclass
class _Entry:
    name: str
    id: str
    phase: str = "pending"
    workers: set[str] = field(default_factory=set)
    worked: bool = False
    seen: slurm.Queued | None = None
    started: float | None = None
    ends_at: float | None = None
    run: int = 0  # A requeued job runs more than once.
    losses: int = 0  # Of workers, not yet explained.


class SlurmPool(Pool):
    is_elastic = True

    def __init__(self, place: Slurm, *args: Any) -> None:
        super().__init__(*args)
        self._place = place
        self._script = JobScript(place, self.resources, asks=True)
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
        self._slots = place.slots  # More, once a job turns out to have a whole node.
        self._options = self._script.sbatch_options(self._name, self._logs)
        self._bad_starts: Counter[str] = Counter()  # By node.
        self._bad_nodes: set[str] = set()
        self._can_exclude = not any(re.match("-x|--exclude|-w|--nodelist", each) for each in place.directives)
        self._failed_starts = 0
        self._any_worked = self._unsure = False
        self._cluster: Any = None
        self._cleanup: subprocess.Popen[str] | None = None

    async def open(self) -> tuple[str, Any]:
        self._logs.mkdir(parents=True, exist_ok=True)
        given = self._script.option("scheduler_options") or {}
        dashboard = given.get("dashboard_address")
        port = None if dashboard is None else int(str(dashboard).rpartition(":")[2])
        self._cluster = await _Cluster(
            asynchronous=True,
            silence_logs=False,
            scheduler_cls=servers.QuietScheduler,
            scheduler_options={**servers.scheduler_options(port), "interface": None},
            script=self._script,
            settings=str(self._private / "worker.json"),
            options=lambda: self._options + self._exclusion,
        )
        self._cleanup = subprocess.Popen(
            [sys.executable, "-P", "-m", "jupysweep.places.slurm.cleanup", self._name, self._private],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        keys = Keys()
        silence_s = float(self._place.options.get("death_timeout") or LAPSE_S)
        settings = self.worker_settings(
            await self._listen(keys, given), keys.pem, silence_s, slots=self._place.slots, owns_job=True
        )
        settings["local_directory"] = self._script.option("local_directory")
        write_private(self._private / "worker.json", json.dumps(settings))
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
        if len(job.workers) >= self.resources.nodes:
            job.phase, job.worked = "ready", True
            self._any_worked, self._failed_starts = True, 0
            self._began(job, hello["host"])
            self._slots, (gpus, cpus) = hello["slots"], hello["held"]
            self._note(job, gpus=gpus * self.resources.nodes, cpus=cpus * self.resources.nodes)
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
        return (
            [f"--exclude={','.join(sorted(self._bad_nodes))}"]
            if self._bad_nodes and self._can_exclude
            else []
        )

    async def explain_loss(self, hello: Json) -> tuple[str, str]:
        job = self._jobs.get(hello["job"])
        if job is None or job.phase == "ending":
            return "cancelled", "its job was given back"
        job.workers.discard(hello["worker"])
        job.losses += 1
        is_shared = self.demand.busy.get(job.name, 0) > 1  # So either trial may be the greedy one.
        run, where = job.run, f"job {job.id} on {hello['host']}"
        self._poll_soon()
        began = time.monotonic()
        while job.run == run and job.name in self._jobs:
            # Slurm signals a job before it says why, and then shows it as COMPLETING for a while.
            patience_s = 45 if job.seen and job.seen.state == "COMPLETING" else 8
            if time.monotonic() > began + patience_s:
                break
            await asyncio.sleep(0.1)
        job.losses -= 1
        state, log = job.seen.state if job.seen else "", tail(self._log(job), 8)
        if job.run == run and job.name in self._jobs:
            job.phase, self._unsure = "ending", True  # It lives on with no worker.
            self._poll_soon()
        if state in _CAUSES and not (state == "CANCELLED" and _OVER_MEMORY.search(log)):
            return _CAUSES[state], f"{where} ended as {state}"
        if job.run != run and job.name in self._jobs and "NODE FAILURE" not in log:
            return "preempted", f"{where} was requeued"
        if state == "OUT_OF_MEMORY" or _OVER_MEMORY.search(log) or _OOM_KILL.search(log):
            return "lost" if is_shared else "memory", f"{where} ran out of memory:\n{log}"
        if job.ends_at is not None and began >= job.ends_at:
            return "walltime", f"{where} reached its time limit"
        return "lost", f"{where} lost its worker ({state or 'no word from Slurm'}). Its log ends:\n{log}"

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
        for name in spoiled if self._can_exclude else ():
            self.post(JobClosed(name))
        keepers = {
            job for job in spoiled if demand.trials and job not in demand.busy and not self._can_exclude
        }
        held = [
            Held(
                name,
                job.phase,
                demand.busy.get(name, 0) or job.losses,
                name in demand.closed or job.losses > 0,
            )
            for name, job in self._jobs.items()
            if name not in keepers
        ]
        most = max(1, self._place.max_jobs - len(keepers)) - len(demand.outdated)
        wanted, surplus = plan_jobs(held, demand.trials, self._slots, most)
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
            await self._submit()
            self._wake.set()

    async def _submit(self) -> None:
        cluster = self._cluster
        cluster.next_name = name = next(self._names)
        unsure, self._unsure = self._unsure, True
        cluster.scale(len(cluster.worker_spec) + 1)
        await cluster
        job = cluster.workers[name]
        self._poll_soon()
        if job.refusal is None:
            self._jobs[name] = entry = _Entry(name, job.job_id)
            self._unsure = unsure
            self._note(entry, state="pending")
            self.problem("submit")
            return
        await cluster.scale_down([name])
        if not job.refusal.may_pass and self._exclusion:
            self._can_exclude, self._unsure = False, unsure
        elif not job.refusal.may_pass:
            self._unsure = unsure
            words = f"Slurm refused the job.\n{job.refusal}\n{advice(str(job.refusal))}"
            if not self._any_worked:
                raise SweepError(words)
            self._give_up_or_wait("submit", words)
        else:
            self.problem("submit", f"Slurm takes no more jobs for now; trying again.\n{job.refusal}")
            self._back_off()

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
            self.problem("queue", f"Slurm does not answer; running trials go on.\n{error}")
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
        before, job.seen = job.seen, seen
        if seen is None or seen.state in slurm.ENDED:
            del self._jobs[job.name]
            state = seen.state if seen else "GONE"
            self._ended(job, state)
            self.problem(f"slow-{job.id}")
            await self._cluster.scale_down([job.name])
            if job.worked:
                self._submit_at = self._backoff_s = 0  # There is room in the queue again.
            elif job.phase != "ending" and state not in ("CANCELLED", "PREEMPTED"):
                log = tail(self._log(job), 15) or f"(nothing: can the nodes write to {self._logs}?)"
                words = f"Job {job.id} ended as {state} before its worker started. Its log ends:\n{log}"
                if "jupysweep: " not in log:
                    words += "\nMend what it names with prologue= or python=."
                if self._any_worked and seen and seen.nodes:
                    self._bad_starts[seen.nodes] += 1
                    self._bad_nodes |= {nodes for nodes, count in self._bad_starts.items() if count > 1}
                self._give_up_or_wait("start", words)
        elif job.phase == "ending" or seen.state == "COMPLETING":
            pass
        elif seen.state in slurm.RUNNING:
            self._began(job, seen.nodes)
            is_suspended = seen.state in slurm.SUSPENDED
            if is_suspended != bool(before and before.state in slurm.SUSPENDED):
                self._note(job, state="suspended" if is_suspended else "running")
            job.phase = "starting" if job.phase == "pending" else job.phase
            if seen.left_s is not None:
                job.ends_at = time.monotonic() + seen.left_s
                self.post(JobDeadline(job.name, job.ends_at))
            if job.phase == "starting" and time.time() > (job.started or 0) + SLOW_START_S:
                log = tail(self._log(job), 8) or "(nothing)"
                self.problem(
                    f"slow-{job.id}", f"Job {job.id} runs, but has no worker yet. Its log ends:\n{log}"
                )
        elif not job.workers:
            if job.started:
                self._ended(job, "REQUEUED")
                job.phase, job.started, job.ends_at, job.run = "pending", None, None, job.run + 1
                self.post(JobRequeued(job.name))
            if seen != before:
                self._note(job, state="pending", reason=seen.reason)
            if not self._any_worked and seen.is_hopeless(self._place.partition):
                raise SweepError(seen.why_never)

    def _give_up_or_wait(self, key: str, words: str) -> None:
        """One bad node should not end a sweep, and a job that can never work should not be sent for ever."""
        self._failed_starts += 1
        hopeful = any(job.workers or job.phase == "starting" for job in self._jobs.values())
        if not hopeful and self._failed_starts >= (
            MAX_FAILED_STARTS_LATER if self._any_worked else MAX_FAILED_STARTS
        ):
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
            held = self.resources.gpus_for(self._place.slots), self.resources.cores * self._place.slots
            self._note(job, **self.running(hosts, held, self.resources.nodes) | {"reason": ""})

    def _ended(self, job: _Entry, why: str) -> None:
        self._note(job, state="ended", reason="released" if job.phase == "ending" else why, ended=time.time())

    def _note(self, job: _Entry, **change: Unpack[JobChange]) -> None:
        self.note_job(f"{job.id} (run {job.run + 1})" if job.run else job.id, **change | {"name": self._name})
