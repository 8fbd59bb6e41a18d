"""Find the values in the user's own modules that are not what importing those modules gives.

What a module's source shows by itself is compared with that. For the rest, a new process imports the module once:
python -m jupysweep.project.module_values FILE reads its request from FILE, and writes its answer there.
"""

import ast
import collections
import contextlib
import enum
import functools
import importlib
import importlib.util
import json
import logging
import os
import random
import struct
import subprocess
import sys
import tempfile
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, see
from jupysweep.project import import_times
from jupysweep.project.fingerprint import CachedFunction, Fingerprint, travels_by_value

MAX_IMPORT_S = 600
# The state of a `Random` does not show whether it was seeded, so each trial gets the one that its import makes.
_NO_SETTINGS = (
    types.ModuleType,
    logging.Logger,
    random.Random,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
)
_WRAPPERS = (staticmethod, classmethod, functools.cached_property, CachedFunction)


class _Imported:
    """The values that one import of a module gave. A name is a variable's, or `Class.attribute`.

    Attributes:
        digests: The hashes of the values as the import left them.
    """

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module
        self.spec = module.__spec__
        self._file = os.path.abspath(module.__file__ or "")
        self._stamp = import_times.stamps.get(self._file) or _stamp(self._file)
        self._was_stale = _has_stale_bytecode(module) and self._file not in import_times.stamps
        tree = ast.Module([], [])
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(Path(self._file).read_bytes())
        self._imports = list(_from_imports(tree, module.__package__))
        self.digests = {name: _digest(value) for name, value in _literals(tree)}
        self._literal_names = set(self.digests)

    @property
    def is_edited(self) -> bool:
        return self._was_stale or _stamp(self._file) != self._stamp

    def differing(self) -> dict[str, Any]:
        return {name: value for name, value in self.values() if _digest(value) != self.digests.get(name)}

    def values(self) -> Iterator[tuple[str, Any]]:
        """The values that may be settings: not the module's own definitions, nor what it takes from another."""
        for name, value in list(vars(self._module).items()):
            if name.startswith("__") or not name.isidentifier() or self._is_taken(name, value):
                continue
            yield from self._within(name, value)

    def _within(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        """The value itself; or the attributes of a class or a function that the module defines under that name."""
        is_own = isinstance(value, type | types.FunctionType) and value.__module__ == self._module.__name__
        if is_own and value.__qualname__ == path:
            for name, each in self._attributes(path, value):
                yield from self._within(f"{path}.{name}", each)
        elif not self._is_definition(path.rpartition(".")[2], value):
            yield path, value

    def _attributes(self, path: str, holder: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(holder, type) and issubclass(holder, enum.Enum | tuple):
            return
        if f"{path}.__defaults__" in self._literal_names:
            yield "__defaults__", holder.__defaults__
        for name, value in list(vars(holder).items()):
            is_derived = name.startswith("__") or name in ("_abc_impl", "_is_protocol")
            if not is_derived or (isinstance(value, types.FunctionType) and value.__module__ == "__main__"):
                yield name, value

    def _is_taken(self, name: str, value: Any) -> bool:
        for home, theirs, ours in self._imports:
            if ours in (name, "*") and home in sys.modules:
                names = vars(sys.modules[home])
                if names.get(name if ours == "*" else theirs, names) is value:
                    return True
        return False

    def _is_definition(self, name: str, value: Any) -> bool:
        if isinstance(value, _NO_SETTINGS) or value is os.environ:
            return True
        if isinstance(value, type):
            return value.__name__ == name and not travels_by_value(value)
        function = value.fget if isinstance(value, property) else value
        while not isinstance(function, types.FunctionType) and isinstance(function, _WRAPPERS):
            function = (
                function.func if isinstance(function, functools.cached_property) else function.__wrapped__
            )
        return (
            isinstance(function, types.FunctionType)
            and function.__name__ == name
            and function.__module__ != "__main__"
        )


_imported: dict[str, _Imported] = {}


def changed_in(modules: dict[str, types.ModuleType]) -> dict[tuple[str, ...], Any]:
    """The values that differ from what an import gives, each by its module and its attributes there.

    Raises:
        BadInput: A module with such a value has been edited since it was imported.
    """
    new = {
        n: _Imported(m)
        for n, m in modules.items()
        if n not in _imported or _imported[n].spec is not m.__spec__
    }
    unclear = [name for name, each in new.items() if each.differing()]
    afresh = _imported_afresh(unclear) if unclear else {}
    for name, digests in afresh.items():
        if digests is None:  # A trial's import will say what is wrong.
            digests = {key: _digest(value) for key, value in new[name].values()}
        new[name].digests = digests
    _imported.update(new)
    found: dict[tuple[str, ...], Any] = {}
    for name in modules:
        differing = _imported[name].differing()
        if differing and _imported[name].is_edited:
            raise BadInput(
                f"{os.path.relpath(modules[name].__file__ or '')} has been edited since it was imported, and "
                f"{name}.{next(iter(differing))} is not what the file gives. Reload it with importlib.reload({name}), "
                "or restart the kernel. Then set again what you had changed in it. "
                f"{see('code')}"
            )
        found |= {(name, *key.split(".")): value for key, value in differing.items()}
    return found


def _imported_afresh(names: list[str]) -> dict[str, Any]:
    """The digests of each module's values in a new process; or None, if it cannot be imported there."""
    with tempfile.TemporaryDirectory() as folder:
        request = {
            "names": names,
            "path": [each for each in sys.path if isinstance(each, str)],
            "argv": sys.argv,
        }
        file = Path(folder, "modules.json")
        file.write_text(json.dumps(request))
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-m", __name__, file],
                env=os.environ | {"JUPYSWEEP_LOADING": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=MAX_IMPORT_S,
                check=False,
            )
        return dict.fromkeys(names) | dict(json.loads(file.read_bytes()).get("digests", {}))


def _answer(file: Path) -> None:
    request = json.loads(file.read_bytes())
    sys.path[:] = request["path"]
    sys.argv[:] = request["argv"]
    sys.dont_write_bytecode = True
    modules = {}
    for name in request["names"]:
        with contextlib.suppress(Exception, SystemExit):
            modules[name] = importlib.import_module(name)
    digests = {n: {key: _digest(value) for key, value in _Imported(m).values()} for n, m in modules.items()}
    file.write_text(json.dumps({"digests": digests}))


def _digest(value: Any) -> str:
    return f"{type(value).__name__} {Fingerprint(value).version}"


def _stamp(file: str) -> tuple[int, int]:
    about = os.stat(file)
    return about.st_mtime_ns, about.st_size


def _has_stale_bytecode(module: types.ModuleType) -> bool:
    """Whether the source's time or size differs from what Python noted in its bytecode at the last import."""
    with contextlib.suppress(OSError, struct.error), open(vars(module).get("__cached__") or "", "rb") as file:
        flags, seconds, size = struct.unpack("<4x3I", file.read(16))
        about = os.stat(module.__file__ or "")
        if flags or sys.dont_write_bytecode:
            return False
        return (seconds, size) != (int(about.st_mtime), about.st_size)
    return False


def _from_imports(tree: ast.Module, package: str | None) -> Iterator[tuple[str, str, str]]:
    """The module, name and alias of each `from a import b as c`."""
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)):
        with contextlib.suppress(ImportError):
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((home, each.name, each.asname or each.name) for each in node.names)


def _literals(scope: ast.Module | ast.ClassDef) -> Iterator[tuple[str, Any]]:
    """The names that a scope assigns just once, each to a literal; and its functions' literal defaults."""
    names = (
        each for each in ast.walk(scope) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    )
    counts = collections.Counter(each.id for each in names)
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{name}", value) for name, value in _literals(node))
        elif isinstance(node, ast.FunctionDef) and node.args.defaults and not node.decorator_list:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                yield f"{node.name}.__defaults__", tuple(map(ast.literal_eval, node.args.defaults))
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and counts[target.id] == 1:
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    yield target.id, ast.literal_eval(node.value)


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
    os._exit(0)  # A module may have started a thread.
