"""Follow a change of a sweep's resources: new trials get a new executor, and the old one sees its own to their end."""

import dataclasses
import threading
from collections.abc import Callable

from jupysweep.driver.executors.base import Executor
from jupysweep.driver.machine.events import Event, Post, SlotOffered
from jupysweep.places.events import Demand
from jupysweep.trial.protocol import ToRunner


class ResizingExecutor:
    """An executor that makes a new one for each size of the sweep's resources.

    Args:
        make: Gives an executor for the resources as they are now. It is told how many there have been.
        is_elastic: Whether the new one gets other machines, and so need not wait for the old one.
    """

    def __init__(self, make: Callable[[int], Executor], sizing: int, is_elastic: bool) -> None:
        self._make, self._sizing, self._is_elastic = make, sizing, is_elastic
        self._current: Executor | None = None
        self._old: list[Executor] = []
        self._closing: list[threading.Thread] = []
        self._count = 0

    def start(self, post: Post) -> None:
        self._post, sizing = post, self._sizing

        def tagged(event: Event) -> None:
            if isinstance(event, SlotOffered) and sizing:
                event = SlotOffered(dataclasses.replace(event.slot, sizing=sizing))
            post(event)

        executor = self._make(self._count)
        executor.start(tagged)
        self._current, self._count = executor, self._count + 1

    def want(self, demand: Demand) -> None:
        if demand.sizing != self._sizing:
            if self._current:
                self._old.append(self._current)
            self._sizing, self._current = demand.sizing, None
        draining = sum(demand.outdated.values())
        for executor in self._old:
            executor.want(Demand(0, demand.outdated, demand.closed))
            if not draining:
                self._closing.append(threading.Thread(target=executor.close))
                self._closing[-1].start()
        if not draining:
            self._old = []
        if not self._current and demand.startable and (self._is_elastic or not draining):
            self.start(self._post)
        if self._current:
            busy = {job: count for job, count in demand.busy.items() if job not in demand.outdated}
            self._current.want(dataclasses.replace(demand, trials=demand.trials - draining, busy=busy))

    def send(self, slot: str, message: ToRunner) -> None:
        for executor in filter(None, (self._current, *self._old)):  # Each knows only its own slots.
            executor.send(slot, message)

    def close(self) -> None:
        for executor in filter(None, (self._current, *self._old)):
            executor.close()
        for thread in self._closing:
            thread.join()
