"""How long a sweep has left to run, where its trials so far can tell."""

import statistics

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord

RECENT = 40  # The ended trials that the estimate goes by.
OVERDUE, SLACK_S = 1.5, 3.0  # A trial that is this much slower than the slowest of those may have hung.


def _spent_s(trial: TrialRecord, now: float) -> float:
    attempts = trial.attempts[trial.fresh_from :]
    return sum((each.end["time"] if each.end else now) - each.claim["time"] for each in attempts)


def _rest_s(trial: TrialRecord, whole: list[tuple[float, int]], now: float) -> float | None:
    """The time that a started trial still needs. `whole` has the seconds and the reports of complete trials."""
    spent_s, done = _spent_s(trial, now), trial.length
    longest_s = max(seconds for seconds, _ in whole)
    counts = {count for _, count in whole}
    if len(counts) == 1 and done <= (steps := counts.pop()) and steps:
        if spent_s > OVERDUE * longest_s * min(1, (done + 1) / steps) + SLACK_S:
            return None
        if done:
            return spent_s * (steps - done) / done
    longer = [seconds - spent_s for seconds, _ in whole if seconds + SLACK_S > spent_s]
    return max(0, statistics.fmean(longer)) if longer else None


def time_left_s(state: State, total: int, at_once: int, now: float) -> float | None:
    """Seconds until `total` trials have ended; None if nothing shows, or a trial takes longer than can be explained."""
    trials = state.trials
    recent = trials.current[-at_once - len(trials.waiting) - RECENT :]
    ended = [trial for trial in recent if trial.state in FINAL and trial.attempts]
    whole = [(_spent_s(trial, now), trial.length) for trial in ended if trial.state == "complete"]
    if len(whole) < 2 or not at_once:
        return None
    started = [trials[n] for n in trials.running | trials.waiting if trials[n].attempts]
    rests = [_rest_s(trial, whole, now) for trial in started]
    known = [each for each in rests if each is not None]
    if len(known) < len(rests):
        return None
    untouched = total - sum(trials.counts[name] for name in FINAL) - len(started)
    usual_s = statistics.fmean(_spent_s(trial, now) for trial in ended)
    left_s = max(*known, (sum(known) + max(0, untouched) * usual_s) / at_once, 0.1)
    return None if left_s > (state.definition.timeout or left_s) else left_s
