"""Population based training."""

import os
import signal

import pytest
from objectives import toy
from support import states, steps

import jupysweep as js
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.operations.agent import run_agent

pytestmark = pytest.mark.slow

SPACE = {"h0": js.uniform(0, 1), "h1": js.uniform(0, 1)}


def paper(**more):
    sweep = js.Sweep(toy, SPACE, name="s", maximize="q", seed=0, **more)
    sweep.enqueue({"h0": 1, "h1": 0})
    sweep.enqueue({"h0": 0, "h1": 1})
    return sweep


def test_fixed_parameters_get_stuck():
    assert paper(trials=2).run().best.metrics["q"] == pytest.approx(0.39)


def test_with_dask():
    sweep = paper(sampler=js.PBT(2, 4, 200)).run(js.Local(2))
    trials = sweep.trials
    assert sweep.best.metrics["q"] > 1.19
    assert [trial.parent for trial in trials[:2]] == [None, None]
    assert all(steps(t) == [steps(trials[t.parent])[-1] + n for n in (1, 2, 3, 4)] for t in trials[2:])
    assert len(list(sweep.path.glob("checkpoints/*/*"))) <= 2 * 2 + 1
    assert sweep.best.restore()[0] == steps(sweep.best)[-1]
    assert len(sweep.plot("lineage").axes) == 3


def test_with_agents_strictly_one_after_another(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # An agent takes over its process's signals.
    sweep = paper(sampler=js.PBT(2, 4, 200))
    while sweep.status != "finished":
        assert run_agent(js.open("s")._store, AgentScope(agent=True, count=1), 1, None, False, False)[1] == 1
    assert sweep.best.metrics["q"] > 1.19
    assert len(list(sweep.path.glob("checkpoints/*/*"))) <= 2 * 2 + 1


def test_with_one_slot_and_a_member_that_dies():
    def train(h0, h1):
        if js.current().number in (1, 6):
            os.abort()
        toy(h0, h1)

    sweep = js.Sweep(train, SPACE, maximize="q", sampler=js.PBT(4, 5, 20)).run(js.Local(1))
    assert (sweep.status, states(sweep).count("failed")) == ("finished", 2)
    assert sum(steps(trial)[-1:] == [20] for trial in sweep.trials) == 4


def test_a_stretch_that_was_best_for_long_gives_up_its_checkpoint_when_beaten():
    def train(h0, h1):
        for step in range((js.restore() or 0) + 1, 31):
            js.report(q={1: 5, 25: 9}.get(step, 0), step=step, checkpoint=step)

    sweep = js.Sweep(train, SPACE, maximize="q", sampler=js.PBT(2, 1, 30)).run(js.Local(1))
    kept = {int(path.parent.name) for path in sweep.path.glob("checkpoints/*/*")}
    assert sweep.best.number in kept and min(kept) > 10
    (line,) = (each for each in sweep.plot("lineage").axes[0].lines if "ancestors" in each.get_label())
    assert tuple(line.get_xydata()[-1]) == (25, 9)  # It ends at the best, though others have gone further.


def test_an_objective_with_no_checkpoints_is_told():
    def train(h0, h1):
        for _ in range(8):
            js.report(q=h0)

    with pytest.raises(js.SweepError, match="PBT copies checkpoints"):
        js.Sweep(train, SPACE, maximize="q", sampler=js.PBT(2, 2, 8)).run()
