"""Keep a trial to its part of a job's memory. A cgroup counts the job as one, and may kill any process in it."""

import contextlib
import re
from pathlib import Path

import psutil

from jupysweep.trial.node.deaths import MORE_MEMORY
from jupysweep.trial.protocol import Outcome

CHECK_S = 0.25


def _held(pid: int, file: str, fields: bytes) -> int:
    with contextlib.suppress(OSError):
        sizes = re.findall(rb"(?m)^(?:%b):\s+(\d+) kB" % fields, Path(f"/proc/{pid}/{file}").read_bytes())
        return sum(map(int, sizes)) << 10
    return 0


def descendants(pids: list[int]) -> list[int]:
    """The ids of these processes and of all their descendants."""
    found = list(pids)
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return found


def held(pids: list[int], limit: int) -> int:
    """The bytes that processes hold, less cached files. It is exact only above `limit`.

    Forks share pages. Counting each once takes much longer, so it is done only where it could matter.
    """
    rough = sum(_held(pid, "status", b"RssAnon|RssShmem") for pid in pids)
    return rough if rough <= limit else sum(_held(pid, "smaps_rollup", b"Pss_Anon|Pss_Shmem") for pid in pids)


def excess(pids: list[int], limit: int) -> Outcome | None:
    """The failure of a trial whose processes, and theirs, hold more than `limit`."""
    taken = held(descendants(pids), limit)
    error = f"The trial ran out of memory: it took {taken >> 20:,} MB, and asked for {limit >> 20:,}. {MORE_MEMORY}"
    return {"state": "failed", "error": error} if taken > limit else None


def crowded_out(peak: int, limit: int) -> Outcome:
    """The outcome of a trial that the kernel killed while it was within its part of the job's memory."""
    words = f"its job ran out of memory while it held {peak >> 20:,} MB of its {limit >> 20:,}. {MORE_MEMORY}"
    return {"state": "lost", "cause": "lost", "words": words}
