"""Which GPUs and cores a process may use, and who holds which."""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence

from jupysweep.spec.resources import SLACK

VISIBLE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def visible_gpus() -> list[str]:
    """The inherited list of GPUs, which may hold UUIDs; with none, all that nvidia-smi lists."""
    for variable in VISIBLE_VARIABLES:
        if variable in os.environ:
            ids = [each.strip() for each in os.environ[variable].split(",")]
            # CUDA reads no further than the first entry that names no device.
            bad = (
                n for n, each in enumerate(ids) if not (each.isdigit() or each.startswith(("GPU-", "MIG-")))
            )
            return ids[: next(bad, None)]
    if not shutil.which("nvidia-smi"):
        return []
    try:
        command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [str(index) for index in range(len(listed.stdout.split()))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Devices:
    """How much of each GPU is held, on any number of hosts."""

    def __init__(self) -> None:
        self._held: Counter[tuple[str, str]] = Counter()

    def take(self, host: str, visible: Sequence[str], gpus: float) -> list[str] | None:
        """Whole free GPUs, or a share of the least loaded one. None if there is no room now."""
        share, count = _share(gpus), 1 if 0 < gpus < 1 else int(gpus)
        free = [each for each in visible if self._held[host, each] + share <= _share(1) * (1 + SLACK)]
        taken = sorted(free, key=lambda each: self._held[host, each])[:count]
        if len(taken) < count:
            return None
        self._held.update({(host, each): share for each in taken})
        return taken

    def give_back(self, host: str, taken: Sequence[str], gpus: float) -> None:
        self._held.subtract({(host, each): _share(gpus) for each in taken})


def _share(gpus: float) -> int:
    """Shares are counted in integers, which come back to zero exactly."""
    return round(min(gpus, 1) * 10**9)
