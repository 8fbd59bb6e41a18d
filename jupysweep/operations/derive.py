"""New sweeps from one that has results, with its frozen code: refine, confirm, ablate and rerun.

Their `origin` says `how` they were made, and from which `sweep`. Its `id` seeds what modules draw as they are
imported, as it did there, and its `salt` keeps each trial's own draws apart from those there.
`seeds` counts past those used so far.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Mapping
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, warn
from jupysweep.operations import edits, leftovers
from jupysweep.operations.create import next_numbered
from jupysweep.record import inputs, steering
from jupysweep.record.entries import Entry, Start
from jupysweep.record.folder import Folder, check_name, is_sweep
from jupysweep.record.places import last_place, record_place
from jupysweep.record.state import caches, candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.state.versions import version_name
from jupysweep.record.store import Store
from jupysweep.search import warm_start
from jupysweep.spec import groups, narrowing
from jupysweep.spec.definition import Definition, essence, read_settings
from jupysweep.spec.distributions import param_from_optuna
from jupysweep.spec.params import Constant
from jupysweep.spec.repeats import includes, read_repeats
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number, whole

_SCRIPTS_FIRST_SEED = 100  # A script's own default is not known, and is hardly ever this.

_Point = tuple[Json, list[str], Start]  # A trial's parameters, its tags, and what else it starts with.


def with_results(state: State) -> list[State]:
    """The groups that have a result. It raises if none has, and warns of those that have none."""
    found = [group for group in state.groups if group.results.best]
    if not found and state.versions.undecided:
        raise BadInput(
            "the sweep's results are from before an edit. Keep them with keep_results() or `jupysweep keep`, or run "
            "the sweep again."
        )
    if not found and state.trials.counts["complete"] and not state.definition.needs_metric:
        raise BadInput(
            "the sweep has no objective, so no trial is best. Give it one with update(minimize=…)."
        )
    if not found:
        raise BadInput("the sweep has no result yet. Run it first.")
    if empty := [group.params for group in state.groups if not group.results.best]:
        warn(f"{len(empty):,} of the groups have no result, and are left out: {brief(empty)}.")
    return found


def best_of(state: State, top: int, by: str | None) -> list[TrialRecord]:
    """The best candidates of a group; with `by`, the best for each value of that parameter."""
    ranked, space = candidates.ranked(state), state.definition.space
    if by is None:
        return ranked[: whole(top, "top", 1)]
    labels = list(dict.fromkeys(label for trial in ranked for label in space.flatten(trial.point)))
    if not isinstance(by, str) or by not in labels:
        raise BadInput(f"by names a parameter, and {brief(by)} is none.{did_you_mean(by, labels)}")
    values: dict[str, list[TrialRecord]] = {}
    for trial in ranked:
        values.setdefault(canonical(space.flatten(trial.point).get(by)), []).append(trial)
    name, sign, had = state.definition.metrics[0], state.definition.signs[0], set(values)
    pruned = (
        t
        for t in state.trials.current
        if t.state == "pruned" and t.first is t and is_number(t.metrics.get(name, ""))
    )
    for trial in sorted(pruned, key=lambda t: (-t.length, sign * t.metrics[name])):
        # A slow starter has its turn too.
        if (key := canonical(space.flatten(trial.point).get(by))) not in had:
            values.setdefault(key, []).append(trial)
    return [trial for own in values.values() for trial in own[: whole(top, "top", 1)]]


def refine(store: Store, top: int, trials: int, by: str | None, name: str | None) -> Store:
    state, files = _without_pbt(store), dict[str, bytes]()
    definition, kept = state.definition, with_results(state)
    spaces = [_narrowed(group, top, by) for group in kept]
    changes = read_settings({"trials": trials})
    if definition.each:
        own = [{"params": g.params, "space": space.to_json()} for g, space in zip(kept, spaces, strict=True)]
        changes["each"] = definition.each | {"groups": own}
    else:
        changes = {"space": spaces[0].to_json()} | changes
    changes["warm"] = warm_start.stored(warm_start.of_groups(state), files)
    if definition.needs_metric and definition.sampler["name"] not in ("tpe", "gp", "auto"):
        changes["sampler"] = {"name": "tpe"}
    return _derive(store, "refine", changes, [], files, name)


def _narrowed(state: State, top: int, by: str | None) -> Space:
    """A group's space, drawn in around its best candidates."""
    definition, best = state.definition, best_of(state, top, by)
    if definition.space.points is not None:
        raise BadInput(
            "a list of runs has no ranges to narrow. Add runs to the list, and define the sweep again."
        )
    points, leaves = [definition.space.flatten(trial.point) for trial in best], definition.space.leaves
    for label, each in best[0].notes("suggested").items():  # What an Optuna objective always asks for, alike.
        if all(
            t.notes("suggested").get(label, {}).get("distribution") == each["distribution"]
            for t in candidates.ranked(state)
        ):
            from optuna.distributions import json_to_distribution

            leaves[label,] = param_from_optuna(json_to_distribution(each["distribution"]))
    return narrowing.around(Space(leaves), points)


