"""A sweep on this machine, from its definition to its results."""

import asyncio
import functools
import json
import pickle
import random
import sys

import numpy
import optuna
import pytest
from objectives import square
from support import cli, python, states, steps, write

import jupysweep as js


def test_results_are_the_same_in_every_form():
    sweep = js.Sweep(square, {"x": [-2, 1, 3]}, name="forms", sampler="grid").run()
    assert sweep.status == "finished"
    assert (sweep.best.params, sweep.best.metrics) == ({"x": 1}, {"value": 1})
    assert sweep.study.best_params == {"x": 1}
    assert sorted(sweep.to_dataframe()["value"]) == [1, 4, 9]
    assert js.open("forms").best == js.open(sweep.path).best == pickle.loads(pickle.dumps(sweep)).best
    assert json.loads(cli("status", "forms", "--json").stdout)["best"]["params"] == {"x": 1}


def test_reports_checkpoints_and_the_current_trial():
    def train(lr):
        now = js.current()
        (now.dir / "note.txt").write_text(f"{now.number} {now.attempt} {now.rank} {now.world_size}")
        print("training with", now.params)
        js.report(loss=numpy.float32(0.5), checkpoint={"epoch": 1})
        js.report({"loss": numpy.array([0.25]), "acc": 1}, step=7, checkpoint={"epoch": 7})
        js.report(loss=0.125)

    (trial,) = js.Sweep(train, {"lr": 0.1}, minimize="loss").run().trials
    assert steps(trial) == [1, 7, 8]
    assert trial.metrics == {"loss": 0.125, "acc": 1}
    assert trial.restore() == {"epoch": 7}
    assert list(trial.checkpoint.parent.glob("[!.]*")) == [trial.checkpoint]
    assert (trial.dir / "note.txt").read_text() == "0 0 0 1"
    assert trial.log == "training with {'lr': 0.1}\n"


def test_a_folder_as_a_checkpoint_is_copied():
    def train():
        folder = js.current().dir / "model"
        folder.mkdir()
        (folder / "weights").write_text("first")
        js.report(value=1, checkpoint=folder)
        (folder / "weights").write_text("spoilt")

    assert (js.Sweep(train, trials=1).run().best.restore() / "weights").read_text() == "first"


def test_outside_a_sweep_an_objective_runs_by_hand():
    assert (js.report(loss=1, checkpoint=object()), js.restore(), js.current()) == (None, None, None)


def test_nested_and_conditional_spaces():
    def train(config):
        return {"value": 0, "got": json.dumps(config)}

    space = {"optimizer": ["sgd", "adam"], "momentum": js.choice(0.5, 0.9).when(optimizer="sgd")}
    sweep = js.Sweep(train, space | {"net": {"depth": [1, 2]}, "a.b": 3}, sampler="grid").run()
    assert len(sweep.trials) == 6
    for trial in sweep.trials:
        assert json.loads(trial.metrics["got"]) == trial.params
        assert ("momentum" in trial.params) == (trial.params["optimizer"] == "sgd")
        assert trial.params["net"]["depth"] in (1, 2)
        assert trial.params["a.b"] == 3


@pytest.mark.parametrize(
    "sampler",
    ["tpe", "random", "qmc", "cmaes", "nsga", pytest.param("gp", marks=pytest.mark.torch)],
)
def test_every_sampler_draws_from_the_space(sampler):
    sampler = optuna.samplers.NSGAIISampler(population_size=4) if sampler == "nsga" else sampler
    space = {"x": js.uniform(-1, 1), "y": js.loguniform(1e-3, 1), "n": js.integer(2, 8, step=2)}
    sweep = js.Sweep(lambda x, y, n: x * x + y + n, space, sampler=sampler, trials=14).run()
    assert states(sweep) == ["complete"] * 14
    assert len({trial.params["x"] for trial in sweep.trials}) >= 4  # A genetic sampler copies values.
    assert all(-1 <= t.params["x"] <= 1 and 1e-3 <= t.params["y"] <= 1 for t in sweep.trials)
    assert {trial.params["n"] for trial in sweep.trials} <= {2, 4, 6, 8}


def test_several_objectives_have_a_pareto_front():
    def train(x):
        return {"loss": abs(x - 2), "speed": -x}

    sweep = js.Sweep(train, {"x": [0, 1, 2, 3, 4]}, minimize="loss", maximize="speed").run()
    assert sorted(trial.params["x"] for trial in sweep.pareto) == [0, 1, 2]
    assert len(sweep.study.best_trials) == 3


def test_the_front_of_three_objectives_with_ties_is_optunas():
    def train(x):
        draw = random.Random(x)
        a, b = draw.randrange(4), draw.randrange(4)
        return {"a": a, "b": b, "c": a + b + draw.randrange(2)}

    sweep = js.Sweep(train, {"x": list(range(40))}, minimize=["a", "b"], maximize="c", sampler="grid").run()
    front = sorted(trial.number for trial in sweep.pareto)
    assert front == [trial.number for trial in sweep.study.best_trials] and 10 < len(front) < 40


@pytest.mark.parametrize("pruner", ["asha", "hyperband", "median"])
def test_a_pruned_trial_does_not_begin_another_step(pruner):
    def train(x):
        for step in range(1, 10):
            (js.current().dir / "began").write_text(str(step))
            js.report(value=x + 1 / step)

    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, pruner=pruner, trials=30, sampler="random", seed=0).run()
    pruned = [trial for trial in sweep.trials if trial.state == "pruned"]
    assert len(pruned) >= 5
    assert all(int((trial.dir / "began").read_text()) == steps(trial)[-1] for trial in pruned)
    assert sweep.best.params["x"] == min(trial.params["x"] for trial in sweep.trials)


def test_data_is_bound_with_partial():
    def train(data, x):
        return data.sum() * x

    assert js.Sweep(functools.partial(train, numpy.ones(4)), {"x": 2}).run().best.metrics == {"value": 8}


def test_a_sweep_can_be_awaited():
    async def main():
        return await js.Sweep(square, {"x": [1, 2]}).start()

    assert states(asyncio.run(main())) == ["complete"] * 2


def test_a_script_needs_no_main_guard_and_its_results_need_none_of_its_code():
    write("helper.py", "def loss(x): return x + 1")
    write(
        "tune.py",
        """
        import helper, jupysweep as js
        def train(x): return helper.loss(x)
        print("once")
        js.Sweep(train, {"x": [1, 2]}, name="script").run()
        """,
    )
    assert python("tune.py").stdout == "once\n"
    assert js.open("script").best.metrics == {"value": 2}
    assert "helper" not in sys.modules


def test_importing_the_package_loads_nothing_heavy():
    loaded = python("-c", "import sys, jupysweep as js; js.report; print(*sys.modules)").stdout.split()
    assert not {"numpy", "optuna", "distributed", "pandas", "matplotlib"} & set(loaded)


def test_the_demo_tunes_a_real_model():
    said = cli("demo", "--trials", 12).stdout
    assert "Best trial" in said
    assert js.open("digits-1").best.metrics["accuracy"] > 0.9


def test_the_default_sampler_is_auto_and_a_sweep_that_has_tpe_keeps_it():
    def sampler(name, **more):
        return js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, name=name, **more).view.definition.sampler[
            "name"
        ]

    assert [sampler("new"), sampler("old", sampler="tpe"), sampler("old", trials=3)] == ["auto", "tpe", "tpe"]
    assert [sampler("old", sampler="auto"), sampler("old")] == ["auto", "auto"]
