"""Frames in order over a Dask comm, without the delay of Dask's own batched streams."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from distributed.comm import Comm, connect

from jupysweep.spec.values import Json

HANDLER = "jupysweep"


class Pipe:
    """A two-way stream of frames, for use only on its event loop. Iterating yields frames until the comm closes."""

    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._unsent: list[Json] = []
        self._writer: asyncio.Task[None] | None = None

    @classmethod
    async def to_relay(cls, address: str, connection_args: Json, **greeting: Any) -> "Pipe":
        comm = await connect(address, **connection_args)
        await comm.write({"op": HANDLER, "reply": False, **greeting})
        return cls(comm)

    def send(self, frame: Json) -> None:
        self._unsent.append(frame)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def close(self) -> None:
        if self._writer:
            await asyncio.wait([self._writer], timeout=2)
        self.abort()

    def abort(self) -> None:
        self._comm.abort()

    async def __aiter__(self) -> AsyncIterator[Json]:
        with contextlib.suppress(OSError):
            while True:
                for frame in await self._comm.read():
                    yield frame

    async def _write(self) -> None:
        with contextlib.suppress(OSError):  # The reader sees that the comm has closed.
            while self._unsent:
                frames, self._unsent = self._unsent, []
                await self._comm.write(frames)
