"""Check that a function, or a `%%sweep` cell, can use the parameters that vary."""

import dis
import inspect
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

from jupysweep.errors import BadInput, warn
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.inspection import unbound
from jupysweep.spec.space import Space

# With these, code reaches a variable without naming it.
_INDIRECT = {"locals", "vars", "eval", "exec", "currentframe", "_getframe", "f_locals", "current", "query"}


def check(objective: Any, name: str, space: Space, fingerprint: Fingerprint) -> None:
    """Refuse a parameter that the code replaces, or leaves to a global of its name. Warn of one that it ignores."""
    function = inspect.unwrap(unbound(objective))
    if not inspect.isfunction(function):
        return
    code, is_cell = function.__code__, getattr(function, "is_cell", False)
    subject = "the cell" if is_cell else name
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    varying = {space.paths[label][0] for label, param in space.params.items() if param.size != 1}
    may_be_indirect = (
        function is not unbound(objective)  # A decorator may use it.
        or not _INDIRECT.isdisjoint(fingerprint.names | set(code.co_names))
        or "config" in arguments
    )
    for argument in (each for each in arguments if each in varying):
        first_use = _first_use(code, argument)
        if first_use == "replaced" and not may_be_indirect:
            raise BadInput(
                f"{subject} sets {argument!r} before it reads it, so that parameter would have no effect. Delete the "
                "line that sets it."
            )
        readers = _global_readers(argument, function, fingerprint.held)
        if (is_cell or first_use is None) and (reader := next(readers, None)):
            raise BadInput(
                f"{reader}() reads the global {argument!r}, which is not {subject}'s parameter and does not vary. "
                f"Pass it as an argument: {reader}({argument})."
            )
        if first_use is None and not may_be_indirect and argument not in space.switches:
            words = f"{subject} never reads {argument!r}, so that parameter has no effect on the result."
            if is_cell:
                raise BadInput(f"{words} Use it in the cell, or take it off the first line.")
            warn(
                f"{words} Use it, or take it out of the space. To run each point several times, give repeats=."
            )


def _first_use(code: types.CodeType, name: str) -> str | None:
    """How code first uses a variable: "replaced" if every run sets it first, "read" if it may be read, or None."""
    branches_end = 0  # Up to this offset, an instruction may be jumped over.
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasjrel:
            branches_end = max(branches_end, step.argval)
        # Newer Pythons join two of these in one instruction.
        actions = re.findall(r"(LOAD|STORE)_(?:FAST|DEREF|CLOSURE)", step.opname)
        names = step.argval if isinstance(step.argval, tuple) else [step.argval]
        for action, variable in zip(actions, names, strict=False):
            if variable == name and action == "LOAD":
                return "read"
            if variable == name and step.offset >= branches_end:
                return "replaced"
    return None


def _global_readers(name: str, function: Any, held: Iterable[Any]) -> Iterator[str]:
    """The other functions of its notebook or script that it reaches, and that read the global with this name."""
    for other in held:
        is_beside = inspect.isfunction(other) and other.__globals__ is function.__globals__
        if (
            is_beside
            and other is not function
            and name in globals_read(other.__code__)
            and not _may_fall_back(other)
        ):
            yield other.__qualname__


def _may_fall_back(helper: types.FunctionType) -> bool:
    """Whether a helper tests an argument for None, as in `rate = lr if rate is None else rate`."""
    has_default = any(each is None for each in helper.__defaults__ or ())
    return has_default and any("NONE" in step.opname for step in dis.get_instructions(helper))


def globals_read(code: types.CodeType) -> set[str]:
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return names.union(*(globals_read(each) for each in code.co_consts if isinstance(each, types.CodeType)))
