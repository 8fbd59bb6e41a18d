"""Agents and a Dask driver on real NFS, through a kill, an outage and a stale handle."""

import os
import time

import psutil
import pytest
from rigs.nfs import NfsLab
from support import states, steps, until, write

import jupysweep as js

LAPSE_S = 24

# Trials wait in the middle, on this kernel's own disk, which an outage does not reach.
MODEL = """
    import os, time, jupysweep as js
    def train(x):
        for step in range((js.restore() or 0) + 1, 5):
            js.report(value=x, checkpoint=step)
            while step == 2 and not os.path.exists(os.environ["GATE"]):
                time.sleep(0.2)
"""


@pytest.fixture
def lab(request, workdir, monkeypatch):
    monkeypatch.setenv("JUPYSWEEP_LAPSE_S", str(LAPSE_S))
    monkeypatch.setenv("GATE", str(workdir / "gate"))
    with NfsLab(request.param) as lab:
        write(lab.export / "model.py", MODEL)
        made = lab.start(
            1, "jupysweep", "create", "model:train", "x=1,2,3,4,5,6", "--name=s", "--sampler=grid"
        )
        assert made.wait() == 0
        yield lab


def at_the_gate(sweep):
    return sum(len(trial.history) == 2 for trial in sweep.trials)


def outage(lab):
    """Hosts come back one by one."""
    lab.links("down")
    time.sleep(LAPSE_S + 2)
    for host in (1, 2, 3):
        lab.links("up", [host])
        time.sleep(2)


def assert_whole(sweep, attempts):
    assert (sweep.status, states(sweep)) == ("finished", ["complete"] * 6)
    assert [steps(trial) for trial in sweep.trials] == [[1, 2, 3, 4]] * 6
    assert sorted(trial.attempts for trial in sweep.trials) == attempts


@pytest.mark.parametrize("lab", ["3", "4.2"], indirect=True)
def test_agents_through_an_outage_a_stale_handle_and_a_kill(lab):
    agents = [lab.start(host, "jupysweep", "agent", "s", "--slots=1") for host in (1, 2, 3)]
    sweep = js.open(lab.export / "sweeps/s")
    until(lambda: at_the_gate(sweep) == 3, 120)
    outage(lab)
    with lab.unexported():
        time.sleep(4)
    psutil.Process(agents[2].pid).children()[0].kill()
    until(lambda: "waiting" in states(sweep) and len(sweep.view.summary().live) == 2, 120)
    open(os.environ["GATE"], "w").close()
    assert [agent.wait(120) for agent in agents[:2]] == [0, 0]
    assert_whole(sweep, [1] * 5 + [2])


@pytest.mark.parametrize("lab", ["4.2"], indirect=True)
def test_a_dask_driver_through_an_outage(lab):
    driver = lab.start(1, "jupysweep", "start", "s", "--slots=2")
    sweep = js.open(lab.export / "sweeps/s")
    until(lambda: at_the_gate(sweep) == 2, 120)
    watcher = lab.start(2, "python", "-c", "import jupysweep as js; js.open('s').wait()")
    time.sleep(5)
    outage(lab)
    open(os.environ["GATE"], "w").close()
    assert (driver.wait(120), watcher.wait(120)) == (0, 0)
    assert_whole(sweep, [1] * 6)
