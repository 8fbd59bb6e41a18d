"""Pickle a user's code, and say what stops it."""

import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO, Any

import cloudpickle

from jupysweep.errors import BadInput, see, warn
from jupysweep.project.fingerprint import (
    CachedFunction,
    Fingerprint,
    globals_of,
    is_environment,
    travels_by_value,
    uses,
)
from jupysweep.trial.startup.seeds import bit_generator_of, is_unseeded

LARGE_BYTES = 100 * 2**20

# The pickles in released folders name what they took from jupysweep by where that was then.
_MOVED_MODULES = {
    "jupysweep.spec.code.pickles": "jupysweep.project.pickles",
    "jupysweep.spec.text": "jupysweep.spec.formats.text",
    "jupysweep.trial.api": "jupysweep.trial.process.api",
}
_MOVED = {("jupysweep.spec.params", "Law"): ("jupysweep.spec.distributions", "WandbDistribution")}


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for which `os.environ` stands for the reader's own. Cloudpickle would write it out, tokens and all."""

    def reducer_override(self, thing: Any) -> Any:
        if thing is os.environ or thing is os.environb:
            return getattr, (os, "environ" if thing is os.environ else "environb")
        if isinstance(thing, types.ModuleType) and type(thing) is not types.ModuleType:
            # Cloudpickle knows only plain modules: not optuna.integration, or torch.backends.cudnn.
            for name, module in list(sys.modules.items()):
                if module is thing:
                    return importlib.import_module, (name,)
        if isinstance(thing, CachedFunction) and travels_by_value(thing):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        if isinstance(thing, functools.cached_property):
            return type(thing), (thing.func,), {"attrname": thing.attrname}
        return super().reducer_override(thing)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dumps(thing: Any) -> bytes:
    stream = io.BytesIO()
    Pickler(stream).dump(thing)
    return stream.getvalue()


class _CodePickler(Pickler):
    """A pickler that also collects the notebook cells that the pickled functions came from."""

    def __init__(self, stream: io.BytesIO, words: Collection[str]) -> None:
        super().__init__(stream)
        self._words = words
        self.cells: dict[str, list[str]] = {}

    def reducer_override(self, thing: Any) -> Any:
        if is_unseeded(thing):  # Each trial seeds it anew. A generator is made around its bit generator.
            bits = bit_generator_of(thing)
            return type(thing), () if bits is thing else (bits,)
        if not isinstance(thing, types.CodeType):
            reduced = super().reducer_override(thing)
            if isinstance(thing, types.FunctionType) and reduced is not NotImplemented:
                reduced[2][1]["__globals__"] |= globals_of(thing, self._words)
                reduced[2][1]["__globals__"].pop("get_ipython", None)  # A trial is not a notebook.
            return reduced
        file = thing.co_filename
        if file in linecache.cache and not Path(file).exists():
            self.cells[file] = linecache.getlines(file)
        return marshal.loads, (marshal.dumps(thing),)  # Cloudpickle would drop the file's name.


class _CopiesPickler(_CodePickler):
    """A pickler that keeps only what was changed in a copy of the environment.

    Only a persistent id can replace a plain dict.
    """

    def persistent_id(self, thing: Any) -> Any:
        if not is_environment(thing):
            return None
        return id(thing), [(name, value) for name, value in thing.items() if os.environ.get(name) != value]


def _import_if_still_there(name: str) -> types.ModuleType:
    """Import a module that a pickle names. One of jupysweep's may have gone since.

    Cloudpickle names `jupysweep.clusters` for any function that uses `js` and has a variable called `clusters`.
    """
    try:
        return importlib.import_module(_MOVED_MODULES.get(name, name))
    except ModuleNotFoundError:
        if not name.startswith("jupysweep."):
            raise
        return importlib.import_module("jupysweep")


class Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._environments: dict[int, dict[str, str]] = {}
        self._classes = list(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("cloudpickle.cloudpickle", "subimport"):
            return _import_if_still_there
        found = super().find_class(*_MOVED.get((module, name), (_MOVED_MODULES.get(module, module), name)))
        if (module, name) != ("cloudpickle.cloudpickle", "_class_setstate"):
            return found
        # It would write the pickle's methods, with their own copy of the globals, over a class that is here.
        return lambda kind, state: kind if kind in self._classes else found(kind, state)

    def persistent_load(self, pid: Any) -> dict[str, str]:
        return self._environments.setdefault(pid[0], {**os.environ, **dict(pid[1])})


def pickled(thing: Any, what: str, fingerprint: Fingerprint | None = None) -> bytes:
    """Two pickles: of `thing`, and of its cells' lines by file name, for tracebacks.

    If `thing` has no pickle, or a large one, say which of the things that it uses is the cause.
    """
    stream = io.BytesIO()
    fingerprint = fingerprint or Fingerprint(None)
    kind = _CopiesPickler if fingerprint.copies_environment else _CodePickler
    try:
        pickler = kind(stream, fingerprint.words)
        pickler.dump(thing)
        data: bytes = stream.getvalue() + cloudpickle.dumps(pickler.cells)
    except Exception as error:
        raise BadInput(
            f"{what} cannot be sent to a trial{_blame(thing, None)}: {error}. "
            "Create that inside the function instead. "
            f"{see('code')}"
        ) from None
    if len(data) > LARGE_BYTES:
        warn(
            f"{what} takes {len(data) >> 20} MB{_blame(thing, len(data) // 2)}, which is copied into the "
            "sweep's folder. To avoid that, load the data inside the function."
        )
    return data


def pickled_setting(value: Any, what: str, fingerprint: Fingerprint) -> bytes | None:
    """A setting's pickle; or None if it cannot be loaded again, as with a handle on a file or a C library."""
    try:
        data = pickled(value, what, fingerprint)
        Unpickler(io.BytesIO(data)).load()
    except Exception:
        return None
    return data


class _PolicyPickler(Pickler):
    def reducer_override(self, thing: Any) -> Any:
        is_lock = isinstance(thing, type(threading.Lock()))
        return (threading.Lock, ()) if is_lock else super().reducer_override(thing)


def pickled_policy(policy: Any, what: str) -> bytes:
    """A sampler or pruner as a pickle. Optuna's genetic samplers hold a lock, which is made anew."""
    stream = io.BytesIO()
    try:
        _PolicyPickler(stream).dump(policy)
    except Exception as error:
        raise BadInput(
            f"the {what} cannot be saved{_blame(policy, None)}: {error}. Have it create that on first use."
        ) from None
    return stream.getvalue()


def _blame(thing: Any, over_bytes: int | None) -> str:
    """The chain of names that leads to what cannot be pickled, or to what is over a size."""

    def guilty(value: Any) -> bool:
        try:
            return len(dumps(value)) > (over_bytes or float("inf"))
        except Exception:
            return True

    chain, seen = [], {id(thing)}
    while found := next(((w, v) for w, v in uses(thing) if id(v) not in seen and guilty(v)), None):
        words, thing = found
        chain.append(words)
        seen.add(id(thing))
    return f" because it uses {', which uses '.join(chain)} (a {type(thing).__name__})" if chain else ""


def load_code(stream: IO[bytes], visit: Callable[[Any], None] | None = None) -> Any:
    """Load what `pickled` gave. What a notebook defined goes into `__main__`, where pickle looks for it.

    Args:
        visit: Called with each container and object that the pickle has made.
    """
    unpickler = Unpickler(stream)
    thing = unpickler.load()
    if sources := stream.read():  # A sampler or a pruner has none.
        for name, lines in pickle.loads(sources).items():
            linecache.cache[name] = (0, None, lines, name)
    made = unpickler.memo.copy().values()
    if visit:
        for each in made:
            visit(each)
    main = vars(sys.modules["__main__"])
    for each in made:
        if isinstance(each, types.FunctionType | type) and each.__module__ == "__main__":
            main |= {k: v for k, v in getattr(each, "__globals__", {}).items() if not k.startswith("__")}
            if each.__qualname__.isidentifier():
                main.setdefault(each.__name__, each)
    return thing