def confirm(store: Store, top: int, repeats: Any, by: str | None, name: str | None) -> Store:
    state = _without_pbt(store)
    points = [point for group in with_results(state) for point in _to_confirm(store, group, top, by)]
    return _of_points(store, "confirm", [(point, [], {}) for point in points], _repeats(state, repeats), name)


def _to_confirm(store: Store, state: State, top: int, by: str | None) -> list[Json]:
    space = state.definition.space
    points = [trial.point for trial in best_of(state, top, by)]
    if by and state.definition.warm and state.definition.origin:  # A value that refining never came back to.
        had = {canonical(space.flatten(point).get(by)) for point in points}
        earlier = json.loads((store.folder.code / state.definition.warm["file"]).read_bytes())
        earlier = warm_start.for_group(earlier, state)
        for value in getattr(space.params.get(by), "values", ()):
            own = [each["point"] for each in earlier if "scores" in each and each["point"].get(by) == value]
            points += [point | space.nest(point) for point in own[:top] if canonical(value) not in had]
            points = [
                {k: v for k, v in point.items() if k in space.names or k not in space.params}
                for point in points
            ]
    return points


def ablate(store: Store, repeats: Any, changes: Json, name: str | None) -> Store:
    state = _without_pbt(store)
    kept = with_results(state)
    if not changes:
        raise BadInput("say what to change, as in ablate(dropout=0, augment=False).")
    if named := changes.keys() & state.definition.group_names:
        raise BadInput(f"{min(named)!r} is in each, so its values are groups. Add the value to each.")
    refusals: dict[str, list[BadInput]] = {}
    points = [
        point for group in kept for point in _ablations(group, changes, refusals, state.definition.space)
    ]
    for errors in refusals.values():
        if len(errors) == len(kept):  # A change that fits only some groups is made in those.
            raise errors[0]
    own = state.definition.repeats if repeats is None else _repeats(state, repeats)
    return _of_points(store, "ablate", points, own, name)


def _ablations(
    state: State, changes: Json, refusals: dict[str, list[BadInput]], space: Space
) -> list[_Point]:
    """A group's best point, and that with each change. A change that does not fit is added to `refusals`."""
    ranked = candidates.ranked(state)
    best = space.flatten(ranked[0].point)
    points: list[_Point] = [(ranked[0].point, ["best"], {})]
    # A change may bring in a conditional parameter. It is as in the best candidate that has it.
    known = {k: v for trial in reversed(ranked) for k, v in space.flatten(trial.point).items()}
    # An Optuna objective may take another branch, so what it suggests is only offered to it.
    suggested = {name: known[name] for trial in ranked for name in trial.notes("suggested") if name in known}
    for label, given in changes.items():
        is_many = isinstance(given, list | range) and _depth(given) > _depth(best.get(label))
        hints = {k: v for k, v in suggested.items() if k != label}
        for value in given if is_many else [given]:
            try:
                points.append(_changed(space, best, known, hints, label, value))
            except BadInput as error:
                refusals.setdefault(f"{label}={value!r}", []).append(error)
    return points


