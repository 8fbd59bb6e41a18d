"""GPUs that are shared, taken, missing or broken. A script stands in for nvidia-smi."""

import collections
import os
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from objectives import wait_for
from support import cli, driver_pid, running, states, until, values, write

import jupysweep as js
from jupysweep.record.state.hardware import Hardware
from jupysweep.trial.node.devices import visible_gpus
from jupysweep.trial.node.gpu_locks import GpuLocks
from jupysweep.trial.startup.pinning import own_choice

GPU = js.Resources(gpus=1)


@pytest.fixture
def two_gpus(stand_in, workdir):
    """The files `.cards` and `.programs` are what it prints."""
    write(".cards", "0, GPU-aa, 0, 8000\n1, GPU-bb, 0, 8000\n")
    write(".programs", "")
    stand_in(
        "nvidia-smi", f'case "$1" in --query-gpu*) cat {workdir}/.cards;; *) cat {workdir}/.programs;; esac'
    )


def held(x):
    js.report(value=0, gpu=os.environ["CUDA_VISIBLE_DEVICES"])
    wait_for("go")


def gpus_of(sweep):
    return [trial.metrics["gpu"] for trial in sweep.trials if trial.metrics]


@given(
    st.lists(st.sampled_from([0.2, 1 / 3, 0.5, 1, 2]), min_size=1, max_size=3), st.lists(st.integers(-5, 5))
)
def test_no_gpu_is_overfilled_by_any_number_of_sweeps(sizes, moves):
    sweeps, taken = [(GpuLocks("0123", size), size) for size in sizes], []
    for move in moves:
        locks, size = sweeps[move % len(sweeps)]
        if move < 0 and taken:
            locks, _, share = taken.pop(move % len(taken))
            locks.give_back(share)
        elif share := locks.take():
            taken.append((locks, size, share))
        elif len(sweeps) == 1:
            assert round(len(taken) * size, 6) == 4
        load = collections.Counter()
        for _, size, share in taken:
            load.update(dict.fromkeys(share.ids, min(1, size)))
        assert max(load.values(), default=0) <= 1.000001
    for locks, _, share in taken:
        locks.give_back(share)


@pytest.mark.slow
def test_sweeps_and_agents_take_turns_and_a_killed_one_frees_its_gpu(two_gpus):
    first, second, third = (js.Sweep(held, {"x": [x]}, name=f"s{x}", resources=GPU) for x in range(3))
    first.start()
    with running("jupysweep", "agent", "s1"):
        until(lambda: gpus_of(first) and gpus_of(second))
        assert sorted(gpus_of(first) + gpus_of(second)) == ["0", "1"]
        (problem,) = until(lambda: third.start().problems)
        assert "Waiting for a GPU" in problem and "another of your sweeps" in problem
        os.kill(driver_pid(first), signal.SIGKILL)
        assert until(lambda: gpus_of(third)) == gpus_of(first)
        until(lambda: not third.problems)
        Path("go").touch()
        third.wait(), second.wait()


@pytest.mark.parametrize(
    ("used", "programs", "gpus", "expected"),
    [
        (1500, "", 1, "0"),  # A desktop.
        (1500, f"{os.getpid()}, GPU-aa, 1500", 1, "1"),
        (1500, f"{os.getpid()}, GPU-aa, 1500", 0.5, "0"),
        (1500, "4194000, GPU-aa, 1500", 1, "0"),  # In a container, this may be the notebook.
        (7000, "4194000, GPU-aa, 7000", 1, "1"),
        (7000, "", 1, "1"),  # A program in another container.
        (7000, f"{os.getppid()}, GPU-aa, 7000", 1, "0"),  # The notebook itself.
    ],
    ids=range(7),
)
def test_a_gpu_that_another_program_fills_is_passed_over(two_gpus, used, programs, gpus, expected):
    write(".cards", f"0, GPU-aa, {used}, 8000\n1, GPU-bb, 0, 8000\n")
    write(".programs", programs)
    locks = GpuLocks(["0", "1"], gpus)
    locks.give_back(taken := locks.take())
    assert taken.ids == [expected]


def test_a_gpu_has_one_lock_under_any_of_its_names(two_gpus):
    locks = GpuLocks(["1"], 1)
    taken = locks.take()
    assert GpuLocks(["GPU-bb"], 1).take() is None
    locks.give_back(taken)


def test_an_inherited_number_is_cudas_and_not_nvidia_smis(two_gpus, monkeypatch):
    locks = GpuLocks(["1"], 1)
    taken = locks.take()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.setattr("jupysweep.trial.node.devices._in_cuda_order", lambda: ["GPU-bb", "GPU-aa"])
    others = GpuLocks(["0", "1"], 1)
    other = others.take()
    assert other.ids == ["1"] and others.take() is None
    locks.give_back(taken)
    others.give_back(other)


def test_the_gpus_that_a_failing_nvidia_smi_lists_are_used(stand_in):
    stand_in("nvidia-smi", "echo '1, GPU-bb, 0, 8000'; echo 'GPU 0 has fallen off the bus' >&2; exit 255")
    assert visible_gpus() == ["1"]


