"""The driver's decisions, as functions of plain data."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, cast

from jupysweep.driver.machine.events import Slot
from jupysweep.errors import did_you_mean, see
from jupysweep.record.entries import Cause, Departure, End, Entry, StopReason, TrialState, leave
from jupysweep.record.state import resuming
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.resources import Resources, Size
from jupysweep.spec.values import is_number
from jupysweep.trial.node.deaths import (
    MORE_MEMORY,
    first_cause,
    is_out_of_gpu_memory,
    is_out_of_memory,
    with_advice,
)
from jupysweep.trial.node.usage import noted, of_nodes
from jupysweep.trial.protocol import LossCause, Outcome

MAX_LOSSES = 3
_WORST_FIRST = ("lost", "evicted", "full", "blocked", "limited", "damaged", "failed", "pruned", "terminated")
_TO_A_FILE = "Output that is sent to a file is not read: print it too, as `| tee log.txt` does."
MARGIN_S = 3.0  # Left over at a job's end, beyond what a trial is thought to need.


def pick_slots(free: Iterable[Slot], nodes: int, busy: Mapping[str, int]) -> list[Slot] | None:
    """Pick a slot on each of `nodes` nodes of one job. The busiest job comes first, so that others can empty."""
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
    states = {outcome["state"] for outcome in outcomes}
    for state in _WORST_FIRST:
        if state in states:
            found = [outcome for outcome in outcomes if outcome["state"] == state]
            return first_cause(found) if state == "failed" else found[0]
    merged = outcomes[0].copy()
    for outcome in outcomes[1:]:
        merged.update(outcome | {"result": merged["result"] | outcome["result"]})
    return merged


def ran_to_its_end(outcome: Outcome) -> bool:
    """Whether a script that only prints had ended by itself before a verdict could reach it."""
    return outcome["state"] == "complete" and "printed" in outcome


def ending(
    state: State,
    trial: TrialRecord,
    told: StopReason | None,
    outcome: Outcome,
    began_fresh: bool = False,
    began_anew: bool = False,
    larger: Size | None = None,
) -> End:
    """The end of a running trial's last attempt. This reads the logs unless `trial.is_tally_in_memory`.

    Args:
        told: Why the driver ended the attempt, if it did.
        began_fresh: Whether the attempt had a whole job's time.
        began_anew: What `resuming.began_anew` says of it, if it ran to its end.
        larger: The size that the trial resumes with if it has run out of memory.
    """
    ends, verdict = _Ends(state, trial, outcome, larger), trial.attempts[-1].verdict
    how: str = outcome["state"]
    cause: Cause = outcome.get("cause") or told or "interrupted"
    if verdict and not ran_to_its_end(outcome):
        how = cause = verdict
    elif told == "moved" and how == "complete":  # It swallowed the exception that told it to leave.
        how = "terminated"

    if trial.starts_afresh or outcome.get("spoiled"):
        return ends.afresh("redone", outcome.get("words"))
    if how == "damaged":
        return ends.damaged()
    if how == "complete" and began_anew:
        return ends.afresh("miscounted", resuming.MISCOUNTED)
    if how in ("complete", "pruned", "stretch"):
        return ends.result(cast(Cause, how))
    if told == "stopped":
        return ends.end("stopped", "stopped")
    if how == "failed" and outcome.get("mistake"):  # Another try would end the same way.
        return ends.failure(outcome["error"], cause if "cause" in outcome else "mistake") | {"mistake": True}
    if how == "failed" and told is None:
        return ends.failure(with_advice(outcome["error"]))
    return ends.cut_short(cause, began_fresh)


class _Ends:
    """The kinds of end that a trial's last attempt can have."""

    def __init__(self, state: State, trial: TrialRecord, outcome: Outcome, larger: Size | None) -> None:
        self._state, self._trial, self._outcome, self._larger = state, trial, outcome, larger
        self._attempt, self._tally = trial.attempts[-1], trial.tally
        self._saved = bool(self._attempt.last_checkpoint())
        self._best = self._tally.best if trial.scores_best else None
        result, last = outcome.get("result", {}), self._tally.last
        if (
            self._best or state.goal.window > 1
        ):  # What it returns or sums up is often just its last report again.
            result = {k: v for k, v in result.items() if k not in last or not _is_repeat(v, last[k])}
        self._metrics = self._tally.metrics(trial.scores_best) | result

    def end(self, state: TrialState, cause: Cause) -> End:
        number, attempt = self._trial.number, len(self._trial.attempts) - 1
        end = End(op="end", trial=number, attempt=attempt, state=state, cause=cause, saved=self._saved)
        if state != "waiting":
            self._add_summary(end)
        if state == "complete":
            self._add_completion(end)
        return end

    def _add_summary(self, end: End) -> None:
        """Add what the reports come to, so that readers can do without them."""
        end["metrics"] = self._metrics
        # A lost attempt's driver may be about to commit another checkpoint, and delete the one before.
        if end["cause"] != "lost":
            end["reports"] = len(self._attempt.reports)
        if self._best:
            end["best_step"], checkpoint = self._best
            if checkpoint:
                end["best"] = checkpoint
        if (step := self._attempt.last_step()) is not None:
            end["last_step"] = step

    def _add_completion(self, end: End) -> None:
        trial = self._trial
        if trial.first is trial and trial.attempts[0].claim.get("holds"):
            end["releases"] = True
        if self._attempt.reports and self._state.goal.name not in self._tally.last:
            end["unreported"] = True
        if len(trend := self._tally.trend) > 4:
            end["trend"] = trend

    def failure(self, error: str, cause: Cause = "failed") -> End:
        is_short = is_out_of_gpu_memory if self._larger and self._larger.is_alone else is_out_of_memory
        if self._larger and cause == "failed" and is_short(error):
            had = self._trial.resources or Resources()
            words = (
                f"it ran out of memory with {had.describe()}, and gets {self._larger.resources.describe()}"
            )
            return self.end("waiting", "memory") | {"out_of_memory": True, "words": words}
        is_retried = cause == "failed" and self._trial.failures < self._state.definition.retries
        end = self.end("waiting" if is_retried else "failed", cause) | {"error": error}
        if is_out_of_memory(error):
            end["out_of_memory"] = True
        return end

    def afresh(self, cause: Cause, words: str | None) -> End:
        """The end after which the trial runs again, and takes nothing over."""
        end = self.end("waiting", cause) | {"afresh": True}
        if words is not None:
            end["words"] = words
        return end

    def damaged(self) -> End:
        """The end of an attempt that could not restore its checkpoint."""
        words = self._outcome["words"]
        if self._attempt.claim.get("checkpoint") == self._trial.attempts[0].claim.get("checkpoint"):
            return self.failure(f"The trial cannot resume from its parent: {words}", "damaged")
        return self.afresh("damaged", words)

    def result(self, cause: Cause) -> End:
        """The end of an attempt that completed, or got a verdict. It fails if an objective is unusable."""
        definition, metrics = self._state.definition, self._metrics
        for name, sign in zip(definition.metrics, definition.signs, strict=True):
            if is_number(value := metrics.get(name, "")) and not sign * value > -math.inf:
                return self.failure(f"The objective {name!r} is {'NaN' if math.isnan(value) else value}.")
            if cause != "pruned" and definition.needs_metric and not is_number(value):
                given = list(dict.fromkeys([*metrics, *self._outcome.get("printed", ())]))
                error = _missing(name, given, definition.objective.command is not None)
                return self.failure(error, "no metric") | {"mistake": bool(did_you_mean(name, given, 0.85))}
        return self.end("pruned" if cause == "pruned" else "complete", cause)

    def cut_short(self, cause: Cause, began_fresh: bool) -> End:
        """The end of an attempt that was interrupted. The trial waits, unless another try would fare no better."""
        words = self._outcome.get("words", "")
        if cause == "memory":
            return self.failure(f"The trial was killed: {words}\n{MORE_MEMORY}")
        if cause == "walltime" and began_fresh and not self._saved:
            error = (
                f"The trial ran for a whole job, and neither finished nor saved a checkpoint: {words}. "
                "Raise walltime=, or pass checkpoint= to js.report() and resume with js.restore()."
            )
            return self.failure(error, cause)
        losses = 1 if self._saved else self._trial.losses + 1
        if cause == "lost" and losses >= MAX_LOSSES:
            error = (
                f"The trial lost its worker {MAX_LOSSES} times with no new checkpoint, and may be the cause."
            )
            return self.failure(f"{error} Last, {words}", cause)
        end = self.end("waiting", cause)
        if words:
            end["words"] = words
        return end


