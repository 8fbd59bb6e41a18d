"""Rank a sweep by another metric, which its trials have already reported."""

from jupysweep.errors import BadInput, did_you_mean, warn
from jupysweep.record.state.scoring import Tally
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.definition import Definition
from jupysweep.spec.values import Json, is_number, plural


def changes_for(state: State, minimize: list[str], maximize: list[str]) -> tuple[Json, dict[str, Json]]:
    """The settings that change with the objective, and what replaces parts of each trial's end."""
    old = state.definition
    changes: Json = {"minimize": minimize, "maximize": maximize, "unranked": False, "names_value": True}
    if not minimize + maximize:
        raise BadInput("name a metric to minimize or to maximize.")
    if (minimize, maximize) == (old.minimize, old.maximize) or not state.trials.claims:
        return changes, {}
    if state.trials.running:
        raise BadInput("the objective cannot change while trials run. Wait for the sweep, or stop it first.")
    if old.pbt:
        raise BadInput("PBT has chosen its models by the old objective. Run a new sweep for another.")
    changes |= {"target": None, "returned": old.returned or old.objective.returns or old.metrics}
    new = Definition.from_json(state.settings | changes)
    complete = [trial for trial in state.trials.current if trial.state == "complete"]
    for name in new.metrics:
        known = {k for trial in complete for k, value in trial.metrics.items() if is_number(value)}
        if name not in known:
            hint = did_you_mean(name, known) or f" They have {', '.join(sorted(known)[:12]) or 'none'}."
            raise BadInput(f"no complete trial has a number for {name!r}.{hint}")
    if pruned := state.trials.counts["pruned"]:
        warn(f"the {plural(pruned, 'trial')} that the pruner stopped for {old.metrics[0]!r} stay pruned.")
    settled = (
        trial for trial in state.trials if trial.is_settled and (old.score != "last" or trial.scores_best)
    )
    return changes, {str(trial.number): _rescored(trial, new) for trial in settled}


def _rescored(trial: TrialRecord, new: Definition) -> Json:
    """A trial's metrics at its best step for the new objective, or with the new one smoothed."""
    reported = trial.tally.metrics(trial.scores_best)
    returned = {k: v for k, v in trial.metrics.items() if k not in reported or repr(reported[k]) != repr(v)}
    tally = trial.caught_up(None, lambda: Tally(new.metrics[0], new.signs[0], new.window))
    step, checkpoint = tally.best if trial.scores_best and tally.best else (None, None)
    return {
        "metrics": tally.metrics(trial.scores_best) | returned,
        "best_step": step,
        "best": checkpoint if checkpoint in trial.kept_checkpoints else None,
    }
