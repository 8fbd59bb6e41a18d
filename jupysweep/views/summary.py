"""How a sweep stands, in numbers and in plain words."""

import math
import os
import re
import shlex
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jupysweep.errors import RANK_PREFIX, exception_in, tail
from jupysweep.record import presence
from jupysweep.record.folder import Folder
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.hardware import device_text
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec.values import ESCAPE_CODE, Json, duration_text, plural
from jupysweep.views import file_notices
from jupysweep.views.question import open_question
from jupysweep.views.statistics import Estimate, spread_text
from jupysweep.views.time_left import time_left_s
from jupysweep.views.usage import idle_gpu_notice

TABS = {"timeline": "Cluster", "slices": "Parameters"}  # The plots whose tabs have other names.
QUIET_S = 600  # A running trial that is silent for longer is pointed out.


def number_text(value: Any, digits: int = 4) -> str:
    """A value as short text. A float just under 1, as accuracies are, keeps the digits that show by how much."""
    if not isinstance(value, float):
        return str(value)
    if 0.999 < value < 1:
        digits = max(digits, min(16, 1 - math.floor(math.log10(1 - value))))
    if value == 0 or not math.isfinite(value) or 1e-3 <= abs(value) < 10**digits:
        return f"{value:.{digits}g}"
    return scientific(value, digits - 2)


def scientific(value: float, decimals: int) -> str:
    """A number in scientific notation, as people write it: 1e-5, not 1.00e-05."""
    mantissa, exponent = f"{value:.{decimals}e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def best_text(state: State, metric: str) -> str:
    """The best candidate's value, with its spread if it has repeats."""
    best = state.results.best
    assert best is not None
    values = list(candidates.evidence(state, best, metric).values())
    if not best.repeats:
        return number_text(values[0])
    spread = statistics.stdev(values) if len(values) > 1 and all(map(math.isfinite, values)) else math.nan
    text = spread_text(Estimate(statistics.fmean(values), spread, math.nan, math.nan, len(values)))
    if candidates.is_whole(state, best):
        return text
    return f"{text} ({len(candidates.results(state, best))} of {len(best.repeats)} repeats)"


def tie_text(state: State) -> str:
    if state.results.ties and len(state.definition.metrics) == 1:
        return f" (a tie with {plural(state.results.ties, 'other')})"
    return ""


def last_line(error: str | None) -> str:
    """The line of an error that says most: a traceback's exception, or a message's first."""
    plain = re.sub("[─-╿]", " ", ESCAPE_CODE.sub("", error or ""))  # Without colours or a box.
    lines = [line.rstrip() for line in plain.splitlines() if re.search(r"\w", line)] or [""]
    if exception := exception_in(plain):
        said = [line for line in plain.splitlines()[exception:] if re.search(r"\w", line)]
        said = [RANK_PREFIX.sub("", line) for line in said]
        return " ".join(" ".join(said[:3] if said[0].rstrip().endswith(":") else said[:1]).split())
    if "status" not in lines[0] or len(lines) == 1:
        return lines[0].removesuffix(" Its output ends:")
    inside = _in_last_box(error or "")
    hints = ("Set the environment variable HYDRA_FULL_ERROR", "For full helptext", "Try '")
    last = inside or next(line for line in reversed(lines) if not line.strip().startswith(hints))
    return f"{lines[0].removesuffix(' Its output ends:')} {' '.join(last.split())[:300]}"


def _in_last_box(output: str) -> str:
    """The text in the box that some output ends with, as rich draws errors; empty if there is none."""
    if "╰" not in output.rstrip().rpartition("\n")[2]:
        return ""
    lines = output.rpartition("╭")[2].splitlines()[1:]
    return re.sub("[─-╿]", " ", ESCAPE_CODE.sub("", " ".join(lines)))


def plots_for(state: State) -> list[str]:
    """The plots that mean something for this sweep."""
    definition = state.definition
    special = {"pareto": len(definition.metrics) > 1, "lineage": definition.sampler["name"] == "pbt"}
    usual = ["history", "curves", "parallel", "slices", "importances"]
    return [*usual, *(kind for kind, applies in special.items() if applies), "timeline"]


def metrics_of(state: State) -> list[str]:
    """The names of a sweep's metrics, the objectives first. One with no objective has only those that trials gave."""
    names = state.results.metric_names
    objectives = state.definition.metrics if state.definition.needs_metric or "value" in names else []
    return [name for name in dict.fromkeys([*objectives, *names]) if name != "step"]


def group_name(group: State) -> str:
    return ", ".join(f"{name}={number_text(value)}" for name, value in group.params.items())


