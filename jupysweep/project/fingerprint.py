"""Identify a user's code and data across kernel restarts, in which their pickles differ."""

import collections
import contextlib
import copyreg
import dis
import functools
import hashlib
import itertools
import marshal
import os
import re
import sys
import types
from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any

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
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# What Python and pydantic derive from a class's definition. It holds addresses.
_DERIVED = re.compile(r"_abc_impl|_is_protocol|__signature__|__pydantic_(?!fields__|extra|private)\w+")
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
        self.words, self._root = words, root_of(os.getcwd())
        self._modules: dict[int, types.ModuleType] = {}
        self._codes: list[types.CodeType] = []
        self._globals = collections.deque([(name, thing)])
        self._known: dict[int, tuple[Any, bytes]] = {}
        named: dict[str, set[bytes]] = {}
        while self._globals:
            label, item = self._globals.popleft()
            named.setdefault(label, set()).add(self._digest(item))
            if not (
                isinstance(item, types.FunctionType | type | types.ModuleType)
                or (item is thing and callable(item))
            ):
                self.values[label] = item
        self.parts = {label: _hash(*sorted(digests)).hex()[:12] for label, digests in named.items()}
        self.version = _hash(repr(sorted(self.parts.items())).encode()).hex()[:12]
        modules = self._modules.values()
        installed = (each for each in modules if _is_library(each))
        self.packages = sorted({each.__name__.partition(".")[0] for each in installed})
        self.source_files = [
            file for each in modules if each.__name__ != "__main__" and (file := own_file(each))
        ]
        self.names = {name for code in self._codes for name in (*code.co_names, *texts_in(code))}
        while isinstance(thing, functools.partial):
            thing = thing.func
        codes = self._codes + ([thing.__code__] if isinstance(thing, types.FunctionType) else [])
        imports = [
            step.argval
            for code in codes
            for step in dis.get_instructions(code)
            if step.opname == "IMPORT_NAME"
        ]
        self.modules = sorted({n.partition(".")[0] for n in [*imports, *(each.__name__ for each in modules)]})
        steps = (step for code in codes for step in dis.get_instructions(code))
        self.imported = sorted(
            {step.argval for step in steps if step.opname in ("IMPORT_NAME", "IMPORT_FROM")}
        )
        self.texts = {text for code in codes for text in texts_in(code)}
        self.slow_imports = _slow_imports(codes, imports, self.packages)

    def fields(self) -> dict[str, tuple[str, Any]]:
        """Each field of each config among `values`, such as `cfg.lr`, with its hash and its value."""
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
        """Depth first, with a stack of its own. Within a circle, an object stands for nothing."""
        stack: list[tuple[Any, Any, Iterator[Any]]] = [(None, hashlib.sha256(), iter([thing]))]
        while True:
            holder, digest, rest = stack[-1]
            for item in rest:
                if type(item) in _PLAIN:
                    # The project may move.
                    item = item.removeprefix(self._root) if type(item) is str else item
                    text = (
                        item
                        if type(item) is bytes
                        else (hex(item) if type(item) is int else ascii(item)).encode()
                    )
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
        if is_environment(item):
            self.copies_environment = True
            return [pair for pair in item.items() if os.environ.get(pair[0]) != pair[1]]
        if type(item) in (list, tuple, dict):
            if len(item) > 1000 and type(next(iter(item.values() if type(item) is dict else item))) in _PLAIN:
                with contextlib.suppress(ValueError):
                    return [marshal.dumps(item, 2)]
            return item.items() if type(item) is dict else item
        if isinstance(item, set | frozenset):
            return sorted(map(self._digest, item))
        if isinstance(item, types.CodeType):
            self._codes.append(item)
            constants = [
                item.co_consts[step.arg or 0]
                for step in dis.get_instructions(item)
                if step.opcode in dis.hasconst
            ]
            steps = (
                step for step in dis.get_instructions(item) if step.opname not in ("NOP", "EXTENDED_ARG")
            )
            shown = [(s.opname, None if s.opcode in dis.hasconst else s.arg) for s in steps]
            return [repr(shown), item.co_names, item.co_varnames, item.co_argcount, constants]
        if isinstance(item, types.ModuleType):
            self._meet(item)
            return [item.__name__]
        if isinstance(item, types.FunctionType | type | CachedFunction) and not travels_by_value(item):
            self._meet(sys.modules[item.__module__])
            return [item.__module__, item.__qualname__]
        if isinstance(item, types.FunctionType):
            self.held.append(item)
            found = globals_of(item, self.words)
            self._globals += [part for name, value in found.items() for part in _narrowed(item, name, value)]
            self._globals += _enclosed(item)
            return [
                item.__code__,
                vars(item),
                *(v for words, v in uses(item) if not words.startswith(("the global", "the enclosed"))),
            ]
        if isinstance(item, type):
            self.held.append(item)
            return [
                item.__qualname__,
                item.__bases__,
                {k: v for k, v in vars(item).items() if _is_state(k) and k not in _OF_A_CLASS},
            ]
        return _data(item)

    def _meet(self, module: types.ModuleType) -> None:
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            for value in (
                list(vars(module).values()) if module.__name__ != "__main__" and own_file(module) else ()
            ):
                if isinstance(value, types.FunctionType | type) and value.__module__ in sys.modules:
                    value = sys.modules[value.__module__]
                if isinstance(value, types.ModuleType) and "__name__" in vars(value):
                    self._meet(value)


