"""Change a library once it is imported, and not before."""

from __future__ import annotations

import copy
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .installed import is_installed


class _AfterImport:
    """A finder that lets the others find a module, and then calls back once it has run."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[Any], object]]] = {}
        self.preparations: dict[str, list[Callable[[], object]]] = {}
        self.tell: Callable[[str, str], object] | None = None
        self._busy: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for prepare in self.preparations.pop(name, ()):
            prepare()
        if name not in self.callbacks or name in self._busy:
            return None
        self._busy.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._busy.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = copy.copy(spec.loader)  # A zip file's modules share one.
            after(spec.loader, "exec_module", self.call_back)
        return spec

    def call_back(self, module: Any) -> None:
        for callback in self.callbacks.pop(module.__name__, ()):
            try:
                callback(module)
            except (AttributeError, KeyError) as error:
                # A script's own module may have a library's name.
                if self.tell and is_installed(getattr(module, "__file__", None) or ""):
                    self.tell(module.__name__, f"{type(error).__name__}: {error}")


_finder = _AfterImport()


def on_misfit(tell: Callable[[str, str], object]) -> None:
    """Call `tell` with a module's name and the error, whenever a library lacks what a callback wants to change."""
    _finder.tell = tell


def before_import(name: str, prepare: Callable[[], object]) -> None:
    """Call `prepare` when a module is first looked for, or now if it is loaded. It may call `when_imported`."""
    if name in sys.modules:
        prepare()
        return
    _finder.preparations.setdefault(name, []).append(prepare)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Call `callback` with a module once that has run, or now if it is loaded."""
    _finder.callbacks.setdefault(name, []).append(callback)
    if name in sys.modules:
        _finder.call_back(sys.modules[name])
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def after(owner: Any, name: str, then: Callable[..., object]) -> None:
    """Make a method call `then`, with the same arguments, each time that it returns."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        then(*args, **kwargs)
        return result

    setattr(owner, name, wrapper)


def around(owner: Any, name: str, instead: Callable[..., Any]) -> None:
    """Make a method call `instead`, with the original and then its own arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return instead(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def around_property(owner: type, name: str, instead: Callable[[Any, Any], Any]) -> None:
    """Make a property call `instead`, with the original getter and then the instance."""
    original = getattr(owner, name)
    get = original.fget
    setattr(owner, name, original.getter(lambda instance: instead(get, instance)))


def caller_outside(*modules: str) -> FrameType:
    """The innermost frame that is not in one of these modules, nor in a wrapper of this module's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, *modules):
        frame = frame.f_back
    return frame
