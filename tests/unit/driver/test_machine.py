"""The driver's real machine, two at a time on one ledger, through any order of faults."""

import collections
import random

import pytest
from rigs.simulation import GANG, Driver, Reader, World

import jupysweep as js
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine.decisions import MAX_LOSSES
from jupysweep.record import steering
from jupysweep.record.state.trials import FINAL

TRIALS = 9
SEARCHES = {
    "grid": {"space": {"x": list(range(TRIALS))}, "sampler": "grid"},
    "random": {"space": {"x": js.uniform(0, 1)}, "sampler": "random", "trials": TRIALS, "concurrency": 3},
    "gangs": {"space": {"x": list(range(20))}, "sampler": "random", "trials": TRIALS, "resources": GANG},
    "tpe": {"space": {"x": list(range(20))}, "trials": TRIALS, "pruner": "asha"},
}


def steps(trial):
    return [row["step"] for row in trial.rows()]


def check(world):
    """What must hold after every event."""
    state = world.state
    assert len(state.trials) <= TRIALS
    assert len(state.trials.running) <= (state.definition.concurrency or TRIALS)
    points = [trial.params["x"] for trial in state.trials if trial.is_drawn]
    assert len(set(points)) == len(points)
    for trial in state.trials:
        assert all(attempt.end for attempt in trial.attempts[:-1])
        assert trial.owner in (None, *state.drivers.present)
        assert steps(trial) == list(range(1, trial.length + 1))
        assert not trial.restart[1] or trial.restart[1] in world.checkpoints


def disturb(world, drivers, rng, crashed):
    driver = rng.choice(drivers)
    slot = rng.choice([*driver.runners, None])
    what = rng.choices(
        ["step", "advance", "offer", "consult", "lose", "crash", "die", "freeze", "steer", "wait"],
        [120, 30, 12, 12, 1.5, 0.3, 0.3, 0.4, 1, 6],
    )[0]
    state = world.state
    if what in ("step", "offer", "consult"):
        getattr(driver, what)()
    elif what == "advance" and slot:
        driver.advance(slot, saves=rng.random() < 0.6)
    elif what == "lose" and slot:
        driver.lose(slot, rng.choice(["lost", "preempted", "cancelled"]))
    elif what == "crash" and slot and driver.runners[slot].order and len(crashed) < 3:
        crashed.add(driver.runners[slot].order["trial"])
        driver.exit(slot, {"state": "failed", "error": "crash"})
    elif what in ("die", "freeze"):  # One that was only frozen goes on, and its reports are stale.
        if what == "die":
            drivers[drivers.index(driver)] = Driver(world, 2)
        for other in (each for each in drivers if each is not driver):
            other.dead.append(driver.name)
            other.inbox.append(ev.DriverDied(driver.name))
    elif what == "steer":
        stop = steering.stop_trial(state, rng.randrange(len(state.trials))) if state.trials else []
        world.append(
            *rng.choice([[{"op": "pause"}], [{"op": "resume"}], [{"op": "resume"}], [{"op": "stop"}], stop])
        )
    elif what == "wait" and not (driver.todo or driver.results):
        world.now += 1
        driver.reader.refresh()
        driver.results.append(ev.LedgerAdvanced())
    if driver.left and driver in drivers:
        drivers[drivers.index(driver)] = Driver(world, 2)


@pytest.mark.parametrize("search", SEARCHES)
def test_no_order_of_faults_loses_or_doubles_work(search):
    seen = collections.Counter()
    for seed in range(25):
        rng, crashed = random.Random(seed), set()
        world = World(value=lambda params, step: params["x"], seed=seed, **SEARCHES[search])
        drivers = [Driver(world, 2), Driver(world, 2)]
        for _ in range(900):
            disturb(world, drivers, rng, crashed)
            check(world)
        seen["lost races"] += sum(driver.lost_races for driver in drivers)
        world.append({"op": "resume"})
        last = Driver(world, 2)
        last.dead = [name for name in world.state.drivers.present if name != last.name]
        last.inbox += map(ev.DriverDied, last.dead)
        for _ in range(300):
            last.go_on()
            check(world)
            if last.left:
                break
        state = Reader(world).state
        assert (state.run.outcome, len(state.trials)) == ("finished", TRIALS), seed
        assert [(t.state, list(t.rows())) for t in state.trials] == [
            (t.state, list(t.rows())) for t in world.state.trials
        ]
        ends = collections.Counter(
            (e["trial"], e["attempt"]) for each in world.ledger for e in each if e["op"] == "end"
        )
        assert set(ends.values()) == {1}
        for trial in state.trials:
            assert trial.state in FINAL
            assert trial.state != "failed" or trial.number in crashed or trial.losses >= MAX_LOSSES
            assert trial.state != "complete" or steps(trial) == [1, 2, 3]
            seen.update(attempt.end["cause"] for attempt in trial.attempts)
        seen["deaths"] += sum(bool(driver.leave.get("died")) for driver in state.drivers.values())
    assert all(
        seen[what]
        for what in ("lost races", "deaths", "lost", "preempted", "interrupted", "failed", "stopped")
    )


def test_slots_that_end_together_share_one_write():
    world = World({"x": js.uniform(0, 1)}, sampler="random", trials=8)
    driver = Driver(world, 4)
    for _ in range(4):
        driver.offer()
    driver.settle()
    driver.settle()
    for name in list(driver.runners):
        driver.exit(name, {"state": "complete", "result": {"value": 1}})
        driver.offer()
    driver.settle()
    driver.settle()
    assert [[entry["op"] for entry in each] for each in world.ledger[2:]] == [
        ["claim"] * 4,
        ["end"] * 4 + ["claim"] * 4,
    ]


@pytest.mark.parametrize("sampler", ["random", "qmc"])
def test_seeded_draws_do_not_depend_on_concurrency(sampler):
    one, many = (
        World({"x": js.uniform(0, 1)}, sampler=sampler, seed=3, trials=9).run(slots) for slots in (1, 4)
    )
    assert [trial.params for trial in one.trials] == [trial.params for trial in many.trials]


@pytest.mark.parametrize("sampler", ["tpe", "random", "cmaes"])
def test_a_finite_space_is_never_drawn_twice(sampler):
    state = World({"x": js.integer(1, 15)}, sampler=sampler, trials=100).run(4)
    assert (state.run.outcome, sorted(trial.params["x"] for trial in state.trials)) == (
        "finished",
        list(range(1, 16)),
    )


def test_the_sampler_learns_to_avoid_failures():
    def score(params, step):
        return float("nan") if params["x"] > 0 else -params["x"]

    world = World({"x": js.uniform(-1, 3)}, steps=1, value=score, trials=80, seed=1)
    world.append(*steering.enqueue(world.state, {"x": -1}, (), {}))
    assert [trial.state for trial in world.run().trials][-40:].count(
        "failed"
    ) < 20  # Random draws would fail 30.


def test_a_target_and_a_timeout_end_a_sweep_with_no_budget():
    space = {"x": js.uniform(0, 1)}
    state = World(space, value=lambda params, step: params["x"], target=0.05, sampler="random", seed=0).run()
    assert [trial.metrics["value"] <= 0.05 for trial in state.trials][-2:] == [False, True]
    assert World(space, timeout=1, sampler="random").run().outcome == "finished"


def test_shards_share_out_the_draws():
    world = World({"x": list(range(7))}, sampler="grid")
    counts = [len(world.run(agent=True, shard=(n, 3)).trials) for n in range(3)]
    assert (counts, sorted(trial.params["x"] for trial in world.state.trials)) == ([3, 5, 7], list(range(7)))
