"""Note which arguments a script's process got, and whether it ever looks at them.

Until the first look, `sys.argv` is served by the module's `__getattr__`. It is the same list throughout.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import event_files
from .installed import is_installed

_PARENT_VARIABLE = "JUPYSWEEP_PARENT"
_argv: list[str] = getattr(sys, "argv", [])
_pid = os.getpid()  # A fork looks on its parent's behalf.


def watch() -> None:
    parent = int(os.environ.get(_PARENT_VARIABLE, 0))
    os.environ[_PARENT_VARIABLE] = str(_pid)
    if _argv[1:] and "__getattr__" not in vars(sys):
        event_files.note("arguments", [_pid, parent, _argv[1:]])
        vars(sys)["__getattr__"] = _serve
        del sys.argv


def peek() -> list[str]:
    """The arguments as they are now, for our own checks. It does not count as a look."""
    return list(vars(sys).get("argv", _argv)[1:])


def looked() -> None:
    if vars(sys).get("__getattr__") is _serve:
        vars(sys).setdefault("argv", _argv)
        vars(sys).pop("__getattr__", None)
        event_files.note("looked", _pid)


def note_other_value(name: str, got: Any) -> None:
    """A parser has an option with this parameter's name, and gave it a value that is not the trial's."""
    event_files.note("other value", [_pid, name, repr(got)])


def _serve(name: str) -> Any:
    if name != "argv":
        raise AttributeError(f"module 'sys' has no attribute {name!r}")
    caller = sys._getframe(1)
    if not (_is_in_passing(caller) or _takes_program_name(caller)):
        looked()
    return _argv


def _is_in_passing(frame: Any) -> bool:
    """Whether a library looks as it is imported; or W&B does, which only records them."""
    module = frame.f_globals.get("__name__", "")
    is_import = frame.f_code.co_name == "<module>" and module != "__main__"
    return bool(module.startswith("wandb.") or (is_import and is_installed(frame.f_code.co_filename)))


def _takes_program_name(frame: Any) -> bool:
    """Whether the code goes on to `sys.argv[0]`, or only asks whether the list is empty."""
    import dis

    rest = [each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti][:2]
    if len(rest) < 2:
        return False
    if rest[0].opname == "TO_BOOL" or ("JUMP" in rest[0].opname and "_IF_" in rest[0].opname):
        return "OR_POP" not in rest[0].opname or "FALSE" in rest[0].opname
    is_zero = rest[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and rest[0].argval == 0
    return is_zero and rest[1].opname in ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_OP")
