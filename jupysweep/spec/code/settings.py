"""What the notebook or script that makes a sweep has set. `trial.process.settings` sets it again in a trial."""

import ast
import functools
import hashlib
import inspect
import logging
import os
import random
import sys
import types
from collections.abc import Callable
from typing import Any

from jupysweep.spec.code import statements
from jupysweep.spec.code.fingerprint import own_file
from jupysweep.spec.code.inspection import unbound
from jupysweep.spec.values import Json

# How to read each setting, and its default.
_TORCH = {
    "get_default_dtype": "torch.float32",
    "get_default_device": "cpu",
    "get_float32_matmul_precision": "highest",
    "are_deterministic_algorithms_enabled": "False",
    "is_deterministic_algorithms_warn_only_enabled": "False",
    "is_grad_enabled": "True",
    "is_anomaly_enabled": "False",
    "backends.cudnn.enabled": "True",
    "backends.cudnn.benchmark": "False",
    "backends.cudnn.deterministic": "False",
    "backends.cudnn.allow_tf32": "True",
}
_NUMPY = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


def of_own_modules(objective: Callable[..., Any]) -> dict[tuple[str, ...], Any]:
    """Values that the caller's statements have changed, each by its module and its attributes there."""
    modules = {name: m for name, m in list(sys.modules.items()) if name != "__main__" and own_file(m)}
    places: dict[int, list[tuple[str, ...]]] = {}
    for name, module in modules.items():
        places.setdefault(id(module), []).append((name,))
        for key, value in vars(module).items():
            is_own = not isinstance(value, type | types.FunctionType) or value.__module__ == name
            if (
                is_own
                and not key.startswith("__")
                and not isinstance(value, types.ModuleType | logging.Logger)
            ):
                places.setdefault(id(value), []).append((name, key))
    found: dict[tuple[str, ...], Any] = {}
    followed = {unbound(objective)}
    for tree, names in statements.of_caller():
        for way, attribute in statements.changes(tree, names, followed):
            holder = next((each for each in reversed(way) if id(each) in places), None)
            if not isinstance(holder, types.ModuleType | type | types.FunctionType):
                is_mutable = hasattr(holder, "__dict__") or isinstance(holder, dict | list | set)
                found |= (
                    dict.fromkeys(places[id(holder)], holder)
                    if is_mutable and holder is not os.environ
                    else {}
                )
                continue
            if holder is not way[-1]:  # Something in a class has been changed in place.
                attribute = next(
                    (k for k, v in vars(holder).items() if v is way[way.index(holder) + 1]), None
                )
            named = statements.words_of_caller() if attribute == "*" else {attribute}
            for key, value in vars(holder).items():
                if key in named and not (
                    attribute == "*" and (callable(value) or isinstance(value, types.ModuleType))
                ):
                    found[(*places[id(holder)][0], key)] = value
    return {place: value for place, value in found.items() if not _is_filled_by_use(place[-1], value)}


def _is_filled_by_use(name: str, value: Any) -> bool:
    is_setting = isinstance(
        value, int | float | str | tuple | list | dict | os.PathLike | None
    ) or inspect.isroutine(value)
    return name.startswith("_") and ("cache" in name.lower() or not is_setting)


def of_libraries() -> dict[str, Json]:
    """Those that are not the defaults."""
    found: dict[str, Json] = {}
    if torch := sys.modules.get("torch"):
        for name, default in _TORCH.items():
            try:
                value = functools.reduce(getattr, name.split("."), torch)
                value = value() if callable(value) else value
            except (AttributeError, RuntimeError):  # It is from another age of torch.
                continue
            found.setdefault("torch", {}).update({name: value} if str(value) != default else {})
    if (numpy := sys.modules.get("numpy")) and numpy.geterr() != _NUMPY:
        found["numpy"] = numpy.geterr()
    if config := sys.modules.get("sklearn._config"):
        found["sklearn"] = {k: v for k, v in config.get_config().items() if v != config._global_config[k]}
    if (jax := sys.modules.get("jax")) and jax.config.jax_enable_x64:
        found["jax"] = {"jax_enable_x64": True}
    return {name: settings for name, settings in found.items() if settings}


def of_logging() -> list[tuple[Any, ...]]:
    """Each logger's name, module, level and handlers; each of those as its file, level and format."""
    found = []
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if not isinstance(logger, logging.Logger) or type(logger).__module__ != "logging":
            continue
        top = logger.name.partition(".")[0]
        module = top if top in sys.modules and top != "__main__" else None  # That gives it its handlers.
        handlers = [
            (
                getattr(each, "baseFilename", None),
                each.level,
                each.formatter if type(each.formatter) is logging.Formatter else None,
            )
            for each in logger.handlers
            if type(each).__module__.partition(".")[0] in ("logging", "rich") and not module
            if not isinstance(each, logging.NullHandler) and getattr(each, "baseFilename", "") != os.devnull
        ]
        found += [(logger.name, module, logger.level, handlers)] if logger.level or handlers else []
    return found


def arguments() -> list[str] | None:
    """`sys.argv`, unless that is jupysweep's or a kernel's own."""
    program = sys.argv[0] if sys.argv else ""
    is_kernels = (
        "ipykernel" in program and sys.argv[1:] == sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :]
    )
    return None if is_kernels or program.endswith(("/jupysweep", "jupysweep/__main__.py")) else list(sys.argv)


def entropy() -> int | None:
    """A number from the caller's own random generators, if it has seeded any. They are left as they are."""
    states: list[Any] = []
    numpy_random, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if numpy_random and numpy_random.get_bit_generator().seed_seq is None:  # seed() clears it.
        states.append([*map(repr, numpy_random.get_state()[2:]), numpy_random.get_state()[1].tobytes()])
    if torch and torch.initial_seed() < 2**32:  # Torch seeds itself with 64 bits; people use fewer.
        states.append(torch.initial_seed())
    nodes = (node for tree, _ in statements.of_caller() for node in statements.run_in(tree))
    if not states and any(
        isinstance(n, ast.Call) and n.args and "seed" in ast.unparse(n.func) for n in nodes
    ):
        states.append(random.getstate())  # Its state does not show whether it was seeded.
    return int.from_bytes(hashlib.sha256(repr(states).encode()).digest()[:6]) if states else None
