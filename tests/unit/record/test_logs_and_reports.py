"""Long histories stay on disk, and lose no report."""

import json
import os
import random
import tracemalloc

import pytest
from support import steps

import jupysweep as js
from jupysweep.project.arguments import read_definition
from jupysweep.record import logs
from jupysweep.record.folder import Folder
from jupysweep.record.logs import LogReader, LogWriter
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.intermediate import Intermediate


def claimed(trials, **settings):
    given, state = read_definition(lambda: 0, snapshot=False, **settings)[0], State()
    state.apply({"op": "define", "given": given, "set": given})
    state.apply({"op": "join", "starts": True, "driver": "d", "time": 0})
    for number in range(trials):
        claim = {
            "op": "claim",
            "trial": number,
            "attempt": 0,
            "driver": "d",
            "time": 0,
            "hosts": ["h"],
            "devices": [[]],
        }
        state.apply(claim | {"code": state.definition.objective.version, "gpus": 0, "cpus": 1})
    return state


def report(state, writer, trial, row, **more):
    fact = {"op": "report", "trial": trial, "attempt": 0, "row": row, **more}
    state.apply_fact("d", fact)
    writer.add(json.dumps(fact, separators=(",", ":")).encode() + b"\n")


@pytest.mark.parametrize("seed", range(10))
def test_the_writer_and_any_reader_give_every_report_back(seed, workdir, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", 700)
    folder = Folder.create(workdir / "s")
    rng, path, rows = random.Random(seed), folder.facts("d"), [[], [], []]
    own, following, late = (claimed(3, score="best") for _ in range(3))
    writer, reader = LogWriter(path, "d", own), LogReader(folder, "d", following)
    for _ in range(900):
        trial = rng.randrange(3)
        rows[trial].append(
            {"step": len(rows[trial]) + 1, "value": rng.random(), "text": '\n{"op":"report","trial":1'}
        )
        report(own, writer, trial, rows[trial][-1], checkpoint=str(len(rows[trial])))
        if rng.random() < 0.1:
            writer.flush(sync=False)
        if rng.random() < 0.02:
            reader.read()
    writer.flush(sync=False)
    reader.read()
    late.apply(
        {
            "op": "end",
            "trial": 1,
            "attempt": 0,
            "state": "pruned",
            "cause": "pruned",
            "metrics": {},
            "time": 0,
        }
    )
    LogReader(folder, "d", late).read()
    for state in (own, following, late):
        for trial, expected in zip(state.trials, rows, strict=True):
            skip, best = rng.randrange(len(expected)), min(expected, key=lambda row: row["value"])["step"]
            assert list(trial.rows(skip)) == expected[skip:]
            assert (trial.tally.best, trial.restart) == (
                (best, str(best)),
                (len(expected), str(len(expected))),
            )


@pytest.mark.parametrize("seed", range(5))
def test_the_index_spares_a_reader_the_log_and_changes_nothing(seed, workdir, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", 1500)
    folder = Folder.create(workdir / "s")
    rng, path = random.Random(seed), folder.facts("d")
    index = path.with_suffix(".index")
    writer = LogWriter(path, "d", own := claimed(3))
    for step in range(3000):
        trial = 2 if 1000 < step < 1100 else rng.randrange(2)
        report(
            own, writer, trial, {"step": step, "value": rng.random()}, **{"kept": 0} if step == 500 else {}
        )
        if rng.random() < 0.01:
            note = {"op": "note", "trial": trial, "attempt": 0, "kind": "user", "key": str(step), "value": 1}
            writer.add(json.dumps(note).encode() + b"\n")
        if rng.random() < 0.2:
            writer.flush(sync=False)
    writer.flush(sync=False)

    def read():
        """What it finds, and how many bytes it scans for that. The last trial is still running."""
        state, scanned, counts = claimed(3), [], logs._counts
        for trial in (0, 1):
            end = {"op": "end", "trial": trial, "attempt": 0, "state": "pruned", "cause": "pruned"}
            state.apply(end | {"metrics": {}, "time": 0})
        with monkeypatch.context() as patch:
            patch.setattr(logs, "_counts", lambda data: scanned.append(len(data)) or counts(data))
            LogReader(folder, "d", state).read()
        return [(list(each.rows()), each.notes("user")) for each in state.trials], sum(scanned)

    log, summaries = path.read_bytes(), index.read_bytes()
    assert read()[1] < len(log) / 5
    for log_size, index_size in ((None, None), (None, 999), (len(log) // 2, None)):
        path.write_bytes(log[:log_size])
        index.write_bytes(summaries[:index_size])
        found = read()[0]
        index.unlink()
        assert found == read()[0] and all(rows for rows, _ in found)


def test_a_drivers_memory_does_not_grow_with_the_reports(workdir):
    state, sizes = claimed(1, pruner="median"), []
    writer, values = LogWriter(workdir / "log", "d", state), Intermediate(state.definition)
    tracemalloc.start()
    try:
        for step in range(1, 30_001):
            report(state, writer, 0, {"step": step, "value": 1 / step})
            if step % 100 == 0:
                shown = values.of(state.trials[0])
                writer.flush(sync=False)
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[200:]) - max(sizes[:100]) < 200_000  # The reports in between would take 10 MB.
    assert shown.keys() >= {*range(1, 257), 30_000} and len(shown) < 1200


def test_a_long_trial_resumes_and_its_history_is_read_only_when_asked_for(monkeypatch):
    def train():
        for step in range((js.restore() or 0) + 1, 12_001):
            js.report(value=abs(step - 3000), checkpoint=step if step % 3000 == 0 else None)
            if step == 7500 and not js.current().attempt:
                os._exit(1)

    js.Sweep(train, name="s", trials=1, retries=1, score="best").run()
    with monkeypatch.context() as patch:
        patch.setattr("jupysweep.record.reports.Reports.read", None)
        patch.setattr(TrialRecord, "tally", None)
        best = js.open("s").best
        assert (best.best_step, best.restore(), best.attempts) == (3000, 3000, 2)
    assert steps(best) == list(range(1, 12_001))
