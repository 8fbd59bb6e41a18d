"""What it costs a trial that its files are watched, and that it has a folder of its own."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jupysweep as js
from benchmarks import table

ROUNDS = 7

# The same script is run by hand and as a trial. Each figure is the fastest of several, in milliseconds.
SCRIPT = """
import copy, json, time

def fastest(work):
    times = []
    for _ in range(5):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times) * 1000

def opens(paths):
    for path in paths:
        open(path, "rb").close()

began = time.perf_counter()
import pandas, sklearn.ensemble
found = {"imports": (time.perf_counter() - began) * 1000}
tree = [{"a": [1, 2.0, "x"], "b": {"c": (n, [n])}} for n in range(5000)]
found["deepcopy"] = fastest(lambda: copy.deepcopy(tree))
found["same"] = fastest(lambda: opens(["data/0/0.png"] * 10_000))
found["many"] = fastest(lambda: opens(f"data/{n // 1000}/{n}.png" for n in range(10_000)))
print(json.dumps(found))
"""
ROWS = {
    "same": "`open` of one file, 10,000 times",
    "many": "`open` of 10,000 files",
    "imports": "Importing pandas and scikit-learn",
    "deepcopy": "`copy.deepcopy` of 5,000 nested dicts",
}


def watched():
    Path("timed.py").write_text(SCRIPT)
    for n in range(10_000):
        Path(f"data/{n // 1000}").mkdir(parents=True, exist_ok=True)
        Path(f"data/{n // 1000}/{n}.png").write_text("x")
    alone, trials = [], []
    for n in range(ROUNDS):
        alone.append(json.loads(subprocess.check_output([sys.executable, "timed.py"])))
        trials.append(
            js.Sweep("timed.py", name=f"round-{n}", trials=1, minimize="same").run(js.Local(1)).best.metrics
        )
    for name, label in ROWS.items():
        by_hand, in_trial = (min(each[name] for each in found) for found in (alone, trials))
        yield label, f"{by_hand:.1f}", f"{in_trial:.1f}", f"{in_trial / by_hand:.2f}×"


def no_op_ms(**options):
    """From a trial's claim to its function, and to the next trial's function; and the files that are left."""
    sweep = js.Sweep(lambda x: time.time(), {"x": list(range(60))}, sampler="grid", **options).run(
        js.Local(1)
    )
    with sweep.view.reading() as state:
        moments = [(each.attempts[0].claim["time"], each.metrics["value"]) for each in state.trials]
    ready = statistics.median(began - claimed for claimed, began in moments)
    whole = statistics.median(later[1] - earlier[1] for earlier, later in itertools.pairwise(moments))
    return ready * 1000, whole * 1000, sum(len(names) for _, _, names in os.walk(sweep.path / "work"))


def own_folder():
    source = Path(statistics.__file__).read_text()[:8000]
    for n in range(500):
        Path(f"pkg{n // 25}").mkdir(exist_ok=True)
        Path(f"pkg{n // 25}/m{n}.py").write_text(f"# {n}\n{source}")
    labels = "Until the function starts, ms", "A whole no-op trial, ms", "Files left in `work/`"
    rows = zip(labels, no_op_ms(), no_op_ms(outputs=["model.pt"]), strict=True)
    cells = ((label, f"{shared:.0f}", f"{own:.0f}") for label, shared, own in rows)
    return table(("500 source files", "in the project", "in its own folder"), *cells)


def run():
    for name in ("watched", "own"):
        os.mkdir(name)
    os.chdir("watched")
    rows = list(watched())
    os.chdir("../own")
    return table(("", "alone, ms", "with jupysweep, ms", ""), *rows) + "\n\n" + own_folder()
