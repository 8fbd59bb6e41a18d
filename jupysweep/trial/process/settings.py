"""Give a trial what the notebook or script that made its sweep had set. See `project.settings`."""

import builtins
import dataclasses
import functools
import io
import logging
import sys
from typing import Any

from jupysweep.project.pickles import load_code
from jupysweep.trial.startup.patching import when_imported


def apply(file: str) -> None:
    with open(file, "rb") as stream:
        settings = load_code(stream)
    sys.argv[:] = settings["argv"] or sys.argv[:1]
    vars(builtins).setdefault("display", _display)
    for (module, *path), data in settings["modules"].items():
        when_imported(module, functools.partial(_change, path, data))
    for name, data in settings["libraries"].items():
        when_imported(name, functools.partial(_configure, data))
    for name, module, level, handlers in settings["logging"]:
        when_imported(module or "logging", functools.partial(_set_up_logger, name, level, handlers))


def _display(*things: Any, **kwargs: Any) -> None:
    print(*things, sep="\n")


def _change(path: list[str], data: bytes, module: Any) -> None:
    try:
        value, owner = load_code(io.BytesIO(data)), functools.reduce(getattr, path[:-1], module)
    except Exception as error:
        raise RuntimeError(
            f"{module.__name__}.{'.'.join(path)} cannot be given the value that it had"
        ) from error
    old: Any = vars(owner).get(path[-1])
    # One like it is changed in place: the module may hold it under other names too.
    is_like = type(old) is type(value)
    if is_like and type(value) in (dict, set, list):
        old.clear()
        if type(value) is list:
            old.extend(value)
        else:
            old.update(value)
    elif is_like and (type(value).__name__.endswith("Namespace") or dataclasses.is_dataclass(type(value))):
        vars(old).update(vars(value))
    else:
        setattr(owner, path[-1], value)


def _configure(data: bytes, library: Any) -> None:
    settings = load_code(io.BytesIO(data))
    if library.__name__ == "numpy":
        library.seterr(**settings)
    elif library.__name__ == "sklearn":
        library.set_config(**settings)
    elif library.__name__ == "jax":
        for name, value in settings.items():
            library.config.update(name, value)
    elif library.__name__ == "torch":
        _configure_torch(settings, library)


def _configure_torch(settings: dict[str, Any], library: Any) -> None:
    """Set torch's settings, which are named by the functions and attributes that read them."""
    warn_only = settings.pop("is_deterministic_algorithms_warn_only_enabled", False)
    for name, value in settings.items():
        *owners, last = name.split(".")
        if last.endswith("_sdp_enabled"):
            getattr(library.backends.cuda, "enable_" + last.removesuffix("_enabled"))(value)
        elif owners:
            setattr(functools.reduce(getattr, owners, library), last, value)
        elif name.startswith("are_"):
            library.use_deterministic_algorithms(value, warn_only=warn_only)
        else:
            getattr(library, "set_" + name.partition("_")[2])(value)


def _set_up_logger(name: str, level: int, handlers: list[Any], _: Any) -> None:
    logger = logging.getLogger(name)
    logger.setLevel(level)
    for file, own_level, formatter in handlers:
        handler = logging.FileHandler(file, delay=True) if file else logging.StreamHandler()
        handler.setLevel(own_level)
        handler.setFormatter(formatter)
        logger.addHandler(handler)
