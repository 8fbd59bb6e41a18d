"""Start a driver: in a process of its own, or in a thread for a user's own Dask cluster."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from jupysweep.disk import patient
from jupysweep.driver.machine.events import Stop
from jupysweep.driver.recovery import recover_dead_drivers
from jupysweep.errors import BadInput, warn
from jupysweep.permissions import make_private
from jupysweep.places import registry
from jupysweep.record import presence
from jupysweep.record.entries import Departure, Entry, Join, leave
from jupysweep.record.folder import Folder
from jupysweep.record.places import record_place, recorded_place
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.store import Store
from jupysweep.spec.places import Local, Place, SlurmArray

PARENT_ENDED = Departure(outcome="stopped", why="its parent ended")

# For each driver that ends with this process: its store and name, how to stop it, and a thread that waits for it.
_attached: list[tuple[Store, str, Callable[[], object], threading.Thread]] = []


def join(store: Store, entry: Join) -> str | None:
    """Enter a new driver in the ledger, and return its name; or None, if it would be a second Dask driver."""
    store.folder.refuse_mirror()
    store.folder.prepare()
    patient(store.folder.facts(entry["driver"]).touch)()
    if store.publish(lambda state: [] if entry["kind"] == "dask" and _dask_join(state) else [entry]):
        return entry["driver"]
    store.folder.facts(entry["driver"]).unlink()
    return None


def _dask_join(state: State) -> Join | None:
    return next(
        (driver.join for driver in state.drivers.present.values() if driver.join["kind"] == "dask"), None
    )


class DaskDrivers:
    """The Dask driver of one start. If work is added while it leaves, a new driver takes over from it."""

    def __init__(self, folder: Folder, name: str, place: Place) -> None:
        self._folder, self._place = folder, place
        self._stops: list[Stop] = []
        self._make(name)

    def _make(self, name: str) -> None:
        from jupysweep.driver.executors.dask import DaskExecutor  # Dask takes long to import.
        from jupysweep.driver.loop import Driver
        from jupysweep.driver.machine.backlog import Reach
        from jupysweep.driver.machine.starting import AgentScope

        self._name, self._successor = name, presence.driver_name()
        self._store = store = Store(self._folder)
        pool = registry.load(registry.backend(self._place).pool)
        make_pool = functools.partial(pool, self._place, store.folder, name, store.state.definition)
        scope = AgentScope(reach=Reach(*pool.reach(self._place)), successor=self._successor)
        self._driver = Driver(store, name, DaskExecutor(make_pool), scope)
        for each in self._stops:
            self._driver.post(each)

    @property
    def state(self) -> State:
        return self._store.state

    def stop(self, departure: Departure) -> None:
        """It is safe in a signal handler, and from any thread."""
        self._stops.append(Stop(departure))
        self._driver.post(Stop(departure))

    def run(self) -> None:
        self._driver.run()
        while self._successor in self.state.drivers.present:
            with contextlib.suppress(FileNotFoundError):  # A thread has no output of its own.
                self._folder.driver_output(self._name).rename(self._folder.driver_output(self._successor))
            self._make(self._successor)
            self._driver.run()


def start(store: Store, given: Place | None, detach: bool) -> None:
    """Set the sweep going, unless it is. With no place `given`, it has never run on one that is on record."""
    state, place = store.refresh(), given or Local()
    backend = registry.backend(place)
    if backend is not registry.LOGIN:
        store.folder.refuse_mirror()
    recover_dead_drivers(store)
    if budget.is_spent(state) and state.run.outcome in ("finished", "failed"):
        return
    if backend.pool and (joined := _dask_join(state)):
        _say_what_is_ignored(store, joined, given, detach)
        return
    if given is None and any(each.join["kind"] == "dask" for each in state.drivers.values()):
        raise BadInput(
            f"sweep {store.folder.name!r} last ran on a Dask cluster of yours. Name it again, with on= or "
            "--scheduler; or name another place, such as js.Local() or --local."
        )
    if state.definition.sizer and isinstance(place, SlurmArray):
        raise registry.one_size_only()
    registry.check_place(place, state.definition.resources, detach)
    if backend.submit:
        registry.load(backend.submit)(store, place)
    elif backend.in_process:
        _start_thread(store, place)
    else:
        _start_process(store, place, detach)


def _say_what_is_ignored(store: Store, joined: Join, given: Place | None, detach: bool) -> None:
    place = joined["place"]
    if given is not None and record_place(store.folder, given) != place:
        how = f"on js.{recorded_place(store.folder, place)!r}" if place else "on a Dask cluster of yours"
    elif detach and not joined["detach"]:
        how = "without detach=True, so it ends with the process that started it"
    else:
        return
    warn(f"sweep {store.folder.name!r} is already running {how}. To change that, stop it and start it again.")


def _start_process(store: Store, place: Place, detach: bool) -> None:
    settings = {"path": str(store.folder.path), "place": place.to_json(), "detach": detach}
    store.folder.prepare()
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
        name = join(
            store,
            presence.joining(process.pid, "dask")
            | {"place": record_place(store.folder, place), "detach": detach},
        )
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


def _start_thread(store: Store, place: Place) -> None:
    if name := join(store, presence.joining(os.getpid(), "dask") | {"place": None, "detach": False}):
        drivers = DaskDrivers(store.folder, name, place)
        thread = threading.Thread(target=drivers.run, name="jupysweep-driver", daemon=True)
        thread.start()
        _attached.append((store, name, lambda: drivers.stop(PARENT_ENDED), thread))


def _leave_for(name: str, state: State) -> list[Entry]:
    """The leave of a driver that was stopped while it still imported. It would else seem to have crashed."""
    silent = name in state.drivers.present and not state.drivers.present[name].last_time
    return [leave(name, PARENT_ENDED)] if silent else []


def _stop_attached() -> None:
    alive = [each for each in _attached if each[-1].is_alive()]
    # One that has left the ledger is only on its way out.
    working = [
        (s, name)
        for s, name, _, _ in alive
        if s.folder.ledger.exists() and name in s.refresh().drivers.present
    ]
    for _, _, stop, _ in alive:
        stop()
    for *_, thread in alive:
        thread.join(30)
    for store, name in working:
        store.publish(functools.partial(_leave_for, name))
        print(
            f"jupysweep: sweep {store.folder.name!r} stopped because this program ended; start it again to resume it. "
            "To keep it running, call wait() or start(detach=True).",
            file=sys.stderr,
        )


atexit.register(_stop_attached)
os.register_at_fork(after_in_child=_attached.clear)
