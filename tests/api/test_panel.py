"""The panel and the builder as pages, with no browser: what they render, and what their actions do."""

import html
import os
import re
import signal
import time
from pathlib import Path
from typing import Literal

import pytest
from objectives import wait_for
from support import driver_pid, main_program, states, until, values

import jupysweep as js
from jupysweep.views.panel.sweep_panel import panel_of


def text_of(page):
    for _ in page.update(paced=False):
        pass
    return html.unescape(re.sub("<[^>]+>", " ", page.html()))


def fill(page, label, text):
    (field,) = [each for each in page.fields() if each.label == label]
    page.act("type", [field.id, text])


def marked(page):
    """The labels of the fields that are marked as wrong."""
    return re.findall(r'aria-label="([^"]+)" aria-invalid', page.html())


def test_a_stopped_trial_is_retried_with_the_fixed_function(monkeypatch):
    Path("model.py").write_text("import time\ndef train(x):\n    time.sleep(999 * (x == 2))\n    return x\n")
    monkeypatch.syspath_prepend(os.getcwd())
    sweep = js.Sweep(lambda x: __import__("model").train(x), {"x": [1, 2]}, sampler="grid").start(js.Local(1))
    until(lambda: states(sweep) == ["complete", "running"])
    panel = panel_of(sweep)
    panel.act("stop_trial", "1")
    sweep.wait()
    Path("model.py").write_text("def train(x):\n    return x\n")
    assert "Retry 1 stopped" in text_of(panel)
    panel.act("retry_stopped", "")
    assert (values(sweep.wait(60)), [each.attempts for each in sweep.trials]) == ([1, 2], [1, 2])
    assert not any(each.earlier for each in sweep.trials)


def test_resume_starts_a_paused_sweep_whose_driver_has_gone():
    sweep = js.Sweep(lambda x: wait_for("go") or x, {"x": [1, 2]}).start(js.Local(1))
    until(lambda: states(sweep) == ["running"])
    sweep.pause()
    os.kill(driver_pid(sweep), signal.SIGTERM)
    until(lambda: not sweep.view.summary().live)
    panel = panel_of(js.open(sweep.path))
    assert "Resume" in text_of(panel)
    Path("go").touch()
    panel.act("resume", "")
    assert states(sweep.wait()) == ["complete"] * 2


def test_events_give_the_limit_that_changed():
    sweep = js.Sweep(lambda x: x, {"x": js.uniform(0, 1)}, trials=12)
    panel = panel_of(sweep)
    panel.act("tab", "steer")
    text_of(panel)
    fill(panel, "Trials in all", "1,040")
    panel.act("set_limits", "")
    panel.act("tab", "events")
    assert re.findall(r"Changed.*?\.", text_of(panel)) == ["Changed trials: 12 to 1040."]


def test_a_panel_whose_folder_is_gone_claims_no_state():
    sweep = js.Sweep(lambda x: x, {"x": [1]}).run()
    panel = panel_of(sweep)
    assert "finished" in text_of(panel)
    sweep.delete()
    time.sleep(0.1)
    assert "cannot follow the sweep" in text_of(panel) and "finished" not in text_of(panel)


def model(lr=0.01, dropout=0.1, optimizer="adam", seed=0):
    return {"val_loss": lr + dropout + seed + len(optimizer), "acc": 0.5}


@pytest.mark.parametrize(
    ("label", "typed", "words"),
    [
        ("Metric", "loss", "The function names no metric 'loss'. Did you mean 'val_loss'?"),
        ("Trials", "many", "“Trials” must be a whole number"),
        ("Trials", "0,5", "Write decimals with a point, as in 0.5"),
        ("Time limit", "30", "“Time limit” needs a unit, as in 30s, 30m or 30h"),
        ("Time limit", "1:30", "“Time limit” could be 1h30m or 1m30s"),
        ("Time limit", "soon", "“Time limit” must be a positive duration"),
        ("Repeats", "0", "“Repeats” must be at least 1"),
        ("Only where", "lr >", "“Only where” is an expression"),
        ("Learn from", "nothing", "“Learn from” there is no sweep"),
        ("GPU-hours", "-1", "“GPU-hours” is a number of hours above 0"),
        ("Memory", "16", "“Memory” must be a size with its unit"),
        ("Sweep's name", "a/b", "name"),
        ("Slots", "0", "“Slots” must be at least 1"),
        ("Sampler", "grid", "A grid cannot cover 'lr'"),
    ],
)
def test_an_error_stands_beside_its_own_field(label, typed, words):
    builder = js.Builder(model)
    fill(builder, label, typed)
    assert (marked(builder), builder.code) == ([html.escape(label)], "")
    beside = builder.html().partition("aria-invalid")[2].partition('class="js-setting"')[0]
    assert words in html.unescape(beside)


def test_two_mistakes_are_both_marked():
    builder = js.Builder(model)
    fill(builder, "Trials", "x"), fill(builder, "Memory", "y")
    assert marked(builder) == ["Trials", "Memory"]


