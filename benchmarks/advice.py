"""How often a seeded sweep gets advice: with nothing wrong, and with each of the faults that its results can show."""

import math
import random

import jupysweep as js
from benchmarks import table
from benchmarks.replay import Replay
from jupysweep.views import advice

SPACE = {
    "lr": js.loguniform(1e-5, 1e-1),
    "decay": js.uniform(0.1, 0.9),
    "unused": js.integer(2, 30),
    "kind": ["a", "b"],
}
FAULTS = (None, "edge", "unconverged", "overfit", "failures")
SAMPLERS, SEEDS = ("random", "tpe", "auto"), 40


def advised(fault, sampler, seed, trials=40):
    """The optimum, the noise, the speed of learning and the share of chance failures differ by seed."""
    rng, sweep = random.Random(seed), Replay(SPACE, sampler=sampler, seed=seed)
    best_lr, best_decay = 0 if fault == "edge" else rng.uniform(-4, -2), rng.uniform(0.3, 0.7)
    noise, mishaps, epochs = rng.choice([0, 0.003, 0.02]), rng.choice([0, 0.1]), rng.choice([8, 20, 60])
    shape = rng.choice([lambda t: math.exp(-6 * t), lambda t: 1 / (epochs * t)])
    shape = {"unconverged": lambda t: 1 - t, "overfit": lambda t: 3 * (t - 0.6) ** 2}.get(fault, shape)
    for _ in range(trials):
        trial = sweep.begin(sweep.propose())
        lr, decay = math.log10(trial.params["lr"]), trial.params["decay"]
        if rng.random() < mishaps or (fault == "failures" and lr > -2):
            sweep.end(trial, "failed", math.nan)
            continue
        level = (lr - best_lr) ** 2 / 10 + (decay - best_decay) ** 2 + 0.05 * (trial.params["kind"] == "b")
        level += rng.gauss(0, noise)
        for step in range(1, epochs + 1):
            sweep.report(
                trial.number, step, level + shape(step / epochs) + rng.gauss(0, noise), step == epochs, 0
            )
    return {each.kind for each in advice.on(sweep.state, True, print, print)}


def run():
    def count(fault, sampler):
        found = (advised(fault, sampler, seed) for seed in range(SEEDS))
        return sum(fault in kinds if fault else bool(kinds) for kinds in found)

    rows = ((fault or "none: any advice", *(count(fault, each) for each in SAMPLERS)) for fault in FAULTS)
    return table((f"of {SEEDS} sweeps with the fault", *(f'`"{each}"`' for each in SAMPLERS)), *rows)
