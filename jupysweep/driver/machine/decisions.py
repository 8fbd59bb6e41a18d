"""The driver's decisions, as functions of plain data."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from jupysweep.driver.machine.events import Slot
from jupysweep.errors import did_you_mean
from jupysweep.record.entries import Departure, End, Entry, TrialState, leave
from jupysweep.record.state import resuming
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import is_number
from jupysweep.trial.node.deaths import MORE_MEMORY, first_cause, is_out_of_memory, with_advice
from jupysweep.trial.node.usage import noted, of_nodes
from jupysweep.trial.protocol import Outcome

MAX_LOSSES = 3
_TO_A_FILE = "Output that is sent to a file is not read: print it too, as `| tee log.txt` does."
MARGIN_S = 3.0  # Left over at a job's end, beyond what a trial is thought to need.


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
    return trial.cause == "walltime" and not trial.attempts[-1].last_checkpoint()


def combine(outcomes: list[Outcome]) -> Outcome:
    """A gang's outcome from its nodes', in order of arrival. A lost node is the cause of the others' errors."""
    for state in (
        "lost",
        "evicted",
        "full",
        "blocked",
        "limited",
        "damaged",
        "failed",
        "pruned",
        "terminated",
    ):
        if found := [outcome for outcome in outcomes if outcome["state"] == state]:
            return first_cause(found) if state == "failed" else found[0]
    merged = outcomes[0].copy()
    for outcome in outcomes[1:]:
        merged.update(outcome | {"result": merged["result"] | outcome["result"]})
    return merged


def ran_to_its_end(outcome: Outcome) -> bool:
    """Whether a script that only prints had ended by itself before a verdict could reach it."""
    return outcome["state"] == "complete" and "printed" in outcome


def ending(
    state: State, trial: TrialRecord, told: str | None, outcome: Outcome, began_fresh: bool = False
) -> End:
    """The end of a trial's last attempt.

    Args:
        told: Why the driver ended it, if it did: "pruned", "stretch", "stopped", "moved", "redone" or
            "interrupted".
        began_fresh: Whether it had a whole job's time.
    """
    definition, attempt = state.definition, trial.attempts[-1]
    best, result = trial.best(), outcome.get("result", {})
    if best:  # What it returns or sums up is often just its last report again.
        last = trial.tally.last
        result = {k: v for k, v in result.items() if k not in last or not _is_repeat(v, last[k])}
    metrics = trial.metrics | result
    how: str = outcome["state"]
    cause = outcome.get("cause", told or "interrupted")
    if attempt.verdict and not ran_to_its_end(outcome):
        how = cause = attempt.verdict
    elif told == "moved" and how == "complete":  # It swallowed the exception that told it to leave.
        how = "terminated"

    def end(new: TrialState, why: str) -> End:
        about = End(
            op="end", trial=trial.number, attempt=len(trial.attempts) - 1, state=new, cause=why, saved=False
        )
        about["saved"] = bool(attempt.last_checkpoint())
        if new != "waiting":
            about.update({"metrics": metrics, "reports": len(attempt.reports)})
        if new != "waiting" and best:
            about.update({"best_step": best[0], "best": best[1]} if best[1] else {"best_step": best[0]})
        if new == "complete" and trial.first is trial and trial.attempts[0].claim.get("holds"):
            about["releases"] = True
        if why == "lost":  # Its driver may be about to commit another checkpoint, and delete the one before.
            about.pop("reports", None)
        if new != "waiting" and (step := attempt.last_step()) is not None:
            about["last_step"] = step
        if new == "complete" and attempt.reports and state.goal.name not in trial.tally.last:
            about["unreported"] = True
        if new == "complete" and len(trend := trial.tally.trend) > 4:
            about["trend"] = trend
        return about

    def failure(error: str, why: str = "failed") -> End:
        again = why == "failed" and trial.failures < definition.retries
        failed = end("waiting" if again else "failed", why) | {"error": error}
        if why == "memory" or is_out_of_memory(error):
            failed["out_of_memory"] = True
        return failed

    if trial.starts_afresh or outcome.get("spoiled"):
        again = end("waiting", "redone") | {"afresh": True}
        return again | {"words": outcome["words"]} if "words" in outcome else again
    if how == "damaged" and attempt.claim.get("checkpoint") == trial.attempts[0].claim.get("checkpoint"):
        return failure(f"The trial cannot go on from its parent: {outcome['words']}", how)
    if how == "damaged":
        return end("waiting", how) | {"afresh": True, "words": outcome["words"]}
    if how == "complete" and resuming.began_anew(state, trial):
        return end("waiting", "miscounted") | {"afresh": True, "words": resuming.MISCOUNTED}
    if how in ("complete", "pruned", "stretch"):
        for name, sign in zip(definition.metrics, definition.signs, strict=True):
            if is_number(value := metrics.get(name, "")) and not sign * value > -math.inf:
                return failure(f"The objective {name!r} is {'NaN' if math.isnan(value) else value}.")
            if how != "pruned" and definition.needs_metric and not is_number(value):
                given = list(dict.fromkeys([*metrics, *outcome.get("printed", ())]))
                error = _missing(name, given, definition.objective.command is not None)
                return failure(error, "no metric") | {"mistake": bool(did_you_mean(name, given, 0.85))}
        return end("pruned" if how == "pruned" else "complete", how)
    if told == "stopped":
        return end("stopped", told)
    if how == "failed" and outcome.get("mistake"):  # Another try would end the same way.
        return failure(outcome["error"], outcome.get("cause", "mistake")) | {"mistake": True}
    if how == "failed" and told is None:
        return failure(with_advice(outcome["error"]))
    words = outcome.get("words", "")
    if cause == "memory":
        return failure(f"The trial was killed: {words}\n{MORE_MEMORY}")
    if cause == "walltime" and began_fresh and not attempt.last_checkpoint():
        error = (
            f"The trial had a whole job to itself, and neither finished nor made a checkpoint: {words}. "
            "Raise walltime=, or pass checkpoint= to js.report() and go on from js.restore()."
        )
        return failure(error, cause)
    if cause == "lost" and (0 if attempt.last_checkpoint() else trial.losses) + 1 >= MAX_LOSSES:
        error = f"The trial lost its worker {MAX_LOSSES} times with no new checkpoint, and may be the cause. Last,"
        return failure(f"{error} {words}", cause)
    return end("waiting", cause) | {"words": words} if words else end("waiting", cause)


