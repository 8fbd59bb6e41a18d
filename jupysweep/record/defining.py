"""Create a sweep's folder, or reopen it with only the arguments that changed."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, SweepError, did_you_mean, warn
from jupysweep.record import edits, leftovers, steering
from jupysweep.record.entries import Entry
from jupysweep.record.folder import Folder, check_name, default_root, is_sweep, sweeps_in
from jupysweep.record.presence import live_drivers, status
from jupysweep.record.state import State
from jupysweep.record.store import Store
from jupysweep.spec import objects
from jupysweep.spec.code import settings
from jupysweep.spec.code.digests import is_digest
from jupysweep.spec.code.snapshot import Snapshot
from jupysweep.spec.definition import Definition, Label, essence
from jupysweep.spec.objective import Objective
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, path_text, plural

# As a name: reopen an equal sweep even if it is finished. Running a notebook again is free.
ANY_EQUAL: Any = object()
MAX_COMPARED = 100


def open_store(name_or_path: str | os.PathLike[str]) -> Store:
    root, given = default_root(), path_text(name_or_path, "a sweep's name")
    for path in (root / given, Path(os.path.expanduser(given))):
        if is_sweep(path):
            store = Store(Folder(Path(os.path.abspath(path))))
            if not store.state.given:
                raise SweepError(f"{path} was cut short while it was being created. Create the sweep again.")
            for words in store.state.damage.values():
                warn(words)
            return store
    hint = did_you_mean(given, [path.name for path in sweeps_in(root)])
    raise BadInput(f"there is no sweep {given!r} in {root}.{hint or ' Give the path of its folder.'}")


def define(root: Path, name: str | None, given: Json, pickles: dict[str, bytes]) -> Store:
    snapshot = Snapshot(Objective(**given["objective"]))
    if isinstance(name, Label):
        path = _labelled(root, check_name(name), given)
    else:
        is_unnamed = name is None or name is ANY_EQUAL
        path = _unnamed(root, given, snapshot, name is ANY_EQUAL) if is_unnamed else root / check_name(name)
    store = Store(Folder.create(path))
    before, there = store.state.given, edits.data_there(store)
    old = store.state.definition.objective if before else None
    _entries(store.state, given, snapshot, there, path.name)  # Refuse before writing anything.
    store.folder.keep_code(pickles)
    given = given | {"objective": dataclasses.asdict(edits.freeze(store.folder, snapshot))}
    store.publish(lambda state: _entries(state, given, snapshot, there, path.name))
    if not old and (inherited := leftovers.of_same_program(store.folder, given["objective"])):
        store.publish(lambda state: inherited)
    if old and store.state.trials:
        _say_what_changed(store.state, old, before, snapshot, there, path.name)
    _drop_twin_pickle(store, old)
    return store


def _say_what_changed(
    state: State, old: Objective, before: Json, snapshot: Snapshot, there: Json, name: str
) -> None:
    parts = {"space": "space", "objects": "values"}
    changed = [word for key, word in parts.items() if not _same(before.get(key, {}), state.given[key])]
    earlier = [trial for trial in state.trials if trial.code in state.versions[old.version].family]
    if old.version not in state.family and earlier:
        edited = edits.changes(state, state.versions[old.version], snapshot, there)
        failed = sum(trial.state == "failed" for trial in earlier)
        files = state.versions[old.version].files
        kind = "data" if edited and all(is_digest(files.get(each, "")) for each in edited) else "code"
        words = f"has changed {kind} in {', '.join(edited[:6])}{'…' * (len(edited) > 6)}. "
        words += (
            f"Its {plural(len(earlier), 'earlier trial')} no longer count{'s' * (len(earlier) == 1)}, and "
        )
        started = sum(bool(trial.attempts) for trial in state.current)
        words += (
            f"the {started:,} that ran this code before count again."
            if started
            else "the budget starts again."
        )
        words += " If the edit does not change results, keep them with keep_results(), or `jupysweep keep`."
        words += f" retry_failed() keeps them too, and runs the {failed} that failed again." * bool(failed)
    elif old.parts is None:
        words = (
            f"goes on with the code as it is now, and keeps its {plural(len(earlier), 'earlier trial')}: its "
        )
        words += (
            "folder is too old to show whether that is changed code. If it is, give the sweep another name."
        )
    elif changed and state.current:
        words = f"goes on with changed {' and '.join(changed)}, "
        words += f"and keeps its {plural(len(state.current), 'earlier trial')}."
        words += " For a fresh start, give it another name." + " They count towards `trials`." * (
            "space" in changed
        )
    else:
        return
    warn(f"sweep {name!r} {words}")


def _same(one: object, other: object) -> bool:
    return canonical(essence(one)) == canonical(essence(other))


def _entries(state: State, given: Json, snapshot: Snapshot, there: Json, name: str) -> list[Entry]:
    given = given | {"objective": given["objective"] | {"version": edits.version_of(state, snapshot, there)}}
    if not state.given:
        return [{"op": "define", "given": given, "set": given | {"entropy": settings.entropy()}}]
    changes = {key: value for key, value in given.items() if not _same(value, _as_given(state, key))}
    if given["objective"] != state.settings["objective"]:
        # The same code may have moved, or have other files beside it.
        changes["objective"] = given["objective"]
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
    for setting in ("score", "repeats") if any(trial.attempts for trial in state.trials) else ():
        if (before := getattr(state.definition, setting)) != getattr(merged, setting):
            raise BadInput(
                f"sweep {name!r} has trials with {setting}={before or None!r}, which cannot be ranked with others. "
                f"Keep that, or give the new sweep another name."
                + " confirm() runs the best again."
                * (setting == "repeats")
            )
    merged.check()
    entries: list[Entry] = [{"op": "define", "given": given, "set": changes}] if changes else []
    # A retry takes the edits that come after it too; and of format 1 nothing says whether the code is the same.
    if entries and (retry or state.retried & state.waiting or state.definition.objective.parts is None):
        entries.append(steering.keep(state, given["objective"]["version"]))
    return [*entries, {"op": "retry", "trials": retry}] if retry else entries


def _as_given(state: State, key: str) -> object:
    """An argument of the last call. One that it did not have yet had its default."""
    return state.given.get(key, getattr(state.definition, key))


def _failed_by_a_wrong_name(state: State) -> list[int]:
    """If no trial ever gave the objective, its name was a mistake, and mending that mixes no results."""
    if state.present or state.counts["complete"] or state.counts["pruned"]:
        return []
    failed = (trial for trial in state.current if trial.state == "failed")
    return [trial.number for trial in failed if trial.cause == "no metric"]


def _drop_twin_pickle(store: Store, old: Objective | None) -> None:
    """Each kernel restart pickles the same code anew, with all its data. Keep one copy of each version."""
    named = {each.objective.file for each in store.state.versions.values() if each.objective}
    if old and old.file and old.file not in named and not live_drivers(store.folder, store.state):
        (store.folder.code / Path(old.file).name).unlink(missing_ok=True)


def _labelled(root: Path, label: str, given: Json) -> Path:
    """The sweep with this label that is the same search, whatever its limits; else a new one."""
    for number in itertools.count(1):
        path = root / (label if number == 1 else f"{label}-{number}")
        before = Store(Folder(path)).state.given if is_sweep(path) else {}
        before = before and {"score": "last", "repeats": {}} | before
        same = ("space", "minimize", "maximize", "sampler", "pruner", "score", "repeats")
        if not before or (
            all(_same(before[key], given[key]) for key in same)
            and before["objective"]["command"] == given["objective"]["command"]
        ):
            break
    return path


def _numbered(root: Path, stem: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(stem) + r"-(\d+)")
    return {int(match[1]): path for path in sweeps_in(root) if (match := pattern.fullmatch(path.name))}


def _stem(objective: Json) -> str:
    return re.sub(r"[^\w.-]+", "-", objective["name"]).strip(".-")[:60] or "sweep"


def equal_sweep(
    root: Path, given: Json, snapshot: Callable[[], Snapshot], finished_too: bool
) -> Store | None:
    """The latest numbered sweep of the same code and search, wherever it ran and with whatever resources."""
    for _, path in sorted(_numbered(root, _stem(given["objective"])).items(), reverse=True)[:MAX_COMPARED]:
        with contextlib.suppress(SweepError):  # A damaged one is no reason not to make another.
            state = (store := Store(Folder(path))).state
            keys = given.keys() - {"objective", "note", "resources", "unsized"}
            if (state.drivers or state.array) and all(
                _same(given[key], _as_given(state, key)) for key in keys
            ):
                is_over = status(state, bool(live_drivers(store.folder, state))) in ("finished", "failed")
                if is_over and not finished_too:
                    continue
                if edits.version_of(state, snapshot(), edits.data_there(store)) in state.family:
                    return store
    return None


def _unnamed(root: Path, given: Json, snapshot: Snapshot, finished_too: bool) -> Path:
    if store := equal_sweep(root, given, lambda: snapshot, finished_too):
        return store.folder.path
    taken = _numbered(root, _stem(given["objective"]))
    with contextlib.suppress(SweepError):
        if taken and live_drivers((last := Store(Folder(taken[max(taken)]))).folder, last.state):
            warn(
                f"this is a new sweep, since its code or settings differ, and {last.folder.name!r} is still "
                f"running. `jupysweep stop {last.folder.name}`, or its panel, ends that one."
            )
    return next_numbered(root, _stem(given["objective"]))


def next_numbered(root: Path, stem: str) -> Path:
    """A new, empty folder."""
    number = max(_numbered(root, stem), default=0)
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
