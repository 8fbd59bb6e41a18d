"""A driver's decisions: events come in, and instructions go out. It has no I/O, threads or clock."""

from dataclasses import dataclass, field
from typing import assert_never

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.attempts import RunningAttempt
from jupysweep.driver.machine.demand import Demands
from jupysweep.driver.machine.histories import Histories
from jupysweep.driver.machine.orders import Home, orders_for
from jupysweep.driver.machine.sizes import TrialSizes
from jupysweep.driver.machine.slots import Slots
from jupysweep.driver.machine.starting import AgentScope, Starter
from jupysweep.errors import SweepError
from jupysweep.places.events import (
    ClusterEvent,
    Demand,
    JobClosed,
    JobDeadline,
    JobRequeued,
    Noted,
    SizeRefused,
)
from jupysweep.record import steering
from jupysweep.record.entries import Claim, Departure, Draw, End, Entry, leave
from jupysweep.record.state import budget, sharing, stakes
from jupysweep.record.state.sweep import State
from jupysweep.search.policy import PolicyView
from jupysweep.trial.protocol import Enqueue, Reply

WIND_DOWN_S = 12.0
GANG_PATIENCE_S = 10.0
# An end with any of these keys may change what starts next.
_HEEDED = {"halts", "code", "releases", "files", "probed"}
RESIZED = "the resources changed"
LINGER_S = 0.005  # How long an end waits for its slot to be offered again, so as to share a write with the next claim.


@dataclass
class _Append:
    """What is being added to the ledger."""

    ends: list[RunningAttempt] = field(default_factory=list)
    claims: list[tuple[Claim, list[ev.Slot]]] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    dead: str | None = None
    enqueues: bool = False
    files: list[RunningAttempt] = field(default_factory=list)


