"""What a sweep has held, and how much of that its trials used."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import see
from jupysweep.record.entries import Claim
from jupysweep.record.facts import Job
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import Attempt, TrialRecord
from jupysweep.spec.values import Json, duration_text, size_text
from jupysweep.trial.node.usage import noted, of_nodes

IDLE_GPU_S = 60
HEADINGS = {
    "cpu_seconds": "CPU",
    "peak_memory": "memory",
    "gpu_utilisation": "GPU use",
    "peak_gpu_memory": "GPU memory",
}


def jobs(state: State, live: Mapping[str, DriverRecord]) -> list[Job]:
    """Every job, oldest first. Those of a driver that died ended when it was last heard from."""
    found = []
    for name, driver in state.drivers.items():
        for job in driver.jobs.values():
            if job["state"] != "ended" and name not in live:
                found.append(job | {"state": "ended", "reason": "its driver died", "ended": driver.last_time})
            else:
                found.append(job)
    return found


def attempt_spans(
    state: State, live: Mapping[str, DriverRecord], now: float
) -> list[tuple[TrialRecord, Claim, float, float]]:
    """The trial, claim, start and end of each attempt, by the clock of the driver that ran it."""
    spans = []
    for trial in state.trials:
        for attempt in trial.attempts:
            driver = state.drivers[attempt.claim["driver"]]
            end = attempt.end["time"] if attempt.end else now
            if attempt.claim["driver"] not in live and (driver.leave is None or driver.leave.get("died")):
                end = min(end, driver.last_time)
            spans.append((trial, attempt.claim, attempt.claim["time"], max(end, attempt.claim["time"])))
    return spans


@dataclass(frozen=True)
class _Figures(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Any:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclass(frozen=True)
class Usage(_Figures):
    """Hours that jobs held, against hours in which trials ran. On a user's own cluster the two are equal."""

    gpu_hours_allocated: float
    gpu_hours_used: float
    cpu_hours_allocated: float
    cpu_hours_used: float


@dataclass(frozen=True)
class TrialUsage(_Figures):
    """What a trial used, over all its attempts and processes: in bytes, and as a fraction. What is unknown is None."""

    seconds: float | None
    cpu_seconds: float | None
    peak_memory: int | None
    gpu_utilisation: float | None
    peak_gpu_memory: int | None


def measured(attempt: Attempt) -> Json:
    """An attempt's usage, as its end records it; until then, as it last reported it."""
    if attempt.end and "usage" in attempt.end:
        return attempt.end["usage"]
    if attempt.end and "noted_usage" in attempt.end:
        return attempt.end["noted_usage"]
    return of_nodes(noted(attempt.notes.get("run", {})))


def trial_usage(trial: TrialRecord) -> TrialUsage:
    usages = list(map(measured, trial.attempts))

    def over(name: str, how: Any) -> Any:
        values = [each[name] for each in usages if name in each]
        return how(values) if values else None

    weights = [each["seconds"] + 1e-3 for each in usages if "gpu_utilisation" in each]
    busy = over("gpu_utilisation", lambda values: round(statistics.fmean(values, weights), 3))
    return TrialUsage(
        over("seconds", sum),
        over("cpu_seconds", sum),
        over("peak_memory", max),
        busy,
        over("peak_gpu_memory", max),
    )


def idle_gpu_notice(state: State) -> str | None:
    """What to say if one running trial, or the last trials together, have held a GPU for a minute without using it."""
    advice = (
        "Move the model and its data there, and choose the device inside the objective. If they need none, give "
        f"resources=js.Resources(). {see('gpus')}"
    )
    for number in sorted(state.trials.running):
        usage = measured(state.trials[number].attempts[-1])
        if usage.get("gpu_used") == 0 and usage["seconds"] >= IDLE_GPU_S:
            return f"Trial {number} has held a GPU for over a minute, and has put nothing on it. {advice}"
    ended = (
        trial.end for trial in reversed(state.trials.current[-200:]) if trial.state in ("complete", "pruned")
    )
    usages = (end["usage"] for end in ended if end and "gpu_used" in end.get("usage", {}))
    idle = list(itertools.takewhile(lambda usage: not usage["gpu_used"], usages))
    if sum(usage["seconds"] for usage in idle) >= IDLE_GPU_S:
        return f"The latest trials each held a GPU, and put nothing on it. {advice}"
    return None


def usage_texts(usage: Mapping[str, Any]) -> dict[str, str]:
    """The known figures of a usage as text, except for its seconds."""
    forms: Json = {"cpu_seconds": duration_text, "peak_memory": size_text}
    forms |= {"gpu_utilisation": "{:.0%}".format, "peak_gpu_memory": size_text}
    return {name: form(usage[name]) for name, form in forms.items() if usage.get(name) is not None}


def usage(state: State, live: Mapping[str, DriverRecord], now: float) -> Usage:
    allocated = [
        (job["gpus"], job["cpus"], max(0, job.get("ended", now) - job["started"]))
        for job in jobs(state, live)
        if "started" in job
    ]
    used = []
    for _, claim, start, end in attempt_spans(state, live, now):
        used.append((claim["gpus"], claim["cpus"], len(claim["hosts"]) * (end - start)))
        if not state.drivers[claim["driver"]].jobs:  # On a user's own cluster.
            allocated.append(used[-1])
    gpu_allocated, cpu_allocated = _hours(allocated)
    gpu_used, cpu_used = _hours(used)
    return Usage(gpu_allocated, gpu_used, cpu_allocated, cpu_used)


def _hours(spans: Sequence[tuple[float, float, float]]) -> tuple[float, float]:
    """The GPU-hours and CPU-hours of spans, each of which has its GPUs, cores and seconds."""
    gpu_s = sum(gpus * seconds for gpus, _, seconds in spans)
    cpu_s = sum(cpus * seconds for _, cpus, seconds in spans)
    return gpu_s / 3600, cpu_s / 3600
