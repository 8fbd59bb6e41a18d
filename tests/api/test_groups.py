"""A paper's grid of experiments: `each`, from its groups' searches to the table and the figures."""

import json
import math
import random
import warnings
from collections import Counter
from pathlib import Path

import optuna
import pytest
import scipy.stats
from rigs.simulation import World
from support import cli, states, write

import jupysweep as js
from jupysweep.record.state import budget
from jupysweep.views.panel.sweep_panel import panel_of

EACH = {"method": ["ours", "base"], "dataset": ["wine", "iris"]}
OPTIMA = {"wine": 0.2, "iris": 0.8}
SPACE = {"x": js.uniform(0, 1)}


def train(method, dataset, x=0.5, rank=0, seed=0):
    luck = random.Random(seed).gauss(0, 0.01)
    top = {"ours": 0.9, "base": 0.7, "new": 0.8}[method] - 0.3 * (dataset == "iris")
    top -= (x - OPTIMA[dataset]) ** 2 / 10
    for epoch in (1, 2, 3):
        js.report(val_acc=top + luck - 0.1 * (3 - epoch), checkpoint=epoch)
    return {"test_acc": top + luck / 2, "seconds": 100 * len(method)}


def distance(params, step):
    """Each dataset has its own optimum, and its own scale."""
    return (params["x"] - OPTIMA[params["dataset"]]) ** 2 + 100 * (params["dataset"] == "iris") + 1 / step


def simulated(each=EACH, space=SPACE, value=distance, slots=2, **settings):
    return World(space, each=each, value=value, minimize="value", seed=0, **settings).run(slots)


def sizes(state):
    return [len(group.trials) for group in state.groups]


@pytest.fixture
def search():
    return js.Sweep(
        train, SPACE, each=EACH, name="s", maximize="val_acc", trials=3, sampler="qmc", seed=0
    ).run()


@pytest.mark.parametrize("sampler", ["tpe", "auto", "random", "qmc", "cmaes", "nsga"])
@pytest.mark.parametrize("pruner", [None, "auto", "asha", "hyperband", "median"])
def test_a_group_is_the_search_that_it_would_be_alone(sampler, pruner):
    def outcome(trials):
        return [(trial.params["x"], trial.state, trial.length) for trial in trials]

    sampler = optuna.samplers.NSGAIISampler(seed=0) if sampler == "nsga" else sampler
    settings = {"sampler": sampler, "pruner": pruner, "trials": 13, "steps": 4, "slots": 1}
    grouped = simulated({"dataset": ["wine", "iris"]}, **settings)
    assert [trial.params["dataset"] for trial in grouped.trials] == ["wine", "iris"] * 13
    alone = simulated(None, {"dataset": "iris"} | SPACE, **settings)
    assert outcome(grouped.groups[1].trials) == outcome(alone.trials)
    assert grouped.groups[1].results.best.params == alone.results.best.params


