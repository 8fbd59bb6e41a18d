"""Find the variables of a function that were set by looking for a GPU, on a machine that has none.

`device = "cuda" if torch.cuda.is_available() else "cpu"` runs where the sweep is defined. Trials get its value.
"""

import ast
import dataclasses
import dis
import functools
import inspect
import linecache
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jupysweep.project import statements
from jupysweep.project.fingerprint import own_file
from jupysweep.project.inspection import names_used
from jupysweep.project.parameter_use import globals_read

# The functions that torch, TensorFlow and JAX answer the question with.
_PROBES = {"is_available", "device_count", "current_accelerator", "list_physical_devices", "default_backend"}
_MAX_DEPTH, _MAX_ITEMS = 3, 1000


def without_gpu(objective: Any, held: Iterable[Any], constants: Mapping[str, Any] | None = None) -> list[str]:
    """The names of the variables that a look for a GPU has set.

    Args:
        held: What is pickled with the objective.
        constants: The parameters that have one value.
    """
    functions = [each for each in held if inspect.isfunction(each)]
    bound = list(_bound_variables(objective, functions))
    found = _Setters()
    for tree, names in statements.of_caller():
        if not isinstance(
            tree, ast.Module
        ):  # The objective itself has the values of the locals that it uses.
            names = {**names, **dict(bound)}
        found.read(getattr(tree, "body", []), names)
    if not found.probed:
        return []
    # An objective that looks for itself is refused only for a plain answer, and not for a config that also holds one.
    depth = 0 if any(map(_looks_for_gpu, functions)) else _MAX_DEPTH
    variables = [*bound, *_globals_and_defaults(functions), *(constants or {}).items()]
    return sorted(
        {
            name
            for name, value in variables
            if name in found.probed and _lacks_gpu(value, found.probed[name], depth)
        }
    )


def _lacks_gpu(value: Any, is_answer: bool, depth: int) -> bool:
    """Whether a value that depends on a look for a GPU shows that none was found. It may be the look's own answer."""
    return (is_answer and _is_plain(value) and not _has_gpu()) or _holds_cpu(value, depth)


class _Setters:
    """A reader of the statements that set variables, in the order in which they ran.

    Attributes:
        probed: The variables that depend on a look for a GPU. True if their own statement made the look.
    """

    def __init__(self) -> None:
        self.probed: dict[str, bool] = {}
        self._helpers: set[str] = set()  # Local functions that look for a GPU.
        self._modules: set[str] = set()

    def read(self, body: Iterable[ast.stmt], names: statements.Namespace, within: bool | None = None) -> None:
        """Take in statements. `within` is what `_depends` gives for the condition that they are under."""
        for node in body:
            match node:
                case ast.Assign(targets, value):
                    self._assign(targets, value, names, within)
                case ast.AnnAssign(target, _, value) if value:
                    self._assign([target], value, names, within)
                case ast.If(test, then, otherwise):
                    self.read([*then, *otherwise], names, _either(within, self._depends(test, names)))
                case ast.With(_, inner):
                    self.read(inner, names, within)
                case ast.Try(inner, handlers, otherwise, last):
                    self.read([*inner, *otherwise, *last], names, within)
                    for handler in handlers:
                        self.read(handler.body, names, within)
                case ast.FunctionDef():
                    self._defaults(node, names)
                    self._local_helper(node, names)
                case ast.ClassDef():
                    self._class(node, names)
                case ast.ImportFrom():
                    self._imported(node)
                    self._imported_helpers(node, names)

    def _assign(
        self, targets: list[ast.expr], value: ast.expr, names: statements.Namespace, within: bool | None
    ) -> None:
        how = _either(within, self._depends(value, names))
        for target in targets:
            root = next((each.id for each in ast.walk(target) if isinstance(each, ast.Name)), "")
            # A library's helper, such as `Accelerator().device`, makes the look out of sight.
            is_unspoken = _is_cpu(names.get(root)) and "cpu" not in ast.unparse(value)
            if how is not None or (is_unspoken and any(isinstance(n, ast.Call) for n in ast.walk(value))):
                roots = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
                self.probed |= dict.fromkeys(roots if isinstance(target, ast.Tuple) else [root], bool(how))
            elif isinstance(target, ast.Name):
                self.probed.pop(root, None)

    def _depends(self, expression: ast.AST, names: statements.Namespace) -> bool | None:
        """How an expression depends on a look for a GPU.

        True if it makes the look, False if it uses a variable or a helper that does, and else None.
        """
        how = None
        for node in ast.walk(expression):
            if isinstance(node, ast.Call) and _is_probe(node.func):
                return True
            if isinstance(node, ast.Name) and node.id in self.probed:
                how = False
            if isinstance(node, ast.Call) and self._is_helper(ast.unparse(node.func), names):
                how = False
        return how

    def _is_helper(self, name: str, names: statements.Namespace) -> bool:
        return _looks_for_gpu(names[name]) if name in names else name in self._helpers

    def _local_helper(self, node: ast.FunctionDef, names: statements.Namespace) -> None:
        if node.name not in names and self._depends(node, names) is not None:
            self._helpers.add(node.name)

    def _imported_helpers(self, node: ast.ImportFrom, names: statements.Namespace) -> None:
        there = getattr(sys.modules.get(node.module or ""), "__dict__", {})
        for alias in node.names:
            name = alias.asname or alias.name
            if name not in names and _looks_for_gpu(there.get(alias.name)):
                self._helpers.add(name)

    def _defaults(self, node: ast.FunctionDef, names: statements.Namespace) -> None:
        positional = [*node.args.posonlyargs, *node.args.args]
        pairs = [*zip(reversed(positional), reversed(node.args.defaults), strict=False)]
        for argument, default in [*pairs, *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)]:
            if default and (how := self._depends(default, names)) is not None:
                self.probed[f"{node.name}({argument.arg}=)"] = how

    def _class(self, node: ast.ClassDef, names: statements.Namespace) -> None:
        self.probed.pop(node.name, None)
        fields = (each for each in node.body if isinstance(each, ast.Assign | ast.AnnAssign))
        if any(self._depends(each, names) is not None for each in fields):
            self.probed[node.name] = False

    def _imported(self, node: ast.ImportFrom) -> None:
        """Follow `from config import DEVICE`. It copies the value, though a trial's import would find the GPU."""
        module = sys.modules.get(node.module or "")
        if not (module and (file := own_file(module))) or module.__name__ in self._modules:
            return
        inner = _Setters()
        inner._modules = self._modules | {module.__name__}
        inner.read(statements.parsed("".join(linecache.getlines(file))).body, vars(module))
        for alias in node.names:
            if alias.name == "*":
                self.probed |= inner.probed
            elif alias.name in inner.probed:
                self.probed[alias.asname or alias.name] = inner.probed[alias.name]


