"""Trials as Dask futures with resource annotations.

A future is a slot: when it gets a thread and its devices it says so, and only then is a trial sampled for it.
So the sampler knows the latest results, and a task that Dask runs twice cannot run an attempt twice.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import pickle
import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Future, KilledWorker

from jupysweep.driver.executors.base import failure
from jupysweep.driver.executors.silence import PING_S, Silence
from jupysweep.driver.machine.events import (
    Heard,
    Post,
    Slot,
    SlotLost,
    SlotOffered,
    SlotWaiting,
    SlotWithdrawn,
)
from jupysweep.errors import SweepError
from jupysweep.places.dask import relay, uplink
from jupysweep.places.dask.pipe import Pipe
from jupysweep.places.events import Demand
from jupysweep.places.pool import Pool
from jupysweep.places.software import versions
from jupysweep.places.user_cluster import annotation
from jupysweep.spec.values import Json
from jupysweep.trial.protocol import LossCause, ToDriver, ToRunner

BATCH = 16


@dataclass(eq=False)
class _Worker:
    number: int
    hello: Json
    usable: bool
    slots: set[str] = field(default_factory=set)  # Futures that are pinned to it, or have started on it.
    heard_at: float = field(default_factory=time.monotonic)
    loss: asyncio.Task[tuple[LossCause, str]] | None = None


@dataclass
class _Slot:
    future: Future[None]
    annotation: Json
    worker: _Worker | None = None  # Set once it has started.


class DaskExecutor:
    def __init__(self, make_pool: Callable[[Post], Pool]) -> None:
        self._make_pool = make_pool
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._workers: dict[int, _Worker] = {}
        self._slots: dict[str, _Slot] = {}
        self._finished: list[Future[None]] = []
        self._numbers = itertools.count()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._annotation: Json = {}
        self._fitting: list[str] | None = None  # On a user's cluster, where trials fit, if not everywhere.
        self._client: Client | None = None
        self._pipe: Pipe | None = None

    def start(self, post: Post) -> None:
        self._post, self._pool = post, self._make_pool(post)
        threading.Thread(target=self._run, name="jupysweep-dask", daemon=True).start()

    def want(self, demand: Demand) -> None:
        self._call(self._want, demand)

    def send(self, slot: str, message: ToRunner) -> None:
        self._call(self._send, slot, pickle.dumps(message))

    def close(self) -> None:
        self._call(self._closing.set)
        self._closed.result()

    def _call(self, function: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function, *args)

    # The rest runs on the event loop.

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                asyncio.set_event_loop(self._loop)
                runner.run(self._main())
        finally:
            if not self._closed.done():
                self._closed.set_result(None)

    async def _main(self) -> None:
        await asyncio.wait([self._spawn(self._open())])
        await self._closing.wait()
        for task in self._tasks:
            task.cancel()
        try:
            await self._pool.close()
            if self._pipe:
                await self._pipe.close()
            if self._client:
                await self._client.close(timeout=5)
        finally:
            if self._pool.owned:
                logging.disable()  # The process is ours too. Dask would log each task that ends with the loop.
            self._closed.set_result(None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self._post(failure(error))

        task = asyncio.create_task(guarded())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _open(self) -> None:
        address, security = await self._pool.open()
        self._client = client = await Client(
            address, security=security, asynchronous=True, set_as_default=False
        )
        try:
            await client.run_on_scheduler(relay.install)
        except ImportError as error:
            raise SweepError(
                f"The Dask scheduler cannot import jupysweep ({error}). Install it there."
            ) from None
        pipe = await Pipe.to_relay(address, client.connection_args, driver=self._pool.driver)
        await anext(aiter(pipe))
        self._pipe = pipe
        if self._pool.owned:
            needs = {"GPU": self._pool.resources.gpus, "CPU": self._pool.resources.cores}
            self._annotation = {name: amount for name, amount in needs.items() if amount}
            client.scheduler_comm.interval = 0
        else:
            await self._check_workers()
        for work in (self._read(pipe), self._watch_workers(pipe), self._pool.run()):
            self._spawn(work)
        self._top_up()

    def _want(self, demand: Demand) -> None:
        self._pool.want(demand)
        self._top_up()

    def _send(self, slot: str, body: bytes) -> None:
        if self._pipe and slot in self._slots and (worker := self._slots[slot].worker):
            self._pipe.send({"op": "tell", "link": worker.number, "slot": slot, "body": body})

    def _top_up(self, *only: _Worker) -> None:
        demand = self._pool.demand
        if self._pipe is None or self._closing.is_set():
            return
        if self._pool.owned:
            for worker in only or self._workers.values():
                is_wanted = demand.startable > 0 if worker.hello["wants"] else demand.trials
                if is_wanted and worker.usable and worker.hello["job"] not in demand.closed:
                    # The spares wait on the worker, so that a freed slot is offered without a round trip.
                    # They go in batches, since Dask's cost is mostly for each submission.
                    short = worker.hello["slots"] + min(worker.hello["slots"], 4) - len(worker.slots)
                    if short > 0:
                        count = short + min(BATCH, demand.trials // len(self._workers))
                        worker.slots.update(
                            self._submit(count, [worker.hello["worker"]], worker.hello["wants"])
                        )
            return
        # Enough wait for the user's adapt() to see the demand, and it doubles as they start.
        running = sum(demand.busy.values())
        wanted = min(demand.trials, 2 * running + 8) * self._pool.resources.nodes + len(demand.aside)
        if wanted > len(self._slots):
            self._submit(wanted - len(self._slots), self._fitting)
        unstarted = [name for name, slot in self._slots.items() if slot.worker is None]
        for name in unstarted[::-1][: max(0, len(self._slots) - wanted)]:
            self._forget(name).release()

    def _submit(self, count: int, workers: list[str] | None, gpus: float = 0) -> list[str]:
        assert self._client is not None
        names = [f"trial-{self._pool.driver}-{next(self._numbers)}" for _ in range(count)]
        same: Json = {"driver": self._pool.driver, "gpus": self._pool.resources.gpus}
        futures = self._client.map(
            uplink.trial,
            names,
            key=names,
            workers=workers,
            resources=self._annotation | ({"GPU": gpus} if gpus else {}) or None,
            pure=False,
            **same,
        )
        self._slots |= {
            name: _Slot(each, self._annotation) for name, each in zip(names, futures, strict=True)
        }
        return names

    def _forget(self, name: str) -> Future[None]:
        slot = self._slots.pop(name)
        if slot.worker:
            slot.worker.slots.discard(name)
        return slot.future

    async def _read(self, pipe: Pipe) -> None:
        async for frame in pipe:
            if frame["op"] == "hello":
                await self._welcome(frame["link"], frame["hello"])
            elif worker := self._workers.get(frame["link"]):
                worker.heard_at = time.monotonic()
                self._hear(pipe, worker, frame)
        raise SweepError("The connection to the Dask scheduler closed. Start the sweep again to go on.")

    async def _welcome(self, number: int, hello: Json) -> None:
        ours, theirs = versions(), hello["versions"]
        for name in ("Python", "jupysweep"):
            if ours[name] != theirs[name]:
                raise SweepError(
                    f"The worker on {hello['host']} has {name} {theirs[name]}, and the driver {ours[name]}. "
                    "Start the workers from the same environment."
                )
        usable = self._pool.joined(hello) and len(hello["gpus"]) >= hello["wants"]
        self._workers[number] = _Worker(number, {"job": "", **hello}, usable)
        if not self._pool.owned:
            await self._check_workers()
        self._top_up(self._workers[number])

    def _hear(self, pipe: Pipe, worker: _Worker, frame: Json) -> None:
        op, name = frame["op"], frame.get("slot", "")
        slot = self._slots.get(name)
        if op == "ready":
            if slot and slot.worker is None and slot.annotation == self._annotation and worker.usable:
                slot.worker = worker
                worker.slots.add(name)
                where = {key: worker.hello[key] for key in ("job", "node", "host", "address")}
                self._post(
                    SlotOffered(Slot(name, devices=pickle.loads(frame["body"])[0]["devices"], **where))
                )
            else:
                pipe.send(
                    {
                        "op": "tell",
                        "link": worker.number,
                        "slot": name,
                        "body": pickle.dumps({"op": "dismiss"}),
                    }
                )
        elif op in ("said", "exited") and slot and slot.worker is worker:
            messages: list[ToDriver] = pickle.loads(frame["body"])
            if messages[0]["op"] == "exited" and messages[0]["outcome"]["state"] == "evicted":
                self._lose(worker, [name])
                return
            for message in messages:
                self._post(Heard(name, message))
            if op == "exited":
                self._finished.append(self._forget(name))
                if self._pool.owned:
                    self._top_up(worker)
        elif op == "waiting" and self._pool.owned:
            self._post(SlotWaiting(worker.hello["host"], pickle.loads(frame["body"])[0]["words"]))
        elif op == "leaving":
            worker.usable = False
            self._pool.leaving(worker.hello)
        elif op == "bye":
            del self._workers[worker.number]
            self._lose(worker, list(worker.slots))

    def _lose(self, worker: _Worker, names: list[str]) -> None:
        async def tell_cause(started: list[str], loss: asyncio.Task[tuple[LossCause, str]]) -> None:
            cause, words = await loss
            for name in started:
                self._post(SlotLost(name, cause, words))

        if self._pool.owned:
            worker.usable = False
        if worker.loss is None or not self._pool.owned:
            worker.loss = asyncio.create_task(self._pool.explain_loss(worker.hello))
        names = [name for name in names if name in self._slots]
        started = [name for name in names if self._slots[name].worker]
        for name in names:
            self._forget(name).release()
        for name in started:
            self._post(SlotWithdrawn(name))
        self._spawn(tell_cause(started, worker.loss))

    async def _watch_workers(self, pipe: Pipe) -> None:
        pinged_at = checked_at = time.monotonic()
        silence = Silence(self._pool.silence_s)
        while True:
            await asyncio.sleep(0.1)
            now = time.monotonic()
            self._finished = [future for future in self._finished if not future.done()]
            for name in [
                name for name, slot in self._slots.items() if not slot.worker and slot.future.done()
            ]:
                await self._drop_unstarted(name)
            if now > pinged_at + PING_S:
                cutoff = silence.cutoff(pinged_at, [each.heard_at for each in self._workers.values()])
                for worker in self._workers.values():
                    if pinged_at - worker.heard_at > 2 * PING_S and self._pool.is_suspended(worker.hello):
                        worker.heard_at = pinged_at
                    is_lost = self._pool.owned and worker.heard_at < cutoff
                    pipe.send({"op": "cut" if is_lost else "ping", "link": worker.number})
                pinged_at = now
            if not self._pool.owned and now > checked_at + 2:
                checked_at = now
                await self._check_workers()
            self._top_up()

    async def _drop_unstarted(self, name: str) -> None:
        """Forget a future that ended without having offered its slot."""
        if name not in self._slots:
            return
        future = self._forget(name)
        for worker in self._workers.values():
            worker.slots.discard(name)
        error = await future.exception() if future.status == "error" else None
        if error is not None and not isinstance(error, KilledWorker | OSError):
            raise SweepError(f"A Dask worker cannot run trials: {error!r}. Is jupysweep installed there?")

    async def _check_workers(self) -> None:
        """See what a user's workers declare, and which of them have too few GPUs."""
        assert self._client is not None and self._client.scheduler is not None
        resources = self._pool.resources
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        before = self._annotation, self._fitting
        if workers:
            self._annotation = annotation(resources, [dict(each["resources"]) for each in workers.values()])
        unfit = {w.hello["worker"]: len(w.hello["gpus"]) for w in self._workers.values() if not w.usable}
        self._fitting = sorted(workers.keys() - unfit.keys()) if workers.keys() & unfit.keys() else None
        if self._fitting == []:
            raise resources.too_many_gpus("the largest worker", max(unfit.values()))
        self._pool.problem("workers", "" if workers else "Waiting for the Dask cluster to have a worker.")
        if before != (self._annotation, self._fitting):
            for name in [name for name, slot in self._slots.items() if slot.worker is None]:
                self._forget(name).release()