def test_a_host_whose_nvidia_smi_lists_nothing_and_fails_is_not_taken_for_one_without_gpus(stand_in):
    stand_in("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    with pytest.raises(js.SweepError, match=r"nvidia-smi fails on .*version mismatch"):
        js.Sweep(lambda x, device: x, {"x": [1], "device": "cuda"}).run()
    assert values(js.Sweep(lambda x: x, {"x": [1]}).run()) == [1]


@pytest.mark.parametrize(("device", "expected"), [("cuda:0", 1), ("cpu", 0)])
def test_an_objective_that_names_a_gpu_as_its_device_gets_one(two_gpus, device, expected):
    settings = {"device": device}

    def train(x):
        return len(os.environ["CUDA_VISIBLE_DEVICES"]) * len(settings)

    assert values(js.Sweep(train, {"x": [1]}).run()) == [expected]


def test_a_gpu_that_the_host_lacks_is_refused(two_gpus):
    with pytest.raises(js.SweepError, match="this machine has no GPU 2; it has 0, 1"):
        js.Sweep(held, {"x": 1}, resources=GPU).start(js.Local(gpu_ids=[1, 2]))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "2,3"}, "23"),
        ({"ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2"}, "6"),
        ({"SLURM_JOB_ID": "7"}, ""),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1"}, "1"),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "4,5"}, "01"),
    ],
)
def test_which_gpus_are_visible(two_gpus, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert visible_gpus() == list(expected)


@pytest.mark.parametrize(
    ("value", "own", "rank", "expected"),
    [
        ("0", "3", None, "3"),
        ("2", "3", None, "3"),
        ("0,1,2,3", "56", None, "5,6"),
        ("1", "12", "1", "2"),
        ("1", "12", "0", "1"),
        ("0", "", None, ""),
        ("-1", "3", None, "-1"),
    ],
)
def test_a_scripts_choice_is_among_its_own_gpus(value, own, rank, expected):
    assert own_choice(value, list(own), rank) == expected


@pytest.mark.parametrize(
    "command", ["python train.py ${args}", "sh -c 'CUDA_VISIBLE_DEVICES=0 python show.py' ${args}"]
)
def test_a_script_that_picks_gpu_0_gets_its_own(monkeypatch, command):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0,1")
    write("show.py", "import os\nos.system('echo value: $CUDA_VISIBLE_DEVICES$HIP_VISIBLE_DEVICES')")
    write("train.py", "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'\nimport show")
    assert values(js.Sweep(command, {"x": [1]}, resources=GPU).run(js.Local(gpu_ids=[3]))) == [33]


@pytest.mark.parametrize(
    ("imports", "options", "expected"), [("nets", [], 1), ("nets", ["--gpus=0"], 0), ("json", [], 0)]
)
def test_with_no_resources_given_an_objective_that_uses_a_gpu_library_gets_one(
    two_gpus, imports, options, expected
):
    write("nets/__init__.py", "from . import small")
    write("nets/small.py", "def build():\n    import jax.numpy as np")
    write(
        "train.py",
        f"import os, sys, {imports}\nsys.argv[1]\nprint('value:', len(os.environ['CUDA_VISIBLE_DEVICES']))",
    )
    cli("run", "train.py", "x=1,2", "--name=s", *options)
    assert values(js.open("s")) == [expected] * 2
    assert bool(js.open("s").usage.gpu_hours_used) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "error", ["CUDA error: uncorrectable ECC error encountered", "an illegal memory access"]
)
def test_one_bad_gpu_costs_no_trial(error):
    def train(x):
        if os.environ["CUDA_VISIBLE_DEVICES"] == "3":
            raise RuntimeError(error)
        js.report(value=x)
        wait_for("go")

    sweep = js.Sweep(train, {"x": js.uniform(0, 1)}, trials=16, sampler="random", resources=GPU)
    sweep.start(js.Local(gpu_ids=range(4)))
    until(lambda: any("GPU 3 of" in problem and error in problem for problem in sweep.problems))
    Path("go").touch()
    assert states(sweep.wait()) == ["complete"] * 16


def test_a_gpu_is_used_again_if_its_trials_fail_elsewhere_too():
    hardware = Hardware()

    def end(trial, gpu, state):
        claim = {"hosts": ["h"], "devices": [[gpu]]}
        hardware.ended(claim, {"trial": trial, "state": state, "cause": state, "error": "out of memory"})

    for trial in range(10, 13):
        end(trial, "1", "failed")
    assert hardware.suspect([], lambda: False) is None
    for trial in range(5):
        end(trial, "0", "complete")
    hardware.set_aside(hardware.suspect([], lambda: False))
    assert list(hardware.aside) == [("h", "1")]
    end(10, "0", "failed")
    assert (hardware.aside, hardware.suspect([], lambda: False)) == ({}, None)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["start s --local", "agent s"])
def test_resources_that_change_while_it_runs_are_used(place):
    def train(x):
        wait_for("go")
        return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))

    sweep = js.Sweep(train, {"x": [1, 2, 3]}, name="s", resources=GPU)
    with running("jupysweep", *place.split(), "--slots=1", "--gpu-ids=0,1") as process:
        until(lambda: sweep.trials)
        js.Sweep(train, {"x": [1, 2, 3]}, name="s", resources=js.Resources(gpus=2))
        Path("go").touch()
        assert process.wait() == 0
    assert values(sweep) == [len(trial.provenance["devices"][0]) for trial in sweep.trials] == [1, 2, 2]
    assert [job["gpus"] for job in sweep.jobs] == [1, 2]
