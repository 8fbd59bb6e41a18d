"""What the statements of a notebook, a script or a function change, going by their source."""

import ast
import builtins
import contextlib
import inspect
import linecache
import re
import sys
import textwrap
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from jupysweep.spec.code.inspection import unbound
from jupysweep.trial.site.kinds import is_installed

Namespace = Mapping[str, Any]

_GROWS = re.compile(r"append(left)?|extend|add|insert")
_CHANGES = re.compile(rf"{_GROWS.pattern}|update|pop|remove|clear|discard|(set|merge|load|register|from_)\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_UNKNOWN = object()


def of_caller() -> Iterator[tuple[ast.AST, Namespace]]:
    """The user's code that has led to this call: a notebook's cells so far, and each frame's script or function."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for cell in shell.user_ns.get("In", ()) if shell else ():
        yield _parsed(cell), shell.user_ns
    frame: types.FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        file, names = frame.f_code.co_filename, {**frame.f_globals, **frame.f_locals}
        if is_installed(file) or file.startswith("<frozen"):
            continue
        if frame.f_code.co_name != "<module>":
            yield _body(frame.f_code), names
        elif file == "<string>" and "-c" in sys.orig_argv:
            yield _parsed(sys.orig_argv[sys.orig_argv.index("-c") + 1]), names
        else:
            yield _parsed("".join(linecache.getlines(file))), names


def run_in(tree: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, less those of the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(tree))
    while pending:
        yield (node := pending.pop())
        pending += () if isinstance(node, _DEFINITIONS) else ast.iter_child_nodes(node)


def changes(tree: ast.AST, names: Namespace, followed: set[Any]) -> Iterator[tuple[list[Any], str | None]]:
    """For each change: the objects on the way to what is changed, and the attribute of the last that is set.

    It follows calls of the user's own functions, except those in `followed`.
    """
    for node in run_in(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _way(node.value, names), node.attr if isinstance(node, ast.Attribute) else None
        elif isinstance(node, ast.Global):
            yield from (([sys.modules.get(names.get("__name__", ""))], name) for name in node.names)
        elif isinstance(node, ast.Call):
            *way, called = _way(node.func, names)
            called = getattr(called, "__func__", called) if isinstance(called, types.MethodType) else called
            if ast.unparse(node.func).endswith("setattr") and len(node.args) == 3:
                yield _way(node.args[0], names), getattr(node.args[1], "value", None)
            elif isinstance(node.func, ast.Attribute) and _CHANGES.fullmatch(node.func.attr):
                yield way, None
            if (
                inspect.isfunction(called)
                and called not in followed
                and not is_installed(called.__code__.co_filename)
            ):
                followed.add(called)
                yield from changes(_body(called.__code__), called.__globals__, followed)


def kept_between_calls(function: Any) -> list[str]:
    """The variables outside a function in which it seems to gather results, or to keep the best so far."""
    function = unbound(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None or is_installed(code.co_filename):
        return []
    nodes, own = list(ast.walk(_body(code))), set(code.co_varnames + code.co_cellvars) - {"self"}
    compared = {
        ast.unparse(each)
        for node in nodes
        if isinstance(node, ast.Compare)
        for each in (node.left, *node.comparators)
    }
    bests = (n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in ("min", "max"))
    compared |= {ast.unparse(each) for node in bests for each in node.args}
    filling = {
        ast.unparse(n.left)
        for n in nodes
        if isinstance(n, ast.Compare) and isinstance(n.ops[0], ast.Is | ast.IsNot)
    }
    stored = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
    found: list[ast.AST] = [each for each in stored if ast.unparse(each) in compared - filling]
    found += [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    found += [n.value for n in nodes if isinstance(n, ast.Attribute) and _GROWS.fullmatch(n.attr)]
    outer = inspect.getclosurevars(function) if inspect.isfunction(function) else None
    names = {**getattr(function, "__globals__", {}), **(outer.nonlocals if outer else {"self": function})}
    found += [
        each for each in stored if isinstance(each, ast.Subscript) and _is_empty(_way(each.value, names)[-1])
    ]
    texts = (re.match(r"self\.\w+|\w*", ast.unparse(each)) for each in found)
    roots = (
        match[0] for match in texts if match and match[0] not in own and not re.search("(?i)cache", match[0])
    )
    values = {root: _way(ast.parse(root, mode="eval").body, names)[-1] for root in roots if root}
    return [root for root, value in values.items() if isinstance(value, int | float | list | dict | set)]


def _is_empty(value: Any) -> bool:
    return isinstance(value, dict) and not value


def _way(node: ast.AST, names: Namespace) -> list[Any]:
    """What each part of `a.b.c` holds, found without running any code."""
    if isinstance(node, ast.Name):
        return [names.get(node.id, vars(builtins).get(node.id, _UNKNOWN))]
    if isinstance(node, ast.Attribute):
        way = _way(node.value, names)
        return [*way, inspect.getattr_static(way[-1], node.attr, _UNKNOWN)]
    return [*_way(node.value, names), _UNKNOWN] if isinstance(node, ast.Subscript) else [_UNKNOWN]


def _body(code: types.CodeType) -> ast.AST:
    with contextlib.suppress(OSError, TypeError, IndexError, SyntaxError):
        return _parsed(textwrap.dedent(inspect.getsource(code))).body[0]
    return _parsed("")


def _parsed(source: str) -> ast.Module:
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(source)
    return ast.Module([], [])
