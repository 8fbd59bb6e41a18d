"""How many requests an NFS server gets for each trial, with few agents and with many. It runs in a guest."""

import os
import subprocess
import sys
import time

from benchmarks import REPOSITORY, table

MODEL = "import time\ndef train(x):\n    time.sleep({seconds})\n    return x\n"
SECONDS, WARM_UP, MEASURED = 20, 3, 4  # A trial's length, and the rounds of trials.


def requests_a_trial(version, agents):
    from rigs.nfs import NfsLab

    with NfsLab(version) as lab:
        (lab.export / "model.py").write_text(MODEL.format(seconds=SECONDS))
        lab.start(
            1, "jupysweep", "create", "model:train", "x=uniform(0,1)", "--name=s", "--sampler=random"
        ).wait()
        for n in range(agents):
            lab.start(n % 3 + 1, "jupysweep", "agent", "s", "--slots=1", stderr=subprocess.DEVNULL)
            while len(list(lab.export.glob("sweeps/s/drivers/*.reserve"))) <= n:
                time.sleep(0.5)
        time.sleep(WARM_UP * SECONDS)
        before = lab.requests(), len(os.listdir(lab.export / "sweeps/s/trials"))
        time.sleep(MEASURED * SECONDS)
        return (lab.requests() - before[0]) / (len(os.listdir(lab.export / "sweeps/s/trials")) - before[1])


def run():
    from rigs.nfs import GUEST

    def measure(version, agents):
        command = [GUEST, "run", sys.executable, "-m", "benchmarks.nfs", version, str(agents)]
        said = subprocess.check_output(
            command, cwd=REPOSITORY, env=os.environ | {"GUEST_MEMORY": "8G"}, text=True
        )
        return said.split()[-1]

    rows = ((f"NFS {version}", *(measure(version, agents) for agents in (2, 64))) for version in ("3", "4.2"))
    return table(("requests a trial", "2 agents", "64 agents"), *rows)


if __name__ == "__main__":
    print(f"{requests_a_trial(sys.argv[1], int(sys.argv[2])):.0f}")
