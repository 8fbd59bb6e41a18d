"""The Dask workers that jupysweep runs on one node: one for each size of trial, in one process."""

import asyncio
import contextlib
import functools
from typing import Any

from distributed import Security

from jupysweep.errors import explain
from jupysweep.places.dask import servers
from jupysweep.places.dask.uplink import Uplink, open_uplink
from jupysweep.places.sizing import Capacity, fit
from jupysweep.spec.resources import Size
from jupysweep.spec.values import Json
from jupysweep.trial.node.remote_node import Remote
from jupysweep.trial.node.room import Room


class NodeWorkers:
    """The workers of one driver on this node. They share its room, and its copy of the project.

    Args:
        limits: The arguments of `sizing.fit` that hold for every size.
        known: What each worker tells the driver of the node.
    """

    first: Uplink  # The driver asks for other sizes on this link.

    def __init__(self, driver: str, size: Size, limits: Json, known: Json) -> None:
        self._driver, self._size, self._limits, self._known = driver, size, limits, dict(known)
        self.capacity = self._fit(size)
        self._room = Room()
        self._remote = Remote(**self._known.pop("remote")) if "remote" in known else None
        self._links: list[Uplink] = []
        self._adding: set[asyncio.Task[None]] = set()

    def _fit(self, size: Size, **more: Any) -> Capacity:
        wants_gpu = size.wants_gpu and not self._limits.get(
            "owns_job"
        )  # A job has only what it has asked for.
        return fit(size.resources, **self._limits, wants_gpu=wants_gpu, **more)

    async def start(
        self,
        scheduler: str,
        address: str,
        security: Security | None = None,
        local_directory: str | None = None,
    ) -> None:
        """Start the first worker. `address` is the node's own, unless that is known better."""
        self._known.setdefault("address", address)
        self._start_worker = functools.partial(
            servers.start_worker, scheduler, security=security, local_directory=local_directory
        )
        self.first = await self._link(self._size, self.capacity, is_extra=False)

    async def _link(self, size: Size, capacity: Capacity, is_extra: bool) -> Uplink:
        worker = await self._start_worker(capacity)
        hello = self._known | {"size": size.key, "is_extra": is_extra, "worker": worker.contact_address}
        hello |= {"gpus": capacity.gpus, "wants": capacity.resources.gpus, "slots": capacity.slots}
        make_slots = functools.partial(capacity.node_slots, room=self._room, remote=self._remote)
        link = Uplink(worker, make_slots, held=capacity.held, **hello)
        link.add_size = lambda key: self._adding.add(asyncio.create_task(self._add(key)))
        self._links.append(await open_uplink(worker, self._driver, size.key, lambda: link))
        return link

    async def _add(self, key: str) -> None:
        size = Size.from_key(key)
        try:
            await self._link(
                size, await asyncio.to_thread(self._fit, size, checks_memory=True), is_extra=True
            )
        except Exception as error:
            self.first.refuse(key, explain(error))

    async def close(self, driver_is_gone: bool) -> None:
        for task in self._adding:
            task.cancel()
        await asyncio.gather(*(link.close(driver_is_gone) for link in self._links))
        if self._remote:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._remote.close)
