"""The local pool: a scheduler and its workers inside the driver's process, with no port for others to reach."""

import socket
import time
from typing import Any

from jupysweep.places.dask import servers
from jupysweep.places.dask.node import NodeWorkers
from jupysweep.places.pool import Pool
from jupysweep.spec.places import Local
from jupysweep.spec.places.base import read_gpu_ids
from jupysweep.spec.values import Json


class LocalPool(Pool):
    def __init__(self, place: Local, *args: Any) -> None:
        super().__init__(*args)
        limits = {"slots": place.slots, "gpu_ids": read_gpu_ids(place.gpu_ids)}
        self._node = NodeWorkers(self.driver, self.size, limits, {"job": "local"})
        self._job = ""

    @property
    def shared_nodes(self) -> int:
        return 1

    async def open(self) -> tuple[str, Any]:
        self._scheduler = await servers.QuietScheduler(**servers.scheduler_options())
        return self._scheduler.address, None

    async def run(self) -> None:
        await self._node.start(self._scheduler.address, "127.0.0.1")

    def joined(self, hello: Json) -> bool:
        self.added(hello)
        return True

    def added(self, hello: Json) -> None:
        self._job = self.hold(self._job or "local", socket.gethostname(), hello["held"])

    async def close(self) -> None:
        await self._node.close(driver_is_gone=True)
        if self._job:
            self.note_job(self._job, state="ended", ended=time.time())
