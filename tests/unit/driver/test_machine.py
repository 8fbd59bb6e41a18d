"""The driver's real machine, two at a time on one ledger, through any order of faults."""

import collections
import random
import sys
from typing import get_args

import pytest
from rigs.simulation import GANG, Driver, Reader, World, holds_callable, opening_nothing

import jupysweep as js
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.decisions import MAX_LOSSES
from jupysweep.driver.machine.histories import Histories
from jupysweep.record import steering
from jupysweep.record.state.trials import FINAL

TRIALS = 9
SEARCHES = {
    "grid": {"space": {"x": list(range(TRIALS))}, "sampler": "grid"},
    "random": {"space": {"x": js.uniform(0, 1)}, "sampler": "random", "trials": TRIALS, "concurrency": 3},
    "gangs": {"space": {"x": list(range(20))}, "sampler": "random", "trials": TRIALS, "resources": GANG},
    "tpe": {"space": {"x": list(range(20))}, "trials": TRIALS, "pruner": "asha"},
    "sizes": {
        "space": {"x": list(range(20))},
        "trials": TRIALS,
        "resources": lambda params, ooms: js.Resources(
            gpus=1 + (params["x"] % 3 == 0), memory=f"{1 + ooms}GB"
        ),
    },
}


@pytest.fixture(autouse=True)
def _one_report_in_memory(monkeypatch):
    """Keep these short histories in the logs, as long ones are."""
    monkeypatch.setattr("jupysweep.record.reports.HELD", 0)
    monkeypatch.setattr("jupysweep.record.state.sweep.HELD", 1)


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
    if what in ("step", "offer", "consult"):
        getattr(driver, what)()
    elif what in ("advance", "lose", "crash"):
        disturb_slot(what, driver, slot, rng, crashed)
    elif what in ("die", "freeze"):  # One that was only frozen goes on, and its reports are stale.
        if what == "die":
            drivers[drivers.index(driver)] = Driver(world, 2)
        for other in (each for each in drivers if each is not driver):
            other.dead.append(driver.name)
            other.inbox.append(ev.DriverDied(driver.name))
    elif what == "steer":
        steer(world, rng)
    elif what == "wait" and not (driver.todo or driver.results):
        world.now += 1
        driver.reader.refresh()
        driver.results.append(ev.LedgerAdvanced())
    if driver.left and driver in drivers:
        drivers[drivers.index(driver)] = Driver(world, 2)


def disturb_slot(what, driver, slot, rng, crashed):
    if slot is None:
        return
    if what == "advance":
        driver.advance(slot, saves=rng.random() < 0.6)
    elif what == "lose":
        driver.lose(slot, rng.choice(["lost", "preempted", "cancelled"]))
    elif driver.runners[slot].order and len(crashed) < 3:
        crashed.add(driver.runners[slot].order["trial"])
        driver.exit(slot, {"state": "failed", "error": "crash"})


def steer(world, rng):
    state = world.state
    stop = steering.stop_trial(state, rng.randrange(len(state.trials))) if state.trials else []
    world.append(
        *rng.choice([[{"op": "pause"}], [{"op": "resume"}], [{"op": "resume"}], [{"op": "stop"}], stop])
    )


@pytest.mark.parametrize("search", SEARCHES)
def test_no_order_of_faults_loses_or_doubles_work(search):
    seen = collections.Counter()
    for seed in range(25):
        rng, crashed = random.Random(seed), set()
        world = World(value=lambda params, step: params["x"], seed=seed, **SEARCHES[search])
        if search == "sizes":
            world.is_too_large = lambda params, size: params["x"] % 2 and size.memory == "1GB"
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
            if search == "sizes" and trial.state == "complete":
                x = trial.params["x"]
                assert trial.resources == js.Resources(gpus=1 + (x % 3 == 0), memory=f"{1 + x % 2}GB")
            seen.update(attempt.end["cause"] for attempt in trial.attempts)
        seen["deaths"] += sum(bool(driver.leave.get("died")) for driver in state.drivers.values())
    assert all(
        seen[what]
        for what in ("lost races", "deaths", "lost", "preempted", "interrupted", "failed", "stopped")
    )


def started(world, reports):
    """A new driver, and the slot of its trial, once that has made so many more reports."""
    driver = Driver(world, 1)
    driver.offer()
    driver.settle()
    driver.settle()
    driver.consult()
    driver.settle()
    (slot,) = driver.runners
    for _ in range(reports):
        driver.advance(slot, saves=True)
        driver.settle()
        driver.settle()
    return driver, slot


def interrupt(driver):
    driver.inbox.append(ev.Stop({"why": "a signal"}))
    while not driver.left:
        driver.settle()


def causes(trial):
    return [attempt.end["cause"] for attempt in trial.attempts]


def test_the_checks_of_purity_can_fail():
    world = World({"x": [1]})
    world.run()
    trial = Driver(world, 1).reader.state.trials[0]
    with pytest.raises(AssertionError, match="the log of driver 0"), opening_nothing():
        steps(trial)
    with pytest.raises(AssertionError, match="test_machine"), opening_nothing(), open(__file__):
        pass
    assert holds_callable(do.Send("slot", {"op": "reply", "id": 0, "value": [print]}))


