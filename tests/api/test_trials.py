"""Each trial is a process of its own: it fails alone, and has its own devices."""

import concurrent.futures
import ctypes
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy
import psutil
import pytest
from objectives import gated, where
from support import is_gone, most_at_once, overlapping, reported, states, until, write

import jupysweep as js

pytestmark = pytest.mark.slow


def test_each_kind_of_failure_stays_in_its_trial():
    def train(kind):
        print(f"about to {kind}")
        if kind == "raise":
            raise ValueError("bad luck")
        if kind == "segfault":
            ctypes.string_at(0)
        if kind == "exit":
            sys.exit(3)
        if kind == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(1000)
        return math.nan if kind == "nan" else 1

    sweep = js.Sweep(train, {"kind": ["work", "raise", "segfault", "exit", "hang", "nan"]}, trial_timeout=6)
    sweep.enqueue({"kind": "work"})
    trials = {trial.params["kind"]: trial for trial in sweep.run().trials}
    assert (sweep.status, trials.pop("work").state) == ("finished", "complete")
    words = {"raise": "ValueError: bad luck", "segfault": "Segmentation fault", "exit": "SystemExit: 3"}
    for kind, said in (words | {"hang": "timed out after 6 s", "nan": "NaN"}).items():
        assert trials[kind].state == "failed"
        assert said in trials[kind].error
        assert f"about to {kind}" in trials[kind].log
    assert "in train" in trials["raise"].error
    assert "in train" in trials["segfault"].log


def test_retries_go_on_from_the_checkpoint():
    def train():
        if js.restore() is None:
            js.report(value=2, checkpoint="saved")
        assert js.current().attempt == 2
        js.report(value=1)

    (trial,) = js.Sweep(train, trials=1, retries=2).run().trials
    assert (trial.state, trial.attempts) == ("complete", 3)
    assert trial.history == [{"step": 1, "value": 2}, {"step": 2, "value": 1}]


def test_a_typo_ends_the_sweep_after_five_failures_and_can_be_mended():
    def sweep_of(train):
        return js.Sweep(train, {"x": js.uniform(0, 1)}, name="typo", trials=20)

    with pytest.raises(js.SweepError, match="AttributeError"):
        sweep_of(lambda x: x.typo).run(js.Local(1))
    assert states(js.open("typo")) == ["failed"] * 5
    with pytest.warns(UserWarning, match="code"):
        sweep = sweep_of(lambda x: x)
    sweep.retry_failed()
    assert states(sweep.run()) == ["complete"] * 20


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_trial_may_handle_signals_and_start_a_pool(method):
    def double(number):
        return 2 * number

    def train():
        caught = []
        signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
        signal.raise_signal(signal.SIGUSR1)
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            return sum(pool.map(double, [1, 2, 3])) + len(caught)

    assert js.Sweep(train, trials=1).run().trials[0].metrics == {"value": 13}


def test_trials_share_no_state_and_no_random_numbers():
    def train():
        numpy.marks = [*getattr(numpy, "marks", []), 1]
        return {"value": numpy.random.random(), "marks": len(numpy.marks), "pid": os.getpid()}

    trials = js.Sweep(train, trials=6, sampler="random").run(js.Local(1)).trials
    assert len({t.metrics["value"] for t in trials}) == len({t.metrics["pid"] for t in trials}) == 6
    assert {trial.metrics["marks"] for trial in trials} == {1}


def test_a_module_that_starts_a_thread_is_loaded_anew_for_each_trial():
    write(
        "threaded.py",
        """
        import threading, time
        ticker = threading.Thread(target=time.sleep, args=(1000,), daemon=True)
        ticker.start()
        def train(): return int(ticker.is_alive())
        """,
    )
    sys.path.insert(0, os.getcwd())
    from threaded import train

    assert [trial.metrics for trial in js.Sweep(train, trials=2).run().trials] == [{"value": 1}] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a daemon back to its ancestor")