def group_line(group: State) -> str:
    """A group's progress and its best result."""
    done, total = sum(group.trials.counts[name] for name in FINAL), budget.planned(group)
    parts = [f"{done:,} of {total:,} done" if total and not budget.is_over(group) else f"{done:,} done"]
    if failed := group.trials.counts["failed"]:
        parts.append(f"{failed:,} failed")
    if group.results.best:
        parts.append(f"best {group.goal.name} {best_text(group, group.goal.name)}")
    return " · ".join(parts)


def pareto_front(state: State) -> list[TrialRecord]:
    """The trials that no other of their group dominates, by their group and then by their first objective."""
    return [trial for group in state.groups for trial in _front_of(group)]


def _front_of(state: State) -> list[TrialRecord]:
    import numpy

    pairs = list(zip(state.definition.signs, state.definition.metrics, strict=True))
    trials = candidates.ranked(state)
    trials = [trial for trial in trials if candidates.is_whole(state, trial)] or trials
    scores = numpy.array(
        [[sign * candidates.mean(state, t, name) for t in trials] for sign, name in pairs], float
    )
    left, front = numpy.lexsort(scores[::-1]), []
    scores = scores[:, left]
    while len(left):  # Only an earlier one can dominate, so the first that is left is on the front.
        tied, better = (scores == scores[:, :1]).all(axis=0), (scores < scores[:, :1]).any(axis=0)
        front += [candidates.median(state, trials[n]) for n in left[tied]]
        left, scores = left[better], scores.compress(better, axis=1)
    return front


def death_notice(folder: Folder, state: State, was_cancelled: bool = False) -> str | None:
    """What to say of an idle sweep that nobody stopped: its last driver died, or its job array ended."""
    if folder.mirror:
        remote_notice: str | None = folder.mirror.standing["notice"]
        return remote_notice
    if state.run.outcome:
        return None
    array = state.run.array if state.run.array and state.run.place == state.run.array["place"] else None
    name, driver = next(reversed((state.drivers.present or state.drivers).items()), ("", None))
    died = driver and (not driver.leave or driver.leave.get("died"))
    if (
        driver
        and died
        and not (array and (driver.join.get("slurm_job") or driver.join["time"] < array["time"]))
    ):
        who = f"process {driver.join['pid']} on {driver.join['host']}"
        notice = f"Its driver ({who}) died. Start the sweep again to resume it."
        whose, log = "The driver's output", tail(folder.driver_output(name), 8)
    elif array:
        logs = sorted(Path(array["logs"]).glob(f"{array['id']}_*.log"), key=os.path.getmtime)[-1:]
        whose, log = "The last task's log", "".join(tail(each, 15) for each in logs)
        if was_cancelled or re.search(r"CANCELLED AT \S+ \*\*\*", log):
            return f"Its job array {array['id']} was cancelled with trials left; start it again to submit the rest."
        notice = f"Its job array {array['id']} has ended with trials left; start it again to submit the rest."
    else:
        return None
    return f"{notice} {whose} ends:\n{log}" if log else notice


def _restarts_and_devices(state: State) -> list[str]:
    """Problems with machines: the last trials that had to start again, and the devices that are set aside."""
    problems = [f"Trial {end['trial']} started again: {end['words']}" for end in state.results.restarts[-3:]]
    for device, aside in list(state.run.hardware.aside.items())[:8]:
        problems.append(
            f"{device_text(device)} gets no trials until the next start: "
            f"{plural(len(aside.entry['trials']), 'trial')} "
            f"failed there. Such trials run again elsewhere, and use no retry. {last_line(aside.entry['error'])}"
        )
    return problems


def _edit_notice(state: State) -> str | None:
    """What to say if a file that changed during the sweep has made its earlier trials stop counting."""
    if not state.run.edits_met or not state.trials.earlier:
        return None
    return (
        f"{', '.join(state.run.edits_met[:3])} changed while the sweep ran, so earlier trials no longer count, "
        "and the budget started again. If that does not change results, keep them with keep_results(), or "
        "`jupysweep keep`."
    )


def _all_equal_notice(state: State) -> str | None:
    """What to say if three or more candidates have results, and those are all the same."""
    complete = state.trials.counts["complete"] // len(state.definition.repeat_points)
    if not 3 <= complete <= state.results.ties + 1:
        return None
    trials = state.trials.current
    if all(trial.params == trials[0].params for trial in trials):
        return None
    return (
        f"Every result so far has the same {state.goal.name!r}, so the best is arbitrary. Check that the parameters "
        "reach the training code, and that no config or constant replaces them."
    )


