"""Click and Typer: give a command's options the values that are on record.

Patches `parse_args` of Click's `Command`, and of `TyperCommand` and `TyperGroup`. All are public.
Tested with Click 8.5 and Typer 0.31.
"""

from __future__ import annotations

import sys
from typing import Any

from ..trial.startup import arguments, event_files
from ..trial.startup.parsers import is_named, left_out, mended, ours
from ..trial.startup.patching import after, when_imported


def install_for_script() -> None:
    when_imported("click.core", lambda module: after(module.Command, "parse_args", _mend_options))
    when_imported("typer.core", _hook_typer)


def _hook_typer(module: Any) -> None:
    """An older Typer's commands are Click's, which have the hook already. A newer Typer has its own copy of Click."""
    clicks_command = getattr(sys.modules.get("click.core"), "Command", ())
    for kind in (module.TyperCommand, module.TyperGroup):
        if not issubclass(kind, clicks_command):
            after(kind, "parse_args", _mend_options)


def _mend_options(command: Any, context: Any, *args: Any, **kwargs: Any) -> None:
    given = ours(arguments.peek())
    for flag, (name, value) in {**left_out(), **given}.items():
        for option in command.params:
            meant = flag in option.opts or (flag not in given and is_named(option.name or "", flag))
            if meant and option.name in context.params:
                event_files.note("read", name)
                if not getattr(option, "is_flag", False) or is_named(option.name, flag):
                    got = context.params[option.name]
                    choices = getattr(getattr(option, "type", None), "choices", None)  # Typer has no `type`.
                    context.params[option.name] = mended(got, value, option.default, str, choices)
