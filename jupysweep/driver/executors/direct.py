"""An agent's executor: the runner is called directly, with no Dask."""

import functools
import itertools
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Unpack

from jupysweep.driver.executors import srun
from jupysweep.driver.executors.base import failure
from jupysweep.driver.machine.events import Heard, Post, Slot, SlotOffered, SlotWaiting
from jupysweep.errors import BadInput
from jupysweep.places.events import Demand, JobDeadline, Noted, SizeRefused
from jupysweep.places.sizing import Capacity
from jupysweep.places.slurm import commands as slurm
from jupysweep.record.facts import JobChange
from jupysweep.spec.resources import Size
from jupysweep.trial.node.room import Room
from jupysweep.trial.node.slots import NodeSlots
from jupysweep.trial.protocol import ToDriver, ToRunner


class _Served(NamedTuple):
    """The slots of one size, and whether the driver wants any."""

    slots: NodeSlots
    wanted: threading.Event


class DirectExecutor:
    """A thread for each slot of this node; under srun, also the slots of the step's other nodes.

    Args:
        fit: Gives the node's capacity for a size, or raises `TooLarge`.
    """

    def __init__(self, size: Size, fit: Callable[[Size], Capacity], step: srun.Leader | None) -> None:
        self._size, self._fit, self._step = size, fit, step
        self._capacity = fit(size)
        self._held = self._capacity.held
        self._room = Room()
        self._served: dict[Size, _Served | None] = {}  # None for a size that does not fit.
        self._host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._job = slurm.own_job() or f"agent {os.getpid()} on {self._host}"
        self._closed = threading.Event()
        self.ends_at: float | None = None

    def start(self, post: Post) -> None:
        self._post = post
        gpus, cpus = (count * self._size.resources.nodes for count in self._held)
        self._note(state="running", hosts=self._host, started=time.time(), gpus=gpus, cpus=cpus)
        if self._step:
            self._step.start(post, self._job, self._size)
        if slurm.own_job():
            threading.Thread(target=self._follow_deadline, daemon=True).start()
        self._start_slots(self._size, self._capacity)

    def _start_slots(self, size: Size, capacity: Capacity) -> None:
        served = _Served(
            capacity.node_slots(functools.partial(self._hear, size), self._room), threading.Event()
        )
        self._served[size] = served
        for index in range(capacity.slots):
            threading.Thread(
                target=self._serve, args=(served, f"{len(self._served)}.{index}"), daemon=True
            ).start()

    def _add(self, size: Size) -> None:
        try:
            capacity = self._fit(size)
        except BadInput as error:
            self._served[size] = None
            self._post(SizeRefused(size, str(error)))
            return
        self._start_slots(size, capacity)
        self._held = max(self._held[0], capacity.held[0]), max(self._held[1], capacity.held[1])
        self._note(gpus=self._held[0], cpus=self._held[1])

    def want(self, demand: Demand) -> None:
        for size in demand.sizes:
            if size not in self._served:
                self._add(size)
        for size, served in self._served.items():
            if served and demand.wants_slot(size) and not demand.closed:
                served.wanted.set()
            elif served:
                served.wanted.clear()

    def send(self, slot: str, message: ToRunner) -> None:
        if not (self._step and self._step.send(slot, message)):
            for served in filter(None, self._served.values()):
                served.slots.deliver(slot, message)

    def close(self) -> None:
        self._closed.set()
        for served in filter(None, self._served.values()):
            served.wanted.set()
            served.slots.close(driver_is_gone=True)
        if self._step:
            self._step.close()
        self._note(state="ended", ended=time.time())

    def _serve(self, served: _Served, name: str) -> None:
        try:
            for turn in itertools.takewhile(lambda _: not self._closed.is_set(), itertools.count()):
                if not served.slots.serve(f"{name}-{turn}"):
                    served.wanted.wait()
        except Exception as error:
            self._post(failure(error))

    def _hear(self, size: Size, slot: str, messages: list[ToDriver]) -> None:
        for message in messages:
            if message["op"] == "ready":
                address = self._step.address if self._step else "127.0.0.1"
                where = self._job, "0", self._host, address
                self._post(SlotOffered(Slot(slot, *where, message["devices"], size)))
            elif message["op"] == "waiting":
                self._post(SlotWaiting(self._host, message["words"]))
            else:
                self._post(Heard(slot, message))

    def _follow_deadline(self) -> None:
        """Slurm is asked until it answers, and again after a suspension, which puts the end off."""
        if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():  # Since Slurm 23.02.
            self._set_deadline(int(end) - time.time())
        pause_s, ask_at = 1.0, 0.0
        while True:
            if time.monotonic() >= ask_at:
                try:
                    job, ask_at = slurm.queue().get(self._job), math.inf
                    if job and job.left_s is not None:
                        self._set_deadline(job.left_s)
                except slurm.SlurmError:
                    pause_s, ask_at = min(2 * pause_s, 60), time.monotonic() + pause_s
            before = time.monotonic()
            if self._closed.wait(1):
                return
            if (frozen_s := time.monotonic() - before) > 3 and self.ends_at:
                self._set_deadline(self.ends_at + frozen_s - time.monotonic())
                ask_at = 0

    def _set_deadline(self, left_s: float) -> None:
        self.ends_at = time.monotonic() + left_s
        self._post(JobDeadline(self._job, self.ends_at))

    def _note(self, **change: Unpack[JobChange]) -> None:
        self._post(Noted({"op": "job", "id": self._job, "time": time.time(), **change}))
