"""Lists of runs, runs with no objective, more seeds, another objective, discarding, and a trial as a value."""

import json
import warnings
from pathlib import Path

import pytest
from support import cli, main_program, states, values, write

import jupysweep as js

quietly = pytest.mark.filterwarnings("error::UserWarning")


def run_of(lr, wd=0.5, optimizer="adam", layers=(8, 8), seed=0):
    return {"loss": lr + wd + seed, "acc": lr}


@quietly
def test_a_list_runs_its_points_and_grids_in_order_and_then_only_what_is_new():
    runs = [{"lr": 0.1}, {"lr": 0.01, "wd": [0, 1e-4]}]
    sweep = js.Sweep(run_of, runs, name="s").run(js.Local(1))
    assert [each.params for each in sweep.trials] == [
        {"lr": 0.1},
        {"lr": 0.01, "wd": 0},
        {"lr": 0.01, "wd": 1e-4},
    ]
    assert (states(sweep), sweep.best, sweep.problems) == (["complete"] * 3, None, [])
    assert sweep.trials[1].defaults == {"optimizer": "adam", "layers": [8, 8], "seed": 0}
    assert b"adam" not in b"".join(each.read_bytes() for each in sweep.path.glob("ledger/*"))
    longer = js.Sweep(run_of, [{"lr": 1, "optimizer": "sgd"}, *runs], name="s").run()
    assert [each.params for each in longer.trials[3:]] == [{"lr": 1, "optimizer": "sgd"}]
    assert longer.trials[1].rerun({"lr": 2}).run().trials[0].params == {"lr": 2, "wd": 0}
    assert "value" not in longer.to_dataframe() and longer.plot("history", "acc").axes
    with pytest.raises(js.SweepError, match="no objective"):
        longer.clean()

    ranked = js.Sweep(run_of, [{"lr": 1, "optimizer": "sgd"}, *runs], name="s", minimize="loss")
    assert (ranked.best.number, len(ranked.run().trials)) == (1, 4)
    assert {each.params.get("wd") for each in ranked.confirm(top=2, repeats=2).run().trials} == {0, 1e-4}


def test_a_list_reaches_a_command_and_each_group():
    write("t.py", "import sys\nprint('n:', len(sys.argv))\n")
    sweep = js.Sweep(["t.py"], [{"a": 1}, {"a": 1, "b": 2}], each={"c": [1, 2]}).run()
    assert [[each.metrics["n"] for each in group.trials] for group in sweep.groups] == [[3, 4]] * 2


@pytest.mark.parametrize(
    ("space", "more", "words"),
    [
        ([], {}, "a dict for each"),
        ([{"lr": js.uniform(0, 1)}], {}, "is a range"),
        ([{"lr": 1}, {"wd": 1}], {}, "needs a default"),
        ([{"lr": 1}], {"sampler": "cmaes"}, "run in order"),
    ],
)
def test_a_list_that_cannot_be_run_is_refused(space, more, words):
    with pytest.raises(js.SweepError, match=words):
        js.Sweep(run_of, space, **more)


def test_a_single_run_needs_no_space_and_no_objective_but_a_search_does():
    assert [each.metrics for each in js.Sweep(lambda: {"loss": 1}).run().trials] == [{"loss": 1}]
    assert "No trial gave a metric" in js.Sweep(lambda: None).run().problems[0]
    with pytest.raises(js.SweepError, match="no metric 'value'"):
        js.Sweep(run_of, {"lr": js.uniform(0, 1)}, trials=3).run()


def test_a_grid_with_no_objective_makes_a_table_and_is_averaged_over_its_seeds():
    sweep = js.Sweep(run_of, {"lr": [1, 2], "wd": [0, 10], "seed": [0, 1, 2]}, sampler="grid").run()
    frame = js.compare(sweep, by=["lr", "wd"], metrics="loss").to_dataframe()
    assert (frame["mean"].tolist(), set(frame["n"])) == ([2, 12, 3, 13], {3})
    with pytest.raises(js.SweepError, match="differ in 'wd', and no objective"):
        js.compare(sweep, by="lr")
    (axes,) = sweep.plot("effect", "loss", x="wd", by="lr").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 12], [3, 13]]


