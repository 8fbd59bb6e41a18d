"""A sweep's state: the fold of its ledger's entries and its drivers' facts.

Entries come in one order that every reader agrees on. Facts belong to an attempt, and may be read before or
after the entries around them; the fold gives the same state either way.
A trial's long history stays in the logs, so its `tally`, `metrics` and `rows` may read files.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, cast

from jupysweep.record import entries, facts
from jupysweep.record.entries import Entry
from jupysweep.record.facts import About, Fact
from jupysweep.record.reports import HELD, Block
from jupysweep.record.state.drivers import Drivers
from jupysweep.record.state.file_use import SharedFiles
from jupysweep.record.state.results import Results
from jupysweep.record.state.run import Run
from jupysweep.record.state.scoring import Goal
from jupysweep.record.state.search import Search
from jupysweep.record.state.trial_list import GroupTrials, TrialList
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.state.versions import Rewritten, Versions
from jupysweep.record.upgrade import written_in_format_2
from jupysweep.spec.definition import Definition, essence
from jupysweep.spec.groups import key_of
from jupysweep.spec.objective import Objective
from jupysweep.spec.paths import is_among
from jupysweep.spec.values import Json, is_number


class State:
    """A sweep's definition, and a small fold for each part. Only `apply`, `apply_fact` and `stored` change them.

    Args:
        located: Gives an objective the paths that its project has for this reader.

    Attributes:
        settings: The definition as JSON.
        given: What the constructor was last called with.
        events: All entries but the routine ones.
        revision: Rises with every change.
        updates: Rises with every change of the definition.
        groups: The state of each group. A sweep without `each` is its own one group.
        key: Of a group, the text that names it.
        params: Of a group, its values.
    """

    definition: Definition

    def __init__(self, located: Callable[[Objective], Objective] = lambda objective: objective) -> None:
        self._located = located
        self.settings: Json = {}
        self.given: Json = {}
        self.created = 0.0
        self.goal = Goal()
        self.trials = TrialList()
        self.results = Results()
        self.search = Search()
        self.run = Run()
        self.drivers = Drivers()
        self.versions = Versions()
        self.files = SharedFiles()
        self.events: list[Entry] = []
        self.notices: dict[str, str] = {}
        self.revision = self.updates = self._entries = 0
        self.key = ""
        self.params: Json = {}
        self.groups: list[State] = [self]
        self._groups: dict[str, GroupState] = {}  # Also those that have been taken out.
        self._has_more_repeats = False

    def apply(self, entry: Entry) -> None:
        self._entries += 1
        if not _is_routine(entry):
            self.events.append(entry)
        if "joins" in entry:
            self.versions.join(entry["joins"])
        _ENTRY_FOLDS[entry["op"]](self, entry)
        self.revision += 1

    def apply_fact(self, driver: str, fact: Fact) -> None:
        """Apply a fact from a driver's log. One of a later release is skipped: no fact changes what an entry means."""
        if fact["op"] == "report":
            self._report(driver, fact)
        elif fact["op"] == "note":
            self._note(driver, fact)
        elif fact["op"] == "verdict":
            self.trials.attempt(driver, fact).verdict = fact["verdict"]
        else:
            self._apply_rare_fact(driver, fact)
        self.revision += 1

    def is_settled(self, driver: str, about: About) -> bool:
        """Whether the ledger already says all that the fold needs of an attempt's reports."""
        end = self.trials.attempt(driver, about).end
        return end is not None and (self.trials[about["trial"]].is_settled or "metrics" in end)

    def stored(self, driver: str, about: About, block: Block, key: bytes, count: int) -> None:
        """Note that an attempt's next reports lie in this block of its driver's log."""
        attempt = self.trials.attempt(driver, about)
        reports, before = attempt.reports, len(attempt.reports)
        reports.stored(block, key, count)
        if attempt.end and "metrics" in attempt.end:
            reports.let_go(keep=0)
        elif reports.is_crowded:
            if attempt.claim:
                _ = self.trials[about["trial"]].tally  # Count them while they are in memory.
            reports.let_go(keep=HELD)
        if len(reports) > before:
            self.results.working_code.add(attempt.claim["code"])
            self.trials.mark_changed(about["trial"])
            self.revision += 1

    # What follows from the state

    @property
    def family(self) -> set[str]:
        """The current version, and those that are joined to it."""
        return self.versions[self.definition.objective.version].family

    def group_of(self, trial: TrialRecord) -> State:
        """The state of a trial's group; or of the whole sweep, if it has none."""
        return self.group(trial.group)

    def group(self, key: str) -> State:
        return self._groups[key] if key in self.trials.groups else self

    @property
    def bests(self) -> list[TrialRecord]:
        """The best trial of each group that has one. With `each`, the whole sweep's `results` has no best."""
        return [group.results.best for group in self.groups if group.results.best]

    def trials_of(self, version: str) -> list[TrialRecord]:
        """The trials that have run this version, or one that is joined to it."""
        family = self.versions[version].family
        return [trial for trial in self.trials if trial.attempts and trial.code in family]

    def inputs(self, files: dict[str, str]) -> dict[str, str]:
        """The `files` that trials do not make or change, and that the user does not ignore."""
        ignored = self.definition.ignored_keys
        if not (self.files or ignored):
            return files
        return {k: each for k, each in files.items() if not (self.files.is_made(k) or is_among(k, ignored))}

    def has_result(self, trial: TrialRecord) -> bool:
        if trial.state != "complete" or trial.discarded is not None:
            return False
        metrics = trial.metrics  # One from before the objective changed may lack it.
        return all(
            is_number(value := metrics.get(name)) and value == value for name in self.definition.metrics
        )

    def is_sound(self, trial: TrialRecord) -> bool:
        """Whether a trial has a result, and meets Optuna's constraints."""
        return self.has_result(trial) and all(x <= 0 for each in trial.constraints.values() for x in each)

    def score(self, trial: TrialRecord) -> Any:
        """A complete trial's first objective, signed so that lower is better."""
        return self.definition.signs[0] * trial.metrics[self.definition.metrics[0]]

    # The definition and its versions

    def _define(self, entry: entries.Define) -> None:
        self.given, self.run.place = entry["given"], entry.get("place", self.run.place)
        self.created = self.created or entry.get("time", 0)
        self._update(entry)

    def _update(self, entry: entries.Define | entries.Update) -> None:
        changes = entry["set"]
        new = {key for key, value in changes.items() if essence(value) != essence(self.settings.get(key))}
        before = self.settings.get("objective", {}).get("version")
        definition = Definition.from_json(self.settings | changes)
        if before and _size(definition) != _size(self.definition):
            self.run.sizing += 1
        self.definition = dataclasses.replace(definition, objective=self._located(definition.objective))
        self.settings = self.settings | changes
        self.goal.name, self.goal.sign = definition.metrics[0], definition.signs[0]
        self.goal.is_best, self.goal.window = definition.score == "best", definition.window
        self.updates += 1
        if "objective" in changes:
            self.versions.define(self.definition.objective)
        version = self.versions[definition.objective.version]
        version.constants, version.created = definition.constants, version.created or entry.get("time", 0)
        self._update_search(new, has_new_goal="rescored" in entry)
        if "objective" in new and before:
            self._edited(entry, self.versions.undecided or before)
        if "rescored" in entry:
            self._rescore(entry["rescored"])
        if before and new & {"each", "repeats", "minimize", "maximize"}:
            self._has_more_repeats |= "repeats" in new and self.trials.claims > 0
            self._recount()
        if new & _MORE_WORK:
            self.run.add_work()
        if new & {"objective", "objects"}:
            self.run.failed = []

    def _update_search(self, new: set[str], has_new_goal: bool) -> None:
        """Give each group its definition, and begin an epoch for those whose search has changed."""
        definition = self.definition
        is_new = bool(new & {"sampler", "seed", "where"}) or has_new_goal
        anew: list[State] = [self] if is_new or "space" in new else []
        groups: dict[str, GroupState] = {}
        for described in definition.each["groups"] if definition.each else ():
            key, own = key_of(definition.group_names, described["params"]), definition.of_group(described)
            if key not in self._groups:
                self._groups[key] = GroupState(self, key, described["params"], own)
            groups[key] = group = self._groups[key]
            if (
                is_new
                or not group.search.epoch
                or (new & {"space", "each"} and own.space != group.definition.space)
            ):
                anew.append(group)
            group.definition = own
        for each in anew:
            each.search.begin_epoch()
            each.results.stale = 0
            if has_new_goal:
                each.search.goal_epoch = each.search.epoch
        self.groups = [*groups.values()] or [self]
        self.trials.regroup(definition.group_names, {key: group.trials for key, group in groups.items()})

    def _rescore(self, rescored: dict[str, Json]) -> None:
        for trial in self.trials:
            if trial.is_settled and (end := trial.end):
                trial.attempts[-1].end = entries.rescored(end, rescored.get(str(trial.number), {}))

    def _edited(self, entry: entries.Define | entries.Update, before: str) -> None:
        self._recount()
        version = self.versions[self.definition.objective.version]
        is_untried = not any(trial.attempts for trial in self.trials.current)
        self.versions.undecided = before if is_untried and self.trials_of(before) else None
        if is_untried and before not in self.family:
            version.previous, version.changed = before, entry.get("changed", [])
        version.rewritten |= {path: Rewritten(each) for path, each in entry.get("found", {}).items()}
        if entry.get("is_met"):
            self.run.edits_met += entry["changed"]

    def _keep(self, entry: entries.Keep) -> None:
        self.versions.join(entry["versions"])
        self._recount()

    def _discard(self, entry: Entry) -> None:
        self.versions.undecided = None
        self.versions.separate(self.definition.objective.version)
        self._recount()

    def _recount(self) -> None:
        """Work out anew all that depends on which results count."""
        if self.versions.undecided in self.family:
            self.versions.undecided = None
        before, waiting = self.trials.current, set(self.trials.waiting)
        self.trials.recount(self.definition.objective.version, self.family)
        if self._has_more_repeats:
            self.trials.add_missing_repeats(self.definition.repeat_points)
        for group in self.groups:
            group.search.recount(group.trials.current)
            group.results.recount(group, group.search.epoch)
        if self.definition.each:
            self.results.best = None
        self.versions.generation += 1
        if (self._has_more_repeats and self.trials.waiting - waiting) or any(
            trial.is_left_out for trial in before
        ):
            self.run.add_work()

    # Steering

    def _pause_or_resume(self, entry: Entry) -> None:
        self.run.paused = entry["op"] == "pause"

    def _stop(self, entry: Entry) -> None:
        self.run.stop(driver.array for driver in self.drivers.values() if driver.array)
        for driver in self.drivers.present.values():
            driver.must_stop = True

    def _stop_trial(self, entry: entries.SteerTrial) -> None:
        trial = self.trials[entry["trial"]]
        trial.must_stop = True
        if trial.state == "waiting":
            self.trials.move(trial, "stopped")

    def _discard_trial(self, entry: entries.DiscardTrial) -> None:
        self.trials[entry["trial"]].discarded = entry["reason"]
        self.run.failed = [trial for trial in self.run.failed if trial.discarded is None]
        self._recount()

    def _enqueue(self, entry: entries.Enqueue) -> None:
        trial = self.trials.add(entry["params"], self.definition.objective.version, False, self.goal)
        self.trials.last_enqueued = trial.number
        trial.tags, trial.inherited = entry["tags"], entry.get("start")
        self.run.add_work()

    def _retry(self, entry: entries.Retry) -> None:
        for number in entry["trials"]:
            trial = self.trials[number]
            trial.error, trial.failures, trial.losses, trial.must_stop = None, 0, 0, False
            self.trials.move(trial, "waiting")
        self.trials.retried.update(entry["trials"])
        self.run.failed = []
        self.run.add_work()

    # What drivers do

    def _join(self, entry: entries.Join) -> None:
        driver = self.drivers.join(entry)
        driver.must_stop = driver.array in self.run.stopped_arrays
        self.run.place = entry.get("place", self.run.place)
        if entry["starts"]:
            self.run.start()

    def _redo(self, entry: entries.Redo) -> None:
        self.files.decided(entry, self.definition.objective.snapshot)
        for number in entry["trials"]:
            trial = self.trials[number]
            trial.fresh_from, trial.error, trial.failures = len(trial.attempts), None, 0
            if trial.state != "running" and not trial.must_stop:
                self.trials.move(trial, "waiting")
                self.run.add_work()
        self._recount()

    def _set_aside(self, entry: entries.SetAside) -> None:
        self.run.hardware.set_aside(entry)
        for number in entry["trials"]:
            trial = self.trials[number]
            trial.failures = trial.losses = 0
            if trial.state == "failed":
                trial.error = None
                self.trials.move(trial, "waiting")
        self.run.failed = [trial for trial in self.run.failed if trial.state == "failed"]
        self.run.add_work()

    def _draw(self, entry: entries.Draw) -> None:
        start = entry["start"]
        if entry["trial"] == len(self.trials):
            self.trials.add(start["params"], entry["code"], entry["code"] not in self.family, self.goal)
        trial = self.trials[entry["trial"]]
        trial.given = start["params"]
        trial.drawn = cast(entries.Claim, {**start, "epoch": entry["epoch"]})
        self.trials.settled += 1
        self.trials.mark_changed(trial.number)
        for each in {self, self.group_of(trial)}:
            each.search.claimed(trial.drawn)

    def _refuse(self, entry: entries.Refuse) -> None:
        trial = self.trials[entry["trial"]]
        trial.error = entry["error"]
        self.trials.retried.discard(trial.number)
        self.trials.move(trial, "failed")
        self.run.failed.append(trial)

    def _claim(self, entry: entries.Claim) -> None:
        is_earlier = entry["code"] not in self.family
        if entry["trial"] == len(self.trials):
            self.trials.add(entry.get("params", {}), entry["code"], is_earlier, self.goal)
        trial = self.trials[entry["trial"]]
        trial.code, trial.given = entry["code"], entry.get("params", trial.given)
        if not is_earlier:
            self.versions.undecided = None
        attempt = self.trials.attempt(entry["driver"], entry)
        attempt.claim, attempt.began = entry, self._entries
        trial.attempts.append(attempt)
        self.trials.claimed(trial, entry, is_earlier)
        self.drivers.heard(entry["driver"], entry["time"])
        if not trial.drawn:
            for each in {self, self.group_of(trial)}:
                each.search.claimed(entry)
        if attempt.reports:
            self.results.working_code.add(entry["code"])

    def _used_files(self, entry: entries.Files | entries.End) -> None:
        if uses := entry.get("files"):
            self.files.used((entry["trial"], entry["attempt"]), uses)
            self.versions[self.trials[entry["trial"]].attempts[entry["attempt"]].claim["code"]].used(uses)

    def _end(self, entry: entries.End) -> None:
        trial = self.trials[entry["trial"]]
        claim = trial.attempts[entry["attempt"]].claim
        self._used_files(entry)
        self.files.probed(trial.number, entry.get("probed", []))
        self.run.hardware.ended(claim, entry)
        if entry.get("halts"):
            self.run.halted.add(trial.group)
        self.drivers[claim["driver"]].add_end(claim, entry)
        trial.take_end(entry, self._entries)
        if entry["state"] != "waiting":
            self.trials.retried.discard(trial.number)
        elif entry["cause"] in ("damaged", "miscounted"):
            self.results.restarts.append(entry)
        self.trials.move(
            trial, "stopped" if trial.must_stop and entry["state"] == "waiting" else entry["state"]
        )
        self.results.metric_names.update(dict.fromkeys(entry.get("metrics", ())))
        if "code" in entry:
            trial.code = entry["code"]
            self._recount()
        if trial.is_left_out:
            return
        if trial.state == "failed":
            self.run.failed.append(trial)
        elif trial.state in ("complete", "pruned"):
            self.results.working_code.add(claim["code"])
        group = self.group_of(trial)
        group.results.ended(group, trial, entry)

    # Facts

    def _report(self, driver: str, fact: facts.Report) -> None:
        attempt, names = self.trials.attempt(driver, fact), self.results.metric_names
        if not attempt.reports and attempt.claim:
            self.results.working_code.add(attempt.claim["code"])
        attempt.add(fact)
        if not fact["row"].keys() <= names.keys():
            names.update(dict.fromkeys(fact["row"]))
        self.trials.mark_changed(fact["trial"])

    def _note(self, driver: str, fact: facts.Note) -> None:
        self.trials.attempt(driver, fact).notes.setdefault(fact["kind"], {})[fact["key"]] = fact["value"]
        if fact["trial"] < len(self.trials):
            group = self.group_of(self.trials[fact["trial"]])
            best = group.results.best
            if best and best.number == fact["trial"] and (best.is_left_out or not self.is_sound(best)):
                group.results.find_best(group)
        if fact["kind"] == "suggested" and not self.search.suggests:
            for each in (self, *self._groups.values()):
                each.search.suggests = True
        self.trials.mark_changed(fact["trial"])

    def _apply_rare_fact(self, driver: str, fact: Fact) -> None:
        match fact["op"]:
            case "used":
                self.files.used((fact["trial"], fact["attempt"]), written_in_format_2(fact["files"]))
            case "loaded":
                self.versions[fact["code"]].files = fact["files"] | self.versions[fact["code"]].files
            case "study_attr":
                self._groups.get(fact.get("group", ""), self).search.study_attrs[fact["key"]] = fact["value"]
            case "stack":
                self.run.stacks.append(fact)
            case "job":
                self.drivers.heard(driver, fact["time"]).jobs.setdefault(fact["id"], fact.copy()).update(fact)
            case "problem":
                self.drivers.heard(driver, fact["time"]).problems[fact["key"]] = fact["text"]
            case "notice":
                self.notices[fact["key"]] = fact["text"]
            case "versions":
                self.drivers[driver].versions[fact.get("host")] = fact["versions"]
            case "alive":
                self.drivers.heard(driver, fact["time"])


