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
    for _ in range(ROUNDS):
        alone.append(json.loads(subprocess.check_output([sys.executable, "timed.py"])))
        trials.append(js.Sweep("timed.py", trials=1, minimize="same").run(js.Local(1)).best.metrics)
    for name, label in ROWS.items():
        by_hand, in_trial = (min(each[name] for each in found) for found in (alone, trials))
        yield label, f"{by_hand:.1f}", f"{in_trial:.1f}", f"{in_trial / by_hand:.2f}×"


def between_trials_ms(**options):
    """From one trial's function to the next one's, which covers building a folder and removing it."""
    sweep = js.Sweep(lambda x: time.time(), {"x": list(range(60))}, sampler="grid", **options)
    moments = sorted(each.metrics["value"] for each in sweep.run(js.Local(1)).trials)
    gaps = (later - earlier for earlier, later in itertools.pairwise(moments))
    left = [name for _, _, names in os.walk(sweep.path / "work") for name in names]
    return statistics.median(gaps) * 1000, len(left)


def own_folder():
    source = Path(statistics.__file__).read_text()[:8000]
    for n in range(500):
        Path(f"pkg{n // 25}").mkdir(exist_ok=True)
        Path(f"pkg{n // 25}/m{n}.py").write_text(f"# {n}\n{source}")
    (shared, _), (own, left) = between_trials_ms(), between_trials_ms(outputs=["model.pt"])
    label = f"One no-op trial in the project, and in its own folder of 500 source files ({left} files left)"
    return label, f"{shared:.1f}", f"{own:.1f}", f"+{own - shared:.0f} ms"


def run():
    for name in ("watched", "own"):
        os.mkdir(name)
    os.chdir("watched")
    rows = list(watched())
    os.chdir("../own")
    return table(("", "alone, ms", "with jupysweep, ms", ""), *rows, own_folder())
