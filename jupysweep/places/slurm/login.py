"""A Slurm cluster that is reached through its login node. The sweep is sent there, and its folder here is a mirror."""

import dataclasses
import hashlib
import os
import platform
import shlex
import time
from typing import Any

from jupysweep.errors import warn
from jupysweep.places.slurm.commands import Partition
from jupysweep.project.variables import for_trials
from jupysweep.record import layout, presence
from jupysweep.record.store import Store
from jupysweep.remote.connection import to_login_node
from jupysweep.remote.mirror import Mirror
from jupysweep.spec.places import Slurm
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json
from jupysweep.trial import trees

_SENT = ("code", "drivers", "checkpoints", "trials", "output")


def ask(place: Slurm, op: str, resources: Resources, **more: Any) -> Json:
    assert place.login is not None
    about: Json = {
        "place": _as_seen_there(place),
        "resources": dataclasses.asdict(resources),
        "workdir": place.workdir,
    }
    return to_login_node(place.login, place.options.get("python")).ask(op, **about, **more)


def _as_seen_there(place: Slurm) -> Json:
    own = {k: v for k, v in place.arguments().items() if k not in ("login", "workdir", "include", "python")}
    return place.to_json() | {"arguments": own}


def check(place: Slurm, resources: Resources) -> None:
    ask(place, "check", resources)


def partitions(place: Slurm) -> list[Partition]:
    return [Partition(**each) for each in ask(place, "partitions", Resources())["partitions"]]


def submit(store: Store, place: Slurm) -> None:
    folder, definition = store.folder, store.state.definition
    objective, mirror = definition.objective, folder.mirror
    if (
        mirror
        and ask(place, "home", Resources(), name=folder.name, id=folder.id)["path"] != mirror.there["path"]
    ):
        folder.refuse_mirror()
    if not mirror and presence.live_drivers(folder, store.state):
        warn(f"sweep {folder.name!r} is already running here. To change that, stop it and start it again.")
        return
    needs: Json = {}
    if objective.file:
        needs = {"python": platform.python_version_tuple()[:2], "packages": objective.packages}
    ask(place, "check", definition.resources, **needs)
    mirror = mirror or _send_away(store, place)
    mirror.move_to(place)
    mirror.save()
    mirror.send_project(definition)
    call(store, "launch", place=_as_seen_there(place))


def _send_away(store: Store, place: Slurm) -> Mirror:
    """Send the sweep to the cluster, and make its folder here a mirror.

    Until the last step the sweep is still this folder's own, so a send that is cut short is just done again.
    """
    folder, top = store.folder, store.state.definition.objective.top
    home = ask(place, "home", Resources(), name=folder.name, id=folder.id)
    if home["running"]:
        warn(
            f"another sweep of this name is still running on {place.login}. To end it, run "
            f"`jupysweep stop {shlex.quote(home['running'])}` there."
        )
    project = hashlib.sha256(f"{platform.node()}:{top}".encode()).hexdigest()[:12]
    there = {"path": home["path"], "id": folder.id, "project": project}
    standing = {
        "live": [],
        "queued": [],
        "was_cancelled": False,
        "notice": None,
        "silences": {},
        "time": time.time(),
    }
    mirror = Mirror(folder.path, {"place": place.to_json(), "there": there, "standing": standing})
    mirror.ask("make")
    files = {name: entry for part in _SENT for name, entry in trees.tree(str(folder.path), part).items()}
    names = map(layout.entries, range(store.length))
    mirror.send("folder", folder.path, files | {name: trees.info_of(folder.path / name) for name in names})
    mirror.save()
    folder.mirror = mirror
    return mirror


def call(store: Store, action: str, **arguments: Any) -> Any:
    """Have the cluster do what needs Slurm or its disk. Variables go along unrecorded, as they do to SSH hosts."""
    mirror, variables = store.folder.mirror, store.state.definition.objective.variables
    assert mirror is not None
    own, defaults = (for_trials(variables, os.environ, is_set) for is_set in (True, False))
    reply = mirror.ask("call", action=action, arguments=arguments, variables=own, defaults=defaults)
    for words in reply["warnings"]:
        warn(f"{mirror.place.login}: {words}")
    mirror.pull()
    return reply["result"]
