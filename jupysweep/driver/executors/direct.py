"""An agent's executor: the runner is called directly, with no Dask."""

import itertools
import math
import os
import socket
import threading
import time
from typing import Unpack

from jupysweep.driver.executors import srun
from jupysweep.driver.executors.base import failure
from jupysweep.driver.machine.events import Heard, Post, Slot, SlotOffered, SlotWaiting
from jupysweep.places.events import Demand, JobDeadline, Noted
from jupysweep.places.sizing import Capacity
from jupysweep.places.slurm import commands as slurm
from jupysweep.record.facts import JobChange
from jupysweep.trial.node.slots import NodeSlots
from jupysweep.trial.protocol import ToDriver, ToRunner


class DirectExecutor:
    """A thread for each slot of this node; under srun, also the slots of the step's other nodes."""

    def __init__(self, fit: Capacity, sizing: int, step: srun.Leader | None) -> None:
        self._fit, self._sizing, self._step = fit, sizing, step
        self._node_slots = NodeSlots(self._hear, fit.locks(), shares_job=fit.shares_job)
        self._host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._job = slurm.own_job() or f"agent {os.getpid()} on {self._host}"
        self._wanted, self._closed = threading.Event(), threading.Event()
        self.ends_at: float | None = None

    def start(self, post: Post) -> None:
        self._post = post
        gpus, cpus = (count * self._fit.resources.nodes for count in self._fit.held)
        self._note(state="running", hosts=self._host, started=time.time(), gpus=gpus, cpus=cpus)
        if self._step:
            self._step.start(post, self._job, self._sizing)
        if slurm.own_job():
            threading.Thread(target=self._follow_deadline, daemon=True).start()
        for index in range(self._fit.slots):
            threading.Thread(target=self._serve, args=(index,), daemon=True).start()

    def want(self, demand: Demand) -> None:
        is_wanted = demand.startable > 0 and not demand.closed and demand.sizing == self._sizing
        if is_wanted:
            self._wanted.set()
        else:
            self._wanted.clear()

    def send(self, slot: str, message: ToRunner) -> None:
        if not (self._step and self._step.send(slot, message)):
            self._node_slots.deliver(slot, message)

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        self._node_slots.close(driver_is_gone=True)
        if self._step:
            self._step.close()
        self._note(state="ended", ended=time.time())

    def _serve(self, index: int) -> None:
        try:
            for turn in itertools.takewhile(lambda _: not self._closed.is_set(), itertools.count()):
                if not self._node_slots.serve(f"{index}-{turn}"):
                    self._wanted.wait()
        except Exception as error:
            self._post(failure(error))

    def _hear(self, slot: str, messages: list[ToDriver]) -> None:
        for message in messages:
            if message["op"] == "ready":
                address = self._step.address if self._step else "127.0.0.1"
                where = self._job, "0", self._host, address
                self._post(SlotOffered(Slot(slot, *where, message["devices"], self._sizing)))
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
