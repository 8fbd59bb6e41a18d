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
    """The user's code that has led to this call: a notebook's cells so far, then each frame's code, outermost first."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for cell in shell.user_ns.get("In", ()) if shell else ():
        yield (tree := parsed(cell)), shell.user_ns
        for node in ast.walk(tree) if "_magic(" in cell else ():  # Such as the statements under %%time.
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_magic") and node.args:
                yield parsed(str(getattr(node.args[-1], "value", ""))), shell.user_ns
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        file, names = frame.f_code.co_filename, {**frame.f_globals, **frame.f_locals}
        if is_installed(file) or file.startswith("<frozen"):
            continue
        if frame.f_code.co_name != "<module>":
            yield _body(frame.f_code), names
        elif file == "<string>" and "-c" in sys.orig_argv:
            yield parsed(sys.orig_argv[sys.orig_argv.index("-c") + 1]), names
        else:
            yield parsed("".join(linecache.getlines(file))), names


def run_in(tree: ast.AST) -> Iterator[ast.AST]:
    """Its nodes, less those of the functions and classes that it defines."""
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
    if isinstance(node, ast.Call) and len(node.args) == 1 and ast.unparse(node.func) == "vars":
        return _way(node.args[0], names)
    if isinstance(node, ast.Call | ast.Subscript) and (match := _BY_NAME.fullmatch(ast.unparse(node))):
        return [sys.modules.get(match[1], _UNKNOWN)]
    if isinstance(node, ast.Attribute):
        way = _way(node.value, names)
        if node.attr == "__dict__":
            return way
        return [*way, inspect.getattr_static(way[-1], node.attr, _UNKNOWN)]
    return [*_way(node.value, names), _UNKNOWN] if isinstance(node, ast.Subscript) else [_UNKNOWN]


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
