"""Create a sweep's folder, or reopen it with only the arguments that changed."""

import contextlib
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, SweepError, did_you_mean, warn
from jupysweep.operations import edits, goal, leftovers
from jupysweep.operations.changes import Present
from jupysweep.project import settings
from jupysweep.project.snapshot import Snapshot
from jupysweep.record import inputs, steering
from jupysweep.record.entries import Entry, with_edit
from jupysweep.record.folder import Folder, check_name, default_root, is_sweep, sweeps_in
from jupysweep.record.presence import live_drivers, status
from jupysweep.record.state import stakes
from jupysweep.record.state.sweep import State
from jupysweep.record.store import Store
from jupysweep.spec import objects
from jupysweep.spec.definition import Definition, Label, essence
from jupysweep.spec.objective import Objective
from jupysweep.spec.repeats import includes
from jupysweep.spec.values import Json, canonical, duration_text, path_text, plural


@dataclasses.dataclass(frozen=True)
class SameSearch:
    """As a name: reopen a sweep of the same search, even if it is finished or its code is edited.

    Attributes:
        cell: The id of the notebook cell that is the objective. Another cell's code is no edit of this one's.
    """

    cell: str | None = None


MAX_COMPARED, MAX_SAME = 100, 10
_BUDGETS = ("trials", "gpu_hours", "cpu_hours", "patience")


def open_store(name_or_path: str | os.PathLike[str]) -> Store:
    root, given = default_root(), path_text(name_or_path, "a sweep's name")
    for path in (root / given, Path(os.path.expanduser(given))):
        if is_sweep(path):
            store = Store(Folder(Path(os.path.abspath(path))))
            if not store.state.given:
                raise SweepError(
                    f"{path} was interrupted while it was being created. Create the sweep again."
                )
            for words in store.folder.damage.values():
                warn(words)
            return store
    hint = did_you_mean(given, [path.name for path in sweeps_in(root)])
    raise BadInput(f"there is no sweep {given!r} in {root}.{hint or ' Give the path of its folder.'}")


def define(root: Path, name: str | SameSearch | None, given: Json, pickles: dict[str, bytes]) -> Store:
    if isinstance(name, SameSearch):
        given = given | {"objective": given["objective"] | {"cell": name.cell}}
    snapshot = Snapshot(Objective(**given["objective"]))
    if isinstance(name, Label):
        path = _labelled(root, check_name(name), given)
    elif name is None or isinstance(name, SameSearch):
        path = _unnamed(root, given, snapshot, is_edit=name is not None)
    else:
        path = root / check_name(name)
    store = Store(Folder.create(path))
    before = store.state.given
    old = store.state.definition.objective if before else None
    present = present_of(store, given, snapshot)
    _entries(store.state, given, present, path.name)  # Refuse before writing anything.
    store.folder.keep_code(pickles)
    inputs.take(store.folder, given["objects"])
    given = given | {"objective": dataclasses.asdict(edits.freeze(store.folder, snapshot))}
    added = store.publish(lambda state: _entries(state, given, present, path.name))
    if not old and (inherited := leftovers.of_same_program(store.folder, given["objective"])):
        store.publish(lambda state: inherited)
    if old and added and added[0]["op"] == "define":
        edits.renew_originals(store, added[0])
        if store.state.trials and not edits.say_what_changed(store, old.version, added[0].get("changed", [])):
            _say_what_is_kept(store.state, old, before, path.name)
        _say_what_is_left_out(store.state, path.name)
    _drop_twin_pickle(store, old)
    _say_if_goal_differs(store.state, Definition.from_json(given), path.name)
    return store


def _say_if_goal_differs(state: State, stated: Definition, name: str) -> None:
    """The same call does not undo an `update`, and must not seem to select on a metric that it does not."""
    if (stated.names_value or stated.metrics != ["value"]) and stated.goal != state.definition.goal:
        warn(
            f"sweep {name!r} was updated to {state.definition.goal}, and keeps that objective. To "
            f"{stated.goal} as this call "
            "says, call update() with that objective."
        )