def _changed(space: Space, best: Json, known: Json, hints: Json, label: str, value: Any) -> _Point:
    """The best point with one change. `known` has values for the parameters that the change may bring in."""
    if label in best and value == best[label] and type(value) is type(best[label]):
        raise BadInput(f"the best candidate has {label}={value!r} already, so that is no change.")
    point = space.completed(best | {label: value}, known)
    if label in space.params and label not in point:
        raise BadInput(f"the best candidate has no {label!r}, since that depends on another parameter.")
    others = {k: v for k, v in (best | {label: value}).items() if k not in space.params and k not in hints}
    return space.nest(point) | others, [f"{label}={value}"[:200]], {"hints": hints} if hints else {}


def rerun(store: Store, number: int, params: Any, resume: bool, seed: int, name: str | None) -> Store:
    """A new sweep that runs one trial again. `seed` is the one that its global generators had."""
    state = store.state
    trial, space = state.trials[number], state.definition.full_space
    if not trial.attempts:
        raise BadInput(f"trial {number} has not run.")
    if trial.lineage and trial.lineage["parent"] is not None and not resume:
        raise BadInput(
            f"under PBT, trial {number} resumed from another trial's model. Rerun it with resume=True."
        )
    if not isinstance(params, Mapping | None):
        raise BadInput(f'params is a dict, such as {{"epochs": 100}}; not {brief(params)}.')
    changed = space.flatten(dict(params or {}))
    point = space.flatten(trial.params) | changed
    if changed.keys() & space.params.keys() and space.conditional:  # Others may now come in, or drop out.
        active = space.completed(point)
        point = active | {k: v for k, v in point.items() if k not in space.params or k in changed}
    repeats = {key: [point.pop(key)] for key in trial.repeat}
    given = state.definition.space.nest(point) | {k: v for k, v in point.items() if k not in space.params}
    start = _from_checkpoint(store, trial) if resume else Start()
    objective = state.versions[trial.code].objective
    if objective is None and trial.is_earlier:
        raise BadInput(f"the code that trial {number} ran is not in this sweep's folder.")
    changes: Json = {"objective": dataclasses.asdict(objective)} if objective and trial.is_earlier else {}
    origin = {"trial": number, "trial_seed": seed}
    return _of_points(store, "rerun", [(given, trial.tags, start)], repeats, name, changes, origin)


def _from_checkpoint(store: Store, trial: TrialRecord) -> Start:
    kept, checkpoint = trial.restart
    if not (checkpoint and store.folder.fetch(checkpoint, True).exists()):
        raise BadInput(f"trial {trial.number} has no checkpoint to resume from. Leave resume out.")
    return Start(checkpoint=checkpoint, step=next(trial.rows(kept - 1))["step"] if kept else 0)


def check(store: Store, trial: TrialRecord, seed: int) -> Store:
    """A new sweep that runs a trial of an earlier version with the current code, and none of the project's caches."""
    state = _without_pbt(store)
    space = state.definition.space
    point = space.flatten(trial.params)
    point |= {label: each.value for label, each in space.params.items() if isinstance(each, Constant)}
    repeats = {key: [point.pop(key)] for key in trial.repeat}
    given = space.nest(point) | {k: v for k, v in point.items() if k not in space.params}
    origin = {"trial": trial.number, "trial_seed": seed, "time": time.time()}
    new = _of_points(store, "check", [(given, [], {})], repeats, None, {"notify": None}, origin)
    if stale := {path: None for path in state.files if caches.is_from_earlier_version(state, path)}:
        new.publish(lambda _: [{"op": "redo", "trials": [], "outputs": [], "inherited": {**stale}}])
    return new


def again(store: Store) -> Store:
    """The same search from the start, under the next number."""
    state, folder = store.state, store.folder
    if state.definition.origin:
        raise BadInput("this sweep was made from another. Confirm or refine again for new results.")
    path = next_numbered(folder.path.parent, re.sub(r"-\d+$", "", folder.name))
    return _create(
        Folder.create(path),
        store,
        state.settings | {"objective": dataclasses.asdict(state.definition.objective)},
        [],
        {},
    )


def _depth(value: Any) -> int:
    """How deeply a value's sequences are nested."""
    is_sequence = isinstance(value, list | tuple | range)
    return 1 + max(map(_depth, value[:100]), default=0) if is_sequence else 0


def _without_pbt(store: Store) -> State:
    if store.state.definition.pbt:
        raise BadInput(
            "PBT finds a schedule, and not a point to run again. Run it with several seeds, and compare."
        )
    return store.state


