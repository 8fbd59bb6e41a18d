"""How many trials fit on this machine, and how many jobs to hold. No Dask, no Slurm."""

import dataclasses
import math
import os
import resource
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from jupysweep.errors import BadInput, TooLarge, warn
from jupysweep.places import allowance
from jupysweep.spec.places import Local
from jupysweep.spec.places.base import read_gpu_ids
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import plural, size_text
from jupysweep.trial.node import limits
from jupysweep.trial.node.devices import check_gpu_ids, visible_gpus
from jupysweep.trial.node.gpu_locks import GpuLocks
from jupysweep.trial.node.room import Room, Shares
from jupysweep.trial.protocol import ToDriver

if TYPE_CHECKING:
    from jupysweep.trial.node.remote_node import Remote
    from jupysweep.trial.node.slots import NodeSlots


@dataclass(frozen=True)
class Capacity:
    """A sweep on this node: what each trial gets, how many run at once, and on which GPUs.

    Attributes:
        held: The GPUs and cores that it keeps from others.
        shares: Each trial's part of the slots that the user allows, of the cores and of the memory.
    """

    resources: Resources
    slots: int
    gpus: list[str]
    held: tuple[int, int]
    shares: Shares

    @property
    def shares_job(self) -> bool:
        return self.slots > 1 and "SLURM_JOB_ID" in os.environ

    def node_slots(
        self, send: Callable[[str, list[ToDriver]], None], room: Room, remote: "Remote | None" = None
    ) -> "NodeSlots":
        from jupysweep.trial.node.slots import NodeSlots

        locks = GpuLocks(self.gpus, self.resources.gpus, room.gpus)
        return NodeSlots(send, locks, remote, self.shares_job, room, self.shares)


def fit(
    resources: Resources,
    slots: int | None,
    gpu_ids: Sequence[str] | None,
    *,
    wants_gpu: bool = False,
    owns_job: bool = False,
    where: str = "this machine",
    checks_memory: bool = False,
) -> Capacity:
    """How many trials this process's cores, memory and GPUs hold at once.

    Args:
        wants_gpu: Each trial gets one, if there are any.
        owns_job: The job is for this sweep alone. If Slurm has given it a whole node, that is filled.
        checks_memory: Refuse more memory than there is. Otherwise such trials run one at a time.
    """
    memory = resources.memory_bytes / allowance.memory() if resources.memory_bytes else 0
    if checks_memory and memory > 1:
        raise TooLarge(
            f"{where.capitalize() if ' ' in where else where} has {size_text(allowance.memory())} of memory."
        )
    gpus = []
    if resources.gpus or wants_gpu or owns_job:
        gpus = list(visible_gpus() if gpu_ids is None else gpu_ids)
    if wants_gpu and gpus:
        resources = dataclasses.replace(resources, gpus=1)
    if not (by_gpus := resources.trials_on(len(gpus))):
        raise resources.too_many_gpus("this Slurm job" if "SLURM_JOB_ID" in os.environ else where, len(gpus))
    if resources.gpus:
        check_gpu_ids(gpus, where)
    room = _room(resources, by_gpus)
    if slots and owns_job and _has_whole_node(resources, slots, len(gpus)):
        slots = max(slots, room)
    cores = 0 if slots or resources.gpus else resources.cores / allowance.cores()
    shares = 1 / slots if slots else 0, cores, memory
    slots = _capped(resources, max(1, int(min(slots or room, by_gpus))))
    if owns_job:
        held = len(gpus), allowance.job_cores() or slots * resources.cores
    else:
        held = resources.gpus_for(slots), slots * resources.cores
    return Capacity(resources, slots, gpus if resources.gpus else [], held, shares)


def _room(resources: Resources, by_gpus: float) -> int:
    """How many trials the memory holds, and the GPUs; or the cores, if trials need no GPU."""
    # A GPU that waits for a spare core is the greater waste.
    room = int(by_gpus) if resources.gpus else allowance.cores() // resources.cores
    if resources.memory_bytes:
        room = min(room, allowance.memory() // resources.memory_bytes)
    return room


def _has_whole_node(resources: Resources, slots: int, gpus: int) -> bool:
    """Whether Slurm has given a job on one node more than its slots asked for."""
    if resources.nodes != 1:
        return False
    if resources.gpus:
        return gpus > resources.gpus_for(slots)
    return allowance.has_spare_cores(slots * resources.cores)


def _capped(resources: Resources, slots: int) -> int:
    """The slots that the limits on open files and processes allow. Warns if those are fewer."""
    for flag, most in _within_limits(resources).items():
        if slots > max(1, most):
            slots = max(1, most)
            warn(f"{limits.said(flag)} So only {plural(slots, 'trial')} can run at once.")
    return slots


def _within_limits(resources: Resources) -> dict[str, int]:
    """How many trials the process that runs them has the descriptors for, and its user the threads."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files := max(soft, min(hard, 10_240)), hard))
    found = {"-n": (files - 24) // (4 + 6 * resources.ranks)}
    if os.geteuid() and 0 < (most := resource.getrlimit(resource.RLIMIT_NPROC)[0]) < 10_000:
        processes = (each.info for each in psutil.process_iter(["uids", "num_threads"]))
        used = sum(
            each["num_threads"] or 1
            for each in processes
            if each["uids"] and each["uids"].real == os.getuid()
        )
        found["-u"] = (most - used - 8) // (1 + 2 * resources.ranks + resources.cores)
    return found


def check_local(place: Local, resources: Resources) -> None:
    fit(resources, place.slots, read_gpu_ids(place.gpu_ids))
    sizes = {
        "cpus": (resources.cpus, allowance.cores(), ""),
        "memory": (resources.memory_bytes, allowance.memory(), "MB"),
    }
    for name, (asked, has, unit) in sizes.items():
        if "SLURM_JOB_ID" in os.environ and asked and asked > has:
            raise BadInput(
                f"each trial asks for {name}={getattr(resources, name)}, and this Slurm job has "
                f"{has >> 20 if unit else has}{unit}. Lower Resources({name}=), or use js.Slurm()."
            )


@dataclass(frozen=True)
class Held:
    """A job in the queue. `phase` is "ready", "starting", "pending", or "ending" once it is given up."""

    name: str
    phase: str
    busy: int = 0
    closed: bool = False


def plan_jobs(jobs: Sequence[Held], trials: int, slots: int, max_jobs: int) -> tuple[int, list[str]]:
    """How many jobs to submit, and which to give up, so as to have room for `trials`.

    `jobs` come oldest first. A busy job is never given up; of the rest, the furthest from working go first.
    """
    live = [job for job in jobs if job.phase != "ending"]
    short = trials - sum(job.busy if job.closed else slots for job in live if job.busy)
    surplus = [job.name for job in live if job.closed and not job.busy]
    phases = ("ready", "starting", "pending")
    for job in sorted((j for j in live if not j.busy and not j.closed), key=lambda j: phases.index(j.phase)):
        if short > 0:
            short -= slots
        else:
            surplus.append(job.name)
    return max(0, min(math.ceil(short / slots), max_jobs - len(jobs))), surplus
