"""The driver's decisions, as functions of plain data."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jupysweep.errors import did_you_mean
from jupysweep.record.presence import every_trial_failed
from jupysweep.record.state import State, TrialRecord
from jupysweep.spec.values import Json, is_number, plural
from jupysweep.trial.node.deaths import MORE_MEMORY, first_cause, with_advice

MAX_LOSSES = 3
MAX_FRUITLESS = 5
MAX_MISTAKES = 2  # Failures that point at the sweep's definition, and not at their parameters.
MARGIN_S = 3.0  # Left over at a job's end, beyond what a trial is thought to need.


_LENGTH = re.compile(r"(?i)epoch|steps|iter|rounds|estimators")


@dataclass(frozen=True)
class Slot:
    name: str
    job: str
    node: str
    host: str
    address: str
    devices: list[str]


def pick_slots(free: Iterable[Slot], nodes: int, busy: Mapping[str, int]) -> list[Slot] | None:
    """One slot on each of `nodes` nodes of a job, or None. The busiest job first, so that others can empty."""
    by_job: dict[str, dict[str, Slot]] = defaultdict(dict)
    for slot in free:
        by_job[slot.job].setdefault(slot.node, slot)
    whole = [job for job, slots in by_job.items() if len(slots) >= nodes]
    return list(by_job[max(whole, key=lambda job: busy.get(job, 0))].values())[:nodes] if whole else None


def is_fresh(age_s: float, left_s: float) -> bool:
    """Whether a job is so young that no other could offer a trial much more time."""
    return age_s <= max(5.0, 0.05 * (age_s + left_s))


def has_time(age_s: float, left_s: float, need_s: float) -> bool:
    """Whether to start a trial that takes `need_s` to reach a checkpoint or its end."""
    return is_fresh(age_s, left_s) or left_s > 1.25 * need_s + MARGIN_S


def must_move(left_s: float, checkpoint_gap_s: float) -> bool:
    """Whether a trial that has just made a checkpoint is unlikely to make another in this job."""
    return left_s < 1.25 * checkpoint_gap_s + MARGIN_S


def outgrew_a_job(trial: TrialRecord) -> bool:
    last = trial.attempts[-1] if trial.attempts else None
    return last is not None and not last.checkpoints and (last.end or {}).get("cause") == "walltime"


def combine(outcomes: list[Json]) -> Json:
    """A gang's outcome from its nodes', in order of arrival. A lost node is the cause of the others' errors."""
    for state in ("gone", "terminated", "full", "failed", "pruned", "ended"):
        if found := [outcome for outcome in outcomes if outcome["state"] == state]:
            return first_cause(found) if state == "failed" else found[0]
    merged = {key: value for each in outcomes for key, value in each.items()}
    return merged | {"result": {k: v for each in outcomes for k, v in each["result"].items()}}


def ending(
    state: State, trial: TrialRecord, told: str | None, outcome: Json, began_fresh: bool = False
) -> Json:
    """The fields of an attempt's end.

    Args:
        told: Why the driver ended it, if it did: "pruned", "stretch", "stopped", "moved" or "interrupted".
        outcome: What its runners said; or "gone", with a cause and words.
        began_fresh: Whether it had a whole job's time.
    """
    # A reader folds the ledger before the logs, so the end itself says whether there was a checkpoint.
    return _ending(state, trial, told, outcome, began_fresh) | {"saved": bool(trial.attempts[-1].checkpoints)}


