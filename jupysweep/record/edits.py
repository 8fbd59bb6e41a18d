"""Whether a project's code is a version that a sweep has had, and what has changed if not."""

import dataclasses
import os
from typing import Any

from jupysweep.errors import BadInput, SweepError, warn
from jupysweep.record import budget
from jupysweep.record.entries import Entry
from jupysweep.record.folder import Folder
from jupysweep.record.state import State
from jupysweep.record.store import Store
from jupysweep.record.versions import Version, version_name
from jupysweep.spec.code import variables
from jupysweep.spec.code.digests import differ, is_digest, of_key
from jupysweep.spec.code.inspection import as_it_is_now
from jupysweep.spec.code.meaning import meaning
from jupysweep.spec.code.snapshot import Snapshot, read_live
from jupysweep.spec.objective import Objective, read_objective
from jupysweep.spec.values import Json
from jupysweep.trial.node.files import damaged_code
from jupysweep.trial.site.frozen import Manifest


def data_there(store: Store) -> dict[str, str]:
    """The digests of the data that trials read from their cluster's own disk. With no link, none has changed."""
    if not (mirror := store.folder.mirror):
        return {}
    versions = store.state.versions.values()
    keys = {key: each for version in versions for key, each in version.files.items() if is_digest(each)}
    try:
        return dict(mirror.ask("digests", False, keys=keys)["digests"]) if keys else {}
    except SweepError:
        return dict.fromkeys(keys, "")


def changes(state: State, version: Version, snapshot: Snapshot, there: dict[str, str]) -> list[str]:
    """The names of the code, data, files and variables in which a snapshot differs from a version."""
    old, new = version.objective, snapshot.objective
    if old is None or old.parts is None:
        return ["the code"]
    files = state.inputs(version.files)
    found = _differing(old.parts, new.parts or {})
    found += [
        key for key, each in files.items() if differ(_hash_now(state, snapshot, there, key, each), each)
    ]
    if old.mentioned is not None:
        named = set(old.mentioned).symmetric_difference(new.mentioned or ())
        found += [key for key in sorted(named) if not found and not state.files.is_made(key)]
    names = _differing(variables.hashes(old.variables), variables.hashes(new.variables))
    code = (key for key, each in files.items() if names and not is_digest(each))
    read = {name for key in code for name in variables.named_in(snapshot.read(key) or b"")}
    return list(dict.fromkeys(found + [f"${name}" for name in names if name in read]))


def _hash_now(state: State, snapshot: Snapshot, there: dict[str, str], key: str, before: str) -> str:
    if is_digest(before):
        return _data_now(state, snapshot.objective, there, key, before)
    return snapshot.meaning(key)


def _data_now(state: State, objective: Objective, there: dict[str, str], key: str, before: str) -> str:
    """Data that is not here may be on the trials' hosts, and they will tell."""
    if key in there:
        return there[key] or before
    sweeps = objective.key(os.path.dirname(state.definition.objective.home or ""))

    def is_left_out(name: str) -> bool:
        return state.files.is_made(name) or f"{name}/".startswith(f"{sweeps}/")

    return of_key(objective.top, key, before, is_left_out) or before


def warn_of_changed_data(store: Store) -> None:
    state, objective = store.state, store.state.definition.objective
    files, there = state.inputs(state.versions[objective.version].files), data_there(store)
    if changed := [
        k for k, v in files.items() if is_digest(v) and differ(_data_now(state, objective, there, k, v), v)
    ]:
        warn(
            f"the results of sweep {store.folder.name!r} are from before {', '.join(changed[:5])} changed. To search "
            "on the new data, define it again under its name, with js.Sweep(…) or `jupysweep run`."
        )


def _differing(one: Json, other: Json) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


def version_of(state: State, snapshot: Snapshot, there: dict[str, str]) -> str:
    """The version that the sweep has for this code, or the name of a new one."""
    current = [state.definition.objective.version] if state.settings else []
    for name in dict.fromkeys([*current, *reversed(state.versions)]):
        if not changes(state, state.versions[name], snapshot, there):
            return name
    new = snapshot.objective
    name = version_name(new.parts, new.sources)
    while name in state.versions:
        files = state.versions[name].files
        name = version_name(
            name, {key: _hash_now(state, snapshot, there, key, each) for key, each in files.items()}
        )
    return name


def freeze(folder: Folder, snapshot: Snapshot) -> Objective:
    objective, files = snapshot.stored(folder.code)
    folder.keep_code(files)
    return dataclasses.replace(objective, home=str(folder.path))


def take_edits(store: Store, given: Any) -> None:
    """Freeze the project again as it is now; and the function that was `given`, if its cell has been run again."""
    definition = store.refresh().definition
    if (objective := definition.objective).parts is None:
        return
    if callable(given) and os.getcwd() == objective.cwd:
        anew, pickles = read_objective(as_it_is_now(given), definition.space)
        objective = dataclasses.replace(anew, live=objective.live, returns=objective.returns)
        objective.check(definition.space)
        store.folder.keep_code(pickles)
    snapshot, there = Snapshot(objective), data_there(store)
    frozen = dataclasses.asdict(freeze(store.folder, snapshot))

    def entries(state: State) -> list[Entry]:
        objective = frozen | {"version": version_of(state, snapshot, there)}
        return (
            []
            if objective == state.settings["objective"]
            else [{"op": "update", "set": {"objective": objective}}]
        )

    store.publish(entries)


def check_before_start(store: Store) -> None:
    """Name the edits that trials will not run. Refuse to start without the code, or a variable that it reads."""
    state = store.refresh()
    objective = state.definition.objective
    files = filter(None, [objective.file, objective.settings, objective.snapshot, *objective.packs])
    if not budget.is_spent(state) and (
        error := damaged_code((str(store.folder.code / each) for each in files), not state.drivers)
    ):
        raise SweepError(error)
    if objective.parts is None:
        return
    warn_of_changed_data(store)
    version = state.versions[objective.version]
    now = {
        key: read_live(objective, key)
        for key, each in state.inputs(version.files).items()
        if not is_digest(each)
    }
    read = {name for data in now.values() for name in variables.named_in(data or b"")}
    for name, described in objective.variables.items():
        if (name in read or f"${name}" in objective.parts) and not variables.is_as_described(name, described):
            raise BadInput(
                f"the code reads the variable {name}, which does not have the value here that it had when the "
                "sweep was defined. Export that value; or define the sweep again, which makes a new version."
            )
    edited = [key for key, data in now.items() if meaning(key, data) != version.files[key]]
    if not state.drivers:  # Nothing shows yet which files matter.
        edited = list(dict.fromkeys(edited + _changed_since_frozen(store.folder, objective)))
    if edited and not objective.live:
        warn(
            f"sweep {store.folder.name!r} runs its frozen code, without your edits to {', '.join(edited[:5])}. To take "
            "them, define it again under its name, with js.Sweep(…) or `jupysweep run`."
        )


def _changed_since_frozen(folder: Folder, objective: Objective) -> list[str]:
    manifest = Manifest(objective.top, str(folder.code / (objective.snapshot or "")))
    return [
        manifest.key(path)
        for path in manifest.files()
        if not os.path.exists(path) or os.stat(path).st_mtime_ns > manifest.frozen_at - 10**9
        if (now := read_live(objective, path)) != (then := manifest.read(path))
        and meaning(path, now) != meaning(path, then)
    ]
