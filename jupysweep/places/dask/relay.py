"""On the scheduler, which workers can always reach: carry frames between drivers and their workers' links."""

import itertools
from dataclasses import dataclass
from typing import Any

from jupysweep.places.dask.pipe import HANDLER, Pipe
from jupysweep.spec.values import Json


def install(dask_scheduler: Any) -> None:
    dask_scheduler.handlers.setdefault(HANDLER, _Relay().serve)


@dataclass(eq=False)
class _Link:
    number: int
    pipe: Pipe
    driver: Pipe
    hello: Json


class _Relay:
    def __init__(self) -> None:
        self._drivers: dict[str, Pipe] = {}
        self._links: dict[int, _Link] = {}
        self._numbers = itertools.count()

    async def serve(self, comm: Any, driver: str, hello: Json | None = None) -> None:
        pipe = Pipe(comm)
        try:
            if hello is None:
                await self._serve_driver(driver, pipe)
            elif driver in self._drivers:
                await self._serve_link(_Link(next(self._numbers), pipe, self._drivers[driver], hello))
        finally:
            pipe.abort()

    async def _serve_driver(self, name: str, pipe: Pipe) -> None:
        self._drivers[name] = pipe
        pipe.send({"op": "welcome"})
        try:
            async for frame in pipe:
                if link := self._links.get(frame["link"]):
                    if frame["op"] == "cut":
                        link.pipe.abort()
                    else:
                        link.pipe.send(frame)
        finally:
            del self._drivers[name]
            for link in self._links.values():
                if link.driver is pipe:
                    link.pipe.abort()

    async def _serve_link(self, link: _Link) -> None:
        self._links[link.number] = link
        link.driver.send({"op": "hello", "link": link.number, "hello": link.hello})
        try:
            async for frame in link.pipe:
                link.driver.send({**frame, "link": link.number})
        finally:
            del self._links[link.number]
            link.driver.send({"op": "bye", "link": link.number})
