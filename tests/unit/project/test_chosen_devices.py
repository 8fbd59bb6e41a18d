"""Devices that a function such as `main` chooses by looking for a GPU, and leaves to the objective."""

import functools
import runpy
import sys
import textwrap
from types import SimpleNamespace

import pytest
from support import write

from jupysweep.project.chosen_devices import without_gpu
from jupysweep.project.fingerprint import Fingerprint

LOOK = "'cuda' if cuda.is_available() else 'cpu'"
CUDA = SimpleNamespace(is_available=lambda: False)


def pick():
    return "cuda" if CUDA.is_available() else "cpu"


@pytest.mark.parametrize(
    ("body", "objective", "expected"),
    [
        (f"device = {LOOK}", "lambda: device", ["device"]),
        (f"device = {LOOK}\nconfig = dict(device=device)", "lambda: config", ["config"]),
        (f"def choose():\n    return {LOOK}\nd = choose()\nconfig = [d]", "lambda: config", ["config"]),
        ("from devices import pick\nd = pick()\nconfig = [d]", "lambda: config", ["config"]),
        ("device = Accelerator().device", "lambda: device", ["device"]),
        ("device = Accelerator().device", "partial(print, device=device)", ["device"]),
        ("device = 'cpu'", "lambda: device", []),
        (f"config = dict(device={LOOK}, epochs=2)", f"lambda: ({LOOK}, config['epochs'])", []),
        ("STORAGE = Accelerator()", "store", []),
    ],
)
def test_a_device_in_a_local_variable(monkeypatch, body, objective, expected):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "devices", SimpleNamespace(pick=pick))
    main = textwrap.indent(f"{body}\nreturn check({objective})", "    ")
    script = write(
        "main.py", f"STORAGE = 'cpu'\ndef store(): return STORAGE\ndef main():\n{main}\nfound = main()"
    )
    names = {
        "cuda": CUDA,
        "partial": functools.partial,
        "Accelerator": lambda: SimpleNamespace(device="cpu"),
        "check": lambda function: without_gpu(function, Fingerprint(function).held),
    }
    assert runpy.run_path(str(script.resolve()), names, "__main__")["found"] == expected
