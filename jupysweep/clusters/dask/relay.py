"""On the scheduler: carry frames between drivers and their workers' links, and hand out GPUs.

Workers can always reach their scheduler, and often nothing else. GPUs are counted here because it is the one
place that sees every sweep on a cluster, and every worker that shares a host.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any

from jupysweep.clusters.dask.pipe import HANDLER, Pipe
from jupysweep.spec.values import Json
from jupysweep.trial.node.devices import Devices


def install(dask_scheduler: Any) -> None:
    dask_scheduler.handlers.setdefault(HANDLER, _Relay().serve)


@dataclass(eq=False)
class _Link:
    number: int
    pipe: Pipe
    driver: Pipe
    hello: Json
    held: dict[str, list[str]] = field(default_factory=dict)


class _Relay:
    def __init__(self) -> None:
        self._drivers: dict[str, Pipe] = {}
        self._links: dict[int, _Link] = {}
        self._numbers = itertools.count()
        self._devices = Devices()
        self._waiting: list[tuple[_Link, str]] = []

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
                if frame["op"] == "ready":
                    self._waiting.append((link, frame["slot"]))
                else:
                    link.driver.send({**frame, "link": link.number})
                if frame["op"] == "exited":
                    self._give_back(link, frame["slot"])
                if frame["op"] in ("ready", "exited"):
                    self._hand_out()
        finally:
            del self._links[link.number]
            link.driver.send({"op": "bye", "link": link.number})
            for slot in [*link.held, *(slot for each, slot in self._waiting if each is link)]:
                self._give_back(link, slot)
            self._hand_out()

    def _give_back(self, link: _Link, slot: str) -> None:
        self._devices.give_back(link.hello["node"], link.held.pop(slot, []), link.hello["wants"])
        if (link, slot) in self._waiting:
            self._waiting.remove((link, slot))

    def _hand_out(self) -> None:
        waiting, self._waiting = self._waiting, []
        for link, slot in waiting:
            devices = self._devices.take(link.hello["node"], link.hello["gpus"], link.hello["wants"])
            if devices is None:
                self._waiting.append((link, slot))
            else:
                link.held[slot] = devices
                link.driver.send({"op": "ready", "link": link.number, "slot": slot, "devices": devices})
