"""What a real cluster does to a sweep overnight."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from objectives import gated
from support import driver_pid, failed_trial, is_gone, reported, states, steps, until

import jupysweep as js

pytestmark = pytest.mark.slurm

SPACE, GPU = {"x": js.uniform(0, 1)}, js.Resources(gpus=1)


def at_the_gate(sweep):
    until(lambda: len(reported(sweep, 1)[0].history) == 3)
    return sweep.trials[0]


def assert_resumed(sweep, before):
    Path("go").touch()
    (after,) = sweep.wait().trials
    assert (after.state, after.attempts, after.metrics["start"]) == ("complete", 2, 2)
    assert steps(after) == [1, 2, 3, 4, 5]
    assert (after.run_id, after.dir, after.params) == (before.run_id, before.dir, before.params)
    assert is_gone(before.metrics["pid"])


def test_a_cancelled_job_is_replaced_whatever_its_log_says_of_an_earlier_trial(cluster):
    place = js.Slurm(prologue=["echo 'slurmstepd: error: Detected 1 oom-kill event(s)'"])
    sweep = js.Sweep(gated, SPACE, trials=1).start(place)
    before = at_the_gate(sweep)
    cluster.run("scancel", *cluster.jobs())
    until(lambda: sweep.trials[0].attempts == 2)
    assert_resumed(sweep, before)


def test_a_trial_that_exits_cleanly_on_sigterm_is_not_complete(cluster):
    def train():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        gated()

    sweep = js.Sweep(train, trials=1).start(js.Slurm())
    before = at_the_gate(sweep)
    cluster.run("scancel", *cluster.jobs())
    until(lambda: sweep.trials[0].attempts == 2)
    assert_resumed(sweep, before)


def test_a_preempted_job_keeps_its_place_in_the_queue(cluster):
    sweep = js.Sweep(gated, SPACE, trials=1, resources=GPU).start(js.Slurm(partition="scavenge"))
    before = at_the_gate(sweep)
    (ours,) = cluster.jobs()
    owner = cluster.submit("sleep 999", "--nodes=4", "--gres=gpu:2", "--cpus-per-task=4")
    until(lambda: cluster.jobs("RUNNING") == [owner] and states(sweep) == ["waiting"])
    cluster.run("scancel", owner)
    until(lambda: sweep.trials[0].attempts == 2)
    assert cluster.jobs() == [ours]
    assert_resumed(sweep, before)


def test_at_the_walltime_one_trial_moves_and_one_that_can_never_fit_fails(cluster):
    def train(saves):
        if not saves:
            time.sleep(1000)
        for step in range((js.restore() or 0) + 1, 1000):
            time.sleep(1)
            js.report(value=0, job=os.environ["SLURM_JOB_ID"], checkpoint=step)
            if js.current().attempt:
                return

    sweep = js.Sweep(train, {"saves": [True, False]}).run(js.Slurm(walltime="1:00"))
    stuck, moved = sorted(sweep.trials, key=lambda trial: trial.params["saves"])
    assert (moved.state, moved.attempts) == ("complete", 2)
    assert steps(moved) == list(range(1, len(moved.history) + 1))
    assert moved.history[-1]["job"] != moved.history[0]["job"]
    assert sweep._store.state.trials[moved.number].attempts[0].end["cause"] == "moved"
    assert stuck.state == "failed"
    assert "Raise walltime=" in stuck.error


def test_trials_go_on_while_the_controller_does_not_answer(cluster):
    sweep = js.Sweep(gated, SPACE, trials=1).start(js.Slurm(max_jobs=2))
    at_the_gate(sweep)
    with cluster.controller_frozen():
        sweep.update(trials=2)
        until(lambda: any("Slurm" in problem for problem in sweep.problems))
        assert states(sweep) == ["running"]
    reported(sweep, 2)
    Path("go").touch()
    assert [(trial.state, trial.attempts) for trial in sweep.wait().trials] == [("complete", 1)] * 2
    until(lambda: not cluster.jobs())


def test_a_trial_that_kills_its_worker_fails_after_three_losses(cluster):
    def train():
        psutil.Process().parent().parent().kill()
        time.sleep(1000)

    trial = failed_trial(js.Sweep(train, trials=1), js.Slurm())
    assert (trial.state, trial.attempts) == ("failed", 3)
    assert "lost its worker 3 times" in trial.error


def test_after_kill_9_no_job_trial_or_key_is_left(cluster):
    sweep = js.Sweep(gated, SPACE, trials=6, resources=js.Resources(gpus=2)).start(js.Slurm(max_jobs=6))
    pids = [trial.metrics["pid"] for trial in reported(sweep, 4)]
    assert len(cluster.jobs("PENDING")) == 2
    os.kill(driver_pid(sweep), signal.SIGKILL)
    until(lambda: not cluster.jobs() and all(map(is_gone, pids)), 30)
    assert not list(sweep.path.rglob("worker.json"))
    Path("go").touch()
    assert states(sweep.run(js.Slurm(max_jobs=2))) == ["complete"] * 6


def test_a_job_leaves_when_the_drivers_host_goes_silent(cluster):
    sweep = js.Sweep(gated, SPACE, trials=1).start(js.Slurm(death_timeout=10))
    before = at_the_gate(sweep)
    driver = psutil.Process(driver_pid(sweep))
    driver.suspend()
    try:
        until(lambda: not cluster.jobs() and is_gone(before.metrics["pid"]))
    finally:
        driver.resume()
    assert_resumed(sweep, before)


def test_a_trial_that_slurm_kills_for_memory_says_so(cluster):
    def train():
        hoard = b"x" * (700 << 20)
        time.sleep(1000)
        return len(hoard)

    cluster.restart(
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\nJobAcctGatherParams=OverMemoryKill"
    )
    try:
        trial = failed_trial(js.Sweep(train, trials=1, resources=js.Resources(memory="500MB")), js.Slurm())
    finally:
        cluster.restart()
    assert (trial.state, trial.attempts) == ("failed", 1)
    assert "ran out of memory" in trial.error
    assert "Raise Resources(memory=)" in trial.error
