"""How many trials fit on this machine, and how many jobs to hold. No Dask, no Slurm."""

import math
import os
import resource
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from jupysweep.spec.places import Local, read_gpu_ids
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import plural
from jupysweep.trial.node import limits
from jupysweep.trial.node.devices import usable_cores, visible_gpus


def local_slots(
    resources: Resources, slots: int | None, gpu_ids: Sequence[str] | None
) -> tuple[int, list[str]]:
    """How many trials this process's cores, memory and GPUs hold at once; and those GPUs."""
    gpus = list(visible_gpus() if gpu_ids is None else gpu_ids) if resources.gpus else []
    by_gpus = resources.trials_on(len(gpus))
    if not by_gpus:
        raise resources.too_many_gpus("this machine", len(gpus))
    if slots is None:
        # A GPU that waits for a spare core is the greater waste.
        slots = int(by_gpus) if resources.gpus else usable_cores() // resources.cores
        if resources.memory_bytes:
            slots = min(slots, psutil.virtual_memory().total // resources.memory_bytes)
    slots = int(min(slots, by_gpus))
    for flag, most in _within_limits(resources).items():
        if 1 < slots > most:
            slots = max(1, most)
            warnings.warn(
                f"{limits.said(flag)} So only {plural(slots, 'trial')} can run at once.", stacklevel=2
            )
    return max(1, slots), gpus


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
    local_slots(resources, place.slots, read_gpu_ids(place.gpu_ids))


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