def _ending(state: State, trial: TrialRecord, told: str | None, outcome: Json, began_fresh: bool) -> Json:
    definition, attempt = state.definition, trial.attempts[-1]
    metrics = trial.metrics | outcome.get("result", {})
    how, cause = outcome["state"], outcome.get("cause", told or "interrupted")
    if attempt.verdict and not ran_to_its_end(outcome):
        how = cause = attempt.verdict
    elif told == "moved" and how == "complete":  # It swallowed the exception that told it to leave.
        how = "ended"

    def final(name: str, why: str, error: str | None = None) -> Json:
        fields = {"state": name, "cause": why, "metrics": metrics, "reports": len(attempt.rows)}
        last = {"last_step": attempt.rows[-1]["step"]} if attempt.rows and name == "complete" else {}
        return fields | last | ({"error": error} if error else {})

    def failure(error: str, why: str = "failed") -> Json:
        if why == "failed" and trial.failures < definition.retries:
            return {"state": "waiting", "cause": why, "error": error}
        return final("failed", why, error)

    if how in ("complete", "pruned", "stretch"):
        for name in definition.metrics:
            value, sign = metrics.get(name), definition.signs[definition.metrics.index(name)]
            if is_number(value) and not sign * value > -math.inf:
                return failure(f"The objective {name!r} is {'NaN' if math.isnan(value) else value}.")
            if how != "pruned" and definition.needs_metric and not is_number(value):
                given = list(dict.fromkeys([*metrics, *outcome.get("printed", ())]))
                error = _missing(name, given, definition.objective.command is not None)
                return failure(error, "no metric") | (
                    {"mistake": True} if did_you_mean(name, given, 0.85) else {}
                )
        return final("pruned" if how == "pruned" else "complete", how)
    if told == "stopped":
        return final("stopped", told)
    if how == "failed" and outcome.get("mistake"):  # Another try would end the same way.
        return failure(outcome["error"], outcome.get("cause", "mistake")) | {"mistake": True}
    if how == "failed" and told is None:
        return failure(with_advice(outcome["error"]))
    words = outcome.get("words", "")
    if cause == "memory":
        return failure(f"The trial was killed: {words}\n{MORE_MEMORY}")
    if cause == "walltime" and began_fresh and not attempt.checkpoints:
        error = (
            f"The trial had a whole job to itself, and neither finished nor made a checkpoint: {words}. "
            "Raise walltime=, or pass checkpoint= to js.report() and go on from js.restore()."
        )
        return failure(error, cause)
    if cause == "lost" and (0 if attempt.checkpoints else trial.losses) + 1 >= MAX_LOSSES:
        error = f"The trial lost its worker {MAX_LOSSES} times with no new checkpoint, and may be the cause. Last,"
        return failure(f"{error} {words}", cause)
    return {"state": "waiting", "cause": cause} | ({"words": words} if words else {})


def ran_to_its_end(outcome: Json) -> bool:
    """Whether a script that only prints had ended by itself before a verdict could reach it."""
    return outcome["state"] == "complete" and "printed" in outcome


def may_be_last(state: State, trial: TrialRecord, step: int) -> bool:
    """Whether a report may be a trial's last. Pruning it there would save nothing, and lose its result."""
    if step in state.last_steps:
        return True
    count = len(trial.history)
    params = state.definition.space.flatten(trial.params)
    if any(_LENGTH.search(label) and value in (step, count) for label, value in params.items()):
        return True
    if state.last_steps:
        return False
    others = [each.attempts[-1].rows for each in state.trials if each is not trial and each.attempts]
    return bool(max((rows[-1]["step"] for rows in others if rows), default=None) == step)


def _missing(name: str, given: list[str], is_command: bool) -> str:
    if given:
        return f"The trial ended with no metric {name!r}; it gave {', '.join(given[-12:])}." + (
            did_you_mean(name, given)
            or " Name one of those to minimize or maximize, and run the sweep again."
        )
    how = f'Print a line such as "{name}: 0.12"' if is_command else "Return it"
    return f"The trial ended with no metric {name!r}. {how}, or call js.report({{{name!r}: …}})."


def fatal_pattern(state: State, at_rest: bool = False) -> str | None:
    """Why nothing more should be launched: failures that look like a mistake, and not like bad parameters."""
    failed = state.failed_since_start
    if at_rest and 0 < state.counts["failed"] == len(state.trials):
        return every_trial_failed(state)
    if not failed or (state.counts["complete"] and state.definition.objective.version in state.working_code):
        return None
    last = failed[-1]
    drawn = [(each, each.attempts[-1].end or {}) for each in failed if "draw" in each.attempts[0].claim]
    mistaken = [trial for trial, end in drawn if end.get("mistake")]
    silent = [trial for trial, end in drawn if end.get("cause") == "no metric"]
    unheard = not all(name in state.metric_names for name in state.definition.metrics)
    if len(mistaken) >= MAX_MISTAKES or (unheard and len(silent) >= MAX_FRUITLESS):
        last = (mistaken or silent)[-1]
        return f"No trial has given a result. Trial {last.number}: {last.error}"
    if len(failed) >= MAX_FRUITLESS and state.definition.objective.version not in state.working_code:
        return (
            f"{plural(len(failed), 'trial')} failed, and none has given a report or a result. "
            "Mend the cause. Then call retry_failed(), or `jupysweep retry`, and run the sweep again under its "
            f"name. Trial {last.number}:\n{last.error}"
        )
    return None


def is_done(state: State) -> bool:
    """Whether a trial has reached the target, or has stopped its study."""
    target = state.definition.target
    reached = (
        target is not None and state.best and state.score(state.best) <= state.definition.signs[0] * target
    )
    return bool(reached or state.halted)


def room(state: State) -> float:
    """How many more trials may run at once."""
    if state.paused or fatal_pattern(state) or is_done(state):
        return 0
    return max(0, (state.definition.concurrency or math.inf) - len(state.running))


def budget_left(state: State) -> float:
    return max(0, (state.definition.trials or math.inf) - len(state.trials))
