"""Libraries that open files in C, and programs that a trial runs, go by `Paths` too."""

from __future__ import annotations

import errno
import functools
import os
import re
import shlex
from typing import Any

from .digests import of_file
from .kinds import written_by
from .patching import around, when_imported
from .paths import Paths

# For each module, its functions: the position and name of the path among their arguments, and its mode.
_TAKE_PATHS = {
    "torch": ["save 1 f write", "load 0 f read", "jit.ScriptModule.save 1 f write", "jit.load 0 f read"],
    "safetensors": ["safe_open 0 filename read", "serialize_file 1 filename write"],
    "h5py": ["File.__init__ 1 name mode"],
    "xgboost": ["Booster.save_model 1 fname write", "Booster.load_model 1 fname read"],
    "lightgbm": ["Booster.save_model 1 filename write", "Booster.__init__ 3 model_file read"],
    "catboost": ["CatBoost.save_model 1 fname write", "CatBoost.load_model 1 fname read"],
    "cv2": ["imwrite 0 filename write", "imread 0 filename read"],
    "sqlite3.dbapi2": ["connect 0 database change"],
    "dbm": ["open 0 file change"],
    "torch.export": ["save 1 f write", "load 0 f read"],
    "torch.profiler": ["profile.export_chrome_trace 1 path write"],
}


def install(paths: Paths) -> None:
    for name, functions in _TAKE_PATHS.items():
        for each in functions:
            when_imported(name, functools.partial(_hook, paths, *each.split()))
    when_imported(
        "subprocess", lambda module: around(module.Popen, "__init__", functools.partial(_popen, paths))
    )
    around(os, "system", lambda original, command: original(_line(paths, command)))


def _hook(paths: Paths, where: str, place: str, keyword: str, mode: str, module: Any) -> None:
    *owners, name = where.split(".")
    position = int(place)

    def call(original: Any, *args: Any, **kwargs: Any) -> Any:
        how = mode
        if mode == "mode":
            letter = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
            how = {"r": "read", "a": "change", "r+": "change"}.get(letter, "write")
        given = args[position] if len(args) > position else kwargs.get(keyword)
        actual, shared = paths.locate(given, how)
        if len(args) > position:
            args = (*args[:position], actual, *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = actual
        if shared and how == "read":
            paths.note("read", shared)
        try:
            result = original(*args, **kwargs)
        except Exception:
            if how == "write" and isinstance(actual, (str, os.PathLike)):
                paths.unhooked(_raise_if_full, os.fspath(actual))
            raise
        if shared and how == "write":  # What h5py has only opened may yet be anything.
            paths.note(
                "wrote", shared, os.urandom(4).hex() if mode == "mode" else paths.unhooked(of_file, shared)
            )
        return result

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


def _popen(paths: Paths, original: Any, process: Any, args: Any, *more: Any, **kwargs: Any) -> None:
    if kwargs.get("cwd") is not None:
        kwargs["cwd"] = paths.locate(kwargs["cwd"], "pass")[0]
    elif isinstance(args, str):
        args = _line(paths, args) if kwargs.get("shell") else args
    elif isinstance(args, (list, tuple)) and args and "python" not in str(args[0]):
        written = written_by(" ".join(map(str, args)))
        after = zip(map(str, args), args[1:])
        args = [args[0], *(_line(paths, w) if a == "-c" else _word(paths, w, written) for a, w in after)]
    original(process, args, *more, **kwargs)


def _line(paths: Paths, line: Any) -> Any:
    """A line for a shell, with the trial's own outputs in it."""
    if not isinstance(line, str):
        return line
    written = written_by(line)

    def replace(match: re.Match[str]) -> str:
        word = _word(paths, match[0], written)
        return match[0] if word == match[0] else shlex.quote(word)

    return re.sub(r"(?<![\w./$-])[\w./][\w./-]*", replace, line)


def _word(paths: Paths, word: Any, written: list[str]) -> Any:
    flag, equals, path = (
        os.fspath(word).rpartition("=") if isinstance(word, (str, os.PathLike)) else ("", "", "")
    )
    if not path or path[0] == "-" or len(path) > 1000:
        return word
    if path in written:
        actual, shared = paths.locate(path, "write")
        if shared:
            paths.note("wrote", shared, os.urandom(4).hex())
    else:
        actual = paths.locate(path, "pass")[0]
        if actual is path and paths.has_written(real := os.path.realpath(path)):
            paths.note("read", real)
    return word if actual is path else f"{flag}{equals}{actual}"