def test_what_a_trial_leaves_running_is_ended():
    def train():
        return subprocess.Popen(["sleep", "1000"], start_new_session=True).pid

    assert is_gone(js.Sweep(train, trials=1).run().best.metrics["value"])


def test_concurrent_trials_get_disjoint_slices_of_the_inherited_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-aa,GPU-bb")
    space = {"x": js.uniform(0, 1), "together": 2}
    trials = js.Sweep(where, space, trials=6, resources=js.Resources(gpus=2, cpus=3)).run().trials
    assert {trial.metrics["devices"] for trial in trials} == {"4,5", "GPU-aa,GPU-bb"}
    assert all(a.metrics["devices"] != b.metrics["devices"] for a, b in overlapping(trials))
    assert {trial.metrics["threads"] for trial in trials} == {"3"}


def test_fractions_share_a_gpu():
    sweep = js.Sweep(
        where, {"x": js.uniform(0, 1), "together": 4}, trials=8, resources=js.Resources(gpus=0.5)
    )
    trials = sweep.run(js.Local(gpu_ids=[0, 1])).trials
    assert [most_at_once([t for t in trials if t.metrics["devices"] == gpu]) for gpu in "01"] == [2, 2]


def test_a_running_trial_shows_its_silence_and_its_stack():
    sweep = js.Sweep(gated, trials=1).start()
    until(lambda: len(reported(sweep, 1)[0].history) == 3)
    until(lambda: sweep.trials[0].silent_s > 1)
    assert "in wait_for" in sweep.stack(0)
    Path("go").touch()
    assert states(sweep.wait()) == ["complete"]


def test_a_slow_import_in_a_helper_is_loaded_once_unless_the_code_sets_variables():
    def helper():
        loaded = "scipy.fft" in sys.modules
        import scipy.fft  # noqa: F401

        return int(loaded)

    def careful():
        os.environ["SOME_SETTING"] = "1"
        return helper()

    assert js.Sweep(lambda: helper(), trials=1).run().best.metrics == {"value": 1}
    assert js.Sweep(careful, trials=1).run().best.metrics == {"value": 0}


@pytest.mark.torch
def test_what_torch_imports_for_an_optimizer_is_loaded_once():
    import torch

    def train():
        before = set(sys.modules)
        torch.optim.Adam(torch.nn.Linear(1, 1).parameters())
        return {"value": len(sys.modules.keys() - before), "template": os.getppid()}

    first, second = (trial.metrics for trial in js.Sweep(train, trials=2).run(js.Local(1)).trials)
    assert first == second and first["value"] < 20  # A new process imports some 800 modules there.


def test_only_a_launchers_own_variables_are_hidden(monkeypatch):
    names = ["RANK", "RANKER_URL", "MASTER_KEY", "PET_NNODES", "SLURM_STEP_ID", "SLURM_JOB_ID"]
    for name in names:
        monkeypatch.setenv(name, "2")
    sweep = js.Sweep(lambda: {"value": 0, "seen": [name for name in names if name in os.environ]}, trials=1)
    assert sweep.run().best.metrics["seen"] == ["RANKER_URL", "MASTER_KEY", "SLURM_JOB_ID"]


def test_a_process_that_dies_while_it_waits_for_a_trial_costs_none():
    sweep = js.Sweep(gated, {"x": [1, 2]}).start(js.Local(1))
    first = psutil.Process(reported(sweep, 1)[0].metrics["pid"])
    template = first.parent()
    sweep.pause()
    until(lambda: sweep.stack(0))  # The driver has read the ledger this far.
    Path("go").touch()
    (waiting,) = until(lambda: states(sweep) == ["complete"] and template.children())
    waiting.kill()
    until(lambda: not template.children())
    sweep.resume()
    assert [(trial.state, trial.attempts) for trial in sweep.wait().trials] == [("complete", 1)] * 2
