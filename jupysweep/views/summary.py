"""How a sweep stands, in numbers and in plain words."""

import math
import os
import re
import shlex
import statistics
from collections.abc import Mapping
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
from jupysweep.views.usage import idle_gpu_notice

TABS = {"timeline": "Cluster", "slices": "Parameters"}  # The plots whose tabs have other names.
QUIET_S = 600  # A running trial that is silent for longer is pointed out.


def number_text(value: Any, digits: int = 4) -> str:
    """What is just short of 1, as accuracies are, keeps the digits that show how far."""
    if not isinstance(value, float):
        return str(value)
    if 0.999 < value < 1:
        digits = max(digits, min(16, 1 - math.floor(math.log10(1 - value))))
    if value == 0 or not math.isfinite(value) or 1e-3 <= abs(value) < 10**digits:
        return f"{value:.{digits}g}"
    return scientific(value, digits - 2)


def scientific(value: float, decimals: int) -> str:
    """As people write it: 1e-5, not 1.00e-05."""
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
    return (
        text
        if candidates.is_whole(state, best)
        else f"{text} ({len(candidates.results(state, best))} of {len(best.repeats)} repeats)"
    )


def tie_text(state: State) -> str:
    return (
        f" (a tie with {plural(state.results.ties, 'other')})"
        if state.results.ties and len(state.definition.metrics) == 1
        else ""
    )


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
    boxed = (
        (error or "").rpartition("╭")[2].splitlines()[1:]
        if "╰" in (error or "").rstrip().rpartition("\n")[2]
        else []
    )
    inside = re.sub("[─-╿]", " ", ESCAPE_CODE.sub("", " ".join(boxed)))
    hints = ("Set the environment variable HYDRA_FULL_ERROR", "For full helptext", "Try '")
    last = inside or next(line for line in reversed(lines) if not line.strip().startswith(hints))
    return f"{lines[0].removesuffix(' Its output ends:')} {' '.join(last.split())[:300]}"


def plots_for(state: State) -> list[str]:
    """The plots that mean something for this sweep."""
    definition = state.definition
    special = {"pareto": len(definition.metrics) > 1, "lineage": definition.sampler["name"] == "pbt"}
    usual = ["history", "curves", "parallel", "slices", "importances"]
    return [*usual, *(kind for kind, applies in special.items() if applies), "timeline"]


def metrics_of(state: State) -> list[str]:
    return [
        name
        for name in dict.fromkeys([*state.definition.metrics, *state.results.metric_names])
        if name != "step"
    ]


def pareto_front(state: State) -> list[TrialRecord]:
    """The trials that no other beats or equals in every objective and beats in one, by their first objective."""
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
    if state.run.outcome or folder.mirror:
        return folder.mirror.standing["notice"] if folder.mirror else None
    array = state.run.array if state.run.array and state.run.place == state.run.array["place"] else None
    name, driver = next(reversed((state.drivers.present or state.drivers).items()), ("", None))
    died = driver and (not driver.leave or driver.leave.get("died"))
    if (
        driver
        and died
        and not (array and (driver.join.get("slurm_job") or driver.join["time"] < array["time"]))
    ):
        who = f"process {driver.join['pid']} on {driver.join['host']}"
        notice = f"Its driver ({who}) died. Start the sweep again to go on."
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


