"""The values of parameters that are not JSON, as the folder holds them.

A *table* has, for each parameter's label and each value's name as canonical text, how to make that value: its
`literal`, or its pickle's `file` and `version`. Where it has a `plain` form as JSON, a command gets that. A trial of
another sweep has its `checkpoint`: see `record.inputs`.
"""

import ast
from collections.abc import Callable
from typing import Any

from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical

Pickles = dict[str, bytes]


def joined(old: Json, new: Json, space: Space | None = None) -> Json:
    """Two tables as one. Old names stay, for the trials that have them, unless `space` has them as plain values."""
    table = {}
    for label in dict.fromkeys([*old, *new]):
        param = space.params.get(label) if space else None
        plain_now = {canonical(value) for value in getattr(param, "values", [getattr(param, "value", None)])}
        kept = {
            name: entry for name, entry in old.get(label, {}).items() if not (param and name in plain_now)
        }
        table[label] = kept | new.get(label, {})
    return {label: entries for label, entries in table.items() if entries}


def of_trial(table: Json, space: Space, params: Json) -> list[tuple[list[str], Json]]:
    """The path of each of these parameters that is only a name, and how to make its value."""
    point = space.flatten(params) | params if table else {}
    found = ((label, table[label].get(canonical(value))) for label, value in point.items() if label in table)
    return [(list(space.paths.get(label, [label])), entry) for label, entry in found if entry]


def replaced(params: Json, path: list[str], value: Any) -> Json:
    """A copy of nested parameters, with another value at a path."""
    return params | {path[0]: replaced(params[path[0]], path[1:], value) if path[1:] else value}


def with_paths(entry: Json, locate: Callable[[str], str]) -> Json:
    """An entry in which each path has been passed through `locate`."""
    return entry | {key: locate(entry[key]) for key in ("file", "checkpoint") if key in entry}


def as_values(params: Json, table: Json, space: Space, load: Callable[[str], Any]) -> Json:
    """Parameters with the objects themselves in place of their names. One that has a plain form keeps its name."""
    for path, entry in of_trial(table, space, params):
        if "plain" not in entry:
            value = load(entry["file"]) if "file" in entry else ast.literal_eval(entry["literal"])
            params = replaced(params, path, value)
    return params
