"""Groups, and trials of several sizes, on each kind of cluster."""

import os
import re
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from rigs.login import LoginNode
from support import until

import jupysweep as js

pytestmark = pytest.mark.slow


def sweep_of(gpus=(1, 2, 3), **more):
    """Two groups, with a trial of another sweep as a value. No node has three GPUs. It all travels by value."""

    def train(init, method, gpus):
        time.sleep(0.5)
        return {"value": init + len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")), "method": method}

    pre = js.Sweep(lambda: js.report(value=0, checkpoint=10), name="pre").run()
    space = {"init": pre.best, "gpus": list(gpus)}

    def resources(params):
        return js.Resources(gpus=params["gpus"])

    return js.Sweep(
        train, space, each={"method": ["a", "b"]}, name="s", minimize="value", resources=resources, **more
    )


def check(sweep):
    for group in sweep.groups:
        assert [each.metrics.get("value") for each in group.trials] == [11, 12, None]
        assert "asks for 3 GPUs, which no node can hold" in group.trials[2].error
    assert sweep.status == "finished"


def test_slurm_gives_each_size_jobs_that_fit_and_takes_them_back(cluster):
    def train(n, gpus):
        while n == 0 and not Path("go").exists():
            time.sleep(0.05)
        return {
            "value": len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
            "job": os.environ["SLURM_JOB_ID"],
        }

    def queued():
        return sorted(
            re.findall(r"gpu:(\d)", cluster.run("squeue", "--noheader", "--states=R,PD", "--format=%b"))
        )

    runs = [{"n": 0, "gpus": 1}, {"n": [1, 2, 3], "gpus": [2, 3]}]
    sweep = js.Sweep(train, runs, resources=lambda params: js.Resources(gpus=params["gpus"]))
    sweep.start(js.Slurm(max_jobs=2))
    until(lambda: queued() == ["1", "2"])
    until(lambda: sweep.view.summary().done == 6 and queued() == ["1"])
    Path("go").touch()
    trials = sweep.wait().trials
    assert [each.metrics.get("value") for each in trials] == [1, 2, None, 2, None, 2, None]
    assert "which no node can hold. Slurm refused the job" in trials[2].error
    assert len({each.metrics["job"] for each in trials[1::2]}) == 1
    assert [(job["size"], job["gpus"]) for job in sweep.jobs] == [("1 GPU", 1), ("2 GPUs", 2)]
    until(lambda: not cluster.jobs())


def test_slurm_puts_fewer_large_trials_in_a_job(cluster):
    sweep = sweep_of().run(js.Slurm(slots=2))
    check(sweep)
    assert {job["gpus"] for job in sweep.jobs if "gpus" in job} == {2}


def test_hosts_take_the_sizes_that_they_can_hold(hosts):
    sweep = sweep_of().run(js.SSH([js.Host("h1", gpu_ids="0"), js.Host("h2", gpu_ids="0,1")]))
    check(sweep)
    assert {each.host for each in sweep.trials if each.params["gpus"] == 2} == {"h2"}


@pytest.mark.ssh
@pytest.mark.slurm
def test_behind_a_login_node(workdir):
    with LoginNode(workdir) as node:
        check(sweep_of().run(js.Slurm(**node.options)))


def test_each_future_on_a_users_cluster_has_its_own_annotation():
    options = {"resources": {"GPU": 2}, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=4, **options) as own, Client(own) as client:
        sweep, seen = sweep_of().start(client), set()
        while sweep.status == "running":
            seen |= {task.resource_restrictions["GPU"] for task in list(own.scheduler.tasks.values())}
            time.sleep(0.02)
        check(sweep)
        assert seen == {1, 2}