def present_of(store: Store, given: Json, snapshot: Snapshot) -> Present:
    """A space that is given as it was the last time does not undo `update`."""
    state = store.state
    is_steered = bool(state.given) and _same(given["space"], state.given["space"])
    settings = given | {"space": state.settings["space"]} if is_steered else given
    return Present(store, Definition.from_json(settings), snapshot)


def _say_what_is_kept(state: State, old: Objective, before: Json, name: str) -> None:
    parts = {"space": "space", "objects": "values"}
    changed = [word for key, word in parts.items() if not _same(before.get(key, {}), state.given[key])]
    if _has_only_grown(state, before):
        changed = []
    kept = f"keeps its {plural(len(state.trials.current), 'earlier trial')}"
    if not old.is_hashed:
        warn(
            f"sweep {name!r} continues with the code as it is now, and {kept}: its folder is too old to show whether "
            "that is changed code. If it is, give the sweep another name."
        )
    elif changed and state.trials.current:
        counted = " They count towards `trials`." if "space" in changed else ""
        warn(
            f"sweep {name!r} continues with changed {' and '.join(changed)}, and {kept}. For a fresh start, give it "
            f"another name.{counted}"
        )


def _has_only_grown(state: State, before: Json) -> bool:
    """Whether runs or groups were added, and the search of those that were there is the same."""
    old, new = Definition.from_json(state.settings | before), state.definition
    values = (
        (label, name, entry) for label, entries in old.objects.items() for name, entry in entries.items()
    )
    if not all(_same(entry, new.objects.get(label, {}).get(name, entry)) for label, name, entry in values):
        return False
    if old.space.points is not None and new.space.points is not None:
        return set(map(canonical, old.space.points)) <= set(map(canonical, new.space.points))
    return bool(old.each and new.each) and all(
        old.of_group(group).space == state.group(canonical(group["params"])).definition.space
        for group in (old.each["groups"] if old.each else ())
        if canonical(group["params"]) in state.trials.groups
    )


def _say_what_is_left_out(state: State, name: str) -> None:
    outside = [
        t for t in state.trials if t.is_left_out and not t.is_earlier and t.group not in state.trials.groups
    ]
    if outside and state.definition.each:
        warn(
            f"{plural(len(outside), 'trial')} of sweep {name!r}, such as trial {outside[0].number}, are in none of the "
            "groups of `each`. They stay on record, and count again if their group is put back."
        )


def _same(one: object, other: object) -> bool:
    return canonical(essence(one)) == canonical(essence(other))


def with_sampler(given: Json, before: Json) -> Json:
    """A call's arguments, for a sweep whose last call had these. With no sampler named, one that has TPE keeps it."""
    sampler = dict(given["sampler"])
    is_kept = sampler.pop("is_default", False) and before and before["sampler"]["name"] == "tpe"
    return given | {"sampler": before["sampler"] if is_kept and sampler["name"] != "grid" else sampler}