def test_the_best_mean_over_a_seed_parameter_wins_and_not_the_luckiest_run():
    results = {1: [2, 2, 2.3], 2: [0, 9, 9]}
    sweep = js.Sweep(lambda lr, seed: results[lr][seed], {"lr": [1, 2], "seed": [0, 1, 2]}).run()
    assert js.compare(sweep).to_dataframe()["mean"].tolist() == [pytest.approx(2.1)]


@quietly
@pytest.mark.parametrize("pruner", [None, "asha"])
def test_more_repeats_run_only_the_new_seeds(pruner):
    def train(x, seed):
        for step in range(1, 5):
            js.report(value=x + seed / 10 + 1 / step)

    def sweep_of(repeats):
        return js.Sweep(train, {"x": [1, 2, 3]}, name="s", sampler="grid", pruner=pruner, repeats=repeats)

    sweep_of(2).run(js.Local(1))
    sweep = sweep_of(3).run()
    assert [(each.params["seed"], each.attempts) for each in sweep.candidates[0].trials] == [
        (0, 1),
        (1, 1),
        (2, 1),
    ]
    assert (sweep.candidates[0].mean, sweep.candidates[0].whole) == (pytest.approx(1.35), True)
    assert sum(each.attempts for each in sweep.trials) == (5 if pruner else 9)
    with pytest.raises(js.SweepError, match="Keep those repeats and add to them"):
        sweep_of(2)


def curved(x):
    for step, (loss, acc) in enumerate([(3, 0.9), (1, 0.5), (2, 0.7)], 1):
        js.report(loss=loss + x, acc=acc * x, checkpoint=step)
    return {"test": x}


@pytest.mark.parametrize(("score", "metrics"), [("last", (4, 1.4)), ("best", (5, 1.8)), ("last-2", (4, 1.2))])
def test_another_objective_ranks_as_if_it_had_been_the_first(score, metrics):
    settings = {"space": {"x": [1, 2]}, "score": score}
    sweep = js.Sweep(curved, name="s", minimize="loss", **settings).run()
    assert sweep.best.params == {"x": 1}
    with pytest.raises(js.SweepError, match="Did you mean 'acc'"):
        sweep.update(maximize="ac")
    cli("update", "s", "--maximize=acc")
    direct = js.Sweep(curved, name="t", maximize="acc", **settings).run().best
    assert (sweep.best.metrics, sweep.best.best_step) == (direct.metrics, direct.best_step)
    assert (sweep.best.metrics["loss"], sweep.best.metrics["acc"]) == pytest.approx(metrics)
    with pytest.warns(UserWarning, match="was updated to maximize"):  # The same cell does not undo it.
        again = js.Sweep(curved, name="s", minimize="loss", **settings).run()
    assert (again.best.params, [each.attempts for each in again.trials]) == ({"x": 2}, [1, 1])
    if score == "best":  # Only the old best step's checkpoint was kept, and that is not this model.
        with pytest.raises(js.SweepError, match="no checkpoint at its best step"):
            sweep.best.restore()


def test_a_returned_number_keeps_its_name_under_another_objective():
    def train(x):
        js.report(acc=x)
        return 10 * x

    sweep = js.Sweep(train, {"x": [1, 2, 3]}, minimize="loss", trials=2, sampler="grid").run()
    sweep.update(maximize="acc", trials=3)
    assert sweep.run().best.metrics == {"acc": 3, "loss": 30}


def test_a_smoothed_score_is_not_won_by_one_lucky_report():
    def train(lucky):
        for value in (9, 9, 9, 0) if lucky else (9, 3, 2, 1):
            js.report(value=value)
        return value

    sweep = js.Sweep(train, {"lucky": [True, False]}, score="last-3").run()
    assert (values(sweep), sweep.best.history[-1]["value"]) == ([6, 2], 1)
    with pytest.raises(js.SweepError, match='"last-5"'):
        js.Sweep(train, {"lucky": [True]}, score="last-0")


