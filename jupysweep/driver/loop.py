"""Carry out a machine's instructions, and tell it what happens. It decides nothing."""

import base64
import collections
import contextlib
import functools
import os
import pickle
import queue
import time
from typing import assert_never

from jupysweep.clusters.events import Noted
from jupysweep.driver import decisions, file_transfer, recovery
from jupysweep.driver import events as ev
from jupysweep.driver import instructions as do
from jupysweep.driver.background import BackgroundThread
from jupysweep.driver.executors.base import Executor, failure
from jupysweep.driver.machine import Machine
from jupysweep.driver.orders import Home
from jupysweep.driver.starting import AgentScope
from jupysweep.record import checkpoints, presence
from jupysweep.record.entries import Departure
from jupysweep.record.state import State
from jupysweep.record.store import Store
from jupysweep.search.choosing import policy_for
from jupysweep.search.policy import Policy

REFRESH_S = 0.1
_RESERVE_BYTES = 1 << 18


class Driver:
    """It must have joined the ledger under `name` before `run`."""

    def __init__(self, store: Store, name: str, executor: Executor, scope: AgentScope | None = None) -> None:
        self._store, self._name, self._executor, self._scope = store, name, executor, scope or AgentScope()
        self._inbox: queue.SimpleQueue[ev.Event] = queue.SimpleQueue()
        self.post = self._inbox.put  # Safe in a signal handler, and from any thread.
        self._sampler, self._chores = (
            BackgroundThread(self.post, "sampler"),
            BackgroundThread(self.post, "chores"),
        )
        self._dead_drivers = recovery.DeadDriverCheck(store, name)
        self._reserve = store.folder.drivers / f"{name}.reserve"
        self._due: dict[str, float] = {}
        self._wait_s = 0.0
        self._closing = False
        self._departure: Departure | None = None
        self.launched = 0

    def run(self) -> Departure:
        """Drive until there is nothing left to do or it is told to stop. Returns why it left."""
        store, folder = self._store, self._store.folder
        store.write_as(self._name)
        try:
            # Room to write down why it stopped, should the disk fill.
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
            home = Home(str(folder.path), folder.id, dict(os.environ))
            self._machine = Machine(
                store.state, self._name, home, self._scope, self._policy_for, time.monotonic()
            )
            self._executor.start(self.post)
            with contextlib.closing(self._executor):
                self._drive()
            return self._leave()
        except Exception as error:
            # Its last facts may not fit on the disk. Its attempts end where the folder says that they were.
            departure = Departure(outcome="failed", error=failure(error).error)
            self._reserve.unlink(missing_ok=True)
            Store(folder).publish(lambda state: decisions.death_entries(state, self._name, departure))
            return departure

    def _policy_for(self, state: State) -> Policy:
        folder = self._store.folder
        return policy_for(
            state, folder.id, lambda file: pickle.loads((folder.code / file).read_bytes()), self._scope.shard
        )

    def _drive(self) -> None:
        for _ in range(
            2
        ):  # After one failure it winds down. After a second it leaves its attempts to the executor.
            try:
                while not self._closing:
                    self._turn()
            except Exception as error:
                self._handle(failure(error))

    def _turn(self) -> None:
        wait_s, self._wait_s = self._wait_s, REFRESH_S
        with contextlib.suppress(queue.Empty):
            self._handle(self._inbox.get(timeout=wait_s))
            for _ in range(self._inbox.qsize()):
                self._handle(self._inbox.get_nowait())
        self._keep_house()
        if self._is_due("refresh", REFRESH_S):
            self._handle(self._refresh(thorough=False))
        self._handle(ev.Tick())
        self._store.flush()

    def _leave(self) -> Departure:
        self._sampler.close(wait=False)
        self._chores.close(wait=True)
        while not self._inbox.empty():
            if isinstance(event := self._inbox.get(), Noted | ev.Heard):
                with contextlib.suppress(Exception):
                    self._handle(event)
        self._store.flush()
        self._reserve.unlink(missing_ok=True)
        self._handle(Noted({"op": "alive", "time": time.time()}))
        self._handle(ev.ExecutorClosed())
        self.launched = self._machine.starter.launched
        assert self._departure is not None
        return self._departure

    def _keep_house(self) -> None:
        state = self._store.state
        if self._is_due("heartbeat", min(presence.HEARTBEAT_S, presence.LAPSE_S / 5)):
            self._store.folder.facts(self._name).touch()
        if self._is_due("alive", 30):
            self._handle(Noted({"op": "alive", "time": time.time()}))
        if len(state.present) > 1 and self._is_due("dead drivers", 1):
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
            for instruction in self._machine.handle(events.popleft(), time.monotonic()):
                if result := self._carry_out(instruction):
                    events.append(result)

    def _carry_out(self, instruction: do.Instruction) -> ev.Event | None:
        store, folder = self._store, self._store.folder
        match instruction:
            case do.Log(fact):
                store.log(fact)
            case do.Send(slot, message):
                self._executor.send(slot, message)
            case do.Judge(work):
                if len(store.state.present) > 1:
                    store.refresh()
                return work()
            case do.Append(entries, sync):
                store.flush(sync=sync)
                if store.append(entries):
                    return ev.AppendWon()
                store.refresh()
                return ev.AppendLost()
            case do.Sync():
                store.flush(sync=True)
                store.refresh()
                return ev.Synced()
            case do.Refresh(thorough):
                return self._refresh(thorough)
            case do.Consult(consult, slow):
                return self._sampler.run(consult) if slow else consult()
            case do.DeleteCheckpoints(trial, attempt, keep, ended):
                if old := checkpoints.superseded(folder, trial, attempt, keep, ended):
                    self._chores.run(functools.partial(checkpoints.remove, old))
            case do.SetDemand(demand):
                self._executor.want(demand)
            case do.ServeFile(slot, order, request):
                self._executor.send(slot, file_transfer.answer(folder, order, request))
            case do.ServeStudy(slot, id_):
                from jupysweep.views.study import to_study

                study = base64.b64encode(pickle.dumps(to_study(store.refresh(), folder.name))).decode()
                self._executor.send(slot, {"op": "reply", "id": id_, "value": study})
            case do.CancelJobs(driver):
                self._chores.run(functools.partial(recovery.cancel_jobs, store.state.drivers[driver]))
            case do.TickSoon(within_s):
                self._wait_s = min(self._wait_s, within_s)
            case do.CloseExecutor():
                self._closing = True
            case do.Exit(departure):
                self._departure = departure
            case _:
                assert_never(instruction)
        return None

    def _refresh(self, thorough: bool) -> ev.LedgerAdvanced:
        self._store.refresh()
        if thorough and self._scope.agent:
            self._name_the_dead()
        return ev.LedgerAdvanced(thorough)

    def _name_the_dead(self) -> None:
        dead = self._dead_drivers.find()
        if dead:
            self._store.refresh()  # For all that they wrote.
        for name in dead:
            self._machine.handle(ev.DriverDied(name), time.monotonic())
