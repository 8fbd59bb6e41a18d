"""What an attempt uses of its node: CPU, memory and GPUs, over all its processes.

A usage has `cpu_seconds` and `peak_memory`; and where NVML answers, `gpu_utilisation`, `peak_gpu_memory` and the
`gpu_memory` that there is. `gpu_used` is 1 once it has put anything on its GPUs, and 0 until then.
One that is not known is left out.
"""

import contextlib
import functools
import statistics
import time
from typing import Any

import psutil

from jupysweep.spec.values import Json
from jupysweep.trial.node.devices import has_gpu_open, uuid_of
from jupysweep.trial.node.memory import descendants, held

NOTE = "usage on node "  # The key of the note in which a running attempt says what it has used so far.
FIRST_NOTE_S, NOTE_EVERY_S = 5.0, 300.0
_CONTEXT_BYTES = 50 << 20  # Less than CUDA takes for itself in any process that computes.


@functools.cache
def _nvml() -> Any:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return pynvml


class Meter:
    """The usage of one attempt on this node.

    `is_shared` says that other trials have the same GPU, whose utilisation is then that of them all.
    """

    def __init__(self, devices: list[str], is_shared: bool) -> None:
        self._devices, self._is_shared = devices, is_shared
        self._began = self._sample_at = time.monotonic()
        self._note_at = self._began + FIRST_NOTE_S
        self._usage: Json = {}
        self._busy, self._samples = 0.0, 0
        self._reaped_s, self._reaped_peak = 0.0, 0
        self._strangers: set[int] = set()  # What was on its GPUs before it began.
        self._used_before = 0
        if devices and _nvml():
            self._strangers = {each.pid for each in self._programs() or ()}
            self._used_before = sum(each.used for each in self._ask("MemoryInfo") or ())

    def sample(self, pids: list[int]) -> None:
        """Measure these processes and theirs. Call it every second; it takes no more than a fiftieth of the time."""
        if (began := time.monotonic()) < self._sample_at or not pids:
            return
        pids, cpu_s = descendants(pids), 0.0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                cpu_s += sum(psutil.Process(pid).cpu_times()[:4])
        self._raise("cpu_seconds", self._reaped_s + cpu_s)
        self._raise("peak_memory", held(pids, self._usage.get("peak_memory", 0)))
        if self._devices:
            is_used = self._sample_gpus(pids) if _nvml() else None
            if is_used is None:
                is_used = any(map(has_gpu_open, pids))
            self._raise("gpu_used", int(is_used))
        self._sample_at = began + 50 * (time.monotonic() - began)

    def _ask(self, name: str) -> list[Any] | None:
        """NVML's answer for each GPU. None if it has none: with unified memory, it knows only the utilisation."""
        nvml = _nvml()
        try:
            cards = [
                nvml.nvmlDeviceGetHandleByIndex(int(each))
                if each.isdigit()
                else nvml.nvmlDeviceGetHandleByUUID(each)
                for each in map(uuid_of, self._devices)
            ]
            return [getattr(nvml, f"nvmlDeviceGet{name}")(card) for card in cards]
        except nvml.NVMLError:
            return None

    def _programs(self) -> list[Any] | None:
        lists = self._ask("ComputeRunningProcesses")
        return None if lists is None else [each for programs in lists for each in programs]

    def _sample_gpus(self, pids: list[int]) -> bool | None:
        """Measure the GPUs. Returns whether the attempt has anything on them, or None if NVML cannot tell."""
        sizes = self._ask("MemoryInfo") or []
        programs = self._programs() or []
        rates = self._ask("UtilizationRates") or []
        self._note_gpu_memory(sizes, [each for each in programs if each.pid in pids])
        busy = self._note_utilisation(rates)
        if any(self._may_be_ours(each.pid, pids) for each in programs):
            return True
        has_grown = sum(each.used for each in sizes) > self._used_before + _CONTEXT_BYTES
        if (busy or has_grown) and not self._is_shared:
            return True
        # A container may list no process at all.
        return False if programs or (sizes and not self._is_shared) else None

    def _note_gpu_memory(self, sizes: list[Any], own_programs: list[Any]) -> None:
        if sizes:
            self._usage["gpu_memory"] = sum(each.total for each in sizes)
        if own := sum(each.usedGpuMemory or 0 for each in own_programs):
            self._raise("peak_gpu_memory", own)
        elif sizes and not self._is_shared:  # In a container, the driver knows processes by other numbers.
            self._raise("peak_gpu_memory", sum(each.used for each in sizes))

    def _note_utilisation(self, rates: list[Any]) -> float:
        """Add a sample to the GPUs' mean utilisation. Returns the sample, from 0 to 1."""
        if not rates:
            return 0
        busy = statistics.fmean(each.gpu for each in rates) / 100
        self._busy += busy
        self._samples += 1
        self._usage["gpu_utilisation"] = round(self._busy / self._samples, 3)
        return busy

    def _may_be_ours(self, pid: int, pids: list[int]) -> bool:
        """Whether a process on the GPUs is the attempt's, or is new and has an id from outside this container."""
        return pid in pids or (pid not in self._strangers and not psutil.pid_exists(pid))

    def reaped(self, cpu_s: float, peak: int) -> None:
        """Add the kernel's exact counts for a rank that has ended."""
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
    """The usage of a whole attempt, from that of each of its nodes."""
    if len(usages) == 1:
        return usages[0]
    ways: Json = {"seconds": max, "gpu_used": min, "gpu_utilisation": statistics.fmean}
    names = {name for each in usages for name in each}
    return {name: ways.get(name, sum)([each[name] for each in usages if name in each]) for name in names}