def test_the_builder_reads_what_people_type_and_asks_where_it_is_unclear():
    builder = js.Builder(model)
    fill(builder, "dropout: kind", "choice"), fill(builder, "dropout: values", "0,5")
    assert "0,5 could be one value or two. Write 0.5, or 0, 5." in text_of(builder)
    assert "dropout: values" in marked(builder)
    for typed, code in {
        "0, 5": "0, 5",
        "1,000": "1000",
        "500, 1,000": "500, 1000",
        "128,256": "128, 256",
    }.items():
        fill(builder, "dropout: values", typed)
        assert f"js.choice({code})" in builder.code
    fill(builder, "optimizer: kind", "choice"), fill(builder, "optimizer: values", "adam, sgd")
    builder.act("condition", next(each.id for each in builder.fields() if each.label == "lr: name"))
    fill(builder, "lr: condition", "optimizer==sgd"), fill(builder, "Trials", "1,000")
    assert '.when(optimizer="sgd")' in builder.code and "trials=1000" in builder.code
    fill(builder, "Only where", "optimizer==sgd"), fill(builder, "Trials", "3"), fill(builder, "Repeats", "2")
    assert "set by Repeats" in text_of(builder)
    builder.act("start", "")
    params = [each.params for each in builder.sweep.wait().trials]
    assert {(each["optimizer"], each["seed"]) for each in params} == {("sgd", 0), ("sgd", 1)}


def test_the_builder_offers_the_other_goal_and_the_sweeps_to_learn_from():
    js.Sweep(model, name="earlier", minimize="val_loss")
    builder = js.Builder(model)
    assert '<option value="earlier">' in builder.html() and "instead" not in text_of(builder)
    fill(builder, "Metric", "acc")
    assert "Maximize acc instead" in text_of(builder) and 'minimize="acc"' in builder.code
    builder.act("direction", "maximize")
    assert "instead" not in text_of(builder) and 'maximize="acc"' in builder.code


def test_long_names_that_differ_at_the_end_are_told_apart():
    stem = "validation/" * 8
    sweep = js.Sweep(lambda: {f"{stem}a": 1, f"{stem}b": 2}, minimize=f"{stem}a", trials=1).run()
    panel = panel_of(sweep)
    assert len(set(next(iter(panel.fields())).options.values())) == 2
    assert len({line.partition(" =")[0] for line in panel.tips({})[0][1].splitlines()[1:]}) == 2


def test_filters_and_exact_parameters_are_read_as_people_type_them():
    space = {"n": [500, 1500, 2500], "opt": ["adam", "sgd"]}
    panel = panel_of(sweep := js.Sweep(lambda n, opt: n, space, sampler="grid").run())
    for typed, words in {
        "n>1,000 and opt=sgd": "1–2 of 2",
        "500<n<=1500": "1–2 of 2",
        "time<1h": "1–6 of 6",
        "opt=adam or opt=sgd": "write name=a,b",
        "opt=adma": "No trial passes the filter. Did you mean 'adam'?",
    }.items():
        fill(panel, "Filter the trials", typed)
        assert words in text_of(panel), typed
    assert "No trial passes the filter." in next(iter(panel.pictures())).content["html"]
    fill(panel, "Filter the trials", "n<2000")
    panel.act("search_here", "")
    assert "New trials draw from n: choice(500, 1500)." in text_of(panel)
    for typed in ("n=1,000 opt=sdg", "{'n': 500, 'opt': 'sdg'}"):
        fill(panel, "Exact parameters to try", typed)
        panel.act("enqueue", "")
        assert "opt='sdg' is outside choice(" in text_of(panel)
    assert [each.params["n"] for each in sweep.wait().trials[6:]] == [1000, 500]


def test_the_builder_refuses_values_that_the_function_cannot_take_and_keeps_the_name():
    def typed(width=64, optimizer: Literal["adam", "sgd"] = "adam"):
        return width

    builder = js.Builder(typed)
    fill(builder, "Sweep's name", "mine")
    fill(builder, "width: values", "64, l28"), fill(builder, "optimizer: values", "adam, sdg")
    assert marked(builder) == ["width: values", "optimizer: values"]
    fill(builder, "width: values", "64, 'auto'"), fill(builder, "optimizer: values", "sgd")
    (
        fill(builder, "width: kind", "range"),
        fill(builder, "width: lowest", "1"),
        fill(builder, "width: highest", "x"),
    )
    assert "width: highest" in marked(builder) and "width: lowest" not in marked(builder)
    fill(builder, "width: kind", "choice")
    assert 'name="mine"' in js.Builder(typed).code


def test_starting_after_the_function_was_redefined_says_that_the_old_one_runs():
    said = main_program("""
        def train(x): return x
        sweep = js.Sweep(train, {"x": [1]})
        def train(x): return 2 * x
        print(sweep.run().best.metrics)
    """)
    assert "without your edit to train()" in said and "{'value': 1}" in said
