"""What the source of a notebook, a script or a function shows: whether it seeds, and what it keeps between calls."""

import ast
import builtins
import contextlib
import inspect
import linecache
import re
import sys
import textwrap
import traceback
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from jupysweep.project.inspection import unbound
from jupysweep.trial.startup.installed import is_installed

Namespace = Mapping[str, Any]

_GROWS = re.compile(r"append(left)?|extend|add|insert")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BY_NAME = re.compile(r"(?:(?:importlib\.)?import_module\(|sys\.modules\[)'([\w.]+)'[])]")
_UNKNOWN = object()


def of_caller() -> Iterator[tuple[ast.AST, Namespace]]:
    """The user's code that has led to this call: a notebook's cells so far, then each frame's code, outermost first.

    Each tree comes with the globals that it sees. A function's local variables are never read.
    """
    yield from _cells()
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        code, names = frame.f_code, frame.f_globals
        file = code.co_filename
        if is_installed(file) or file.startswith("<frozen"):
            continue
        if code.co_name != "<module>":
            hidden = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            yield _body(code), {name: value for name, value in names.copy().items() if name not in hidden}
        elif file == "<string>" and "-c" in sys.orig_argv:
            yield parsed(sys.orig_argv[sys.orig_argv.index("-c") + 1]), names
        else:
            yield parsed("".join(linecache.getlines(file))), names


def _cells() -> Iterator[tuple[ast.AST, Namespace]]:
    """The cells that a notebook has run so far, and the statements under their magics, such as %%time."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if not shell:
        return
    for cell in shell.user_ns.get("In", ()):
        tree = parsed(cell)
        yield tree, shell.user_ns
        if "_magic(" not in cell:
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_magic") and node.args:
                yield parsed(str(getattr(node.args[-1], "value", ""))), shell.user_ns


def run_in(tree: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when a tree does: not those in the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(tree))
    while pending:
        yield (node := pending.pop())
        decorations = [ast.Call(each, [], []) for each in getattr(node, "decorator_list", ())]
        pending += decorations if isinstance(node, _DEFINITIONS) else ast.iter_child_nodes(node)


def kept_between_calls(function: Any) -> list[str]:
    """The variables outside a function in which it seems to gather results, or to keep the best so far."""
    function = unbound(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None or is_installed(code.co_filename):
        return []
    nodes = list(ast.walk(_body(code)))
    own = set(code.co_varnames + code.co_cellvars) - {"self"}
    names = _outer_names(function)
    roots = dict.fromkeys(_root(each) for each in _accumulators(nodes, names))
    kept = []
    for root in roots:
        if not root or root in own or re.search("(?i)cache", root):
            continue
        value = _way(ast.parse(root, mode="eval").body, names)[-1]
        if isinstance(value, int | float | list | dict | set):
            kept.append(root)
    return kept


def _outer_names(function: Any) -> Namespace:
    """A function's globals and enclosed variables; or, for a callable object, `self`."""
    if inspect.isfunction(function):
        return {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    return {**getattr(function, "__globals__", {}), "self": function}


def _accumulators(nodes: list[ast.AST], names: Namespace) -> list[ast.AST]:
    """The expressions that are compared and then set, added to, appended to, or filled from empty."""
    compared = _compared(nodes)
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    found: list[ast.AST] = [each for each in stored if ast.unparse(each) in compared]
    found += [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    found += [node.value for node in nodes if isinstance(node, ast.Attribute) and _GROWS.fullmatch(node.attr)]
    found += [
        each for each in stored if isinstance(each, ast.Subscript) and _is_empty(_way(each.value, names)[-1])
    ]
    return found


def _compared(nodes: list[ast.AST]) -> set[str]:
    """The text of each operand of a comparison, `min` or `max`. One that is tested with `is` is only a cache."""
    compared: set[str] = set()
    filled_once: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Compare):
            compared.update(map(ast.unparse, (node.left, *node.comparators)))
            if isinstance(node.ops[0], ast.Is | ast.IsNot):
                filled_once.add(ast.unparse(node.left))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("min", "max"):
            compared.update(map(ast.unparse, node.args))
    return compared - filled_once


def _root(expression: ast.AST) -> str:
    """The variable or the attribute of `self` that an expression starts with; else an empty text."""
    match = re.match(r"self\.\w+|\w+", ast.unparse(expression))
    return match[0] if match else ""


def _is_empty(value: Any) -> bool:
    return isinstance(value, dict) and not value


def _way(node: ast.AST, names: Namespace) -> list[Any]:
    """What each part of `a.b.c` holds, found without running any code."""
    if isinstance(node, ast.Name):
        return [names.get(node.id, vars(builtins).get(node.id, _UNKNOWN))]
    if isinstance(node, ast.Call) and len(node.args) == 1 and ast.unparse(node.func) == "vars":
        return _way(node.args[0], names)
    if isinstance(node, ast.Call | ast.Subscript) and (match := _BY_NAME.fullmatch(ast.unparse(node))):
        return [sys.modules.get(match[1], _UNKNOWN)]
    if isinstance(node, ast.Attribute):
        way = _way(node.value, names)
        if node.attr == "__dict__":
            return way
        return [*way, inspect.getattr_static(way[-1], node.attr, _UNKNOWN)]
    if isinstance(node, ast.Subscript):
        return [*_way(node.value, names), _UNKNOWN]
    return [_UNKNOWN]


def _body(code: types.CodeType) -> ast.AST:
    with contextlib.suppress(OSError, TypeError, IndexError, SyntaxError):
        return parsed(textwrap.dedent(inspect.getsource(code))).body[0]
    return parsed("")


def parsed(source: str) -> ast.Module:
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(source)
    return ast.Module([], [])
