"""The automatic sampler and pruner, and learning from other sweeps."""

import math
import statistics
import sys

import numpy
import pytest
from support import REPOSITORY, cli, states, write

import jupysweep as js
from jupysweep.search.samplers.cube import Cube
from jupysweep.spec.space import Space

sys.path.append(str(REPOSITORY))
from benchmarks.functions import ALL, MIXED
from benchmarks.replay import Replay

SQUARE = {"x": js.uniform(0, 1), "y": js.uniform(0, 1)}


def bowl(x, y):
    return (x - 0.8) ** 2 + (y - 0.3) ** 2


def searched(function, space, count, **settings):
    sweep = Replay(space, **{"sampler": "auto"} | settings)
    for _ in range(count):
        trial = sweep.begin(sweep.propose())
        value = function(**trial.params)
        sweep.end(trial, "failed" if math.isnan(value) else "complete", value)
    return sweep


def median_best(function, space, count, **settings):
    sweeps = (searched(function, space, count, seed=seed, **settings) for seed in range(5))
    return statistics.median(each.state.results.best.metrics["value"] for each in sweeps)


def test_a_value_comes_back_from_its_place():
    space = Space.of(
        MIXED | {"n": js.integer(1, 900, log=True), "q": js.uniform(0, 1, step=0.25), "fixed": 3}
    )
    cube = Cube(space)
    for place in numpy.random.default_rng(0).random((50, len(cube.axes))):
        point = cube.point(place)
        near = {
            k: pytest.approx(v, rel=1e-4, abs=1e-6) if isinstance(v, float) else v for k, v in point.items()
        }
        assert cube.point(cube.place(point)) == near


def test_a_place_is_snapped_to_the_place_of_its_point():
    inner = {"kind": ["a", "b"], "size": js.choice(1, 2, 3).when(kind="a")}
    for space in (MIXED, {"net": inner, "lr": js.uniform(0, 1).when(**{"net.size": 2})}):
        cube = Cube(Space.of(space))
        places = numpy.random.default_rng(0).random((50, len(cube.axes)))
        expected = numpy.array([cube.place(cube.point(place)) for place in places])
        assert cube.snapped(places) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["Branin", "A mixed, conditional space"])
def test_it_beats_random_search(name):
    space, function, least = ALL[name]
    own, blind = (median_best(function, space, 40, sampler=each) - least for each in ("auto", "random"))
    assert own < blind / 2


def test_it_keeps_away_from_failures_and_repeats_itself_with_a_seed():
    def fragile(x, y):
        return math.nan if x > 0.5 else bowl(x, y)

    first, second = (searched(fragile, SQUARE, 40, seed=1).state.trials for _ in range(2))
    assert [each.params for each in first] == [each.params for each in second]
    assert sum(each.state == "failed" for each in first[20:]) < 10
    assert median_best(fragile, SQUARE, 40) < 0.11


def test_it_begins_with_the_defaults_and_then_the_middle():
    first, second = searched(bowl, SQUARE, 2, defaults=(0.25, 1)).state.trials
    assert (first.params, second.params) == ({"x": 0.25, "y": 1}, {"x": 0.5, "y": 0.5})


def test_a_good_hint_helps_and_a_bad_one_is_soon_dropped():
    alike, opposite = (searched(f, SQUARE, 30, seed=9).results() for f in (bowl, lambda x, y: -bowl(x, y)))
    assert median_best(bowl, SQUARE, 3, earlier=alike) < 0.002
    assert median_best(bowl, SQUARE, 25, earlier=opposite) < 0.002
    assert median_best(bowl, SQUARE, 25, defaults=(0, 1)) < 0.002


def trained(curve, count, **settings):
    """The state after `count` trials have run, one at a time."""
    sweep = Replay({"x": js.uniform(0, 1)}, **settings)
    while len(sweep.state.trials) < count:
        trial = sweep.begin({"x": float(sweep.next()[0])})
        for step in range(1, 21):
            if not sweep.report(trial.number, step, curve(trial.params["x"], step), step == 20, 0):
                break
    return sweep.state


def test_slow_starters_that_win_are_found_and_sound_rungs_still_cut():
    def crossing(x, step):
        return x + 1 if step < 5 else -x

    def best(pruner):
        found = (
            trained(crossing, 80, sampler="random", pruner=pruner, seed=seed).results.best
            for seed in range(5)
        )
        return statistics.median(each.params["x"] for each in found)

    assert best("auto") > 0.75 > best("asha")
    state = trained(lambda x, step: x + 1 / step, 150, sampler="random", pruner="auto", seed=0)
    assert sum(trial.length for trial in state.trials) < 150 * 20 / 3
    assert state.results.best.params["x"] == min(trial.params["x"] for trial in state.trials)


@pytest.mark.parametrize(("score", "favoured"), [("last", 0.75), ("best", 0.25)])
def test_the_sampler_ranks_a_pruned_trial_as_it_would_a_finished_one(score, favoured):
    sweep = Replay({"x": js.uniform(0, 1)}, sampler="auto", score=score, seed=0)
    for n in range(20):
        trial = sweep.begin({"x": (x := n / 19)})
        for step, value in enumerate((abs(x - 0.25), 1 + abs(x - 0.75)), 1):
            sweep.report(trial.number, step, value, False, 0)
        sweep.end(trial, "pruned", value)
    sweep.begin(sweep.propose())  # The middle, which it tries first.
    assert sweep.propose()["x"] == pytest.approx(favoured, abs=0.15)


