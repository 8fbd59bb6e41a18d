"""Observe the load and save functions of common libraries that open files in C. Each call goes on unchanged.

A write by any other library is found later, from the project's sizes and times. This only says sooner whose it is.
The table lists every patch. All are of public names.
"""

from __future__ import annotations

import errno
import functools
import os
from typing import Any

from ..trial.startup.patching import around, when_imported
from ..trial.startup.watch import Watch

_READ, _WRITE = os.O_RDONLY, os.O_WRONLY | os.O_TRUNC

# For each module: a function, the position and the name of its path, and how it opens that.
_FUNCTIONS: dict[str, list[tuple[str, int, str, int | None]]] = {
    "torch": [
        ("save", 1, "f", _WRITE),
        ("jit.ScriptModule.save", 1, "f", _WRITE),
        ("jit.load", 0, "f", _READ),
    ],
    "safetensors": [("safe_open", 0, "filename", _READ), ("serialize_file", 1, "filename", _WRITE)],
    "h5py": [("File.__init__", 1, "name", None)],
    "xgboost": [("Booster.save_model", 1, "fname", _WRITE), ("Booster.load_model", 1, "fname", _READ)],
    "lightgbm": [("Booster.save_model", 1, "filename", _WRITE), ("Booster.__init__", 3, "model_file", _READ)],
    "catboost": [("CatBoost.save_model", 1, "fname", _WRITE), ("CatBoost.load_model", 1, "fname", _READ)],
    "cv2": [("imwrite", 0, "filename", _WRITE), ("imread", 0, "filename", _READ)],
}


def install(watch: Watch) -> None:
    for name, functions in _FUNCTIONS.items():
        for each in functions:
            when_imported(name, functools.partial(_observe, watch, *each))


def _observe(watch: Watch, where: str, position: int, keyword: str, flags: int | None, module: Any) -> None:
    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        path = args[position] if len(args) > position else kwargs.get(keyword)
        if not isinstance(path, (str, os.PathLike)):
            return original(*args, **kwargs)
        how = flags
        if how is None:  # Its next argument is a mode.
            mode = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
            how = {"r": _READ, "r+": os.O_RDWR, "a": os.O_RDWR | os.O_APPEND}.get(mode, _WRITE)
        watch.saw(path, how)
        try:
            return original(*args, **kwargs)
        except Exception:
            if how == _WRITE:
                with watch.unwatched():
                    _raise_if_full(os.fspath(path))
            raise

    *owners, name = where.split(".")
    around(functools.reduce(getattr, owners, module), name, call)


def _raise_if_full(path: str) -> None:
    """A library's own words for a full disk do not say so."""
    import tempfile  # It is slow to import, and every Python of a trial imports this module.

    try:
        with tempfile.TemporaryFile(dir=os.path.dirname(path) or ".") as probe:
            probe.write(os.urandom(1 << 20))
            os.fsync(probe.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, os.path.abspath(path)) from None
