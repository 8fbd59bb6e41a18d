"""The driver loop: read what is new, decide, claim a trial, hand it to an executor, write what happens."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import queue
import time
import traceback
from typing import Any

from jupysweep.clusters.pool import Demand
from jupysweep.driver import background, decisions
from jupysweep.driver.decisions import Slot
from jupysweep.driver.executors.base import Executor
from jupysweep.driver.flights import Flights
from jupysweep.driver.recovery import DeadDriverCheck, death_entries
from jupysweep.driver.slots import Slots
from jupysweep.driver.starter import AgentScope, Starter
from jupysweep.errors import SweepError, is_full_disk
from jupysweep.record import presence
from jupysweep.record.state import State, TrialRecord
from jupysweep.record.store import Store
from jupysweep.search.search import Search
from jupysweep.spec.values import Json

REFRESH_S = 0.1
WIND_DOWN_S = 12.0
_RESERVE_BYTES = 1 << 18


class Driver:
    """One writer of a sweep. It must have joined the ledger under `name` before `run`."""

    def __init__(self, store: Store, name: str, executor: Executor, scope: AgentScope | None = None) -> None:
        self.store, self.name, self.executor = store, name, executor
        self._scope = scope or AgentScope()
        self._inbox: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self.post = self._inbox.put  # Safe in a signal handler, and from any thread.
        self.slots = Slots(lambda slot: executor.send(slot, {"op": "end", "dismissed": True}))
        self.sampler = background.BackgroundThread(self.post, "sampler")
        self.chores = background.BackgroundThread(self.post, "chores")
        self._undertaker = DeadDriverCheck(store, name)
        self.flights = Flights(self)
        self.starter = Starter(self, self._scope)
        self._due: dict[str, float] = {}
        self._demand = Demand()
        self._stacks_asked = len(store.state.stack_requests)
        self._reserve = store.folder.drivers / f"{name}.reserve"
        self.outcome: Json | None = None  # Set when it is to leave: the fields of that entry.

    @property
    def _state(self) -> State:
        return self.store.state

    def run(self) -> Json:
        """Drive until there is nothing left to do or it is told to stop. Returns how it left."""
        self.store.write_as(self.name)
        started = False
        try:
            # Room to write down why it stopped, should the disk fill.
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
            self.starter.git = background.git_state(self._state.definition.objective.cwd)
            self.renew_search()
            self.executor.start(self.post)
            started = True
            self.chores.run(background.package_versions, lambda get: self._fact("versions", versions=get()))
            while self.outcome is None:
                self._turn()
        except Exception as error:
            self.fail(error)
        try:
            self._wind_down()
        except Exception as error:
            self.fail(error)
        finally:
            if started:
                self.executor.close()
        return self._leave()

    def should_prune(self, trial: TrialRecord) -> bool:
        if len(self._state.present) > 1:
            self.store.refresh()
        verdict = self.search.should_prune(trial)
        self.log_search()
        return verdict

    # The loop

    def _turn(self) -> None:
        self._take_events(REFRESH_S)
        if self._is_due("refresh", REFRESH_S):
            self.store.refresh()
            self.obey()
        self._keep_house()
        self.log_search()
        self.flights.write_commits()
        self.starter.fill()
        self.flights.write_ends()
        self.starter.fill()  # The ends may have made room.
        if self.outcome is None:
            self._assess()
        self.store.flush()

    def _is_due(self, what: str, every_s: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(what, 0):
            return False
        self._due[what] = now + every_s
        return True

    def _take_events(self, timeout_s: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._handle(self._inbox.get(timeout=timeout_s))
            for _ in range(self._inbox.qsize()):
                self._handle(self._inbox.get_nowait())

    def _handle(self, event: Json) -> None:
        flight = self.flights.by_slot.get(event.get("slot", ""))
        match event["op"]:
            case "said" | "gone" | "withdrawn" if flight is None:
                self.slots.free.pop(event["slot"], None)
            case "said" if flight:
                for message in event["messages"]:
                    flight.hear(event["slot"], message)
            case "withdrawn" if flight:  # The cause will follow. The rest of its gang need not wait for it.
                flight.end(None)
            case "gone" if flight:
                flight.landed(event["slot"], {**event, "state": "gone"})
            case "ready":
                self.slots.offer(
                    Slot(*(event[k] for k in ("slot", "job", "node", "host", "address", "devices")))
                )
            case "deadline":
                self.slots.deadlines[event["job"]] = event["at"]
            case "retire":
                self.slots.close(event["job"])
            case "reopen":
                self.slots.reopen(event["job"])
            case "problem" if self._state.drivers[self.name].problems.get(event["key"], "") == event["text"]:
                pass
            case "job" | "problem":
                self.store.note(event)
            case "fatal":
                self.fail(SweepError(event["error"]), event.get("full", False))
            case "stop":
                self.outcome = self.outcome or {"outcome": event.get("outcome"), "why": event["why"]}
            case "call":
                event["call"]()
        if flight and flight.is_over:
            self.flights.over[flight.trial.number] = flight

    def obey(self) -> None:
        state = self._state
        if self.name not in state.present:
            self.outcome = self.outcome or {"why": "buried"}
        elif state.present[self.name].must_stop:
            self.outcome = self.outcome or {"outcome": "stopped", "why": "stopped"}
        for flight in self.flights.by_trial.values():
            if flight.trial.must_stop and flight.told is None:
                flight.end("stopped")
        for number in state.stack_requests[self._stacks_asked :]:
            if number in self.flights.by_trial:
                self.flights.by_trial[number].tell_all({"op": "stack"})
        self._stacks_asked = len(state.stack_requests)

    def _keep_house(self) -> None:
        if self._is_due("heartbeat", min(presence.HEARTBEAT_S, presence.LAPSE_S / 5)):
            self.store.folder.facts(self.name).touch()
        if self._is_due("alive", 30):
            self._fact("alive")
            look = functools.partial(background.git_state, self._state.definition.objective.cwd)
            self.chores.run(look, lambda get: setattr(self.starter, "git", get()))
        if len(self._state.present) > 1 and self._is_due("burials", 1):
            self._undertaker.recover_dead_drivers()

    def _fact(self, op: str, **fields: Any) -> None:
        self.store.note({"op": op, "time": time.time(), **fields})

    def log_search(self) -> None:
        for fact in self.search.facts():
            self.store.note(fact)

    def renew_search(self) -> None:
        folder = self.store.folder

        def load(file: str) -> Any:
            return pickle.loads((folder.code / file).read_bytes())

        self.search = Search(self._state, folder.id, load, self._scope.shard)
        self.sampler.inline = not self.search.slow

    def _assess(self) -> None:
        """Tell the executor the demand, and see whether the work is done."""
        state = self._state
        if not self.search.is_current:
            return
        startable = self.starter.startable()
        demand = Demand(len(self.flights.by_trial) + startable, dict(self.slots.busy), self.slots.closed)
        if demand != self._demand:
            self._demand = demand
            self.executor.want(demand)
        if not startable and not self.starter.proposing:
            self.slots.dismiss(lambda slot: not slot.job)  # These hold threads of a user's own cluster.
        if self._scope.agent and self.slots.closed and not self.flights.by_trial and startable:
            self.outcome = {"why": "out of time"}
        if demand.trials or self.starter.proposing or self.sampler.pending:
            return
        revision = state.revision
        self.store.refresh()
        self.obey()
        if self._scope.agent:
            self._undertaker.recover_dead_drivers()
        if state.revision != revision or self.outcome:
            return
        if not state.running and (outcome := self._verdict()):
            self.outcome = outcome
        elif self._scope.agent:
            self.outcome = {"why": "idle"}

    def _verdict(self) -> Json | None:
        state = self._state
        unfinished = len(state.waiting) or min(decisions.budget_left(state), self.search.available())
        whole = self._scope.shard[1] == 1  # The end of one shard is not the end of the sweep.
        over = self.starter.timed_out or decisions.is_done(state) or (whole and not unfinished)
        if error := decisions.fatal_pattern(state, at_rest=over):
            return {"outcome": "failed", "error": error}
        return {"outcome": "finished"} if over else None

    # Leaving

    def fail(self, error: Exception, full: bool = False) -> None:
        if full or is_full_disk(error):
            words = f"The disk is full ({error}). Free some space, then start the sweep again: it goes on."
        elif isinstance(error, SweepError):
            words = str(error)
        else:
            words = f"The driver failed.\n{''.join(traceback.format_exception(error))}"
        if (self.outcome or {}).get("outcome") != "failed":
            self.outcome = {"outcome": "failed", "error": words}

    def _wind_down(self) -> None:
        """End the running attempts. They become waiting, with whatever they manage to save."""
        self.slots.dismiss(lambda slot: True)
        for flight in self.flights.by_trial.values():
            flight.end("interrupted")
        deadline = time.monotonic() + WIND_DOWN_S
        while self.flights.by_trial and time.monotonic() < deadline:
            self._take_events(REFRESH_S)
            self.log_search()
            self.flights.write_commits()
            self.flights.write_ends()

    def _leave(self) -> Json:
        self.sampler.close(wait=False)
        self.chores.close(wait=True)
        while not self._inbox.empty():
            if (event := self._inbox.get()).get("op") in ("job", "said"):
                with contextlib.suppress(Exception):
                    self._handle(event)
        try:
            self.store.flush()
        except OSError as error:
            return self._leave_unwritten(error)
        self._reserve.unlink(missing_ok=True)
        self.chores.inline, self.sampler.inline = True, True
        self.flights.abandon()
        self._fact("alive")
        self.store.flush(sync=True)
        outcome = self.outcome or {}

        def entries(state: State) -> list[Json]:
            # Steering may have added work since the verdict; the sweep is then idle, not finished.
            stale = outcome.get("outcome") == "finished" and not self._still_finished()
            return [{"op": "leave", "driver": self.name, **({} if stale else outcome)}] * (
                self.name in state.present
            )

        self.store.publish(entries)
        return outcome

    def _leave_unwritten(self, error: OSError) -> Json:
        """Its last facts do not fit on the disk. Its attempts end where the folder says that they were."""
        self.fail(error)
        self._reserve.unlink(missing_ok=True)
        outcome = self.outcome or {}
        Store(self.store.folder).publish(lambda state: death_entries(state, self.name, outcome))
        return outcome

    def _still_finished(self) -> bool:
        return self.search.is_current and not self._state.running and self._verdict() is not None
