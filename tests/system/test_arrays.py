"""Agents on the real Slurm: in job arrays, and under srun."""

import os
import subprocess
import time
from pathlib import Path

import optuna
import pytest
from objectives import gated, where
from support import cli, most_at_once, overlapping, reported, states, steps, until

import jupysweep as js

pytestmark = pytest.mark.slurm

SPACE = {"x": js.uniform(0, 1)}


def srun(*options, status=0):
    done = subprocess.run(["srun", *options, "jupysweep", "agent", "s"], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_an_array_of_one_trial_a_job_learns_as_it_goes(cluster):
    class Counting(optuna.samplers.TPESampler):
        def before_trial(self, study, trial):
            known = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))
            study._storage.set_trial_system_attr(trial._trial_id, "known", known)

    sweep = js.Sweep(where, SPACE | {"together": 4}, name="s", sampler=Counting(seed=0))
    cluster.submit("jupysweep agent s --count 1", "--array=1-20%4")
    until(lambda: not cluster.jobs(), 200)
    trials = sweep.trials
    assert states(sweep) == ["complete"] * 20
    assert len({t.params["x"] for t in trials}) == len({t.metrics["job"] for t in trials}) == 20
    assert most_at_once(trials) == 4
    assert all(t.notes("system")["known"] >= t.number - 3 for t in sweep._store.state.trials)


def test_an_array_is_submitted_stopped_and_started_again(cluster):
    sweep = js.Sweep(gated, SPACE, trials=5, resources=js.Resources(gpus=1))
    place = js.SlurmArray(max_jobs=2)
    watcher = js.open(sweep.start(place).start(place).path)
    reported(watcher, 2)
    assert len(cluster.jobs()) == 2
    assert {each.join["kind"] for each in watcher.view.summary().live.values()} == {"agent"}
    watcher.stop()
    until(lambda: not cluster.jobs())
    assert states(sweep) == ["waiting"] * 2
    Path("go").touch()
    assert states(sweep.run(place)) == ["complete"] * 5
    assert all(steps(trial) == [1, 2, 3, 4, 5] for trial in sweep.trials)


def test_an_array_that_cannot_work_says_why(cluster):
    with pytest.raises(js.SweepError, match="invalid partition"):
        js.Sweep(gated, trials=1).start(js.SlurmArray(partition="nowhere"))
    with pytest.raises(js.SweepError, match="no module cuda"):
        js.Sweep(gated, trials=1).run(js.SlurmArray(prologue=["echo no module cuda; exit 1"]))


def test_an_agent_that_runs_out_of_walltime_requeues_its_job(cluster):
    def train():
        for step in range((js.restore() or 0) + 1, 1000):
            time.sleep(1)
            js.report(value=0, job=os.environ["SLURM_JOB_ID"], checkpoint=step)
            if os.environ.get("SLURM_RESTART_COUNT"):
                return

    trial = js.Sweep(train, trials=1).run(js.SlurmArray(walltime="1:00")).best
    assert trial.attempts == 2
    assert len({row["job"] for row in trial.history}) == 1
    assert steps(trial) == list(range(1, len(trial.history) + 1))


@pytest.mark.parametrize(("ranks", "nodes"), [(4, 1), (2, 2)])
def test_the_tasks_of_srun_are_the_ranks_of_one_trial(cluster, ranks, nodes):
    def train(x):
        now = js.current()
        (now.dir / str(now.rank)).write_text(f"{x} {now.world_size}")
        return where(x)

    sweep = js.Sweep(train, SPACE, name="s", trials=3, resources=js.Resources(ranks=ranks, nodes=nodes))
    srun("--ntasks=4", *[f"--nodes={nodes}", f"--ntasks-per-node={ranks}"] * (nodes > 1))
    assert states(sweep) == ["complete"] * 3
    assert not overlapping(sweep.trials)
    for trial in sweep.trials:
        assert [(trial.dir / rank).read_text() for rank in "0123"] == [f"{trial.params['x']} 4"] * 4
        assert len(set(trial.provenance["hosts"])) == nodes


def test_one_task_a_node_fills_every_gpu(cluster):
    sweep = js.Sweep(
        where, SPACE | {"together": 8}, name="s", trials=16, sampler="random", resources=js.Resources(gpus=1)
    )
    srun("--nodes=4", "--ntasks-per-node=1", "--gres=gpu:2")
    assert most_at_once(sweep.trials) == len({(t.host, t.metrics["devices"]) for t in sweep.trials}) == 8
    assert states(sweep) == ["complete"] * 16


def test_another_layout_is_refused_with_the_line_to_use(cluster):
    sweep = js.Sweep(where, SPACE, name="s", resources=js.Resources(ranks=4))
    assert "Use: srun --nodes=1 --ntasks-per-node=4 jupysweep agent" in srun("--ntasks=3", status=2)
    assert sweep.trials == []


def test_status_says_why_an_array_died(cluster):
    sweep = js.Sweep(where, trials=1, name="s").start(js.SlurmArray(python="/no/python"))
    until(lambda: not cluster.jobs())
    assert "/no/python: No such file" in cli("status", sweep.path).stdout


def test_a_change_of_place_is_never_silent(cluster):
    sweep = js.Sweep(gated, trials=1).start(js.SlurmArray(partition="gpu"))
    reported(sweep, 1)
    assert [job["state"] for job in sweep.jobs] == ["running"]
    with pytest.warns(UserWarning, match=r"already running on js.SlurmArray\(partition='gpu'\)"):
        sweep.start(js.SlurmArray(partition="scavenge"))
    sweep.stop()
    Path("go").touch()
    assert js.open(sweep.path).run().best.host.startswith("n")  # Where it last ran.
