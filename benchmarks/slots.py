"""One driver over a thousand slots. The Dask workers are real, and their runners are stand-ins that sleep."""

import contextlib
import os
import subprocess
import sys
import time

import psutil

import jupysweep as js
from benchmarks import REPOSITORY, table

WORKERS, THREADS, TRIAL_S, WAVES = 4, 250, 60, 3
ADDRESS = "tcp://127.0.0.1:8786"


def stand_in(order, devices, launchers, files, mailbox, send):
    began = time.time()
    for step in range(1, TRIAL_S + 1):
        time.sleep(max(0, began + step - time.time()))
        send([{"op": "report", "row": {"step": step, "value": 1 / step}}])
    return {"state": "complete", "result": {"began": began, "ended": time.time()}}


def dask_setup(worker):
    """Dask calls this in each worker that preloads the module."""
    from jupysweep.trial.node import slots

    slots.run_attempt = stand_in


def run():
    from distributed import Client

    slots = WORKERS * THREADS
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["worker", ADDRESS, f"--nthreads={THREADS}", "--no-nanny", "--preload=benchmarks.slots"]
    environment = os.environ | {
        "PYTHONPATH": str(REPOSITORY),
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    }
    with contextlib.ExitStack() as stack:
        for words in [["scheduler"], *[worker] * WORKERS]:
            command = [sys.executable, "-m", "dask", *words, *local]
            stack.callback(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL).kill)
        client = stack.enter_context(Client(ADDRESS, timeout=60))
        client.wait_for_workers(WORKERS)
        sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, trials=WAVES * slots, sampler="random")
        cpu_s = sum(psutil.Process().cpu_times()[:2])
        spans = [(trial.metrics["began"], trial.metrics["ended"]) for trial in sweep.run(client).trials]
        cpu_s = sum(psutil.Process().cpu_times()[:2]) - cpu_s
    starts, last = sorted(began for began, _ in spans), max(ended for _, ended in spans)

    def use(low, high):
        return (
            sum(max(0, min(ended, high) - max(began, low)) for began, ended in spans) / slots / (high - low)
        )

    return table(
        ("", "measured"),
        ("Slot use, from the first trial's start to the last one's end", f"{use(starts[0], last):.1%}"),
        (
            "Slot use, from the thousandth start to the last start",
            f"{use(starts[slots - 1], starts[-1]):.1%}",
        ),
        ("Time to fill the slots", f"{starts[slots - 1] - starts[0]:.1f} s"),
        ("The process with the driver and `wait()`", f"{cpu_s / (last - starts[0]):.0%} of a core"),
    )