def _entries(state: State, given: Json, present: Present, name: str) -> list[Entry]:
    given = with_sampler(given, state.given) | {
        "objective": given["objective"] | {"version": (version := present.version())}
    }
    if not state.given:
        return [{"op": "define", "given": given, "set": given | {"entropy": settings.entropy()}}]
    changes = {key: value for key, value in given.items() if not _same(value, _as_given(state, key))}
    if given["objective"] != state.settings["objective"]:
        # The same code may have moved, or have other files beside it.
        changes["objective"] = given["objective"]
    if "objects" in changes:
        changes["objects"] = objects.joined(
            state.definition.objects, given["objects"], Definition.from_json(given).space
        )
    merged = Definition.from_json(state.settings | changes)
    edit, retry = present.edit(version), []
    if merged.goal != state.definition.goal and not state.definition.needs_metric and not state.bests:
        more, edit["rescored"] = goal.changes_for(state, merged.minimize, merged.maximize)
        changes |= more | {"target": merged.target}
    elif merged.goal != state.definition.goal and not (retry := _failed_by_a_wrong_name(state)):
        raise BadInput(
            f"sweep {name!r} exists to {state.definition.goal}, and cannot {merged.goal}. Give the new sweep another "
            f"name. To rank the same trials by another metric, call js.open({name!r}).update() with that objective."
        )
    if any(trial.attempts for trial in state.trials):
        _check_comparable(state.definition, merged, name)
    merged.check()
    entries: list[Entry] = []
    if changes:
        entries.append(with_edit({"op": "define", "given": given, "set": changes}, edit))
    # A retry takes the edits that come after it too; and of format 1 nothing says whether the code is the same.
    if entries and (
        retry or state.trials.retried & state.trials.waiting or not state.definition.objective.is_hashed
    ):
        entries.append(steering.keep(state, given["objective"]["version"]))
    return [*entries, {"op": "retry", "trials": retry}] if retry else entries


def _check_comparable(old: Definition, new: Definition, name: str) -> None:
    """Refuse a change after which a sweep's trials could not be ranked together."""
    if old.score != new.score:
        raise BadInput(
            f"sweep {name!r} has trials with score={old.score!r}, which cannot be ranked with others. "
            "Keep that score, or give the new sweep another name."
        )
    if not includes(new.repeats, old.repeats):
        fix = "Keep those repeats and add to them" if old.repeats else "Leave repeats out"
        raise BadInput(
            f"sweep {name!r} has trials with repeats={old.repeats or None!r}, which cannot be ranked with others. "
            f"{fix}, or give the new sweep another name. confirm() runs the best candidates on more seeds."
        )


def _as_given(state: State, key: str) -> Any:
    """An argument of the last call. One that it did not have yet had its default."""
    return state.given.get(key, getattr(state.definition, key))


def _failed_by_a_wrong_name(state: State) -> list[int]:
    """If no trial ever gave the objective, its name was a mistake, and fixing that mixes no results."""
    if state.drivers.present or state.trials.counts["complete"] or state.trials.counts["pruned"]:
        return []
    failed = (trial for trial in state.trials.current if trial.state == "failed")
    return [trial.number for trial in failed if trial.cause == "no metric"]


def _drop_twin_pickle(store: Store, old: Objective | None) -> None:
    """Keep one pickle of each version. Each kernel restart pickles the same code anew, with all its data."""
    named = {each.objective.file for each in store.state.versions.values() if each.objective}
    if old and old.file and old.file not in named and not live_drivers(store.folder, store.state):
        (store.folder.code / Path(old.file).name).unlink(missing_ok=True)


def _labelled(root: Path, label: str, given: Json) -> Path:
    """The sweep with this label that is the same search, whatever its limits; else a new one."""
    for number in itertools.count(1):
        path = root / (label if number == 1 else f"{label}-{number}")
        before = Store(Folder(path)).state.given if is_sweep(path) else {}
        before = before and {"score": "last", "repeats": {}} | before
        same = ("space", "minimize", "maximize", "sampler", "pruner", "score")
        if not before or (
            all(_same(before[key], with_sampler(given, before)[key]) for key in same)
            and includes(given["repeats"], before["repeats"])
            and before["objective"]["command"] == given["objective"]["command"]
        ):
            break
    return path


def _numbered(root: Path, stem: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(stem) + r"-(\d+)")
    return {int(match[1]): path for path in sweeps_in(root) if (match := pattern.fullmatch(path.name))}


def _stem(objective: Json) -> str:
    return re.sub(r"[^\w.-]+", "-", objective["name"]).strip(".-")[:60] or "sweep"


