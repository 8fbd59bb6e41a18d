"""Slurm with memory enforced by cgroups."""

import os
import subprocess
import time
from pathlib import Path

import pytest
from support import REPOSITORY, write

import jupysweep as js

SCRIPT = REPOSITORY / "tests/rigs/cgroup-lab"


@pytest.fixture(scope="module", autouse=True)
def lab():
    subprocess.run([SCRIPT, "up", "/scratch/lab"], check=True)
    os.environ["SLURM_CONF"] = "/scratch/lab/slurm.conf"


@pytest.mark.parametrize("kind", [js.Slurm, js.SlurmArray])
def test_of_two_trials_in_a_job_the_greedy_one_fails(kind):
    def train(megabytes):
        hoard = []
        while megabytes > 300 and not Path("full").exists():
            time.sleep(0.1)
        for _ in range(megabytes // 20):
            hoard.append(b"x" * (20 << 20))
        Path("full").touch()
        while megabytes < 300 and not Path("go").exists():
            time.sleep(0.1)
        time.sleep(3)
        return len(hoard)

    resources = js.Resources(memory="350MB")
    sweep = js.Sweep(train, {"megabytes": [280, 440]}, sampler="grid", resources=resources)
    sweep.start(kind(slots=2, max_jobs=1))
    while len(sweep.trials) < 2 or sweep.trials[1].state not in ("complete", "failed"):
        assert sweep.status == "running", sweep.problems
        time.sleep(1)
    Path("go").touch()
    modest, greedy = sweep.wait().trials
    assert (modest.state, greedy.state) == ("complete", "failed")
    assert "Raise Resources(memory=)" in greedy.error


def test_a_trial_that_the_cgroup_kills_resumes_in_a_larger_job():
    def train():
        for step in range((js.restore() or 0) + 1, 4):
            hoard = [b"x" * (20 << 20) for _ in range(20 if step == 2 else 0)]
            js.report(value=len(hoard), job_mb=int(os.environ["SLURM_MEM_PER_NODE"]), checkpoint=step)

    sweep = js.Sweep(train, resources=lambda params, ooms: js.Resources(memory=f"{350 * 2**ooms}MB"))
    (trial,) = sweep.run(js.Slurm()).trials
    assert [(row["step"], row["job_mb"]) for row in trial.history] == [(1, 350), (2, 700), (3, 700)]
    assert trial.endings[0].startswith("it ran out of memory")


def test_a_process_keeps_within_its_cgroup():
    group = Path("/sys/fs/cgroup/notebook")
    group.mkdir()
    write(group / "memory.max", str(700 << 20))
    program = "from jupysweep.places import allowance; print(allowance.memory() >> 20)"
    line = f'echo $$ > {group}/cgroup.procs; python -c "{program}"'
    assert subprocess.check_output(["sh", "-ec", line], text=True) == "700\n"
