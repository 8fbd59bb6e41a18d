"""Values of every kind go to a trial, and come back from it, as what they are."""

import collections
import fractions
import json
import operator
from pathlib import Path

import numpy
import pytest
from scipy import stats
from sklearn.svm import SVC
from support import cli, failed_trial, python, write

import jupysweep as js

pytestmark = pytest.mark.slow


def test_nested_and_odd_metrics_cost_no_result():
    def train():
        loop = []
        loop.append(loop)
        js.report(
            {"eval": {"reward": numpy.float32(1), 3: {"f1": 0.5}}}, model=object, loop=loop, big=10**5000
        )
        return {"eval": {"reward": 2}, "confusion": numpy.eye(2), "image": numpy.zeros((999, 999))}

    for name in ("eval.reward", "eval/reward"):
        metrics = js.Sweep(train, maximize=name, trials=1).run().best.metrics
        assert (metrics[name], metrics["eval.3.f1"], metrics["confusion"]) == (2, 0.5, [[1, 0], [0, 1]])
        assert len(json.dumps(metrics)) < 1000


def test_a_returned_tuple_is_never_swapped():
    def named():
        speed, loss = 300, 0.5
        return speed, loss

    def pair():
        return collections.namedtuple("Pair", "speed loss")(300, 0.5)

    right = {"loss": 0.5, "speed": 300}
    for train in (named, pair):
        assert js.Sweep(train, minimize="loss", maximize="speed", trials=1).run().best.metrics == right
    assert (
        js.Sweep(lambda: (0.5, 300), minimize="loss", maximize="speed", trials=1).run().best.metrics == right
    )
    error = failed_trial(js.Sweep(lambda: (300, 0.5), maximize="speed", minimize="loss", trials=1)).error
    assert "which is loss and which speed" in error


def test_objects_arrive_as_themselves_and_the_record_holds_names():
    values = [(1, 2), [1, 2], {0: 1.5}, SVC(C=2), operator.neg, Path("a"), fractions.Fraction, None, b"x"]
    sweep = js.Sweep(lambda net: {"value": 0, "got": repr(net["x"])}, {"net": {"x": values}}, sampler="grid")
    trials = js.open(sweep.run().path).trials
    assert [trial.metrics["got"] for trial in trials] == list(map(repr, values))
    names = ["(1, 2) #1", [1, 2], "{0: 1.5}", "SVC(C=2)", "neg", "a", "Fraction", None, "b'x'"]
    assert [trial.params["net"]["x"] for trial in trials] == names


def test_a_named_choice_with_a_condition_steering_and_another_process():
    def train(act, slope=0):
        return act(-3) + slope

    space = {"act": js.choice(size=abs, twice=lambda x: 2 * x), "slope": js.choice(1).when(act="size")}
    sweep = js.Sweep(train, space, name="s")
    for act in (abs, "twice", operator.neg):
        sweep.enqueue({"act": act})
    cli("agent", "s")
    assert [(t.params["act"], t.metrics["value"]) for t in sweep.trials] == [
        ("size", 4),
        ("twice", -6),
        ("neg", 3),
    ]
    sweep.update(space={"act": [round]})
    assert sweep.run().trials[-1].metrics == {"value": -3}


def test_the_same_objects_after_a_restart_are_the_same_sweep():
    program = (
        "import jupysweep as js\nclass A: n = 1\njs.Sweep(lambda k: k.n, {'k': [A, A()]}, name='s').run()"
    )
    assert [python(write("tune.py", program)).stderr for _ in range(2)] == ["", ""]
    assert [trial.metrics["value"] for trial in js.open("s").trials] == [1, 1]


@pytest.mark.parametrize("frozen", [stats.gamma(2, scale=3), stats.uniform(2, 3), stats.loguniform(1e-3, 1)])
def test_a_scipy_distribution_is_a_parameter(frozen):
    from jupysweep.spec.space import Space

    (param,) = Space.from_json(Space.of({"x": frozen}).to_json()).params.values()
    assert [js.parameter(repr(param)).at(q) for q in (0.1, 0.9)] == pytest.approx(frozen.ppf([0.1, 0.9]))


def test_scipys_distributions_under_a_sampler_that_learns():
    sweep = js.Sweep(lambda a, b: a + b, {"a": stats.poisson(4), "b": stats.randint(0, 2)}, trials=13).run()
    assert {type(trial.params["a"]) for trial in sweep.trials} == {int}
    assert {trial.params["b"] for trial in sweep.study.trials} <= {0, 1}


def test_a_logged_name_and_an_escape_code_stay_what_they_are():
    write("model.py", "def train(lr, text): return {'value': 1, 'lr': 77, 'note': text}")
    said = cli("run", "model:train", "lr=5", "text='\\x1b]0;x\\x07\\x1b[2J'", "--name", "s").stdout
    said += cli("status", "s").stdout
    assert "metrics.lr=77" in said and "lr=5" in said and "\x1b" not in said and "\\x1b[2J" in said
    assert js.open("s").to_dataframe().loc[0, ["lr", "metrics.lr"]].tolist() == [5, 77]


def test_another_metric_that_is_returned_does_not_pass_for_the_objective():
    sweep = js.Sweep(lambda: js.report(loss=2.5, acc=0.7) or 0.7, minimize="loss", trials=1)
    assert "last reported as 'acc'" in failed_trial(sweep).error
