"""What freezing a project costs, beside running its live files."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import jupysweep as js
from benchmarks import table

DEFINE = """
import sys, time, jupysweep as js, model
js.Sweep
began = time.perf_counter()
js.Sweep(model.train, {"x": [1]}, name=sys.argv[1], snapshot=sys.argv[2] == "frozen")
print(time.perf_counter() - began)
"""
TRIALS = 1000


def define_s(name, how):
    return float(
        subprocess.run([sys.executable, "-c", DEFINE, name, how], capture_output=True, check=True).stdout
    )


def no_op_rate(objective):
    sweep = js.Sweep(objective, {"x": js.uniform(0, 1)}, trials=TRIALS, sampler="random")
    began = time.perf_counter()
    subprocess.run(["jupysweep", "agent", sweep.path, "--slots=2"], check=True, capture_output=True)
    return TRIALS / (time.perf_counter() - began)


def run():
    Path("model.py").write_text("def train(x): return x")
    sys.path.insert(0, os.getcwd())
    from model import train

    os.mkdir("empty")
    source = Path(statistics.__file__).read_text()[:8000]
    for n in range(5000):
        Path(f"pkg{n // 50}").mkdir(exist_ok=True)
        Path(f"pkg{n // 50}/m{n}.py").write_text(f"# {n}\n{source}")
    for n in range(100_000):
        Path(f"data/{n // 100}").mkdir(parents=True, exist_ok=True)
        Path(f"data/{n // 100}/{n}.json").touch()
    rows = [
        (
            "`Sweep(…)`, the first time, s",
            [(define_s(f"a{n}", "frozen"), define_s(f"b{n}", "live")) for n in range(3)],
        ),
        ("`Sweep(…)` again, s", [(define_s("a0", "frozen"), define_s("b0", "live")) for _ in range(3)]),
    ]
    cells = [
        (name, *(f"{statistics.median(each):.2f}" for each in zip(*pairs, strict=True)))
        for name, pairs in rows
    ]
    rates = []
    for _ in range(3):
        large = no_op_rate(train)
        os.chdir("empty")
        rates.append((large, no_op_rate(lambda x: x)))
        os.chdir("..")
    large, empty = map(statistics.median, zip(*rates, strict=True))
    cells.append(("No-op trials/s", f"{large:.0f} ({large / empty:.2f}×)", f"{empty:.0f}"))
    return table(("", "frozen", "with nothing to freeze"), *cells)
