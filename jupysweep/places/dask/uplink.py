"""On a Dask worker: the task that each trial is, and the link over which its messages travel."""

from __future__ import annotations

import asyncio
import os
import pickle
import socket
import time
from collections.abc import Callable
from typing import Any

import distributed

from jupysweep.places.dask.pipe import Pipe
from jupysweep.places.software import versions
from jupysweep.spec.resources import Size
from jupysweep.trial.node.devices import visible_gpus
from jupysweep.trial.node.gpu_locks import GpuLocks
from jupysweep.trial.node.slots import NodeSlots
from jupysweep.trial.protocol import ToDriver

Send = Callable[[str, list[ToDriver]], None]


def trial(slot: str, driver: str, size: str) -> None:
    """A trial's Dask task. It learns its parameters once it has a thread and its devices."""
    worker = distributed.get_worker()

    def on_users_worker() -> Uplink:
        gpus = Size.from_key(size).resources.gpus
        ids = gpus_of(worker) if gpus else []
        return Uplink(
            worker, lambda send: NodeSlots(send, GpuLocks(ids, gpus)), size=size, gpus=ids, wants=gpus
        )

    async def connected() -> Uplink:
        return await open_uplink(worker, driver, size, on_users_worker)

    opening = worker.extensions.get("jupysweep", {}).get((driver, size))
    if opening is None or not opening.done():
        opening = asyncio.run_coroutine_threadsafe(connected(), worker.loop.asyncio_loop)  # type: ignore[attr-defined]
    link = opening.result()
    if link.fits:
        link.node_slots.serve(slot)


def open_uplink(worker: Any, driver: str, size: str, make: Callable[[], Uplink]) -> asyncio.Task[Uplink]:
    """Open or reuse a worker's one link to a driver, for trials of one size."""
    links: dict[tuple[str, str], asyncio.Task[Uplink]] = worker.extensions.setdefault("jupysweep", {})
    if (driver, size) not in links:
        link = make()
        links[driver, size] = asyncio.create_task(link.open(driver))
        link.closed.add_done_callback(lambda _: links.pop((driver, size), None))
    return links[driver, size]


def gpus_of(dask_worker: Any) -> list[str]:
    """A worker's GPUs. One that declares some is believed, even where none can be seen."""
    declared = next((n for name, n in dask_worker.state.total_resources.items() if name.upper() == "GPU"), 0)
    return visible_gpus() or [str(index) for index in range(int(declared))]


class Uplink:
    """A worker's link to a driver. `known` goes into its hello.

    Attributes:
        add_size: Called when the driver asks the node for slots of another size.
    """

    def __init__(self, worker: Any, make_slots: Callable[[Send], NodeSlots], /, **known: Any) -> None:
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self.node_slots = make_slots(self._send)
        self.add_size: Callable[[str], object] = lambda _: None
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.heard_at = time.monotonic()
        host = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        self._hello = {
            "worker": worker.address,
            "host": host,
            "node": f"{host}/{os.environ.get('SLURM_JOB_ID', '')}",
            "address": worker.ip,
            "versions": versions(),
            **known,
        }
        self.fits = len(known["gpus"]) >= known["wants"]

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

    def refuse(self, size: str, error: str) -> None:
        self._pipe.send({"op": "unfit", "size": size, "error": error})

    async def _read(self) -> None:
        try:
            async for frame in self._pipe:
                self.heard_at = time.monotonic()
                if frame["op"] == "ping":
                    self._pipe.send({"op": "pong"})
                elif frame["op"] == "add_size":
                    self.add_size(frame["size"])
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
