"""Fill a driver's free slots: choose the trials to start, and make their claims."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine.backlog import Backlog, Reach
from jupysweep.driver.machine.events import Slot
from jupysweep.driver.machine.instructions import Complete, Outbox, Propose
from jupysweep.driver.machine.sizes import TrialSizes, is_settled
from jupysweep.driver.machine.slots import Slots
from jupysweep.places.events import Demand
from jupysweep.record.entries import Claim, Draw, NoteKind, Refuse, Start
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord, without_rungs
from jupysweep.search.policy import PolicyView
from jupysweep.spec.groups import key_of
from jupysweep.spec.values import Json, plural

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
    reach: Reach = dataclasses.field(default_factory=Reach)
    # The name of the driver that takes over, if work comes while this one leaves.
    successor: str | None = None

    def less(self, ran: int) -> "AgentScope":
        return dataclasses.replace(self, count=self.count and self.count - ran)


@dataclass
class _Proposal:
    number: int  # Of its first trial.
    is_new: bool  # Else it completes an enqueued trial.
    starts: list[Start] | None = None  # Until the sampler has answered.


class Starter:
    """Chooses what a driver starts.

    With one size, a trial is drawn for a free slot and claimed at once. With several, it is drawn into the `backlog`.
    """

    def __init__(
        self,
        state: State,
        driver: str,
        scope: AgentScope,
        out: Outbox,
        slots: Slots,
        sizes: TrialSizes,
        now: float,
    ) -> None:
        self._state, self._driver, self._scope, self._out, self._slots = state, driver, scope, out, slots
        self._sizes, self.backlog = sizes, Backlog(sizes, slots, scope.reach)
        self._began_at, self._sizing = now - scope.late_s, state.run.sizing
        self._proposal: _Proposal | None = None
        self.launched = 0

    @property
    def is_mixed(self) -> bool:
        """Whether the trials to start may differ in size."""
        definition, trials = self._state.definition, self._state.trials
        if definition.sizer:
            return True
        return 0 < definition.resources.gpus < 1 and any(trials[number].ooms for number in trials.waiting)

    @property
    def is_outdated(self) -> bool:
        """Whether this is an agent, whose job was made for resources that have since changed."""
        return self._scope.agent and self._sizing != self._state.run.sizing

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
        if self.is_mixed:
            may_add = not self.backlog.is_full(waiting) and self._has_undrawn(policy, waiting)
            return len(self.backlog.holdable(waiting)) + may_add
        unclaimed = sum(not trial.repeats for trial in waiting) if size > 1 else 0
        return len(waiting) - unclaimed + size * (unclaimed + self._new(policy))

    def _has_undrawn(self, policy: PolicyView, waiting: list[TrialRecord]) -> bool:
        return not all(map(is_settled, waiting)) or bool(self._new(policy))

    def _may_draw(self, policy: PolicyView, waiting: list[TrialRecord], now: float) -> bool:
        return self._has_undrawn(policy, waiting) and self.backlog.may_draw(waiting, self._room(now), now)

    def demand(self, policy: PolicyView, startable: int, now: float) -> Demand:
        """The slots that this driver could use now."""
        if self.is_outdated or not startable:
            return Demand(is_mixed=self.is_mixed)
        if not self.is_mixed:
            return Demand({self._state.definition.size: startable})
        waiting = self._waiting()
        counts = Counter(self.backlog.next_up(waiting, self._room(now), now).values())
        probes = self.backlog.probes() if self._may_draw(policy, waiting, now) else ()
        return Demand(dict(counts), probes=probes, is_mixed=True)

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

    def may_propose(self, policy: PolicyView, now: float) -> bool:
        if self._proposal or self.is_outdated:
            return False
        if not self.is_mixed:
            return bool(self._slots.free and self.startable(policy, now))
        waiting = self._waiting()
        return self._may_draw(policy, waiting, now) and self.backlog.needs_draw(waiting, now)

    def propose(self, policy: PolicyView, now: float) -> bool:
        """Ask the sampler for what is to run next, unless that is known. Return whether it was asked."""
        definition, waiting, most = self._state.definition, self._waiting(), 1
        if self.is_mixed:
            waiting = [trial for trial in waiting if not is_settled(trial)]
        elif (waiting and is_settled(waiting[0])) or not self._slots.pick(definition.size, now):
            return False
        elif not definition.repeats:
            most = min(self.startable(policy, now), len(self._slots.free) // definition.resources.nodes)
        if waiting:
            self._proposal = _Proposal(waiting[0].number, is_new=False)
            self._out.consult(Complete(waiting[0].number))
        else:
            self._proposal = _Proposal(len(self._state.trials), is_new=True)
            self._out.consult(Propose(most))
        return True

    def proposed(self, starts: list[Start]) -> None:
        if self._proposal:
            self._proposal.starts = starts

    def resumable(self, now: float) -> list[TrialRecord]:
        """The waiting trials that `claims` would start next. They need no proposal."""
        if not self._slots.free or not self._state.trials.waiting or self.is_outdated:
            return []
        if self.is_mixed:
            free = {slot.size for slot in self._slots.free.values()}
            sized = self.backlog.next_up(self._waiting(), self._room(now), now)
            return [trial for trial, size in sized.items() if size in free]
        first = [] if self._proposal else self._waiting()[: len(self._slots.free)]
        return list(filter(is_settled, first))

    def draws(self, policy: PolicyView) -> list[Draw]:
        """The entries that put a proposal into the backlog. Call `settle` next."""
        code = self._state.definition.objective.version
        return [
            {
                "op": "draw",
                "trial": number,
                "start": start,
                "code": code,
                "epoch": self._epoch_of(start["params"]),
            }
            for number, start in (self._proposed(policy) if self.is_mixed else ())
        ]

    def refusals(self) -> list[Refuse]:
        """The entries that fail the trials which the place cannot hold. An agent leaves those to a larger one."""
        found: list[Refuse] = []
        for trial in self._waiting() if self.backlog.refused and not self._scope.agent else ():
            if (size := self._sizes.of(trial)) and size in self.backlog.refused:
                why = "ran out of memory, and then asked" if trial.ooms else "asks"
                reason = self.backlog.refused[size].replace("each trial asks", "It asks")
                error = f"The trial {why} for {size.resources.describe()}, which no node can hold. {reason}"
                found.append({"op": "refuse", "trial": trial.number, "error": error})
        return found

    def left_for_others(self) -> str | None:
        """What to say if trials wait that this driver cannot hold."""
        sizes = [
            size
            for trial in self._waiting()
            if (size := self._sizes.of(trial)) in self.backlog.refused and size
        ]
        if not sizes:
            return None
        return f"it leaves {plural(len(sizes), 'trial')} for an agent with {sizes[0].resources.describe()}"

    def claims(self, policy: PolicyView, now: float) -> list[tuple[Claim, list[Slot]]]:
        """The claims of the trials that can start now, each with the slots that it has taken. Call `settle` next."""
        state, found = self._state, []
        starts = [(trial.number, _resumption(trial)) for trial in self.resumable(now)]
        if not (self.is_mixed or self.is_outdated):
            starts += self._proposed(policy)
        for number, start in starts[: int(self._room(now))]:
            trial = state.trials[number] if number < len(state.trials) else None
            size = self._sizes.of(trial) if trial else state.definition.size
            gang = size and self._slots.pick(size, now, bool(trial and decisions.outgrew_a_job(trial)))
            if gang:
                self._slots.take(gang)
                found.append((self._claim(number, len(trial.attempts) if trial else 0, start, gang), gang))
            elif not self.is_mixed:
                break
        return found

    def settle(self, policy: PolicyView, won: Sequence[Claim | Draw], now: float) -> None:
        """Count the claims and draws that are in the ledger, and drop a proposal that has had its chance."""
        for entry in won:
            if entry["op"] == "claim":
                self.launched += 1
                self.backlog.started(entry["trial"], now)
            else:
                self.backlog.drawn(entry["trial"], now)
        if self._proposal and self._proposal.starts is not None:
            policy.settle(self._proposal.number, any(each["trial"] == self._proposal.number for each in won))
            self._proposal = None

    def _proposed(self, policy: PolicyView) -> list[tuple[int, Start]]:
        """The starts of the last proposal that still stand, each with its trial's number."""
        state, proposal = self._state, self._proposal
        if proposal is None or proposal.starts is None or not policy.is_current:
            return []
        if not proposal.is_new:
            trial = state.trials[proposal.number]
            if trial.state != "waiting" or trial.first_claim:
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

    def _epoch_of(self, params: Json) -> int:
        return self._state.group(key_of(self._state.definition.group_names, params)).search.epoch

    def _claim(self, number: int, attempt: int, start: Start, gang: list[Slot]) -> Claim:
        state, definition, resources = self._state, self._state.definition, gang[0].size.resources
        given = state.trials[number].given if number < len(state.trials) else start["params"]
        claim: Claim = {
            "op": "claim",
            "trial": number,
            "attempt": attempt,
            "driver": self._driver,
            "hosts": [slot.host for slot in gang],
            "devices": [slot.devices for slot in gang],
            "gpus": resources.gpus or len(gang[0].devices),
            "cpus": resources.cores,
            "ranks": resources.world_size,
            "resources": resources.arguments()
            | ({} if resources.gpus or not gang[0].devices else {"gpus": 1}),
            "code": definition.objective.version,
            "epoch": self._epoch_of(given),
            "git": definition.objective.git,
        }
        if definition.repeats and not attempt and "repeat" not in start:
            own, *others = definition.repeat_points
            claim.update({"repeat": own, "repeats": others, "holds": self._holds})
        return claim | cast(Claim, start)


def _resumption(trial: TrialRecord) -> Start:
    """What a new attempt carries over. Its claim fixes this, whatever an earlier attempt may yet say."""
    if trial.drawn and not trial.attempts:
        return trial.drawn
    if not trial.attempts:
        return {"repeat": trial.repeat, "notes": {"suggested": trial.first.notes("suggested")}}
    kept, checkpoint = trial.restart
    notes = {kind: found for kind in _CARRIED if (found := trial.notes(kind))}
    if not trial.starts_afresh:
        return {"kept": kept, "checkpoint": checkpoint, "notes": notes}
    notes["system"] = without_rungs(trial.notes("system"))
    return {"kept": kept, "checkpoint": checkpoint, "notes": notes, "afresh": True}
