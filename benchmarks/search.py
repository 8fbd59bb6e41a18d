"""The compute that a search needs for a good result, on recorded learning curves; and its regret on test functions."""

import functools
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time

import numpy
import optuna
from threadpoolctl import threadpool_limits

import jupysweep as js
from benchmarks import REPOSITORY, functions, recording, table
from benchmarks.overhead import PEERS_ENV
from benchmarks.replay import Replay
from jupysweep.search.samplers.cube import Cube
from jupysweep.spec.space import Space

CURVES = REPOSITORY.parent / "shared/curves"
OWN = {train.__name__: space for train, space in recording.SPACES.items()}
TASKS = ("imagenet_alexnet", "mnli_deberta", "taskset_lstm32", "taskset_gru32", "nmt_so_en", *OWN)
SEEDS, FEW_SEEDS, WORKERS = 30, 9, 4
THEIRS, AUTO = {"sampler": "tpe", "pruner": "asha"}, {"sampler": "auto", "pruner": "auto"}
sys.path.append(str(CURVES))


def file_of(name):
    return (recording.FOLDER if name in OWN else CURVES) / f"{name}.npz"


@functools.cache
def task_of(name):
    import simulate

    return simulate.Task(file_of(name))


def space_of(name):
    return OWN.get(name) or {f"x{n}": js.uniform(0, 1) for n in range(task_of(name).dim)}


def replay(name, seed, budget, settings, goal=-math.inf, default=None, earlier=None):
    """Rows of compute and regret, and the sweep. It ends once the goal is reached."""
    import simulate

    task = task_of(name)
    sweep = Replay(space_of(name), default, earlier, seed=seed, **settings)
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


def theirs(name, seed, settings=THEIRS):
    """With the sweep's results, for the task that it is the earlier one of."""
    trace, sweep = replay(name, seed, 30, settings)
    return trace, sweep.results()


def ours(name, seed, goal, default=None, earlier=None, settings=AUTO):
    return replay(name, seed, 100, settings, goal, default, earlier)[0]


def goal_of(traces):
    import simulate

    return numpy.quantile([simulate.regret_at(trace, 30) for trace in traces], 0.5, method="higher")


def needs(traces, goal):
    return statistics.median(
        next((spent for spent, regret in each if regret <= goal), 100) for each in traces
    )


def peer_needs(name, peer, goal):
    cube, places = Cube(Space.of(space_of(name))), task_of(name).X.T
    axes = [
        sorted(set(own)) if is_choice else None for own, is_choice in zip(places, cube.unordered, strict=True)
    ]
    seeds = SEEDS if peer == "Ray" else FEW_SEEDS
    command = [REPOSITORY / "benchmarks/peer_search.py", peer, file_of(name), json.dumps(axes), goal, seeds]
    own = {"PYTHONPATH": str(CURVES), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([PEERS_ENV / "bin/python", *map(str, command)], env=os.environ | own)
    return statistics.median(json.loads(printed.splitlines()[-1]))


def poor_defaults(name):
    """One for each seed, from the worst quarter of the recorded runs."""
    task = task_of(name)
    worst = numpy.argsort([curve[-1] for curve in task.curves])[-len(task.curves) // 4 :]
    return task.X[numpy.random.default_rng(0).choice(worst, SEEDS)].clip(0, 1).tolist()


def misleading(name, results):
    """Another task's results, as if they were of this task's parameters. They are matched by their position."""
    cube, rng = Cube(Space.of(space_of(name))), numpy.random.default_rng(0)
    places = (numpy.r_[list(each["point"].values()), rng.random(len(cube.axes))] for each in results)
    return [
        each | {"point": cube.point(at[: len(cube.axes)])} for each, at in zip(results, places, strict=True)
    ]


def measure(pool, name, baseline):
    """A task's rows of the two tables."""
    import simulate

    def each(work, *more, seeds=SEEDS):
        own = [given if isinstance(given, list) else [given] * seeds for given in more]
        return pool.starmap(work, [(name, seed, *(given[seed] for given in own)) for seed in range(seeds)], 1)

    traces, related = baseline[name][0], task_of(name).meta.get("earlier")
    goal, usual = goal_of(traces), tuple(task_of(name).default.clip(0, 1))
    peers = [pool.apply_async(peer_needs, (name, peer, goal)) for peer in ("Ray", "Syne")]
    stranger = [misleading(name, own) for own in baseline[TASKS[(TASKS.index(name) + 2) % 5]][1]]
    base, cold = needs(traces, goal), needs(each(ours, goal), goal)
    unpruned = [trace for trace, _ in each(theirs, {"sampler": "tpe"})]
    alone = each(ours, goal_of(unpruned), None, None, {"sampler": "auto"})
    long = each(ours, 0, seeds=FEW_SEEDS)
    speed_ups = [base / cold, *(peer.get() / cold for peer in peers), simulate.speed_up(unpruned, alone)]
    helped = [base / needs(each(ours, goal, usual), goal)]
    helped += [base / needs(each(ours, goal, usual, list(baseline[related][1])), goal) if related else None]
    misled = [
        needs(each(ours, goal, *hint), goal) / cold for hint in ((None, stranger), (poor_defaults(name),))
    ]
    return [*speed_ups, statistics.median(simulate.regret_at(trace, 100) for trace in long)], helped + misled


def _table(heads, rows):
    def mean(head, column):
        known = [each for each in column if each is not None]
        return (statistics.fmean if "regret" in head else statistics.geometric_mean)(known)

    means = list(map(mean, heads, zip(*rows, strict=True)))
    cells = (("" if each is None else f"{each:.2f}" for each in row) for row in [*rows, means])
    return table(("", *heads), *((name, *row) for name, row in zip([*TASKS, "All"], cells, strict=True)))


def curves(pool):
    names = dict.fromkeys([*TASKS, *filter(None, (task_of(name).meta.get("earlier") for name in TASKS))])
    runs = (pool.starmap(theirs, [(name, seed) for seed in range(SEEDS)], 1) for name in names)
    baseline = {name: list(zip(*own, strict=True)) for name, own in zip(names, runs, strict=True)}
    cold, hinted = zip(*(measure(pool, name, baseline) for name in TASKS), strict=True)
    over = ("over TPE and ASHA", "over Ray Tune", "over Syne Tune", "over TPE, both with no pruner")
    hints = (
        "with the usual defaults",
        "and warm",
        "compute after an unrelated sweep",
        "compute with poor defaults",
    )
    return f"{_table((*over, 'regret at 100 trainings'), cold)}\n\n{_table(hints, hinted)}"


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