class Machine:
    """The decisions of one driver, which has joined the ledger under `name`.

    It applies its own facts to `state`. Whoever carries out its instructions applies all else, and has the policy
    and the sizes `look_ahead` before each event.

    Attributes:
        departure: Set once it is to leave.
    """

    def __init__(
        self,
        state: State,
        name: str,
        home: Home,
        scope: AgentScope,
        policy: PolicyView,
        sizes: TrialSizes,
        now: float,
    ) -> None:
        self._state, self._name, self._home, self._scope = state, name, home, scope
        self._policy, self._sizes = policy, sizes
        self._out = do.Outbox(state, name)
        self._histories = Histories(self._out)
        self.slots = Slots(state, self._out)
        self.starter = Starter(state, name, scope, self._out, self.slots, sizes, now)
        self.attempts: dict[str, RunningAttempt] = {}  # By each of their slots.
        self._over: dict[RunningAttempt, float] = {}  # Those whose ends are not written yet, and since when.
        self._unsynced: dict[RunningAttempt, None] = {}
        self._enqueues: list[tuple[str, Enqueue]] = []
        self._dead: dict[str, None] = {}
        self._appending = _Append()
        self._must_read = self._suspects = False
        self._generation, self._looked_at = state.versions.generation, -1
        self._demands = Demands(self._out, self.slots)
        self._stacks_asked = len(state.run.stack_requests)
        self._judged = 0  # How much of the news about files has been acted on.
        self._informed = self._thorough = False  # What has been read since the last tick.
        self.departure: Departure | None = None
        self._give_up_at = 0.0
        self._closing = self._closed = False

    def handle(self, event: ev.Event, now: float) -> list[do.Instruction]:
        if self._take_in(event, now):
            if not isinstance(event, ev.HistoriesLoaded):
                self._histories.forget()
            self._decide(now)
        return self._out.take()

    def _take_in(self, event: ev.Event, now: float) -> bool:
        """Take in an event, and return whether it is time to decide."""
        match event:
            case ev.Heard() | ev.Judged() | ev.SlotWithdrawn() | ev.SlotLost():
                self._hear(event, now)
            case ev.Tick():
                self._informed = self._thorough = False
                return True
            case ev.SlotOffered():
                self.slots.offer(event.slot, now)
            case ev.Proposed() | ev.Suggested() | ev.Told():
                self._consulted(event)
                return isinstance(event, ev.Proposed)
            case ev.LedgerAdvanced() | ev.AppendWon() | ev.AppendLost() | ev.Synced():
                self._recorded(event, now)
                return True
            case ev.PolicyLoaded(policy):
                self._policy = policy
                return True
            case ev.HistoriesLoaded():
                self._histories.loaded(event)
                return True
            case ev.Stop() | ev.Failed() | ev.ExecutorClosed():
                self._stopping(event, now)
                return isinstance(event, ev.ExecutorClosed)
            case _:
                self._hear_of_cluster(event, now)
        return False

    def _hear_of_cluster(self, event: ClusterEvent | ev.SlotWaiting | ev.DriverDied, now: float) -> None:
        match event:
            case ev.SlotWaiting():
                self._demands.waits[event.host] = event.words, now
            case Noted(fact):
                self._out.note(fact)
            case JobDeadline():
                self.slots.deadlines[event.job] = event.at
            case JobClosed():
                self.slots.close(event.job)
            case JobRequeued():
                self.slots.reopen(event.job)
            case SizeRefused(size, error) if (
                size == self._state.definition.size and not self._state.definition.sizer
            ):
                self._leave({"outcome": "failed", "error": error}, now)
            case SizeRefused(size, error):
                self.starter.backlog.refused[size] = error
            case ev.DriverDied():
                self._dead[event.name] = None
            case _:
                assert_never(event)

    def _stopping(self, event: ev.Leaving, now: float) -> None:
        if isinstance(event, ev.Stop):
            self._leave(event.departure, now)
        elif isinstance(event, ev.Failed):
            self._appended(False, now)
            self._leave({"outcome": "failed", "error": event.error}, now)
        else:
            self._closing = self._closed = True
            for slot in list(self.attempts):
                self._hear(ev.Heard(slot, {"op": "exited", "outcome": {"state": "terminated"}}), now)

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

    def _recorded(self, event: ev.Recorded, now: float) -> None:
        if isinstance(event, ev.LedgerAdvanced):
            if event.thorough:
                self._thorough, self._suspects = True, event.suspects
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
        asked = state.run.stack_requests[self._stacks_asked :]
        self._stacks_asked = len(state.run.stack_requests)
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
        if self._sizes.error:
            self._leave({"outcome": "failed", "error": self._sizes.error}, now)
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
            or self._refuse()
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
        if self._histories.load_for_ends(decisions.running_under(self._state, name)):
            return True
        return self._append(_Append(dead=name), decisions.death_entries(self._state, name))

    def _enqueue(self) -> bool:
        while self._enqueues:
            slot, message = self._enqueues[0]
            reply = Reply(op="reply", id=message["id"])
            group = self._state.group_of(self.attempts[slot].trial) if slot in self.attempts else self._state
            if budget.new_trials(group):  # Else Optuna would leave the trial waiting for ever.
                try:
                    entries = steering.enqueue(self._state, message["params"] | group.params, (), {})
                except SweepError as error:
                    reply["error"] = str(error)
                else:
                    return self._append(_Append(enqueues=True), entries)
            del self._enqueues[0]
            self._out.add(do.Send(slot, reply))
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
        reporting = (each.claim for each in running if each.reports)
        entry = state.run.hardware.suspect(reporting, lambda: decisions.has_other_job(state, self._name))
        return entry is not None and self._name in state.drivers.present and self._append(_Append(), [entry])

    def _refuse(self) -> bool:
        entries = self.starter.refusals() if self.departure is None else []
        return bool(entries) and self._append(_Append(), [*entries])

    def _end_and_start(self, now: float) -> bool:
        for attempt in [each for each in self._over if not each.is_ours]:
            self._forget(attempt)
        if self._replace_policy(now) or self._prepare_ends(now):
            return True
        ends = [
            each.end(
                now, self._histories.began_anew(each.trial), self._sizes.larger(each.trial, each.gang[0].size)
            )
            for each in self._over
        ]
        ends_first = any(map(self._may_change_what_starts, ends))
        what = _Append(list(self._over))
        if not ends_first and self.departure is None and self._policy.is_current:
            if self._ask_what_to_start(now) or self._histories.load_for_claims(self.starter.resumable(now)):
                return True
            what.draws, what.claims = self.starter.draws(self._policy), self.starter.claims(self._policy, now)
            if not (what.claims or what.draws) and self._lingers(now):
                return True
        if not (what.claims or what.draws or ends_first):
            self.starter.settle(self._policy, [], now)
        return bool(ends or what.claims or what.draws) and self._append_ends_and_starts(ends, what)

    def _replace_policy(self, now: float) -> bool:
        if self._policy.is_current or self._out.consulting or self.departure is not None:
            return False
        self.starter.settle(self._policy, [], now)
        self._out.add(do.LoadPolicy())
        return True

    def _prepare_ends(self, now: float) -> bool:
        """Have the histories of the attempts that are over made whole, and leave if one shows that no trial can run."""
        if not self._over:
            return False
        complete = set()
        for attempt in self._over:
            if error := attempt.obstacle(now):
                self._leave({"outcome": "failed", "error": error}, now)
            outcome = attempt.outcome(now)
            if outcome["state"] == "complete":
                complete.add(attempt.trial.number)
            if decisions.ran_to_its_end(outcome):
                attempt.log_late_rows()
        return self._histories.load_for_ends((attempt.trial for attempt in self._over), complete)

    def _may_change_what_starts(self, end: End) -> bool:
        """Whether an end must be in the ledger before the next claim is made."""
        definition = self._state.definition
        if (
            self._policy.learns
            or definition.target is not None
            or definition.patience
            or definition.gpu_hours
            or definition.cpu_hours
        ):
            return True
        # A trial that waits goes first, and a failure may mean that nothing does.
        return end["state"] not in ("complete", "pruned") or not _HEEDED.isdisjoint(end)

    def _append_ends_and_starts(self, ends: list[End], what: _Append) -> bool:
        sync = any(attempt.has_reports for attempt in self._over)
        edited = [entry for attempt in self._over for entry in attempt.new_version()][:1]
        entries = [*edited, *ends, *what.draws, *(claim for claim, _ in what.claims)]
        return self._append(what, entries, sync)

    def _ask_what_to_start(self, now: float) -> bool:
        if not self.starter.may_propose(self._policy, now):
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
        if won:
            for attempt in done.ends:
                self._ended(attempt, now)
            for attempt in done.files:
                attempt.files.published(now)
        for claim, gang in done.claims:
            if won:
                self._launch(claim, gang, now)
            else:
                self.slots.put_back(gang, now)
        if done.claims or done.draws:
            starts: list[Claim | Draw] = [*done.draws, *(claim for claim, _ in done.claims)]
            self.starter.settle(self._policy, starts if won else [], now)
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
        if not self._closed and policy.learns_from(attempt.trial.first):
            self._out.consult(do.Tell(attempt.trial.first.number))
        if error := policy.fault(attempt.trial):
            self._leave({"outcome": "failed", "error": error}, now)
        if policy.frees:
            self._out.add(do.DeleteFreedCheckpoints())

    def _forget(self, attempt: RunningAttempt) -> None:
        del self._over[attempt]
        for slot in attempt.gang:
            del self.attempts[slot.name]
        self.slots.give_back(attempt.job)

    # Coming to rest

    def _assess(self, now: float) -> None:
        """Tell the executor the demand, and see whether the work is done."""
        running = self.slots.busy.total()
        if not self._policy.is_current:
            return
        startable = self.starter.startable(self._policy, now)
        self._demands.want(self.starter.demand(self._policy, startable, now), self.attempts.values())
        self._demands.say_waits(startable, now)
        self._dismiss_idle_slots(startable, now)
        if self._scope.agent and not running and startable and (why := self._why_useless(now)):
            self._leave({"why": why}, now)
        elif running or startable or self.starter.proposing or self._out.consulting:
            return
        elif self._thorough:
            self._come_to_rest(now)
        else:
            self._look_thoroughly()

    def _dismiss_idle_slots(self, startable: int, now: float) -> None:
        """Give up idle slots that keep a GPU or a thread from others. Two sweeps may each hold a part of a gang."""
        demand, usual = self._demands.last, self._state.definition.size
        if demand.is_mixed:
            self.slots.dismiss(lambda slot: slot.name in self.slots.free and not demand.wants_slot(slot.size))
        else:
            self.slots.dismiss(lambda slot: slot.size != usual or self.starter.is_outdated)
        is_stuck = self._demands.waits and now > self.slots.offered_at + GANG_PATIENCE_S
        if (not startable or is_stuck) and not self.starter.proposing:
            self.slots.dismiss(
                lambda slot: slot.name in self.slots.free and bool(slot.devices or not slot.job)
            )

    def _look_thoroughly(self) -> None:
        """Ask for all that a verdict needs: the ledger, the dead drivers and, at the end, every log."""
        state = self._state
        stays = not self._scope.agent and (state.trials.running or state.run.paused)
        if stays and self._looked_at == state.revision:
            return  # Nothing can have become final.
        self._looked_at = state.revision
        is_last = not state.trials.running or state.run.failed
        self._out.add(do.Refresh(thorough=True, logs="all" if is_last else "none"))

    def _come_to_rest(self, now: float) -> None:
        """Leave, if the sweep is over or an agent has nothing to wait for."""
        state = self._state
        if not state.trials.running and (verdict := self._verdict(now)):
            may_check = verdict.get("outcome") == "finished" and self.starter.may_run_one_more(now)
            if may_check and (last := sharing.at_rest(state)):
                self._append(_Append(), [last])
            else:
                self._leave(verdict, now)
        elif self._scope.agent and not (self._suspects and state.trials.running):
            self._leave({"why": self.starter.left_for_others() or "idle"}, now)

    def _why_useless(self, now: float) -> str | None:
        """Why an agent can start nothing, though there is work."""
        if self.slots.closed:
            return "out of time"
        if self.starter.is_outdated:
            return RESIZED
        is_all = (
            self.slots.aside
            and not self.slots.free
            and not self._demands.waits
            and now > self.slots.offered_at + 3
        )
        return "its GPUs get no more trials" if is_all else None

    def _verdict(self, now: float) -> Departure | None:
        state = self._state
        unfinished = self.starter.has_waiting() or self._policy.new_trials()
        whole = self._scope.shard[1] == 1  # The end of one shard is not the end of the sweep.
        over = self.starter.timed_out(now) or budget.is_satisfied(state) or (whole and not unfinished)
        if error := budget.why_hopeless(state, at_rest=over):
            return {"outcome": "failed", "error": error}
        if stakes.unanswered(state):
            return {"why": stakes.WAITING}
        return {"outcome": "finished"} if over else None

    def _leave(self, departure: Departure, now: float) -> None:
        """Begin to leave. Running trials will wait, with what they manage to save. A failure outranks other reasons."""
        if self.departure is None:
            self.departure, self._give_up_at = departure, now + WIND_DOWN_S
            for attempt in dict.fromkeys(self.attempts.values()):
                attempt.terminate("interrupted")
            self._demands.want(Demand(), self.attempts.values())
            self._out.add(do.TickSoon(0))
        elif departure.get("outcome") == "failed" and self.departure.get("outcome") != "failed":
            self.departure = departure

    def _wind_down(self, now: float) -> None:
        assert self.departure is not None
        self.slots.dismiss(lambda slot: True)
        if not self._closing and (not self.attempts or now >= self._give_up_at):
            self._closing = True
            self._out.add(do.CloseExecutor())
        elif self._closed and self._name in self._state.drivers.present:
            self._append(_Append(), self._last_entries(self.departure, now), sync=True)
        elif self._closed:
            self._out.add(do.Exit(self.departure))

    def _last_entries(self, departure: Departure, now: float) -> list[Entry]:
        """Its leave. If steering has added work since the verdict, the sweep is not finished, and a successor joins."""
        holds = self._policy.is_current and not self._state.trials.running and self._verdict(now)
        if departure.get("outcome") != "finished" or holds:
            return [leave(self._name, departure)]
        own, leaving = self._state.drivers.present[self._name], leave(self._name, Departure())
        if self._scope.successor is None or own.must_stop:
            return [leaving]
        joining = own.join | {"driver": self._scope.successor, "starts": False}
        joining.pop("time", None)
        return [leaving, joining]