@pytest.mark.parametrize("score", ["last", "best"])
def test_a_trial_resumes_from_a_history_in_the_logs(score):
    world = World({"x": [1]}, steps=6, value=lambda params, step: abs(step - 2), score=score)
    interrupt(started(world, 3)[0])
    (trial,) = world.run().trials
    assert (causes(trial), steps(trial)) == (["interrupted", "complete"], [1, 2, 3, 4, 5, 6])
    assert trial.metrics == {"value": 0 if score == "best" else 4}
    assert world.checkpoints == set(trial.kept_checkpoints)


def test_a_resumed_trial_that_counts_from_the_start_runs_afresh():
    world = World({"x": [1]}, steps=4)
    interrupt(started(world, 3)[0])
    driver, slot = started(world, 0)
    driver.runners[slot].step = 0
    while not driver.left:
        driver.go_on()
    (trial,) = world.state.trials
    assert (causes(trial), steps(trial)) == (["interrupted", "miscounted", "complete"], [1, 2, 3, 4])


def test_a_dead_drivers_trial_ends_with_a_history_in_the_logs():
    world = World({"x": [1]}, steps=6)
    interrupt(started(world, 3)[0])
    dead, _ = started(world, 0)
    heir = Driver(world, 1)
    heir.inbox.append(ev.DriverDied(dead.name))
    while not heir.left:
        heir.go_on()
    (trial,) = world.state.trials
    assert (causes(trial), steps(trial)) == (["interrupted", "lost", "complete"], [1, 2, 3, 4, 5, 6])


def test_a_retried_trial_resumes_from_a_checkpoint_in_the_logs():
    world = World({"x": [1]}, steps=4)
    driver, slot = started(world, 2)
    driver.exit(slot, {"state": "failed", "error": "crash"})
    while not driver.left:
        driver.go_on()
    heir = Driver(world, 1)
    world.append({"op": "retry", "trials": [0]})
    heir.reader.refresh()
    while not heir.left:
        heir.go_on()
    (trial,) = world.state.trials
    assert (causes(trial), trial.attempts[1].claim["kept"]) == (["failed", "complete"], 2)


@pytest.mark.parametrize(("sampler", "pruner"), [("auto", "auto"), ("tpe", "median"), ("random", "asha")])
def test_pruning_goes_by_histories_in_the_logs(sampler, pruner):
    settings = {"sampler": sampler, "pruner": pruner, "score": "best", "trials": 12, "seed": 0}
    world = World({"x": js.uniform(0, 1)}, steps=4, value=lambda params, step: params["x"], **settings)
    world.run(agent=True, count=6)
    state = world.run()
    assert {trial.state for trial in state.trials} == {"complete", "pruned"}
    assert world.checkpoints == {path for trial in state.trials for path in trial.kept_checkpoints}


def test_pbt_copies_checkpoints_that_are_named_in_the_logs():
    sampler = js.PBT(population=2, interval=2, steps=10)
    world = World({"x": js.uniform(0, 1)}, steps=10, value=lambda params, step: params["x"], sampler=sampler)
    world.run(agent=True, count=4)
    state = world.run()
    assert [trial.lineage["start"] for trial in state.trials] == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8]
    assert len(world.checkpoints) <= 5  # Each member's last two, and the best.


def test_a_users_code_is_loaded_and_called_outside_the_machine():
    def where(params):
        sys.audit("open", "what where reads", "r", 0)
        return params["x"] % 3 == 0

    world = World({"x": list(range(12))}, sampler="grid", where=where)
    driver, _ = started(world, 1)
    world.append({"op": "update", "set": {"seed": 1}})  # The policy is made anew.
    while not driver.left:
        driver.go_on()
    assert [trial.params["x"] for trial in world.state.trials] == [0, 3, 6, 9]


def test_a_fresh_trial_loads_nothing(monkeypatch):
    asked, carry_out = collections.Counter(), Driver.carry_out

    def counted(driver, instruction):
        asked[type(instruction)] += 1
        carry_out(driver, instruction)

    monkeypatch.setattr(Driver, "carry_out", counted)
    World({"x": js.uniform(0, 1)}, steps=20, sampler="random", pruner="auto", score="best", trials=5).run()
    assert {kind: asked[kind] for kind in get_args(do.Question) if asked[kind]} == {do.Propose: 5}


def test_a_log_that_lacks_reports_is_asked_for_once():
    out = do.Outbox(None, "driver")
    world = World({"x": [1]}, steps=6)
    interrupt(started(world, 3)[0])
    trial = started(world, 0)[0].reader.state.trials[0]
    histories = Histories(out)
    assert histories.load_for_ends([trial])
    histories.loaded(ev.HistoriesLoaded([0], began_anew=[]))
    assert not histories.load_for_ends([trial])
    assert out.take() == [do.LoadHistories(tally=[0])]


def test_an_error_in_where_is_raised_where_the_machine_counts_trials():
    world = World({"x": js.uniform(0, 1)}, sampler="random", trials=2, where="x > 0")
    world.append({"op": "update", "set": {"where": {"text": "x / 0"}}})
    driver = Driver(world, 1)
    driver.consultant.policy.look_ahead()  # The loop would lose the event in hand if this raised.
    with pytest.raises(js.SweepError, match="where fails on"):
        driver.settle()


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
    assert World(space, timeout=1, sampler="random").run().run.outcome == "finished"


def test_shards_share_out_the_draws():
    world = World({"x": list(range(7))}, sampler="grid")
    counts = [len(world.run(agent=True, shard=(n, 3)).trials) for n in range(3)]
    assert (counts, sorted(trial.params["x"] for trial in world.state.trials)) == ([3, 5, 7], list(range(7)))
