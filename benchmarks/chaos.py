"""Checkpointing trials on Slurm, under random kills of trials, jobs and the driver. It fails if anything is lost."""

import collections
import contextlib
import os
import random
import signal
import time

import psutil
from rigs.slurm import SlurmLab

import jupysweep as js
from benchmarks import table

TRIALS, STEPS, KILLS = 200, 10, 60


def train(x):
    done, total = js.restore() or (0, 0)
    for step in range(done + 1, STEPS + 1):
        time.sleep(0.2)
        total += step
        js.report(value=x, total=total, pid=os.getpid(), checkpoint=(step, total))


def strike(kind, sweep, lab, rng):
    """Returns whether there was something to kill."""
    if kind == "job":
        jobs = lab.jobs("RUNNING")
        return (
            bool(jobs)
            and lab.run("scancel", *rng.choice([[], ["--signal=KILL", "--full"]]), rng.choice(jobs)) == ""
        )
    pids = [driver.join["pid"] for driver in sweep.view.summary().live.values()]
    if kind == "trial":
        # Only a row of the attempt that is running now names a process that is still this sweep's.
        attempts = (sweep._store.state.trials[number].attempts[-1] for number in sweep._store.state.running)
        pids = [attempt.rows[-1]["pid"] for attempt in attempts if pids and 0 < len(attempt.rows) < STEPS]
    with contextlib.suppress(psutil.NoSuchProcess, IndexError):
        psutil.Process(rng.choice(pids)).send_signal(signal.SIGKILL)
        return True
    return False


def run():
    rng, kills, place = random.Random(0), collections.Counter(), js.Slurm(max_jobs=4, slots=2)
    sweep = js.Sweep(
        train, {"x": list(range(TRIALS))}, sampler="grid", retries=KILLS, resources=js.Resources(gpus=1)
    )
    with SlurmLab() as lab:
        while sweep.status != "finished":
            assert sweep.status != "failed", sweep.problems
            sweep.start(place)
            time.sleep(rng.uniform(0.4, 1.4))
            if kills.total() < KILLS and sweep.view.summary().running:
                kind = rng.choices(["trial", "job", "driver"], [6, 3, 1])[0]
                kills[kind] += strike(kind, sweep, lab, rng)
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
    assert (kills.total() >= 50, len(trials), set(found.values()), left) == (True, TRIALS, {TRIALS}, []), (
        kills,
        found,
    )
    return table(
        ("", "measured"),
        ("Kills", ", ".join(f"{count} of a {kind}" for kind, count in kills.most_common())),
        ("Attempts", sum(trial.attempts for trial in trials)),
        *((name, f"{count} of {len(trials)}") for name, count in found.items()),
        ("Jobs left in the queue", len(left)),
    )