class Summary:
    """`problems` are what the user should know now, most serious first."""

    def __init__(self, folder: Folder, state: State, queued: list[Json], was_cancelled: bool = False) -> None:
        self.live = presence.live_drivers(folder, state)
        self.status = presence.status(state, bool(self.live or queued))
        is_fresh = not (state.drivers or state.run.array)
        idle = "stopped" if state.run.outcome == "stopped" else "not started" if is_fresh else "idle"
        self.word = idle if self.status == "idle" else self.status
        self.question = open_question(folder, state)
        if self.question and self.status == "idle":
            self.word = "waiting for you"
        self.death_notice = death_notice(folder, state, was_cancelled) if self.status == "idle" else None
        self.done = sum(state.trials.counts[name] for name in FINAL)
        self.running = sum(state.trials[number].owner in self.live for number in state.trials.running)
        self.total = budget.planned(state)
        self._is_cut_short = budget.is_out_of_hours(state) and self.done + self.running < (self.total or 0)
        if self.status == "finished" and not self._is_cut_short:
            self.total = len(state.trials.current)
        jobs: list[Mapping[str, Any]] = [
            *queued,
            *(job for d in self.live.values() for job in d.jobs.values()),
        ]
        pending = [job for job in jobs if job["state"] == "pending"]
        self.problems = (
            self._problems(folder, state) + [job["problem"] for job in queued if "problem" in job][:1]
        )
        left_s = self._left_s(state)
        self.best = (
            ", ".join(f"{name} {best_text(state, name)}" for name in state.definition.metrics)
            if state.results.best
            else ""
        )
        self.best += tie_text(state)
        parts = [f"{self.done:,} of {self.total:,} done" if self.total else f"{self.done:,} done"]
        parts += [f"{self.running} running"] if self.running else []
        parts += [
            f"{state.trials.counts[name]:,} {name}"
            for name in ("pruned", "failed", "stopped")
            if state.trials.counts[name]
        ]
        parts += (
            [f"{plural(len(state.trials.current) - state.trials.repeated, 'candidate')}"]
            if state.trials.repeated
            else []
        )
        parts += [
            f"{spent:.3g} of {allowed:g} {kind}-hours"
            for kind, (spent, allowed) in budget.hours(state).items()
        ]
        self.earlier = len(state.trials) - len(state.trials.current)
        parts += [f"{self.earlier:,} of earlier code"] if self.earlier else []
        if pending:
            reasons = {job.get("reason") or "None" for job in pending} - {"None"}
            parts.append(
                f"{plural(len(pending), 'job')} pending"
                + (f" ({', '.join(sorted(reasons))})" if reasons else "")
            )
        parts += [f"about {duration_text(max(2, left_s))} left"] if left_s else []
        if folder.mirror:
            parts += filter(None, [folder.mirror.as_of])
            self.problems += folder.mirror.problems()
        self.progress = " · ".join(parts)
        why = f" ({self.word})" if self.word != self.status else ""
        self.line = f"{self.status}{why} · {self.progress}" + (f" · best {self.best}" if self.best else "")

    def _problems(self, folder: Folder, state: State) -> list[str]:
        problems = (
            [state.run.error or budget.why_hopeless(state, at_rest=True) or ""]
            if self.status == "failed"
            else []
        )
        problems = [ESCAPE_CODE.sub("", each) for each in problems]
        if self.question:
            problems.append(str(self.question))
        problems += folder.damage.values()
        problems += [
            f"Trial {end['trial']} started again: {end['words']}" for end in state.results.restarts[-3:]
        ]
        for device, aside in list(state.run.hardware.aside.items())[:8]:
            problems.append(
                f"{device_text(device)} is set aside until the next start: "
                f"{plural(len(aside.entry['trials']), 'trial')} "
                f"failed there while others worked, and ran again at no cost. {last_line(aside.entry['error'])}"
            )
        problems += [
            text.replace("fetch NAME", f"fetch {shlex.quote(folder.name)}")
            for text in state.notices.values()
            if text
        ]
        if state.run.edits_met and not self.question and len(state.trials.current) < len(state.trials):
            problems.append(
                f"{', '.join(state.run.edits_met[:3])} changed while the sweep ran, so earlier trials no longer count, "
                "and the budget started again. If that does not change results, keep them with keep_results(), or "
                "`jupysweep keep`."
            )
        problems += filter(None, [self.death_notice, idle_gpu_notice(state)])
        problems += [text for driver in self.live.values() for text in driver.problems.values() if text]
        failed = [trial for trial in state.run.failed[-1:] if trial.state == "failed"]
        if failed and self.status != "failed":
            problems.append(f"Trial {failed[0].number} failed: {last_line(failed[0].error)}")
        if self.status == "finished" and 0 < state.trials.counts["failed"] == len(state.trials.current):
            problems.append("Every trial failed, so there is no best one.")
        if self._is_cut_short:
            problems.append(
                "The hours are spent, so no more trials start. To go on, define the sweep again with more of them, "
                "or raise them with update() or in the panel."
            )
        if state.results.best and self.status == "finished":
            problems += filter(None, [candidates.unvaried(state, state.results.best)])
        prunes = state.definition.pruner not in (None, {"name": "none"})
        if (
            prunes
            and state.results.best
            and "unreported" in (state.results.best.end or ())
            and not state.trials.counts["pruned"]
        ):
            others = ", ".join(metrics_of(state)[1:6])
            problems.append(
                f"The pruner has nothing to judge: trials give {state.goal.name!r} only at their end. Report it as "
                f"they go, or make one of their reports the objective: {others}."
            )
        problems += file_notices.notices(state, is_over=self.status == "finished")
        for trial in (state.trials[number] for number in sorted(state.trials.running)[:3]):
            age_s = folder.silent_s(trial.number, len(trial.attempts) - 1)
            if trial.owner in self.live and age_s > QUIET_S:
                silent = duration_text(age_s // QUIET_S * QUIET_S)
                problems.append(f"Trial {trial.number} has been silent for over {silent}.")
        return problems

    def _left_s(self, state: State) -> float | None:
        if self.status != "running" or not self.total or not self.running or self._is_cut_short:
            return None
        last = [trial.attempts[-1] for trial in state.trials.current[-self.running - 40 :] if trial.attempts]
        durations = [each.end["time"] - each.claim["time"] for each in last if each.end]
        if len(durations) < 2:
            return None
        return float(statistics.fmean(durations) * max(0.5, (self.total - self.done) / self.running - 0.5))
