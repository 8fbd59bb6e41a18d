"""Start a driver: in a process of its own, or in a thread for a user's own Dask cluster."""

import atexit
import contextlib
import functools
import json
import os
import re
import secrets
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from jupysweep.clusters.sizing import local_slots
from jupysweep.clusters.slurm import arrays
from jupysweep.clusters.slurm.commands import asks_for_gpus, require_slurm
from jupysweep.driver.recovery import DeadDriverCheck
from jupysweep.errors import BadInput, brief
from jupysweep.permissions import make_private
from jupysweep.record import presence
from jupysweep.record.places import record_place, recorded_place
from jupysweep.record.state import State
from jupysweep.record.store import Store
from jupysweep.spec.places import SSH, Local, Place, Slurm, SlurmArray
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json

# For each driver that ends with this process: its store and name, how to stop it, and a thread that waits for it.
_attached: list[tuple[Store, str, Callable[[], object], threading.Thread]] = []


def join(store: Store, pid: int, kind: str, **about: Any) -> str | None:
    """Enter a new driver in the ledger, and return its name; or None, if it would be a second Dask driver."""
    name = secrets.token_hex(4)
    store.folder.facts(name).touch()
    entry = {"op": "join", "driver": name, "kind": kind, "starts": True, **presence.identity(pid), **about}
    if store.publish(lambda state: [] if kind == "dask" and has_dask_driver(state) else [entry]):
        return name
    store.folder.facts(name).unlink()
    return None


def has_dask_driver(state: State) -> bool:
    return any(driver.join["kind"] == "dask" for driver in state.present.values())


def start(store: Store, on: Any, detach: bool) -> None:
    """Start a Dask driver, unless there is one."""
    resources = store.refresh().definition.resources
    DeadDriverCheck(store).recover_dead_drivers()
    if presence.is_spent(store.state) and store.state.outcome in ("finished", "failed"):
        return
    if has_dask_driver(store.state) and not isinstance(on, SlurmArray):
        _say_what_is_ignored(store, on, detach)
        return
    found = check_place(on, resources, detach)
    if on is None and (last := store.state.place) and last["kind"] != "Local":
        warnings.warn(
            f"sweep {store.folder.name!r} last ran on js.{recorded_place(store.folder, last)!r}, and now runs on "
            "this machine. To go back, stop it and name that place.",
            stacklevel=4,
        )
    if isinstance(on, SlurmArray):
        arrays.submit(store, on)
    elif on is None or isinstance(on, Place):
        _start_process(store, on or Local(), found, detach)
    else:
        _start_thread(store, resources, **found)


def _say_what_is_ignored(store: Store, on: Any, detach: bool) -> None:
    joined = next(each.join for each in store.state.present.values() if each.join["kind"] == "dask")
    place = joined["place"]
    if on is not None and (record_place(store.folder, on) if isinstance(on, Place) else None) != place:
        how = f"on js.{recorded_place(store.folder, place)!r}" if place else "on a Dask cluster of yours"
    elif detach and not joined["detach"]:
        how = "without detach=True, so it ends with the process that started it"
    else:
        return
    warnings.warn(
        f"sweep {store.folder.name!r} is already running {how}. To change that, stop it and start it again.",
        stacklevel=5,
    )


