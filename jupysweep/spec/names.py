"""Names for the values of parameters that are not JSON. The record holds the name, and a trial gets the value."""

import ast
import enum
import os
from collections.abc import Mapping
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.values import MAX_DEPTH, Json, canonical, plain

MAX_NAME_CHARS = 100


class TrialInput:
    """A trial of another sweep. As a parameter's value, it stands for its checkpoint."""

    @property
    def input_name(self) -> str:
        raise NotImplementedError

    def as_input(self) -> Json:
        """Its entry in a table of objects. See `record.inputs`."""
        raise NotImplementedError


def is_json(value: Any) -> bool:
    """Whether a value that `plain` takes comes back from the record as it was."""
    if isinstance(value, list):
        return all(map(is_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(item) for key, item in value.items())
    if isinstance(value, tuple | enum.Enum | os.PathLike | Mapping):
        return False
    return not getattr(value, "shape", ())


def named(value: Any, what: str) -> tuple[Any, bool]:
    """What the record holds for a value, and whether that is only its name."""
    try:
        return plain(value, what), not is_json(value)
    except BadInput as error:
        if "not JSON" not in str(error) and not hasattr(value, "shape"):
            raise
    return _name(value, what, 0), True


def _name(value: Any, what: str, depth: int) -> Any:
    if isinstance(value, TrialInput):
        return value.input_name
    library = type(value).__module__.partition(".")[0]
    if hasattr(value, "when") and library == "jupysweep":
        raise BadInput(f"{what} is itself a parameter, {value!r}. Give it a name of its own, with .when().")
    if isinstance(value, list | tuple) and depth < MAX_DEPTH and len(value) < MAX_NAME_CHARS:
        return [_name(item, what, depth + 1) for item in value]
    try:
        return plain(value, what)
    except BadInput:
        pass
    if isinstance(name := getattr(value, "__name__", None), str):
        return name.strip("<>")
    try:
        text = " ".join(repr(value).split())
    except Exception:
        text = ""
    return text if 0 < len(text) <= MAX_NAME_CHARS and " at 0x" not in text else type(value).__name__


def named_apart(values: list[Any], what: str) -> tuple[list[Any], Json]:
    """A name for each value, and the values that are not JSON by their names as canonical text.

    Equal values share a name. Others that would are numbered.
    """
    pairs = [named(value, what) for value in values]
    plain_names = {canonical(name) for name, is_object in pairs if not is_object}
    names: list[Any] = []
    objects: Json = {}
    for position, (value, (name, is_object)) in enumerate(zip(values, pairs, strict=True), 1):
        key = canonical(name)
        if is_object and (key in plain_names or not is_same(objects.get(key, value), value)):
            name = f"{name if isinstance(name, str) else repr(value)[:MAX_NAME_CHARS]} #{position}"
        names.append(name)
        if is_object:
            objects[canonical(name)] = value
    return names, objects


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, TrialInput):
        return bool(one == other)
    return one is other or (literal_of(one) is not None and literal_of(one) == literal_of(other))


def literal_of(value: Any) -> str | None:
    """Python text that gives the value back, if there is any: a tuple needs no pickle."""
    try:
        text = repr(value)
        return text if type(back := ast.literal_eval(text)) is type(value) and back == value else None
    except Exception:
        return None
