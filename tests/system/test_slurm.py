"""An elastic pool on the real Slurm: its size, its jobs, and what it says when they cannot start."""

import os
import stat
import sys
from pathlib import Path

import psutil
import pytest
from objectives import gated, square, where
from support import cli, driver_pid, overlapping, reported, states, until, write

import jupysweep as js

pytestmark = pytest.mark.slurm

SPACE, GPU = {"x": js.uniform(0, 1)}, js.Resources(gpus=1)


def test_the_pool_grows_to_its_limit_and_back_to_nothing(cluster):
    sweep = js.Sweep(where, SPACE | {"together": 4}, trials=24, resources=GPU).start(js.Slurm(max_jobs=4))
    sizes = []
    until(lambda: sizes.append(len(cluster.jobs())) or sweep.status != "running")
    trials = sweep.wait().trials
    assert states(sweep) == ["complete"] * 24
    assert max(sizes) == len({trial.metrics["job"] for trial in trials}) == 4
    pairs = overlapping(trials)
    assert pairs
    assert all((a.host, a.metrics["devices"]) != (b.host, b.metrics["devices"]) for a, b in pairs)
    assert cluster.jobs() == []
    assert 0 < sweep.usage.gpu_hours_used < sweep.usage.gpu_hours_allocated


def test_a_job_with_several_slots_splits_its_gpus(cluster):
    sweep = js.Sweep(where, SPACE | {"together": 2}, trials=2, resources=GPU)
    a, b = (trial.metrics for trial in sweep.run(js.Slurm(slots=2)).trials)
    assert a["job"] == b["job"]
    assert {a["devices"], b["devices"]} == {"0", "1"}


def test_an_idle_job_is_released_while_a_busy_one_goes_on(cluster):
    def train(x):
        where(together=3)
        return gated() if js.current().number == 1 else x

    sweep = js.Sweep(train, SPACE, trials=3).start(js.Slurm())
    until(lambda: states(sweep) == ["complete", "running", "complete"] and len(cluster.jobs()) == 1)
    Path("go").touch()
    assert [trial.attempts for trial in sweep.wait().trials] == [1, 1, 1]


def test_pending_jobs_show_why_and_steering_releases_them_first(cluster):
    sweep = js.Sweep(gated, SPACE, trials=9, resources=GPU)
    for _ in range(3):
        cluster.submit("sleep 999", "--gres=gpu:2", "--job-name=others")
    others = until(lambda: len(cluster.jobs("RUNNING")) == 3 and set(cluster.jobs()))
    sweep.start(js.Slurm(max_jobs=4))
    reported(sweep, 2)
    until(lambda: "2 jobs pending (" in cli("status", sweep.name).stdout)
    assert {job["reason"] for job in sweep.jobs if job["state"] == "pending"} <= {"Resources", "Priority"}
    sweep.update(concurrency=1)
    until(lambda: not cluster.jobs("PENDING"))
    sweep.pause()
    Path("go").touch()
    until(lambda: set(cluster.jobs()) == others)
    assert [(trial.state, trial.attempts) for trial in sweep.trials] == [("complete", 1)] * 2
    sweep.resume()
    assert states(sweep.wait()) == ["complete"] * 9


def test_stop_frees_every_job(cluster):
    sweep = js.Sweep(gated, SPACE, trials=9).start(js.Slurm(max_jobs=2))
    reported(sweep, 2)
    sweep.stop()
    assert (sweep.status, states(sweep), cluster.jobs()) == ("idle", ["waiting"] * 2, [])


@pytest.mark.parametrize(
    ("place", "gpus", "words"),
    [
        ({"partition": "nowhere"}, 0, r"(?s)invalid partition.*Set partition="),
        ({}, 3, r"(?s)node configuration is not available.*Lower Resources"),
        ({"walltime": "9:00:00"}, 0, r"Partition(TimeLimit|Config).*Lower walltime="),
        ({"prologue": ["echo no module named cuda >&2; exit 1"]}, 0, r"(?s)no module named cuda.*prologue="),
        ({"python": "/no/python"}, 0, r"(?s)/no/python: No such file.*python="),
        ({"scheduler_options": {"contact_address": "127.0.0.1:9"}}, 0, "cannot reach the driver.*SlurmArray"),
    ],
)
def test_a_job_that_cannot_work_ends_the_sweep_in_slurms_words(cluster, place, gpus, words):
    sweep = js.Sweep(square, SPACE, trials=50, resources=js.Resources(gpus=gpus))
    with pytest.raises(js.SweepError, match=words):
        sweep.run(js.Slurm(max_jobs=2, **place))
    assert sweep.status == "failed"
    assert sweep.problems[0] in cli("status", sweep.name).stdout
    assert cluster.jobs() == []


