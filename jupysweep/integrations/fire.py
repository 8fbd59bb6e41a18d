"""Fire: keep a parameter that is text from being read as a Python literal.

Patches `fire.parser.DefaultParseValue`, which is public. Tested with Fire 0.7.
"""

from __future__ import annotations

from typing import Any

from ..trial.startup import arguments, event_files
from ..trial.startup.parsers import ours
from ..trial.startup.patching import around, when_imported


def install_for_script() -> None:
    when_imported("fire.parser", lambda module: around(module, "DefaultParseValue", _parse_value))


def _parse_value(original: Any, text: str) -> Any:
    """Fire reads 2024_01 as a number, and q,v as a tuple."""
    given = ours(arguments.peek()).values()
    for name, _ in given:
        event_files.note_once("read", name)
    return text if any(value == text for _, value in given) else original(text)
