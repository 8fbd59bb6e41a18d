"""From a best trial to a table: refine, confirm, ablate, rerun, debug and compare; and tidying up."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import types
from pathlib import Path

import pytest
from objectives import gated, wait_for
from scipy import stats
from support import cli, reported, running, steps, until, values, write

import jupysweep as js
from jupysweep.views.statistics import Estimate, difference, spread_text

SPACE = {"method": ["a", "b"], "x": js.uniform(0, 1), "k": js.integer(1, 100, log=True).when(method="b")}


def model(method, x, k=None, seed=0):
    noise = random.Random(f"{method}{seed}").gauss(0, 0.01)
    return {"value": (x - 0.3) ** 2 + (method == "b") + noise, "test": 10 * noise + seed}


@pytest.fixture
def coarse():
    return js.Sweep(model, SPACE, name="coarse", trials=16, sampler="qmc", seed=0).run()


@pytest.mark.slow
def test_the_confirmed_estimate_is_unbiased_where_the_sweeps_best_is_optimistic():
    def luck(x):  # Every point is worth 0, and takes no seed.
        return random.gauss(0, 1)

    own, confirmed = [], []
    for seed in range(6):
        sweep = js.Sweep(
            luck, {"x": js.uniform(0, 1)}, name=f"s{seed}", trials=40, sampler="random", seed=seed
        )
        own.append(sweep.run().best.metrics["value"])
        confirmed += values(sweep.confirm(top=1, repeats=40).run())
    assert statistics.fmean(own) < -1.5
    assert abs(statistics.fmean(confirmed)) < 0.15 and len(set(confirmed)) == 240


def test_refine_draws_the_space_in_and_learns_from_the_sweep_before(coarse):
    fine = coarse.refine(top=2, trials=6)
    params = fine.view.definition.space.params
    assert (fine.status, fine.name, params["method"].values, "k" in params) == (
        "idle",
        "coarse-refine",
        ["a"],
        False,
    )
    assert 0.1 < params["x"].low < 0.3 < params["x"].high < 0.6
    assert len(fine.run().trials) == 6
    assert coarse.refine(top=2, trials=6).name == "coarse-refine" != coarse.refine(top=3).name
    both = coarse.refine(top=1, trials=1, by="method").run()
    assert {each.params["method"] for each in both.confirm(1, 2, "method").run().candidates} == {"a", "b"}


def test_confirm_runs_the_frozen_code_on_fresh_seeds_where_the_sweep_ran():
    write("model.py", "def train(x, seed):\n    return x + seed")
    cli("run", "model:train", "x=1,2,3", "--name=s", "--repeats=2", "--slots=1")
    write("model.py", "def train(x, seed):\n    return -1")
    cli("confirm", "s", "--top=2", "--repeats=3")
    final = js.open("s-confirm")
    assert [(each.params, each.mean) for each in final.candidates] == [({"x": 1}, 4), ({"x": 2}, 5)]
    assert (final.last_place(), final.confirm(1, 1).view.definition.repeats) == (
        js.Local(slots=1),
        {"seed": [5]},
    )


def test_an_optuna_objective_is_refined_and_confirmed():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return x + (trial.suggest_int("k", 1, 9) if trial.suggest_categorical("deep", [True, False]) else 0)

    fine = js.Sweep(objective, trials=12, seed=0).run().refine(top=2, trials=4).run()
    assert fine.view.definition.space.params["x"].high < 0.9
    assert values(fine.confirm(1, 2).run()) == [fine.best.metrics["value"]] * 2


def test_ablate_changes_one_thing_at_a_time(coarse):
    best = coarse.best.params
    ablation = coarse.ablate(repeats=2, x=[0.0, 1.0], method="b").run()
    points = {each.tags[0]: each.params for each in ablation.candidates}
    assert points["method=b"].pop("k")
    assert points == {"best": best, "method=b": best | {"method": "b"}} | {
        f"x={x}": best | {"x": x} for x in (0.0, 1.0)
    }
    assert js.compare(ablation, by="change").to_dataframe().name.tolist() == [
        "best",
        "x=0.0",
        "x=1.0",
        "method=b",
    ]
    for changes, words in (
        ({"k": 3}, "has no 'k'"),
        ({"method": "a"}, "no change"),
        ({"xx": 1}, "Did you mean 'x'"),
    ):
        with pytest.raises(js.SweepError, match=words):
            coarse.ablate(**changes)


def test_a_trial_is_rerun_and_debugged_with_its_own_seed(workdir):
    def train(x, epochs=2):
        (js.current().dir / "pid").write_text(str(os.getpid()))
        for epoch in range((js.restore() or 0) + 1, epochs + 1):
            js.report(first=epoch, checkpoint=epoch)
        return {"value": random.random(), "pid": os.getpid()}

    sweep = js.Sweep(train, {"x": [1, 2, 3]}).run()
    trial, before, state = sweep.trials[2], sweep.size, random.getstate()
    assert values(trial.rerun().run()) == [trial.metrics["value"]]
    assert trial.debug() == {"value": trial.metrics["value"], "pid": os.getpid()}
    assert (sweep.size, random.getstate(), js.current()) == (before, state, None)
    longer = trial.rerun({"epochs": 4}, resume=True)
    sweep.delete()
    assert steps(longer.run().best) == [3, 4]


def test_a_script_is_debugged_at_its_breakpoint():
    write("train.py", "import sys\nx = int(sys.argv[1][4:])\nprint('value:', 1 / x)")
    cli("run", "train.py", "x=0,1", "--name=s", "--sampler=grid")
    assert "ZeroDivisionError" in cli("debug", "s", 0, status=1).stderr
    write("train.py", "import sys\nx = int(sys.argv[1][4:])\nbreakpoint()\nprint('value:', 1 / x)")
    assert "(Pdb) 42" in cli("debug", "s", "best", input="p x + 41\nc\n").stdout


def test_compare_agrees_with_scipy(coarse):
    final = coarse.confirm(top=1, repeats=6, by="method").run()
    frame = js.compare(final, by="method", metrics=["test", "value"]).to_dataframe()
    assert list(frame.columns[:9]) == [
        "name",
        "metric",
        "mean",
        "std",
        "low",
        "high",
        "n",
        "trials",
        "gpu_hours",
    ]
    a, b = ([trial.metrics["test"] for trial in each.trials] for each in final.candidates)
    row = frame.iloc[2]
    assert (row["name"], row.metric, row.n, row.trials, row.paired) == ("b", "test", 6, 6, True)
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp(b, 0).confidence_interval())
    assert (row.difference_low, row.difference_high) == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval()
    )
    apart = difference(dict(enumerate(b[:4], 10)), dict(enumerate(a)))
    assert apart[1:3] == pytest.approx(stats.ttest_ind(b[:4], a, equal_var=False).confidence_interval())
    assert js.compare().to_dataframe().name.tolist() == ["coarse", "coarse-confirm"]
    with pytest.raises(js.SweepError, match="Did you mean 'test'"):
        js.compare("coarse", metrics="tset")


@pytest.mark.parametrize(
    ("mean", "std", "text"),
    [
        (0.912345, 0.01432, "0.912 ± 0.014"),
        (0.999991, 0.0000012, "0.9999910 ± 0.0000012"),
        (1234.56, 123.4, "1235 ± 123"),
        (3.14e-7, 1.2e-7, "(3.1 ± 1.2)e-7"),
        (0.912345, float("nan"), "0.9123"),
        (0, 0, "0 ± 0"),
    ],
)
def test_digits_follow_the_deviation(mean, std, text):
    assert spread_text(Estimate(mean, std, 0, 0, 2)) == text


@pytest.mark.latex
def test_the_table_and_the_figure_go_into_a_paper():
    names = ["[a_b] & 100% #1 {x} ~^", r"\input{/etc/passwd} $5 <b>|", "_β-VAE é 模型 --lr"]
    metric = "val/acc_%"
    sweep = js.Sweep(
        lambda m, seed: {metric: -1e-7 * (seed + len(m))}, {"m": names}, name="s", maximize=metric, repeats=3
    )
    sweep.run()
    table = cli("compare", "s", "--by=m", "--latex", "--plot=figure.pdf").stdout
    head = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    write("paper.tex", head + table + r"\includegraphics{figure}\end{document}")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], check=True, stdin=subprocess.DEVNULL
    )
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert all(words in text for words in ("& 100% #1 {x}", "input{/etc/passwd}", "β-VAE", "± 0.10) × 10"))
    assert "Type 3" not in subprocess.check_output(["pdffonts", "figure.pdf"], text=True)
    found = js.compare(sweep, by="m")
    assert "<b>" not in found._repr_html_() and r"\<b\>\|" in found.to_markdown()


def test_clean_spares_the_best_the_running_and_all_outside(workdir):
    def train(x):
        (js.current().dir / "data").symlink_to(workdir / "data")
        js.report(value=x, checkpoint=bytes(1_000_000))
        x < 3 or wait_for("go")

    write("data/rows", "precious")
    sweep = js.Sweep(train, {"x": range(4)}, name="s", sampler="grid").start(js.Local(slots=1))
    until(lambda: len(sweep.trials) == 4 and sweep.trials[3].checkpoint)
    assert 2_000_000 < sweep.clean(keep_top=1, files=True) < 2_100_000
    assert [(bool(t.checkpoint), t.dir.exists()) for t in sweep.trials] == [
        (each, each) for each in (1, 0, 0, 1)
    ]
    with pytest.raises(js.SweepError, match="removed, as clean"):
        sweep.trials[1].restore()
    assert "is running" in cli("rm", "s", "--yes", status=1).stderr
    sweep.stop()
    shutil.move(sweep.path / "checkpoints", "scratch")
    (sweep.path / "checkpoints").symlink_to(workdir / "scratch")
    assert sweep.clean(keep_top=0) == 0
    assert "Add --yes" in cli("rm", "s", status=2).stderr
    cli("rm", "s", "--yes")
    assert (sweep.path.exists(), sorted(os.listdir("scratch")), os.listdir("data")) == (
        False,
        ["0", "3"],
        ["rows"],
    )


def test_pbt_goes_on_after_a_clean():
    def train(x):
        total = js.restore() or 0
        while True:
            js.report(value=-(total := total + 1), checkpoint=total)

    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, sampler=js.PBT(3, 2, 8), trials=6).run()
    sweep.clean(keep_top=0)
    sweep.update(trials=None)
    assert all(trial.metrics["value"] == -steps(trial)[-1] for trial in sweep.run().trials)


def test_the_list_is_in_natural_order_with_notes():
    for number in (10, 2):
        js.Sweep(lambda x: x, {"x": [number]}, name=f"run-{number}", note="a \x1b[31mnote").run()
    js.open("run-2").note = "the baseline"
    first, second = cli("list").stdout.splitlines()
    assert first.startswith("run-2 ") and first.endswith("best value 2 · the baseline") and " KB " in first
    assert "\x1b" not in second
    assert json.loads(cli("list", "--json").stdout)[0]["size"] == js.open("run-2").size


def test_watch_enqueue_and_follow():
    def train(x):
        print("before")
        gated(x)
        print("after")

    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, name="s", trials=1)
    cli("enqueue", "s", "x=0.25", "--tag=mine")
    reported(sweep.start(), 1)
    pipe = {"stdout": subprocess.PIPE, "text": True}
    with (
        running("jupysweep", "logs", "s", 0, "--follow", **pipe) as logs,
        running("jupysweep", "watch", "s", **pipe) as watch,
    ):
        assert logs.stdout.readline() == "before\n"
        Path("go").touch()
        assert (logs.stdout.read(), "x=0.25" in watch.stdout.read()) == ("after\n", True)
    assert cli("logs", "s", "best").stdout == "before\nafter\n"


def test_clean_spares_the_best_of_earlier_code():
    def train(x):
        js.report(value=x, checkpoint=x)

    js.Sweep(train, {"x": [1, 2, 3]}, name="s").run()

    def train(x):
        js.report(value=-x, checkpoint=x)

    with pytest.warns(UserWarning):
        sweep = js.Sweep(train, {"x": [1, 2, 3]}, name="s")
    sweep.clean(keep_top=1)
    assert {trial.params["x"] for trial in sweep.trials if trial.checkpoint} == {1}


@pytest.mark.parametrize(
    "order", ["val test checkpoint", "checkpoint val test", "test checkpoint val", "val checkpoint"]
)
def test_the_best_epoch_is_whole_however_it_is_reported(order):
    def train():
        for epoch, value in enumerate([0.3, 0.1, 0.23456789, 0.456789]):
            for name in order.split():
                js.report(**{name: {"val": value, "test": 10 + epoch, "checkpoint": epoch}[name]})
        return {"val": round(value, 4)}

    best = js.Sweep(train, trials=1, minimize="val", score="best").run().best
    assert (best.metrics["val"], best.metrics.get("test", 11), best.restore()) == (0.1, 11, 1)


def test_a_confirmation_outranks_the_luck_of_its_search():
    def train(method, x, seed=0):
        return x + seed

    search = js.Sweep(train, {"method": ["a", "b"], "x": [1, 2]}).run()
    confirmed = search.confirm(top=1, repeats=3, by="method").run()
    assert list(js.compare(search, confirmed, by="method").to_dataframe()["mean"]) == [3, 3]


def test_seeds_that_change_nothing_are_named():
    confirmed = js.Sweep(lambda x, random_state=0: x, {"x": [1]}).run().confirm(repeats=2).run()
    assert "random_state" in confirmed.problems[0]
    with pytest.warns(UserWarning, match="same result"):
        js.compare(confirmed)


def test_a_method_that_was_always_pruned_is_still_confirmed():
    def train(method, x):
        for epoch in range(1, 10):
            js.report(value=1 / epoch if method == "a" else 3 / epoch**2)

    sweep = js.Sweep(train, {"method": ["a", "b"], "x": js.uniform(0, 1)}, trials=5, pruner="asha")
    for x, method in enumerate("aaaab"):
        sweep.enqueue({"method": method, "x": x / 10})
    assert sweep.run(js.Local(1)).trials[4].state == "pruned"
    assert sweep.confirm(top=1, repeats=1, by="method").run().best.params["method"] == "b"


def test_changes_keep_to_the_shape_and_the_conditions_of_the_space():
    space = {"hidden": [(8,)], "opt": ["sgd"], "momentum": js.choice(0.5).when(opt="sgd")}
    sweep = js.Sweep(lambda hidden, opt, momentum=0: sum(hidden) + momentum, space).run()
    assert {t.metrics["value"] for t in sweep.ablate(hidden=[(4,), (1, 1)]).run().trials} == {8.5, 4.5, 2.5}
    assert sweep.best.rerun({"opt": "adam"}).run().best.metrics["value"] == 8


def test_where_sees_objects_as_the_objective_does():
    def allowed(params):
        return isinstance(params["model"], types.SimpleNamespace) or params["k"] == 1

    space = {"model": js.choice(a=argparse.Namespace(v=0.5), b=types.SimpleNamespace(v=2)), "k": [1, 2]}
    sweep = js.Sweep(lambda model, k: model.v * k, space, where=allowed)
    assert sorted(trial.metrics["value"] for trial in sweep.run().trials) == [0.5, 2, 4]


def test_debug_leaves_files_named_as_outputs_alone():
    sweep = js.Sweep(lambda: Path("model.txt").write_text("new"), trials=1, outputs=["model.txt"]).run()
    assert sweep.best.debug() == 3 and not Path("model.txt").exists()
    Path("model.txt").write_text("mine")
    with pytest.raises(js.SweepError, match="write over"):
        sweep.best.debug()
    assert Path("model.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("late", "words"), [(0, "kept the best trial"), (99, "found 1.111 instead of -86.89")]
)
def test_advice_says_what_the_pruner_would_have_saved_and_lost(late, words, monkeypatch):
    def train(x):
        for step in range(1, 10):
            js.report(value=x + 1 / step - late * (x == 12 and step == 9))

    sweep = js.Sweep(train, {"x": list(range(1, 13))}, sampler="grid").run(js.Local(1))
    assert "pruning" not in [each.kind for each in sweep.advice]  # So little time is not worth a word.
    monkeypatch.setattr("jupysweep.views.advice.pruning.MIN_SECONDS", 0)
    (text,) = [each.text for each in sweep.advice if each.kind == "pruning"]
    assert "On 12 of these trials" in text and words in text
