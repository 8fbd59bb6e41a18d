"""No master: agents that talk only through the folder."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from objectives import gated, square, where
from support import cli, is_gone, reported, running, states, steps, until

import jupysweep as js

pytestmark = pytest.mark.slow

SPACE = {"x": js.uniform(0, 1)}


def agent(*options, **more):
    return running("jupysweep", "agent", "s", *options, stderr=subprocess.DEVNULL, **more)


@pytest.mark.timeout(400)
def test_32_agents_race_over_a_grid_while_some_are_killed_and_frozen(monkeypatch):
    def train(a, b):
        js.report(value=a, checkpoint=js.current().attempt)
        while not Path("go").exists():
            time.sleep(0.3)
        time.sleep(0.05)
        return {"value": a * 20 + b, "attempt": js.current().attempt}

    sweep = js.Sweep(train, {"a": list(range(25)), "b": list(range(20))}, name="s", sampler="grid")
    monkeypatch.setenv("JUPYSWEEP_LAPSE_S", "10")
    rng = random.Random(0)
    with contextlib.ExitStack() as stack:
        agents = [stack.enter_context(agent("--slots", 1)) for _ in range(32)]
        reported(sweep, 32)
        rng.shuffle(agents)
        Path("go").touch()
        for n, victim in enumerate(agents[:12]):
            until(lambda n=n: sweep.view.summary().done > 15 * n)
            victim.send_signal(signal.SIGSTOP if n % 2 else signal.SIGKILL)
        # A late agent takes over whatever the frozen ones hold. Then they wake, and must spoil nothing.
        until(lambda: cli("agent", "s") and states(sweep) == ["complete"] * 500, 300)
        before = [trial.to_json() for trial in sweep.trials]
        for each in agents:
            each.send_signal(signal.SIGCONT)
        assert collections.Counter(each.wait() for each in agents) == {0: 26, -signal.SIGKILL: 6}
    trials = js.open("s").trials
    for trial, then in zip(trials, before, strict=True):
        assert trial.to_json() == then
    assert sorted(trial.metrics["value"] for trial in trials) == list(range(500))
    assert all(trial.restore() == trial.metrics["attempt"] == trial.attempts - 1 for trial in trials)
    assert any(trial.attempts > 1 for trial in trials)


def test_a_dead_agents_trial_is_taken_over_from_its_checkpoint():
    sweep = js.Sweep(gated, name="s", trials=1)
    with agent():
        until(lambda: len(reported(sweep, 1)[0].history) == 3)
        assert "ran 0 trials" in cli("agent", "s").stderr  # It does not wait for the other.
    until(lambda: is_gone(sweep.trials[0].metrics["pid"]))
    Path("go").touch()
    cli("agent", "s")
    assert (sweep.status, sweep.best.metrics["start"], steps(sweep.best)) == ("finished", 2, [1, 2, 3, 4, 5])


def test_a_frozen_agent_that_wakes_cannot_spoil_its_successor(monkeypatch):
    def train():
        attempt = js.current().attempt
        for step in range((js.restore() or [0])[0] + 1, 5):
            while step == 3 and not Path(f"go-{attempt}").exists():
                time.sleep(0.02)
            js.report(value=attempt, checkpoint=[step, attempt])

    sweep = js.Sweep(train, name="s", trials=1)
    with agent() as frozen:
        until(lambda: len(reported(sweep, 1)[0].history) == 2)
        frozen.send_signal(signal.SIGSTOP)
        until(lambda: sweep.view.folder.age_s(next(sweep.path.glob("drivers/*.jsonl"))) > 3)
        with agent(env=os.environ | {"JUPYSWEEP_LAPSE_S": "3"}) as successor:
            until(lambda: sweep.trials[0].attempts == 2)
            Path("go-0").touch()
            frozen.send_signal(signal.SIGCONT)
            assert frozen.wait() == 0
            assert sweep.trials[0].restore() == [2, 0]
            Path("go-1").touch()
            assert successor.wait() == 0
    trial = js.open("s").best
    assert ([row["value"] for row in trial.history], trial.restore()) == ([0, 0, 1, 1], [4, 1])


FREEZES_BEFORE_ITS_TRIAL = """
import signal
from jupysweep.cli.commands import cli
from jupysweep.trial.node.files import Files

def prepare(files, real=Files.prepare):
    open("frozen", "w").close()
    signal.raise_signal(signal.SIGSTOP)
    real(files)
    open("woke", "w").close()

