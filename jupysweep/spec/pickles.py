"""Pickle a user's code, and say what stops it."""

import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import types
import warnings
from pathlib import Path
from typing import IO, Any

import cloudpickle

from jupysweep.errors import BadInput
from jupysweep.spec.fingerprint import Fingerprint, is_environment, uses

LARGE_BYTES = 100 * 2**20

# A pickle of format 1 names what the objective took from jupysweep by where that was then.
_MOVED_MODULES = {"jupysweep.trial.api": "jupysweep.trial.process.api"}
_MOVED = {("jupysweep.spec.params", "Law"): ("jupysweep.spec.distributions", "WandbDistribution")}


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Cloudpickle would write out the whole environment, tokens and all. Here it stands for the reader's own."""

    def reducer_override(self, thing: Any) -> Any:
        if thing is os.environ or thing is os.environb:
            return getattr, (os, "environ" if thing is os.environ else "environb")
        if isinstance(thing, types.ModuleType) and type(thing) is not types.ModuleType:
            # Cloudpickle knows only plain modules: not optuna.integration, or torch.backends.cudnn.
            for name in (name for name, each in list(sys.modules.items()) if each is thing):
                return importlib.import_module, (name,)
        return super().reducer_override(thing)


def dumps(thing: Any) -> bytes:
    stream = io.BytesIO()
    Pickler(stream).dump(thing)
    return stream.getvalue()


class _CodePickler(Pickler):
    """Also collects the notebook cells that the pickled functions came from."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.cells: dict[str, list[str]] = {}

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, types.CodeType):
            return super().reducer_override(thing)
        file = thing.co_filename
        if file in linecache.cache and not Path(file).exists():
            self.cells[file] = linecache.getlines(file)
        return marshal.loads, (marshal.dumps(thing),)  # Cloudpickle would drop the file's name.


class _CopiesPickler(_CodePickler):
    """Of a copy of the environment, it keeps what was changed. Only a persistent id can replace a plain dict."""

    def persistent_id(self, thing: Any) -> Any:
        if not is_environment(thing):
            return None
        return id(thing), [(name, value) for name, value in thing.items() if os.environ.get(name) != value]


class Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._environments: dict[int, dict[str, str]] = {}

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*_MOVED.get((module, name), (_MOVED_MODULES.get(module, module), name)))

    def persistent_load(self, pid: Any) -> dict[str, str]:
        return self._environments.setdefault(pid[0], {**os.environ, **dict(pid[1])})


def pickled(thing: Any, what: str, fingerprint: Fingerprint) -> bytes:
    """Two pickles: of `thing`, and of its cells' lines by file name, for tracebacks.

    If `thing` has no pickle, or a large one, say which of the things that it uses is the cause.
    """
    stream = io.BytesIO()
    try:
        pickler = (_CopiesPickler if fingerprint.copies_environment else _CodePickler)(stream)
        pickler.dump(thing)
        data: bytes = stream.getvalue() + cloudpickle.dumps(pickler.cells)
    except Exception as error:
        raise BadInput(
            f"{what} cannot be sent to a trial{_blame(thing, None)}: {error}. "
            "Create that inside the function instead."
        ) from None
    if len(data) > LARGE_BYTES:
        warnings.warn(
            f"{what} takes {len(data) >> 20} MB{_blame(thing, len(data) // 2)}, which is copied into the "
            "sweep's folder. To avoid that, load the data inside the function.",
            stacklevel=6,
        )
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
            return len(cloudpickle.dumps(value)) > (over_bytes or float("inf"))
        except Exception:
            return True

    chain, seen = [], {id(thing)}
    while found := next(((w, v) for w, v in uses(thing) if id(v) not in seen and guilty(v)), None):
        words, thing = found
        chain.append(words)
        seen.add(id(thing))
    return f" because it uses {', which uses '.join(chain)} (a {type(thing).__name__})" if chain else ""
