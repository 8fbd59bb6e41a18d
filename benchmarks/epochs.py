"""The epochs that each tuner trains for, over all its trials, until one reaches a set accuracy on the digits."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from benchmarks import table
from benchmarks.digits import TUNERS
from benchmarks.overhead import measure

SEEDS = 12


def epochs(tuner, seed):
    with contextlib.chdir(tempfile.mkdtemp(prefix="", dir=".")):
        measure(tuner, "digits", 2000, seed=seed, limit_s=600)
        done, ends = (next(Path().glob(f"*/{name}")).read_text().split() for name in ("done", "epochs"))
    return sum(float(each) <= float(done[0]) for each in ends)


def run():
    counts = {tuner: [epochs(tuner, seed) for seed in range(SEEDS)] for tuner in TUNERS}
    rows = ((tuner, len(each), f"{statistics.median(each):.0f}", max(each)) for tuner, each in counts.items())
    return table(("", "seeds", "median epochs", "worst"), *rows)
