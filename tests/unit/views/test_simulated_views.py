"""Views of sweeps that were simulated in memory: the summary, tables, advice, plots and the Optuna study."""

import math
from types import SimpleNamespace

import pytest
from rigs.simulation import World

import jupysweep as js
from jupysweep.views import markup
from jupysweep.views.advice import space as space_advice
from jupysweep.views.events import sentence
from jupysweep.views.filters import Filter
from jupysweep.views.plots import PLOTS, PlotData
from jupysweep.views.plots.schedule import _bars
from jupysweep.views.scales import labels
from jupysweep.views.study import to_study
from jupysweep.views.summary import Summary, last_line
from jupysweep.views.tables import Table
from jupysweep.views.terminal import trial_grid

FOLDER = SimpleNamespace(name="s", mirror=None, damage={})


def grid(space, value=lambda params, step: params["x"] / step, **settings):
    return World(space, steps=2, value=value, sampler="grid", **settings)


def summary_of(state, queued=()):
    return Summary(FOLDER, state, list(queued))


def test_a_summary_follows_a_sweep_from_its_definition_to_its_end():
    world = grid({"x": [1, 2, 3]})
    assert summary_of(world.state).line == "idle (not started) · 0 of 3 done"
    queued = [{"state": "pending", "reason": why, "problem": f"Waits: {why}"} for why in ("Priority", "None")]
    waiting = summary_of(world.state, queued)
    assert waiting.line == "running · 0 of 3 done · 2 jobs pending (Priority)"
    assert waiting.problems == ["Waits: Priority"]
    done = summary_of(world.run())
    assert (done.line, done.problems) == ("finished · 3 of 3 done · best value 0.5", [])


def test_a_summary_counts_candidates_and_shows_the_spread():
    state = grid(
        {"x": [1, 2]}, lambda params, step: params["x"] + params["fold"], repeats={"fold": [0, 1]}
    ).run()
    assert summary_of(state).line == "finished · 4 of 4 done · 2 candidates · best value 1.50 ± 0.71"
    trials = to_study(state, "s").trials
    assert [(each.params, each.value) for each in trials] == [({"x": 1}, 1.5), ({"x": 2}, 2.5)]
    assert trials[1].user_attrs["values"] == [2, 3]


def test_a_summary_names_the_last_failure():
    state = grid({"x": [1, 2, 3]}, lambda params, step: math.nan if params["x"] > 1 else 1).run()
    summary = summary_of(state)
    assert summary.progress == "3 of 3 done · 2 failed"
    assert [each.partition(":")[0] for each in summary.problems] == ["Trial 2 failed"]
    assert 'data-act="choose" data-value="2"' in markup.standing(state, summary, is_live=True)
    assert "data-act" not in markup.standing(state, summary)
    assert [each.state.name for each in to_study(state, "s").trials] == ["COMPLETE", "FAIL", "FAIL"]


def test_a_narrow_terminal_drops_parameters_but_never_the_objective():
    state = grid({"x": [2, 1], "kind": ["a", "b"]}).run()
    wide, narrow = (trial_grid(state, summary_of(state), 8, width).columns for width in (80, 5))
    assert [str(each.header) for each in wide] == ["trial", "state", "value", "x", "kind"]
    assert [str(each) for each in narrow[-1].cells] == ["0.5", "0.5", "1", "1"]


@pytest.mark.parametrize(
    ("fails", "region", "kept"),
    [
        (lambda x: x >= 15, "x ≥ 15", list(range(15))),
        (lambda x: x in (0, 1, 2, 3, 4), "x ≤ 4", list(range(5, 20))),
        (lambda x: x % 4 == 1, None, None),
    ],
)
def test_failures_that_gather_are_left_out(fails, region, kept):
    order = sorted(range(20), key=fails)  # A sweep whose first trials all fail is given up.
    state = grid({"x": order}, lambda params, step: math.nan if fails(params["x"]) else 1).run()
    found = list(space_advice.failures(state))
    if region is None:
        assert found == []
        return
    (finding,) = found
    assert finding.text.startswith(
        f"Failures gather where {region}: 5 of the 5 trials there, and 0 of the other 15."
    )
    assert finding.fix == f"Leave out {region}"
    assert list(finding.changes["space"].params["x"].values) == kept


