"""A worker on each host. It reaches the scheduler through its own SSH connection, and dies with it."""

import asyncio
import importlib.metadata
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from jupysweep.errors import SweepError, tail
from jupysweep.places.dask import servers
from jupysweep.places.dask.keys import Keys, listen
from jupysweep.places.events import Noted
from jupysweep.places.pool import Pool
from jupysweep.places.ssh.host import RemoteHost
from jupysweep.project.listing import listing
from jupysweep.record.presence import LAPSE_S
from jupysweep.remote.ssh import Offline
from jupysweep.spec.places import SSH
from jupysweep.spec.values import Json
from jupysweep.trial.node.remote_node import alias_for
from jupysweep.trial.protocol import LossCause

MAX_BACKOFF_S = 30.0

_Result = TypeVar("_Result")
_JOB = "ssh"  # A gang's nodes come from one job, and any hosts may form a gang.


class SSHPool(Pool):
    silence_s = 20.0

    def __init__(self, place: SSH, *args: Any) -> None:
        super().__init__(*args)
        self._place, self._objective = place, self.definition.objective
        self._working: dict[str, str] = {}  # Each linked host's name among the jobs.
        self._runs = {name: itertools.count(1) for name in place.hosts}
        self._errors: dict[str, str] = {}
        self._ever_worked: set[str] = set()
        self._enough_worked = False
        self._hosts = {name: RemoteHost(name, place, self._objective.top) for name in place.hosts}

    @property
    def shared_nodes(self) -> int:
        """A host that has dropped out may come back. One that has never worked is not waited for."""
        return len(self._hosts) - len(self._errors.keys() - self._ever_worked)

    async def open(self) -> tuple[str, Any]:
        self._scheduler = await servers.QuietScheduler(**servers.scheduler_options())
        self._keys = Keys()
        self._port = await listen(self._scheduler, self._keys, "127.0.0.1")
        return self._scheduler.address, None

    async def run(self) -> None:
        # Listed once, so that a host which drops out and returns gets the same names as the others.
        objective = self._objective
        self._files = await asyncio.to_thread(listing, objective.top, self._place.include, objective.cwd)
        self._libraries = await asyncio.to_thread(_versions_of, objective.libraries)
        alias_for(self.folder.id, str(self.folder.path), replace=True)
        await asyncio.gather(*map(self._keep, self._hosts.values()))

    def joined(self, hello: Json) -> bool:
        name = hello["host"]
        run = next(self._runs[name])
        self._working[name] = self.hold(name if run == 1 else f"{name} (run {run})", name, hello["held"])
        self._ever_worked.add(name)
        self._enough_worked |= len(self._working) >= self.size.resources.nodes
        self._errors.pop(name, None)
        self.problem(name)
        return True

    def added(self, hello: Json) -> None:
        if (name := hello["host"]) in self._working:
            self._working[name] = self.hold(self._working[name], name, hello["held"])

    def leaving(self, hello: Json) -> None:
        """The other hosts go on."""

    async def explain_loss(self, hello: Json) -> tuple[LossCause, str]:
        # Hang up, once its last words have had time to come.
        self._hosts[hello["host"]].hang_up_in(2)
        return await super().explain_loss(hello)

    async def close(self) -> None:
        for name in list(self._working):
            self._ended(name)
        for host in self._hosts.values():
            host.close()

    def _ended(self, name: str) -> bool:
        if job := self._working.pop(name, None):
            self.note_job(job, state="ended", ended=time.time())
        return bool(job)

    async def _keep(self, host: RemoteHost) -> None:
        backoff_s = 1.0
        while True:
            try:
                await self._serve(host)
            except Offline as error:
                self._errors[host.name] = str(error)
            except OSError as error:
                self._errors[host.name] = f"{host.name}: the connection failed ({error})."
            backoff_s = 1.0 if self._ended(host.name) else min(2 * backoff_s, MAX_BACKOFF_S)
            if not self._enough_worked and len(self._runs) - len(self._errors) < self.size.resources.nodes:
                raise SweepError("\n".join(["Too few hosts can be used.", *self._errors.values()]))
            self.problem(host.name, f"{self._errors[host.name]} Trying it again meanwhile.")
            await asyncio.sleep(backoff_s)

    async def _serve(self, host: RemoteHost) -> None:
        """Run a worker until it ends, which raises."""
        await _in_thread(host.wait_its_turn)
        await _in_thread(
            host.kill, self.folder.id
        )  # A worker that was cut off may still be waiting for its driver.
        python, address, theirs = await _in_thread(host.find_python, self._objective.packages)
        other = [
            f"{k} {theirs[k]} (here {v})"
            for k, v in self._libraries.items()
            if theirs.get(k, v).partition("+")[0] != v.partition("+")[0]
        ]
        text = f"{host.name} has {', '.join(other[:6])}, so its results may differ. Install the same there."
        self.post(Noted({"op": "notice", "key": f"libraries of {host.name}", "text": text if other else ""}))
        workdir, _ = await _in_thread(host.send_project, python, self._files, self.folder.id)
        fit = {name: host.options[name] for name in ("slots", "gpu_ids")}
        settings = self.worker_settings(self.size, [], self._keys.pem, LAPSE_S, where=host.name, **fit)
        remote = {"base": f"{workdir}.sweeps/{self.folder.id}", "sent": workdir, "env": host.options["env"]}
        settings["known"] = {"host": host.name, "node": host.name, "address": address, "remote": remote}
        settings["env"] = host.options["env"]
        log = self.folder.jobs / f"{self.driver}-{self._place.hosts.index(host.name)}.log"
        script = f"{python} -P -m jupysweep.places.dask.worker - {_JOB}"
        await _in_thread(host.run_worker, script, self.folder.id, settings, self._port, log)
        words = tail(log, 8).strip().removeprefix("jupysweep: ")
        raise host.error(
            f"its worker ended. {words}" if words else "its worker ended, or the connection to it was lost."
        )


async def _in_thread(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Run work on a thread of its own. `asyncio.to_thread` has too few for many hosts, and delays the exit."""
    future: Future[_Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def _versions_of(modules: list[str]) -> dict[str, str]:
    providers = importlib.metadata.packages_distributions() if modules else {}
    return {
        name: importlib.metadata.version(name) for module in modules for name in providers.get(module, [])
    }
