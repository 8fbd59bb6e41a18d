"""The values of parameters that are not JSON, as the folder holds them.

A *table* has, for each parameter's label and each value's name as canonical text, how to make that value: its
`literal`, or its pickle's `file` and `version`. Where it has a `plain` form as JSON, a command gets that.
"""

import contextlib
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.names import literal_of, named
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, pickle_name, plain

Pickles = dict[str, bytes]


def table_of(space: Space, is_command: bool, pickles: Pickles) -> Json:
    """Adds the pickles that the table names."""
    return {
        label: {name: stored(value, label, is_command, pickles) for name, value in param.objects.items()}
        for label, param in space.params.items()
        if param.objects
    }


def stored(value: Any, label: str, is_command: bool, pickles: Pickles) -> Json:
    literal = literal_of(value)
    if is_command:
        with contextlib.suppress(BadInput):
            return {"plain": plain(value, label)}
        if literal is None:
            raise BadInput(
                f"{label!r} has a {type(value).__name__} among its values, and a command takes only text."
            )
        return {"plain": literal}
    if literal is not None:
        return {"literal": literal}
    from jupysweep.spec.code.fingerprint import Fingerprint
    from jupysweep.spec.code.pickles import pickled

    fingerprint = Fingerprint((value, named(value, label)))
    data = pickled(value, f"a value of {label!r}", fingerprint)
    pickles[pickle_name(data)] = data
    return {"file": pickle_name(data), "version": fingerprint.version}


def joined(old: Json, new: Json, space: Space | None = None) -> Json:
    """Earlier names stay, for the trials that have them; but not those that `space` now has as plain values."""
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
