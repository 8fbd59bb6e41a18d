"""What jupysweep adds to Optuna's TPE as a sweep grows, and whether a slow ask holds up reports."""

import statistics
import time

import optuna

import jupysweep as js
from benchmarks import scale, table
from jupysweep.search.registry import policy_for

SIZES, ASKS = (100, 1000, 10_000), 15


def ask_costs(sweep):
    """Seconds for one ask on the same trials: through jupysweep's mirror, and on a study of Optuna's own."""
    state = sweep._store.refresh()
    search = policy_for(state, "", sweep._store.folder.load_code)
    plain = optuna.create_study(sampler=optuna.samplers.TPESampler())
    plain.add_trials(sweep.study.trials)
    distributions = plain.trials[0].distributions
    found = []
    for _ in range(ASKS):
        began = time.perf_counter()
        search.propose(1)()
        search.settle(len(state.trials), claimed=False)
        between = time.perf_counter()
        trial = plain.ask(distributions)
        found.append((between - began, time.perf_counter() - between))
        plain.tell(trial, state=optuna.trial.TrialState.FAIL)
    return map(statistics.median, zip(*found, strict=True))


def timing(lr, width, dropout):
    """The first trial reports and waits for each verdict, while the other slot keeps the sampler busy."""
    costs = []
    for _ in range(200 if dropout == 0 else 0):
        time.sleep(0.01)
        began = time.perf_counter()
        js.report(value=1)
        costs.append(time.perf_counter() - began)
    return {"value": 1, "costs": costs}


def report_costs(size):
    sweep = js.Sweep(
        timing, scale.SPACE, name="big", trials=size + 500, sampler="tpe", pruner=optuna.pruners.NopPruner()
    )
    number = sweep.enqueue({"dropout": 0})
    sweep.start(js.Local(2))
    while (trial := sweep._store.refresh().trials[number]).state != "complete":
        time.sleep(0.2)
    sweep.stop()
    return statistics.median(trial.metrics["costs"]), statistics.quantiles(trial.metrics["costs"], n=20)[-1]


def run():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for size in SIZES:
        js.Sweep(timing, scale.SPACE, name="big", trials=size, sampler="random").run(js.Local(2))
        ours, theirs = ask_costs(js.Sweep(timing, scale.SPACE, name="big", trials=size, sampler="tpe"))
        rows.append(
            (
                f"An ask at {size:,} trials",
                f"{1000 * ours:.1f}",
                f"{1000 * theirs:.1f} ({ours / theirs:.2f}×)",
            )
        )
    median, slow = report_costs(size)
    rows.append(
        ("A report's round trip during such asks", f"{1000 * median:.1f} (95%: {1000 * slow:.1f})", "")
    )
    return table(("", "jupysweep, ms", "Optuna alone, ms"), *rows)