def test_a_filter_chooses_trials_and_narrows_the_space():
    space = {"x": js.uniform(0, 1), "kind": ["a", "b", "c"]}
    state = World(space, steps=1, sampler="random", seed=0, trials=12).run()
    found = Filter("x<0.75 kind!=c complete", Table(state, ()))
    assert found.chosen(state) == {
        t.number for t in state.trials if t.params["x"] < 0.75 and t.params["kind"] != "c"
    }
    params = Filter("x<0.75 kind!=c", Table(state, ())).space(state).params
    assert (params["x"].low, params["x"].high, list(params["kind"].values)) == (0, 0.75, ["a", "b"])


def test_the_curves_set_the_best_trial_apart():
    state = grid({"x": [2, 1, 4]}).run()
    (axes,) = PLOTS["curves"](PlotData(state, {}, None)).axes
    drawn = {
        each.get_label(): [line[:, 1].tolist() for line in each.get_segments()] for each in axes.collections
    }
    assert drawn == {"complete": [[2, 1], [4, 2]], "best: trial 1": [[1, 0.5]]}


def test_a_drag_on_the_parallel_plot_selects_on_the_nearest_axis():
    figure = PLOTS["parallel"](PlotData(grid({"x": [1, 2, 3, 4]}).run(), {}, None))
    (brush,) = figure.marks.brushes.values()
    assert [str(each) for each in brush((0.1, 0.2), (0, 0.5))] == ["x=1,2"]
    assert [str(each) for each in brush((0.9, 1.1), (0.5, 1.1))] == ["value>=1.25"]


def test_attempts_that_overlap_get_lanes_of_their_own():
    def span(number, start, end, devices):
        claim = {"hosts": ["h"], "devices": [devices]}
        trial = SimpleNamespace(number=number, state="complete", attempts=[SimpleNamespace(claim=claim)])
        return trial, claim, start, end

    bars = _bars([span(0, 0, 5, []), span(1, 1, 3, []), span(2, 3, 6, []), span(3, 4, 5, ["0", "1"])])
    assert [(each.trial, *each.lane[1:]) for each in bars] == [
        (0, "", 0),
        (1, "", 1),
        (2, "", 1),
        (3, "0", 0),
        (3, "1", 0),
    ]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"op": "end", "trial": 1, "state": "failed", "error": "No\nmore"}, "Trial 1 failed: No"),
        ({"op": "end", "trial": 1, "state": "pruned", "cause": "pruned"}, "Trial 1 ended: it was pruned"),
        ({"op": "define", "set": {"minimize": [], "seed": 0}}, "Defined."),
        ({"op": "update", "set": {"objective": {}, "allowed": 1, "trials": 2}}, "Changed: the code, trials."),
        ({"op": "redo", "trials": [], "forgotten": ["a.pt"]}, "a.pt, which earlier trials made, is gone."),
        ({"op": "redo", "trials": []}, "Trials run in folders of their own."),
        ({"op": "redo", "trials": [1, 2]}, "2 trials to run again."),
        ({"op": "retry", "trials": [1]}, "1 trial to run again."),
        ({"op": "notify"}, ""),
    ],
)
def test_entries_in_words(entry, words):
    assert sentence(entry) == words


def test_the_last_line_of_a_command_is_what_its_box_says():
    error = "It exited with status 2. Its output ends:\n╭─ Error ─╮\n│ No such │\n│ option  │\n╰─────────╯"
    assert last_line(error) == "It exited with status 2. No such option"


def test_labels_keep_the_part_that_differs():
    assert labels(["encoder.layer.one.dropout", "encoder.layer.two.dropout", "lr"], 10) == [
        "…er.one.d…",
        "…er.two.d…",
        "lr",
    ]