def death_entries(state: State, name: str, departure: Departure | None = None) -> list[Entry]:
    """The entries that declare a driver dead. One that declares it of itself says why, in `departure`."""
    if name not in state.drivers.present:
        return []
    join = state.drivers.present[name].join
    # A Dask driver runs no trial itself, so none is suspected of killing it.
    cause = "driver" if join["kind"] == "dask" or departure else "lost"
    outcome = Outcome(state="lost", cause=cause, words=f"its {join['kind']} driver on {join['host']} died")
    running = (state.trials[number] for number in sorted(state.trials.running))
    ends = []
    for trial in (each for each in running if each.owner == name):
        # The driver may only be frozen. What it notes after it wakes must not change the attempt's usage.
        usage = of_nodes(noted(trial.attempts[-1].notes.get("run", {})))
        ends.append(ending(state, trial, None, outcome) | {"noted_usage": usage})
    return [*ends, leave(name, departure or {"died": True})]


def disk_full(error: object) -> str:
    return f"The disk is full ({error}). Free some space, then start the sweep again: it goes on."


def _missing(name: str, given: list[str], is_command: bool) -> str:
    report = f"call js.report({{{name!r}: …}})"
    if given:
        said = f"The trial ended with no metric {name!r}; it gave {', '.join(given[-12:])}."
        said += (
            did_you_mean(name, given)
            or " Name one of those to minimize or maximize, and run the sweep again."
        )
        return (
            f"{said} If the script prints {name!r} in another shape, {report}. {_TO_A_FILE}"
            if is_command
            else said
        )
    if is_command:
        how = f'Print a line such as "{name}: 0.12", or {report}.'
        return f"The trial ended with no metric {name!r}. {how} {_TO_A_FILE}"
    return f"The trial ended with no metric {name!r}. Return it, give your framework a Report, or {report}."


def _is_repeat(returned: Any, reported: Any) -> bool:
    """Whether it is the same value, perhaps rounded or in single precision."""
    if not (is_number(returned) and is_number(reported)):
        return bool(returned == reported)
    if not math.isfinite(reported):
        return str(returned) == str(reported)
    roundings = (round(reported, digits) for digits in range(1, 16))
    return returned in roundings or math.isclose(returned, reported, rel_tol=1e-6)
