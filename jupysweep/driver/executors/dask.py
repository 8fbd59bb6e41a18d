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
from typing import Any, NamedTuple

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
from jupysweep.errors import SweepError, TooLarge
from jupysweep.places.dask import relay, uplink
from jupysweep.places.dask.pipe import Pipe
from jupysweep.places.events import Demand, SizeRefused
from jupysweep.places.pool import Pool
from jupysweep.places.software import versions
from jupysweep.places.user_cluster import annotation
from jupysweep.spec.resources import Size
from jupysweep.spec.values import Json
from jupysweep.trial.protocol import LossCause, ToDriver, ToRunner

BATCH = 16


@dataclass(eq=False)
class _Worker:
    number: int
    hello: Json
    usable: bool
    size: Size
    others: dict[Size, str | None] = field(
        default_factory=dict
    )  # Sizes that its node was asked for, and any refusal.
    slots: set[str] = field(default_factory=set)  # Futures that are pinned to it, or have started on it.
    heard_at: float = field(default_factory=time.monotonic)
    loss: asyncio.Task[tuple[LossCause, str]] | None = None


@dataclass
class _Slot:
    future: Future[None]
    size: Size
    worker: _Worker | None = None  # Set once it has started.


class _Target(NamedTuple):
    """The annotation for a size's futures, and the workers that may run them if not all may."""

    annotation: Json
    workers: list[str] | None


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
        self._declared: list[Json] = []  # The resources of each worker of a user's cluster.
        self._addresses: set[str] = set()
        self._targets: dict[Size, _Target] = {}  # For a user's cluster.
        self._refused: set[Size] = set()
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
        if self._pipe is None or self._closing.is_set():
            return
        if not self._pool.owned:
            for size in dict.fromkeys([*self._pool.demand.sizes, *self._targets]):
                self._top_up_users_cluster(size)
            return
        for worker in only or self._workers.values():
            self._top_up_worker(worker)
        if self._pool.shared_nodes and not only:
            for size in self._pool.demand.sizes:
                self._ask_nodes_for(self._pipe, size)

    def _top_up_worker(self, worker: _Worker) -> None:
        demand, size, hello = self._pool.demand, worker.size, worker.hello
        is_wanted = demand.wants_slot(size) if hello["wants"] or demand.is_mixed else demand.trials(size)
        # The spares wait on the worker, so that a freed slot is offered without a round trip.
        # They go in batches, since Dask's cost is mostly for each submission.
        short = hello["slots"] + min(hello["slots"], 4) - len(worker.slots)
        if is_wanted and short > 0 and worker.usable and hello["job"] not in demand.closed:
            count = short + (0 if demand.is_mixed else min(BATCH, demand.trials(size) // len(self._workers)))
            needs = {"GPU": hello["wants"], "CPU": size.resources.cores}
            target = _Target({name: amount for name, amount in needs.items() if amount}, [hello["worker"]])
            worker.slots.update(self._submit(count, size, target))

    def _ask_nodes_for(self, pipe: Pipe, size: Size) -> None:
        """Have each node start a worker for a size, and refuse the size once too many have said that they cannot."""
        firsts = [each for each in self._workers.values() if not each.hello["is_extra"] and each.size != size]
        for worker in (each for each in firsts if size not in each.others):
            worker.others[size] = None
            pipe.send({"op": "add_size", "link": worker.number, "size": size.key})
        errors = list(filter(None, (each.others[size] for each in firsts)))
        if firsts and self._pool.shared_nodes - len(errors) < size.resources.nodes:
            self._refuse(size, " ".join(errors[:3]) or "There are too few hosts.")

    def _top_up_users_cluster(self, size: Size) -> None:
        demand, own = self._pool.demand, [name for name, slot in self._slots.items() if slot.size == size]
        try:
            target = self._target_of(size)
        except TooLarge as error:
            self._refuse(size, str(error))
            target = _Target({}, [])
        # Enough wait for the user's adapt() to see the demand, and it doubles as they start.
        count = min(demand.trials(size), 2 * demand.running.get(size, 0) + 8)
        wanted = 0 if size in self._refused or not count else count * size.resources.nodes + len(demand.aside)
        unstarted = [name for name in own if self._slots[name].worker is None]
        has_moved = self._targets.get(size) != target
        surplus = unstarted if has_moved else unstarted[::-1][: max(0, len(own) - wanted)]
        for name in surplus:
            self._forget(name).release()
        self._targets[size] = target
        if (short := wanted - len(own) + len(surplus)) > 0:
            self._submit(short, size, target)

    def _target_of(self, size: Size) -> _Target:
        """Where a size's futures go on a user's cluster, from what its workers declare and have said of their GPUs."""
        asked = annotation(size.resources, self._declared)
        workers = (each for each in self._workers.values() if each.size == size and not each.usable)
        unfit = {each.hello["worker"]: len(each.hello["gpus"]) for each in workers}
        fitting = sorted(self._addresses - unfit.keys()) if self._addresses & unfit.keys() else None
        if fitting == []:
            raise size.resources.too_many_gpus("the largest worker", max(unfit.values()))
        return _Target(asked, fitting)

    def _refuse(self, size: Size, error: str) -> None:
        if size not in self._refused:
            self._refused.add(size)
            self._post(SizeRefused(size, error))

    def _submit(self, count: int, size: Size, target: _Target) -> list[str]:
        assert self._client is not None
        names = [f"trial-{self._pool.driver}-{next(self._numbers)}" for _ in range(count)]
        same: Json = {"driver": self._pool.driver, "size": size.key}
        futures = self._client.map(
            uplink.trial,
            names,
            key=names,
            workers=target.workers,
            resources=target.annotation or None,
            pure=False,
            **same,
        )
        self._slots |= {name: _Slot(each, size) for name, each in zip(names, futures, strict=True)}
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
        raise SweepError("The connection to the Dask scheduler closed. Start the sweep again to resume it.")

    async def _welcome(self, number: int, hello: Json) -> None:
        ours, theirs = versions(), hello["versions"]
        for name in ("Python", "jupysweep"):
            if ours[name] != theirs[name]:
                raise SweepError(
                    f"The worker on {hello['host']} has {name} {theirs[name]}, and the driver {ours[name]}. "
                    "Start the workers from the same environment."
                )
        if hello.get("is_extra"):
            self._pool.added(hello)
        usable = (hello.get("is_extra") or self._pool.joined(hello)) and len(hello["gpus"]) >= hello["wants"]
        self._workers[number] = _Worker(number, {"job": "", **hello}, usable, Size.from_key(hello["size"]))
        if not self._pool.owned:
            await self._check_workers()
        self._top_up()

    def _hear(self, pipe: Pipe, worker: _Worker, frame: Json) -> None:
        op, name = frame["op"], frame.get("slot", "")
        slot = self._slots.get(name)
        if op == "ready":
            if slot and slot.worker is None and worker.usable:
                slot.worker = worker
                worker.slots.add(name)
                where = {key: worker.hello[key] for key in ("job", "node", "host", "address")}
                self._post(
                    SlotOffered(
                        Slot(name, devices=pickle.loads(frame["body"])[0]["devices"], size=slot.size, **where)
                    )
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
        elif op == "unfit":
            worker.others[Size.from_key(frame["size"])] = frame["error"]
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
        """See what a user's workers declare."""
        assert self._client is not None and self._client.scheduler is not None
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        self._addresses = set(workers)
        self._declared = [dict(each["resources"]) for each in workers.values()] or self._declared
        self._pool.problem("workers", "" if workers else "Waiting for the Dask cluster to have a worker.")
