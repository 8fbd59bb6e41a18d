"""Candidates with repeats, and points that a condition refuses."""

import collections
import json
import math
import random
import time

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from objectives import where
from rigs.simulation import Driver, World
from scipy import stats
from support import cli, most_at_once, running, states, write

import jupysweep as js
from jupysweep.driver.machine import events as ev
from jupysweep.record.state import budget, candidates
from jupysweep.search.storage import FoldStorage

SPACE = {"x": js.uniform(0, 1)}


def noisy(params, step):
    return params["x"] + random.Random(str(params)).random() / 10


def test_candidates_rank_by_their_means_and_a_failed_one_last():
    def train(x, seed, fold):
        assert (x, seed, fold) != (0, 1, "b")
        return x + [0, 1, 2, 9][2 * seed + (fold == "b")] * (x != 2) + 1.5 * (x == 2)

    sweep = js.Sweep(train, {"x": [0, 1, 2]}, name="s", repeats={"seed": range(2), "fold": ["a", "b"]}).run()
    assert [(each.params, each.mean, each.whole) for each in sweep.candidates] == [
        ({"x": 2}, 3.5, True),
        ({"x": 1}, 4, True),
        ({"x": 0}, 1, False),
    ]
    second = sweep.candidates[1]
    assert second.interval == pytest.approx(stats.t.interval(0.95, 3, 4, stats.sem([1, 2, 3, 10])))
    assert second.std == pytest.approx(stats.tstd([1, 2, 3, 10]))
    assert (sweep.best.params["x"], sweep.study.best_value, len(sweep.study.trials)) == (2, 3.5, 3)
    assert sweep.to_dataframe().groupby("candidate").size().tolist() == [4] * 3
    assert "4.0 ± 4.1" in cli("status", "s").stdout
    assert json.loads(cli("status", "s", "--json").stdout)["candidates"][0]["mean"] == 3.5


@pytest.mark.parametrize(
    "sampler",
    [
        "tpe",
        pytest.param("gp", marks=pytest.mark.torch),
        "random",
        "qmc",
        "grid",
        "cmaes",
        optuna.samplers.NSGAIISampler(),
    ],
)
def test_every_sampler_counts_candidates(sampler, monkeypatch):
    space = {"x": js.uniform(0, 1, 0.05), "y": js.uniform(0, 1, 0.5)}
    world = World(space, steps=1, value=noisy, sampler=sampler, repeats=3, trials=12)
    state = world.run(slots=2)
    points = collections.Counter(json.dumps(trial.given) for trial in state.trials)
    assert (list(points.values()), state.trials.counts["complete"], budget.planned(state)) == (
        [3] * 12,
        36,
        36,
    )


@settings(max_examples=25)
@given(st.randoms(use_true_random=False), st.sampled_from([None, "asha"]))
def test_no_race_or_crash_splits_a_candidate(rng, pruner):
    world = World(SPACE, steps=3, value=noisy, sampler="random", repeats=3, trials=5, pruner=pruner, seed=0)
    drivers = [Driver(world, 2) for _ in range(3)]
    for _ in range(150):
        driver = rng.choice(drivers)
        driver.offer(), driver.step()
        [driver.advance(name, saves=True) for name in list(driver.runners) if rng.random() < 0.5]
        assert len(world.state.trials) % 3 == 0
    last = Driver(world, 2)
    last.inbox += [ev.DriverDied(each.name) for each in drivers]
    while not last.left:
        last.go_on()
    state = world.state
    assert len(state.trials) == 15
    for first in state.trials[::3]:
        assert [(trial.given, trial.repeat["seed"]) for trial in first.repeats] == [
            (first.given, n) for n in range(3)
        ]
        assert len({trial.state for trial in first.repeats}) == 1
        others = [trial.attempts[0].began for trial in first.repeats[1:] if trial.attempts]
        assert not pruner or all(
            first.state == "complete" and began > first.attempts[-1].ended for began in others
        )


def test_the_sampler_and_the_target_go_by_a_whole_candidates_mean():
    def score(params, step):
        return [[0, 9, 9], [1, 1, 1], [0, 0, 0]][params["x"]][params["seed"]]

    state = World({"x": range(3)}, steps=1, value=score, sampler="grid", repeats=3, target=2).run()
    assert (len(state.trials), candidates.mean(state, state.results.best)) == (6, 1)
    mirror = FoldStorage(state, [], is_tpe=True)
    mirror.sync()
    assert [trial.value for trial in mirror.trials if trial.values] == [6, 1]


def test_a_candidates_repeats_run_side_by_side():
    def train(x, seed):
        return where(x, together=3)

    assert most_at_once(js.Sweep(train, SPACE, trials=1, repeats=3).run(js.Local(slots=3)).trials) == 3


@pytest.mark.slow
def test_repeats_share_an_optuna_objectives_suggestions_between_agents():
    def objective(trial, fold):
        return trial.suggest_float("x", 0, 1) + fold

    sweep = js.Sweep(objective, name="s", trials=6, repeats={"fold": range(3)})
    with running("jupysweep", "agent", "s") as other:
        cli("agent", "s"), other.wait()
    assert [each.mean for each in sweep.candidates] == [
        pytest.approx(each.params["x"] + 1) for each in sweep.candidates
    ]
    assert [len({trial.params["x"] for trial in each.trials}) for each in sweep.candidates] == [1] * 6


