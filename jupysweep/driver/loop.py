"""Carry out a machine's instructions, and tell it what happens. It decides nothing."""

import base64
import collections
import contextlib
import functools
import json
import math
import os
import pickle
import queue
import time
from typing import assert_never

from jupysweep.disk import patient
from jupysweep.driver import file_transfer, recovery
from jupysweep.driver.background import BackgroundThread
from jupysweep.driver.consultant import Consultant
from jupysweep.driver.executors.base import Executor, failure
from jupysweep.driver.machine import decisions
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.machine import Machine
from jupysweep.driver.machine.orders import Home
from jupysweep.driver.machine.sizes import TrialSizes
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.driver.notifying import notify
from jupysweep.places.events import Noted
from jupysweep.record import checkpoints, presence
from jupysweep.record.entries import Departure
from jupysweep.record.store import Store
from jupysweep.search.policy import Logs
from jupysweep.search.registry import policy_for

TURN_S = 0.1
LOG_EVERY_S = 30.0  # With no decision to make, one log of another driver is read in this time.
_RESERVE_BYTES = 1 << 18


class Driver:
    """A driver's loop. The driver must have joined the ledger under `name` before `run`."""

    def __init__(self, store: Store, name: str, executor: Executor, scope: AgentScope | None = None) -> None:
        self._store, self._name, self._executor, self._scope = store, name, executor, scope or AgentScope()
        self._inbox: queue.SimpleQueue[ev.Event] = queue.SimpleQueue()
        self.post = self._inbox.put  # Safe in a signal handler, and from any thread.
        self._sampler = BackgroundThread(self.post, "sampler")
        self._chores = BackgroundThread(self.post, "chores")
        self._dead_drivers = recovery.DeadDriverCheck(store, name)
        self._reserve = store.folder.drivers / f"{name}.reserve"
        self._files = file_transfer.FileServer(store.folder)
        self._due: dict[str, float] = {}
        self._wait_s = 0.0
        self._read_at = self._logs_read_at = self._steered_at = time.monotonic()
        self._closing = False
        self._departure: Departure | None = None
        self.launched = 0

    def run(self) -> Departure:
        """Drive until there is nothing left to do or it is told to stop. Returns why it left."""
        store, folder = self._store, self._store.folder
        store.write_as(self._name)
        try:
            # Room to write down why it stopped, should the disk fill.
            patient(self._reserve.write_bytes)(os.urandom(_RESERVE_BYTES))
            home = Home(str(folder.path), folder.id, dict(os.environ), has_copy=bool(folder.project))
            load_policy = functools.partial(
                policy_for, store.state, folder.id, folder.load_code, self._scope.shard
            )
            sizes = TrialSizes(store.state, folder.load_code)
            self._consultant = Consultant(store.state, load_policy, sizes, self._sampler.run)
            self._machine = Machine(
                store.state, self._name, home, self._scope, self._consultant.policy, sizes, time.monotonic()
            )
            self._executor.start(self.post)
            with contextlib.closing(self._executor):
                self._drive()
            return self._leave()
        except Exception as error:
            # Its last facts may not fit on the disk. Its attempts end where the folder says that they were.
            departure = Departure(outcome="failed", error=failure(error).error)
            patient(self._reserve.unlink)(missing_ok=True)
            store = Store(folder)
            store.publish(lambda state: decisions.death_entries(state, self._name, departure))
            notify(store, departure)
            return departure

    def _drive(self) -> None:
        # After one failure it winds down. After a second it leaves its attempts to the executor.
        for _ in range(2):
            try:
                while not self._closing:
                    self._turn()
            except Exception as error:
                self._handle(failure(error))

    def _turn(self) -> None:
        idle_s = 0.0
        if self._scope.agent:
            idle_s = min(time.monotonic() - self._steered_at, presence.HEARTBEAT_S) / 20
        wait_s, self._wait_s = self._wait_s, max(TURN_S, idle_s)
        with contextlib.suppress(queue.Empty):
            self._handle(self._inbox.get(timeout=wait_s))
            for _ in range(self._inbox.qsize()):
                self._handle(self._inbox.get_nowait())
        self._keep_house()
        # Steering is looked for less and less often, and by a crowd of drivers no more often than by a few.
        quiet_s = time.monotonic() - self._steered_at
        most_s = min(5 + len(self._store.state.drivers.present) / 2, 25) if self._scope.agent else 1
        if time.monotonic() >= self._read_at + min(max(TURN_S, quiet_s / 10), most_s):
            self._handle(self._refresh(do.Refresh()))
        self._handle(ev.Tick())
        self._store.log.flush(sync=False)

    def _leave(self) -> Departure:
        self._sampler.close(wait=False)
        self._chores.close(wait=True)
        while not self._inbox.empty():
            if isinstance(event := self._inbox.get(), Noted | ev.Heard):
                with contextlib.suppress(Exception):
                    self._handle(event)
        self._store.log.flush(sync=False)
        patient(self._reserve.unlink)(missing_ok=True)
        if notice := notify(self._store, self._machine.departure or {}):
            self._handle(Noted(notice))
        self._handle(Noted({"op": "alive", "time": time.time()}))
        if self._scope.successor:  # Its heartbeat must be there when it joins.
            patient(self._store.folder.facts(self._scope.successor).touch)()
        self._handle(ev.ExecutorClosed())
        if self._scope.successor and self._scope.successor not in self._store.state.drivers:
            self._store.folder.facts(self._scope.successor).unlink(missing_ok=True)
        self.launched = self._machine.starter.launched
        assert self._departure is not None
        return self._departure

    def _keep_house(self) -> None:
        state = self._store.state
        self._dead_drivers.stalls.is_recent()
        self._store.log.beat(presence.HEARTBEAT_S)
        if self._is_due("alive", 10 if state.definition.gpu_hours or state.definition.cpu_hours else 60):
            self._handle(Noted({"op": "alive", "time": time.time()}))
        drivers = len(state.drivers.present)
        if drivers > 1 and self._is_due("dead drivers", max(1, drivers / 8)):
            self._name_the_dead()

    def _is_due(self, what: str, every_s: float) -> bool:
        now = time.monotonic()
        if now < self._due.get(what, 0):
            return False
        self._due[what] = now + every_s
        return True

    def _handle(self, event: ev.Event) -> None:
        events = collections.deque([event])
        while events:
            self._consultant.look_ahead()
            for instruction in self._machine.handle(events.popleft(), time.monotonic()):
                if result := self._carry_out(instruction):
                    events.append(result)

    def _carry_out(self, instruction: do.Instruction) -> ev.Event | None:
        """Carry out an instruction, and return its result if it has one. The commonest come first."""
        if isinstance(instruction, do.Log):
            self._store.log.add(json.dumps(instruction.fact, separators=(",", ":")).encode() + b"\n")
        elif isinstance(instruction, do.Send):
            self._executor.send(instruction.slot, instruction.message)
        elif isinstance(instruction, do.Judge):
            if len(self._store.state.drivers.present) > 1:
                self._read("some")
            return self._consultant.judge(instruction)
        elif isinstance(instruction, do.ForStore):
            return self._use_store(instruction)
        elif isinstance(instruction, do.Question):
            return self._consultant.answer(instruction)
        elif isinstance(instruction, do.ForExecutor):
            self._use_executor(instruction)
        elif isinstance(instruction, do.Chore):
            self._start_chore(instruction)
        elif isinstance(instruction, do.TickSoon):
            self._wait_s = min(self._wait_s, instruction.within_s)
        else:
            self._departure = instruction.departure
        return None

    def _use_store(self, instruction: do.ForStore) -> ev.Recorded:
        match instruction:
            case do.Append(entries, sync):
                self._store.log.flush(sync=sync)
                if self._store.append(entries):
                    return ev.AppendWon()
                self._read("none")
                return ev.AppendLost()
            case do.Sync():
                self._store.log.flush(sync=True)
                self._read("none")
                return ev.Synced()
            case do.Refresh():
                return self._refresh(instruction)
            case _:
                assert_never(instruction)

    def _use_executor(self, instruction: do.ForExecutor) -> None:
        store, executor = self._store, self._executor
        match instruction:
            case do.Launch():
                for send in self._consultant.orders(instruction):
                    executor.send(send.slot, send.message)
            case do.SetDemand(demand):
                executor.want(demand)
            case do.ServeFile(slot, order, request):
                executor.send(slot, self._files.answer(order, request, store.state.definition.objective))
            case do.ServeStudy(slot, id_, group):
                from jupysweep.views.study import to_study

                study = pickle.dumps(to_study(store.refresh().group(group), store.folder.name))
                executor.send(slot, {"op": "reply", "id": id_, "value": base64.b64encode(study).decode()})
            case do.CloseExecutor():
                self._closing = True
            case _:
                assert_never(instruction)

    def _start_chore(self, chore: do.Chore) -> None:
        if isinstance(chore, do.CancelJobs):
            self._chores.run(functools.partial(recovery.cancel_jobs, self._store.state.drivers[chore.driver]))
            return
        for deletion in self._consultant.deletions(chore):
            if old := patient(checkpoints.superseded)(self._store.folder, *deletion):
                self._chores.run(functools.partial(checkpoints.remove, old))

    def _read(self, logs: Logs) -> None:
        now, state = time.monotonic(), self._store.state
        steered = state.run.paused, state.given, len(state.run.stack_requests)
        count = int((now - self._logs_read_at) / LOG_EVERY_S) + {"none": 0, "some": 2, "all": math.inf}[logs]
        self._store.refresh(count)
        self._read_at = now
        if count:
            self._logs_read_at = now
        if steered != (state.run.paused, state.given, len(state.run.stack_requests)):
            self._steered_at = now

    def _refresh(self, refresh: do.Refresh) -> ev.LedgerAdvanced:
        self._read(refresh.logs)
        if refresh.thorough and self._scope.agent:
            self._name_the_dead(now=True)
        return ev.LedgerAdvanced(refresh.thorough, self._dead_drivers.has_suspects)

    def _name_the_dead(self, now: bool = False) -> None:
        dead = self._dead_drivers.find(now)
        if dead:
            self._read("all")  # For all that they wrote.
        for name in dead:
            self._machine.handle(ev.DriverDied(name), time.monotonic())
