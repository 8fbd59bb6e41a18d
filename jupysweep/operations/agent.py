"""An agent: the driver loop with the runner called directly, and no Dask."""

import dataclasses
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
from jupysweep.record.store import Store


def run_agent(
    store: Store,
    scope: AgentScope,
    slots: int | None,
    gpu_ids: Sequence[str] | None,
    requeue: bool,
    fill: bool,
) -> tuple[Departure, int]:
    """Work on a sweep until nothing is left for this agent. Returns why it left, and how many trials it ran."""
    definition = store.state.definition
    resources = definition.resources
    if scope.shard[1] > 1:
        sampler = definition.sampler["name"]
        if sampler != "grid" and (sampler not in ("random", "qmc") or definition.seed is None):
            raise BadInput(
                "--shard splits a grid, or a random or qmc search with a --seed; this sweep is neither."
            )
    layout = srun.layout(os.environ, resources)
    step = None
    if layout:
        fitted = srun.node_fit(resources, gpu_ids)
        if not layout.leads:
            srun.follow(store.folder, layout, fitted)
            return {"why": "followed"}, 0
        step = srun.Leader(store.folder, layout)
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    if store.state.run.arrays.get(array or "", store.state.run.sizing) != store.state.run.sizing:
        return {"why": RESIZED}, 0
    if joined := [
        each.join["time"] for each in store.state.drivers.values() if array and each.array == array
    ]:
        # A requeue does not restart `timeout`.
        scope = dataclasses.replace(scope, late_s=time.time() - joined[0])
    check_before_start(store)
    ran = 0
    while True:
        definition, sizing = store.state.definition, store.state.run.sizing
        if not step:
            fitted = fit(
                definition.resources,
                slots,
                gpu_ids,
                wants_gpu=definition.wants_gpu and not fill,
                owns_job=fill,
            )
            fitted = dataclasses.replace(fitted, slots=min(fitted.slots, scope.count or fitted.slots))
        # The tasks of an array share one start: after five failures, a later task must not begin anew.
        starts = "SLURM_ARRAY_TASK_ID" not in os.environ and not presence.live_drivers(
            store.folder, store.refresh()
        )
        name = launch.join(
            store, presence.joining(os.getpid(), "agent") | {"starts": starts, "slurm_job": slurm.own_job()}
        )
        assert name is not None
        executor = DirectExecutor(fitted, sizing, step)
        driver = Driver(store, name, executor, scope.less(ran))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_, post=driver.post: post(Stop({"why": "a signal"})))
        outcome = driver.run()
        ran += driver.launched
        # One that was frozen, and given up for dead, goes on under a new name. A job cannot change its size.
        if (
            outcome.get("why") not in ("declared dead", *[RESIZED] * (not slurm.own_job()))
            or step
            or ran == scope.count
        ):
            break
        store = Store(store.folder)
    out_of_time = outcome.get("why") == "out of time" or time.monotonic() > (
        executor.ends_at or time.monotonic()
    )
    if requeue and out_of_time and not outcome.get("outcome") and (job := slurm.own_job()):
        slurm.requeue(job)
    return outcome, ran