Files.prepare = prepare
cli(["agent", "s"])
"""


def test_an_attempt_that_starts_after_its_successor_leaves_that_ones_files():
    def train():
        attempt = js.current().attempt
        (js.current().dir / f"model-{attempt}").touch()
        js.report(value=attempt, checkpoint=attempt)

    sweep = js.Sweep(train, name="s", trials=1)
    with running("python", "-c", FREEZES_BEFORE_ITS_TRIAL) as frozen:
        until(Path("frozen").exists)
        until(lambda: sweep.view.folder.age_s(next(sweep.path.glob("drivers/*.jsonl"))) > 3)
        cli("agent", "s", env=os.environ | {"JUPYSWEEP_LAPSE_S": "3"})
        assert states(sweep) == ["complete"]
        frozen.send_signal(signal.SIGCONT)
        assert frozen.wait() == 0
    trial = js.open("s").best
    assert Path("woke").exists()
    assert (trial.restore(), (trial.dir / "model-1").exists()) == (1, True)


def test_agents_work_beside_a_dask_driver_with_an_exact_budget():
    sweep = js.Sweep(where, SPACE | {"together": 3, "hold_s": 0}, name="s", trials=25).start(js.Local(1))
    with agent("--slots", 1), agent("--slots", 1):
        assert states(sweep.wait()) == ["complete"] * 25
    assert len({trial.attempts[0].claim["driver"] for trial in sweep._store.state.trials}) == 3
    assert len({trial.params["x"] for trial in sweep.trials}) == 25


def test_a_pruner_works_across_agents():
    sweep = js.Sweep(
        lambda x: js.report(x) or js.report(x), {"x": [1, 2, 3]}, name="s", sampler="grid", pruner="asha"
    )
    for _ in range(3):
        cli("agent", "s", "--count", 1)
    assert states(sweep) == ["complete", "pruned", "pruned"]


def test_a_queue_for_some_gpus_takes_only_its_tag():
    sweep = js.Sweep(where, SPACE | {"together": 2}, name="s", resources=js.Resources(gpus=1))
    for x, tags in enumerate(["big", (), ["big", "late"]]):
        sweep.enqueue({"x": x}, tags)
    cli("agent", "s", "--tag", "big", "--gpu-ids", "5,7")
    assert states(sweep) == ["complete", "waiting", "complete"]
    assert {trial.metrics.get("devices") for trial in sweep.trials} == {"5", None, "7"}


@pytest.mark.parametrize(
    "search",
    [
        {"space": {"x": list(range(7))}, "sampler": "grid"},
        {"space": SPACE, "sampler": "random", "seed": 1, "trials": 7},
    ],
)
def test_shards_with_no_shared_disk_merge_into_the_whole(search):
    def train(x):
        print("x is", x)
        js.report(value=x, checkpoint=x)

    shards = [js.Sweep(train, name="s", root=f"disk{n}", **search) for n in range(3)]
    for n, shard in enumerate(shards):
        cli("agent", shard.path, "--shard", f"{n}/3")
    assert [len(shard.trials) for shard in shards] == [3, 2, 2]
    merged = js.Sweep(train, name="all", **search)
    assert "added 7" in cli("merge", "all", *(shard.path for shard in shards)).stdout
    assert "added 0" in cli("merge", "all", shards[0].path, merged.path).stdout
    whole = js.Sweep(train, name="whole", **search).run()
    assert sorted(t.params["x"] for t in merged.trials) == sorted(t.params["x"] for t in whole.trials)
    assert all((t.restore(), t.log) == (t.params["x"], f"x is {t.params['x']}\n") for t in merged.trials)
    assert merged.status == "finished"


@pytest.mark.parametrize("search", [{"space": {"x": [1, 2, 3, 4]}}, {"space": SPACE, "trials": 4}])
def test_shards_may_share_a_folder_and_a_merged_search_repeats_no_draw(search):
    shared, lone, merged = (js.Sweep(square, name=name, sampler="random", seed=1, **search) for name in "abc")
    for name, shard in (("a", "1/2"), ("a", "0/2"), ("b", "1/2")):
        cli("agent", name, "--shard", shard)
    cli("merge", merged.path, lone.path)
    points = [{trial.params["x"] for trial in each.trials} for each in (shared, merged.run())]
    assert points[0] == points[1] and len(points[0]) == 4


def test_a_missing_shard_shows_and_can_be_made_up():
    first, second = (
        js.Sweep(square, {"x": [1, 2, 3, 4]}, name="s", root=root, sampler="grid") for root in "ab"
    )
    for sweep in (first, second):
        cli("agent", sweep.path, "--shard", "0/2")
    merged = cli("merge", first.path, second.path)
    assert ("2 of 4 done" in merged.stdout, "the same shard" in merged.stderr, first.status) == (
        True,
        True,
        "idle",
    )
    assert sorted(trial.params["x"] for trial in first.run().trials) == [1, 2, 3, 4]
    other = js.Sweep(lambda y: y, {"y": 1})
    assert "is a sweep of ['y']" in cli("merge", first.path, other.path, status=2).stderr


def test_a_search_that_learns_cannot_be_sharded():
    js.Sweep(square, SPACE, name="s")
    assert "with a --seed" in cli("agent", "s", "--shard", "0/2", status=2).stderr
