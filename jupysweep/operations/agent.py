"""An agent: the driver loop with the runner called directly, and no Dask."""

import dataclasses
import math
import os
import signal
import time
from collections.abc import Sequence

from jupysweep.driver import launch
from jupysweep.driver.executors import srun
from jupysweep.driver.executors.direct import DirectExecutor
from jupysweep.driver.loop import Driver
from jupysweep.driver.machine.events import Stop
from jupysweep.driver.machine.machine import RESIZED
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.errors import BadInput
from jupysweep.operations.edits import check_before_start
from jupysweep.places.sizing import fit
from jupysweep.places.slurm import commands as slurm
from jupysweep.record import presence
from jupysweep.record.entries import Departure
from jupysweep.record.state.sweep import State
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition


def run_agent(
    store: Store,
    scope: AgentScope,
    slots: int | None,
    gpu_ids: Sequence[str] | None,
    requeue: bool,
    fill: bool,
) -> tuple[Departure, int]:
    """Work on a sweep until nothing is left for this agent. Returns why it left, and how many trials it ran."""
    resources = store.state.definition.resources
    if scope.shard[1] > 1:
        _check_shardable(store.state.definition)
    step = None
    if layout := srun.layout(os.environ, resources):
        fitted = srun.node_fit(resources, gpu_ids)
        if not layout.leads:
            srun.follow(store.folder, layout, fitted)
            return {"why": "followed"}, 0
        step = srun.Leader(store.folder, layout)
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        run = store.state.run
        if run.arrays.get(array, run.sizing) != run.sizing:
            return {"why": RESIZED}, 0
        scope = _timed_from_first_task(store.state, scope, array)
    check_before_start(store)
    ran = 0
    while True:
        definition, sizing = store.state.definition, store.state.run.sizing
        if not step:
            wants_gpu = definition.wants_gpu and not fill
            fitted = fit(definition.resources, slots, gpu_ids, wants_gpu=wants_gpu, owns_job=fill)
            fitted = dataclasses.replace(fitted, slots=min(fitted.slots, scope.count or fitted.slots))
        name = _join(store)
        executor = DirectExecutor(fitted, sizing, step)
        driver = Driver(store, name, executor, scope.less(ran))
        _stop_on_signals(driver)
        departure = driver.run()
        ran += driver.launched
        if step or ran == scope.count or not _may_join_again(departure):
            break
        store = Store(store.folder)
    if requeue:
        _requeue_if_out_of_time(departure, executor.ends_at)
    return departure, ran


def _check_shardable(definition: Definition) -> None:
    sampler = definition.sampler["name"]
    if sampler != "grid" and (sampler not in ("random", "qmc") or definition.seed is None):
        raise BadInput(
            "--shard splits a grid, or a random or qmc search with a --seed; this sweep is neither."
        )


def _timed_from_first_task(state: State, scope: AgentScope, array: str) -> AgentScope:
    """The scope of an array's task, whose `timeout` a requeue does not restart."""
    joined = [each.join["time"] for each in state.drivers.values() if each.array == array]
    return dataclasses.replace(scope, late_s=time.time() - joined[0]) if joined else scope


def _join(store: Store) -> str:
    # The tasks of an array share one start: after five failures, a later task must not begin anew.
    is_task = "SLURM_ARRAY_TASK_ID" in os.environ
    starts = not is_task and not presence.live_drivers(store.folder, store.refresh())
    entry = presence.joining(os.getpid(), "agent") | {"starts": starts, "slurm_job": slurm.own_job()}
    name = launch.join(store, entry)
    assert name is not None
    return name


def _stop_on_signals(driver: Driver) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: driver.post(Stop({"why": "a signal"})))


def _may_join_again(departure: Departure) -> bool:
    """Whether the agent was frozen and taken for dead, or can follow a change of resources. A job cannot."""
    why = departure.get("why")
    return why == "declared dead" or (why == RESIZED and not slurm.own_job())


def _requeue_if_out_of_time(departure: Departure, ends_at: float | None) -> None:
    is_out_of_time = departure.get("why") == "out of time" or time.monotonic() > (ends_at or math.inf)
    if is_out_of_time and not departure.get("outcome") and (job := slurm.own_job()):
        slurm.requeue(job)