def test_another_version_on_the_node_is_named(cluster):
    write(
        "old/sitecustomize.py", "import jupysweep.version; jupysweep.version.SIGNATURE = '0.0.1 (protocol 1)'"
    )
    place = js.Slurm(prologue=[f"export PYTHONPATH={Path('old').absolute()}"])
    with pytest.raises(js.SweepError, match=r"has jupysweep 0\.0\.1.*install jupysweep=="):
        js.Sweep(square, SPACE, trials=2).run(place)


def test_a_limit_on_queued_jobs_means_backing_off(cluster):
    cluster.restart("MaxJobCount=2\nMinJobAge=2")
    try:
        sweep = js.Sweep(gated, SPACE, trials=6).start(js.Slurm(max_jobs=4))
        reported(sweep, 1)
        until(lambda: any("takes no more jobs" in problem for problem in sweep.problems))
        Path("go").touch()
        assert states(sweep.wait()) == ["complete"] * 6
    finally:
        cluster.restart()


def test_only_a_tls_port_is_open_and_its_keys_are_private(cluster):
    sweep = js.Sweep(gated, trials=1).start(js.Slurm())
    reported(sweep, 1)
    (port,) = [
        each for each in psutil.Process(driver_pid(sweep)).net_connections() if each.status == "LISTEN"
    ]
    stranger = f"import distributed; distributed.Client('tcp://127.0.0.1:{port.laddr.port}', timeout=2)"
    assert os.spawnl(os.P_WAIT, sys.executable, sys.executable, "-c", stranger) == 1

    def keys():
        return [path for path in Path().rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]

    assert [[stat.S_IMODE(each.stat().st_mode) for each in (key, key.parent)] for key in keys()] == [
        [0o600, 0o700]
    ]
    Path("go").touch()
    sweep.wait()
    assert keys() == []


def test_names_paths_and_values_stay_text(cluster):
    text = 'it\'s "a" $(touch hacked) `touch hacked`; 100%j'
    sweep = js.Sweep(lambda x: len(x), {"x": [text]}, name=text, root=text).run(js.Slurm())
    assert sweep.best.metrics == {"value": len(text)}
    assert list(sweep.path.glob("jobs/*.log"))
    assert not list(Path().rglob("hacked"))


def test_check_tries_one_job_and_can_print_its_script(cluster):
    script = cli("check", "--slurm", "--gpus", 1, "--slots", 2, "--walltime", "2h", "--script").stdout
    assert "#SBATCH --gres=gpu:2" in script
    assert "#SBATCH -t 2:00:00" in script
    assert "--mem" not in script
    (line,) = cli("check", "--slurm", "--gpus", 1).stdout.splitlines()
    assert line.startswith("OK: a trial ran on n")
    assert "modul: command not found" in cli("check", "--slurm", "--prologue", "modul load cuda").stdout
    assert "invalid partition" in cli("check", "--slurm", "--partition", "nowhere", status=1).stderr
    assert not Path("sweeps").exists()


def test_what_is_asked_for_outranks_the_users_sbatch_variables(cluster, monkeypatch):
    def train():
        return {"value": 0, "partition": os.environ["SLURM_JOB_PARTITION"]}

    monkeypatch.setenv("SBATCH_PARTITION", "scavenge")
    monkeypatch.setenv("SBATCH_WAIT", "1")
    for place, expected in ((js.Slurm(), "scavenge"), (js.Slurm("gpu"), "gpu")):
        assert js.Sweep(train, trials=1).run(place).best.metrics["partition"] == expected


def test_the_prologue_reaches_every_node_when_nothing_is_exported(cluster):
    place = js.Slurm(directives=["--export=SLURM_CONF"], prologue=["export ANSWER=42"])
    sweep = js.Sweep(lambda: int(os.environ["ANSWER"]), trials=1, resources=js.Resources(nodes=2))
    assert sweep.run(place).best.metrics == {"value": 42}
