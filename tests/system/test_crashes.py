"""The driver dies, or the disk fills, and nothing is lost."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from objectives import gated, square
from support import driver_pid, is_gone, opened, python, reported, running, states, steps, until, write

import jupysweep as js

pytestmark = pytest.mark.slow

# Trials 0 to 5 are good, and 6 and 7 wait at a gate. The rest are so bad that only a pruner with no memory
# would spare the first of them.
TUNE = """
    import os, time, jupysweep as js
    def train(x):
        number, start = js.current().number, js.restore() or 0
        for step in range(start + 1, 5):
            while number in (6, 7) and step == 3 and not os.path.exists("go"):
                time.sleep(0.02)
            js.report(loss=-number if number < 8 else 99, start=start, pid=os.getpid(), checkpoint=step)
    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, name="s", minimize="loss", trials=12, pruner="asha")
    sweep.run(js.Local(1))
"""


@pytest.mark.parametrize("victims", [("driver",), ("script",), ("driver", "script")])
def test_after_kill_9_the_same_script_goes_on(victims):
    write("tune.py", TUNE)
    with running(sys.executable, "tune.py", stderr=subprocess.PIPE, text=True) as script:
        sweep = opened("s")
        until(
            lambda: (
                len(sweep.trials) == 7 and len(sweep.trials[6].history) == 2 and sweep.trials[6].checkpoint
            )
        )
        before = [trial.to_json() for trial in sweep.trials[:6]]
        pids = {"driver": driver_pid(sweep), "script": script.pid}
        for victim in victims:
            os.kill(pids[victim], signal.SIGKILL)
        said = script.communicate()[1]
    assert "script" in victims or "died. Start the sweep again" in said
    until(lambda: is_gone(sweep.trials[6].metrics["pid"]) and sweep.status == "idle")
    Path("go").touch()
    python("tune.py")
    assert states(sweep) == ["complete"] * 8 + ["pruned"] * 4
    assert [trial.to_json() for trial in sweep.trials[:6]] == before
    resumed = sweep.trials[6]
    assert (resumed.attempts, resumed.metrics["start"], steps(resumed)) == (2, 2, [1, 2, 3, 4])
    assert steps(sweep.trials[8]) == [1]


def test_a_detached_sweep_outlives_its_script():
    write(
        "tune.py",
        f"""
        import sys; sys.path[:] = {sys.path!r}
        import jupysweep as js, objectives
        js.Sweep(objectives.gated, name="s", trials=2).start(detach=True)
        """,
    )
    python("tune.py")
    sweep = js.open("s")
    reported(sweep, 1)
    Path("go").touch()
    assert states(sweep.wait()) == ["complete"] * 2


def test_a_script_that_forgets_to_wait_is_told():
    said = python("-c", "import jupysweep as js, time; js.Sweep(lambda: time.sleep(999), name='s').start()")
    assert "call wait() or start(detach=True)" in said.stderr
    assert js.open("s").status == "idle"


def test_a_half_written_checkpoint_is_never_restored():
    class Dies:
        def __reduce__(self):
            os.kill(os.getpid(), signal.SIGKILL)

    def train():
        if js.current().attempt:
            return js.restore()
        js.report(value=0, checkpoint=7)
        return js.report(value=0, checkpoint=[bytes(1 << 20), Dies()])

    trial = js.Sweep(train, trials=1, retries=1).run().best
    assert trial.metrics == {"value": 7}
    assert list(trial.checkpoint.parent.glob("[!.]*")) == [trial.checkpoint]


def test_a_torn_line_in_a_log_costs_nothing():
    sweep = js.Sweep(square, {"x": js.uniform(0, 1)}, trials=2).run()
    (log,) = sweep.path.glob("drivers/*.jsonl")
    with log.open("a") as file:
        file.write('{"op": "report", "tri')
    sweep = js.open(sweep.path)
    sweep.update(trials=4)
    assert states(sweep.run()) == ["complete"] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="macOS shows sockets only to root")
def test_a_local_sweep_opens_no_port():
    sweep = js.Sweep(gated, trials=1).start()
    reported(sweep, 1)
    driver = psutil.Process(driver_pid(sweep))
    assert [each for process in (driver, *driver.children(True)) for each in process.net_connections()] == []


@pytest.mark.root
@pytest.mark.parametrize("filler", ["checkpoint", "reports", "stranger"])
def test_a_full_disk_stops_the_sweep_and_it_resumes(filler):
    write(
        "tune.py",
        f"""
        import contextlib, os, subprocess, jupysweep as js
        def train(x):
            if js.current().number == 2 and not os.path.exists("roomy"):
                if {filler!r} == "stranger":
                    with contextlib.suppress(OSError), open("disk/hog", "wb", buffering=0) as hog:
                        while True: hog.write(bytes(4096))
                js.report(value=x, checkpoint=bytes(8 << 20) if {filler!r} == "checkpoint" else None)
                while {filler!r} == "reports": js.report(value=x, padding="x" * 10_000)
            return x
        sweep = js.Sweep(train, {{"x": js.uniform(0, 1)}}, root="disk", trials=5)
        try:
            sweep.run(js.Local(1))
        except js.SweepError as error:
            print(error)
        print([trial.state for trial in js.open(sweep.path).trials[:2]])
        subprocess.run("mount -o remount,size=64m disk && touch roomy", shell=True, check=True)
        print([trial.state for trial in sweep.run().trials])
        """,
    )
    Path("disk").mkdir()
    mounted = f"mount -t tmpfs -o size=4m tmpfs disk && exec {sys.executable} tune.py"
    said = subprocess.run(["unshare", "--mount", "sh", "-c", mounted], capture_output=True, text=True)
    assert "The disk is full" in said.stdout, said.stdout + said.stderr
    assert said.stdout.splitlines()[-2:] == [str(["complete"] * 2), str(["complete"] * 5)], said.stderr


def test_losses_after_checkpoints_never_add_up_to_a_failure():
    def train():
        attempt = js.current().attempt
        if attempt < 3:
            js.report(value=0, checkpoint=attempt)
        if attempt < 4:
            psutil.Process().parent().parent().kill()
            time.sleep(1000)

    sweep = js.Sweep(train, name="s", trials=1, sampler="random")
    codes = [subprocess.run(["jupysweep", "agent", "s"]).returncode for _ in range(5)]
    assert (codes, states(sweep)) == ([-signal.SIGKILL] * 4 + [0], ["complete"])


def test_a_damaged_log_is_an_error_each_time_that_it_is_read():
    sweep = js.Sweep(square, {"x": 1})
    with running("jupysweep", "agent", sweep.path) as agent:
        agent.wait()
    (log,) = sweep.path.glob("drivers/*.jsonl")
    log.write_text("not JSON\n" + log.read_text())
    for _ in range(2):
        with pytest.raises(js.SweepError, match="is damaged"):
            len(sweep.trials)