def _same_searches(root: Path, given: Json, may_grow: bool) -> Iterator[Store]:
    """The numbered sweeps that have been started on the same search, the latest first. Code is not compared.

    Args:
        may_grow: A sweep with fewer trials, hours, repeats or groups is the same search.
    """
    keys = given.keys() - {
        "objective",
        "note",
        "resources",
        "sizer",
        "unsized",
        "on_edit",
        "ignore",
        "unranked",
    }
    for _, path in sorted(_numbered(root, _stem(given["objective"])).items(), reverse=True)[:MAX_COMPARED]:
        with contextlib.suppress(SweepError):  # A damaged one is no reason not to make another.
            state = (store := Store(Folder(path))).state
            if not (state.drivers or state.run.array):
                continue
            own = with_sampler(given, state.given)
            differing = {key for key in keys if not _same(own[key], _as_given(state, key))}
            if may_grow:
                differing -= _grown(given, state)
            if not differing and given["objective"]["command"] == state.definition.objective.command:
                yield store


def _grown(given: Json, state: State) -> set[str]:
    """The settings that ask for no less than a sweep has: more trials, hours, repeats or groups."""
    grown = {key for key in _BUDGETS if (given[key] or math.inf) >= (_as_given(state, key) or math.inf)}
    if includes(given["repeats"], state.definition.repeats):
        grown.add("repeats")
    if given["each"] and state.definition.each:
        wanted = {canonical(group["params"]) for group in given["each"]["groups"]}
        grown |= {"each"} if state.trials.groups.keys() <= wanted else set()
    return grown


def sweep_to_edit(root: Path, given: Json, snapshot: Callable[[], Snapshot]) -> Store | None:
    """The sweep that a magic or the builder goes on with: one that has run this code, or else the latest."""
    stores = list(itertools.islice(_same_searches(root, given, may_grow=True), MAX_SAME))
    for store in stores:
        if present_of(store, given, snapshot()).version() in store.state.family:
            return store
    return next(
        (each for each in stores if each.state.definition.objective.cell == given["objective"]["cell"]), None
    )


def _unnamed(root: Path, given: Json, snapshot: Snapshot, is_edit: bool) -> Path:
    if is_edit and (found := sweep_to_edit(root, given, lambda: snapshot)):
        return found.folder.path
    stores = [] if is_edit else list(itertools.islice(_same_searches(root, given, may_grow=False), MAX_SAME))
    for store in stores:
        if _is_to_resume(store, present_of(store, given, snapshot), given):
            return store.folder.path
    taken = _numbered(root, _stem(given["objective"]))
    with contextlib.suppress(SweepError):
        if taken and live_drivers((last := Store(Folder(taken[max(taken)]))).folder, last.state):
            warn(
                f"this is a new sweep, since its code or settings differ, and {last.folder.name!r} is still "
                f"running. `jupysweep stop {last.folder.name}`, or its panel, ends that one."
            )
        elif stores and stores[0].state.bests:
            name = stores[0].folder.name
            spent = stakes.of_trials(stores[0].state, stores[0].state.trials.current)
            warn(
                f"this is a new sweep, and it repeats the search of {name!r}, which has "
                f"{plural(spent.trials, 'trial')} with "
                f'{duration_text(max(1, spent.seconds))} of trial time. To use that one, give name="{name}".'
            )
    return next_numbered(root, _stem(given["objective"]))


def _is_to_resume(store: Store, present: Present, given: Json) -> bool:
    """An unfinished sweep of the same code. If it was costly, its variables may differ: a script may be requeued."""
    state = store.state
    if status(state, bool(live_drivers(store.folder, state))) in ("finished", "failed"):
        return False
    if present.version() in state.family:
        return True
    version = state.versions.undecided or state.definition.objective.version
    values = given["objective"]["values"]
    is_same_code = all(each in values or each[0] == "$" for each in present.changes(state.versions[version]))
    return is_same_code and stakes.is_costly(
        stakes.of_trials(state, state.trials_of(version)), given["on_edit"]
    )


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
