"""The measures of `search`, on real training runs: the compute that each tuner needs for a good model of the digits."""

import contextlib
import tempfile
from pathlib import Path

import numpy

from benchmarks import table
from benchmarks.overhead import measure
from benchmarks.search import SEEDS, WORKERS
from benchmarks.tuners import EPOCHS, TRAININGS

TUNERS = ("Optuna, journal file", 'jupysweep, "auto"', "Ray Tune, reusing actors")


def best_so_far(tuner, seed):
    """After each epoch of any trial."""
    with contextlib.chdir(tempfile.mkdtemp(prefix="", dir=".")):
        measure(tuner, "epochs", 2000, WORKERS, seed, limit_s=600)
        losses = numpy.loadtxt(next(Path().glob("*/losses")), max_rows=TRAININGS * EPOCHS)
    print(f"{tuner}, seed {seed}: {losses[: 10 * EPOCHS].min():.4f} {losses.min():.4f}", flush=True)
    return numpy.minimum.accumulate(losses)


def needed(runs, goal):
    """The median, in full trainings. A run that never gets there counts as the whole budget."""
    return numpy.median((runs > goal).sum(1)) / EPOCHS


def goal_of(runs):
    return numpy.quantile(runs[:, -1], 0.5, method="higher")


def speed_up(theirs, own):
    return needed(theirs, goal_of(theirs)) / needed(own, goal_of(theirs))


def run():
    found = {tuner: numpy.array([best_so_far(tuner, seed) for seed in range(SEEDS)]) for tuner in TUNERS}
    theirs, rng, rows = found[TUNERS[0]], numpy.random.default_rng(0), []
    for tuner, runs in found.items():
        drawn = [speed_up(rng.choice(theirs, SEEDS), rng.choice(runs, SEEDS)) for _ in range(2000)]
        low, high = numpy.quantile(drawn, [0.05, 0.95])
        rows.append(
            (
                tuner,
                f"{(runs[:, -1] <= goal_of(theirs)).sum()} of {SEEDS}",
                f"{needed(runs, goal_of(theirs)):.1f}",
                "" if runs is theirs else f"{speed_up(theirs, runs):.2f} ({low:.2f} to {high:.2f})",
                *(f"{numpy.median(runs[:, count * EPOCHS - 1]):.4f}" for count in (10, TRAININGS)),
            )
        )
    heads = "reach the goal", "trainings to the goal", "speed-up", "loss at 10 trainings", f"at {TRAININGS}"
    return table(("", *heads), *rows)
