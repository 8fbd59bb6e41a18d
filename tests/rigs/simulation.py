"""Real machines on one ledger in memory. Their loops, runners and disk are data, which a test moves step by step.

Every event is also a test of the machine's purity: handling it must open nothing, and give only plain data.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import json
import sys
import threading
from dataclasses import dataclass, field

import jupysweep as js
from jupysweep.driver.consultant import Consultant
from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.machine import Machine
from jupysweep.driver.machine.orders import Home
from jupysweep.driver.machine.sizes import TrialSizes
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.places.events import Demand, SizeRefused
from jupysweep.project.arguments import read_definition
from jupysweep.project.pickles import load_code
from jupysweep.record import reports
from jupysweep.record.state.sweep import State
from jupysweep.search.registry import policy_for

_watching = threading.local()


def copied(data):
    return json.loads(json.dumps(data))


@functools.cache
def _add_audit_hook():
    def hook(event, args):
        if event in ("open", "os.listdir", "os.scandir") and hasattr(_watching, "opened"):
            _watching.opened.append(args[0])

    sys.addaudithook(hook)


@contextlib.contextmanager
def opening_nothing():
    """Fail if this thread opens or lists anything, be it a real file or a `File`."""
    _add_audit_hook()
    reports._lines.cache_clear()  # The cache would hide a read.
    opened = _watching.opened = []
    try:
        yield
    finally:
        del _watching.opened
    assert not opened, f"opened {opened}"


def holds_callable(data):
    if callable(data):
        return True
    if dataclasses.is_dataclass(data):
        return any(holds_callable(getattr(data, each.name)) for each in dataclasses.fields(data))
    if isinstance(data, dict):
        return any(map(holds_callable, data.values()))
    return isinstance(data, list | tuple | set) and any(map(holds_callable, data))


@dataclass
class File:
    """Bytes in memory that raise the audit event of a real file when they are opened."""

    name: str
    data: bytes

    def open(self, mode, buffering=-1):
        sys.audit("open", self.name, mode, 0)
        return io.BytesIO(self.data)


class Reader:
    """Folds the world into a state. Like a store, a `writer`'s reader leaves reports in the logs."""

    def __init__(self, world, writer=None):
        self.world, self.writer, self.state = world, writer, State()
        self.position, self.offsets = 0, collections.Counter()
        self.refresh()

    def refresh(self):
        for entries in self.world.ledger[self.position :]:
            self.fold(entries)
        for name in self.state.drivers.keys() - {self.writer}:
            if facts := self.world.logs[name][self.offsets[name] :]:
                self.read(name, facts)
                self.offsets[name] += len(facts)
        return self.state

    def read(self, name, facts):
        for fact in copied(facts):
            is_only_counted = self.writer and fact["op"] == "report" and self.state.is_settled(name, fact)
            if not is_only_counted:
                self.state.apply_fact(name, fact)
        if self.writer:
            self.store(name, facts)

    def store(self, name, facts):
        """Tell the state that these facts are a block of a driver's log."""
        data = "".join(json.dumps(fact) + "\n" for fact in facts).encode()
        block = reports.Block(File(f"the log of driver {name}", data), 0, len(data))
        counts = collections.Counter((f["trial"], f["attempt"]) for f in facts if f["op"] == "report")
        for (trial, attempt), count in counts.items():
            key = b'%d, "attempt": %d' % (trial, attempt)
            self.state.stored(name, {"trial": trial, "attempt": attempt}, block, key, count)

    def fold(self, entries):
        for entry in copied(entries):
            self.state.apply(entry)
        self.position += 1


