"""Identify a user's code and data across kernel restarts, in which their pickles differ."""

import collections
import contextlib
import dis
import functools
import hashlib
import itertools
import os
import re
import sys
import types
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any

from jupysweep.project import contents
from jupysweep.project.walk import root_of
from jupysweep.trial.startup.installed import is_installed
from jupysweep.trial.startup.seeds import is_unseeded

_TORCH = ("lightning", "pytorch_lightning", "torch")
_SLOW = (
    *_TORCH,
    "keras",
    "lightgbm",
    "numpy",
    "optuna",
    "pandas",
    "scipy",
    "sklearn",
    "transformers",
    "xgboost",
)
_OF_A_CLASS = ("__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__")
MAX_FIELDS = 300
CachedFunction = type(functools.cache(len))


class Fingerprint:
    """What a walk over the user's own code and data behind `thing` finds.

    Args:
        words: The texts among the parameters, by which a function may look up a global.

    Attributes:
        parts: A short hash of `thing`, under `name`, and of each global that it uses; free of addresses and lines.
        modules: The top modules that the code has imported, or imports as it runs.
        packages: Those that are installed, and that it has imported.
        source_files: The user's own modules that it needs, which its pickle names and does not hold.
        slow_imports: The slow libraries that its functions import as they run, which a template can load.
        imported: The names in its `import` statements.
        texts: The text constants in its code.
        names: Those in the code that its pickle holds, with its texts.
        held: The functions and classes that its pickle holds.
        values: The variables among `parts` that are not code, by name.
        copies_environment: Whether it holds a copy of `os.environ`.
    """

    def __init__(self, thing: Any, name: str = "", words: Collection[str] = ()) -> None:
        self.parts: dict[str, str] = {}
        self.copies_environment = False
        self.held: list[Any] = []
        self.values: dict[str, Any] = {}
        self.words = words
        self._root = root_of(os.getcwd())
        self._modules: dict[int, types.ModuleType] = {}
        self._codes: list[types.CodeType] = []
        self._globals = collections.deque([(name, thing)])
        self._known: dict[int, tuple[Any, bytes]] = {}
        self._digest_globals(thing)
        self.version = _hash(repr(sorted(self.parts.items())).encode()).hex()[:12]

        modules = list(self._modules.values())
        self.packages = sorted({each.__name__.partition(".")[0] for each in modules if _is_library(each)})
        self.source_files = _source_files(modules)
        self.names = {name for code in self._codes for name in (*code.co_names, *texts_in(code))}

        codes = self._codes + _code_of(thing)
        imports = _arguments_of(codes, "IMPORT_NAME")
        self.modules = sorted({n.partition(".")[0] for n in [*imports, *(each.__name__ for each in modules)]})
        self.imported = sorted(set(_arguments_of(codes, "IMPORT_NAME", "IMPORT_FROM")))
        self.texts = {text for code in codes for text in texts_in(code)}
        self.slow_imports = _slow_imports(codes, imports, self.packages)

    def _digest_globals(self, thing: Any) -> None:
        """Fill `parts` and `values`. Digesting a function adds the globals that it uses to the queue."""
        named: dict[str, set[bytes]] = {}
        while self._globals:
            label, item = self._globals.popleft()
            named.setdefault(label, set()).add(self._digest(item))
            is_code = isinstance(item, types.FunctionType | type | types.ModuleType)
            if not is_code and not (item is thing and callable(item)):
                self.values[label] = item
        self.parts = {label: _hash(*sorted(digests)).hex()[:12] for label, digests in named.items()}

    def fields(self) -> dict[str, tuple[str, Any]]:
        """The hash and the value of each field of each config among `values`, such as `cfg.lr`."""
        found: dict[str, tuple[str, Any]] = {}
        pending = [(label, value) for label, value in self.values.items() if _fields_of(value)]
        while pending and len(found) < MAX_FIELDS:
            label, config = pending.pop()
            found[f"{label}.__class__"] = self._digest(type(config)).hex()[:8], None
            for name, value in _fields_of(config).items():
                if _fields_of(value) and label.count(".") < 4:
                    pending.append((f"{label}.{name}", value))
                else:
                    found[f"{label}.{name}"] = self._digest(value).hex()[:8], value
        return {} if pending else found

    def _digest(self, thing: Any) -> bytes:
        """The hash of an object and all that it holds.

        The walk is depth first, with a stack of its own. A reference back into a cycle adds nothing.
        """
        stack: list[tuple[Any, Any, Iterator[Any]]] = [(None, hashlib.sha256(), iter([thing]))]
        while True:
            holder, digest, rest = stack[-1]
            for item in rest:
                if type(item) in contents.PLAIN:
                    if type(item) is bytes:
                        text = item
                    elif type(item) is int:
                        text = hex(item).encode()
                    elif type(item) is str:
                        text = ascii(item.removeprefix(self._root)).encode()  # The project may move.
                    else:
                        text = ascii(item).encode()
                    digest.update(b"%d:%b" % (len(text), text))
                elif id(item) in self._known:
                    digest.update(self._known[id(item)][1])
                else:
                    self._known[id(item)] = item, b""
                    stack.append(
                        (item, hashlib.sha256(type(item).__name__.encode()), iter(self._contents(item)))
                    )
                    break
            else:
                stack.pop()
                if not stack:
                    return bytes(digest.digest())
                self._known[id(holder)] = holder, digest.digest()
                stack[-1][1].update(digest.digest())

    def _contents(self, item: Any) -> Any:
        """The things whose hashes make up an object's. Changing them makes existing sweeps look edited."""
        if is_environment(item):
            self.copies_environment = True
            return [pair for pair in item.items() if os.environ.get(pair[0]) != pair[1]]
        if type(item) in (list, tuple, dict):
            return contents.of_container(item)
        if isinstance(item, set | frozenset):
            return sorted(map(self._digest, item))
        if isinstance(item, types.CodeType):
            self._codes.append(item)
            return contents.of_code(item)
        if isinstance(item, types.ModuleType):
            self._meet(item)
            return [item.__name__]
        if isinstance(item, types.FunctionType | type | CachedFunction) and not travels_by_value(item):
            self._meet(sys.modules[item.__module__])
            return [item.__module__, item.__qualname__]
        if isinstance(item, types.FunctionType):
            self.held.append(item)
            return self._function_contents(item)
        if isinstance(item, type):
            self.held.append(item)
            attributes = {
                k: v for k, v in vars(item).items() if contents.is_state(k) and k not in _OF_A_CLASS
            }
            return [item.__qualname__, item.__bases__, attributes]
        return _data(item)

    def _function_contents(self, function: types.FunctionType) -> list[Any]:
        """A function's code, attributes and defaults. Its variables are queued, to become parts of their own."""
        for name, value in globals_of(function, self.words).items():
            self._globals += _narrowed(function, name, value)
        self._globals += _enclosed(function)
        defaults = [v for words, v in uses(function) if not words.startswith(("the global", "the enclosed"))]
        return [function.__code__, vars(function), *defaults]

    def _meet(self, module: types.ModuleType) -> None:
        """Note a module and, if it is the user's own, the modules that it has imported."""
        if id(module) in self._modules:
            return
        self._modules[id(module)] = module
        if module.__name__ == "__main__" or not own_file(module):
            return
        for value in list(vars(module).values()):
            if isinstance(value, types.FunctionType | type) and value.__module__ in sys.modules:
                value = sys.modules[value.__module__]
            if isinstance(value, types.ModuleType) and "__name__" in vars(value):
                self._meet(value)


