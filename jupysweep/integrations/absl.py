"""Abseil: give a script's flags the values that are on record.

Patches `FlagValues.__call__`, which is public. Tested with absl-py 2.5.
"""

from __future__ import annotations

from typing import Any

from ..trial.startup import arguments, event_files
from ..trial.startup.parsers import left_out, mended, ours
from ..trial.startup.patching import after, when_imported


def install_for_script() -> None:
    when_imported("absl.flags", lambda module: after(module.FlagValues, "__call__", _mend_flags))


def _mend_flags(values: Any, *args: Any, **kwargs: Any) -> None:
    for flag, (name, value) in {**left_out(), **ours(arguments.peek())}.items():
        if flag.lstrip("-") in values:
            event_files.note("read", name)
            held = values[flag.lstrip("-")]
            held.value = mended(held.value, value, held.default, str, getattr(held, "enum_values", None))
