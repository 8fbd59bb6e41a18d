"""Waiting under Voila, which shows no widget until every cell has ended."""

import ast
import inspect
import os
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython


def defer(wait: Callable[[], object]) -> bool:
    """Put off a wait until the next cell, if that changes nothing. Returns whether it did.

    That is so under Voila when the call ends its cell. If no cell follows, the page then shows the live panel.
    """
    shell: Any = get_ipython()
    if "VOILA_KERNEL_ID" not in os.environ or not _ends_the_cell(shell):
        return False

    def before_next_cell(_: object) -> None:
        shell.events.unregister("pre_run_cell", before_next_cell)
        wait()

    shell.events.register("pre_run_cell", before_next_cell)
    return True


def _ends_the_cell(shell: Any) -> bool:
    """Whether the user's call into jupysweep is the last thing that the cell does."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("jupysweep"):
        frame = frame.f_back
    if not frame or frame.f_locals is not shell.user_ns:
        return False
    last = ast.parse(shell.transform_cell(shell.get_parent()["content"]["code"])).body[-1]
    at = inspect.getframeinfo(frame).positions
    if not (at and isinstance(last, ast.Expr | ast.Assign) and isinstance(last.value, ast.Call)):
        return False
    return (last.value.end_lineno, last.value.end_col_offset) == (at.end_lineno, at.end_col_offset)
