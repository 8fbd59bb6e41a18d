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

from jupysweep.spec.code.inspection import MAX_FOLLOWED, unbound
from jupysweep.trial.site.installed import is_installed

Namespace = Mapping[str, Any]

_GROWS = re.compile(r"append(left)?|extend|add|insert")
_CHANGES = re.compile(rf"{_GROWS.pattern}|update|pop|remove|clear|discard|(set|merge|load|register|from_)\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BY_NAME = re.compile(r"(?:(?:importlib\.)?import_module\(|sys\.modules\[)'([\w.]+)'[])]")
_UNKNOWN = object()


def of_caller() -> Iterator[tuple[ast.AST, Namespace]]:
    """The user's code that has led to this call: a notebook's cells so far, and each frame's script or function."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    for cell in shell.user_ns.get("In", ()) if shell else ():
        yield (tree := _parsed(cell)), shell.user_ns
        for node in ast.walk(tree) if "_magic(" in cell else ():  # Such as the statements under %%time.
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_magic") and node.args:
                yield _parsed(str(getattr(node.args[-1], "value", ""))), shell.user_ns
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
        decorations = [ast.Call(each, [], []) for each in getattr(node, "decorator_list", ())]
        pending += decorations if isinstance(node, _DEFINITIONS) else ast.iter_child_nodes(node)


def changes(tree: ast.AST, names: Namespace, followed: set[Any]) -> Iterator[tuple[list[Any], str | None]]:
    """For each change: the objects on the way to what is changed, and the attribute of the last that is set.

    That is "*" where only running it would tell. It follows calls of the user's own functions, but not `followed` ones.
    """
    for node in run_in(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield _way(node.value, names), node.attr if isinstance(node, ast.Attribute) else None
        elif isinstance(node, ast.Global):
            yield from (([sys.modules.get(names.get("__name__", ""))], name) for name in node.names)
        elif isinstance(node, ast.Call):
            *way, called = _way(node.func, names)
            if ast.unparse(node.func).endswith("setattr") and len(node.args) == 3:
                name = node.args[1]
                yield _way(node.args[0], names), str(name.value) if isinstance(name, ast.Constant) else "*"
            elif isinstance(node.func, ast.Attribute) and _CHANGES.fullmatch(node.func.attr):
                yield way, "*" if re.match(r"vars\(|.*\.__dict__$", ast.unparse(node.func.value)) else None
            yield from _changes_within(node, way, called, names, followed)


def _changes_within(
    call: ast.Call, way: list[Any], called: Any, names: Namespace, followed: set[Any]
) -> Iterator[tuple[list[Any], str | None]]:
    is_method = isinstance(called, classmethod) or (
        bool(way)
        and not isinstance(way[-1], type | types.ModuleType)
        and not isinstance(called, staticmethod)
    )
    first = [called.__self__] if isinstance(called, types.MethodType) else way[-1:] * is_method
    function = (
        called.__func__ if isinstance(called, types.MethodType | classmethod | staticmethod) else called
    )
    if (
        not inspect.isfunction(function)
        or function in followed
        or is_installed(function.__code__.co_filename)
    ):
        return
    code = function.__code__
    given = dict(
        zip(
            code.co_varnames[: code.co_argcount],
            first + [_way(a, names)[-1] for a in call.args],
            strict=False,
        )
    )
    given |= {each.arg: _way(each.value, names)[-1] for each in call.keywords if each.arg}
    if (key := (function, *map(id, given.values()))) not in followed and len(followed) < MAX_FOLLOWED:
        followed.add(key)
        scope = {**function.__globals__, **dict.fromkeys(code.co_varnames, _UNKNOWN), **given}
        yield from changes(_body(code), scope, followed)


def words_of_caller() -> set[str]:
    """The names that its statements may set an attribute by: those in its source, and the keys of its dicts."""
    words: set[str] = set()
    scopes = {}
    for tree, names in of_caller():
        words.update(re.findall(r"\w+", ast.unparse(tree)))
        scopes[id(names)] = names
    for value in (value for names in scopes.values() for value in list(names.values())):
        held = vars(value) if type(value).__name__.endswith("Namespace") else value
        words.update(map(str, held) if type(held) is dict and len(held) < 1000 else ())
    return words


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
        return _parsed(textwrap.dedent(inspect.getsource(code))).body[0]
    return _parsed("")


def _parsed(source: str) -> ast.Module:
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(source)
    return ast.Module([], [])