def check_place(on: Any, resources: Resources | None, detach: bool) -> Json:
    """Refuse a place where trials are known not to fit. Returns what the driver needs to know of it."""
    resources = resources or Resources()
    if isinstance(on, type) and issubclass(on, Place):
        raise BadInput(f"on= needs js.{on.__name__}(), with its parentheses.")
    if isinstance(on, str) and not re.fullmatch(r"[\w+./:@\[\]-]{1,300}:[\w./-]{1,100}", on):
        raise BadInput(
            f"{brief(on)} is not a scheduler's address. A place is js.Local(), js.Slurm() or js.SSH([…])."
        )
    if on is None or isinstance(on, Local):
        if resources.nodes > 1:
            raise BadInput(
                f"each trial asks for {resources.nodes} nodes; this is one. Use js.Slurm or js.SSH."
            )
        slots, gpus = local_slots(resources, on and on.slots, on and on.gpu_ids)  # type: ignore[arg-type]
        return {"slots": slots, "gpus": gpus}
    if isinstance(on, Slurm):
        if not resources.gpus and (line := next(filter(asks_for_gpus, on.directives), None)):
            raise BadInput(
                f"with {line} each job would hold GPUs that no trial sees. "
                "Say what a trial needs with Resources(gpus=), or --gpus."
            )
        require_slurm()
    elif isinstance(on, SSH):
        if resources.nodes > len(on.hosts):
            raise BadInput(
                f"each trial asks for {resources.nodes} nodes, and there are fewer hosts. Add some."
            )
    elif detach:
        raise BadInput(
            "detach=True cannot outlive a Dask client of this process. Use js.Local() or js.Slurm()."
        )
    else:
        from jupysweep.clusters.borrowed import locate

        return dict(zip(("address", "security"), locate(on, resources), strict=True))
    return {}


def _start_process(store: Store, place: Place, found: Json, detach: bool) -> None:
    settings = {"path": str(store.folder.path), "place": place.to_json(), "detach": detach, **found}
    early = store.folder.drivers / f".{secrets.token_hex(4)}.log"
    with early.open("wb") as log:
        make_private(log.fileno())
        # In its own session, it does not feel a kernel's interrupt or a terminal's Ctrl-C.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "jupysweep.driver.process"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    assert process.stdin is not None
    pipe = process.stdin

    def reap() -> None:
        process.wait()
        _close(pipe)

    waiter = threading.Thread(target=reap, daemon=True)
    name = None
    try:
        name = join(store, process.pid, "dask", place=record_place(store.folder, place), detach=detach)
        if name:
            early.rename(store.folder.driver_output(name))
            print(json.dumps(settings | {"name": name, "parent": os.getpid()}), file=pipe, flush=True)
    finally:
        early.unlink(missing_ok=True)
        if detach or not name:
            _close(pipe)
        waiter.start()
    if name and not detach:
        _attached.append((store, name, process.terminate, waiter))


def _close(pipe: Any) -> None:
    with contextlib.suppress(OSError):
        pipe.close()


def _start_thread(store: Store, resources: Resources, address: str, security: Any) -> None:
    from jupysweep.clusters.borrowed import BorrowedPool
    from jupysweep.driver.executors.dask import DaskExecutor
    from jupysweep.driver.loop import Driver

    name = join(store, os.getpid(), "dask", place=None, detach=False)
    if name is None:
        return
    executor = DaskExecutor(lambda post: BorrowedPool(address, security, store.folder, name, resources, post))
    driver = Driver(Store(store.folder), name, executor)
    thread = threading.Thread(target=driver.run, name="jupysweep-driver", daemon=True)
    thread.start()
    stop = {"op": "stop", "outcome": "stopped", "why": "its parent ended"}
    _attached.append((store, name, lambda: driver.post(stop), thread))


def _leave_for(name: str, state: State) -> list[Json]:
    """A driver that is stopped while it still imports cannot say so itself, and would seem to have crashed."""
    silent = name in state.present and not state.present[name].last_time
    return (
        [{"op": "leave", "driver": name, "outcome": "stopped", "why": "its parent ended"}] if silent else []
    )


def _stop_attached() -> None:
    alive = [each for each in _attached if each[-1].is_alive()]
    # One that has left the ledger is only on its way out.
    working = [
        (s, name) for s, name, _, _ in alive if s.folder.ledger.exists() and name in s.refresh().present
    ]
    for _, _, stop, _ in alive:
        stop()
    for *_, thread in alive:
        thread.join(30)
    for store, name in working:
        store.publish(functools.partial(_leave_for, name))
        print(
            f"jupysweep: sweep {store.folder.name!r} stopped because this program ended; start it again to go on. "
            "To keep it running, call wait() or start(detach=True).",
            file=sys.stderr,
        )


atexit.register(_stop_attached)
os.register_at_fork(after_in_child=_attached.clear)