def _source_files(modules: list[types.ModuleType]) -> list[str]:
    return [file for each in modules if each.__name__ != "__main__" and (file := own_file(each))]


def _code_of(thing: Any) -> list[types.CodeType]:
    """The code of a function or of a partial one, even if its pickle only names it."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    return [thing.__code__] if isinstance(thing, types.FunctionType) else []


def _arguments_of(codes: list[types.CodeType], *opnames: str) -> list[str]:
    """The names that instructions of these kinds refer to, in order."""
    return [step.argval for code in codes for step in dis.get_instructions(code) if step.opname in opnames]


def _fields_of(value: Any) -> dict[str, Any]:
    """The fields of a small dict, of parsed arguments, or of an object of the user's own class."""
    kind = type(value)
    is_own = travels_by_value(kind) or own_file(sys.modules.get(kind.__module__))
    held: Any = getattr(value, "__dict__", None) if is_own or kind.__name__.endswith("Namespace") else value
    is_small = type(held) is dict and len(held) <= MAX_FIELDS and not is_environment(held)
    return held if is_small and all(type(key) is str and key.isidentifier() for key in held) else {}


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _data(item: Any) -> list[Any]:
    """What an object holds: as a rule, what its pickle would."""
    kind = type(item)
    library = str(kind.__module__).partition(".")[0]
    if isinstance(item, property):
        return [item.fget, item.fset]
    if isinstance(item, functools.cached_property):
        return [item.func]
    if isinstance(item, staticmethod | classmethod | CachedFunction):
        return [item.__wrapped__]
    if isinstance(item, types.MethodType | functools.partial):
        return [value for _, value in uses(item)]
    if isinstance(item, PurePath):
        return [str(item)]
    if library in ("omegaconf", "typing", "dataclasses"):
        return [re.sub(" at 0x[0-9a-f]+", "", repr(item))]
    if item is os.environ or library in ("jupysweep", "ipykernel", "_io") or is_unseeded(item):
        return []
    if library == "pandas" and hasattr(item, "iloc"):
        return contents.of_table(item)
    masked: Any = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    if isinstance(item, masked):
        return [item.data, sys.modules["numpy.ma"].getmaskarray(item)]
    if library in ("numpy", "torch") and hasattr(kind, "__array__"):
        return contents.of_array(item, is_tensor=library == "torch")
    return contents.of_object(item)


