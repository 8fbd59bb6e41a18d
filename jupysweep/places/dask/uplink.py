"""On a Dask worker: the task that each trial is, and the link over which its messages travel."""

from __future__ import annotations

import asyncio
import os
import pickle
import socket
import time
from typing import Any

import distributed

from jupysweep.places.dask.pipe import Pipe
from jupysweep.places.software import versions
from jupysweep.spec.values import Json
from jupysweep.trial.node.devices import visible_gpus
from jupysweep.trial.node.gpu_locks import GpuLocks
from jupysweep.trial.node.remote_node import Remote
from jupysweep.trial.node.slots import NodeSlots
from jupysweep.trial.protocol import ToDriver


def trial(slot: str, driver: str, gpus: float) -> None:
    """A trial's Dask task. It learns its parameters once it has a thread and its devices."""
    worker = distributed.get_worker()

    async def connected() -> Uplink:
        return await open_uplink(worker, driver, gpus)

    opening = worker.extensions.get("jupysweep", {}).get(driver)
    if opening is None or not opening.done():
        opening = asyncio.run_coroutine_threadsafe(connected(), worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    link = opening.result()
    if link.fits:
        link.node_slots.serve(slot)


def open_uplink(worker: Any, driver: str, gpus: float, /, **known: Any) -> asyncio.Task[Uplink]:
    """Open or reuse a worker's one link to a driver. `known` overrides what the link would find out about its node."""
    links: dict[str, asyncio.Task[Uplink]] = worker.extensions.setdefault("jupysweep", {})
    if driver not in links:
        link = Uplink(worker, gpus, known)
        links[driver] = asyncio.create_task(link.open(driver))
        link.closed.add_done_callback(lambda _: links.pop(driver, None))
    return links[driver]


def gpus_of(dask_worker: Any) -> list[str]:
    """A worker's GPUs. One that declares some is believed, even where none can be seen."""
    declared = next((n for name, n in dask_worker.state.total_resources.items() if name.upper() == "GPU"), 0)
    return visible_gpus() or [str(index) for index in range(int(declared))]


class Uplink:
    def __init__(self, worker: Any, gpus: float, known: Json) -> None:
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        ids = []
        if "gpus" in known:
            ids = known["gpus"]
        elif gpus:
            ids = gpus_of(worker)
        remote = Remote(**known.pop("remote")) if "remote" in known else None
        shares_job = known.pop("shares_job", False)
        self.node_slots = NodeSlots(self._send, GpuLocks(ids, gpus), remote, shares_job)
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.heard_at = time.monotonic()
        host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._hello = {
            "worker": worker.address,
            "host": host,
            "node": f"{host}/{os.environ.get('SLURM_JOB_ID', '')}",
            "address": worker.ip,
            "gpus": ids,
            "wants": gpus,
            "versions": versions(),
            **known,
        }
        self.fits = len(self._hello["gpus"]) >= gpus

    async def open(self, driver: str) -> Uplink:
        worker = self._worker
        self._pipe = await Pipe.to_relay(
            worker.scheduler.address, worker.connection_args, driver=driver, hello=self._hello
        )
        self._reader = asyncio.create_task(self._read())
        return self

    async def close(self, driver_is_gone: bool) -> None:
        """End this node's attempts, tell the driver how they ended, and hang up."""
        if not driver_is_gone:
            self._pipe.send({"op": "leaving"})
        await asyncio.to_thread(self.node_slots.close, driver_is_gone)
        await self._pipe.close()

    async def _read(self) -> None:
        try:
            async for frame in self._pipe:
                self.heard_at = time.monotonic()
                if frame["op"] == "ping":
                    self._pipe.send({"op": "pong"})
                else:
                    self.node_slots.deliver(frame["slot"], pickle.loads(frame["body"]))
        finally:
            await self.close(driver_is_gone=True)
            self.closed.set_result(None)

    def _send(self, slot: str, messages: list[ToDriver]) -> None:
        op = messages[-1]["op"]
        frame = {
            "op": op if op in ("ready", "waiting", "exited") else "said",
            "slot": slot,
            "body": pickle.dumps(messages),
        }
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._pipe.send, frame)
