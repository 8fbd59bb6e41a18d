"""Real machines on one ledger in memory. Their loops, runners and disk are data, which a test moves step by step."""

import collections
import itertools
import json
import pickle
from dataclasses import dataclass, field

import jupysweep as js
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.machine import Machine
from jupysweep.driver.machine.orders import Home
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.project.arguments import read_definition
from jupysweep.record.state.sweep import State
from jupysweep.search.registry import policy_for


def copied(data):
    return json.loads(json.dumps(data))


class Reader:
    def __init__(self, world, writer=None):
        self.world, self.writer, self.state = world, writer, State()
        self.position, self.offsets = 0, collections.Counter()
        self.refresh()

    def refresh(self):
        for entries in self.world.ledger[self.position :]:
            self.fold(entries)
        for name in self.state.drivers.keys() - {self.writer}:
            for fact in self.world.logs[name][self.offsets[name] :]:
                self.state.apply_fact(name, copied(fact))
            self.offsets[name] = len(self.world.logs[name])
        return self.state

    def fold(self, entries):
        for entry in copied(entries):
            self.state.apply(entry)
        self.position += 1


class World:
    """`value(params, step)` is what each trial reports, for `steps` steps."""

    def __init__(self, space, steps=3, value=lambda params, step: 0, **settings):
        self.ledger, self.logs, self.checkpoints = [], collections.defaultdict(list), set()
        self.steps, self.value, self.now, self.names = steps, value, 0.0, map(str, itertools.count())
        given, self.pickles = read_definition(["run", "${args}"], space=space, **settings)
        self.append({"op": "define", "given": given, "set": given})
        self.reader = Reader(self)

    @property
    def state(self):
        return self.reader.refresh()

    def append(self, *entries):
        self.ledger.append(copied([{"time": self.now, **entry} for entry in entries]))

    def run(self, slots=1, **scope):
        """One driver, with nothing going wrong, until it leaves."""
        driver = Driver(self, slots, **scope)
        while not driver.left:
            driver.go_on()
        return self.state


@dataclass
class Runner:
    slot: ev.Slot
    order: dict | None = None
    step: int = 0
    waits: bool = False
    serials: itertools.count = field(default_factory=itertools.count)


class Driver:
    """What a machine's loop and executor would do, one instruction at a time."""

    def __init__(self, world, slots, **scope):
        self.world, self.name, self.size = world, next(world.names), slots
        world.append({"op": "join", "driver": self.name, "kind": "agent", "starts": True, "host": "h"})
        self.reader = Reader(world, self.name)
        scope = AgentScope(**scope)
        self.machine = Machine(
            self.reader.state,
            self.name,
            Home("", "id"),
            scope,
            lambda s: policy_for(s, "id", lambda name: pickle.loads(world.pickles[name]), scope.shard),
            0,
        )
        self.todo, self.results, self.inbox, self.sampler = (collections.deque() for _ in range(4))
        self.unwritten, self.runners, self.dead = [], {}, []
        self.closed = self.left = False
        self.lost_races = 0

    def step(self):
        """Carry out one instruction, or take one event."""
        if self.todo:
            self.carry_out(self.todo.popleft())
        elif not self.left:
            queue = self.results or self.inbox
            if not queue:
                self.flush()
            self.todo += self.machine.handle(queue.popleft() if queue else ev.Tick(), self.world.now)

    def settle(self):
        self.step()
        while self.todo or ((self.results or self.inbox) and not self.left):
            self.step()

    def go_on(self):
        self.world.now += 0.01
        self.offer()
        self.consult()
        for name in list(self.runners):
            self.advance(name, saves=True)
        self.settle()
        self.reader.refresh()
        self.inbox.append(ev.LedgerAdvanced())
        self.settle()
        self.settle()

    def offer(self):
        resources = self.reader.state.definition.resources
        for node in map(str, range(resources.nodes)):
            if not self.closed and sum(r.slot.node == node for r in self.runners.values()) < self.size:
                slot = ev.Slot(next(self.world.names), "job", node, "h", "", [])
                self.runners[slot.name] = Runner(slot)
                self.inbox.append(ev.SlotOffered(slot))

    def consult(self):
        if self.sampler:
            self.inbox.append(self.sampler.popleft()())

    def advance(self, name, saves):
        runner = self.runners[name]
        order = runner.order
        if order is None or runner.waits:
            return
        if order["gang"]["node"] or runner.step >= self.world.steps:
            self.exit(name, {"state": "complete", "result": {}})
            return
        runner.step += 1
        row = {"step": runner.step, "value": self.world.value(order["call"]["params"], runner.step)}
        report = {"op": "report", "id": 0, "row": row}
        if saves:
            report["checkpoint"] = f"{order['trial']}/{order['attempt']}-{runner.step}-{next(runner.serials)}"
            self.world.checkpoints.add(report["checkpoint"])
        runner.waits = True
        self.inbox.append(ev.Heard(name, report))

    def exit(self, name, outcome):
        del self.runners[name]
        self.inbox.append(ev.Heard(name, {"op": "exited", "outcome": outcome}))

    def lose(self, name, cause):
        del self.runners[name]
        self.inbox += [ev.SlotWithdrawn(name), ev.SlotLost(name, cause, "it went")]

    def flush(self):
        self.world.logs[self.name] += self.unwritten
        self.unwritten = []

    def carry_out(self, instruction):
        world, reader = self.world, self.reader
        match instruction:
            case do.Log(fact):
                self.unwritten.append(copied(fact))
            case do.Send(slot, message) if slot in self.runners:
                self.deliver(slot, message)
            case do.Append(entries):
                self.flush()
                won = reader.position == len(world.ledger)
                if won:
                    world.append(*entries)
                    reader.fold(world.ledger[-1])
                else:
                    self.lost_races += 1
                    reader.refresh()
                self.results.append(ev.AppendWon() if won else ev.AppendLost())
            case do.Sync():
                self.flush()
                reader.refresh()
                self.results.append(ev.Synced())
            case do.Refresh(thorough):
                reader.refresh()
                self.results += [*map(ev.DriverDied, self.dead * thorough), ev.LedgerAdvanced(thorough)]
            case do.Judge(work):
                reader.refresh()
                self.results.append(work())
            case do.Consult(work, slow):
                self.sampler.append(work) if slow else self.results.append(work())
            case do.DeleteCheckpoints(trial, attempt, keep, ended):
                for path in [
                    each for each in world.checkpoints if each.startswith(f"{trial}/") and each not in keep
                ]:
                    made, _, serial = map(int, path.partition("/")[2].split("-"))
                    if made < attempt or (
                        made == attempt and (ended or serial < int(keep[0].rpartition("-")[2]))
                    ):
                        world.checkpoints.remove(path)
            case do.CloseExecutor():
                self.closed, self.runners = True, {}
                self.inbox.append(ev.ExecutorClosed())
            case do.Exit():
                self.left = True

    def deliver(self, slot, message):
        runner = self.runners[slot]
        match message["op"]:
            case "run":
                assert runner.order is None, "a slot was given two orders"
                runner.order, runner.step = message["order"], message["order"]["history"]["last"]
                restore = runner.order["paths"]["restore"]
                is_ours = self.world.state.trials[runner.order["trial"]].owner == self.name
                assert not (restore and is_ours) or restore in self.world.checkpoints
            case "reply" if not message.get("stop"):
                runner.waits = False
            case "reply" | "terminate" | "dismiss":
                self.exit(slot, {"state": "terminated"})


GANG = js.Resources(nodes=2)
