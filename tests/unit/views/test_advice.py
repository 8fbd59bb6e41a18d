"""What trials use, the advice on a sweep, budgets of hours, and the command at the end."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rigs.sweep_notebook import Notebook
from support import REPOSITORY, cli, running, states, until, write

import jupysweep as js

sys.path.append(str(REPOSITORY))
from benchmarks.advice import FAULTS, advised

MB = 1 << 20


def only(sweep):
    (advice,) = sweep.advice
    return advice


def test_usage_counts_every_process_and_rank():
    burn = (
        "import os, sys, time; held = b'x' * (100 << 20)\nwhile time.process_time() < 0.4: pass\n"
        "while not os.path.exists(sys.argv[1]): time.sleep(0.2)"
    )

    def train():
        command = [sys.executable, "-c", burn, f"seen-{js.current().number}"]
        for child in [subprocess.Popen(command) for _ in range(2)]:
            child.wait()
        return 0

    sweep = js.Sweep(train, trials=2, concurrency=1, resources=js.Resources(ranks=2)).start()
    for n in range(2):
        until(lambda n=n: any((each.usage.peak_memory or 0) > 400 * MB for each in sweep.trials[n:]))
        Path(f"seen-{n}").touch()
    for usage in (trial.usage for trial in sweep.wait().trials):
        assert 1.6 <= usage.cpu_seconds < 3.2 and usage.seconds > 5 and usage.peak_memory < 700 * MB
        assert (usage.gpu_utilisation, usage.peak_gpu_memory) == (None, None)
    assert sweep.to_dataframe().peak_memory[1] == usage.peak_memory
    assert json.loads(cli("status", sweep.name, "--json").stdout)["trials"][1]["usage"] == dict(usage)


NVML = """
    from types import SimpleNamespace as Of
    class NVMLError(Exception): pass
    nvmlInit = dict
    nvmlDeviceGetHandleByIndex = int
    nvmlDeviceGetMemoryInfo = lambda card: Of(total=16 << 30, used=(card + 3) << 30)
    nvmlDeviceGetComputeRunningProcesses = lambda card: [Of(pid=1, usedGpuMemory=None)]
    nvmlDeviceGetUtilizationRates = lambda card: Of(gpu=10 if card else 95)
