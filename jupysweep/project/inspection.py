"""What a user's code shows of itself before it runs."""

import ast
import contextlib
import functools
import importlib.machinery
import inspect
import re
import sys
import textwrap
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jupysweep.trial.startup.installed import is_installed

MAX_FOLLOWED = 500  # Functions, or files.


def unbound(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def as_it_is_now(function: Any) -> Any:
    """A notebook's function, or the one that has since been defined under its name."""
    if isinstance(function, functools.partial):
        return functools.partial(as_it_is_now(function.func), *function.args, **function.keywords)
    now = function.__globals__.get(function.__qualname__) if inspect.isfunction(function) else None
    return now if inspect.isfunction(now) and now.__qualname__ == function.__qualname__ else function


def names_used(function: Any) -> set[str]:
    """The names in a function's code, and in that of the user's own functions and classes that it refers to."""
    names: set[str] = set()
    pending = [function]
    seen: set[int] = set()
    while pending and len(seen) < MAX_FOLLOWED:
        item = unbound(pending.pop())
        item = getattr(item, "__func__", item) if isinstance(item, types.MethodType | staticmethod) else item
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, types.FunctionType):
            pending += filter(None, [vars(item).get("__wrapped__")])
            if is_installed(item.__code__.co_filename) and item is not function:
                continue
            own = _names_in(item.__code__)
            names |= own
            near = [item.__globals__.get(name) for name in own]
            with contextlib.suppress(ValueError):  # A cell that is still empty.
                near += [cell.cell_contents for cell in item.__closure__ or ()]
            near += [vars(m).get(name) for m in near if isinstance(m, types.ModuleType) for name in own]
            pending += filter(callable, near)
        elif isinstance(item, type):
            pending += [
                each for base in item.__mro__ for each in vars(base).values() if inspect.isfunction(each)
            ]
        elif callable(item):
            pending.append(type(item))
    return names


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def trial_argument(function: Callable[..., Any], given: Iterable[str]) -> str | None:
    """The argument that is an Optuna trial, whatever it is called. The space gives those in `given`."""
    names = set(given)
    free = _free_arguments(function, names)
    needed = [each for each in free if each.default is each.empty]
    candidates = needed if names or needed else free
    for each in candidates:
        if re.search(r"\b(Base)?Trial\b", str(each.annotation)) or (each.name == "trial" and each in needed):
            return each.name
    unknown = [each.name for each in needed if each.name != "config"]
    if not unknown and not names:
        unknown = [each.name for each in free if each.name == "trial"]
    return unknown[0] if len(unknown) == 1 and _suggests(function) else None


def _free_arguments(function: Callable[..., Any], given: set[str]) -> list[inspect.Parameter]:
    """The named arguments that the space does not give."""
    arguments = inspect.signature(function).parameters.values()
    return [a for a in arguments if a.name not in given and a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]


def _suggests(function: Any) -> bool:
    return any(name.startswith("suggest_") for name in names_used(function))


def returned_names(function: Any) -> list[str]:
    """The variables in `return a, b`, if the function returns nothing else."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(unbound(function))))
    except (OSError, TypeError, SyntaxError):
        return []
    returned = (node.value for node in ast.walk(tree) if isinstance(node, ast.Return))
    shapes = {tuple(map(ast.unparse, each.elts)) for each in returned if isinstance(each, ast.Tuple)}
    return list(shapes.pop()) if len(shapes) == 1 else []


def may_read_params(script: str) -> bool:
    """Whether a Python script, or a module of the user's that it imports, may ask for its parameters.

    In doubt, the answer is yes.
    """
    pending, seen = [Path(script)], set()
    while pending:
        path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        try:
            text = path.read_bytes()
            tree = ast.parse(text)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return True
        if len(seen) > MAX_FOLLOWED or re.search(
            rb"(?i)wandb|jupysweep|subprocess|os\.system|runpy|importlib", text
        ):
            return True
        for name in _imported(tree) - sys.stdlib_module_names:
            spec = importlib.machinery.PathFinder.find_spec(name, [str(Path(script).parent), *sys.path])
            if spec is None:
                return True
            if not is_installed(spec.origin or ""):
                folders = spec.submodule_search_locations or ()
                in_package = [each for folder in folders for each in Path(folder).rglob("*.py")]
                pending += in_package or [Path(spec.origin or "")]
    return False


def _imported(tree: ast.AST) -> set[str]:
    found = {each.name for node in ast.walk(tree) if isinstance(node, ast.Import) for each in node.names}
    found |= {n.module or "" for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and not n.level}
    return {name.partition(".")[0] for name in found}