def _seeds_used(state: State) -> int:
    definition = state.definition
    seeds = [definition.objective.defaults.get("seed"), *(trial.params.get("seed") for trial in state.trials)]
    used = [each + 1 for each in seeds if type(each) is int]
    unknown = _SCRIPTS_FIRST_SEED if definition.objective.command else 0
    return max([*used, (definition.origin or {}).get("seeds", 0)]) or unknown


def _repeats(state: State, given: Any) -> Json:
    """The repeats with new seeds. Other names that the objective needs, such as its folds, stay."""
    return state.definition.repeats | read_repeats(given, _seeds_used(state))


def _of_points(
    store: Store,
    how: str,
    points: list[_Point],
    repeats: Json,
    name: str | None,
    changes: Json | None = None,
    origin: Json | None = None,
) -> Store:
    definition, files = store.state.definition, dict[str, bytes]()
    space = definition.space
    leaves = {space.paths[label]: param for label, param in space.params.items() if label not in repeats}
    asks = "trial" in definition.objective.special(space) and len(definition.metrics) == 1
    changes = (changes or {}) | {
        "space": groups.own_json(space.with_leaves(leaves), definition.each),
        "repeats": repeats,
        "where": None,
        "warm": None,
    }
    sampler = "random" if space.points is None else "grid"
    changes |= {"sampler": {"name": sampler}, "pruner": {"name": "none"} if asks else None}
    if definition.each:
        own = ({name: point[name] for name in definition.group_names} for point, _, _ in points)
        distinct = {canonical(params): {"params": params} for params in own}
        changes["each"] = definition.each | {"groups": list(distinct.values())}
    scratch = State()
    scratch.apply({"op": "update", "set": store.state.settings | changes})
    queued: dict[str, Entry] = {}
    for point, tags, start in points:
        given = {key: value for key, value in point.items() if key not in repeats}
        *updates, entry = steering.enqueue(scratch, given, tags, files)
        for update in updates:
            scratch.apply(update)
        assert entry["op"] == "enqueue"
        queued.setdefault(canonical(entry["params"]), entry | {"start": start} if start else entry)
    changes |= {"trials": len(queued), "objects": scratch.definition.objects}
    return _derive(store, how, changes, list(queued.values()), files, name, origin)


def _derive(
    store: Store,
    how: str,
    changes: Json,
    queued: list[Entry],
    files: dict[str, bytes],
    name: str | None,
    origin: Json | None = None,
) -> Store:
    """Make a sweep from this one, or open the one that was made in the same way."""
    state, source = store.state, store.folder
    edits.warn_of_changed_data(store)
    said = {"how": how, "sweep": source.name, "id": (state.definition.origin or {}).get("id", source.id)}
    salt = canonical([how, (state.definition.origin or {}).get("salt"), essence(changes), queued])
    origin = said | {"seeds": _seeds_used(state), "salt": version_name(salt)} | (origin or {})
    settings = state.settings | {"objective": dataclasses.asdict(state.definition.objective)}
    settings |= dict.fromkeys(("timeout", "target", "allowed")) | {"note": f"{how} of {source.name}"}
    if how != "refine":
        settings["patience"] = None
    settings |= changes | {"origin": origin}
    Definition.from_json(settings).check()
    stem = f"{source.name[:150]}-{how}" + (f"-{origin['trial']}" if "trial" in origin else "")
    for each in (
        [check_name(name)] if name else itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    ):
        path = source.path.parent / each
        found = Store(Folder(path)) if is_sweep(path) else None
        given = found.state.given if found else {}
        versions = state.versions[settings["objective"]["version"]].family
        if found and given and given["objective"]["version"] in versions:
            if how in ("confirm", "ablate") and _is_part(found.state, settings, queued):
                return _extended(found, store, settings, queued, files)
            if given.get("origin") == origin:
                return found
        if not given and (found or not path.exists()):
            return _create(Folder.create(path), store, settings, queued, files)
    raise BadInput(f"there is another sweep {name!r} already. Give another name.")


