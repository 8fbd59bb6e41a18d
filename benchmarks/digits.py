"""Wall time to reach a set accuracy on the digits."""

import statistics

from benchmarks import table
from benchmarks.overhead import measure

TUNERS = ("jupysweep", 'jupysweep, "auto"', "Optuna, journal file", "Ray Tune, reusing actors")


def run():
    times = {tuner: [] for tuner in TUNERS}
    for seed in range(5):
        for tuner in TUNERS:
            times[tuner].append(measure(tuner, "digits", 2000, seed=seed, limit_s=600)[1])
    ours = statistics.median(times["jupysweep"])
    rows = (
        (
            tuner,
            f"{statistics.median(each):.1f}",
            f"{statistics.median(each) / ours:.2f}",
            ", ".join(f"{s:.1f}" for s in each),
        )
        for tuner, each in times.items()
    )
    return table(("", "median seconds", "over jupysweep's", "each seed"), *rows)
