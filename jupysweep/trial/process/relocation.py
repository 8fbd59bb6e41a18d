"""Give a pickled function the paths that it would have had, if its script had been run where the trial runs."""

import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable
from pathlib import PurePath
from typing import Any


def moved(text: str, home: str, root: str) -> str:
    """A path in the project at `home`, as a path in its copy. What only this host has under `home` stays."""
    if home == root or not f"{text}/".startswith(f"{home}/"):
        return text
    there = root + text[len(home) :]
    return there if os.path.lexists(there) or not os.path.lexists(text) else text


def to_copy(home: str | None, root: str) -> Callable[[Any], None] | None:
    """What rewrites the paths that an unpickled thing holds, where a host runs a copy of the project."""
    if not home or home == root:
        return None

    def convert(value: Any) -> Any:
        if type(value) is str:
            return moved(value, home, root)
        if isinstance(value, PurePath):
            return type(value)(moved(str(value), home, root))
        return tuple(map(convert, value)) if type(value) is tuple and len(value) < 100 else value

    return functools.partial(_rewrite, convert)


def _rewrite(convert: Callable[[Any], Any], thing: Any) -> None:
    if type(thing) is list:
        thing[:] = map(convert, thing)
    elif type(thing) is dict:
        thing.update({key: convert(value) for key, value in thing.items()})
    elif isinstance(thing, functools.partial):
        thing.__setstate__((thing.func, convert(thing.args), thing.keywords, vars(thing)))  # type: ignore[attr-defined]
    elif isinstance(thing, types.FunctionType) and thing.__globals__ is not _globals_of_module(thing):
        _rewrite(convert, thing.__globals__)
        thing.__defaults__ = convert(thing.__defaults__)
        for cell in thing.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                cell.cell_contents = convert(cell.cell_contents)
    elif (
        not isinstance(thing, type | types.ModuleType | types.FunctionType)
        and type(getattr(thing, "__dict__", None)) is dict
    ):
        _rewrite(convert, vars(thing))


def _globals_of_module(function: types.FunctionType) -> Any:
    return getattr(sys.modules.get(function.__module__), "__dict__", None)


def move_files_of_main(function: Any, in_own: Callable[[str], str]) -> None:
    """A script's functions are pickled with its `__file__`. In a trial's own folder, that is the one there."""
    while isinstance(function, functools.partial):
        function = function.func
    held = [function, type(function).__call__, *vars(sys.modules["__main__"]).values()]
    for names in (each.__globals__ for each in held if isinstance(each, types.FunctionType)):
        if isinstance(names.get("__file__"), str):
            names["__file__"] = in_own(os.path.abspath(names["__file__"]))