@pytest.mark.slow
def test_a_scripts_shards_merge_with_their_candidates_and_best_checkpoints():
    program = """
        import sys, jupysweep as js
        given = {word[2:].split("=")[0]: int(word.split("=")[1]) for word in sys.argv[1:]}
        for loss in (1, 0, 1):
            js.report(value=loss + given["x"] + given["seed"], checkpoint=loss)
    """
    write("train.py", program)
    options = ["--name=s", "--sampler=grid", "--repeats=2", "--score=best", "--where=x != 2"]
    for index in (0, 1):
        cli("create", "train.py", "x=1,2,3,4", *options, f"--root=disk{index}")
        cli("agent", f"disk{index}/s", f"--shard={index}/2")
    cli("merge", "disk0/s", "disk1/s")
    sweep = js.open("disk0/s")
    assert ([each.mean for each in sweep.candidates], sweep.status) == ([1.5, 3.5, 4.5], "finished")
    assert {trial.restore() for trial in sweep.trials} == {0}


def test_a_tie_for_best_is_said():
    assert "a tie with 1 other" in repr(js.Sweep(lambda x: abs(x), {"x": [-1, 1, 2]}).run())


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid", js.PBT(3, 1, 4)])
@pytest.mark.parametrize("is_finite", [True, False])
def test_a_refused_point_is_never_started_and_costs_nothing(sampler, is_finite):
    space = {
        "x": js.integer(1, 6) if is_finite or sampler == "grid" else js.uniform(1, 6),
        "y": js.integer(1, 6),
    }
    state = World(space, steps=4, value=noisy, sampler=sampler, trials=20, where="x > y").run(slots=2)
    assert all(trial.given["x"] > trial.given["y"] for trial in state.trials)
    expected = 12 if isinstance(sampler, js.PBT) else 15 if is_finite or sampler == "grid" else 20
    assert (len(state.trials), budget.planned(state), state.run.outcome) == (expected, expected, "finished")


def test_where_takes_a_function_that_sees_tuples():
    space = {"layers": js.choice((8, 8), (8,)), "x": [1, 2]}
    sweep = js.Sweep(lambda layers, x: x, space, where=lambda p: p["layers"] != (8,) or p["x"] == 2)
    with pytest.raises(js.SweepError, match="`where` refuses"):
        sweep.enqueue({"layers": (8,), "x": 1})
    assert states(sweep.run()) == ["complete"] * 3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"score": "best", "sampler": js.PBT(2, 1, 2)}, "PBT"),
        ({"repeats": 2, "sampler": js.PBT(2, 1, 2)}, "PBT"),
        ({"score": "best", "minimize": ["a", "b"]}, "one objective"),
        ({"score": "max"}, '"last", "best", or'),
        ({"repeats": {"x": [1, 2]}}, "both in the space"),
        ({"repeats": {"fold": [1, 2]}}, "takes no argument 'fold'"),
        ({"repeats": {"seed": 3}}, "list of different values"),
        ({"repeats": {"seed": [1, 1]}}, "list of different values"),
        ({"repeats": {"seed": range(10**12)}}, "over 10,000"),
        ({"repeats": 0}, "repeats"),
        ({"where": lambda p: p["x"] < 1e-5}, "refuses nearly all"),
        ({"where": lambda p: p["y"]}, "KeyError"),
        ({"where": "x >"}, "an expression"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(settings, words, workdir):
    with pytest.raises(js.SweepError, match=words):
        js.Sweep(lambda x, seed=0: x, SPACE, **settings)
    assert not (workdir / "sweeps").exists()


def test_repeats_that_change_nothing_count_as_one_whatever_else_is_measured():
    def train(x, seed):
        return {"value": x, "seconds": time.monotonic()}

    sweep = js.Sweep(train, {"x": [1]}, repeats=3).run()
    (candidate,) = sweep.candidates
    assert candidate.n == 1 and all(map(math.isnan, candidate.interval))
    assert any("Each seed gave the best candidate the same result" in each for each in sweep.problems)


def test_clean_spares_a_candidate_that_may_win_once_a_repeat_is_retried():
    def train(x, seed):
        assert (x, seed, js.current().attempt) != (1, 1, 0)
        js.report(value=x + seed / 10, checkpoint=x)

    sweep = js.Sweep(train, {"x": [1, 2, 3]}, sampler="grid", repeats=2).run()
    sweep.clean(keep_top=1)
    sweep.retry_failed()
    kept = [[bool(trial.checkpoint) for trial in each.trials] for each in sweep.run().candidates]
    assert kept == [[True, True], [True, True], [False, False]]


def test_a_warm_start_in_the_other_direction_tries_no_failed_candidate_first():
    def train(x, seed):
        assert (x, seed) != (5, 0)
        return {"score": x + seed}

    space = {"x": [4, 5, 6]}
    js.Sweep(train, space, name="up", maximize="score", repeats=2, sampler="grid").run()
    down = js.Sweep(train, space, minimize="score", repeats=2, warm_start="up", trials=2, sampler="tpe")
    assert [each.params["x"] for each in down.run(js.Local(1)).candidates] == [4, 6]
