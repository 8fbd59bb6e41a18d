"""A sweep's state: the fold of its ledger's entries and its drivers' facts. No I/O.

Entries come in one order that every reader agrees on. Facts belong to an attempt, and may be read before or
after the entries around them; the fold gives the same state either way.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any, assert_never

from jupysweep.record import entries, facts
from jupysweep.record.entries import Entry, SweepOutcome, TrialState
from jupysweep.record.facts import About, Fact
from jupysweep.record.reports import HELD, Block
from jupysweep.record.state import candidates
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.file_use import SharedFiles
from jupysweep.record.state.hardware import Hardware
from jupysweep.record.state.scoring import Goal
from jupysweep.record.state.trials import Attempt, TrialRecord
from jupysweep.record.state.versions import Rewritten, Versions
from jupysweep.record.upgrade import written_in_format_2
from jupysweep.spec.definition import Definition, essence
from jupysweep.spec.objective import Objective
from jupysweep.spec.paths import is_among
from jupysweep.spec.values import Json


def _size(definition: Definition) -> object:
    return definition.resources, definition.wants_gpu


class State:
    """`current`, and what is counted or ranked here, leave out the trials of earlier code.

    Args:
        located: Gives an objective the paths that its project has for this reader.
    """

    definition: Definition

    def __init__(self, located: Callable[[Objective], Objective] = lambda objective: objective) -> None:
        self._located = located
        self.settings: Json = {}
        self.given: Json = {}  # What the constructor was last called with.
        self.trials: list[TrialRecord] = []
        self.current: list[TrialRecord] = []
        self.versions = Versions()
        self.generation = 0  # Rises when results are set aside or brought back.
        self.undecided: str | None = None  # The version before an edit, until that is answered or has run.
        self.edits_met: list[
            str
        ] = []  # The files that have changed under running trials since the last start.
        self.retried: set[int] = set()  # Trials that have failed, and have not ended since they were retried.
        self.files = SharedFiles()
        self.counts: Counter[str] = Counter()
        self.waiting: set[int] = set()
        self.running: set[int] = set()
        self.drivers: dict[str, DriverRecord] = {}
        self.present: dict[str, DriverRecord] = {}  # Those that have joined and not left.
        self.place: Json | None = None  # Where it was last started; None for a user's own cluster.
        self.array: entries.Array | None = None  # The last job array.
        self.arrays: dict[str, int] = {}  # The sizing that each was submitted for.
        self.stopped_arrays: set[str] = set()  # Their tasks leave as they come.
        self.sizing = 0  # Rises when the resources change.
        self.hardware = Hardware()
        self.notices: dict[str, str] = {}
        self.study_attrs: Json = {}
        self.paused = False
        self.halted = False  # By a trial's `study.stop()`, until the next start.
        self.outcome: SweepOutcome | None = None
        self.error: str | None = None
        self.epoch = 0  # Rises when the space, the sampler or the seed changes.
        self.draws = 0  # Trials that a sampler made.
        self.drawn: set[int] = set()  # Their numbers, which start afresh in each epoch. Shards leave gaps.
        self.best: TrialRecord | None = None  # The best candidate's median trial, by the first objective.
        self.ties = 0  # Other candidates that are as good.
        self.goal = Goal()
        self.created = 0.0
        self.last_enqueued, self.claims = -1, 0
        self._is_news = True  # It has been started, or given more to do, since the user was last notified.
        self._notified: object = None
        self.events: list[Entry] = []  # All but the routine ones.
        self.repeated = 0  # Current trials that are not their candidates' first.
        self.failed_since_start: list[TrialRecord] = []
        self.working_code: set[str] = set()  # Versions that have given a report or a result.
        self.metric_names: dict[str, None] = {}
        self.last_steps: set[int] = set()  # At which complete trials ended.
        self.suggests = False  # Whether trials add parameters of their own.
        self.stack_requests: list[int] = []
        self.stacks: list[facts.Stack] = []
        self.changed: set[int] = set()  # Trials that changed; whoever mirrors them empties it.
        self.revision = self._entries = 0
        self.damage: dict[str, str] = {}  # What to say of each log that has lost some of its facts.
        self.restarts: list[entries.End] = []  # Of attempts that could not go on from their checkpoint.
        # By driver too: a copy of a running sweep may have facts of an attempt whose number is then given again.
        self._attempts: dict[tuple[str, int, int], Attempt] = {}

    def apply(self, entry: Entry) -> None:
        self._entries += 1
        if entry["op"] not in ("claim", "ask_stack", "notify", "files") and (
            entry["op"] != "end" or entry["state"] not in ("complete", "pruned")
        ):
            self.events.append(entry)
        match entry["op"]:
            case "define":
                self.given, self.place = entry["given"], entry.get("place", self.place)
                self.created = self.created or entry.get("time", 0)
                self._update(entry)
            case "update":
                self._update(entry)
            case "discard":
                self.undecided = None
                self.versions.separate(self.definition.objective.version)
                self._recount()
            case "pause" | "resume":
                self.paused = entry["op"] == "pause"
            case "stop":
                self._stop()
            case "stop_trial":
                self._stop_trial(self.trials[entry["trial"]])
            case "ask_stack":
                self.stack_requests.append(entry["trial"])
            case "enqueue":
                self._enqueue(entry)
            case "retry":
                self._retry(entry)
            case "keep":
                self.versions.join(entry["versions"])
                self._recount()
            case "files":
                self._used_files(entry)
            case "redo":
                self._redo(entry)
            case "set_aside":
                self._set_aside(entry)
            case "join":
                self._join(entry)
            case "array":
                self.array, self.place = entry, entry["place"]
                self.arrays[entry["id"]] = self.sizing
                self.stopped_arrays.discard(entry["id"])
                self._start()
            case "notify":
                self._is_news, self._notified = False, (self.claims, entry["error"])
            case "leave":
                self._leave(entry)
            case "claim":
                self._claim(entry)
            case "end":
                self._end(entry)
            case _:
                assert_never(entry)
        self.revision += 1

    def apply_fact(self, driver: str, fact: Fact) -> None:
        """One of a later release is skipped: no fact changes what an entry means."""
        match fact["op"]:
            case "report":
                self._report(driver, fact)
            case "verdict":
                self._attempt(driver, fact).verdict = fact["verdict"]
            case "note":
                self._note(driver, fact)
            case "used":
                self.files.used((fact["trial"], fact["attempt"]), written_in_format_2(fact["files"]))
            case "loaded":
                self.versions[fact["code"]].files = fact["files"] | self.versions[fact["code"]].files
            case "study_attr":
                self.study_attrs[fact["key"]] = fact["value"]
            case "stack":
                self.stacks.append(fact)
            case "job":
                self._heard(driver, fact["time"]).jobs.setdefault(fact["id"], fact.copy()).update(fact)
            case "problem":
                self._heard(driver, fact["time"]).problems[fact["key"]] = fact["text"]
            case "notice":
                self.notices[fact["key"]] = fact["text"]
            case "versions":
                self.drivers[driver].versions[fact.get("host")] = fact["versions"]
            case "alive":
                self._heard(driver, fact["time"])
        self.revision += 1

    def is_settled(self, driver: str, about: About) -> bool:
        """Whether the ledger already says all that the fold needs of an attempt's reports."""
        attempt = self._attempt(driver, about)
        return attempt.end is not None and (
            self.trials[about["trial"]].is_settled or "metrics" in attempt.end
        )

    def stored(self, driver: str, about: About, block: Block, key: bytes, count: int) -> None:
        """An attempt's next reports lie in this block of its driver's log."""
        attempt = self._attempt(driver, about)
        reports, before = attempt.reports, len(attempt.reports)
        reports.stored(block, key, count)
        if attempt.end and "metrics" in attempt.end:
            reports.let_go(keep=0)
        elif reports.is_crowded:
            _ = attempt.claim and self.trials[about["trial"]].tally  # While they are at hand.
            reports.let_go(keep=HELD)
        if len(reports) > before:
            self.working_code.add(attempt.claim["code"])
            self.changed.add(about["trial"])
            self.revision += 1

    def _heard(self, driver: str, time: float) -> DriverRecord:
        record = self.drivers[driver]
        record.last_time = max(record.last_time, time)
        return record

    def _used_files(self, entry: entries.Files | entries.End) -> None:
        if uses := entry.get("files"):
            self.files.used((entry["trial"], entry["attempt"]), uses)
            self.versions[self.trials[entry["trial"]].attempts[entry["attempt"]].claim["code"]].used(uses)

    def _update(self, entry: entries.Define | entries.Update) -> None:
        changes = entry["set"]
        new = {key for key, value in changes.items() if essence(value) != essence(self.settings.get(key))}
        before = self.settings.get("objective", {}).get("version")
        definition = Definition.from_json(self.settings | changes)
        self.sizing += bool(before) and _size(definition) != _size(self.definition)
        self.definition = dataclasses.replace(definition, objective=self._located(definition.objective))
        self.settings = self.settings | changes
        vars(self.goal).update(
            name=definition.metrics[0], sign=definition.signs[0], is_best=definition.score == "best"
        )
        if "objective" in changes:
            self.versions.define(objective := self.definition.objective)
            if objective.parts is None and before:
                self.versions.join([before, objective.version])
        version = self.versions[definition.objective.version]
        version.constants, version.created = definition.constants, version.created or entry.get("time", 0)
        if "objective" in new and before:
            self._edited(entry, self.undecided or before)
        if new & {"space", "sampler", "seed", "where"}:
            self.epoch += 1
            self.drawn = set()
        if new & {"space", "sampler", "trials", "target", "where", "gpu_hours", "cpu_hours"}:
            self._more_work()
        if new & {"objective", "objects"}:
            self.failed_since_start = []

    def _edited(self, entry: entries.Define | entries.Update, before: str) -> None:
        self._recount()
        version = self.versions[self.definition.objective.version]
        is_untried = not any(trial.attempts for trial in self.current)
        self.undecided = before if is_untried and self.trials_of(before) else None
        if is_untried and before not in self.family:
            version.previous, version.changed = before, entry.get("changed", [])
        version.rewritten |= {path: Rewritten(each) for path, each in entry.get("found", {}).items()}
        if entry.get("is_met"):
            self.edits_met += entry["changed"]

    def trials_of(self, version: str) -> list[TrialRecord]:
        """Those that have run this version, or one that is joined to it."""
        family = self.versions[version].family
        return [trial for trial in self.trials if trial.attempts and trial.code in family]

    @property
    def family(self) -> set[str]:
        """The current version, and those that are joined to it."""
        return self.versions[self.definition.objective.version].family

    def _recount(self) -> None:
        """Work out anew all that depends on which results stand."""
        if self.undecided in self.family:
            self.undecided = None
        for trial in self.trials:
            if trial.state == "waiting" and not trial.attempts:
                trial.code = trial.first.code if trial.repeats else self.definition.objective.version
            trial.is_earlier = trial.code not in self.family
        before, self.current = self.current, [trial for trial in self.trials if not trial.is_earlier]
        self.counts = Counter(trial.state for trial in self.current)
        self.waiting = {trial.number for trial in self.current if trial.state == "waiting"}
        claims = (trial.attempts[0].claim for trial in self.current if trial.is_drawn)
        self.drawn = {claim["draw"] for claim in claims if claim["epoch"] == self.epoch}
        self.repeated = sum(trial.first is not trial for trial in self.current)
        self._find_best()
        ends = (trial.end for trial in self.current if trial.state == "complete")
        self.last_steps = {end["last_step"] for end in ends if end and "last_step" in end}
        self.generation += 1
        if not {trial.number for trial in before} <= {trial.number for trial in self.current}:
            self._more_work()

    def _redo(self, entry: entries.Redo) -> None:
        self.files.decided(entry, self.definition.objective.snapshot)
        for trial in (self.trials[number] for number in entry["trials"]):
            trial.fresh_from, trial.error, trial.failures = len(trial.attempts), None, 0
            if trial.state != "running" and not trial.must_stop:
                self._move(trial, "waiting")
                self._more_work()
        self._recount()

    def _enqueue(self, entry: entries.Enqueue) -> None:
        trial = self._add(entry["params"])
        self.last_enqueued = trial.number
        trial.tags, trial.inherited = entry["tags"], entry.get("start")
        self._more_work()

    def _stop(self) -> None:
        self.paused = False
        self.outcome = self.outcome or "stopped"
        self.stopped_arrays.update(self.arrays, filter(None, (each.array for each in self.drivers.values())))
        for driver in self.present.values():
            driver.must_stop = True

    def _stop_trial(self, trial: TrialRecord) -> None:
        trial.must_stop = True
        if trial.state == "waiting":
            self._move(trial, "stopped")

    def _retry(self, entry: entries.Retry) -> None:
        for number in entry["trials"]:
            trial = self.trials[number]
            trial.error, trial.failures, trial.losses, trial.must_stop = None, 0, 0, False
            self._move(trial, "waiting")
        self.retried.update(entry["trials"])
        self.failed_since_start = []
        self._more_work()

    def _set_aside(self, entry: entries.SetAside) -> None:
        self.hardware.set_aside(entry)
        for trial in (self.trials[number] for number in entry["trials"]):
            trial.failures = trial.losses = 0
            if trial.state == "failed":
                trial.error = None
                self._move(trial, "waiting")
        self.failed_since_start = [trial for trial in self.failed_since_start if trial.state == "failed"]
        self._more_work()

    def _join(self, entry: entries.Join) -> None:
        self.drivers[entry["driver"]] = self.present[entry["driver"]] = driver = DriverRecord(entry)
        driver.must_stop = driver.array in self.stopped_arrays
        self.place = entry.get("place", self.place)
        if entry["starts"]:
            self._start()

    def _start(self) -> None:
        self.outcome, self.error, self.failed_since_start, self.halted = None, None, [], False
        self.edits_met, self.hardware, self._is_news = [], Hardware(), True

    def _leave(self, entry: entries.Leave) -> None:
        driver = self.present.pop(entry["driver"])
        driver.leave = entry
        # A task of an array that was stopped may come long after the sweep has been started again.
        if entry.get("outcome") and (
            driver.array not in self.stopped_arrays or entry["outcome"] != "stopped"
        ):
            self.outcome, self.error = entry["outcome"], entry.get("error")

    def _claim(self, entry: entries.Claim) -> None:
        number = entry["trial"]
        if self.definition.objective.parts is None and not entry.get("foreign"):
            self.versions.join([self.definition.objective.version, entry["code"]])
        trial = self._add({}, entry["code"]) if number == len(self.trials) else self.trials[number]
        trial.code = entry["code"]
        if trial.code in self.family:
            self.undecided = None
        trial.given = entry.get("params", trial.given)
        attempt = self._attempt(entry["driver"], entry)
        attempt.claim, attempt.began = entry, self._entries
        self._heard(entry["driver"], entry["time"])
        trial.attempts.append(attempt)
        self.claims += 1
        self._group(trial, entry)
        self._move(trial, "running")
        if "draw" in entry:
            self.draws += 1
            self.drawn.add(entry["draw"])
        if attempt.reports:
            self.working_code.add(entry["code"])

    def _group(self, trial: TrialRecord, entry: entries.Claim) -> None:
        trial.repeat = entry.get("repeat", trial.repeat)
        if "repeat" not in entry or trial.repeats:
            return
        first = self.trials[entry.get("candidate", trial.number)]
        others = [self._add(trial.given, trial.code) for _ in entry.get("repeats", ())]
        for other, repeat in zip(others, entry.get("repeats", ()), strict=True):
            other.repeat, other.tags = repeat, trial.tags
        for each in (trial, *others):
            each.repeats = first.repeats
            each.repeats.append(each)
            self.repeated += each is not first and not each.is_earlier

    def _end(self, entry: entries.End) -> None:
        trial = self.trials[entry["trial"]]
        attempt = trial.attempts[entry["attempt"]]
        self._used_files(entry)
        self.files.probed(entry["trial"], entry.get("probed", []))
        self.restarts += [entry] * (
            entry["cause"] in ("damaged", "miscounted") and entry["state"] == "waiting"
        )
        attempt.end, attempt.ended = entry, self._entries
        self.hardware.ended(attempt.claim, entry)
        self.drivers[attempt.claim["driver"]].add_end(attempt.claim, entry)
        if "metrics" in entry:
            attempt.reports.let_go(keep=0)
            trial.folds.clear()
        trial.fresh_from = len(trial.attempts) if entry.get("afresh") else trial.fresh_from
        self.retried -= set() if entry["state"] == "waiting" else {trial.number}
        self.halted = self.halted or entry.get("halts", False)
        trial.error = entry.get("error") if entry["state"] == "failed" else None
        trial.failures += entry["cause"] == "failed"
        trial.losses = (0 if entry.get("saved") else trial.losses) + (entry["cause"] == "lost")
        self._move(trial, "stopped" if trial.must_stop and entry["state"] == "waiting" else entry["state"])
        self.metric_names.update(dict.fromkeys(entry.get("metrics", ())))
        if "code" in entry:
            trial.code = entry["code"]
            self._recount()
        if trial.is_earlier:
            return
        if trial.state == "complete" and "last_step" in entry:
            self.last_steps.add(entry["last_step"])
        if trial.state == "failed":
            self.failed_since_start.append(trial)
        elif trial.state in ("complete", "pruned"):
            self.working_code.add(attempt.claim["code"])
        if self.best and self.best.first is trial.first:
            self._find_best()
        elif self.is_sound(trial):
            self._consider(trial)

    def _find_best(self) -> None:
        self.best, self.ties = None, 0
        for trial in self.current:
            if trial.first is trial and candidates.results(self, trial):
                self._consider(trial)

    def _consider(self, trial: TrialRecord) -> None:
        own, best = candidates.rank(self, trial), candidates.rank(self, self.best) if self.best else None
        if best is None or own < best:
            self.best, self.ties = candidates.median(self, trial), 0
        elif own == best and not own[0]:
            self.ties += 1

    def _report(self, driver: str, fact: facts.Report) -> None:
        attempt = self._attempt(driver, fact)
        row = fact["row"]
        if not attempt.reports and attempt.claim:
            self.working_code.add(attempt.claim["code"])
        attempt.add(fact)
        if not row.keys() <= self.metric_names.keys():
            self.metric_names.update(dict.fromkeys(row))
        self.changed.add(fact["trial"])

    def _note(self, driver: str, fact: facts.Note) -> None:
        self._attempt(driver, fact).notes.setdefault(fact["kind"], {})[fact["key"]] = fact["value"]
        self.suggests = self.suggests or fact["kind"] == "suggested"
        if self.best and self.best.number == fact["trial"] and not self.may_be_best(self.best):
            self._find_best()
        self.changed.add(fact["trial"])

    def inputs(self, files: dict[str, str]) -> dict[str, str]:
        """Those that trials do not make or change, and that the user does not ignore."""
        ignored = self.definition.ignored_keys
        if not (self.files or ignored):
            return files
        return {k: each for k, each in files.items() if not (self.files.is_made(k) or is_among(k, ignored))}

    def is_news(self, error: str | None) -> bool:
        """Whether the user has yet to be notified that it has finished, or failed with this error."""
        return self._is_news and self._notified != (self.claims, error)

    def has_result(self, trial: TrialRecord) -> bool:
        return trial.state == "complete" and self.definition.metrics[0] in trial.metrics

    def is_sound(self, trial: TrialRecord) -> bool:
        return self.has_result(trial) and all(x <= 0 for each in trial.constraints.values() for x in each)

    def may_be_best(self, trial: TrialRecord) -> bool:
        return not trial.is_earlier and self.is_sound(trial)

    def score(self, trial: TrialRecord) -> Any:
        """A complete trial's first objective, signed so that lower is better."""
        return self.definition.signs[0] * trial.metrics[self.definition.metrics[0]]

    def _attempt(self, driver: str, event: About) -> Attempt:
        key = driver, event["trial"], event["attempt"]
        return self._attempts.get(key) or self._attempts.setdefault(key, Attempt())

    def _add(self, params: Json, code: str | None = None) -> TrialRecord:
        code = code or self.definition.objective.version
        trial = TrialRecord(
            len(self.trials), params, code, is_earlier=code not in self.family, goal=self.goal
        )
        self.trials.append(trial)
        if not trial.is_earlier:
            self.current.append(trial)
            self.counts["waiting"] += 1
        self._move(trial, "waiting")
        return trial

    def _move(self, trial: TrialRecord, state: TrialState) -> None:
        if not trial.is_earlier:
            self.counts[trial.state] -= 1
            self.counts[state] += 1
            (self.waiting.add if state == "waiting" else self.waiting.discard)(trial.number)
        (self.running.add if state == "running" else self.running.discard)(trial.number)
        trial.state = state
        self.changed.add(trial.number)
        if trial.repeats:
            self.changed.add(trial.first.number)
        if trial.repeats and trial.first is trial and trial.attempts[0].claim.get("holds"):
            # The repeats that wait for it share its fate.
            fate: TrialState = (
                "pruned" if state == "pruned" else "stopped" if state in ("failed", "stopped") else "waiting"
            )
            for other in (each for each in trial.repeats[1:] if not each.attempts and not each.must_stop):
                self._move(other, fate)

    def _more_work(self) -> None:
        self.halted, self._is_news = False, True
        if self.outcome in ("finished", "failed"):
            self.outcome, self.error = None, None