def _idle_pruner_notice(state: State) -> str | None:
    """What to say if there is a pruner, but trials do not report the objective as they go."""
    best = state.results.best
    if state.definition.pruner in (None, {"name": "none"}) or state.trials.counts["pruned"]:
        return None
    if not (best and best.end and "unreported" in best.end):
        return None
    others = ", ".join(metrics_of(state)[1:6])
    return (
        f"The pruner cannot stop any trial: trials give {state.goal.name!r} only at their end. Report it as "
        f"they go, or make one of their reports the objective: {others}."
    )


def _unvaried_notice(group: State) -> str | None:
    return candidates.unvaried(group, group.results.best) if group.results.best else None


def _given_up_notice(group: State) -> str | None:
    if not budget.is_given_up(group):
        return None
    last = next(trial for trial in reversed(group.trials.current) if trial.state == "failed")
    return (
        f"{group.trials.counts['failed']} trials failed before their first report, so it gets no more "
        f"trials. Fix the cause, "
        f"and call retry_failed(). Trial {last.number}: {last_line(last.error)}"
    )


def _no_result_notice(group: State) -> str | None:
    """What to say if a function's trials have given nothing at all, or a group has no result."""
    definition, counts = group.definition, group.trials.counts
    if not definition.needs_metric:
        is_silent = counts["complete"] and not group.results.metric_names and definition.objective.file
        return (
            "No trial gave a metric. To record results, return a dict or call js.report()."
            if is_silent
            else None
        )
    is_empty = group.key and not group.results.best and not budget.is_given_up(group)
    return "No trial has given a result, so its cell of the table is empty." if is_empty else None


def _of_first_group(state: State, notice: Callable[[State], str | None]) -> str | None:
    """A notice for the first group that it holds for, with a count of the others."""
    found = [(group, words) for group in state.groups if (words := notice(group))]
    if not found:
        return None
    group, words = found[0]
    if len(found) == len(state.groups) and (len(found) > 1 or not group.key):
        return words
    others = f" and {plural(len(found) - 1, 'other')}" if len(found) > 1 else ""
    return f"In the group {group_name(group)}{others}: {words}"


def _has_budget_left(state: State) -> bool:
    return bool(budget.most_at_once(state)) and not budget.is_satisfied(state) and not state.search.suggests


def _pending_text(jobs: list[Mapping[str, Any]]) -> str:
    """How many of these jobs are pending, and why; empty if none is."""
    pending = [job for job in jobs if job["state"] == "pending"]
    if not pending:
        return ""
    text = f"{plural(len(pending), 'job')} pending"
    reasons = {job.get("reason") or "None" for job in pending} - {"None"}
    return f"{text} ({', '.join(sorted(reasons))})" if reasons else text


