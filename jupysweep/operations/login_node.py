"""The helper on a login node: it answers a mirror's requests about its sweep, and about the cluster.

In the `workdir`, sweeps/ has the sweeps. .jupysweep/ has each project as it was last sent, and each sweep's copy.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import platform
import shutil
import sys
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

from jupysweep.driver import launch
from jupysweep.errors import BadInput, SweepError
from jupysweep.operations.steer import Control
from jupysweep.places.registry import check_place
from jupysweep.places.slurm import commands as slurm
from jupysweep.record import layout
from jupysweep.record.folder import FORMAT, Folder, check_name, hide_from_git, is_sweep, publish
from jupysweep.record.store import Store
from jupysweep.remote import helper, sync
from jupysweep.remote.login_project import ClusterProject, Sent
from jupysweep.spec.places import Slurm, place_from_json
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json
from jupysweep.trial.node.project import host_copy

# No steering depends on these entries, and with them a busy sweep would win every race.
_NO_STEERING = {"draw", "claim", "end", "join", "leave", "files"}
_FILE_REQUESTS = ("list", "fetch", "lacks", "put")


class _Cluster:
    """Answers the requests that are about no sweep."""

    def __init__(self, place: Json, resources: Json, workdir: str | None) -> None:
        self._place, self._resources = place_from_json(place), Resources(**resources)
        self._workdir = Path.home() / os.path.expandvars(os.path.expanduser(workdir or "jupysweep"))

    def check(self, python: list[str] | None = None, packages: list[str] | None = None) -> Json:
        if python and tuple(python) != platform.python_version_tuple()[:2]:
            raise BadInput(
                f"{sys.executable} is Python {platform.python_version()}, and a function needs the Python "
                f"{'.'.join(python)} that pickled it. Make an environment with that, and name it with python=."
            )
        if missing := [name for name in packages or () if not importlib.util.find_spec(name)]:
            raise BadInput(
                f"{sys.executable} lacks {', '.join(missing)}, which the objective imports. Install that there."
            )
        nearest = self._workdir if self._workdir.exists() else self._workdir.parent
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise BadInput(f"{nearest} is not a folder that you can write to. Give another workdir.")
        check_place(self._place, self._resources, detach=True)
        return {}

    def home(self, name: str, id: str) -> Json:
        """Another sweep may have the name."""
        path = self._workdir / "sweeps" / check_name(name)
        is_taken = path.exists() and any(path.iterdir()) and not (is_sweep(path) and Folder(path).id == id)
        other, running = path.with_name(f"{name}-{id}"), None
        with contextlib.suppress(SweepError):
            if is_taken and is_sweep(path) and Control(Store(Folder(path))).status in ("running", "paused"):
                running = str(path)
        return {"path": str(other if is_taken or other.exists() else path), "running": running}

    def partitions(self) -> Json:
        return {"partitions": list(map(dataclasses.asdict, slurm.partitions()))}

    def script(self) -> Json:
        assert isinstance(self._place, Slurm)
        return {"script": self._place.script(self._resources)}


class _Sweep:
    def __init__(self, path: str, id: str, project: str) -> None:
        self._path, self._id = Path(path), id
        self._workdir = self._path.parents[1]
        self._sent, self._copy = (self._workdir / ".jupysweep" / name for name in (f"sent-{project}", id))
        self._project = ClusterProject(self._workdir, self._sent, self._copy, self._path)
        self._left: tuple[object, list[str]] = None, []

    def _is_there(self) -> bool:
        return is_sweep(self._path) and Folder(self._path).id == self._id

    def check_is_there(self) -> None:
        if not self._is_there():
            raise SweepError(
                f"the sweep is no longer in {self._path}. Only the fetched files remain. again() runs it "
                f"as a new sweep, "
                "and delete() or `jupysweep rm` frees its name."
            )

    @functools.cached_property
    def _store(self) -> Store:
        return Store(Folder(self._path))

    @functools.cached_property
    def _control(self) -> Control:
        return Control(self._store)

    def make(self) -> Json:
        self._path.mkdir(parents=True, exist_ok=True)
        self._sent.parent.mkdir(mode=0o700, exist_ok=True)
        hide_from_git(self._sent.parent)
        marker = {"format": FORMAT, "id": self._id, "project": str(self._copy)}
        publish(self._path / "sweep.json", json.dumps(marker).encode())
        Folder(self._path).prepare()
        return {}

    def read(self, first: int, logs: dict[str, int]) -> Json:
        """What is new, as far as one reply holds it. The ledger is read first, and sent only with all of the logs."""
        view = self._control.view
        summary, state = view.summary(), self._store.state
        silences = {
            n: view.folder.silent_s(n, len(state.trials[n].attempts) - 1)
            for n in sorted(state.trials.running)[:50]
        }
        standing: Json = {"live": list(summary.live), "notice": summary.death_notice, "silences": silences}
        standing |= {"queued": view.array.known, "was_cancelled": view.array.was_cancelled}
        if not summary.live and self._left[0] != (stamp := (self._store.length, int(time.time()) // 60)):
            self._left = (
                stamp,
                [f"{self._copy}/{name}" for name in sorted(host_copy.written_in(self._copy))[:4]],
            )
        standing["left"] = self._left[1]
        reply: Json = {"logs": {}, "ledger": {}, "standing": standing, "more": True}
        room = sync.MAX_BYTES
        for driver in state.drivers:
            with contextlib.suppress(FileNotFoundError), view.folder.facts(driver).open("rb") as log:
                log.seek(logs.get(driver, 0))
                # NFS may show zeros for a while.
                data = (log.read(room) + log.readline()).partition(b"\0")[0]
                if data:
                    reply["logs"][driver] = sync.encoded(data)
                if (room := room - len(data)) <= 0:
                    return reply
        while first < self._store.length and room > 0:
            is_packed = first % layout.PACK == 0 and first + layout.PACK <= self._store.length
            is_packed = is_packed and (self._path / layout.pack(first)).exists()
            path = self._path / (layout.pack(first) if is_packed else layout.entries(first))
            reply["ledger"][path.name] = sync.encoded(data := path.read_bytes())
            first, room = first + (layout.PACK if is_packed else 1), room - len(data)
        return reply | {"more": first < self._store.length}

    def publish(self, number: int, data: str) -> Json:
        """The entries follow ledger file `number - 1`, unless another has steered since."""
        own = sync.decoded(data)
        self._store.refresh()
        if number > self._store.length:
            raise SweepError(f"{self._path} has lost some of its ledger. Restore it from a backup.")
        while (path := self._path / layout.entries(number)).exists() or not publish(path, own):
            there = path.read_bytes()
            if there == own or not {entry["op"] for entry in json.loads(there)} <= _NO_STEERING:
                return {"is_won": there == own}
            number += 1
        return {"is_won": True}

    def files(self, to: str) -> helper.FileService:
        """The files of its "folder", or of the "project" as it was last sent."""
        return helper.FileService(self._path if to == "folder" else self._sent)

    def digests(self, keys: dict[str, str]) -> Json:
        return {"digests": self._project.digests(keys, self._store.refresh().files.is_made)}

    def compare(self, sent: Json) -> Json:
        return {"folders": self._project.mixed_folders(Sent(**sent))}

    def copy(self, sent: Json, unsent: Any, cwd: str) -> Json:
        self._project.refresh(Sent(**sent), unsent)
        (self._copy / cwd).mkdir(parents=True, exist_ok=True)
        return {}

    def call(self, action: str, arguments: Json, variables: Json, defaults: Json) -> Json:
        actions: dict[str, Any] = {
            "launch": self._launch,
            "resume": self._control.resume,
            "stop": functools.partial(self._control.stop, wait=False),
            "clean": self._control.clean,
        }
        with (
            mock.patch.dict(os.environ, defaults | dict(os.environ) | variables),
            contextlib.chdir(self._workdir),
            warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
        ):
            result = actions[action](**arguments)
        return {"result": result, "warnings": [str(each.message) for each in caught]}

    def _launch(self, place: Json) -> None:
        launch.start(self._store, place_from_json(place), detach=True)
        self._control.view.array.forget()

    def delete(self) -> Json:
        if self._is_there():
            self._control.delete()
        shutil.rmtree(self._copy, ignore_errors=True)
        return {}


_sweep = functools.lru_cache(32)(_Sweep)


def _answer(op: str, sweep: Json | None = None, **request: Any) -> Json:
    asked: object
    if sweep is None:
        asked = _Cluster(*(request.pop(name) for name in ("place", "resources", "workdir")))
    else:
        asked = own = _sweep(**sweep)
        if op not in ("make", "delete"):
            own.check_is_there()
        if op in _FILE_REQUESTS:
            asked = own.files(request.pop("to", "folder"))
    return dict(getattr(asked, op)(**request))


if __name__ == "__main__":
    helper.serve(_answer)
