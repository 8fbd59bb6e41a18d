"""Steering, checked against the state, as entries for the ledger."""

import json
from collections.abc import Mapping
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, warn
from jupysweep.project.objects import object_table, stored_object
from jupysweep.record.entries import Entry
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec import objects
from jupysweep.spec.definition import Definition, essence, read_settings
from jupysweep.spec.distributions import Distribution
from jupysweep.spec.names import named
from jupysweep.spec.params import Integer, Uniform
from jupysweep.spec.space import MAX_PARAMS, Space
from jupysweep.spec.values import Json, canonical, is_number, plain, whole

MAX_TAGS = 100


def find_trial(state: State, number: Any) -> TrialRecord:
    if not 0 <= whole(number, "a trial's number") < len(state.trials):
        known = f"its trials are 0 to {len(state.trials) - 1}" if state.trials else "it has none yet"
        raise BadInput(f"the sweep has no trial {brief(number)}; {known}.")
    return state.trials[int(number)]


def stop_trial(state: State, number: Any) -> list[Entry]:
    trial = find_trial(state, number)
    return [] if trial.state in FINAL else [{"op": "stop_trial", "trial": trial.number}]


def ask_stack(state: State, number: Any) -> list[Entry]:
    trial = find_trial(state, number)
    if trial.state != "running":
        raise BadInput(f"trial {number} is {trial.state}; only a running trial has a stack.")
    return [{"op": "ask_stack", "trial": trial.number}]


def enqueue(state: State, params: Any, tags: Any, pickles: objects.Pickles) -> list[Entry]:
    """Adds the pickles of any values that need one."""
    if (
        not isinstance(params, Mapping)
        or len(params) > MAX_PARAMS
        or not all(isinstance(k, str) for k in params)
    ):
        raise BadInput(f'enqueue takes a dict of parameters, such as {{"lr": 0.01}}, not {brief(params)}.')
    tags = [tags] if isinstance(tags, str) else list(tags) if isinstance(tags, set) else tags
    if not isinstance(tags, list | tuple) or len(tags) > MAX_TAGS:
        raise BadInput(
            f'tags must be a list of at most {MAX_TAGS} words, such as ["baseline"], not {brief(tags)}.'
        )
    space = state.definition.space
    table: Json = {}
    given = plain(_by_name(state.definition, params, "", table, pickles), "an enqueued parameter")
    flat = space.flatten(given)
    for label, value in flat.items():
        if label not in space.params and any(known.startswith(label + ".") for known in space.params):
            raise BadInput(f"{label!r} is a group of parameters, so its value must be a dict.")
        if label not in space.params and any(
            len(p) > 1 and label.startswith(p[0] + ".") for p in space.paths.values()
        ):
            raise BadInput(f"{label!r} is not in the space.{did_you_mean(label, space.params)}")
        if isinstance(space.params.get(label), Uniform | Integer | Distribution) and not is_number(value):
            raise BadInput(
                f"{label!r} is {space.params[label]!r}, so its value must be a number, not {brief(value)}."
            )
        is_command = state.definition.objective.command  # It has no signature to check a name against.
        if (
            is_command
            and label not in space.params
            and (hint := did_you_mean(label, space.params.keys() - flat.keys()))
        ):
            warn(f"{label!r} is not in the space, and is passed on as it is.{hint}")
    # A nested parameter may be given by its label.
    given = {name: value for name, value in given.items() if name not in space.params or name in space.names}
    given |= {name: value for name, value in space.nest(flat).items() if name in given or value != {}}
    state.definition.objective.check_names(list(given), space)
    for name in given.keys() & state.definition.repeats.keys():
        raise BadInput(f"{name!r} is among the repeats, and each is run for what is enqueued. Leave it out.")
    entry: Entry = {"op": "enqueue", "params": given, "tags": [str(plain(tag, "a tag")) for tag in tags]}
    new: Entry = {"op": "update", "set": {"objects": objects.joined(state.definition.objects, table)}}
    return [new, entry] if table else [entry]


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
            found[key] = f"{found[key]} #{len(known) + 1}" if canonical(found[key]) in known else found[key]
            table[label] = {canonical(found[key]): entry}
    return found


def retry_failed(state: State) -> list[Entry]:
    """With no failed trial in the current code, it is for the latest code that has one."""
    failed = [trial for trial in state.trials if trial.state == "failed"]
    if not failed:
        return []
    own = state.family if state.trials.counts["failed"] else state.versions[failed[-1].code].family
    retry: Entry = {"op": "retry", "trials": [trial.number for trial in failed if trial.code in own]}
    return [retry] if own is state.family else [keep(state, failed[-1].code), retry]


def stopped_by_hand(state: State) -> list[int]:
    return (
        [trial.number for trial in state.trials.current if trial.state == "stopped" and trial.must_stop]
        if state.trials.counts["stopped"]
        else []
    )


def retry_stopped(state: State) -> list[Entry]:
    return [{"op": "retry", "trials": numbers}] if (numbers := stopped_by_hand(state)) else []


def keep(state: State, version: str) -> Entry:
    return {"op": "keep", "versions": [state.definition.objective.version, version]}


def update(state: State, given: Json, pickles: objects.Pickles) -> Json:
    """The settings that change."""
    changes, definition = read_settings(given), state.definition
    if "space" in given:
        table = object_table(Space.of(given["space"]), definition.objective.command is not None, pickles)
        changes |= {"objects": objects.joined(definition.objects, table)} if table else {}
    changes |= {"allowed": None} if "space" in given and definition.allowed else {}
    Definition.from_json(state.settings | changes).check()
    return changes
