"""A trial scored by its best step."""

import math
import time

import pytest
from rigs.simulation import World
from support import cli, until, write

import jupysweep as js
from jupysweep.record.state.scoring import Tally
from jupysweep.spec.policies import Rungs


@pytest.mark.parametrize("place", [None, pytest.param("h1", marks=pytest.mark.ssh)])
def test_the_best_step_and_its_checkpoint_outlast_a_stop(place, request):
    def train():
        for epoch in range((js.restore() or 0) + 1, 6):
            while epoch == 5 and js.current().attempt == 0:
                time.sleep(1)
            loss = [5, 1, 3, 4, math.nan][epoch - 1]
            js.report(loss=loss, acc=epoch, checkpoint=epoch)
        return {"loss": loss, "test": 0.5}

    place and request.getfixturevalue("hosts")
    sweep = js.Sweep(train, minimize="loss", trials=1, score="best").start(place and js.SSH(place))
    until(lambda: sweep.trials and len(sweep.trials[0].history) == 4)
    sweep.stop()
    best = sweep.run().best
    assert (best.metrics, best.best_step, best.restore()) == ({"loss": 1, "acc": 2, "test": 0.5}, 2, 2)
    assert sorted(path.name.split("-")[1] for path in sweep.path.glob("checkpoints/0/*")) == ["2", "5"]
    assert sweep.to_dataframe().best_step[0] == sweep.study.best_trial.user_attrs["best_step"] == 2


def test_a_best_step_with_no_checkpoint_says_so():
    def train():
        for step, loss in enumerate([3, 1, 2]):
            js.report(loss=loss, checkpoint=None if loss == 1 else step)

    best = js.Sweep(train, minimize="loss", trials=1, score="best").run().best
    assert best.checkpoint is None
    with pytest.raises(js.SweepError, match="no checkpoint at its best step, 2"):
        best.restore()


def test_which_metrics_belong_to_the_best_step():
    rows = [{"step": 1, "value": 2, "a": 1}, {"step": 2, "value": 1}, {"step": 2, "a": 2}]
    rows += [{"step": 3, "value": 3, "a": 3, "late": 1}, {"step": 4, "test": 9, "a": 4}]
    tally = Tally("value", 1)
    for row in rows:
        tally.add({"row": row})
    assert tally.metrics(at_best=True) == {"value": 1, "a": 2, "test": 9}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pruner": "asha"}, "pruned"),
        ({"pruner": "asha", "score": "best"}, "complete"),
        ({"pruner": Rungs([3], 2)}, "pruned"),
        ({"pruner": Rungs([3], 2, strict=False)}, "complete"),
    ],
)
def test_a_pruner_sees_the_best_so_far(settings, expected):
    def score(params, step):
        return 5 if params["x"] < 4 else 1 if step == 1 else 9

    state = World({"x": range(5)}, steps=5, value=score, sampler="grid", **settings).run()
    assert state.trials[4].state == expected
    assert all(len(trial.kept_checkpoints) <= 2 for trial in state.trials)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "line", "metric", "expected"),
    [
        ("bayes", "", "acc", 9),
        ("random", "", "acc", 4),
        ("random", "wandb.define_metric('acc', summary='max')", "acc", 9),
        ("random", "run.define_metric('a*', summary='min,max')", "acc.max", 9),
    ],
)
def test_wandb_chooses_the_best_step(method, line, metric, expected):
    write(
        "train.py",
        f"import wandb\nrun = wandb.init()\nwandb.config.x\n{line}\nfor acc in (1, 9, 4): wandb.log({{'acc': acc}})",
    )
    goal = f"metric: {{name: {metric}, goal: maximize}}"
    write(
        "sweep.yaml",
        f"program: train.py\nmethod: {method}\n{goal}\nparameters: {{x: {{value: 1}}}}\nrun_cap: 1",
    )
    cli("run", "sweep.yaml", "--name=s")
    assert js.open("s").best.metrics[metric] == expected


def test_a_pruner_that_never_sees_the_objective_is_pointed_out():
    sweep = js.Sweep(lambda x: js.report(val_loss=x) or x, {"x": [1, 2]}, pruner="asha").run()
    assert "cannot stop any trial" in sweep.problems[0] and "val_loss" in sweep.problems[0]
