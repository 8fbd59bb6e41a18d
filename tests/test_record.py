"""The folder's ledger, and how code and data are told apart."""

import argparse
import functools
import shutil

import optuna
import pandas
import pytest
from objectives import square

import jupysweep as js
from jupysweep.record import store
from jupysweep.spec.fingerprint import Fingerprint


@pytest.mark.parametrize("harm", ["none", "removed", "cut short", "alone"])
def test_packs_and_single_files_give_the_same_state(monkeypatch, harm):
    monkeypatch.setattr(store, "PACK", 4)
    sweep = js.Sweep(square, {"x": js.uniform(0, 1)}, name="s")
    for x in range(10):
        js.open("s").enqueue({"x": x})
    first, second = sorted(sweep.path.glob("ledger/*.jsonl"))
    assert (first.name, second.name) == ("0-3.jsonl", "4-7.jsonl")
    if harm == "removed":
        first.unlink()
    elif harm == "cut short":
        second.write_bytes(second.read_bytes().rpartition(b"\n")[0])
    elif harm == "alone":
        for number in range(8):
            shutil.move(sweep.path / f"ledger/{number}.json", ".")
    assert [trial.params["x"] for trial in js.open("s").trials] == list(range(10))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: argparse.Namespace(data=f"set {n}"),
        lambda n: range(n),
        lambda n: pandas.DataFrame({"x": [n, 1.5], "name": ["a", "b"]}),
        lambda n: optuna.samplers.TPESampler(seed=n),
        lambda n: optuna.pruners.PatientPruner(optuna.pruners.MedianPruner(n), 1),
    ],
)
def test_a_version_changes_with_the_data_and_only_then(make):
    one, same, other = (Fingerprint(functools.partial(square, make(n))).version for n in (1, 1, 2))
    assert one == same != other
