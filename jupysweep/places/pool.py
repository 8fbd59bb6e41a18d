"""What every live place does for the Dask executor."""

import time
from collections.abc import Sequence
from typing import Any, Unpack

from jupysweep.places.events import Demand, JobClosed, Noted, Tell
from jupysweep.places.software import versions
from jupysweep.record.facts import JobChange
from jupysweep.record.folder import Folder
from jupysweep.spec.definition import Definition
from jupysweep.spec.resources import Size
from jupysweep.spec.values import Json
from jupysweep.trial.protocol import LossCause


class Pool:
    """A cluster and its jobs. Every method runs on the executor's event loop."""

    owned = True  # Whether its workers are jupysweep's own, so that the driver says where each trial goes.
    silence_s = 60.0  # A worker of ours that is this quiet has lost its host or its network.

    def __init__(self, folder: Folder, driver: str, definition: Definition, post: Tell) -> None:
        self.folder, self.driver, self.definition, self.post = folder, driver, definition, post
        self.size = definition.size  # That of its first workers.
        self.demand = Demand()
        self._held: dict[str, Sequence[int]] = {}  # By each job on a node that sizes share.

    @staticmethod
    def reach(place: Any) -> tuple[int, int]:
        """The arguments of the driver's `Reach`."""
        return 0, 0

    @property
    def shared_nodes(self) -> int:
        """How many nodes it may have, if each serves all the sizes that it can hold; else 0."""
        return 0

    async def open(self) -> tuple[str, Any]:
        """Start the scheduler. Returns its address, and the security to connect with."""
        raise NotImplementedError

    async def run(self) -> None:
        """Bring up workers, and keep them matched to the demand, until cancelled."""

    def want(self, demand: Demand) -> None:
        self.demand = demand

    def joined(self, hello: Json) -> bool:
        """A worker has linked up. Returns whether to use it."""
        return True

    def added(self, hello: Json) -> None:
        """A node has linked up a worker for another size."""

    def is_suspended(self, hello: Json) -> bool:
        """A worker has gone quiet. Returns whether it is known to be only frozen."""
        return False

    def leaving(self, hello: Json) -> None:
        """A worker has been told to end."""
        self.post(JobClosed(hello["job"]))

    async def explain_loss(self, hello: Json) -> tuple[LossCause, str]:
        """Why a worker went away: a cause ("walltime", "preempted", "cancelled", "memory", "lost") and words."""
        return "lost", f"the worker on {hello['host']} went away"

    async def close(self) -> None:
        """Give everything back."""

    def worker_settings(
        self, size: Size, addresses: list[str], pem: str, silence_s: float, **fit: Any
    ) -> Json:
        """What `places.dask.worker` must be told. `fit` has arguments of `sizing.fit`."""
        where = {"driver": self.driver, "addresses": addresses, "pem": pem, "versions": versions()}
        return where | {"size": size.key, "fit": fit, "silence_s": silence_s}

    def running(self, hosts: str, held: Sequence[int], nodes: int = 1) -> JobChange:
        """The facts of a job that has just started, and holds these GPUs and cores on each node."""
        gpus, cpus = (count * nodes for count in held)
        return {"state": "running", "hosts": hosts, "started": time.time(), "gpus": gpus, "cpus": cpus}

    def hold(self, job: str, host: str, held: Sequence[int]) -> str:
        """Note that a shared node holds at least these GPUs and cores from now on. Returns the job that says so."""
        before = self._held.get(job)
        most = [max(pair) for pair in zip(before or held, held, strict=True)]
        if most == before:
            return job
        if before:
            self.note_job(job, state="ended", ended=time.time())
            job = f"{job.partition(' (size')[0]} (size {len(self._held) + 1})"
        self._held[job] = most
        self.note_job(job, **self.running(host, most))
        return job

    def note_job(self, job: str, **change: Unpack[JobChange]) -> None:
        self.post(Noted({"op": "job", "id": job, "time": time.time(), **change}))

    def problem(self, key: str, text: str = "") -> None:
        """Show the user a problem; with no text, withdraw it."""
        self.post(Noted({"op": "problem", "key": key, "text": text, "time": time.time()}))
