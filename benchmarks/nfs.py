"""How many requests an NFS server gets for each trial, with few agents and with many. It runs in a guest."""

import collections
import os
import subprocess
import sys
import threading
import time
from unittest import mock

from benchmarks import REPOSITORY, table

MODEL = "import time\ndef train(x):\n    time.sleep({seconds})\n    return x\n"
SECONDS, WARM_UP, MEASURED = 20, 2, 4  # A trial's length, and the rounds of trials.


def agents_as_threads(count):
    """The guest has one slow CPU. Real drivers, each with its own view of the folder, whose trials only sleep."""
    from jupysweep.driver.machine.starting import AgentScope
    from jupysweep.operations.agent import run_agent
    from jupysweep.operations.create import open_store

    def sleep(order, devices, launchers, files, *_):
        files.prepare()
        time.sleep(SECONDS)
        return {"state": "complete", "result": {"value": 0}}

    mock.patch("jupysweep.trial.node.slots.run_attempt", sleep).start()
    mock.patch("signal.signal").start()
    for _ in range(count):
        threading.Thread(
            target=run_agent, args=(open_store("s"), AgentScope(agent=True), 1, None, False, False)
        ).start()
        time.sleep(SECONDS / count)


def requests_a_trial(version, agents, kind):
    from rigs.nfs import NfsLab

    is_whole, options = kind != "threads", ["--outputs=model.pt"] if kind == "own" else []
    with NfsLab(version) as lab:
        (lab.export / "model.py").write_text(MODEL.format(seconds=SECONDS))
        lab.start(
            1,
            "jupysweep",
            "create",
            "model:train",
            "x=uniform(0,1)",
            "--name=s",
            "--sampler=random",
            *options,
        ).wait()
        for host, count in collections.Counter(n % 3 + 1 for n in range(agents)).items():
            threads = [sys.executable, "-c", f"import benchmarks.nfs as b; b.agents_as_threads({count})"]
            command = ["jupysweep", "agent", "s", "--slots=1"] if is_whole else threads
            lab.start(host, *command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)})
        while len(list(lab.export.glob("sweeps/s/drivers/*.reserve"))) < agents:
            time.sleep(0.5)
        time.sleep(WARM_UP * SECONDS)
        before = lab.requests(), len(os.listdir(lab.export / "sweeps/s/trials"))
        time.sleep(MEASURED * SECONDS)
        return (lab.requests() - before[0]) / (len(os.listdir(lab.export / "sweeps/s/trials")) - before[1])


def run():
    from rigs.nfs import GUEST

    def measure(*words):
        command = [GUEST, "run", sys.executable, "-m", "benchmarks.nfs", *words]
        return subprocess.check_output(command, cwd=REPOSITORY, text=True).split()[-1]

    sizes = ("2", "whole"), ("2", "own"), ("2", "threads"), ("64", "threads")
    rows = ((f"NFS {version}", *(measure(version, *size) for size in sizes)) for version in ("3", "4.2"))
    return table(
        ("requests a trial", "2 whole agents", "the same, in own folders", "2 as threads", "64 as threads"),
        *rows,
    )


if __name__ == "__main__":
    print(f"{requests_a_trial(sys.argv[1], int(sys.argv[2]), sys.argv[3]):.0f}")
