"""Fill a driver's free slots: choose the trials to start, and make their claims."""

import dataclasses
import math
from dataclasses import dataclass
from typing import cast

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine.events import Slot
from jupysweep.driver.machine.instructions import Complete, Outbox, Propose
from jupysweep.driver.machine.slots import Slots
from jupysweep.record.entries import Claim, NoteKind, Start
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord, without_rungs
from jupysweep.search.policy import PolicyView
from jupysweep.spec.groups import key_of

_UNBOUNDED = 1 << 20
_CARRIED: tuple[NoteKind, ...] = ("suggested", "system", "user")


@dataclass(frozen=True)
class AgentScope:
    """The share of a sweep's trials that a driver takes. An `agent` leaves rather than wait for work."""

    agent: bool = False
    count: int | None = None
    tag: str | None = None
    shard: tuple[int, int] = (0, 1)
    late_s: float = 0  # How long after the start it has come.

    def less(self, ran: int) -> "AgentScope":
        return dataclasses.replace(self, count=self.count and self.count - ran)


@dataclass
class _Proposal:
    number: int  # Of its first trial.
    is_new: bool  # Else it completes an enqueued trial.
    starts: list[Start] | None = None  # Until the sampler has answered.


class Starter:
    def __init__(
        self, state: State, driver: str, scope: AgentScope, out: Outbox, slots: Slots, now: float
    ) -> None:
        self._state, self._driver, self._scope, self._out, self._slots = state, driver, scope, out, slots
        self._began_at = now - scope.late_s
        self._proposal: _Proposal | None = None
        self.launched = 0

    @property
    def proposing(self) -> bool:
        return self._proposal is not None

    def timed_out(self, now: float) -> bool:
        return now - self._began_at >= (self._state.definition.timeout or math.inf)

    def may_run_one_more(self, now: float) -> bool:
        """Whether a trial that has ended would run, if it were made to wait again."""
        state, scope = self._state, self._scope
        is_spent = (
            self.timed_out(now) or budget.is_out_of_hours(state) or bool(state.run.halted) or state.run.paused
        )
        return not (is_spent or (self._slots.closed and scope.agent) or scope.count or scope.tag is not None)

    def startable(self, policy: PolicyView, now: float) -> int:
        """How many trials this driver could start, given slots."""
        return int(min(self._room(now), self._wanted(policy)))

    def _wanted(self, policy: PolicyView) -> float:
        waiting, size = self._waiting(), 1 if self._holds else len(self._state.definition.repeat_points)
        unclaimed = sum(not trial.repeats for trial in waiting) if size > 1 else 0
        return len(waiting) - unclaimed + size * (unclaimed + self._new(policy))

    @property
    def _holds(self) -> bool:
        """Whether a candidate's other repeats wait for its first: for its verdict, or for what it suggests."""
        definition = self._state.definition
        return (
            bool(definition.repeats)
            and (
                definition.pruner not in (None, {"name": "none"})
                or "trial" in definition.objective.special(definition.space)
            )
            and not definition.only_runs_its_queue
        )

    def propose(self, policy: PolicyView, now: float) -> bool:
        """Ask the sampler for what the free slots are to run, unless that is known. Return whether it was asked."""
        waiting = next(iter(self._waiting()), None)
        if self._proposal or (waiting and _is_ready(waiting)) or not (count := self.startable(policy, now)):
            return False
        nodes = self._state.definition.resources.nodes
        if not self._slots.pick(nodes, now):
            return False
        if waiting:
            self._proposal = _Proposal(waiting.number, is_new=False)
            self._out.consult(Complete(waiting.number))
        else:
            self._proposal = _Proposal(len(self._state.trials), is_new=True)
            most = 1 if self._state.definition.repeats else min(count, len(self._slots.free) // nodes)
            self._out.consult(Propose(most))
        return True

    def proposed(self, starts: list[Start]) -> None:
        if self._proposal:
            self._proposal.starts = starts

    def resumable(self) -> list[TrialRecord]:
        """The waiting trials that `claims` would start next. They need no proposal."""
        if self._proposal or not self._slots.free or not self._state.trials.waiting:
            return []
        return [trial for trial in self._waiting()[: len(self._slots.free)] if _is_ready(trial)]

    def claims(self, policy: PolicyView, now: float) -> list[tuple[Claim, list[Slot]]]:
        """The claims of the trials that can start now, each with the slots that it has taken. Call `settle` next."""
        state, found = self._state, []
        for number, start in self._next(policy)[: int(self._room(now))]:
            trial = state.trials[number] if number < len(state.trials) else None
            gang = self._slots.pick(
                state.definition.resources.nodes, now, bool(trial and decisions.outgrew_a_job(trial))
            )
            if not gang:
                break
            self._slots.take(gang)
            found.append((self._claim(number, len(trial.attempts) if trial else 0, start, gang), gang))
        return found

    def settle(self, policy: PolicyView, won: list[Claim]) -> None:
        """Count the claims that are in the ledger, and drop a proposal that has had its chance."""
        self.launched += len(won)
        if self._proposal and self._proposal.starts is not None:
            policy.settle(
                self._proposal.number, any(claim["trial"] == self._proposal.number for claim in won)
            )
            self._proposal = None

    def _next(self, policy: PolicyView) -> list[tuple[int, Start]]:
        state, proposal = self._state, self._proposal
        if proposal is None:
            return [(trial.number, _resumption(trial)) for trial in self.resumable()]
        if proposal.starts is None or not policy.is_current:
            return []
        if not proposal.is_new:
            trial = state.trials[proposal.number]
            if trial.state != "waiting" or trial.attempts:
                return []
            return [(trial.number, proposal.starts[0] | (trial.inherited or {}))]
        if len(state.trials) != proposal.number:
            return []
        # The sampler may have found, since it was asked, that it has tried everything.
        return list(enumerate(policy.still_wanted(proposal.starts), proposal.number))

    def _room(self, now: float) -> float:
        if self.timed_out(now):
            return 0
        own = self._scope.count - self.launched if self._scope.count else _UNBOUNDED
        return min(own, budget.room(self._state), max(0, self._slots.limit - self._slots.busy.total()))

    def _new(self, policy: PolicyView) -> float:
        return 0 if self._scope.tag is not None else policy.new_trials()

    def has_waiting(self) -> bool:
        """Whether any trial waits, for whichever driver."""
        return bool(self._in_open_groups())

    def _in_open_groups(self) -> list[TrialRecord]:
        state = self._state
        trials = [state.trials[number] for number in sorted(state.trials.waiting)]
        if not (trials and state.definition.each):
            return trials
        over = {key for key in {trial.group for trial in trials} if budget.is_over(state.group(key))}
        return [trial for trial in trials if trial.group not in over]

    def _waiting(self) -> list[TrialRecord]:
        tag = self._scope.tag
        return [
            trial
            for trial in self._in_open_groups()
            if (tag is None or tag in trial.tags) and not trial.is_held
        ]

    def _claim(self, number: int, attempt: int, start: Start, gang: list[Slot]) -> Claim:
        state, definition = self._state, self._state.definition
        given = state.trials[number].given if number < len(state.trials) else start["params"]
        claim: Claim = {
            "op": "claim",
            "trial": number,
            "attempt": attempt,
            "driver": self._driver,
            "hosts": [slot.host for slot in gang],
            "devices": [slot.devices for slot in gang],
            "gpus": definition.resources.gpus or len(gang[0].devices),
            "cpus": definition.resources.cores,
            "ranks": definition.resources.world_size,
            "code": definition.objective.version,
            "epoch": state.group(key_of(definition.group_names, given)).search.epoch,
            "git": definition.objective.git,
        }
        if definition.repeats and not attempt and "repeat" not in start:
            own, *others = definition.repeat_points
            claim.update({"repeat": own, "repeats": others, "holds": self._holds})
        return claim | cast(Claim, start)


def _is_ready(trial: TrialRecord) -> bool:
    """Whether the trial's parameters are settled."""
    return bool(trial.attempts or trial.repeats)


def _resumption(trial: TrialRecord) -> Start:
    """What a new attempt carries over. Its claim fixes this, whatever an earlier attempt may yet say."""
    if not trial.attempts:
        return {"repeat": trial.repeat, "notes": {"suggested": trial.first.notes("suggested")}}
    kept, checkpoint = trial.restart
    notes = {kind: found for kind in _CARRIED if (found := trial.notes(kind))}
    if not trial.starts_afresh:
        return {"kept": kept, "checkpoint": checkpoint, "notes": notes}
    notes["system"] = without_rungs(trial.notes("system"))
    return {"kept": kept, "checkpoint": checkpoint, "notes": notes, "afresh": True}
