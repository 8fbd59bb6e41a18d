"""Views of sweeps that were simulated in memory: the summary, tables, advice, plots and the Optuna study."""

import math
from types import SimpleNamespace

import pytest
from rigs.simulation import World

import jupysweep as js
from jupysweep.spec.space import Space
from jupysweep.views import markup
from jupysweep.views.advice import space as space_advice
from jupysweep.views.canvas import png
from jupysweep.views.events import sentence
from jupysweep.views.filters import Filter
from jupysweep.views.plots import PLOTS, PlotData
from jupysweep.views.plots.schedule import _bars
from jupysweep.views.scales import Scale, labels
from jupysweep.views.study import to_study
from jupysweep.views.summary import Summary, last_line
from jupysweep.views.tables import Table
from jupysweep.views.terminal import trial_grid
from jupysweep.views.time_left import time_left_s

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
        f"Trials fail most often where {region}: 5 of the 5 trials there, and 0 of the other 15."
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


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("depth<4", {"depth": "integer(1, 3)"}),
        ("depth>2 depth!=4", {"depth": "choice(3, 5, 6)"}),
        ("big>500000", {"big": "integer(500001, 1000000)"}),
        ("x>=0.1 x<=0.9 value<=9", {"x": "uniform(0.1, 0.9)"}),
    ],
)
def test_a_filter_narrows_only_what_it_names(text, changed):
    space = {
        "x": js.uniform(0, 1),
        "depth": js.integer(1, 6),
        "big": js.integer(1, 10**6),
        "kind": ["a", "b"],
    }
    state = World(space, steps=1, value=lambda *_: 1, sampler="random", seed=0, trials=30).run()
    before, after = state.definition.space.params, Filter(text, Table(state, ())).space(state).params
    assert {name: repr(param) for name, param in after.items() if param != before[name]} == changed


def test_a_filter_brings_back_no_choice_that_was_removed():
    state = grid({"x": [1, 2, 3]}).run()
    state.apply({"op": "update", "set": {"space": Space.of({"x": [2, 3]}).to_json()}})
    assert Filter("value<9", Table(state, ())).space(state).params["x"].values == [2, 3]
    with pytest.raises(js.SweepError, match="none of that passes"):
        Filter("x=1", Table(state, ())).space(state)


def test_a_drag_on_any_row_of_parameters_selects_that_parameter():
    space = {f"p{n}": js.uniform(0, 1) for n in range(12)}
    state = World(space, steps=1, value=lambda params, _: params["p0"], sampler="random", trials=9).run()
    figure = PLOTS["slices"](PlotData(state, {}, None))
    png(figure)
    for name, axes in zip(space, figure.axes, strict=True):
        at = axes.get_position()
        for low, high in ((0.02, 0.2), (0.8, 0.98)):
            box = (
                at.x0 + at.width / 3,
                1 - at.y0 - high * at.height,
                at.x1 - at.width / 3,
                1 - at.y0 - low * at.height,
            )
            assert figure.marks.selected(box, [])[0].column == name


def test_a_drag_past_the_edge_keeps_the_digits_that_matter():
    found = [0.99971, 0.99976, 0.99978, 0.99981, 0.99984, 0.99989]
    (clause,) = Scale(found).selected("acc", 0.999755, 1.5)
    assert list(filter(clause.holds, found)) == found[1:]
    assert len({words for _, words in Scale(found).marks()}) == 3


def timed(*trials):
    """A state whose trials have these attempts. Each is its seconds and reports; None for seconds means running."""
    state = grid({"x": list(range(9))}).state
    state.apply({"op": "join", "driver": "d", "kind": "dask", "starts": True})
    for number, attempts in enumerate(trials):
        kept = 0
        for attempt, (seconds, reports) in enumerate(attempts):
            about = {"trial": number, "attempt": attempt}
            claim = {
                "op": "claim",
                "driver": "d",
                "time": 0,
                "code": state.definition.objective.version,
                "kept": kept,
            }
            state.apply(claim | about | {"hosts": ["h"], "devices": [[]], "gpus": 0, "cpus": 1})
            for kept in range(kept + 1, kept + reports + 1):  # noqa: B020
                state.apply_fact("d", {"op": "report", "row": {"step": kept, "value": 1}} | about)
            if seconds:
                how = ("complete", "complete") if attempt == len(attempts) - 1 else ("waiting", "walltime")
                state.apply({"op": "end", "time": seconds, "state": how[0], "cause": how[1]} | about)
    return state


def test_the_time_left_goes_by_all_attempts_and_the_steps_so_far():
    whole = [(60, 5), (50, 4), (10, 1)]
    state = timed(whole, whole, [(60, 5), (None, 1)])
    assert time_left_s(state, total=3, at_once=1, now=12) == pytest.approx(48)
    assert time_left_s(state, total=4, at_once=1, now=12) == pytest.approx(168)


@pytest.mark.parametrize("reports", [0, 4])
def test_a_trial_that_hangs_leaves_no_estimate(reports):
    state = timed([(2, reports)], [(2, reports)], [(None, reports // 2)])
    assert time_left_s(state, total=3, at_once=1, now=1) == pytest.approx(1)
    assert time_left_s(state, total=3, at_once=1, now=120) is None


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
        (
            {
                "op": "end",
                "trial": 1,
                "state": "waiting",
                "cause": "preempted",
                "words": "job 5 was requeued",
            },
            "Trial 1 was interrupted, and will resume: it was preempted (job 5 was requeued)",
        ),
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
