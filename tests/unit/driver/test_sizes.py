"""Trials of several sizes on a simulated node that favours small slots."""

from collections import Counter

import pytest
from rigs.simulation import Driver, World

import jupysweep as js
from jupysweep.driver.machine.backlog import MIN_WINDOW, Reach
from jupysweep.record import steering

SPACE = {"x": js.uniform(0, 1)}


def by_x(params):
    return js.Resources(gpus=4 if params["x"] < 0.25 else 1)


def claims(world):
    return [each["trial"] for entries in world.ledger for each in entries if each["op"] == "claim"]


@pytest.mark.parametrize("reach", [Reach(), Reach(at_once=4), Reach(ahead=2)])
def test_the_search_is_that_of_one_size_and_no_large_trial_starves(reach, monkeypatch):
    monkeypatch.setattr("jupysweep.driver.machine.backlog.TAKE_OVER_S", 0.005)  # These trials take 0.04 s.
    settings = {"sampler": "random", "seed": 0, "trials": 60}
    world = World(SPACE, resources=by_x, **settings)
    state = world.run(4, reach=reach)
    assert [t.params for t in state.trials] == [t.params for t in World(SPACE, **settings).run(4).trials]
    assert all(t.resources == by_x(t.params) and t.state == "complete" for t in state.trials)
    overtaken = [sum(other > number for other in claims(world)[:n]) for n, number in enumerate(claims(world))]
    assert 0 < max(overtaken) <= 4 * MIN_WINDOW

    waiting = most = 0
    for entry in (each for entries in world.ledger for each in entries):
        waiting += {"draw": 1, "claim": -1}.get(entry["op"], 0)
        most = max(most, waiting)
    assert most <= MIN_WINDOW


@pytest.mark.parametrize("sampler", ["tpe", "auto", "cmaes", "qmc", "grid"])
@pytest.mark.parametrize("more", [{}, {"repeats": 2, "pruner": "asha"}, {"each": {"k": [1, 2]}}])
def test_a_finite_space_is_tried_once_with_any_sampler(sampler, more):
    space = {"x": [n / 11 for n in range(12)]}
    world = World(
        space,
        value=lambda params, step: params["x"],
        sampler=sampler,
        resources=by_x,
        minimize="value",
        **more,
    )
    world.append(*steering.enqueue(world.state, {}, (), {}))
    state = world.run(4)
    points = Counter((t.group, t.params["x"]) for t in state.trials if t.first is t)
    assert (state.run.outcome, len(points), set(points.values())) == ("finished", 12 * len(state.groups), {1})
    assert all(t.resources == by_x(t.params) for t in state.trials if t.attempts)


def test_each_member_of_a_population_has_one_stretch_at_a_time():
    state = World(SPACE, steps=4, sampler=js.PBT(3, 1, 4), resources=by_x, seed=0).run(4)
    assert Counter(t.lineage["member"] for t in state.trials) == {0: 4, 1: 4, 2: 4}


@pytest.mark.parametrize("sampler", ["tpe", "auto"])
def test_a_size_that_fits_nowhere_fails_its_own_trials_and_the_sampler_avoids_it(sampler):
    def resources(params):
        return js.Resources(gpus=4 if params["x"] < 0.6 else 1)

    world = World(
        SPACE,
        steps=1,
        value=lambda p, _: abs(p["x"] - 0.8),
        sampler=sampler,
        trials=50,
        seed=0,
        resources=resources,
    )
    state = world.run(2)
    assert all((t.state == "failed") == (t.params["x"] < 0.6) for t in state.trials)
    assert "asks for 4 GPUs, which no node can hold" in next(t.error for t in state.trials if t.error)
    assert sum(t.state == "failed" for t in state.trials[-25:]) < 10  # Random draws would fail 15.


def test_an_agent_takes_what_it_can_hold_and_leaves_the_rest():
    world = World({"x": [0.1, 0.5, 0.2, 0.6]}, sampler="grid", resources=by_x)
    assert [t.state for t in world.run(2, agent=True).trials] == ["waiting", "complete"] * 2
    assert world.ledger[-1][0]["why"] == "it leaves 2 trials for an agent with 4 GPUs"
    assert world.run(4, agent=True).run.outcome == "finished"


def test_a_trial_grows_until_the_function_gives_no_more():
    world = World(
        {"x": [1, 2, 9]}, sampler="grid", resources=lambda p, ooms: js.Resources(gpus=[1, 2, 3][ooms])
    )
    world.is_too_large = lambda params, size: size.gpus < params["x"]
    trials = world.run(4).trials
    assert [(t.state, t.resources.gpus, len(t.attempts)) for t in trials] == [
        ("complete", 1, 1),
        ("complete", 2, 2),
        ("failed", 3, 3),
    ]
    assert trials[2].is_out_of_memory and trials[1].attempts[1].claim["kept"] == 1


def test_a_trial_that_fills_its_share_of_a_gpu_gets_a_whole_one_once():
    world = World({"x": [0.1, 0.9, 2, 0.2, 0.3]}, sampler="grid", resources=js.Resources(gpus=0.5))
    world.is_too_large = lambda params, size: size.gpus < params["x"]
    found = [(t.state, t.resources.gpus, len(t.attempts)) for t in world.run(2).trials]
    assert found == [("complete", 0.5, 1), ("complete", 1, 2), ("failed", 1, 2), *[("complete", 0.5, 1)] * 2]


def test_a_drawn_trial_does_not_carry_an_old_constant_into_a_new_version():
    world = World({"x": [0.1]}, resources=by_x)
    world.append(
        {"op": "update", "set": {"objective": world.state.settings["objective"] | {"version": "old"}}}
    )
    driver = Driver(world, 4)
    while not world.state.trials:
        driver.consult(), driver.settle()
    world.append(
        {"op": "update", "set": {"objective": world.state.settings["objective"] | {"version": "new"}}}
    )
    assert world.state.trials[0].is_left_out


def test_a_function_that_gives_too_many_sizes_stops_the_sweep():
    world = World({"x": [1]}, resources=lambda p, ooms: js.Resources(gpus=1, memory=f"{1 + ooms}GB"))
    world.is_too_large = lambda *_: True
    assert "more than 16 different sizes" in world.run().run.error
