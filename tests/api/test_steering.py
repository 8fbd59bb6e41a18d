"""Steering from any handle, and reopening a sweep by its name."""

from pathlib import Path

import pytest
from objectives import gated, square, where
from support import is_gone, most_at_once, python, reported, states, steps, until

import jupysweep as js

SPACE = {"x": js.uniform(0, 1)}


def test_pause_lets_running_trials_finish_and_starts_no_more():
    sweep = js.Sweep(gated, SPACE, trials=5).start(js.Local(2))
    reported(sweep, 2)
    js.open(sweep.path).pause()
    Path("go").touch()
    until(lambda: states(sweep) == ["complete"] * 2)
    with pytest.raises(TimeoutError, match="paused"):
        sweep.wait(0.5)
    assert len(sweep.trials) == 2
    sweep.resume()
    assert states(sweep.wait()) == ["complete"] * 5


def test_stop_ends_trials_at_once_and_they_go_on_later():
    sweep = js.Sweep(gated, SPACE, trials=3).start(js.Local(2))
    until(lambda: [len(trial.history) for trial in sweep.trials] == [3, 3])
    pids = [trial.metrics["pid"] for trial in sweep.trials]
    sweep.stop()
    assert (sweep.wait().status, states(sweep)) == ("idle", ["waiting"] * 2)
    assert all(map(is_gone, pids))
    Path("go").touch()
    trials = sweep.run().trials
    assert [trial.metrics["start"] for trial in trials] == [2, 2, 0]
    assert all(steps(trial) == [1, 2, 3, 4, 5] for trial in trials)


def test_stopping_one_trial_is_final():
    sweep = js.Sweep(gated, SPACE, trials=2).start(js.Local(2))
    reported(sweep, 2)
    sweep.stop_trial(0)
    until(lambda: states(sweep) == ["stopped", "running"])
    Path("go").touch()
    assert states(sweep.wait().run()) == ["stopped", "complete"]
    with pytest.raises(js.SweepError, match="no trial 7"):
        sweep.stop_trial(7)


def test_enqueued_parameters_go_first_and_the_sampler_fills_in_the_rest():
    sweep = js.Sweep(lambda x, y: x + y, SPACE | {"y": js.uniform(0, 1)}, trials=3)
    sweep.enqueue({"x": 5}, tags=["baseline"])
    first, *_ = sweep.run().trials
    assert (first.params["x"], first.tags, len(sweep.trials)) == (5, ["baseline"], 3)
    assert 0 <= first.params["y"] <= 1


def test_the_space_and_the_budget_change_while_it_runs():
    sweep = js.Sweep(gated, SPACE, trials=1).start(js.Local(1))
    reported(sweep, 1)
    sweep.update(space={"x": js.uniform(10, 11)}, trials=14)
    Path("go").touch()
    assert [trial.params["x"] >= 10 for trial in sweep.wait().trials] == [False] + [True] * 13


def test_changing_a_choice_keeps_the_history():
    sweep = js.Sweep(lambda x, kind: x, SPACE | {"kind": ["a", "b"]}, trials=12).run()
    sweep.update(space=SPACE | {"kind": ["c", "d"]}, trials=16)
    assert {trial.params["kind"] for trial in sweep.run().trials[12:]} <= {"c", "d"}
    assert len(sweep.study.trials) == 16


def test_concurrency_bounds_the_trials_at_once():
    sweep = js.Sweep(where, SPACE | {"together": 2}, trials=6, concurrency=2)
    assert most_at_once(sweep.run(js.Local(4)).trials) == 2


def test_running_a_cell_again_keeps_the_steering():
    js.Sweep(square, SPACE, name="cell", trials=2).update(trials=4)
    assert len(js.Sweep(square, SPACE, name="cell", trials=2).run().trials) == 4
    assert len(js.Sweep(square, SPACE, name="cell", trials=5).run().trials) == 5
    with pytest.raises(js.SweepError, match="minimize value"):
        js.Sweep(square, SPACE, name="cell", maximize="value")


def test_starting_twice_attaches():
    first = js.Sweep(gated, SPACE, trials=4).start(js.Local(1))
    second = js.Sweep(gated, SPACE, trials=4).start(js.Local(1))
    assert second.path == first.path
    assert len(second.view.summary().live) == 1
    Path("go").touch()
    second.wait()
    assert js.Sweep(gated, SPACE, trials=4).name == "gated-2"


def test_every_handle_agrees_on_where_it_last_ran():
    first = js.Sweep(square, SPACE, name="s", trials=1).run(js.Local(1))
    js.Sweep(square, SPACE, name="s", trials=2).run(js.Local(3))
    assert (first.status, first.last_place()) == ("finished", js.Local(3))


def test_starting_a_running_sweep_otherwise_says_what_is_ignored(recwarn):
    sweep = js.Sweep(gated, trials=1).start(js.Local(1))
    sweep.start().start(js.Local(1))
    assert not recwarn.list
    with pytest.warns(UserWarning, match=r"already running on js.Local\(slots=1\)"):
        sweep.start(js.Local(2))
    with pytest.warns(UserWarning, match="already running without detach=True"):
        sweep.start(js.Local(1), detach=True)
    with pytest.warns(UserWarning, match="a new sweep.*'gated-1' is still running"):
        assert js.Sweep(gated, trials=2).name == "gated-2"


def test_a_script_that_ends_at_once_leaves_no_crash_behind():
    python("-c", "import jupysweep as js; js.Sweep(lambda: 0, name='s').start()")
    assert (js.open("s").status, js.open("s").problems) == ("idle", [])
