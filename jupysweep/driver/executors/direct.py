"""An agent's executor: the runner is called directly, with no Dask."""

import contextlib
import itertools
import os
import socket
import threading
import time
from typing import Unpack

from jupysweep.clusters.events import Demand, JobDeadline, Noted
from jupysweep.clusters.slurm import commands as slurm
from jupysweep.driver.events import Heard, Post, Slot, SlotOffered
from jupysweep.driver.executors import srun
from jupysweep.record.facts import JobChange
from jupysweep.spec.resources import Resources
from jupysweep.trial.node.devices import Devices
from jupysweep.trial.node.slots import NodeSlots
from jupysweep.trial.protocol import ToDriver, ToRunner


class DirectExecutor:
    """A thread for each slot of this node; under srun, also the slots of the step's other nodes."""

    def __init__(self, resources: Resources, slots: int, gpus: list[str], step: srun.Leader | None) -> None:
        self._resources, self._slots, self._step = resources, slots, step
        self._node_slots = NodeSlots(self._hear)
        self._host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._job = slurm.own_job() or f"agent {os.getpid()} on {self._host}"
        devices = Devices()
        self._devices = [devices.take("", gpus, resources.gpus) or [] for _ in range(slots)]
        self._retired = threading.Event()
        self.ends_at: float | None = None

    def start(self, post: Post) -> None:
        self._post = post
        nodes = self._resources.nodes
        gpus, cpus = (
            self._resources.gpus_for(self._slots) * nodes,
            self._slots * self._resources.cores * nodes,
        )
        self._note(state="running", hosts=self._host, started=time.time(), gpus=gpus, cpus=cpus)
        if self._step:
            self._step.start(post, self._job)
        if slurm.own_job():
            threading.Thread(target=self._ask_deadline, daemon=True).start()
        for index in range(self._slots):
            threading.Thread(target=self._serve, args=(index,), daemon=True).start()

    def want(self, demand: Demand) -> None:
        if demand.closed:
            self._retired.set()

    def send(self, slot: str, message: ToRunner) -> None:
        if message["op"] == "dismiss":
            self._retired.set()
        if not (self._step and self._step.send(slot, message)):
            self._node_slots.deliver(slot, message)

    def close(self) -> None:
        self._retired.set()
        self._node_slots.close(driver_is_gone=True)
        if self._step:
            self._step.close()
        self._note(state="ended", ended=time.time())

    def _serve(self, index: int) -> None:
        for turn in itertools.count():
            if self._retired.is_set():
                return
            self._node_slots.serve(f"{index}-{turn}")

    def _hear(self, slot: str, messages: list[ToDriver]) -> None:
        if messages[0]["op"] == "ready":
            address = self._step.address if self._step else "127.0.0.1"
            devices = self._devices[int(slot.partition("-")[0])]
            self._post(SlotOffered(Slot(slot, self._job, "0", self._host, address, devices)))
            return
        for message in messages:
            self._post(Heard(slot, message))

    def _ask_deadline(self) -> None:
        with contextlib.suppress(slurm.SlurmError):
            job = slurm.queue().get(self._job)
            if job and job.left_s is not None:
                self.ends_at = time.monotonic() + job.left_s
                self._post(JobDeadline(self._job, self.ends_at))

    def _note(self, **change: Unpack[JobChange]) -> None:
        self._post(Noted({"op": "job", "id": self._job, "time": time.time(), **change}))
