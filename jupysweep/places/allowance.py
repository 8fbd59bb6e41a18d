"""The cores and memory that this process may use: the least of what its host, its cgroups and its job allow."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _of_job(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "") if "SLURM_JOB_ID" in os.environ else ""
    return int(text) if text.isdigit() else 0


def _of_cgroups(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, at each level from this process's cgroup up. "max" and -1 are no limit."""
    lines = _OWN.read_text().splitlines() if _OWN.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for level in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                texts = ((_CGROUPS / controllers / level / file).read_text() for file in files)
                if min(numbers := [int(word) for text in texts for word in text.split()]) > 0:
                    yield numbers


def job_cores() -> int:
    """The cores that Slurm has given this job on this node; 0 outside a job."""
    return _of_job("CPUS_ON_NODE")


def has_spare_cores(asked: int) -> bool:
    """Whether the job has more than it asked for, beyond what rounding up to a whole core adds."""
    return job_cores() > max(asked, _of_job("CPUS_PER_TASK")) + 1


def cores() -> int:
    """The cores that this process may use. Slurm's count comes first, since not every site confines a job."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_of_cgroups("cpu", "cpu.max"), *_of_cgroups("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([job_cores() or own, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    of_job = (_of_job("MEM_PER_NODE") or _of_job("MEM_PER_CPU") * job_cores()) << 20
    limits = [*_of_cgroups("memory", "memory.max"), *_of_cgroups("memory", "memory.limit_in_bytes")]
    return min([of_job or psutil.virtual_memory().total, *(each[0] for each in limits)])
