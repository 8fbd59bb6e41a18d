"""Checkpointing trials on Slurm, under random kills and freezes of trials, jobs and the driver.

It fails if anything is lost.
"""

import collections
import contextlib
import os
import random
import signal
import subprocess
import threading
import time

import psutil
from rigs.slurm import SlurmLab

import jupysweep as js
from benchmarks import table

TRIALS, STEPS, FAULTS = 1200, 10, 1000


def train(x):
    done, total = js.restore() or (0, 0)
    for step in range(done + 1, STEPS + 1):
        time.sleep(0.2)
        total += step
        js.report(value=x, total=total, pid=os.getpid(), checkpoint=(step, total))


def strike(fault, kind, sweep, lab, rng):
    """Returns whether there was something to strike."""
    if kind == "job":
        jobs = lab.jobs("RUNNING")
        if jobs and fault == "kill":
            subprocess.run(["scancel", *rng.choice([[], ["--signal=KILL", "--full"]]), rng.choice(jobs)])
            return True
        workers = (
            p
            for p in psutil.process_iter(["cmdline"])
            if str(sweep.path) in " ".join(p.info["cmdline"] or ())
        )
        pids = [each.pid for each in workers if "jupysweep.places.dask.worker" in each.info["cmdline"]]
    else:
        pids = [driver.join["pid"] for driver in sweep.view.summary().live.values()]
    if kind == "trial":
        # Only a row of the attempt that is running now names a process that is still this sweep's.
        attempts = (
            sweep._store.state.trials[number].attempts[-1] for number in sweep._store.state.trials.running
        )
        pids = [
            next(each.reports.read(0, 1))["row"]["pid"]
            for each in attempts
            if pids and 0 < len(each.reports) < STEPS
        ]
    with contextlib.suppress(psutil.NoSuchProcess, IndexError):
        process = psutil.Process(rng.choice(pids))
        process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        if fault == "freeze":  # A few outlast the silence after which the others give it up.
            threading.Timer(rng.choices([rng.uniform(0.2, 3), 70], [49, 1])[0], thaw, [process]).start()
        return True
    return False


def thaw(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.resume()


def run():
    rng, faults, place = random.Random(0), collections.Counter(), js.Slurm(max_jobs=4, slots=2)
    sweep = js.Sweep(
        train, {"x": list(range(TRIALS))}, sampler="grid", retries=FAULTS, resources=js.Resources(gpus=1)
    )
    with SlurmLab() as lab:
        while sweep.status != "finished":
            assert sweep.status != "failed", sweep.problems
            sweep.start(place)
            time.sleep(rng.uniform(0.1, 0.7))
            if faults.total() < FAULTS and sweep.view.summary().running:
                fault, kind = (
                    rng.choice(["kill", "freeze"]),
                    rng.choices(["trial", "job", "driver"], [16, 3, 1])[0],
                )
                faults[fault, kind] += strike(fault, kind, sweep, lab, rng)
        left = lab.jobs()
    trials = js.open(sweep.path).trials
    whole = [(step, step * (step + 1) // 2) for step in range(1, STEPS + 1)]
    found = {
        "Complete trials": sum(trial.state == "complete" for trial in trials),
        "Distinct points": len({trial.params["x"] for trial in trials}),
        "Histories with each step once": sum(
            [(r["step"], r["total"]) for r in t.history] == whole for t in trials
        ),
    }
    assert (faults.total(), len(trials), set(found.values()), left) == (FAULTS, TRIALS, {TRIALS}, []), (
        faults,
        found,
    )
    return table(
        ("", "measured"),
        *(
            (
                f"{fault.title()}s",
                ", ".join(f"{faults[fault, k]} of a {k}" for k in ("trial", "job", "driver")),
            )
            for fault in ("kill", "freeze")
        ),
        ("Attempts", sum(trial.attempts for trial in trials)),
        *((name, f"{count} of {len(trials)}") for name, count in found.items()),
        ("Jobs left in the queue", len(left)),
    )