def running_under(state: State, driver: str) -> list[TrialRecord]:
    """The trials that a driver is running."""
    running = (state.trials[number] for number in sorted(state.trials.running))
    return [trial for trial in running if trial.owner == driver]


def has_other_job(state: State, name: str) -> bool:
    """Whether a driver has more than one job, or is a task of an array that may."""
    driver, array = state.drivers[name], state.run.array
    if driver.array and array:
        return bool(array["place"]["arguments"].get("max_jobs") != 1)
    return sum(job["state"] != "ended" for job in driver.jobs.values()) > 1


def death_entries(state: State, name: str, departure: Departure | None = None) -> list[Entry]:
    """The entries that declare a driver dead. One that declares it of itself says why, in `departure`."""
    if name not in state.drivers.present:
        return []
    join = state.drivers.present[name].join
    # A Dask driver runs no trial itself, so none is suspected of killing it.
    cause: LossCause = "driver" if join["kind"] == "dask" or departure else "lost"
    outcome = Outcome(state="lost", cause=cause, words=f"its {join['kind']} driver on {join['host']} died")
    ends = []
    for trial in running_under(state, name):
        # The driver may only be frozen. What it notes after it wakes must not change the attempt's usage.
        usage = of_nodes(noted(trial.attempts[-1].notes.get("run", {})))
        ends.append(ending(state, trial, None, outcome) | {"noted_usage": usage})
    return [*ends, leave(name, departure or {"died": True})]


def disk_full(error: object) -> str:
    return f"The disk is full ({error}). Free some space, then start the sweep again to resume it."


def _missing(name: str, given: list[str], is_command: bool) -> str:
    report = f"call js.report({{{name!r}: …}})"
    if given:
        said = f"The trial ended with no metric {name!r}; it gave {', '.join(given[-12:])}."
        said += (
            did_you_mean(name, given)
            or " Name one of those to minimize or maximize, and run the sweep again."
        )
        if is_command:
            said += (
                f" If the script prints {name!r} in another shape, {report}. {_TO_A_FILE} {see('scripts')}"
            )
        return said
    if is_command:
        how = f'Print a line such as "{name}: 0.12", or {report}.'
        return f"The trial ended with no metric {name!r}. {how} {_TO_A_FILE} {see('scripts')}"
    return f"The trial ended with no metric {name!r}. Return it, give your framework a Report, or {report}."


def _is_repeat(returned: Any, reported: Any) -> bool:
    """Whether a returned value is the reported one, perhaps rounded or in single precision."""
    if not (is_number(returned) and is_number(reported)):
        return bool(returned == reported)
    if not math.isfinite(reported):
        return str(returned) == str(reported)
    roundings = (round(reported, digits) for digits in range(1, 16))
    return returned in roundings or math.isclose(returned, reported, rel_tol=1e-6)
