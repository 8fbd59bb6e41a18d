"""The local pool: a scheduler and one worker inside the driver's process, with no port for others to reach."""

import socket
import time
from typing import Any

from jupysweep.places.dask import servers
from jupysweep.places.dask.uplink import Uplink
from jupysweep.places.pool import Pool
from jupysweep.places.sizing import fit
from jupysweep.spec.places import Local
from jupysweep.spec.places.base import read_gpu_ids


class LocalPool(Pool):
    def __init__(self, place: Local, *args: Any) -> None:
        super().__init__(*args)
        ids = read_gpu_ids(place.gpu_ids)
        self._fit = fit(self.resources, place.slots, ids, wants_gpu=self.definition.wants_gpu)
        self._link: Uplink | None = None

    async def open(self) -> tuple[str, Any]:
        self._scheduler = await servers.QuietScheduler(**servers.scheduler_options())
        return self._scheduler.address, None

    async def run(self) -> None:
        self._link = await servers.start_worker(
            self._scheduler.address,
            self.driver,
            self._fit,
            job="local",
            address="127.0.0.1",
        )
        self.note_job(f"local{self.suffix}", **self.running(socket.gethostname(), self._fit.held))

    async def close(self) -> None:
        if self._link:
            await self._link.close(driver_is_gone=True)
            self.note_job(f"local{self.suffix}", state="ended", ended=time.time())
