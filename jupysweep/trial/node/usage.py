"""What an attempt uses of its node: CPU, memory and GPUs, over all its processes.

A usage has `cpu_seconds` and `peak_memory`; and where NVML answers, `gpu_utilisation`, `peak_gpu_memory` and the
`gpu_memory` that there is. One that is not known is left out.
"""

import contextlib
import functools
import statistics
import time
from typing import Any

import psutil

from jupysweep.spec.values import Json
from jupysweep.trial.node.memory import descendants, held

NOTE = "usage on node "  # The key of the note in which a running attempt says what it has used so far.
FIRST_NOTE_S, NOTE_EVERY_S = 5.0, 300.0


@functools.cache
def _nvml() -> Any:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return pynvml


class Meter:
    """`is_shared` says that other trials have the same GPU, whose utilisation is then that of them all."""

    def __init__(self, devices: list[str], is_shared: bool) -> None:
        self._devices, self._is_shared = devices, is_shared
        self._began = self._sample_at = time.monotonic()
        self._note_at = self._began + FIRST_NOTE_S
        self._usage: Json = {}
        self._busy, self._samples = 0.0, 0
        self._reaped_s, self._reaped_peak = 0.0, 0

    def sample(self, pids: list[int]) -> None:
        """Call it every second. It takes no more than a fiftieth of the time."""
        if (began := time.monotonic()) < self._sample_at or not pids:
            return
        pids, cpu_s = descendants(pids), 0.0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                cpu_s += sum(psutil.Process(pid).cpu_times()[:4])
        self._raise("cpu_seconds", self._reaped_s + cpu_s)
        self._raise("peak_memory", held(pids, self._usage.get("peak_memory", 0)))
        if self._devices and (nvml := _nvml()):
            with contextlib.suppress(nvml.NVMLError):
                self._sample_gpus(nvml, pids)
        self._sample_at = began + 50 * (time.monotonic() - began)

    def _sample_gpus(self, nvml: Any, pids: list[int]) -> None:
        cards = [
            nvml.nvmlDeviceGetHandleByIndex(int(name))
            if name.isdigit()
            else nvml.nvmlDeviceGetHandleByUUID(name)
            for name in self._devices
        ]
        sizes = [nvml.nvmlDeviceGetMemoryInfo(card) for card in cards]
        self._usage["gpu_memory"] = sum(each.total for each in sizes)
        programs = (each for card in cards for each in nvml.nvmlDeviceGetComputeRunningProcesses(card))
        own = sum(each.usedGpuMemory or 0 for each in programs if each.pid in pids)
        if own or not self._is_shared:  # In a container, the driver knows processes by other numbers.
            self._raise("peak_gpu_memory", own or sum(each.used for each in sizes))
        self._busy += statistics.fmean(nvml.nvmlDeviceGetUtilizationRates(card).gpu for card in cards) / 100
        self._samples += 1
        self._usage["gpu_utilisation"] = round(self._busy / self._samples, 3)

    def reaped(self, cpu_s: float, peak: int) -> None:
        """A rank has ended, and the kernel has counted exactly."""
        self._reaped_s, self._reaped_peak = self._reaped_s + cpu_s, self._reaped_peak + peak
        self._raise("cpu_seconds", self._reaped_s)
        self._raise("peak_memory", self._reaped_peak)

    def _raise(self, name: str, value: float) -> None:
        self._usage[name] = max(self._usage.get(name, 0), round(value, 3))

    def read(self) -> Json:
        return self._usage | {"seconds": round(time.monotonic() - self._began, 3)}

    def is_note_due(self) -> bool:
        now = time.monotonic()
        if now < self._note_at:
            return False
        self._note_at = now + min(now - self._began, NOTE_EVERY_S)
        return True


def noted(notes: Json) -> list[Json]:
    return [value for key, value in notes.items() if key.startswith(NOTE)]


def of_nodes(usages: list[Json]) -> Json:
    """That of a whole attempt."""
    if len(usages) == 1:
        return usages[0]
    ways: Json = {"seconds": max, "gpu_utilisation": statistics.fmean}
    names = {name for each in usages for name in each}
    return {name: ways.get(name, sum)([each[name] for each in usages if name in each]) for name in names}