def test_groups_advance_evenly_with_repeats_and_a_pruner():
    state = simulated(trials=6, repeats=2, pruner="asha", slots=3)
    assert sizes(state) == [12] * 4 and budget.planned(state) == 48
    for count in range(4, 24, 4):
        firsts = [trial.group for trial in state.trials if trial.first is trial][:count]
        assert set(Counter(firsts).values()) == {count // 4}


def test_each_group_has_its_own_population():
    state = simulated({"dataset": ["wine", "iris"]}, sampler=js.PBT(3, 1, 3), steps=3)
    assert sizes(state) == [9, 9]
    assert all(
        state.trials[t.lineage["parent"]].group == t.group for t in state.trials if t.lineage["parent"]
    )


def test_a_condition_names_a_group_and_one_with_nothing_to_tune_runs_once():
    space = {"x": js.uniform(0, 1).when(method="ours"), "k": js.integer(1, 3).when(method="base")}
    for sampler in ("tpe", "auto", "cmaes"):
        state = simulated(
            {"method": ["ours", "base", "mean"]}, space, lambda *_: 1, trials=5, sampler=sampler
        )
        assert sizes(state) == [5, 3, 1]
        assert [set(group.trials.at(0).params) for group in state.groups] == [
            {"method", "x"},
            {"method", "k"},
            {"method"},
        ]


def test_a_target_and_patience_end_each_group_by_itself():
    assert sizes(simulated({"dataset": ["wine", "iris"]}, trials=6, target=5, slots=1)) == [1, 6]
    scores = {"wine": [5, 4, 6, 6, 3, 6, 6, 6, 1], "iris": [1, 2, 2, 2, 0, 0, 0, 0, 0]}
    space = {"x": list(range(9))}
    state = simulated(
        {"dataset": list(scores)},
        space,
        lambda p, _: scores[p["dataset"]][p["x"]],
        1,
        sampler="grid",
        patience=3,
    )
    assert sizes(state) == [8, 4] and state.run.outcome == "finished"


def test_where_counts_each_groups_points():
    space = {"x": [1, 2, 3, 4]}
    state = simulated({"n": [2, 3]}, space, lambda *_: 1, where="x <= n", sampler="grid")
    assert (sizes(state), budget.planned(state)) == ([2, 3], 5)


def test_shards_share_every_group():
    world = World({"x": [1, 2, 3]}, each={"n": [1, 2]}, sampler="grid")
    assert sizes(world.run(agent=True, shard=(0, 2))) == [2, 2]
    assert sizes(world.run(agent=True, shard=(1, 2))) == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"each": ["ours"]}, "each takes a dict of lists"),
        ({"each": {"method": []}}, "at least one value"),
        ({"each": {"x": js.uniform(0, 1)}}, "is a range"),
        ({"each": {"x": [1]}}, "both in the space and in each"),
        ({"each": {"methd": ["a"], "dataset": "wine"}}, "Did you mean 'method'"),
        ({"each": [{"method": "ours", "dataset": "wine"}, {"method": "base"}]}, "the same names"),
        ({"each": {"method": list(range(40)), "dataset": list(range(40))}}, "more than 1,000"),
        ({"each": EACH | {"seed": [1, 2]}, "repeats": 2}, "both in each and among the repeats"),
        ({"each": EACH, "where": "method == ours"}, "in the group {'method': 'base'"),
        ({"each": EACH, "patience": 3, "minimize": "seconds"}, "patience needs one objective"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(arguments, words):
    with pytest.raises(js.SweepError) as raised:
        js.Sweep(train, SPACE, **{"maximize": "val_acc"} | arguments)
    assert words in str(raised.value) and not Path("sweeps").exists()


def test_from_one_sweep_to_the_table_and_the_figures(search):
    assert [(each.params, len(each.trials)) for each in search.groups][1] == (
        {"method": "ours", "dataset": "iris"},
        3,
    )
    with pytest.raises(js.SweepError, match=r"sweep.group\(method='ours', dataset='wine'\).best"):
        _ = search.best
    with pytest.raises(js.SweepError, match="2 groups have"):
        search.group(method="base")
    group = search.group(method="base", dataset="iris")
    assert (
        group.best
        == max(group.trials, key=lambda each: each.metrics["val_acc"])
        == group.candidates[0].trials[0]
    )

    final = search.confirm(top=1, repeats=3).run()
    assert [each.best.params["x"] for each in final.groups] == [
        each.best.params["x"] for each in search.groups
    ]
    table = js.compare(final, rows="method", columns="dataset", metrics=["test_acc"])
    head, _, ours, base = (line.strip("| ").split(" | ") for line in table.to_markdown().splitlines())
    assert head == ["method", "wine", "iris", "n"]
    assert [cell.startswith("**") for cell in ours + base] == [False, True, True, False] + [False] * 4
    assert table.to_latex().count(r"\mathbf") == 2
    frame = table.to_dataframe().set_index(["method", "dataset"])
    runs = final.group(method="base", dataset="iris").trials
    assert frame["mean"]["base", "iris"] == pytest.approx(sum(each.metrics["test_acc"] for each in runs) / 3)
    assert frame["pairs"]["base", "iris"] == 3
    with pytest.raises(js.SweepError, match='columns="dataset"'):
        js.compare(final, by="method")
    with pytest.warns(UserWarning, match="whether a higher or a lower 'seconds' is better"):
        assert (
            "**" not in js.compare(final, rows="method", columns="dataset", metrics="seconds").to_markdown()
        )
    assert (
        "**" in js.compare(final, rows="dataset", columns="method", metrics={"seconds": "min"}).to_markdown()
    )
    assert (
        len(js.compare(final).to_dataframe())
        == len(js.compare(final, by=["dataset", "method"]).to_dataframe())
        == 4
    )

    figure = final.plot("curves", by="method")
    assert [axes.get_title() for axes in figure.axes] == ["wine", "iris"]
    last = [each.history[-1]["val_acc"] for each in runs]
    assert figure.axes[1].lines[1].get_ydata()[-1] == pytest.approx(sum(last) / 3)
    band = figure.axes[1].collections[1].get_paths()[0].vertices
    interval = scipy.stats.ttest_1samp(last, 0).confidence_interval()
    assert (min(band[band[:, 0] == 3, 1]), max(band[band[:, 0] == 3, 1])) == pytest.approx(interval)
    figure.savefig("curves.pdf")
    assert b"/Type3" not in Path("curves.pdf").read_bytes()
    effect = search.plot("effect", x="x", by="method")
    assert sorted(effect.axes[1].lines[1].get_ydata()) == sorted(
        each.metrics["val_acc"] for each in group.trials
    )
    for kind in ("history", "curves", "parallel", "slices", "timeline"):
        assert search.plot(kind).axes and group.plot(kind).axes
    legend = search.plot("history", by="dataset").legends[0]
    assert [each.get_text().strip() for each in legend.get_texts()] == ["wine", "iris"]
    assert len(table.plot().axes) == 2
    history = final.to_dataframe(history=True)
    assert (len(history), history.groupby(["method", "dataset", "seed"]).step.max().unique().tolist()) == (
        36,
        [3],
    )


def test_a_value_added_later_runs_only_the_new_groups(search):
    final = search.confirm(top=1, repeats=2).run()
    space = SPACE | {"rank": js.constant(4).when(method="new")}
    settings = {
        "name": "s",
        "maximize": "val_acc",
        "trials": 3,
        "sampler": "qmc",
        "seed": 0,
        "on_edit": "ask",
    }
    with warnings.catch_warnings(action="error", category=UserWarning):
        more = js.Sweep(train, space, each=EACH | {"method": ["ours", "base", "new"]}, **settings).run()
    assert [each.params["method"] for each in more.trials[12:]] == ["new"] * 6
    again = more.confirm(top=1, repeats=3)
    assert (again.path, states(again).count("complete")) == (final.path, 8)
    assert [each.attempts for each in again.run().trials] == [1] * 18
    assert js.compare(again).to_dataframe()["n"].tolist() == [3] * 6

    with pytest.warns(UserWarning, match="in none of the groups"):
        fewer = js.Sweep(train, SPACE, each=EACH | {"dataset": ["wine"]}, **settings)
    assert (fewer.run().status, len(fewer.trials), len(js.compare(fewer).to_dataframe())) == (
        "finished",
        18,
        2,
    )


def test_refine_ablate_rerun_enqueue_and_clean_work_on_each_group(search):
    fine = search.refine(top=1, trials=2).run()
    for coarse, own in zip(search.groups, fine.groups, strict=True):
        assert [abs(each.params["x"] - coarse.best.params["x"]) <= 0.1 for each in own.trials] == [True] * 2
    ablation = search.ablate(rank=7).run()
    table = js.compare(ablation, rows=["method", "change"], columns="dataset").to_dataframe()
    assert (len(ablation.trials), set(table["change"])) == (8, {"best", "rank=7"})
    best = search.groups[3].best
    assert best.rerun().run().best.metrics == best.metrics
    search.clean(keep_top=1)
    assert [each for each in search.trials if each.checkpoint] == sorted(
        (g.best for g in search.groups), key=lambda t: t.number
    )
    search.enqueue({"dataset": "iris", "x": 0.8})
    assert [(t.params["method"], t.state) for t in search.run().trials[12:]] == [
        ("ours", "complete"),
        ("base", "complete"),
    ]
    search.update(space={"x": js.uniform(0, 0.01)}, trials=5)
    assert [len(each.trials) for each in search.run().groups] == [5] * 4
    assert max(each.params["x"] for each in search.trials[14:]) <= 0.01


def test_a_group_that_keeps_failing_is_given_up_and_named():
    sweep = js.Sweep(lambda n, x: x / n, SPACE, each={"n": [1, 0]}, trials=9).run(js.Local(1))
    assert [len(each.trials) for each in sweep.groups] == [9, 5]
    assert any(
        "In the group n=0: 5 trials failed" in each and "ZeroDivisionError" in each for each in sweep.problems
    )


def test_an_optuna_objective_has_a_study_for_each_group():
    def objective(trial, dataset):
        seen = {each.params["dataset"] for each in trial.study.trials}
        if dataset == "wine":
            trial.study.stop()
        return {"value": trial.suggest_float("x", 0, 1), "seen": len(seen)}

    sweep = js.Sweep(objective, each={"dataset": ["wine", "iris"]}, trials=3).run(js.Local(1))
    assert [len(each.trials) for each in sweep.groups] == [1, 3]
    assert {each.metrics["seen"] for each in sweep.trials} == {1}


def test_paired_values_may_be_objects():
    each = [{"model": lambda x: x, "size": 1}, {"model": lambda x: -x, "size": [2, 3]}]
    sweep = js.Sweep(lambda model, size: {"y": model(size)}, each=each).run()
    assert [trial.metrics["y"] for trial in sweep.trials] == [1, -2, -3]
    assert js.compare(sweep).to_dataframe()["mean"].tolist() == [1, -2, -3]


def test_the_command_line_and_an_agent():
    write("train.py", "import sys\nprint('loss:', len(' '.join(sys.argv)))\n")
    line = (
        "train.py",
        "k=choice(1,22).when(method=b)",
        "--each",
        "method=a,b",
        "--each=dataset=x,yy",
        "--minimize=loss",
    )
    assert len(cli("sample", *line).stdout.splitlines()) == 6
    cli("create", *line, "--name=s")
    summary = json.loads(cli("agent", "s", "--json").stdout)
    assert (summary["ran"], [each["counts"]["complete"] for each in summary["groups"]]) == (6, [1, 1, 2, 2])
    assert "best loss" in cli("status", "s", "--summary").stdout
    rows = json.loads(cli("compare", "s", "--rows=method", "--columns=dataset", "--json").stdout)
    assert [each["mean"] for each in rows] == [each["best"]["value"] for each in summary["groups"]]
    assert "own best" in cli("logs", "s", "best", status=2).stderr


def test_the_panels_grid_narrows_every_tab_and_leads_to_the_table(search):
    def shown(panel):
        for _ in panel.update(paced=False):
            pass
        return panel.html()

    panel = panel_of(search)
    assert shown(panel).count('class="js-group"') == 4
    panel.act("group", search.groups[2].view._group)
    assert "1–3 of 3" in shown(panel) and "only method=base, dataset=wine" in shown(panel)
    marks = next(iter(panel.pictures())).content["marks"]
    assert len(marks) == 3 * 6 * 4
    panel.act("confirm", "1")
    (below,) = panel.below
    below.sweep.run()
    assert "Show the table" in shown(below)
    below.act("tab", "table")
    assert r"\mathbf" in shown(below) and "rows=&#x27;method&#x27;, columns=[&#x27;dataset&#x27;]" in shown(
        below
    )


def test_the_builder_marks_a_row_as_each():
    builder = js.Builder(train)
    for label, text in {
        "method: kind": "each",
        "method: values": "ours, base",
        "dataset: kind": "fixed",
        "dataset: values": "wine",
        "Trials": "2",
    }.items():
        builder.act("type", [next(each.id for each in builder.fields() if each.label == label), text])
    assert 'each={"method": ["ours", "base"]}' in builder.code and 'js.choice("ours"' not in builder.code
    builder.act("start", "")
    assert [len(each.trials) for each in builder.sweep.wait().groups] == [2, 2]
    assert not math.isnan(builder.sweep.groups[0].best.metrics["val_acc"])
