"""An agent: the driver loop with the runner called directly, and no Dask."""

import dataclasses
import math
import os
import signal
import sys
import time
from collections.abc import Sequence

from jupysweep.driver import launch
from jupysweep.driver.executors import srun
from jupysweep.driver.executors.direct import DirectExecutor
from jupysweep.driver.loop import Driver
from jupysweep.driver.machine.events import Stop
from jupysweep.driver.machine.machine import RESIZED
from jupysweep.driver.machine.starting import AgentScope
from jupysweep.errors import BadInput, TooLarge
from jupysweep.operations.edits import check_before_start
from jupysweep.places.sizing import Capacity, fit
from jupysweep.places.slurm import commands as slurm
from jupysweep.record import presence
from jupysweep.record.entries import Departure
from jupysweep.record.state.sweep import State
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition
from jupysweep.spec.resources import Size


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
    step = fitted = None
    if layout := _gang_layout(store.state.definition):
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
    sys.path += (
        store.state.definition.objective.import_path
    )  # For the user's own sampler, `where` or `resources`.
    ran = 0

    def capacity(size: Size) -> Capacity:
        is_usual = size == store.state.definition.size
        if fitted and is_usual:
            return fitted
        if fitted or size.resources.nodes > 1:
            raise TooLarge("An agent runs such a trial only under srun, with plain resources.")
        wants_gpu = size.wants_gpu and not fill
        found = fit(
            size.resources, slots, gpu_ids, wants_gpu=wants_gpu, owns_job=fill, checks_memory=not is_usual
        )
        return dataclasses.replace(found, slots=min(found.slots, scope.count or found.slots))

    while True:
        executor = DirectExecutor(store.state.definition.size, capacity, step)
        name = _join(store)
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


def _gang_layout(definition: Definition) -> srun.Layout | None:
    layout = srun.layout(os.environ, definition.resources)
    if layout and definition.sizer:
        raise BadInput(
            "the tasks of this step are the ranks of one size of trial, and the sweep's resources are a function. "
            "Start one agent on each node, or use js.Slurm()."
        )
    return layout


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
