"""What `pruner="auto"` would have saved: a finished sweep's own curves, replayed through it one trial at a time."""

from collections.abc import Iterator
from typing import Any

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.curves import Curves
from jupysweep.search.policy import Written
from jupysweep.search.pruners.auto import AutoPruner
from jupysweep.spec.values import duration_text
from jupysweep.views.advice.finding import Finding
from jupysweep.views.summary import number_text

MIN_TRIALS, MAX_TRIALS, MAX_REPORTS = 10, 100, 1000
MIN_SECONDS, MIN_SAVED = 600, 0.3


def _replayed(state: State, trials: list[TrialRecord]) -> Iterator[float]:
    """For each trial, the share of its reports that it would have made."""
    scratch: Any = State()
    scratch.apply({"op": "update", "set": state.settings})
    scratch.apply({"op": "join", "starts": True, "driver": "d", "time": 0})
    pruner = AutoPruner(scratch, Curves(scratch), Written())
    for number, trial in enumerate(trials):
        about = {"trial": number, "attempt": 0, "driver": "d", "time": 0}
        claim = {
            "code": state.definition.objective.version,
            "epoch": scratch.search.epoch,
            "params": trial.params,
        }
        scratch.apply({"op": "claim", "hosts": ["h"], "devices": [[]], "gpus": 0, "cpus": 1} | claim | about)
        rows, made = list(trial.rows()), 0
        for made, row in enumerate(rows, 1):
            scratch.apply_fact("d", {"op": "report", "row": row} | about)
            if made < len(rows) and pruner.should_prune(scratch.trials[number]):
                break
        how = "complete" if made == len(rows) else "pruned"
        scratch.apply(
            {"op": "end", "state": how, "cause": how, "metrics": trial.metrics, "reports": made} | about
        )
        yield made / len(rows)


def savings(state: State) -> Iterator[Finding]:
    definition = state.definition
    if definition.pruner or definition.pbt or definition.repeats or definition.only_runs_its_queue:
        return
    trials = list(filter(state.has_result, state.trials.current))[:MAX_TRIALS]
    seconds = [(trial.end or {}).get("usage", {}).get("seconds", 0) for trial in trials]  # type: ignore[call-overload]
    if len(definition.metrics) > 1 or len(trials) < MIN_TRIALS or sum(seconds) < MIN_SECONDS:
        return
    if not all(3 < (trial.end or {}).get("reports", 0) <= MAX_REPORTS for trial in trials):  # type: ignore[call-overload]
        return
    shares = list(_replayed(state, trials))
    saved = sum(own * (1 - share) for own, share in zip(seconds, shares, strict=True))
    if saved < MIN_SAVED * sum(seconds):
        return
    best = min(trials, key=state.score)
    kept = min((t for t, share in zip(trials, shares, strict=True) if share == 1), key=state.score)
    ours, theirs = (number_text(each.metrics[state.goal.name]) for each in (best, kept))
    outcome = (
        "kept the best trial"
        if kept is best
        else f"stopped the best trial, and found {theirs} instead of {ours}"
    )
    yield Finding(
        "pruning",
        f'On {len(trials)} of these trials, pruner="auto" would have saved about {duration_text(saved)} of trial time '
        f"({saved / sum(seconds):.0%}). It would have {outcome}.",
    )
