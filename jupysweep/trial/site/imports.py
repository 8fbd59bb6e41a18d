"""Import the frozen project's modules, and run its script, under their live paths."""

from __future__ import annotations

import contextlib
import importlib._bootstrap_external as machinery
import marshal
import os
import sys
import types
import zlib
from typing import Any

from .patching import around
from .paths import Paths

_Loader: Any = machinery.SourceFileLoader


class _AheadOfInstalled:
    """Finds the top modules that were frozen from an editable install, which may be absent or elsewhere here."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._folders:
            return None
        return machinery.PathFinder.find_spec(name, [*sys.path[:1], self._folders[name]])


def install(paths: Paths) -> None:
    """Call it after `file_hooks.install`: the import system then sees the files that `os` does."""
    machinery._os = types.SimpleNamespace(**{**vars(machinery._os), "stat": os.stat, "listdir": os.listdir})  # type: ignore[attr-defined]
    sys.path_importer_cache.clear()
    if paths.frozen.modules:
        sys.meta_path.insert(
            sys.meta_path.index(machinery.PathFinder), _AheadOfInstalled(paths.frozen.modules)
        )

    def get_code(original: Any, loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        copy = paths.locate(path, "read")[0]
        return original(loader, name) if copy is path else _compiled(copy, path)

    def get_data(original: Any, loader: Any, path: str) -> Any:
        return original(loader, path if path.endswith(".pyc") else paths.locate(path, "read")[0])

    around(_Loader, "get_code", get_code)
    around(_Loader, "get_data", get_data)


def _compiled(copy: str, path: str) -> Any:
    """Its bytecode lies beside the copy. In the user's __pycache__, their own next run would take it for theirs."""
    cache = f"{copy}.{zlib.crc32(os.fsencode(path)):x}.{sys.implementation.cache_tag}.{sys.flags.optimize}"
    with contextlib.suppress(OSError, EOFError, ValueError), open(cache, "rb") as file:
        return marshal.loads(file.read())
    with open(copy, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    with contextlib.suppress(OSError), open(cache, "wb") as target:
        target.write(marshal.dumps(code))
    return code


def take_over_script(paths: Paths) -> None:
    """Python opens its script in C, unless a path hook takes that for a package. It then calls on runpy."""
    given = sys.argv[0] if getattr(sys, "argv", None) else ""
    script = os.path.join(os.getcwd(), given) if given.endswith(".py") else ""
    try:
        copy = paths.locate(script, "read")[0]
    except FileNotFoundError:  # It is new since the project was frozen, so a shell or a program has made it.
        return
    if copy is script:
        return
    import runpy

    def hook(path: str) -> Any:
        if os.path.join(os.getcwd(), path) != script:
            raise ImportError
        return hook

    def run(*_: Any) -> None:
        sys.path_hooks.remove(hook)
        sys.path_importer_cache.pop(sys.path[0], None)
        sys.path[:1] = (
            [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(os.path.realpath(script))]
        )
        names = vars(sys.modules["__main__"])
        names.update(__file__=script, __cached__=None, __loader__=_Loader("__main__", script))
        exec(_compiled(copy, script), names)

    sys.path_hooks.insert(0, hook)
    runpy._run_module_as_main = run  # type: ignore[attr-defined]
