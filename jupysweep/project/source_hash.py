"""A hash of what a file says, which comments and layout do not change."""

import ast
import contextlib
import functools
import hashlib
import json
import os
import re
import threading
import tomllib
import warnings
from collections.abc import Iterable
from typing import Any

DOCSTRINGS = "the docstrings"  # A part of a version whose code reads them.

_NEWER_FIELDS = ("type_params", "is_lazy")  # Than Python 3.11. They count only where the code uses them.
_lock = threading.Lock()


@functools.lru_cache(1024)
def source_hash(name: str, data: bytes | None) -> str:
    """The hash of a file's meaning. It is empty for a file that is not there."""
    if data is None:
        return ""
    with _lock, warnings.catch_warnings(action="ignore"):
        while True:
            try:
                said = _said(os.path.splitext(name)[1], data)
            except SystemError:  # Python 3.11's parser fails if another thread enters it meanwhile.
                continue
            except (SyntaxError, ValueError, RecursionError):  # Then each byte counts.
                said = data
            return hashlib.sha256(repr(said).encode()).hexdigest()[:12]


def _said(suffix: str, data: bytes) -> Any:
    if suffix == ".py":
        tree = ast.parse(data)
        if b"__doc__" not in data:  # See `docstrings`.
            _drop_docstrings(tree)
        return tree_text(tree)
    if suffix in (".yaml", ".yml"):
        import yaml

        events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        with contextlib.suppress(yaml.YAMLError):
            return re.findall(rb"# *@package.*", data), list(events)  # Hydra reads that comment.
    if suffix in (".json", ".toml"):
        return json.loads(data) if suffix == ".json" else tomllib.loads(data.decode())
    if suffix in (".ini", ".cfg", ".conf", ".gin", ".sh", ".bash"):
        return [line for line in data.splitlines() if not re.fullmatch(rb"\s*(?:[#;](?!!).*)?", line)]
    return data


def tree_text(node: Any) -> str:
    """A syntax tree as text that is the same in each Python. That of `ast.dump` is not."""
    if isinstance(node, list):
        return f"[{', '.join(map(tree_text, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (
        f"{name}={tree_text(value)}"
        for name, value in ast.iter_fields(node)
        if not (value is None and hasattr(type(node), name)) and (value or name not in _NEWER_FIELDS)
    )
    return f"{type(node).__name__}({', '.join(fields)})"


def _drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [each for each in node.body if not _is_bare_constant(each)]


def _is_bare_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def docstrings(sources: Iterable[bytes]) -> str | None:
    """A hash of the docstrings in these Python files. They count where code reads another object's."""
    found = []
    for source in sources:
        with _lock, warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
            documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
            found += [ast.get_docstring(n) for n in ast.walk(ast.parse(source)) if isinstance(n, documented)]
    return hashlib.sha256(repr([*filter(None, found)]).encode()).hexdigest()[:12] if any(found) else None
