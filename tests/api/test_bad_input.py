"""Each mistake gets one clear error, before anything is created where that can be known."""

import os
import threading
from pathlib import Path

import pytest
from objectives import square
from support import cli, python, write

import jupysweep as js

X = {"x": [1, 2]}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: js.uniform(2, 1), "uniform"),
        (lambda: js.integer(3, 2), "integer"),
        (lambda: js.uniform(0, float("inf")), "finite"),
        (lambda: js.loguniform(0, 1), "above 0|positive|zero"),
        (lambda: js.choice(), "at least one"),
        (lambda: js.Sweep(square, {"x": []}), "at least one"),
        (lambda: js.Sweep(square, {"x": 1, "xx": 2}), "takes no argument 'xx'"),
        (lambda: js.Sweep(square, {}), "needs 'x'"),
        (lambda: js.Sweep(square(2), X), "without calling it"),
        (lambda: js.Sweep(square, X, sampler="tep"), "unknown sampler 'tep'.*tpe"),
        (lambda: js.Sweep(square, X, pruner="ahsa"), "unknown pruner.*asha"),
        (lambda: js.Sweep(square, X, name="a/b"), "name"),
        (lambda: js.Sweep(square, X, name=".."), "name"),
        (lambda: js.Sweep(square, X, trials=0), "trials"),
        (lambda: js.Sweep(square, X, timeout="soon"), "timeout"),
        (lambda: js.Sweep(square, {"x": object()}), "js.constant"),
        (lambda: js.Sweep(square, {"x": [js.uniform(0, 1)]}), "itself a parameter"),
        (lambda: js.Sweep(square, {"x": "loguniform(1e-3, 1)"}), r"js\.parameter\('loguniform"),
        (lambda: js.Sweep(square, {"x": 10**9000}), "about 9,000 digits"),
        (lambda: js.Sweep(square, {"x": js.uniform(0, 1)}, sampler="grid"), "continuous"),
        (lambda: js.Sweep(square, {"x": js.choice(1).when(y=1)}), "'y'"),
        (lambda: js.Sweep(square, X, minimize=["a", "b"], pruner="asha"), "one objective"),
        (lambda: js.Resources(gpus=1.5), "gpus"),
        (lambda: js.Resources(memory="lots"), "memory"),
        (lambda: js.Slurm(cores=4), r"Resources\(cpus=\)"),
        (lambda: js.Slurm(partition="gpu; reboot"), "one name"),
        (lambda: js.Slurm(directives=["--clusters=other"]), "SLURM_CLUSTERS"),
        (lambda: js.Sweep("echo --rate=${rtae}", {"rate": [1]}), "Did you mean 'rate'"),
        (lambda: js.parameter("[low=1:top=2]"), "wrong arguments"),
        (lambda: js.open("nothing"), "no sweep 'nothing'"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(make, words):
    with pytest.raises(js.SweepError, match=words):
        make()
    assert not Path("sweeps").exists()


def test_an_objective_that_cannot_be_pickled_names_the_global():
    namespace = {"guard": threading.Lock(), "__name__": "__main__"}
    exec("def train(x):\n    with guard: return x", namespace)
    with pytest.raises(js.SweepError, match="guard"):
        js.Sweep(namespace["train"], X)


def test_more_gpus_than_there_are():
    sweep = js.Sweep(square, X, resources=js.Resources(gpus=4))
    with pytest.raises(js.SweepError, match=r"4 GPUs.*2"):
        sweep.start(js.Local(gpu_ids=[0, 1]))
    assert (sweep.status, sweep.trials) == ("idle", [])


def test_a_metric_that_no_trial_reports_ends_the_sweep_early():
    sweep = js.Sweep(lambda x: {"val_loss": x}, {"x": js.uniform(0, 1)}, minimize="val_los", trials=100)
    with pytest.raises(js.SweepError, match=r"no metric 'val_los'.*Did you mean 'val_loss'"):
        sweep.run(js.Local(2))
    assert sweep.status == "failed"
    assert len(sweep.trials) <= 3


def test_text_where_an_object_belongs():
    sweep = js.Sweep(square, X)
    with pytest.raises(js.SweepError, match=r"js\.Slurm\(\)"):
        sweep.start("slurm")


def test_waiting_for_a_sweep_that_was_never_started():
    with pytest.raises(js.SweepError, match=r"call start\(\)"):
        js.Sweep(square, X).wait()


def test_an_enqueued_mistake_is_named():
    sweep = js.Sweep("echo ${args}", {"depth": js.integer(1, 4)})
    with pytest.raises(js.SweepError, match="must be a number"):
        sweep.enqueue({"depth": "three"})
    with pytest.warns(UserWarning, match="Did you mean 'depth'"):
        sweep.enqueue({"dept": 3})


def test_without_the_extras_a_sweep_runs_and_each_lack_is_one_line():
    write("sitecustomize.py", "import sys; sys.modules.update(sklearn=None, pandas=None)")
    script = """
        import jupysweep as js
        from jupysweep.cli.demo import digits_sweep

        sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, name="s", trials=12, pruner="asha").run()
        print(sweep.status, sweep.plot("importances").texts[0].get_text())
        for attempt in (
            sweep.to_dataframe,
            digits_sweep,
        ):
            try:
                attempt()
            except js.SweepError as error:
                print(error)
    """
    env = os.environ | {"PYTHONPATH": os.getcwd()}
    assert python(write("lean.py", script), env=env).stdout.splitlines() == [
        "finished This plot needs scikit-learn: pip install scikit-learn",
        "to_dataframe() needs pandas: pip install pandas",
        "the demo needs scikit-learn: pip install scikit-learn",
    ]
    cli("export", "s", "--html", "report.html", "--csv", "s.csv", env=env)


def test_a_mistyped_metric_can_be_mended_until_there_is_a_result():
    def define(**goal):
        return js.Sweep(lambda x: {"loss": x, "acc": x}, {"x": [1, 2]}, name="s", **goal)

    with pytest.raises(js.SweepError, match="Did you mean 'loss'"):
        define(minimize="los").run()
    assert [trial.state for trial in define(minimize="loss").run().trials] == ["complete"] * 2
    with pytest.raises(js.SweepError, match="exists to minimize loss"):
        define(maximize="acc")


def test_options_that_would_do_nothing_are_refused():
    with pytest.raises(js.SweepError, match=r"takes no slot=. Did you mean 'slots'"):
        js.SSH("h1", slot=1)
    with pytest.raises(js.SweepError, match="GPUs that no trial sees"):
        js.Sweep(lambda: 0).start(js.Slurm(directives=["--gres=gpu:1"]))