class GroupState(State):
    """One group, as if it were the whole sweep: it has a definition, trials, results and a search of its own.

    All else is the sweep's, which also keeps this up to date.
    """

    trials: GroupTrials

    def __init__(self, sweep: State, key: str, params: Json, definition: Definition) -> None:
        self._sweep, self.key, self.params, self.definition = sweep, key, params, definition
        self.trials, self.search = GroupTrials(sweep.trials), Search(suggests=sweep.search.suggests)
        whole = sweep.results
        self.results = Results(
            metric_names=whole.metric_names, working_code=whole.working_code, restarts=whole.restarts
        )
        self.groups, self.goal, self.run, self.versions = [self], sweep.goal, sweep.run, sweep.versions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sweep, name)


_MORE_WORK = {
    "space",
    "sampler",
    "trials",
    "target",
    "where",
    "gpu_hours",
    "cpu_hours",
    "each",
    "patience",
    "repeats",
}
_ENTRY_FOLDS: dict[str, Callable[[State, Any], None]] = {
    "define": State._define,
    "update": State._update,
    "keep": State._keep,
    "discard": State._discard,
    "pause": State._pause_or_resume,
    "resume": State._pause_or_resume,
    "stop": State._stop,
    "stop_trial": State._stop_trial,
    "discard_trial": State._discard_trial,
    "ask_stack": lambda state, entry: state.run.stack_requests.append(entry["trial"]),
    "enqueue": State._enqueue,
    "retry": State._retry,
    "join": State._join,
    "leave": lambda state, entry: state.run.left(entry, state.drivers.leave(entry).array),
    "array": lambda state, entry: state.run.submit(entry),
    "notify": lambda state, entry: state.run.notified(state.trials.claims, entry["error"]),
    "redo": State._redo,
    "set_aside": State._set_aside,
    "draw": State._draw,
    "refuse": State._refuse,
    "claim": State._claim,
    "files": State._used_files,
    "end": State._end,
}
assert _ENTRY_FOLDS.keys() == entries.ENTRY_OPS


def _is_routine(entry: Entry) -> bool:
    if entry["op"] == "end":
        return entry["state"] in ("complete", "pruned")
    return entry["op"] in ("draw", "claim", "ask_stack", "notify", "files")


def _size(definition: Definition) -> object:
    return definition.size, essence(definition.sizer)
