"""Create a sweep's folder, or reopen it with only the arguments that changed."""

import hashlib
import itertools
import os
import re
import warnings
from pathlib import Path

from jupysweep.errors import BadInput, SweepError, did_you_mean
from jupysweep.record.entries import Entry
from jupysweep.record.folder import Folder, check_name, default_root, is_sweep, sweeps_in
from jupysweep.record.presence import live_drivers, status
from jupysweep.record.state import State
from jupysweep.record.store import Store
from jupysweep.spec import objects
from jupysweep.spec.definition import Definition, Label, essence
from jupysweep.spec.objective import hashed
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, path_text, plural


def open_store(name_or_path: str | os.PathLike[str]) -> Store:
    root, given = default_root(), path_text(name_or_path, "a sweep's name")
    for path in (root / given, Path(os.path.expanduser(given))):
        if is_sweep(path):
            store = Store(Folder(Path(os.path.abspath(path))))
            if not store.state.given:
                raise SweepError(f"{path} was cut short while it was being created. Create the sweep again.")
            return store
    hint = did_you_mean(given, [path.name for path in sweeps_in(root)])
    raise BadInput(f"there is no sweep {given!r} in {root}.{hint or ' Give the path of its folder.'}")


def define(root: Path, name: str | None, given: Json, pickles: dict[str, bytes]) -> Store:
    if isinstance(name, Label):
        path = _labelled(root, check_name(name), given)
    else:
        path = _unnamed(root, given) if name is None else root / check_name(name)
    store = Store(Folder.create(path))
    before = store.state.given
    _entries(store.state, given, path.name)  # Refuse before writing anything.
    store.folder.keep_code(pickles)
    store.publish(lambda state: _entries(state, given, path.name))
    parts = {"objective": "code", "space": "space", "objects": "values"}
    changed = [word for key, word in parts.items() if before and not _same(before.get(key, {}), given[key])]
    if changed and store.state.trials:
        failed = store.state.counts["failed"]
        hint = " They count towards `trials`." if "space" in changed else ""
        if failed and "code" in changed:  # A retried trial keeps its parameters.
            hint += f" retry_failed(), or `jupysweep retry`, runs the {failed} that failed again."
        warnings.warn(
            f"sweep {path.name!r} goes on with changed {' and '.join(changed)}, and keeps its "
            f"{plural(len(store.state.trials), 'earlier trial')}. For a fresh start, give it another name.{hint}",
            stacklevel=4,
        )
    _drop_twin_pickle(store, before, given)
    return store


def notice_edits(store: Store) -> None:
    """Give the objective a new version if its files have changed since it was defined."""

    def entries(state: State) -> list[Entry]:
        objective = state.settings["objective"]
        before = state.definition.objective.sources
        now = before | hashed(before)
        edited[:] = [Path(file).name for file in before if now[file] != before[file]]
        version = hashlib.sha256(canonical([objective["version"], now]).encode()).hexdigest()[:12]
        changed = objective | {"sources": now, "version": version}
        return [{"op": "update", "set": {"objective": changed}}] if edited else []

    edited: list[str] = []
    store.refresh()
    if store.publish(entries) and store.state.trials:
        warnings.warn(
            f"sweep {store.folder.name!r} goes on with changed code in {', '.join(edited)}, and keeps its "
            f"{plural(len(store.state.trials), 'earlier trial')}.",
            stacklevel=4,
        )


def _same(one: object, other: object) -> bool:
    return canonical(essence(one)) == canonical(essence(other))


def _entries(state: State, given: Json, name: str) -> list[Entry]:
    if not state.given:
        return [{"op": "define", "given": given, "set": given}]
    changes = {key: value for key, value in given.items() if not _same(value, state.given.get(key, {}))}
    if given["objective"] != state.settings["objective"]:
        changes["objective"] = given["objective"]  # The same code may hold new data, or have moved.
    if "objects" in changes:
        changes["objects"] = objects.joined(
            state.definition.objects, given["objects"], Space.from_json(given["space"])
        )
    merged = Definition.from_json(state.settings | changes)
    retry = _failed_by_a_wrong_name(state) if merged.goal != state.definition.goal else []
    if merged.goal != state.definition.goal and not retry:
        raise BadInput(
            f"sweep {name!r} exists to {state.definition.goal}, and cannot {merged.goal}. "
            "Give the new sweep another name."
        )
    merged.check()
    entries: list[Entry] = [{"op": "define", "given": given, "set": changes}] if changes else []
    return [*entries, {"op": "retry", "trials": retry}] if retry else entries


def _failed_by_a_wrong_name(state: State) -> list[int]:
    """If no trial ever gave the objective, its name was a mistake, and mending that mixes no results."""
    if state.present or state.counts["complete"] or state.counts["pruned"]:
        return []
    failed = (trial for trial in state.trials if trial.state == "failed")
    return [trial.number for trial in failed if trial.cause == "no metric"]


def _drop_twin_pickle(store: Store, before: Json, given: Json) -> None:
    """Each kernel restart pickles the same code anew, with all its data. Keep one copy of each version."""
    old, new = before.get("objective"), given["objective"]
    twins = old and old["file"] and old["file"] != new["file"] and _same(old, new)
    if old and twins and not live_drivers(store.folder, store.state):
        (store.folder.code / old["file"]).unlink(missing_ok=True)


def _labelled(root: Path, label: str, given: Json) -> Path:
    """The sweep with this label that is the same search, whatever its limits; else a new one."""
    for number in itertools.count(1):
        path = root / (label if number == 1 else f"{label}-{number}")
        before = Store(Folder(path)).state.given if is_sweep(path) else {}
        same = ("space", "minimize", "maximize", "sampler", "pruner")
        if not before or (
            all(_same(before[key], given[key]) for key in same)
            and before["objective"]["command"] == given["objective"]["command"]
        ):
            break
    return path


def _unnamed(root: Path, given: Json) -> Path:
    """The latest sweep of this objective, if it was cut short and is the same one; else the next number."""
    stem = re.sub(r"[^\w.-]+", "-", given["objective"]["name"]).strip(".-")[:60] or "sweep"
    pattern = re.compile(re.escape(stem) + r"-(\d+)")
    taken = {int(match[1]): path for path in sweeps_in(root) if (match := pattern.fullmatch(path.name))}
    number = max(taken, default=0)
    if taken:
        store = Store(Folder(taken[number]))
        state = store.state
        live = bool(live_drivers(store.folder, state))
        if (
            state.drivers
            and all(_same(value, state.given.get(key, {})) for key, value in given.items())
            and status(state, live) not in ("finished", "failed")
        ):
            return taken[number]
        if live:
            warnings.warn(
                f"this is a new sweep, since its code or settings differ, and {store.folder.name!r} is still "
                f"running. jupysweep.open({store.folder.name!r}).stop() ends that one.",
                stacklevel=5,
            )
    while True:
        number += 1
        try:
            (root / f"{stem}-{number}").mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInput(
                f"cannot create a sweep in {root}: {error.strerror}. Choose another root=."
            ) from None
        return root / f"{stem}-{number}"
