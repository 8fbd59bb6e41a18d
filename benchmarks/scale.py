"""Whether the ten-thousandth trial costs what the first did."""

import contextlib
import subprocess
import time

import psutil

import jupysweep as js
from benchmarks import table
from benchmarks.costs import printed

TRIALS = 10_000
SPACE = {"lr": js.loguniform(1e-5, 0.1), "width": [32, 64, 128], "dropout": js.uniform(0, 0.5)}
OPEN = "import time; t = time.time(); import jupysweep as js; js.open('big').best; print(time.time() - t)"


def train(lr, width, dropout):
    for epoch in range(1, 21):
        js.report(value=abs(lr - 0.01) + dropout + 1 / epoch)


def one_more_by_agent(sweep):
    sweep.update(trials=len(sweep.trials) + 1)
    began = time.monotonic()
    subprocess.run(["jupysweep", "agent", sweep.name], check=True, capture_output=True)
    return time.monotonic() - began


def drivers_peak(sweep, every_s):
    """The most bytes that its driver holds until it ends."""
    (record,) = sweep.view.summary().live.values()
    driver, peak = psutil.Process(record.join["pid"]), 0
    with contextlib.suppress(psutil.NoSuchProcess):
        while True:
            peak = max(peak, driver.memory_info().rss)
            time.sleep(every_s)
    return peak


def run():
    sweep = js.Sweep(train, SPACE, name="big", trials=TRIALS, sampler="random").start(js.Local(2))
    peak = drivers_peak(sweep, every_s=0.5)
    ends = sorted(trial.attempts[0].end["time"] for trial in sweep.wait()._store.state.trials)
    first_s, last_s = ends[1000] - ends[0], ends[-1] - ends[-1001]
    small = js.Sweep(train, SPACE, name="small", sampler="random")
    return table(
        ("", "measured"),
        (
            "The last thousand trials over the first thousand",
            f"{last_s / first_s:.2f} ({last_s:.1f} s, {first_s:.1f} s)",
        ),
        ("The driver's peak memory", f"{peak >> 20} MB"),
        ("Import, `js.open` and `.best` in a new process", f"{printed(OPEN, 3):.2f} s"),
        (
            "An agent that runs one trial",
            f"{one_more_by_agent(sweep):.2f} s (on an empty sweep, {one_more_by_agent(small):.2f} s)",
        ),
    )