def _enclosed(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell that is still empty.
            yield name, cell.cell_contents


def _narrowed(function: types.FunctionType, name: str, value: Any) -> list[tuple[str, Any]]:
    """A global as the parts that count: of parsed arguments, only the options that the function reads.

    A script's parsed arguments hold the sweep's own options too.
    """
    pairs = (
        pair
        for code in _codes_in(function.__code__)
        for pair in itertools.pairwise(dis.get_instructions(code))
    )
    after = [b for a, b in pairs if a.opname == "LOAD_GLOBAL" and a.argval == name]
    is_plain = type(value).__name__.endswith("Namespace")
    if (
        is_plain
        and after
        and all(step.opname == "LOAD_ATTR" and step.argval in vars(value) for step in after)
    ):
        return [(f"{name}.{step.argval}", vars(value)[step.argval]) for step in after]
    return [(name, value)]


def is_environment(item: Any) -> bool:
    """Whether an object is a dict with most of this process's environment in it."""
    if type(item) is not dict or "PATH" not in item:
        return False
    shared = sum(
        item.get(name) is not None and str(item[name]) == value for name, value in os.environ.items()
    )
    return shared > max(2, len(os.environ) // 2)


def _slow_imports(codes: list[types.CodeType], imports: list[str], packages: list[str]) -> list[str]:
    if any(name in ("environ", "putenv", "load_dotenv") for code in codes for name in code.co_names):
        return []  # It may set a variable that they read as they are imported.
    slow = list(
        dict.fromkeys(name for name in imports if name.removeprefix("jupysweep.").partition(".")[0] in _SLOW)
    )
    if any(name.partition(".")[0] in _TORCH for name in [*slow, *packages]):
        slow.append("torch._dynamo")  # Every optimizer imports it, in about a second.
    return slow


def travels_by_value(code: Any) -> bool:
    """Whether the pickle of a function or a class holds its code, because no import would find it."""
    if code.__module__ == "__main__" or code.__module__ not in sys.modules:
        return True
    with contextlib.suppress(AttributeError):
        found = functools.reduce(getattr, code.__qualname__.split("."), sys.modules[code.__module__])
        is_builtin_class = isinstance(code, type) and code.__module__ == "builtins"
        return found is not code and not is_builtin_class
    return bool(code.__module__ != "builtins")


def _is_library(module: types.ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    if top in sys.stdlib_module_names or top == "jupysweep":
        return False
    return is_installed(vars(module).get("__file__") or "")


def own_file(module: Any) -> str | None:
    """A module's source, if it is the user's own."""
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    if (
        not isinstance(file, str)
        or not file.endswith(".py")
        or is_installed(file)
        or not os.path.isfile(file)
    ):
        return None
    return os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))


def globals_of(function: types.FunctionType, words: Collection[str] = ()) -> dict[str, Any]:
    """The globals that a function names: in its code, in a text such as "a > @cut", or through a parameter."""
    codes = list(_codes_in(function.__code__))
    scope = function.__globals__
    names = _arguments_of(codes, "LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")
    texts = [text for code in codes for text in texts_in(code)]
    names += [name for text in texts for name in re.findall(r"@(\w+)", text)]
    if {"globals", "eval", "exec", "modules"} & {name for code in codes for name in code.co_names}:
        names += _looked_up(scope, texts, words)
    return {name: scope[name] for name in names if name in scope and name != "get_ipython"}


def _looked_up(scope: dict[str, Any], texts: list[str], words: Collection[str]) -> Iterator[str]:
    """The globals that code may reach by a computed name, as in `globals()[f"build_{net}"]`."""
    said = {word for text in (*texts, *words) for word in re.findall(r"\w+", text)}
    for name, value in list(scope.items()):
        if name.startswith("_"):
            continue
        if name in said or (callable(value) and any(word.lower() in name.lower() for word in words if word)):
            yield name


def uses(thing: Any) -> Iterator[tuple[str, Any]]:
    """What travels with `thing` in its pickle, each with the words that name it to a user."""
    if isinstance(thing, functools.partial):
        yield "its function", thing.func
        yield from ((f"the bound argument {n + 1}", value) for n, value in enumerate(thing.args))
        for name, value in thing.keywords.items():
            yield from (("a name", name), (f"the bound argument {name!r}", value))
    elif isinstance(thing, types.MethodType):
        yield "its function", thing.__func__
        yield "its object", thing.__self__
    elif isinstance(thing, types.FunctionType) and travels_by_value(thing):
        yield from ((f"the global {name!r}", value) for name, value in globals_of(thing).items())
        yield from ((f"the enclosed variable {name!r}", value) for name, value in _enclosed(thing))
        for default in (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()):
            yield "a default argument", default
    elif isinstance(thing, type) and travels_by_value(thing):
        for name, value in vars(thing).items():
            if isinstance(value, types.FunctionType) or not name.startswith("_"):
                yield f"{thing.__name__}.{name}", getattr(value, "__func__", value)
    elif travels_by_value(type(thing)) or own_file(sys.modules[type(thing).__module__]):
        yield "its class", type(thing)
        yield from ((f"the attribute {k!r}", v) for k, v in getattr(thing, "__dict__", {}).items())


def texts_in(code: types.CodeType) -> Iterator[str]:
    loaded = (step.argval for step in dis.get_instructions(code) if step.opcode in dis.hasconst)
    for each in loaded:
        constants = each if isinstance(each, tuple | frozenset) else [each]
        yield from (constant for constant in constants if isinstance(constant, str))


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes_in(inner)