def _fields_of(value: Any) -> dict[str, Any]:
    """Those of a small dict, of parsed arguments, or of an object of the user's own class."""
    kind = type(value)
    is_own = travels_by_value(kind) or own_file(sys.modules.get(kind.__module__))
    held: Any = getattr(value, "__dict__", None) if is_own or kind.__name__.endswith("Namespace") else value
    is_small = type(held) is dict and len(held) <= MAX_FIELDS and not is_environment(held)
    return held if is_small and all(type(key) is str and key.isidentifier() for key in held) else {}


def _hash(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _is_state(name: Any) -> bool:
    return not (isinstance(name, str) and _DERIVED.fullmatch(name))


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
        columns = [column.to_numpy() for _, column in item.items()] if item.ndim == 2 else [item.to_numpy()]
        kinds = [*(item.dtypes if item.ndim == 2 else [item.dtype]), *(axis.dtype for axis in item.axes)]
        orders = [(each.categories.to_numpy(), each.ordered) for each in kinds if each.name == "category"]
        return [[axis.to_numpy() for axis in item.axes], str(item.dtypes), columns, *orders]
    masked: Any = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    if isinstance(item, masked):
        return [item.data, sys.modules["numpy.ma"].getmaskarray(item)]
    if library in ("numpy", "torch") and hasattr(kind, "__array__"):
        with contextlib.suppress(TypeError, RuntimeError):  # A tensor that NumPy has no form for.
            array = (item.detach().cpu() if library == "torch" else item).__array__()
            held = (
                array.ravel().tolist() if array.dtype.hasobject else hashlib.sha256(array.tobytes()).digest()
            )
            return [str(array.dtype), array.shape, held]
        return [str(item.dtype), item.to_dense().float()]
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(item) if reducer else item.__reduce_ex__(4)
    except Exception:  # Pickling it says what is wrong, if anything is.
        return [kind]
    if isinstance(reduced, str):
        return [reduced]
    arguments, state, items, pairs = [*reduced, None, None, None][1:5]
    if isinstance(state, dict):
        kept = (k for k in state if not isinstance(getattr(kind, str(k), None), functools.cached_property))
        addresses = set(map(id, state.values()))  # As scikit-learn notes of its stop words.
        kept = (k for k in kept if _is_state(k) and not (type(state[k]) is int and state[k] in addresses))
        state = [(k, state[k]) for k in sorted(kept, key=str)]
    return [kind, arguments, state, list(items or ()), list(pairs or ())]


def _enclosed(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell that is still empty.
            yield name, cell.cell_contents


def _narrowed(function: types.FunctionType, name: str, value: Any) -> list[tuple[str, Any]]:
    """A script's parsed arguments hold the sweep's own options too. Only those that a function reads count."""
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
    """Whether it is a dict with most of this process's environment in it."""
    if type(item) is not dict or "PATH" not in item:
        return False
    return sum(
        item.get(name) is not None and str(item[name]) == value for name, value in os.environ.items()
    ) > max(2, len(os.environ) // 2)


def _slow_imports(codes: list[types.CodeType], imports: list[str], packages: list[str]) -> list[str]:
    if any(name in ("environ", "putenv", "load_dotenv") for code in codes for name in code.co_names):
        return []  # It may set a variable that they read as they are imported.
    slow = list(
        dict.fromkeys(name for name in imports if name.removeprefix("jupysweep.").partition(".")[0] in _SLOW)
    )
    uses_torch = any(name.partition(".")[0] in _TORCH for name in [*slow, *packages])
    return slow + ["torch._dynamo"] * uses_torch  # Every optimizer imports it, in about a second.


def travels_by_value(code: Any) -> bool:
    """Whether its pickle holds it, as no import would find it."""
    if code.__module__ == "__main__" or code.__module__ not in sys.modules:
        return True
    with contextlib.suppress(AttributeError):
        return functools.reduce(
            getattr, code.__qualname__.split("."), sys.modules[code.__module__]
        ) is not code and (not isinstance(code, type) or code.__module__ != "builtins")
    return bool(code.__module__ != "builtins")


def _is_library(module: types.ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    return is_installed(vars(module).get("__file__") or "") and top not in (
        *sys.stdlib_module_names,
        "jupysweep",
    )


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
    """Those that it names: in its code, in a text such as "a > @cut", or by a parameter that it looks up."""
    codes, scope = list(_codes_in(function.__code__)), function.__globals__
    steps = (step for code in codes for step in dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
    texts = [text for code in codes for text in texts_in(code)]
    names += [name for text in texts for name in re.findall(r"@(\w+)", text)]
    if {"globals", "eval", "exec", "modules"} & {name for code in codes for name in code.co_names}:
        said = {word for text in (*texts, *words) for word in re.findall(r"\w+", text)}
        for name, value in list(scope.items()):
            if not name.startswith("_") and (
                name in said or (callable(value) and any(w.lower() in name.lower() for w in words if w))
            ):
                names.append(name)
    return {name: scope[name] for name in names if name in scope and name != "get_ipython"}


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
        yield from (
            t for t in (each if isinstance(each, tuple | frozenset) else [each]) if isinstance(t, str)
        )


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _codes_in(inner)
