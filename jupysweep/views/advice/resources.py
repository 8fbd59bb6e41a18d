"""Advice on what trials ask for, beside what they use."""

import dataclasses
import math
from collections.abc import Iterator

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json, size_text
from jupysweep.views.advice.finding import LATEST, Finding
from jupysweep.views.usage import measured

MIN_TRIALS = 3
MAX_BUSY = 0.35  # Of a GPU that is mostly idle, in nine trials out of ten.
FULL = 0.85  # Of a GPU's time and memory, which is what sharing it may fill.
MAX_SHARES = 8
SPARE = 4  # How many times its peak a trial must ask for. It is left twice its peak.


def _usages(state: State, name: str) -> list[tuple[TrialRecord, Json]]:
    """The trials that are over or have run for ten minutes, each with its usage, if that includes `name`."""
    found = (
        (trial, measured(trial.attempts[-1])) for trial in state.trials.current[-LATEST:] if trial.attempts
    )
    return [
        (t, usage)
        for t, usage in found
        if name in usage and (t.state in ("complete", "pruned") or usage["seconds"] > 600)
    ]


def _has_run_out(state: State) -> bool:
    """Whether a recent trial has run out of memory."""
    return any(trial.ooms or trial.is_out_of_memory for trial in state.trials.current[-LATEST:])


def idle(state: State) -> Iterator[Finding]:
    resources = state.definition.resources
    usages = [
        u
        for t, u in _usages(state, "gpu_utilisation")
        if t.attempts[-1].claim["gpus"] == (resources.gpus or 1)
    ]
    if len(usages) < MIN_TRIALS or 0 < resources.gpus < 1:
        return
    busy = sorted(each["gpu_utilisation"] for each in usages)[int(0.9 * len(usages))]
    if busy > MAX_BUSY:
        return
    peak, size = max(each["peak_gpu_memory"] for each in usages), min(each["gpu_memory"] for each in usages)
    text = (
        f"The GPUs are mostly idle: nine in ten of {len(usages)} trials kept theirs at most {busy:.0%} busy. "
        f"They held at most {size_text(peak)} of its {size_text(size)}."
    )
    shares = int(min(MAX_SHARES, FULL / max(busy, 0.01), FULL * size / max(peak, 1)))
    if shares < 2 or resources.gpus > 1 or resources.world_size > 1 or _has_run_out(state):
        yield Finding("idle", f"{text} Data loading may be the bottleneck: try more cpus.")
    elif (state.run.place or {}).get("kind", "").startswith("Slurm"):  # A job holds whole GPUs.
        yield Finding(
            "idle", f"{text} {shares} would fit on each: give Resources(gpus=1/{shares}) and slots={shares}."
        )
    else:
        share = dataclasses.replace(resources, gpus=math.floor(1000 / shares) / 1000)
        yield Finding(
            "idle", f"{text} {shares} would fit on each.", f"Run {shares} on each GPU", {"resources": share}
        )


def memory(state: State) -> Iterator[Finding]:
    resources, usages = state.definition.resources, _usages(state, "peak_memory")
    if (
        not resources.memory_bytes
        or sum(trial.state == "complete" for trial, _ in usages) < MIN_TRIALS
        or _has_run_out(state)
    ):
        return
    peak = max(usage["peak_memory"] for _, usage in usages)  # Over all nodes, since one may hold most of it.
    enough = math.ceil(2 * peak / 2**30)
    if resources.memory_bytes >= max(SPARE * peak, (enough + 1) << 30):
        yield Finding(
            "memory",
            f"Each trial asks for {size_text(resources.memory_bytes)} of memory, and none of {len(usages)} has "
            f"used more than {size_text(peak)}. With less, more fit at once and jobs start sooner.",
            f"Ask for {enough} GB",
            {"resources": dataclasses.replace(resources, memory=f"{enough}GB")},
        )