class World:
    """`value(params, step)` is what each trial reports, for `steps` steps."""

    def __init__(self, space, steps=3, value=lambda params, step: 0, **settings):
        self.ledger, self.logs, self.checkpoints = [], collections.defaultdict(list), set()
        self.is_too_large = lambda params, size: (
            False
        )  # Whether a trial runs out of memory after its first step.
        self.steps, self.value, self.now, self.names = steps, value, 0.0, map(str, itertools.count())
        given, self.pickles = read_definition(["run", "${args}"], space=space, **settings)
        self.append({"op": "define", "given": given, "set": given})
        self.reader = Reader(self)

    @property
    def state(self):
        return self.reader.refresh()

    def append(self, *entries):
        self.ledger.append(copied([{"time": self.now, **entry} for entry in entries]))

    def load(self, name):
        return load_code(File(name, self.pickles[name]).open("rb"))

    def run(self, slots=1, **scope):
        """Run a driver, with nothing going wrong, until it leaves."""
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
        self.todo, self.results, self.inbox, self.sampler = (collections.deque() for _ in range(4))
        state = self.reader.state
        load_policy = functools.partial(policy_for, state, "id", world.load, scope.shard)
        sizes, self.demand = TrialSizes(state, world.load), Demand()
        self.consultant = Consultant(state, load_policy, sizes, self.sampler.append)
        self.machine = Machine(state, self.name, Home("", "id"), scope, self.consultant.policy, sizes, 0)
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
            self.handle(queue.popleft() if queue else ev.Tick())

    def handle(self, event):
        self.consultant.look_ahead()
        with opening_nothing():
            instructions = self.machine.handle(event, self.world.now)
        assert not holds_callable(instructions)
        self.todo += instructions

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
        """Offer a slot on each node. With mixed sizes, a node has `size` GPUs, and small slots come first."""
        size = self.reader.state.definition.size
        if self.demand.is_mixed or self.reader.state.definition.sizer:
            wanted = sorted(
                filter(self.demand.wants_slot, self.demand.sizes), key=lambda s: s.resources.amounts
            )
            self.inbox += [
                SizeRefused(each, "Too large.") for each in wanted if each.resources.gpus > self.size
            ]
            free = self.size - sum(each.slot.size.resources.gpus for each in self.runners.values())
            size = next((each for each in wanted if each.resources.gpus <= free), None)
        for node in map(str, range(size.resources.nodes if size else 0)):
            if not self.closed and sum(r.slot.node == node for r in self.runners.values()) < self.size:
                slot = ev.Slot(next(self.world.names), "job", node, "h", "", [], size)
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
        if runner.step and self.world.is_too_large(order["call"]["params"], runner.slot.size.resources):
            self.exit(name, {"state": "failed", "error": "torch.OutOfMemoryError: CUDA out of memory."})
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
        if self.unwritten:
            self.world.logs[self.name] += self.unwritten
            self.reader.store(self.name, self.unwritten)
            self.unwritten = []

    def carry_out(self, instruction):
        match instruction:
            case do.Log(fact):
                self.unwritten.append(copied(fact))
            case do.Send(slot, message) if slot in self.runners:
                self.deliver(slot, message)
            case do.Launch():
                for send in self.consultant.orders(instruction):
                    self.carry_out(send)
            case do.DeleteCheckpoints() | do.DeleteFreedCheckpoints():
                for deletion in self.consultant.deletions(instruction):
                    self.delete(*deletion)
            case do.SetDemand(demand):
                self.demand = demand
            case do.CloseExecutor():
                self.closed, self.runners = True, {}
                self.inbox.append(ev.ExecutorClosed())
            case do.Exit():
                self.left = True
            case _:
                self.results += self.results_of(instruction)

    def results_of(self, instruction):
        """Carry out an instruction that the machine may be waiting for, and return its events."""
        match instruction:
            case do.Append(entries):
                return [ev.AppendWon() if self.append(entries) else ev.AppendLost()]
            case do.Sync():
                self.flush()
                self.reader.refresh()
                return [ev.Synced()]
            case do.Refresh(thorough):
                self.reader.refresh()
                dead = self.dead if thorough else []
                return [*map(ev.DriverDied, dead), ev.LedgerAdvanced(thorough)]
            case do.Judge():
                self.reader.refresh()
                return [self.consultant.judge(instruction)]
        if isinstance(instruction, do.Question) and (answer := self.consultant.answer(instruction)):
            return [answer]
        return []

    def append(self, entries):
        self.flush()
        if self.reader.position < len(self.world.ledger):
            self.lost_races += 1
            self.reader.refresh()
            return False
        self.world.append(*entries)
        self.reader.fold(self.world.ledger[-1])
        return True

    def delete(self, trial, attempt, keep, ended):
        own = {path for path in self.world.checkpoints if path.startswith(f"{trial}/")}
        for path in own - set(keep):
            made, _, serial = map(int, path.partition("/")[2].split("-"))
            if made < attempt or (made == attempt and (ended or serial < int(keep[0].rpartition("-")[2]))):
                self.world.checkpoints.remove(path)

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
