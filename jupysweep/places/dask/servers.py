"""Dask's scheduler and worker with no port of their own."""

import os
from typing import Any

import dask
from distributed import Scheduler, Security, Worker

from jupysweep.places.sizing import Capacity
from jupysweep.spec.resources import SLACK

_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.diagnostics.computations.nframes": 0,
    "distributed.diagnostics.nvml": False,
}


def configure() -> None:
    """Turn off what only costs time in a process that is jupysweep's own."""
    dask.config.set(_SETTINGS)


class QuietScheduler(Scheduler):
    """A scheduler that serves HTTP only for a dashboard. Dask's own always does, to anyone who can reach it."""

    def start_http_server(self, routes: Any, dashboard_address: Any, *args: Any, **kwargs: Any) -> None:
        if dashboard_address:
            super().start_http_server(routes, dashboard_address, *args, **kwargs)  # type: ignore[no-untyped-call]


class _QuietWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


def scheduler_options(dashboard_port: int | None = None) -> dict[str, Any]:
    address = None if dashboard_port is None else f"127.0.0.1:{dashboard_port}"
    return {
        "protocol": "inproc",
        "dashboard": bool(address),
        "dashboard_address": address,
        "worker_ttl": None,
    }


async def start_worker(
    scheduler: str, fit: Capacity, security: Security | None, local_directory: str | None
) -> Worker:
    """A worker for one size on one node. Its threads only supervise trials, and nothing needs to connect to it."""
    # Dask knows a worker by its address, and never calls this one. Its real port could be another node's too.
    alias = f"tls://127.{'.'.join(map(str, os.urandom(3)))}:1"
    remote = {"protocol": "tls", "host": "127.0.0.1", "contact_address": alias}
    worker = _QuietWorker(
        scheduler,
        nthreads=fit.slots,
        **(remote if security else {"protocol": "inproc"}),  # type: ignore[arg-type]
        memory_limit=0,
        security=security,
        local_directory=local_directory,
        resources={"GPU": len(fit.gpus) + SLACK, "CPU": fit.slots * fit.resources.cores},
        heartbeat_interval="10s",
    )
    await worker
    return worker
