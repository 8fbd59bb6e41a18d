"""The fold of a sweep's trials: which there are, and the state of each."""

import itertools
from collections import Counter
from typing import Any

from jupysweep.record.entries import Claim, TrialState
from jupysweep.record.facts import About
from jupysweep.record.state.scoring import Goal
from jupysweep.record.state.trials import Attempt, TrialRecord
from jupysweep.spec.groups import key_of
from jupysweep.spec.values import Json, canonical

# The state of the repeats that wait for their candidate's first trial, by that trial's state.
_FATES: dict[TrialState, TrialState] = {"pruned": "pruned", "failed": "stopped", "stopped": "stopped"}


class TrialList(list[TrialRecord]):
    """All trials, by number. Only `running` and the list itself include the trials that are left out.

    Attributes:
        current: The trials whose results count.
        earlier: How many trials are of earlier code.
        repeated: How many current trials are not their candidate's first.
        retried: Trials that were retried after a failure, and have not ended since.
        claims: How many attempts have begun.
        settled: How many trials have been given their parameters before a slot.
        clock: Rises whenever a trial changes. See `changed_since`.
        groups: The trials of each group, by its key; empty for a sweep without `each`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.current: list[TrialRecord] = []
        self.counts: Counter[str] = Counter()
        self.waiting: set[int] = set()
        self.running: set[int] = set()
        self.retried: set[int] = set()
        self.repeated = self.earlier = self.claims = self.settled = self.clock = 0
        self.last_enqueued = -1
        self.groups: dict[str, GroupTrials] = {}
        self._group_names: list[str] = []
        self._changed_at: dict[int, int] = {}  # The latest change comes last.
        # By driver too: a copy of a running sweep may have facts of an attempt whose number is then given again.
        self._attempts: dict[tuple[str, int, int], Attempt] = {}

    @property
    def next_number(self) -> int:
        return len(self)

    def position(self, number: int) -> int:
        """A trial's place in this list."""
        return number

    def at(self, position: int) -> TrialRecord:
        return list.__getitem__(self, position)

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
        if self.groups and number < len(self) and (group := self.groups.get(self[number].group)) is not None:
            group.mark_changed(number)

    def _holding(self, trial: TrialRecord) -> "tuple[TrialList, ...]":
        """The lists that have this trial."""
        return (self, self.groups[trial.group]) if trial.group in self.groups else (self,)

    def add(self, params: Json, code: str, is_earlier: bool, goal: Goal) -> TrialRecord:
        trial = TrialRecord(len(self), params, code, is_earlier=is_earlier, goal=goal)
        self._place(trial)
        for each in self._holding(trial):
            each.append(trial)
            each.earlier += is_earlier
            if not trial.is_left_out:
                each.current.append(trial)
                each.counts["waiting"] += 1
        self.move(trial, "waiting")
        return trial

    def _place(self, trial: TrialRecord) -> None:
        """Find a trial's group, and whether the trial counts."""
        trial.group = key_of(self._group_names, trial.given)
        is_discarded = trial.discarded is not None and all(
            each.discarded is not None for each in trial.repeats
        )
        trial.is_left_out = (
            trial.is_earlier or is_discarded or bool(self.groups and trial.group not in self.groups)
        )

    def claimed(self, trial: TrialRecord, claim: Claim, is_earlier: bool) -> None:
        """Count an attempt. Join its trial to its candidate, and add the other repeats that the claim lists."""
        for each in self._holding(trial):
            each.claims += 1
        trial.repeat = claim.get("repeat", trial.repeat)
        if "repeat" in claim and not trial.repeats:
            first = self[claim.get("candidate", trial.number)]
            self._join(first, trial)
            for repeat in claim.get("repeats", ()):
                self._add_repeat(first, repeat, trial.code, is_earlier)
        self.move(trial, "running")

    def _add_repeat(self, first: TrialRecord, repeat: Json, code: str, is_earlier: bool) -> None:
        other = self.add(first.given, code, is_earlier, first.goal)
        other.repeat, other.tags = repeat, first.tags
        self._join(first, other)

    def _join(self, first: TrialRecord, member: TrialRecord) -> None:
        member.repeats = first.repeats
        member.repeats.append(member)
        if member is not first and not member.is_left_out:
            for each in self._holding(member):
                each.repeated += 1

    def add_missing_repeats(self, repeats: list[Json]) -> None:
        """Give each current candidate the repeats that it lacks."""
        for first in [trial for trial in self.current if trial.repeats and trial.first is trial]:
            has = {canonical(each.repeat) for each in first.repeats}
            for repeat in (each for each in repeats if canonical(each) not in has):
                self._add_repeat(first, repeat, first.code, False)
            self.move(first, first.state)

    def move(self, trial: TrialRecord, state: TrialState) -> None:
        for each in self._holding(trial):
            if not trial.is_left_out:
                each.counts[trial.state] -= 1
                each.counts[state] += 1
                _set_member(each.waiting, trial.number, state == "waiting")
            _set_member(each.running, trial.number, state == "running")
        trial.state = state
        self.mark_changed(trial.number)
        if not trial.repeats:
            return
        self.mark_changed(trial.first.number)
        if trial.first is trial and trial.attempts[0].claim.get("holds"):
            for other in trial.repeats[1:]:
                if not other.attempts and not other.must_stop:
                    self.move(other, _FATES.get(state, "waiting"))

    def regroup(self, names: list[str], groups: "dict[str, GroupTrials]") -> None:
        """Take other groups. Call `recount` next."""
        self._group_names, self.groups = names, groups

    def recount(self, version: str, family: set[str]) -> None:
        """Count only the trials of this family of versions. Those that have never run will run `version`."""
        for group in self.groups.values():
            group.clear()
        for trial in self:
            if trial.state == "waiting" and not trial.first_claim:
                trial.code = trial.first.code if trial.repeats else version
            trial.is_earlier = trial.code not in family
            self._place(trial)
            if trial.group in self.groups:
                self.groups[trial.group].append(trial)
        for each in (self, *self.groups.values()):
            each._count()

    def _count(self) -> None:
        self.current = [trial for trial in self if not trial.is_left_out]
        self.counts = Counter(trial.state for trial in self.current)
        self.waiting = {trial.number for trial in self.current if trial.state == "waiting"}
        self.running = {trial.number for trial in self if trial.state == "running"}
        self.repeated = sum(trial.first is not trial for trial in self.current)
        self.earlier = sum(trial.is_earlier for trial in self)


class GroupTrials(TrialList):
    """The trials of one group. The sweep's own list keeps it up to date, and a number still finds any trial."""

    def __init__(self, every: TrialList) -> None:
        super().__init__()
        self._every = every
        self._positions: dict[int, int] = {}

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(index) if isinstance(index, slice) else self._every[index]

    def append(self, trial: TrialRecord) -> None:
        self._positions[trial.number] = len(self)
        super().append(trial)

    @property
    def next_number(self) -> int:
        return len(self._every)

    def position(self, number: int) -> int:
        return self._positions[number]


def _set_member(numbers: set[int], number: int, is_member: bool) -> None:
    if is_member:
        numbers.add(number)
    else:
        numbers.discard(number)
