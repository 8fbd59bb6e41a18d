"""Steering, checked against the state, as entries for the ledger."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, warn
from jupysweep.project.objects import object_table, stored_object
from jupysweep.record.entries import Entry
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec import objects
from jupysweep.spec.definition import Definition, essence, read_settings
from jupysweep.spec.distributions import Distribution
from jupysweep.spec.groups import key_of
from jupysweep.spec.names import named
from jupysweep.spec.params import Integer, Uniform
from jupysweep.spec.space import MAX_PARAMS, Space
from jupysweep.spec.values import Json, canonical, is_number, plain, whole

MAX_TAGS, MAX_REASON = 100, 1000


def find_trial(state: State, number: Any) -> TrialRecord:
    count = state.trials.next_number
    if not 0 <= whole(number, "a trial's number") < count:
        known = f"its trials are 0 to {count - 1}" if count else "it has none yet"
        raise BadInput(f"the sweep has no trial {brief(number)}; {known}.")
    return state.trials[int(number)]


def stop_trial(state: State, number: Any) -> list[Entry]:
    trial = find_trial(state, number)
    return [] if trial.state in FINAL else [{"op": "stop_trial", "trial": trial.number}]


def discard_trial(state: State, number: Any, reason: Any) -> list[Entry]:
    """The entries that make a trial count for nothing; or, with no reason, count again."""
    trial = find_trial(state, number)
    if state.definition.pbt:
        raise BadInput("under PBT, later trials resume from earlier ones, so none can be discarded.")
    if reason is None:
        return (
            []
            if trial.discarded is None
            else [{"op": "discard_trial", "trial": trial.number, "reason": None}]
        )
    if not (isinstance(reason, str) and reason.strip() and len(reason) <= MAX_REASON):
        raise BadInput(
            f'give a reason of up to {MAX_REASON:,} characters, such as "the disk was full"; not {brief(reason)}.'
        )
    return [*stop_trial(state, number), {"op": "discard_trial", "trial": trial.number, "reason": reason}]


def ask_stack(state: State, number: Any) -> list[Entry]:
    trial = find_trial(state, number)
    if trial.state != "running":
        raise BadInput(f"trial {number} is {trial.state}; only a running trial has a stack.")
    return [{"op": "ask_stack", "trial": trial.number}]


def enqueue(state: State, params: Any, tags: Any, pickles: objects.Pickles) -> list[Entry]:
    """The entries that enqueue a trial, in each group that it fits. Values' pickles are added to `pickles`."""
    if (
        not isinstance(params, Mapping)
        or len(params) > MAX_PARAMS
        or not all(isinstance(k, str) for k in params)
    ):
        raise BadInput(f'enqueue takes a dict of parameters, such as {{"lr": 0.01}}, not {brief(params)}.')
    tags = _listed_tags(tags)
    definition = state.definition
    space = definition.space
    table: Json = {}
    given = plain(_by_name(definition, params, "", table, pickles), "an enqueued parameter")
    flat = space.flatten(given)
    for label in flat:
        _check_enqueued(definition, label, flat)
    given = _nested(space, given, flat)
    definition.objective.check_names(list(given), space)
    for name in given:
        if name in definition.repeats:
            raise BadInput(
                f"{name!r} is among the repeats, and each is run for what is enqueued. Leave it out."
            )
    tags = [str(plain(tag, "a tag")) for tag in tags]
    wanted = {name: given[name] for name in definition.group_names if name in given}
    fitting = [group for group in state.groups if key_of(wanted, group.params) == key_of(wanted, given)]
    if not fitting:
        raise BadInput(f"the sweep has no group with {brief(wanted)}. Add it to each.")
    entries: list[Entry] = [
        {"op": "enqueue", "params": group.params | given, "tags": tags} for group in fitting
    ]
    if not table:
        return entries
    return [{"op": "update", "set": {"objects": objects.joined(definition.objects, table)}}, *entries]


def _listed_tags(tags: Any) -> list[Any]:
    if isinstance(tags, str):
        return [tags]
    if isinstance(tags, set):
        tags = list(tags)
    if not isinstance(tags, list | tuple) or len(tags) > MAX_TAGS:
        raise BadInput(
            f'tags must be a list of at most {MAX_TAGS} words, such as ["baseline"], not {brief(tags)}.'
        )
    return list(tags)