"""


@pytest.mark.parametrize("gpu", [0, 1])
def test_an_idle_gpu_is_shared_at_a_word(gpu, monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", f"{write('.lib/pynvml.py', NVML).parent.resolve()}:{os.environ.get('PYTHONPATH', '')}"
    )
    sweep = js.Sweep(lambda: time.sleep(2.5) or 0, trials=3, resources=js.Resources(gpus=1)).run(
        js.Local(gpu_ids=[gpu])
    )
    usage = sweep.best.usage
    assert (usage.gpu_utilisation, usage.peak_gpu_memory) == ([0.95, 0.1][gpu], (gpu + 3) << 30)
    assert [each.kind for each in sweep.advice] == ["idle"] * gpu
    if gpu:
        only(sweep).apply()
        assert sweep.view.definition.resources.trials_on(1) == 3 and not sweep.advice


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gets_its_advice_and_a_healthy_sweep_none(fault):
    found = [advised(fault, "random", seed) for seed in range(100, 120)]
    assert sum(fault in each for each in found) >= 15 if fault else sum(map(bool, found)) <= 1
    assert sum(bool(each - {fault}) for each in found) <= 2


def test_an_edge_is_widened_and_failures_are_left_out():
    def train(lr, kind):
        assert kind != "huge", "it does not fit"
        return abs(lr - 0.3)

    space = {"lr": js.loguniform(1e-4, 1e-2), "kind": ["small", "wide", "huge"]}
    sweep = js.Sweep(train, space, name="s", trials=36, sampler="qmc", seed=0).run()
    said = cli("status", "s").stdout
    assert (
        "best values of lr lie at the upper edge" in said
        and "kind = huge" in said
        and "it does not fit" in said
    )
    for kind in ("edge", "failures"):
        next(each for each in sweep.advice if each.kind == kind).apply()
    assert sweep.run().best.params["lr"] > 0.01 and states(sweep)[36:] == ["complete"] * 10


def test_a_lead_within_the_noise_is_confirmed_and_spare_memory_given_back():
    def train(x, seed):
        return x + random.Random(f"{x} {seed}").gauss(0, 1)

    assert not js.Sweep(train, {"x": [0, 50]}, repeats=3).run().advice
    close = only(js.Sweep(train, {"x": [0, 0.01]}, repeats=3).run())
    assert close.kind == "noise" and len(close.apply().run().trials) == 20
    sweep = js.Sweep(lambda x: x, {"x": [1, 2, 3]}, resources=js.Resources(memory="3GB")).run()
    assert only(sweep).kind == "memory"
    only(sweep).apply()
    assert (sweep.advice, sweep.view.definition.resources.memory) == ([], "1GB")


@pytest.mark.browser
def test_the_panel_shows_usage_and_one_click_mends():
    with Notebook("%%sweep x=uniform(1,2) --trials 20 --sampler qmc --seed 0 --name s\n-x") as lab:
        lab.run(1)
        lab.shows("20 of 20 done")
        lab.click("Show trial 0")
        lab.shows(" · memory ")
        lab.shows("lie at the upper edge")
        lab.screenshot("advice.png", 1)
        lab.click("Widen it to 2.5, with 10 more trials")
        lab.shows("30 of 30 done")
        assert lab.sweep().best.params["x"] > 2


def test_a_budget_of_hours_holds_over_starts_and_versions():
    def sweep_of(seconds, value):
        options = {"name": "s", "resources": js.Resources(gpus=2), "gpu_hours": seconds / 3600}
        return js.Sweep(lambda: time.sleep(0.5) or value, **options).run(js.Local(gpu_ids=[0, 1]))

    def spent_before_the_last_s(sweep):
        return sum(2 * trial.usage.seconds for trial in sweep.trials[:-1])

    first = sweep_of(5, 1)
    count = len(first.trials)
    assert (
        first.status == "finished"
        and spent_before_the_last_s(first) < 5 <= first.usage.gpu_hours_allocated * 3600
    )
    with pytest.warns(UserWarning, match="changed code"):
        assert len(sweep_of(5, 2).trials) == count
    first.update(gpu_hours=(limit_s := first.usage.gpu_hours_allocated * 3600 + 8) / 3600)
    assert len(first.run().trials) > count and spent_before_the_last_s(first) < limit_s
    with pytest.raises(js.SweepError, match="never be spent"):
        js.Sweep(lambda: 0, gpu_hours=1)


def test_a_sweep_says_that_its_hours_cut_it_short_and_its_refinement_has_as_many():
    sweep = js.Sweep(lambda x: time.sleep(0.3) or x, {"x": js.uniform(0, 1)}, trials=40, cpu_hours=1 / 3600)
    for each in (sweep.run(js.Local(1)), sweep.refine(trials=40).run()):
        assert len(each.trials) < 10 and f"{len(each.trials)} of 40 done" in cli("status", each.name).stdout
        assert "hours is spent" in each.problems[0]


def test_a_trial_that_is_enqueued_while_the_driver_leaves_still_runs():
    """The notify command runs between the driver's verdict and its leave."""
    once = "test -e once || { touch once; jupysweep enqueue s x=7; }"
    sweep = js.Sweep(lambda x: x, {"x": [1]}, name="s", notify=once).run()
    assert [(trial.state, trial.params["x"]) for trial in sweep.trials] == [("complete", 1), ("complete", 7)]
    assert (sweep.status, len(list(sweep.path.glob("drivers/*.jsonl")))) == ("finished", 2)


def test_agents_share_a_budget_and_notify_once():
    options = {"name": "s", "cpu_hours": 12 / 3600, "notify": "cat >> told # s3cret"}
    sweep = js.Sweep(lambda x: time.sleep(0.5) or x, {"x": js.uniform(0, 1)}, sampler="random", **options)
    with contextlib.ExitStack() as stack:
        agents = [stack.enter_context(running("jupysweep", "agent", "s", "--slots=1")) for _ in range(3)]
        assert [each.wait() for each in agents] == [0] * 3
    cli("agent", "s")
    told = Path("told").read_text()
    assert told.count("s: finished") == 1 and f"Best trial {sweep.best.number}: value" in told
    assert set(states(sweep)) == {"complete"} and len(sweep.trials) <= 24 + 3
    assert not any("s3cret" in each.read_text() for each in sweep.path.glob("ledger/*"))


def test_a_failure_is_notified_a_stop_is_not_and_a_failing_command_is_said():
    sweep = js.Sweep(lambda: time.sleep(99), trials=1, notify=["touch", "told"]).start()
    until(lambda: states(sweep) == ["running"])
    sweep.stop()
    assert not Path("told").exists()
    sweep = js.Sweep(lambda: 1 / 0, trials=1, notify="cat > told; exit 3")
    with pytest.raises(js.SweepError):
        sweep.run()
    assert "failed" in Path("told").read_text() and "ZeroDivisionError" in Path("told").read_text()
    assert any("notify command exited with status 3" in each for each in sweep.problems)