def _either(one: bool | None, other: bool | None) -> bool | None:
    return other if one is None else one or bool(other)


def _looks_for_gpu(helper: Any) -> bool:
    return inspect.isfunction(helper) and bool(_PROBES & names_used(helper))


def _is_probe(called: ast.expr) -> bool:
    return (
        isinstance(called, ast.Attribute)
        and called.attr in _PROBES
        and "distributed" not in ast.unparse(called)
    )


def _bound_variables(objective: Any, functions: list[types.FunctionType]) -> Iterator[tuple[str, Any]]:
    """The keywords of a partial objective, and the variables that its functions enclose."""
    while isinstance(objective, functools.partial):
        yield from objective.keywords.items()
        objective = objective.func
    for function in functions:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():
                yield name, cell.cell_contents


def _globals_and_defaults(functions: list[types.FunctionType]) -> Iterator[tuple[str, Any]]:
    """The globals that these functions read, and their defaults under names such as "train(device=)"."""
    steps = (step for function in functions for step in dis.get_instructions(function))
    set_anew = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    for function in functions:
        for name in (globals_read(function.__code__) - set_anew) & function.__globals__.keys():
            yield name, function.__globals__[name]
        for name, argument in inspect.signature(function, follow_wrapped=False).parameters.items():
            yield f"{function.__name__}({name}=)", argument.default


def _has_gpu() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_available())


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return not value.lower().startswith(("cuda", "gpu", "/gpu"))
    is_dtype = type(value).__name__ == "dtype"
    return (
        is_dtype
        or value is None
        or isinstance(value, bool | int | float)
        or (type(value) is list and not value)
    )


def _is_cpu(value: Any) -> bool:
    is_device = isinstance(value, str) or type(value).__name__ == "device"
    return is_device and str(value).lower().lstrip("/").partition(":")[0] in ("cpu", "mps")


def _holds_cpu(value: Any, depth: int) -> bool:
    nn = sys.modules.get("torch.nn")
    if nn and isinstance(value, nn.Module):
        return depth > 0 and any(_is_cpu(each.device) for each in value.parameters())
    if isinstance(value, Mapping):
        items = list(value.values())
    elif isinstance(value, list | tuple):
        items = list(value)
    elif dataclasses.is_dataclass(value) or (hasattr(value, "__dict__") and not inspect.ismodule(value)):
        items = list(getattr(value, "__dict__", {}).values())
    else:
        return _is_cpu(value)
    return depth > 0 and any(_holds_cpu(each, depth - 1) for each in items[:_MAX_ITEMS])