def _is_part(found: State, settings: Json, queued: list[Entry]) -> bool:
    """Whether a sweep is the one that is wanted, apart from more repeats, fewer repeats, or more groups."""
    origin, wanted = found.definition.origin or {}, Definition.from_json(settings)
    if origin | {"salt": ""} != settings["origin"] | {"salt": ""} or found.definition.goal != wanted.goal:
        return False
    if not (
        includes(wanted.repeats, found.definition.repeats)
        or includes(found.definition.repeats, wanted.repeats)
    ):
        return False
    values = (
        (k, name, entry) for k, entries in found.definition.objects.items() for name, entry in entries.items()
    )
    if any(essence(entry) != essence(wanted.objects.get(k, {}).get(name)) for k, name, entry in values):
        return False
    had, new = _points_in(found.events), _points_in(queued)
    keys = {group.key for group in found.groups}
    return had == [point for point in new if groups.key_of(wanted.group_names, point[0]) in keys]


def _points_in(entries: list[Entry]) -> list[tuple[Json, list[str]]]:
    found = [(each["params"], each["tags"]) for each in entries if each["op"] == "enqueue"]
    return sorted(found, key=canonical)


def _extended(
    found: Store, store: Store, settings: Json, queued: list[Entry], files: dict[str, bytes]
) -> Store:
    """Give a sweep the repeats and the groups that it lacks, and its source's code. No trial runs again."""

    def entries(state: State) -> list[Entry]:
        changes, had = Json(), _points_in(state.events)
        if settings["repeats"] != state.definition.repeats and includes(
            settings["repeats"], state.definition.repeats
        ):
            changes["repeats"] = settings["repeats"]
        missing = [entry for entry in queued if _points_in([entry])[0] not in had]
        if missing:
            changes |= {key: settings[key] for key in ("each", "space", "objects", "trials")}
        if not changes:
            return []
        # The source may have been edited for a new group. It has kept the results of this sweep's code.
        changes["objective"] = settings["objective"] | {"home": state.settings["objective"]["home"]}
        _copy_code(found.folder, store.folder, settings, files)
        kept = steering.keep(state, settings["objective"]["version"])
        return [{"op": "update", "set": changes}, kept, *missing]

    found.publish(entries)
    return found


def _copy_code(folder: Folder, source: Folder, settings: Json, files: dict[str, bytes]) -> None:
    folder.keep_code(files)
    for name in _files_named(settings) - files.keys():
        with contextlib.suppress(OSError):  # The sweeps in a root store each file once.
            os.link(source.code / name, folder.code / name)
        if not (folder.code / name).exists():
            folder.keep_code({name: (source.code / name).read_bytes()})
    inputs.take(folder, settings.get("objects", {}), source)


def _create(
    folder: Folder, store: Store, settings: Json, queued: list[Entry], files: dict[str, bytes]
) -> Store:
    source, state = store.folder, store.state
    _copy_code(folder, source, settings, files)
    for entry in queued:
        if entry["op"] == "enqueue" and (item := entry.get("start", {}).get("checkpoint")):
            old = (source.path / item).parent
            shutil.copytree(old, folder.path / "checkpoints/inherited" / old.name, dirs_exist_ok=True)
            entry["start"] = entry["start"] | {
                "checkpoint": f"checkpoints/inherited/{old.name}/{item.rpartition('/')[2]}"
            }
    settings = settings | {"objective": settings["objective"] | {"home": str(folder.path)}}
    place = record_place(folder, last) if (last := last_place(source, state.run.place)) else None
    define: Entry = {"op": "define", "given": settings, "set": settings, "place": place}
    outputs = leftovers.inherit(folder, store)
    new = Store(folder)
    new.publish(lambda made: [] if made.given else [define, *outputs, *queued])
    return new


def _files_named(settings: Json) -> set[str]:
    objective = settings["objective"]
    parts = [settings.get(key) or {} for key in ("sampler", "pruner", "where", "warm", "notify", "sizer")]
    parts += [entry for table in settings.get("objects", {}).values() for entry in table.values()]
    names = [
        objective["file"],
        objective["settings"],
        objective["snapshot"],
        objective["source"],
        objective["other_defaults"],
        *objective["packs"],
    ]
    return set(filter(None, [*names, *(part.get("file") for part in parts)]))
