"""Identify a user's code and data across kernel restarts, in which their pickles differ."""

import argparse
import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TORCH = ("lightning", "pytorch_lightning", "torch")
_SLOW = (*_TORCH, "numpy", "optuna", "pandas", "scipy", "sklearn")
_INSTALLED = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")


class Fingerprint:
    """What a walk over the user's own code and data behind `thing` finds.

    Attributes:
        version: A short hash, free of addresses and line numbers.
        packages: The installed packages that the code has imported.
        source_files: The user's own modules that it needs, which its pickle names and does not hold.
        slow_imports: The slow libraries that its functions import as they run, which a template can load.
        copies_environment: Whether it holds a copy of `os.environ`.
    """

    def __init__(self, thing: Any) -> None:
        digest = hashlib.sha256()
        modules: list[types.ModuleType] = []
        codes: list[types.CodeType] = []
        self.copies_environment = False
        for item in _walk(thing):
            if _is_plain(item):
                digest.update(repr(item).encode(errors="backslashreplace"))
            elif isinstance(item, types.ModuleType):
                modules.append(item)
            elif isinstance(item, types.CodeType):
                codes.append(item)
            elif is_environment(item):
                self.copies_environment = True
        while isinstance(thing, functools.partial):
            thing = thing.func
        self.version = digest.hexdigest()[:12]
        installed = (each for each in modules if "-packages/" in (vars(each).get("__file__") or ""))
        self.packages = sorted({each.__name__.partition(".")[0] for each in installed})
        self.source_files = [str(m.__file__) for m in modules if m.__name__ != "__main__" and _own_source(m)]
        codes += [thing.__code__] if isinstance(thing, types.FunctionType) else []
        self.slow_imports = _slow_imports(codes, self.packages)


def is_environment(item: Any) -> bool:
    """Whether it is a dict with most of this process's environment in it."""
    if type(item) is not dict or "PATH" not in item:
        return False
    return sum(
        item.get(name) is not None and str(item[name]) == value for name, value in os.environ.items()
    ) > max(2, len(os.environ) // 2)


def _is_plain(item: Any) -> bool:
    return item is None or isinstance(item, bool | int | float | complex | str | bytes | Path)


def _walk(thing: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    pending = [thing]
    while pending:
        item = pending.pop()
        if _is_plain(item):
            yield item
        elif isinstance(item, set | frozenset):
            pending += sorted(each for each in map(repr, item) if " at 0x" not in each)
        elif isinstance(item, tuple):
            pending += item
        elif id(item) not in seen:
            seen[id(item)] = item
            pending += _contents(item)
            yield item


def _slow_imports(codes: list[types.CodeType], packages: list[str]) -> list[str]:
    if any(name in ("environ", "putenv", "load_dotenv") for code in codes for name in code.co_names):
        return []  # It may set a variable that they read as they are imported.
    steps = (step for code in codes for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    slow = list(dict.fromkeys(step.argval for step in steps if step.argval.partition(".")[0] in _SLOW))
    uses_torch = any(name.partition(".")[0] in _TORCH for name in [*slow, *packages])
    return (
        slow + ["torch._dynamo"] * uses_torch
    )  # Every optimizer imports it as it is made, in about a second.


def _contents(item: Any) -> list[Any]:
    if isinstance(item, types.CodeType):
        return [item.co_code, item.co_names, item.co_varnames, item.co_consts]
    if isinstance(item, list):
        return item
    if is_environment(item):
        return [pair for pair in item.items() if os.environ.get(pair[0]) != pair[1]]
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, types.ModuleType):
        source = _own_source(item)
        if source is None:
            return [item.__name__]
        return [source, *filter(None, map(inspect.getmodule, filter(_is_code, list(vars(item).values()))))]
    if _is_code(item) and not _travels_by_value(item):
        return [item.__qualname__, sys.modules.get(item.__module__)]
    used = [value for _, value in uses(item)]
    if isinstance(item, types.FunctionType):
        return [item.__code__, *used]
    return used or [type(item).__qualname__, *_data(item)]


def _data(item: Any) -> list[Any]:
    """What a library's object holds, if it is data or settings. Any other's insides change by themselves."""
    kind = type(item)
    library = kind.__module__.partition(".")[0]
    if library in ("numpy", "pandas", "torch") and hasattr(kind, "__array__"):
        try:
            array = (item.detach() if library == "torch" else item).__array__()
        except (TypeError, RuntimeError):  # A tensor that NumPy has no form for.
            return [repr(item)]
        if array.dtype.hasobject:
            return [repr([each for each in array.flat if _is_plain(each)])]
        return [hashlib.sha256(array.tobytes()).digest()]
    if kind.__name__ == "RandomState":
        return [item.get_state()]
    if library == "optuna" or isinstance(item, argparse.Namespace | types.SimpleNamespace):
        return [getattr(item, "__dict__", None)]
    if dataclasses.is_dataclass(kind):
        return [getattr(item, each.name, None) for each in dataclasses.fields(kind)]
    return [repr(item)] if library in ("omegaconf", "datetime", "decimal") or kind is range else []


def _is_code(item: Any) -> bool:
    return isinstance(item, types.FunctionType | type | types.ModuleType)


def _travels_by_value(code: Any) -> bool:
    return code.__module__ == "__main__" or code.__module__ not in sys.modules or "<" in code.__qualname__


def _own_source(module: types.ModuleType) -> bytes | None:
    file = vars(module).get("__file__") or ""
    if not file.endswith(".py") or file.startswith(_INSTALLED) or "-packages/" in file:
        return None
    try:
        return Path(file).read_bytes()
    except OSError:
        return None


def uses(thing: Any) -> Iterator[tuple[str, Any]]:
    """What travels with `thing` in its pickle, each with the words that name it to a user."""
    if isinstance(thing, functools.partial):
        yield "its function", thing.func
        yield from ((f"the bound argument {n + 1}", value) for n, value in enumerate(thing.args))
        yield from ((f"the bound argument {name!r}", value) for name, value in thing.keywords.items())
    elif isinstance(thing, types.MethodType):
        yield "its function", thing.__func__
        yield "its object", thing.__self__
    elif isinstance(thing, types.FunctionType):
        if not _travels_by_value(thing):
            return
        for name in dict.fromkeys(_global_names(thing.__code__)):
            if name in thing.__globals__:
                yield f"the global {name!r}", thing.__globals__[name]
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell that is still empty.
                yield f"the enclosed variable {name!r}", cell.cell_contents
        for default in (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()):
            yield "a default argument", default
    elif isinstance(thing, type):
        if _travels_by_value(thing):
            for name, value in vars(thing).items():
                if isinstance(value, types.FunctionType) or not name.startswith("_"):
                    yield f"{thing.__name__}.{name}", getattr(value, "__func__", value)
    elif _travels_by_value(type(thing)) or _own_source(sys.modules[type(thing).__module__]) is not None:
        yield "its class", type(thing)
        yield from ((f"the attribute {k!r}", v) for k, v in getattr(thing, "__dict__", {}).items())


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL"))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)
