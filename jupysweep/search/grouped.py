"""The search of a sweep with `each=`: a policy for each group, which advance evenly."""

from collections.abc import Callable
from typing import Any

from jupysweep.record.entries import Start
from jupysweep.record.facts import Fact, Verdict
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Logs, Policy, Seed, Written
from jupysweep.spec.values import Json


class GroupedPolicy(Policy):
    """Passes each question to the policy of its trial's group. Its own cost does not grow with the groups."""

    def __init__(
        self, state: State, seed: Seed, written: Written, policy_of: Callable[[State], Policy]
    ) -> None:
        super().__init__(state, seed, written, None)
        self._groups = {group.key: group for group in state.groups}
        self._policies = {key: policy_of(group) for key, group in self._groups.items()}
        self._any = max(self._policies.values(), key=lambda each: each.learns)
        self.slow, self.learns, self.frees = (
            any(getattr(each, name) for each in self._policies.values())
            for name in ("slow", "learns", "frees")
        )
        self._offers: dict[str, float] = dict.fromkeys(self._groups, 0)  # How many new trials each group has.
        self._offered: float = 0
        self._stale = set(self._groups)
        self._clock, self._made_of = state.trials.clock, self._limits()
        self._proposer = next(iter(self._groups))
        self._ended: set[str] = set()

    def _limits(self) -> tuple[object, ...]:
        """What changes every group's offer."""
        return self._state.updates, self._state.search.suggests, len(self._state.run.halted)

    def _of(self, trial: TrialRecord) -> Policy:
        """A trial whose group has been taken out of `each` may still be running."""
        return self._policies[trial.group if trial.group in self._policies else self._proposer]

    # What is next

    @property
    def needs(self) -> Logs:
        return self._any.needs

    def _note_changes(self) -> None:
        trials = self._state.trials
        if self._clock != trials.clock:
            changed = {trials[n].group for n in trials.changed_since(self._clock) if n < len(trials)}
            self._stale |= changed & self._groups.keys()
            self._clock = trials.clock
        if self._made_of != self._limits():
            self._stale, self._made_of = set(self._groups), self._limits()

    def look_ahead(self) -> None:
        if self.is_current:
            self._note_changes()
            for key in self._stale:
                self._policies[key].look_ahead()

    def available(self) -> float:
        if not self.is_current:
            return 0
        self._note_changes()
        has_changed = False
        for key in self._stale:
            offer = 0 if budget.is_over(self._groups[key]) else self._policies[key].new_trials()
            has_changed |= offer != self._offers[key]
            self._offers[key] = offer
        self._stale = set()
        if has_changed:
            self._offered = sum(self._offers.values())
        return self._offered

    def new_trials(self) -> float:
        return self.available()

    def still_wanted(self, starts: list[Start]) -> list[Start]:
        self._stale.add(self._proposer)
        self.available()
        return starts if self._offers[self._proposer] else []

    def propose(self, count: int) -> Callable[[], list[Start]]:
        def candidates(key: str) -> int:
            trials = self._groups[key].trials
            return len(trials.current) - trials.repeated

        self._proposer = min((key for key, offer in self._offers.items() if offer), key=candidates)
        return self._policies[self._proposer].propose(1)

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        self._proposer = enqueued.group
        return self._of(enqueued).complete(enqueued)

    def settle(self, number: int, claimed: bool) -> None:
        self._policies[self._proposer].settle(number, claimed)

    def suggest(self, trial: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        return self._of(trial).suggest(trial, name, distribution)

    # What a report means, and an end

    @property
    def judges(self) -> bool:
        return self._any.judges

    def judge(self, trial: TrialRecord, row: Json, saved: bool) -> Verdict | None:
        return self._of(trial).judge(trial, row, saved)

    def should_prune(self, trial: TrialRecord) -> bool:
        return self._of(trial).should_prune(trial)

    def learns_from(self, trial: TrialRecord) -> bool:
        return self._of(trial).learns_from(trial)

    def tell(self, trial: TrialRecord) -> Callable[[], None]:
        return self._of(trial).tell(trial)

    def fault(self, trial: TrialRecord) -> str | None:
        self._ended.add(trial.group)
        return self._of(trial).fault(trial)

    def freed(self) -> list[int]:
        ended, self._ended = self._ended & self._policies.keys(), set()
        return [number for key in ended for number in self._policies[key].freed()]

    def facts(self) -> list[Fact]:
        facts = super().facts()
        self._stale |= {fact["group"] for fact in facts if fact["op"] == "study_attr"}
        return facts