class Summary:
    """How a sweep stands now.

    Attributes:
        as_of: Words for when the cluster was last heard from, if it does not answer.
        now: The time at which this held. It stands still while the cluster does not answer.
        word: The status as it is shown, which for an idle sweep says why.
        earlier: The number of trials of earlier code.
        problems: What the user should know now, most serious first.
        line: The status, the `progress` and the `best` result together.
    """

    def __init__(self, folder: Folder, state: State, queued: list[Json], was_cancelled: bool = False) -> None:
        self.as_of = folder.mirror.as_of if folder.mirror else ""
        self.now: float = folder.mirror.standing["time"] if folder.mirror and self.as_of else time.time()
        self.live = presence.live_drivers(folder, state)
        self.status = presence.status(state, bool(self.live or queued))
        self.question = open_question(folder, state)
        self.word = self._word(state)
        self.death_notice = death_notice(folder, state, was_cancelled) if self.status == "idle" else None
        self.done = sum(state.trials.counts[name] for name in FINAL)
        self.running = sum(state.trials[number].owner in self.live for number in state.trials.running)
        self.earlier = state.trials.earlier
        self.total = budget.planned(state)
        self._is_cut_short = budget.is_out_of_hours(state) and self.done + self.running < (self.total or 0)
        if self.status == "finished" and not self._is_cut_short:
            self.total = len(state.trials.current)
        self.problems = self._problems(folder, state, queued)
        self.best = ""
        if len(state.groups) == 1 and (only := state.groups[0]).results.best:
            self.best = ", ".join(f"{name} {best_text(only, name)}" for name in state.definition.metrics)
            self.best += tie_text(only)
        self.progress = " · ".join(self._counts(state) + self._outlook(state, queued))
        why = f" ({self.word})" if self.word != self.status else ""
        self.line = f"{self.status}{why} · {self.progress}"
        if self.best:
            self.line += f" · best {self.best}"

    def _word(self, state: State) -> str:
        if self.status != "idle":
            return self.status
        if self.question:
            return "waiting for you"
        if state.run.outcome == "stopped":
            return "stopped"
        return "idle" if state.drivers or state.run.array else "not started"

    def _counts(self, state: State) -> list[str]:
        """The first parts of `progress`: the trials and the hours so far."""
        parts = [f"{self.done:,} of {self.total:,} done" if self.total else f"{self.done:,} done"]
        if self.running:
            parts.append(f"{self.running} running")
        for name in ("pruned", "failed", "stopped"):
            if count := state.trials.counts[name]:
                parts.append(f"{count:,} {name}")
        if len(state.groups) > 1:
            parts.append(plural(len(state.groups), "group"))
        if state.trials.repeated:
            parts.append(plural(len(state.trials.current) - state.trials.repeated, "candidate"))
        for kind, (spent, allowed) in budget.hours(state).items():
            parts.append(f"{spent:.3g} of {allowed:g} {kind}-hours")
        if self.earlier:
            parts.append(f"{self.earlier:,} of earlier code")
        return parts

    def _outlook(self, state: State, queued: list[Json]) -> list[str]:
        """The last parts of `progress`: the jobs that wait, the time left, and how old a mirror's news is."""
        parts = []
        jobs = [job for driver in self.live.values() for job in driver.jobs.values()]
        if pending := _pending_text([*queued, *jobs]):
            parts.append(pending)
        is_known = self.status == "running" and not (self._is_cut_short or self.as_of)
        if is_known and self.total and (left_s := time_left_s(state, self.total, self.running, self.now)):
            parts.append(f"about {duration_text(max(2, left_s))} left")
        if self.status == "finished" and state.definition.timeout and _has_budget_left(state):
            parts.append("ended by its time limit")
        if self.as_of:
            parts.append(self.as_of)
        return parts

    def _problems(self, folder: Folder, state: State, queued: list[Json]) -> list[str]:
        problems = []
        if self.status == "failed":
            why = state.run.error or budget.why_hopeless(state, at_rest=True) or ""
            problems.append(ESCAPE_CODE.sub("", why))
        if self.question:
            problems.append(str(self.question))
        problems += folder.damage.values()
        problems += _restarts_and_devices(state)
        problems += self._notices(folder, state)
        problems += self._about_results(state)
        problems += file_notices.notices(state, is_over=self.status == "finished")
        problems += self._silences(folder, state)
        problems += [job["problem"] for job in queued if "problem" in job][:1]
        if folder.mirror:
            problems += folder.mirror.problems()
        return problems

    def _notices(self, folder: Folder, state: State) -> list[str]:
        """What drivers have noted, and what has become of the run."""
        fetch = f"fetch {shlex.quote(folder.name)}"
        notices: list[str | None] = [
            text.replace("fetch NAME", fetch) for text in state.notices.values() if text
        ]
        if not self.question:
            notices.append(_edit_notice(state))
        notices += [self.death_notice, idle_gpu_notice(state)]
        for driver in self.live.values():
            notices += driver.problems.values()
        return [text for text in notices if text]

    def _about_results(self, state: State) -> list[str]:
        """Problems with the results: failures, hours that ran out, repeats that do not vary and an idle pruner."""
        problems: list[str | None] = []
        is_finished = self.status == "finished"
        if state.run.failed and self.status != "failed":
            last = state.run.failed[-1]
            if last.state == "failed":
                problems.append(f"Trial {last.number} failed: {last_line(last.error)}")
        if is_finished and 0 < state.trials.counts["failed"] == len(state.trials.current):
            problems.append("Every trial failed, so there is no best one.")
        if self._is_cut_short:
            problems.append(
                "The budget of hours is spent, so no more trials start. To continue, define the sweep "
                "again with more of them, "
                "or raise them with update() or in the panel."
            )
        notices = [_given_up_notice, _all_equal_notice, _idle_pruner_notice]
        for notice in [_unvaried_notice, _no_result_notice, *notices] if is_finished else notices:
            problems.append(_of_first_group(state, notice))
        return [text for text in problems if text]

    def _silences(self, folder: Folder, state: State) -> list[str]:
        """A problem for each of the first running trials that has long been silent."""
        problems = []
        for number in sorted(state.trials.running)[:3]:
            trial = state.trials[number]
            age_s = folder.silent_s(number, len(trial.attempts) - 1)
            if trial.owner in self.live and age_s > QUIET_S:
                silent = duration_text(age_s // QUIET_S * QUIET_S)
                problems.append(f"Trial {number} has been silent for over {silent}.")
        return problems