def test_patience_ends_a_sweep_until_it_is_raised():
    sweep = js.Sweep(lambda x: abs(x - 1), {"x": list(range(20))}, sampler="grid", patience=2).run(
        js.Local(1)
    )
    assert (sweep.status, len(sweep.trials)) == ("finished", 4)
    sweep.update(patience=5)
    assert len(sweep.run().trials) == 7


def test_a_discarded_trial_counts_for_nothing():
    sweep = js.Sweep(lambda x: x if js.current().number != 1 else -99, {"x": [1, 2, 3]}, name="s").run(
        js.Local(1)
    )
    sweep.best.discard("a leak")
    assert (sweep.best.number, states(sweep)[1], sweep.trials[1].discarded) == (0, "discarded", "a leak")
    assert (sweep.study.best_value, js.compare(sweep).to_dataframe()["mean"][0]) == (1, 1)
    assert values(sweep.run()) == [1, -99, 3, 2]
    assert json.loads(cli("discard", "s", "1", "--undo", "--json").stdout)["best"]["value"] == -99
    with pytest.raises(js.SweepError, match="give a reason"):
        sweep.best.discard("")


@pytest.mark.parametrize("bogus", [0, 2])
def test_a_candidate_goes_on_without_a_discarded_repeat(bogus):
    sweep = js.Sweep(
        lambda x, seed: x + (99 if (x, seed) == (1, bogus) else seed), {"x": [1, 5]}, repeats=3
    ).run()
    sweep.trials[bogus].discard("the node was ill")
    best = sweep.candidates[0]
    assert (best.params, best.n, best.whole, sweep.status) == ({"x": 1}, 2, True, "finished")
    assert best.mean == (1.5 if bogus else 2.5)


def test_a_confirmation_draws_nothing_in_place_of_a_discarded_trial():
    final = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, trials=3).run().confirm(top=2, repeats=1).run()
    final.best.discard("wrong")
    assert len(final.run().trials) == 2


def test_a_trial_is_a_value_that_gives_its_checkpoint():
    pre = js.Sweep(
        lambda x: js.report(value=x, checkpoint={"weights": x}), {"x": [1, 2, 3]}, name="pre"
    ).run()
    worst = pre.trials[2]
    fine = js.Sweep(lambda init, lr: init["weights"] * lr, {"init": worst, "lr": [1, 10]}, name="fine")
    pre.clean(keep_top=1)
    assert [bool(each.checkpoint) for each in pre.trials] == [True, False, True]
    assert (values(fine.run()), fine.best.params["init"]) == ([3, 30], "pre#2")
    assert (fine.inputs, pre.used_by) == ([("pre", 2)], [("fine", 2)])
    assert "Trial 2 is an input of fine" in cli("status", "pre").stdout
    assert fine.best.debug() == 3 and values(fine.confirm(top=1, repeats=1).run()) == [3]
    with warnings.catch_warnings(action="error", category=UserWarning):
        both = js.Sweep(lambda init: init["weights"], each={"init": [pre.best, worst]}, name="both").run()
    assert (values(both), both.group(init=worst).best.number) == ([1, 3], 1)
    with pytest.raises(js.SweepError, match="has no checkpoint"):
        js.Sweep(lambda init: init, {"init": pre.trials[1]})
    with pytest.raises(js.SweepError, match="is an input of"):
        pre.delete()
    for name in ("fine", "fine-confirm", "both", "pre"):
        js.open(name).delete()


def test_a_script_gets_a_copy_of_a_checkpoint_that_it_may_overwrite():
    def pretrain():
        (js.current().dir / "model.txt").write_text("7")
        js.report(value=0, checkpoint=js.current().dir / "model.txt")

    pre = js.Sweep(pretrain).run()
    write(
        "t.py",
        "import sys\nprint('value:', open(sys.argv[1]).read())\nopen(sys.argv[1], 'w').write(sys.argv[2])\n",
    )
    fine = js.Sweep("python t.py ${init} ${n}", {"init": pre.best, "n": [1, 2]}).run(js.Local(1))
    assert (values(fine), pre.best.restore().read_text()) == ([7, 7], "7")
    assert not list(Path(fine.path).glob("checkpoints/*/*"))