def test_a_trial_that_passed_a_rung_for_want_of_rivals_ends_when_they_come():
    sweep = Replay({"x": js.uniform(0, 9)}, sampler="random", pruner="auto")
    early, rival = (sweep.begin({"x": x}).number for x in (5, 1))
    assert all(sweep.report(early, step, 5, False, 0) for step in range(1, 11))
    assert all(sweep.report(rival, step, 1, False, 0) for step in range(1, 10))
    assert not sweep.report(early, 11, 5, False, 0)


def test_a_pruned_trial_never_runs_again():
    def train(x):
        for step in range((js.restore() or 0) + 1, 6):
            js.report(value=x + 1 / step, checkpoint=step)

    sweep = js.Sweep(train, {"x": js.uniform(0, 9)}, trials=8, sampler="auto", pruner="auto")
    for x in (1, 2, 9, 8, 7, 6, 5):
        sweep.enqueue({"x": x})
    assert [trial.attempts for trial in sweep.run(js.Local(1)).trials] == [1] * 8
    assert states(sweep)[:2] == ["complete", "pruned"]


def test_a_trial_that_reports_more_often_is_not_judged_by_those_that_have_trained_longer():
    sweep = Replay({"x": js.uniform(0, 9)}, sampler="random", pruner="auto")

    def goes_on(step, value):
        return sweep.report(sweep.begin({"x": 0}).number, step, value, False, 0)

    assert goes_on(8000, 1) and goes_on(500, 4)
    assert not goes_on(500, 5) and not goes_on(8000, 4.5)


def test_a_best_point_on_a_bound_is_the_bound_and_is_tried_once():
    sweeps = [searched(lambda x, y: x - y, SQUARE, 40, seed=seed) for seed in range(3)]
    assert all(len({str(trial.params) for trial in each.state.trials}) == 40 for each in sweeps)
    assert all(each.state.results.best.params == {"x": 0, "y": 1} for each in sweeps)


def test_before_any_result_it_does_not_repeat_a_default_on_a_bound():
    sweep = Replay({"x": js.uniform(0, 1)}, defaults=(1,), sampler="auto", seed=0)
    assert len({sweep.begin(sweep.propose()).params["x"] for _ in range(30)}) == 30


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_a_warm_start_from_a_sweep_that_sought_the_other_way_begins_with_its_worst(sampler):
    js.Sweep(lambda x: x, {"x": [0.1, 0.5, 0.9]}, name="low", minimize="value").run()
    space = {"x": js.uniform(0, 1)}
    sweep = js.Sweep(lambda x: x, space, maximize="value", warm_start="low", sampler=sampler, trials=1)
    assert sweep.run().best.params == {"x": 0.9}


def test_agents_begin_with_the_defaults_and_learn_from_another_space():
    write("model.py", "def train(x=0.25, y=0.5, kind='a'):\n    return (x - 0.8) ** 2 + y + (kind == 'b')")
    cli("run", "model:train", "x=uniform(0,2)", "--name=coarse", "--trials=12", "--sampler=auto", "--seed=0")
    coarse = js.open("coarse")
    assert coarse.trials[0].params == {"x": 0.25}
    space = "x=uniform(0,1)", "y=uniform(0,1)", "kind=a,b"
    cli("create", "model:train", *space, "--name=s", "--trials=10", "--sampler=auto", "--warm-start=coarse")
    best = coarse.best.params["x"]
    coarse.delete()
    for _ in range(2):
        cli("agent", "s", "--slots=1", "--count=5")
    sweep = js.open("s")
    assert states(sweep) == ["complete"] * 10
    assert [trial.params["x"] for trial in sweep.trials[:2]] == [0.25, best]


def test_repeats_where_and_a_finite_space():
    sweep = js.Sweep(
        lambda a, b, seed: a * b + seed, {"a": [1, 2, 3], "b": [1, 2, 3]}, sampler="auto", pruner="auto",
        repeats=2, where="a != b",
    ).run()  # fmt: skip
    assert sorted(each.mean for each in sweep.candidates) == [2.5, 2.5, 3.5, 3.5, 6.5, 6.5]


def test_tpe_stands_in_where_there_is_no_one_objective_or_no_space():
    auto = {"sampler": "auto", "pruner": "auto", "trials": 3}
    both = js.Sweep(
        lambda x=0.5: {"a": x, "b": -x}, {"x": js.uniform(0, 1)}, minimize=["a", "b"], **auto
    ).run()
    asking = js.Sweep(lambda trial: trial.suggest_float("x", 0, 1), **auto).run()
    assert both.trials[0].params == {"x": 0.5} and states(both) == states(asking) == ["complete"] * 3


def test_a_warm_start_that_can_teach_nothing_is_refused():
    with pytest.raises(js.SweepError, match="warm_start: there is no sweep 'earlier'"):
        js.Sweep(bowl, SQUARE, warm_start="earlier")
    earlier = js.Sweep(lambda z: z, {"z": [1]}, name="earlier")
    with pytest.raises(js.SweepError, match="no result"):
        js.Sweep(bowl, SQUARE, warm_start="earlier")
    with pytest.raises(js.SweepError, match="none of this space's"):
        js.Sweep(bowl, SQUARE, warm_start=earlier.run())
    with pytest.raises(js.SweepError, match="learns nothing"):
        js.Sweep(lambda z: z, {"z": [2]}, warm_start=[earlier.path], sampler="grid")


def test_in_a_stall_it_leaves_the_spot_that_it_has_found():
    """Rounded, as an accuracy is, the function has a flat bottom."""
    sweeps = (searched(lambda x, y: round(bowl(x, y), 2), SQUARE, 60, seed=seed) for seed in range(3))
    late = [bowl(**trial.params) for sweep in sweeps for trial in sweep.state.trials[40:]]
    assert sum(each > 0.02 for each in late) > len(late) / 8
