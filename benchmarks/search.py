"""The compute that a search needs for a good result, on recorded learning curves; and its regret on test functions."""

import functools
import math
import multiprocessing
import statistics
import sys
import time

import numpy
import optuna
from threadpoolctl import threadpool_limits

import jupysweep as js
from benchmarks import REPOSITORY, functions, table
from benchmarks.replay import Replay

CURVES = REPOSITORY.parent / "shared/curves"
TASKS = ("imagenet_alexnet", "mnli_deberta", "taskset_lstm32", "taskset_gru32", "nmt_so_en")
SEEDS, WORKERS = 30, 4
THEIRS, AUTO = {"sampler": "tpe", "pruner": "asha"}, {"sampler": "auto", "pruner": "auto"}
sys.path.append(str(CURVES))


@functools.cache
def task_of(name):
    import simulate

    return simulate.Task(CURVES / f"{name}.npz")


def replay(name, seed, budget, settings, goal=-math.inf, default=None, earlier=None):
    """Rows of compute and regret, and the sweep. It ends once the goal is reached."""
    import simulate

    task = task_of(name)
    space = {f"x{n}": js.uniform(0, 1) for n in range(task.dim)}
    defaults = dict(zip(space, default, strict=True)) if default else None
    sweep = Replay(space, defaults, earlier, seed=seed, **settings)
    report, limit = sweep.report, Budget(budget)

    def watched(number, step, value, done, cost):
        limit.is_over = task.regret(value) <= goal
        return report(number, step, value, done, cost)

    sweep.report = watched
    return simulate.run(task, sweep, WORKERS, limit), sweep


class Budget(float):
    """One that can be ended early."""

    is_over = False

    def __lt__(self, spent):
        return self.is_over or float(self) < spent


def theirs(name, seed):
    """With the sweep's results, for the task that it is the earlier one of."""
    trace, sweep = replay(name, seed, 30, THEIRS)
    return trace, sweep.results()


def ours(name, seed, goal, default=None, earlier=None):
    return replay(name, seed, 100, AUTO, goal, default, earlier)[0]


def poor_defaults(name):
    """One for each seed, from the worst quarter of the recorded runs."""
    task = task_of(name)
    worst = numpy.argsort([curve[-1] for curve in task.curves])[-len(task.curves) // 4 :]
    return task.X[numpy.random.default_rng(0).choice(worst, SEEDS)].clip(0, 1).tolist()


def curves(pool):
    import simulate

    def each(work, name, *more):
        return pool.starmap(
            work, [(name, seed, *(given[seed] for given in more)) for seed in range(SEEDS)], 1
        )

    earlier = {name: task_of(name).meta.get("earlier") for name in TASKS}
    names = dict.fromkeys([*TASKS, *filter(None, earlier.values())])
    baseline = {name: list(zip(*each(theirs, name), strict=True)) for name in names}
    rows = []
    for name in TASKS:
        traces = baseline[name][0]
        goal = [
            numpy.quantile([simulate.regret_at(trace, 30) for trace in traces], 0.5, method="higher")
        ] * SEEDS
        cold = each(ours, name, [0] * SEEDS)
        stranger = baseline[TASKS[(TASKS.index(name) + 2) % len(TASKS)]][1]
        defaults = [task_of(name).default.clip(0, 1).tolist()] * SEEDS
        runs = [
            cold,
            each(ours, name, goal, [None] * SEEDS, stranger),
            each(ours, name, goal, poor_defaults(name)),
            each(ours, name, goal, defaults),
        ]
        if earlier[name]:
            runs.append(each(ours, name, goal, defaults, baseline[earlier[name]][1]))
        speed_ups = [simulate.speed_up(traces, found) for found in runs] + [None] * (5 - len(runs))
        rows.append(
            [name, *speed_ups, statistics.median(simulate.regret_at(trace, 100) for trace in cold), goal[0]]
        )
        print(rows[-1], flush=True)
    columns = [[each for each in column if each is not None] for column in list(zip(*rows, strict=True))[1:]]
    means = [*map(statistics.geometric_mean, columns[:5]), *map(statistics.fmean, columns[5:])]
    cells = (
        [row[0], *("" if each is None else f"{each:.2f}" for each in row[1:])]
        for row in [*rows, ["All", *means]]
    )
    heads = (
        "",
        "speed-up, cold",
        "after an unrelated sweep",
        "with poor defaults",
        "with the usual defaults",
        "and warm",
        "regret at 100 trainings",
        "TPE and ASHA's, at 30",
    )
    return table(heads, *cells)


def regret(name, sampler, seed):
    """After 100 trials, four at a time."""
    space, function, least = functions.ALL[name]
    sweep, running = Replay(space, sampler=sampler, seed=seed), []
    for number in range(100 + WORKERS - 1):
        running += [sweep.begin(sweep.propose())] if number < 100 else []
        if number >= WORKERS - 1:
            sweep.end(trial := running.pop(0), "complete", function(**trial.params))
    return sweep.state.results.best.metrics["value"] - least


def ask_ms(count):
    space, function, _ = functions.ALL["Hartmann-6"]
    sweep, rng, times = Replay(space, sampler="auto", seed=0), numpy.random.default_rng(0), []
    for number in range(count + 16):
        began = time.perf_counter()
        params = sweep.propose() if number >= count else dict(zip(space, rng.random(6).tolist(), strict=True))
        times.append(time.perf_counter() - began)
        sweep.end(sweep.begin(params), "complete", function(**params))
    return f"{1000 * statistics.median(times[-15:]):.0f} ms"


def run():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with threadpool_limits(1), multiprocessing.get_context("fork").Pool() as pool:
        found = [curves(pool)] if CURVES.exists() else ["The recorded curves are absent."]
        rows = [
            (
                name,
                *(
                    f"{statistics.median(pool.starmap(regret, [(name, s, n) for n in range(SEEDS)])):.3f}"
                    for s in ("auto", "tpe")
                ),
            )
            for name in functions.ALL
        ]
    found.append(table(("median regret, with no pruner", '"auto"', '"tpe"'), *rows))
    found.append(
        table(("trials so far", "100", "1,000", "10,000"), ("an ask", *map(ask_ms, (100, 1000, 10_000))))
    )
    return "\n\n".join(found)
