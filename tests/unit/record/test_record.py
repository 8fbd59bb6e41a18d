"""The folder's ledger, and how code and data are told apart."""

import shutil

import pytest
from objectives import square

import jupysweep as js
from jupysweep.record import store


@pytest.mark.parametrize("harm", ["none", "removed", "cut short", "alone"])
def test_packs_and_single_files_give_the_same_state(monkeypatch, harm):
    monkeypatch.setattr(store, "PACK", 4)
    monkeypatch.setattr("jupysweep.record.layout.PACK", 4)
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