def test_results_of_superseded_code_share_no_cell():
    def confirmed(offset):
        sweep = js.Sweep(lambda method, seed=0: offset + seed, {"method": ["ours"]}, name="s").run()
        return sweep.confirm(top=1, repeats=2).run()

    old = confirmed(0)
    with pytest.warns(UserWarning, match="changed code"):
        new = confirmed(5)
    with pytest.raises(js.SweepError, match="'s-confirm' ran code that 's' has since replaced"):
        js.compare(new, old, by="method")
    with pytest.warns(UserWarning, match="may be out of date"):
        js.compare(old)
    js.open("s").keep_results()
    with warnings.catch_warnings(action="error", category=UserWarning):
        js.compare(old, new, by="method")


def test_every_report_is_json_with_numbers_as_numbers():
    write("m.py", "def f(x): return x / 3\n")
    ran = json.loads(cli("run", "m:f", "x=1,2", "--name=s", "--json").stdout)
    short = json.loads(cli("status", "s", "--json", "--summary").stdout)
    assert ran["best"] == short["best"] == json.loads(cli("list", "--json").stdout)[0]["result"]
    assert (short["best"]["value"], short["done"], short["counts"]["complete"]) == (1 / 3, 2, 2)
    assert "versions" not in json.dumps(short)
    assert json.loads(cli("versions", "s", "--json").stdout)[0]["trials"] == [0, 1]
    assert json.loads(cli("enqueue", "s", "x=5", "--json").stdout)["trial"] == 2
    assert json.loads(cli("clean", "s", "--json").stdout)["freed"] == 0
    assert json.loads(cli("rm", "s", "-y", "--json").stdout)["freed"] > 0


METHODS = """
def train(method, lr, seed=0):
    return {table}.get(method, 0) + seed / 1000 - lr
s = js.Sweep(train, {{"lr": [0, 1]}}, each={{"method": list({table})}}, name="s", maximize="value")
s.keep_results()
s.run().confirm(top=1, repeats=2).run()
"""


def test_a_confirmation_runs_an_added_method_with_the_code_that_has_it():
    for table in ({"a": 10}, {"a": 10, "ours": 20}):
        main_program(METHODS.format(table=table))
    assert [round(each.metrics["value"]) for each in js.open("s-confirm").trials] == [10, 10, 20, 20]


def test_a_run_that_uses_a_default_or_lacks_a_parameter_is_in_the_table():
    def train(method, lr=0.5, **more):
        return {"test": lr + len(method)}

    sweep = js.Sweep(train, [{"method": "ok"}, {"method": "b", "lr": [1, 2], "k": 3}]).run()
    rows = js.compare(sweep, by=["method", "lr", "k"]).to_json()
    assert {row["name"]: row["mean"] for row in rows} == {"ok, 0.5, –": 2.5, "b, 1, 3": 2, "b, 2, 3": 3}


def test_a_table_says_which_cells_rest_on_less():
    def train(method, x, seed=0):
        return {"value": 1 / (method != "a" or seed != 2) + x + seed, "hits": 44}

    search = js.Sweep(train, {"x": [1, 2]}, each={"method": ["a", "b"]}, name="s").run()
    final = search.confirm(top=1, repeats=3).run()
    with pytest.warns(UserWarning, match=r"a repeat has failed .*method=a"):
        rows = js.compare(search, final, by="method", metrics=["value", "hits"]).to_json()
    assert [(row["mean"], row["n"]) for row in rows] == [(4, 2), (44, 2), (4, 3), (44, 3)]
    search = js.Sweep(train, {"x": [1, 2, 0]}, each={"method": ["a", "b", "c"]}, name="s").run()
    with pytest.warns(UserWarning) as said:
        js.compare(search, final, by="method")
    assert "favours ['method=c']" in str(said[0].message) and "was not confirmed" in str(said[1].message)
