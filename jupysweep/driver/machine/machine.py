"""A driver's decisions: events come in, and instructions go out. It has no I/O, threads or clock."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import assert_never

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.attempts import RunningAttempt
from jupysweep.driver.machine.demand import Demands
from jupysweep.driver.machine.orders import Home, orders_for
from jupysweep.driver.machine.slots import Slots
from jupysweep.driver.machine.starting import AgentScope, Starter
from jupysweep.errors import SweepError
from jupysweep.places.events import JobClosed, JobDeadline, JobRequeued, Noted
from jupysweep.record import steering
from jupysweep.record.entries import Claim, Departure, Entry, leave
from jupysweep.record.state import budget, sharing, stakes
from jupysweep.record.state.sweep import State
from jupysweep.search.policy import Policy
from jupysweep.trial.protocol import Enqueue

WIND_DOWN_S = 12.0
GANG_PATIENCE_S = 10.0
_HEEDED = {
    "halts",
    "code",
    "releases",
    "files",
    "probed",
}  # An end with any of these may change what starts next.
RESIZED = "the resources changed"
LINGER_S = 0.005  # How long an end waits for its slot to be offered again, so as to share a write with the next claim.


@dataclass
class _Append:
    """What is being added to the ledger."""

    ends: list[RunningAttempt] = field(default_factory=list)
    claims: list[tuple[Claim, list[ev.Slot]]] = field(default_factory=list)
    dead: str | None = None
    enqueues: bool = False
    files: list[RunningAttempt] = field(default_factory=list)


class Machine:
    """One writer of a sweep, which has joined the ledger under `name`.

    It applies its own facts to `state`. Whoever carries out its instructions applies all else.

    Attributes:
        departure: Set once it is to leave.
    """

    def __init__(
        self,
        state: State,
        name: str,
        home: Home,
        scope: AgentScope,
        policy_for: Callable[[State], Policy],
        now: float,
    ) -> None:
        self._state, self._name, self._home, self._scope, self._policy_for = (
            state,
            name,
            home,
            scope,
            policy_for,
        )
        self._out = do.Outbox(state, name)
        self._policy = policy_for(state)
        self.slots = Slots(state, self._out)
        self.starter = Starter(state, name, scope, self._out, self.slots, now)
        self.attempts: dict[str, RunningAttempt] = {}  # By each of their slots.
        self._over: dict[RunningAttempt, float] = {}  # Those whose ends are not written yet, and since when.
        self._unsynced: dict[RunningAttempt, None] = {}
        self._enqueues: list[tuple[str, Enqueue]] = []
        self._dead: dict[str, None] = {}
        self._appending = _Append()
        self._must_read = self._suspects = False
        self._generation, self._looked_at = state.versions.generation, -1
        self._demands = Demands(state, self._out, self.slots)
        self._stacks_asked = len(state.run.stack_requests)
        self._judged = 0  # How much of the news about files has been acted on.
        self._informed = self._thorough = False  # What has been read since the last tick.
        self.departure: Departure | None = None
        self._give_up_at = 0.0
        self._closing = self._closed = False

    def handle(self, event: ev.Event, now: float) -> list[do.Instruction]:
        if self._take_in(event, now):
            self._decide(now)
        return self._out.take()

    def _take_in(self, event: ev.Event, now: float) -> bool:
        """Returns whether it is time to decide."""
        match event:
            case ev.Heard() | ev.SlotWithdrawn() | ev.SlotLost() | ev.Judged():
                self._hear(event, now)
            case ev.Tick():
                self._informed = self._thorough = False
                return True
            case ev.SlotOffered():
                self.slots.offer(event.slot, now)
            case ev.SlotWaiting():
                self._demands.waits[event.host] = event.words, now
            case ev.Proposed() | ev.Suggested() | ev.Told():
                self._consulted(event)
                return isinstance(event, ev.Proposed)
            case ev.LedgerAdvanced() | ev.AppendWon() | ev.AppendLost() | ev.Synced():
                self._recorded(event, now)
                return True
            case Noted(fact):
                self._out.note(fact)
            case JobDeadline():
                self.slots.deadlines[event.job] = event.at
            case JobClosed():
                self.slots.close(event.job)
            case JobRequeued():
                self.slots.reopen(event.job)
            case ev.DriverDied():
                self._dead[event.name] = None
            case ev.Stop():
                self._leave(event.departure, now)
            case ev.Failed():
                self._appended(False, now)
                self._leave({"outcome": "failed", "error": event.error}, now)
            case ev.ExecutorClosed():
                self._closing = self._closed = True
                for slot in list(self.attempts):
                    self._hear(ev.Heard(slot, {"op": "exited", "outcome": {"state": "terminated"}}), now)
                return True
            case _:
                assert_never(event)
        return False

    def _hear(self, event: ev.Heard | ev.SlotWithdrawn | ev.SlotLost | ev.Judged, now: float) -> None:
        slot = event.heard.slot if isinstance(event, ev.Judged) else event.slot
        attempt = self.attempts.get(slot)
        if attempt is None:
            self.slots.withdraw(slot)
            return
        if isinstance(event, ev.Heard) and event.message["op"] == "enqueue":
            self._enqueues.append((slot, event.message))
        elif isinstance(event, ev.Heard) and event.message["op"] == "exited":
            attempt.exited(slot, event.message["outcome"])
        elif isinstance(event, ev.Heard):
            attempt.hear(event, self._policy, now)
        elif isinstance(event, ev.Judged):
            self._out.log(*self._policy.facts())
            attempt.judged(event, now)
        elif isinstance(event, ev.SlotLost):
            attempt.exited(slot, {"state": "lost", "cause": event.cause, "words": event.words})
        else:  # The cause will follow. The rest of its gang need not wait for it.
            attempt.terminate(None)
        if attempt.unsynced:
            self._unsynced[attempt] = None
        if attempt.is_over:
            self._over.setdefault(attempt, now)

    def _consulted(self, event: ev.Proposed | ev.Suggested | ev.Told) -> None:
        self._out.consulting -= 1
        self._out.log(*self._policy.facts())
        if isinstance(event, ev.Proposed):
            self.starter.proposed(event.starts)
        elif isinstance(event, ev.Suggested):
            for attempt in set(self.attempts.values()):
                if (attempt.trial.number, attempt.number) == (event.trial, event.attempt):
                    attempt.suggested(event)

    def _recorded(
        self, event: ev.LedgerAdvanced | ev.AppendWon | ev.AppendLost | ev.Synced, now: float
    ) -> None:
        if isinstance(event, ev.LedgerAdvanced):
            self._thorough = self._thorough or event.thorough
            self._suspects = event.suspects if event.thorough else self._suspects
        elif isinstance(event, ev.Synced):
            unsynced, self._unsynced = self._unsynced, {}
            for attempt in unsynced:
                attempt.synced()
        else:
            self._appended(isinstance(event, ev.AppendWon), now)
        if not isinstance(event, ev.AppendWon) or self._state.versions.generation != self._generation:
            self._generation = self._state.versions.generation
            self._obey(now)

    def _obey(self, now: float) -> None:
        state = self._state
        if self._name not in state.drivers.present:
            self._leave({"why": "declared dead"}, now)
        elif state.drivers.present[self._name].must_stop:
            self._leave({"outcome": "stopped", "why": "stopped"}, now)
        asked, self._stacks_asked = (
            state.run.stack_requests[self._stacks_asked :],
            len(state.run.stack_requests),
        )
        for attempt in dict.fromkeys(self.attempts.values()):
            if attempt.trial.must_stop and attempt.told is None:
                attempt.terminate("stopped")
            if attempt.trial.starts_afresh and attempt.told is None and attempt.is_ours:
                attempt.terminate("redone")
            if attempt.trial.number in asked:
                attempt.tell_all({"op": "ask_stack"})

    # Deciding. Each step returns whether it has asked for something whose result must come first.

    def _decide(self, now: float) -> None:
        self.slots.sort()
        if self._unsynced:
            self._out.add(do.Sync())
        elif self._must_read:
            self._must_read = False
            self._out.add(do.Refresh())
        elif not (
            self._declare_a_death()
            or self._enqueue()
            or self._redo(now)
            or self._share_news(now)
            or self._set_aside()
            or self._end_and_start(now)
        ):
            if self.departure is not None:
                self._wind_down(now)
            else:
                self._assess(now)

    def _append(self, what: _Append, entries: list[Entry], sync: bool = False) -> bool:
        self._appending = what
        self._out.add(do.Append(entries, sync))
        return True

    def _declare_a_death(self) -> bool:
        self._dead = {name: None for name in self._dead if name in self._state.drivers.present}
        if not self._dead or self._name not in self._state.drivers.present:
            return False
        name = next(iter(self._dead))
        return self._append(_Append(dead=name), decisions.death_entries(self._state, name))

    def _enqueue(self) -> bool:
        while self._enqueues:
            slot, message = self._enqueues[0]
            if not budget.new_trials(self._state):  # Optuna would leave it waiting for ever.
                self._out.add(do.Send(slot, {"op": "reply", "id": self._enqueues.pop(0)[1]["id"]}))
                continue
            try:
                return self._append(
                    _Append(enqueues=True), steering.enqueue(self._state, message["params"], (), {})
                )
            except SweepError as error:
                self._out.add(
                    do.Send(slot, {"op": "reply", "id": self._enqueues.pop(0)[1]["id"], "error": str(error)})
                )
        return False

    def _redo(self, now: float) -> bool:
        """Set aside the results that a shared file has spoiled."""
        news = self._state.files.news
        if self._judged == len(news) or self._name not in self._state.drivers.present:
            return False
        verdict = sharing.judge(self._state, news[self._judged :])
        if verdict.error:
            self._leave({"outcome": "failed", "error": verdict.error}, now)
        if entry := verdict.entry():
            return self._append(_Append(), [entry])
        self._judged = len(news)
        return False

    def _share_news(self, now: float) -> bool:
        """Put in the ledger what running attempts have done with files, so that a clash is found early."""
        due = [each for each in dict.fromkeys(self.attempts.values()) if each.files.is_due(now)]
        due = [each for each in due if each.is_ours and not each.is_over]
        return bool(due) and self._append(_Append(files=due), [each.files.entry() for each in due])

    def _set_aside(self) -> bool:
        state = self._state
        running = (state.trials[number].attempts[-1] for number in state.trials.running)
        entry = state.run.hardware.suspect(each.claim for each in running if each.reports)
        return entry is not None and self._name in state.drivers.present and self._append(_Append(), [entry])

    def _end_and_start(self, now: float) -> bool:
        for attempt in [each for each in self._over if not each.is_ours]:
            self._forget(attempt)
        if not self._policy.is_current and not self._out.consulting and self.departure is None:
            self.starter.settle(self._policy, [])
            self._policy = self._policy_for(self._state)
        for attempt in self._over:
            if error := attempt.obstacle(now):
                self._leave({"outcome": "failed", "error": error}, now)
        ends = [attempt.end(now) for attempt in self._over]
        # A trial that waits goes first, and a failure may mean that nothing does.
        definition = self._state.definition
        heeded = (
            self._policy.learns
            or definition.target is not None
            or definition.gpu_hours
            or definition.cpu_hours
        )
        ends_first = any(
            heeded or end["state"] not in ("complete", "pruned") or end.keys() & _HEEDED for end in ends
        )
        claims = []
        if not ends_first and self.departure is None and self._policy.is_current:
            if self._ask_what_to_start(now):
                return True
            claims = self.starter.claims(self._policy, now)
            if not claims and self._lingers(now):
                return True
        if not claims and not ends_first:
            self.starter.settle(self._policy, [])
        if not (ends or claims):
            return False
        sync = any(attempt.has_reports for attempt in self._over)
        edited = [entry for attempt in self._over for entry in attempt.new_version()][:1]
        entries = [*edited, *ends, *(claim for claim, _ in claims)]
        return self._append(_Append(list(self._over), claims), entries, sync)

    def _ask_what_to_start(self, now: float) -> bool:
        if not self.slots.free or self.starter.proposing or not self.starter.startable(self._policy, now):
            return False
        if not self._informed and len(self._state.drivers) > 1:
            self._out.add(do.Refresh(logs=self._policy.needs))
            self._informed = True
            return True
        return self.starter.propose(self._policy, now) and not self._policy.slow

    def _lingers(self, now: float) -> bool:
        if not self._over or self.slots.free or self.starter.proposing:
            return False
        left_s = min(self._over.values()) + LINGER_S - now
        if left_s <= 0 or not self.starter.startable(self._policy, now):
            return False
        self._out.add(do.TickSoon(left_s))
        return True

    def _appended(self, won: bool, now: float) -> None:
        done, self._appending = self._appending, _Append()
        for attempt in done.ends if won else ():
            self._ended(attempt, now)
        for attempt in done.files if won else ():
            attempt.files.published(now)
        for claim, gang in done.claims:
            if won:
                self._launch(claim, gang, now)
            else:
                self.slots.put_back(gang, now)
        if done.claims:
            self.starter.settle(self._policy, [claim for claim, _ in done.claims if won])
        if won and done.enqueues:
            slot, message = self._enqueues.pop(0)
            self._out.add(do.Send(slot, {"op": "reply", "id": message["id"]}))
        if won and done.dead:
            # It may only have been frozen, and have committed a checkpoint just now. Either it sees its end before
            # it removes the older one, or the read that must come before a claim sees the newer.
            self._must_read = True
            self._out.add(do.CancelJobs(done.dead))

    def _launch(self, claim: Claim, gang: list[ev.Slot], now: float) -> None:
        state, trial = self._state, self._state.trials[claim["trial"]]
        orders = orders_for(self._home, state, trial, gang, self._policy.judges and trial.first is trial)
        attempt = RunningAttempt(state, self._out, self.slots, trial, gang, orders, now)
        self.attempts |= {slot.name: attempt for slot in gang}

    def _ended(self, attempt: RunningAttempt, now: float) -> None:
        policy = self._policy
        if (outcome := attempt.outcome(now))["state"] == "limited":
            self.slots.limit = max(1, min(self.slots.limit, self.slots.busy.total() - 1))
            text = f"{outcome['error']} At most {self.slots.limit:g} now run at once."
            self._out.log({"op": "problem", "key": "limit", "text": text, "time": attempt.ended_at})
        self._forget(attempt)
        attempt.ended(now)
        if not self._closed and (tell := policy.tell(attempt.trial.first)):
            self._out.consult(lambda: tell() or ev.Told(), policy.slow)
        if error := policy.fault(attempt.trial):
            self._leave({"outcome": "failed", "error": error}, now)
        for number in policy.freed():
            self._out.add(
                do.DeleteCheckpoints(number, len(self._state.trials[number].attempts), [], ended=True)
            )

    def _forget(self, attempt: RunningAttempt) -> None:
        del self._over[attempt]
        for slot in attempt.gang:
            del self.attempts[slot.name]
        self.slots.give_back(attempt.job)

    # Coming to rest

    def _assess(self, now: float) -> None:
        """Tell the executor the demand, and see whether the work is done."""
        state, running = self._state, self.slots.busy.total()
        if not self._policy.is_current:
            return
        startable = self.starter.startable(self._policy, now)
        self._demands.want(startable, self.attempts.values())
        self._demands.say_waits(startable, now)
        # An idle slot keeps a GPU or a thread from others. Two sweeps may each hold a part of a gang.
        is_stuck = self._demands.waits and now > self.slots.offered_at + GANG_PATIENCE_S
        if (not startable or is_stuck) and not self.starter.proposing:
            self.slots.dismiss(
                lambda slot: slot.name in self.slots.free and bool(slot.devices or not slot.job)
            )
        if self._scope.agent and not running and startable and (why := self._why_useless(now)):
            self._leave({"why": why}, now)
        elif running or startable or self.starter.proposing or self._out.consulting:
            return
        elif not self._thorough:
            if (
                not self._scope.agent
                and (state.trials.running or state.run.paused)
                and self._looked_at == state.revision
            ):
                return  # Nothing can have become final.
            self._looked_at = state.revision
            is_last = not state.trials.running or state.run.failed
            self._out.add(do.Refresh(thorough=True, logs="all" if is_last else "none"))
        elif not state.trials.running and (verdict := self._verdict(now)):
            if (
                verdict.get("outcome") == "finished"
                and self.starter.may_run_one_more(now)
                and (last := sharing.at_rest(state))
            ):
                self._append(_Append(), [last])
            else:
                self._leave(verdict, now)
        elif self._scope.agent and not (self._suspects and state.trials.running):
            self._leave({"why": "idle"}, now)

    def _why_useless(self, now: float) -> str | None:
        """Why an agent can start nothing, though there is work."""
        if self.slots.closed:
            return "out of time"
        if self._state.run.sizing != self._demands.sizing:
            return RESIZED
        is_all = (
            self.slots.aside
            and not self.slots.free
            and not self._demands.waits
            and now > self.slots.offered_at + 3
        )
        return "its devices are set aside" if is_all else None

    def _verdict(self, now: float) -> Departure | None:
        state = self._state
        unfinished = len(state.trials.waiting) or min(budget.new_trials(state), self._policy.available())
        whole = self._scope.shard[1] == 1  # The end of one shard is not the end of the sweep.
        over = self.starter.timed_out(now) or budget.is_satisfied(state) or (whole and not unfinished)
        if error := budget.why_hopeless(state, at_rest=over):
            return {"outcome": "failed", "error": error}
        if stakes.unanswered(state):
            return {"why": stakes.WAITING}
        return {"outcome": "finished"} if over else None

    def _leave(self, departure: Departure, now: float) -> None:
        """Running attempts become waiting, with whatever they manage to save. A failure outranks other reasons."""
        if self.departure is None:
            self.departure, self._give_up_at = departure, now + WIND_DOWN_S
            for attempt in dict.fromkeys(self.attempts.values()):
                attempt.terminate("interrupted")
            self._demands.want(0, self.attempts.values())
            self._out.add(do.TickSoon(0))
        elif departure.get("outcome") == "failed" != self.departure.get("outcome"):
            self.departure = departure

    def _wind_down(self, now: float) -> None:
        assert self.departure is not None
        self.slots.dismiss(lambda slot: True)
        if not self._closing and (not self.attempts or now >= self._give_up_at):
            self._closing = True
            self._out.add(do.CloseExecutor())
        elif self._closed and self._name in self._state.drivers.present:
            # Steering may have added work since the verdict; the sweep is then idle, not finished.
            holds = self._policy.is_current and not self._state.trials.running and self._verdict(now)
            stale = self.departure.get("outcome") == "finished" and not holds
            said = Departure() if stale else self.departure
            self._append(_Append(), [leave(self._name, said)], sync=True)
        elif self._closed:
            self._out.add(do.Exit(self.departure))