def _check_enqueued(definition: Definition, label: str, flat: Json) -> None:
    """Refuse the value with this label if it does not fit the space. `flat` has all the enqueued values."""
    space = definition.space
    if label in space.params:
        param, value = space.params[label], flat[label]
        if isinstance(param, Uniform | Integer | Distribution) and not is_number(value):
            raise BadInput(f"{label!r} is {param!r}, so its value must be a number, not {brief(value)}.")
        return
    if any(known.startswith(label + ".") for known in space.params):
        raise BadInput(f"{label!r} is a group of parameters, so its value must be a dict.")
    if any(len(path) > 1 and label.startswith(path[0] + ".") for path in space.paths.values()):
        raise BadInput(f"{label!r} is not in the space.{did_you_mean(label, space.params)}")
    # A command has no signature to check a name against.
    if definition.objective.command and (hint := did_you_mean(label, space.params.keys() - flat.keys())):
        warn(f"{label!r} is not in the space, and is passed on as it is.{hint}")


def _nested(space: Space, given: Json, flat: Json) -> Json:
    """The parameters with each one that was given by its label, such as "model.depth", moved into its group."""
    top = {name: value for name, value in given.items() if name not in space.params or name in space.names}
    return top | {name: value for name, value in space.nest(flat).items() if name in top or value != {}}


def _by_name(
    definition: Definition, params: Mapping[str, Any], prefix: str, table: Json, pickles: Any
) -> Json:
    """Parameters with a name for each value that is not JSON: the space's own, or one that `table` gets."""
    found: Json = {}
    for key, value in params.items():
        label = f"{prefix}{key}"
        if isinstance(value, Mapping) and any(
            each.startswith(f"{label}.") for each in definition.space.params
        ):
            found[key] = _by_name(definition, value, f"{label}.", table, pickles)
            continue
        found[key], is_object = named(value, "an enqueued parameter")
        known = definition.objects.get(label, {})
        if not (is_object or known) or (not is_object and canonical(found[key]) in known):
            continue
        if "trial" in definition.objective.special(definition.space) and label not in definition.space.params:
            continue  # The objective has the object itself, among the choices that it suggests from.
        entry = stored_object(value, label, definition.objective.command is not None, pickles)
        if name := next((name for name, each in known.items() if essence(each) == essence(entry)), None):
            found[key] = json.loads(name)
        elif is_object:
            if canonical(found[key]) in known:
                found[key] = f"{found[key]} #{len(known) + 1}"
            table[label] = {canonical(found[key]): entry}
    return found


def has_failed(trial: TrialRecord) -> bool:
    return trial.state == "failed"


def is_stopped_by_hand(trial: TrialRecord) -> bool:
    return trial.state == "stopped" and trial.must_stop


def retry(state: State, which: Callable[[TrialRecord], bool]) -> list[Entry]:
    """The entries that retry some trials: those of the current code, or else of the latest code that has any."""
    found = [trial for trial in state.trials if which(trial) and trial.discarded is None]
    if not found:
        return []
    is_current = any(not trial.is_earlier for trial in found)
    own = state.family if is_current else state.versions[found[-1].code].family
    entry: Entry = {"op": "retry", "trials": [trial.number for trial in found if trial.code in own]}
    return [entry] if is_current else [keep(state, found[-1].code), entry]


def stopped_by_hand(state: State) -> list[TrialRecord]:
    return list(filter(is_stopped_by_hand, state.trials.current)) if state.trials.counts["stopped"] else []


def keep(state: State, version: str) -> Entry:
    return {"op": "keep", "versions": [state.definition.objective.version, version]}


def update(state: State, given: Json, pickles: objects.Pickles) -> Json:
    """The settings that change."""
    definition = state.definition
    if "space" in given:
        given = given | {"space": Space.of(given["space"], definition.group_leaves)}
    changes = read_settings(given, definition.each)
    if "space" in given:
        table = object_table(given["space"], definition.objective.command is not None, pickles)
        if each := definition.each:  # Groups no longer have spaces of their own, nor counts of their points.
            changes["each"] = each | {"groups": [{"params": group["params"]} for group in each["groups"]]}
        if table:
            changes["objects"] = objects.joined(definition.objects, table)
        if definition.allowed:
            changes["allowed"] = None
    Definition.from_json(state.settings | changes).check()
    return changes
