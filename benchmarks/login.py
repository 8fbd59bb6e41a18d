"""A sweep on a cluster behind a link with 100 ms of delay each way."""

import statistics
import sys
import time
from pathlib import Path

from rigs.login import LoginNode

import jupysweep as js
from benchmarks import table
from jupysweep.remote.connection import to_login_node


def slow(x):
    time.sleep(0.5 + x)
    return {"value": x, "ended": time.time()}


def delays(place):
    sweep = js.Sweep(slow, {"x": js.uniform(0, 1)}, trials=20, sampler="random").start(place)
    seen = {}
    while len(seen) < 20:
        for trial in (each for each in sweep.trials if each.state == "complete"):
            seen.setdefault(trial.number, time.time() - trial.metrics["ended"])
        time.sleep(0.25)  # As the panel does.
    sweep.wait()
    return list(seen.values())


def run():
    with LoginNode(Path.cwd()) as hpc:
        hpc.link.delay_s = 0.1
        place, link = js.Slurm(max_jobs=1, slots=2, **hpc.options), to_login_node("hpc", sys.executable)
        late = delays(place)
        big = js.Sweep(
            lambda x: x, {"x": js.uniform(0, 1)}, name="big", trials=10_000, sampler="random"
        ).start(place)
        while hpc.jobs() or not hpc.jobs("all")[1:]:
            time.sleep(1)
        opened = []
        for _ in range(2):
            before, began = link.moved, time.monotonic()
            assert len(js.open(big.path).trials) == 10_000
            opened.append(f"{(link.moved - before) / 1000:,.1f} KB in {time.monotonic() - began:.1f} s")
    return table(
        ("", "measured"),
        ("From a result to the mirror", f"{statistics.median(late):.2f} s (worst {max(late):.2f} s)"),
        ("Opening 10,000 trials that ended meanwhile", opened[0]),
        ("Opening them again", opened[1]),
    )
