"""What a job turns out to be: a whole node, suspended, on a bad node, of the wrong size, or a notebook's."""

import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from objectives import gated, wait_for, where
from support import REPOSITORY, cli, most_at_once, reported, states, steps, until, values, write

import jupysweep as js

pytestmark = pytest.mark.slurm
both = pytest.mark.parametrize("kind", [js.Slurm, js.SlurmArray])
SPACE, GPU = {"x": js.uniform(0, 1)}, js.Resources(gpus=1)


@both
def test_a_whole_node_is_filled_and_billed(cluster, kind):
    resources = js.Resources(gpus=1, memory="1GB")
    sweep = js.Sweep(where, SPACE | {"together": 2}, trials=4, resources=resources)
    sweep.run(kind(max_jobs=1, directives=["--exclusive"]))
    assert (most_at_once(sweep.trials), {trial.metrics["devices"] for trial in sweep.trials}) == (
        2,
        {"0", "1"},
    )
    assert (sweep.jobs[0]["gpus"], sweep.jobs[0]["cpus"]) == (2, 4)


@both
def test_a_partition_of_whole_nodes_is_filled_with_cpu_trials(cluster, kind):
    cluster.run("scontrol", "create", "PartitionName=whole", "Nodes=n4", "OverSubscribe=EXCLUSIVE")
    try:
        sweep = js.Sweep(where, SPACE | {"together": 4}, trials=4, resources=js.Resources(memory="1GB"))
        assert most_at_once(sweep.run(kind(partition="whole", max_jobs=1)).trials) == 4
    finally:
        cluster.clear()
        cluster.run("scontrol", "delete", "PartitionName=whole")


@pytest.mark.parametrize(("place", "frozen_s"), [(js.Slurm(death_timeout=10), 70), (js.SlurmArray(), 25)])
def test_a_suspended_job_is_waited_for(cluster, monkeypatch, place, frozen_s):
    monkeypatch.setenv("JUPYSWEEP_LAPSE_S", "12")
    sweep = js.Sweep(gated, SPACE, trials=2, trial_timeout=60).start(place)
    until(lambda: [len(trial.history) for trial in sweep.trials] == [3, 3])
    job = cluster.jobs()[0]
    cluster.run("scontrol", "suspend", job)
    began = time.monotonic()
    until(lambda: any("suspended" in problem for problem in sweep.problems))
    assert sorted(job["state"] for job in sweep.jobs) == ["running", "suspended"]
    Path("go").touch() if place.waits else None  # An array's other agent must stay, to judge this one.
    time.sleep(max(0, began + frozen_s - time.monotonic()))
    cluster.run("scontrol", "resume", job)
    Path("go").touch()
    assert [(trial.state, trial.attempts) for trial in sweep.wait().trials] == [("complete", 1)] * 2


@both
def test_a_bad_node_is_left_out(cluster, kind):
    def train(x):
        if os.environ["SLURMD_NODENAME"] == "n1":
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        js.report(value=x)
        time.sleep(1)

    sweep = js.Sweep(train, SPACE, trials=8, sampler="random", resources=js.Resources(gpus=2))
    cluster.submit(
        "sleep 999", "--nodelist=n2,n3,n4", "--nodes=3", "--exclusive"
    )  # So the bad node comes first.
    (others,) = cluster.jobs()
    until(lambda: "RUNNING" in cluster.run("squeue", "--format=%T"))
    sweep.start(kind(max_jobs=2))
    until(lambda: sweep.status == "failed" or any("gets no trials" in each for each in sweep.problems))
    cluster.run("scancel", others)
    assert states(sweep.wait()) == ["complete"] * 8
    assert "of n1 gets no trials" in sweep.problems[0]


@both
def test_changed_resources_apply_to_new_jobs(cluster, kind):
    def train(x):
        wait_for("go") if x == 0 else None
        return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

    settings = {"space": {"x": [0, 1]}, "name": "s", "sampler": "grid"}
    sweep = js.Sweep(train, **settings, resources=GPU, trials=1).start(kind(max_jobs=2))
    until(lambda: sweep.trials)
    js.Sweep(train, **settings, resources=js.Resources(gpus=2), trials=2).start(kind(max_jobs=2))
    until(lambda: states(sweep) == ["running", "complete"])
    Path("go").touch()
    assert values(sweep.wait()) == [1, 2]
    until(lambda: not cluster.jobs())


def test_a_stop_holds_though_the_controller_did_not_hear_it(cluster):
    sweep = js.Sweep(where, SPACE, name="s", trials=2).start(js.SlurmArray(directives=["--hold"]))
    with cluster.controller_frozen():
        assert "Slurm does not answer" in cli("status", "s").stdout
        assert "stop it again later" in cli("stop", "s", status=1).stderr
    if jobs := cluster.jobs():  # The controller may have found the request waiting.
        cluster.run("scontrol", "release", ",".join(jobs))
    until(lambda: not cluster.jobs())
    assert (sweep.status, sweep.trials) == ("idle", [])
    assert states(sweep.run(js.SlurmArray())) == ["complete"] * 2


def test_a_requeue_does_not_restart_the_timeout(cluster):
    sweep = js.Sweep(gated, SPACE, timeout=8).start(js.SlurmArray(max_jobs=1))
    reported(sweep, 1)
    cluster.run("scontrol", "requeue", *cluster.jobs())  # It comes back after ten seconds.
    assert (sweep.wait().status, [steps(trial) for trial in sweep.trials]) == ("finished", [[1, 2, 3]])


@both
def test_a_trial_has_its_jobs_python_the_notebooks_variables_and_those_of_one_task(
    cluster, monkeypatch, kind
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "compute"], check=True)
    packages = next(Path().glob("compute/lib/*/site-packages"))
    write(packages / "rest.pth", f"{sysconfig.get_path('purelib')}\n{REPOSITORY}\n")
    write(packages / "iniconfig.py", "WHERE = 'compute'")
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    monkeypatch.setenv("DATASET", "the larger one")

    def train():
        import iniconfig

        task = [os.environ[f"SLURM_{name}"] for name in ("PROCID", "LOCALID", "NTASKS", "NNODES")]
        return {"value": 0, "seen": [iniconfig.WHERE, os.environ["DATASET"], *task]}

    sweep = js.Sweep(train, trials=1).run(kind(python=os.path.abspath("compute/bin/python")))
    assert sweep.best.metrics["seen"] == ["compute", "the larger one", "0", "0", "1", "1"]


def test_a_notebook_keeps_within_its_job(cluster):
    program = """
        import jupysweep as js
        def refusal(place, detach=False, **resources):
            try:
                js.Sweep(abs, {"x": 1}, resources=js.Resources(**resources)).start(place, detach=detach)
            except js.SweepError as error:
                print(error)
        def abs(x): return x
        print(js.Sweep(abs, {"x": [1, 2]}).run().jobs[0]["cpus"], "core")
        refusal(js.Local(), gpus=1), refusal(js.Local(), memory="2GB"), refusal(js.Slurm(), detach=True)
    """
    job = cluster.submit(
        f"{sys.executable} {write('tune.py', program)}", "--cpus-per-task=1", "--mem=1G", "--wait"
    )
    said = Path(f"slurm-{job}.out").read_text()
    for words in ("1 core", "this Slurm job has none", "this Slurm job has 1024MB", "Use js.SlurmArray()"):
        assert words in said
