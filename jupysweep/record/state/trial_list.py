"""The fold of a sweep's trials: which there are, and the state of each."""

import itertools
from collections import Counter

from jupysweep.record.entries import Claim, TrialState
from jupysweep.record.facts import About
from jupysweep.record.state.scoring import Goal
from jupysweep.record.state.trials import Attempt, TrialRecord
from jupysweep.spec.values import Json

# The state of the repeats that wait for their candidate's first trial, by that trial's state.
_FATES: dict[TrialState, TrialState] = {"pruned": "pruned", "failed": "stopped", "stopped": "stopped"}


class TrialList(list[TrialRecord]):
    """All trials, by number. Only `running` and the list itself include the trials of earlier code.

    Attributes:
        current: The trials whose results count.
        repeated: How many current trials are not their candidate's first.
        retried: Trials that were retried after a failure, and have not ended since.
        claims: How many attempts have begun.
        clock: Rises whenever a trial changes. See `changed_since`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.current: list[TrialRecord] = []
        self.counts: Counter[str] = Counter()
        self.waiting: set[int] = set()
        self.running: set[int] = set()
        self.retried: set[int] = set()
        self.repeated = self.claims = self.clock = 0
        self.last_enqueued = -1
        self._changed_at: dict[int, int] = {}  # The latest change comes last.
        # By driver too: a copy of a running sweep may have facts of an attempt whose number is then given again.
        self._attempts: dict[tuple[str, int, int], Attempt] = {}

    def attempt(self, driver: str, about: About) -> Attempt:
        """The record of an attempt. It is made at the first fact or claim that names it."""
        key = driver, about["trial"], about["attempt"]
        return self._attempts.get(key) or self._attempts.setdefault(key, Attempt())

    def changed_since(self, clock: int) -> list[int]:
        """The numbers of the trials that have changed since `self.clock` had this value."""
        changed_at = self._changed_at
        return list(itertools.takewhile(lambda number: changed_at[number] > clock, reversed(changed_at)))

    def mark_changed(self, number: int) -> None:
        self.clock += 1
        self._changed_at.pop(number, None)
        self._changed_at[number] = self.clock

    def add(self, params: Json, code: str, is_earlier: bool, goal: Goal) -> TrialRecord:
        trial = TrialRecord(len(self), params, code, is_earlier=is_earlier, goal=goal)
        self.append(trial)
        if not is_earlier:
            self.current.append(trial)
            self.counts["waiting"] += 1
        self.move(trial, "waiting")
        return trial

    def add_repeats(self, trial: TrialRecord, claim: Claim, is_earlier: bool) -> None:
        """Join a trial to its candidate, and add the other repeats that its claim lists."""
        trial.repeat = claim.get("repeat", trial.repeat)
        if "repeat" not in claim or trial.repeats:
            return
        first, members = self[claim.get("candidate", trial.number)], [trial]
        for repeat in claim.get("repeats", ()):
            other = self.add(trial.given, trial.code, is_earlier, trial.goal)
            other.repeat, other.tags = repeat, trial.tags
            members.append(other)
        for member in members:
            member.repeats = first.repeats
            member.repeats.append(member)
            if member is not first and not member.is_earlier:
                self.repeated += 1

    def move(self, trial: TrialRecord, state: TrialState) -> None:
        if not trial.is_earlier:
            self.counts[trial.state] -= 1
            self.counts[state] += 1
            _set_member(self.waiting, trial.number, state == "waiting")
        _set_member(self.running, trial.number, state == "running")
        trial.state = state
        self.mark_changed(trial.number)
        if not trial.repeats:
            return
        self.mark_changed(trial.first.number)
        if trial.first is trial and trial.attempts[0].claim.get("holds"):
            for other in trial.repeats[1:]:
                if not other.attempts and not other.must_stop:
                    self.move(other, _FATES.get(state, "waiting"))

    def recount(self, version: str, family: set[str]) -> None:
        """Count only the trials of this family of versions. Those that have never run will run `version`."""
        for trial in self:
            if trial.state == "waiting" and not trial.attempts:
                trial.code = trial.first.code if trial.repeats else version
            trial.is_earlier = trial.code not in family
        self.current = [trial for trial in self if not trial.is_earlier]
        self.counts = Counter(trial.state for trial in self.current)
        self.waiting = {trial.number for trial in self.current if trial.state == "waiting"}
        self.repeated = sum(trial.first is not trial for trial in self.current)


def _set_member(numbers: set[int], number: int, is_member: bool) -> None:
    if is_member:
        numbers.add(number)
    else:
        numbers.discard(number)
