"""An agent: the driver loop with the runner called directly, and no Dask."""

import contextlib
import itertools
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence

from jupysweep.clusters.pool import Demand
from jupysweep.clusters.sizing import local_slots
from jupysweep.clusters.slurm import commands as slurm
from jupysweep.driver import launch
from jupysweep.driver.executors import srun
from jupysweep.driver.executors.base import Post
from jupysweep.driver.loop import Driver
from jupysweep.driver.starter import AgentScope
from jupysweep.errors import BadInput
from jupysweep.record import presence
from jupysweep.record.defining import notice_edits
from jupysweep.record.store import Store
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json
from jupysweep.trial.node.devices import Devices
from jupysweep.trial.node.slots import NodeSlots


class DirectExecutor:
    """A thread for each slot of this node; under srun, also the slots of the step's other nodes."""

    def __init__(self, resources: Resources, slots: int, gpus: list[str], step: srun.Leader | None) -> None:
        self._resources, self._slots, self._step = resources, slots, step
        self._node_slots = NodeSlots(self._hear)
        self._host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._job = slurm_job() or f"agent {os.getpid()} on {self._host}"
        devices = Devices()
        self._devices = [devices.take("", gpus, resources.gpus) or [] for _ in range(slots)]
        self._retired = threading.Event()
        self.ends_at: float | None = None

    def start(self, post: Post) -> None:
        self._post = post
        nodes = self._resources.nodes
        size = {
            "gpus": self._resources.gpus_for(self._slots) * nodes,
            "cpus": self._slots * self._resources.cores * nodes,
        }
        self._note(state="running", hosts=self._host, started=time.time(), **size)
        if self._step:
            self._step.start(post, self._job)
        if slurm_job():
            threading.Thread(target=self._ask_deadline, daemon=True).start()
        for index in range(self._slots):
            threading.Thread(target=self._serve, args=(index,), daemon=True).start()

    def want(self, demand: Demand) -> None:
        if demand.closed:
            self._retired.set()

    def send(self, slot: str, message: Json) -> None:
        if message["op"] == "end" and message.get("dismissed"):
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

    def _hear(self, slot: str, messages: list[Json]) -> None:
        if messages[0]["op"] != "ready":
            self._post({"op": "said", "slot": slot, "messages": messages})
            return
        where = {"job": self._job, "node": "0", "host": self._host}
        address = self._step.address if self._step else "127.0.0.1"
        self._post(
            {
                "op": "ready",
                "slot": slot,
                **where,
                "address": address,
                "devices": self._devices[int(slot.partition("-")[0])],
            }
        )

    def _ask_deadline(self) -> None:
        with contextlib.suppress(slurm.SlurmError):
            job = slurm.queue().get(self._job)
            if job and job.left_s is not None:
                self.ends_at = time.monotonic() + job.left_s
                self._post({"op": "deadline", "job": self._job, "at": self.ends_at})

    def _note(self, **fields: object) -> None:
        self._post({"op": "job", "id": self._job, "time": time.time(), **fields})


def slurm_job() -> str | None:
    """The Slurm job that this process runs in, as squeue names it."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def run_agent(
    store: Store, scope: AgentScope, slots: int | None, gpu_ids: Sequence[str] | None, requeue: bool
) -> Json:
    """Work on a sweep until nothing is left for this agent. Returns how it left, with how many trials it `ran`."""
    definition = store.state.definition
    resources = definition.resources
    if scope.shard[1] > 1:
        sampler = definition.sampler["name"]
        if sampler != "grid" and (sampler not in ("random", "qmc") or definition.seed is None):
            raise BadInput(
                "--shard splits a grid, or a random or qmc search with a --seed; this sweep is neither."
            )
    layout = srun.layout(os.environ, resources)
    step = None
    if layout:
        gpus = srun.node_gpus(resources, gpu_ids)
        if not layout.leads:
            srun.follow(store.folder, layout, resources, gpus)
            return {"why": "followed", "ran": 0}
        slots, step = 1, srun.Leader(store.folder, layout)
    else:
        slots, gpus = local_slots(resources, slots or srun.allocated_slots(os.environ, resources), gpu_ids)
    slots = min(slots, scope.count or slots)
    notice_edits(store)
    ran = 0
    while True:
        # The tasks of an array share one start: after five failures, a later task must not begin anew.
        starts = "SLURM_ARRAY_TASK_ID" not in os.environ and not presence.live_drivers(
            store.folder, store.refresh()
        )
        name = launch.join(store, os.getpid(), "agent", starts=starts, slurm_job=slurm_job())
        assert name is not None
        executor = DirectExecutor(resources, slots, gpus, step)
        driver = Driver(store, name, executor, scope.less(ran))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_, post=driver.post: post({"op": "stop", "why": "a signal"}))
        outcome = driver.run()
        ran += driver.starter.launched
        # One that was frozen, and given up for dead, goes on under a new name.
        if outcome.get("why") != "buried" or step or ran == scope.count:
            break
        store = Store(store.folder)
    out_of_time = outcome.get("why") == "out of time" or time.monotonic() > (
        executor.ends_at or time.monotonic()
    )
    if requeue and out_of_time and not outcome.get("outcome") and (job := slurm_job()):
        slurm.requeue(job)
    return outcome | {"ran": ran}
