"""The slots that are free, and how much time each of their jobs has left."""

import collections
import math
import statistics
from collections.abc import Callable

from jupysweep.driver.machine import decisions
from jupysweep.driver.machine.events import Slot
from jupysweep.driver.machine.instructions import Outbox, Send
from jupysweep.record.state.hardware import devices_of
from jupysweep.record.state.sweep import State
from jupysweep.spec.resources import Size


class Slots:
    """A driver's idle slots, and the jobs that its slots are on.

    A slot whose device is set `aside` is held, so that its node does not offer the device again.
    """

    def __init__(self, state: State, out: Outbox) -> None:
        self._state, self._out = state, out
        self.free: dict[str, Slot] = {}
        self.aside: dict[str, Slot] = {}
        self.offered_at = 0.0
        self._sorted_for: object = None
        self.busy: collections.Counter[str] = collections.Counter()
        self.limit = math.inf  # Trials at once, lowered when the host's own limits are met.
        self.closed: frozenset[str] = frozenset()
        self.deadlines: dict[str, float] = {}
        self._first_seen: dict[str, float] = {}
        self._needs_s: collections.deque[float] = collections.deque(maxlen=50)

    def offer(self, slot: Slot, now: float) -> None:
        self._first_seen.setdefault(slot.job, now)
        self.offered_at = now
        self._file(slot)

    def sort(self) -> None:
        """Catch up with the devices that are set aside."""
        if self._sorted_for != (news := set(self._state.run.hardware.aside)):
            slots, self.free, self.aside = [*self.free.values(), *self.aside.values()], {}, {}
            self._sorted_for = news
            for slot in slots:
                self._file(slot)

    def _file(self, slot: Slot) -> None:
        if slot.job in self.closed:
            self._out.add(Send(slot.name, {"op": "dismiss"}))
        elif any(each in self._state.run.hardware.aside for each in devices_of([slot.host], [slot.devices])):
            self.aside[slot.name] = slot
        else:
            self.free[slot.name] = slot

    def withdraw(self, name: str) -> None:
        self.free.pop(name, None)
        self.aside.pop(name, None)

    def close(self, job: str) -> None:
        """Start nothing more on a job. A user's cluster has no jobs, and nothing to close."""
        if job:
            self.closed |= {job}
            self.dismiss(lambda slot: slot.job == job)

    def reopen(self, job: str) -> None:
        self.closed -= {job}
        self.deadlines.pop(job, None)
        self._first_seen.pop(job, None)

    def dismiss(self, which: Callable[[Slot], bool]) -> None:
        for slot in [slot for slot in (*self.free.values(), *self.aside.values()) if which(slot)]:
            self.withdraw(slot.name)
            self._out.add(Send(slot.name, {"op": "dismiss"}))

    def left_s(self, job: str, now: float) -> float:
        return self.deadlines.get(job, math.inf) - now

    def is_fresh(self, job: str, now: float) -> bool:
        left_s = self.left_s(job, now) if job in self.deadlines else 0
        return decisions.is_fresh(now - self._first_seen.get(job, now), left_s)

    def learn(self, need_s: float) -> None:
        """Note that a trial took this long to reach a checkpoint, or its end."""
        self._needs_s.append(need_s)

    def pick(self, size: Size, now: float, needs_whole_job: bool = False) -> list[Slot] | None:
        """Slots for one trial. Jobs that turn out to be too near their end are closed."""
        while gang := decisions.pick_slots(
            (each for each in self.free.values() if each.size == size), size.resources.nodes, self.busy
        ):
            job = gang[0].job
            if job not in self.deadlines:
                return gang
            need_s = math.inf if needs_whole_job else statistics.median_high(self._needs_s or [0])
            if decisions.has_time(now - self._first_seen.get(job, now), self.left_s(job, now), need_s):
                return gang
            self.close(job)
        return None

    def take(self, gang: list[Slot]) -> None:
        for slot in gang:
            del self.free[slot.name]
        self.busy[gang[0].job] += 1

    def give_back(self, job: str) -> None:
        self.busy -= collections.Counter([job])

    def put_back(self, gang: list[Slot], now: float) -> None:
        """Free the slots of a claim that did not get into the ledger."""
        self.give_back(gang[0].job)
        for slot in gang:
            self.offer(slot, now)
