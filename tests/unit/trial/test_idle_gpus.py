"""A trial that would hold a GPU and train without it. Modules stand in for torch and NVML."""

import os
from types import SimpleNamespace

import pytest
from objectives import wait_for
from support import main_program, until, write

import jupysweep as js
from jupysweep.trial.node.usage import Meter

TORCH = """
    import types
    initial_seed, manual_seed = (lambda: 2**40), (lambda seed: None)
    cuda = types.SimpleNamespace(is_available=lambda: False, device_count=lambda: 0)
"""
DEFINE = """
def train(x):
    return x + len(str({used}))
try:
    js.Sweep(train, {{"x": [1]}}, resources=js.Resources(gpus={gpus}))
except js.SweepError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "used", "is_refused"),
    [
        ("use_gpu = torch.cuda.device_count() > 0", "use_gpu", True),
        ("where = 'cpu'\nif torch.cuda.is_available():\n    where = 'cuda'", "where", True),
        ("has = torch.cuda.is_available()\nconfig = {'device': 'cuda' if has else 'cpu'}", "config", True),
        ("from settings import DEVICE", "DEVICE", True),
        ("import settings", "settings.DEVICE", False),  # The trial's own import looks again.
        (
            "d = torch.cuda.is_available()\ndef pick():\n    global d\n    d = 1\n    return d",
            "pick()",
            False,
        ),
        ("storage = 'cpu'", "storage", False),
        ("def pick():\n    return torch.cuda.is_available()", "pick()", False),
    ],
)
def test_a_device_that_was_chosen_where_there_is_no_gpu_is_refused_by_name(setup, used, is_refused):
    write("torch.py", TORCH)
    write("settings.py", "import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'")
    said = main_program(f"import torch\n{setup}\n{DEFINE.format(used=used, gpus=1)}")
    assert (f"uses {used!r}, which was set by looking for a GPU" in said) == is_refused
    assert "GPU" not in main_program(f"import torch\n{setup}\n{DEFINE.format(used=used, gpus=0)}")


@pytest.mark.slow
def test_a_trial_that_puts_nothing_on_its_gpu_is_pointed_out_as_it_runs(monkeypatch):
    monkeypatch.setattr("jupysweep.views.usage.IDLE_GPU_S", 1)
    sweep = js.Sweep(lambda: wait_for("go") or 0, trials=1, resources=js.Resources(gpus=1))
    sweep.start(js.Local(gpu_ids=[0]))
    (problem,) = until(lambda: sweep.problems)
    assert "Trial 0 has held a GPU" in problem and "put nothing on it" in problem


class NVMLError(Exception):
    pass


def unsupported(card):
    raise NVMLError


@pytest.mark.parametrize(
    ("programs", "used", "busy", "expected"),
    [
        ([], 0, 0, 0),
        ([os.getppid()], 0, 0, 0),
        ([os.getpid()], 0, 0, 1),
        ([4194000], 0, 0, 1),  # In a container, NVML gives the host's process ids.
        ([], 2 << 30, 0, 1),
        ([], None, 80, 1),  # Unified memory.
    ],
    ids=range(6),
)
def test_whether_a_trial_uses_its_gpu(monkeypatch, programs, used, busy, expected):
    nvml = SimpleNamespace(
        NVMLError=NVMLError,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(total=16 << 30, used=0),
        nvmlDeviceGetComputeRunningProcesses=lambda card: [],
        nvmlDeviceGetUtilizationRates=lambda card: SimpleNamespace(gpu=busy),
    )
    monkeypatch.setattr("jupysweep.trial.node.usage._nvml", lambda: nvml)
    meter = Meter(["0"], False)
    listed = [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in programs]
    nvml.nvmlDeviceGetComputeRunningProcesses = lambda card: listed
    nvml.nvmlDeviceGetMemoryInfo = (
        unsupported if used is None else lambda card: SimpleNamespace(total=16 << 30, used=used)
    )
    meter.sample([os.getpid()])
    assert (meter.read()["gpu_used"], meter.read()["gpu_utilisation"]) == (expected, busy / 100)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("body", "space", "name"), [("net(x)", "'x': 1", "net"), ("x", "'x': 1, 'device': device", "device")]
)
def test_a_model_or_a_parameter_that_was_put_on_the_cpu_is_refused(body, space, name, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    said = main_program(
        f"""
        import torch
        device = "cuda" if torch.cuda.is_available() else "cpu"
        net = torch.nn.Linear(1, 1).to(device)
        try:
            js.Sweep(lambda x, **more: {body}, {{{space}}}, resources=js.Resources(gpus=1))
        except js.SweepError as error:
            print(error)
        """
    )
    assert f"uses {name!r}, which was set by looking for a GPU" in said
