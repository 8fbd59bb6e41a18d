"""tyro: spell booleans as `--flag` and `--no-flag`, and lists as several words.

Patches `tyro.cli`, which is public. Tested with tyro 1.0.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from ..trial.startup.parsers import left_out, ours, respelt
from ..trial.startup.patching import around, when_imported


def install_for_script() -> None:
    when_imported("tyro", lambda module: around(module, "cli", _cli))


def _cli(original: Any, *args: Any, **kwargs: Any) -> Any:
    words = list(sys.argv[1:] if kwargs.get("args") is None else kwargs["args"])
    if not any("FlagConversionOff" in str(each) for each in kwargs.get("config") or ()):
        words += [f"{flag}=False" for flag in left_out()]
        kwargs["args"] = respelt(words, ours(words), _spell)
    return original(*args, **kwargs)


def _spell(flag: str, value: Any) -> list[str] | None:
    if value is True:
        return [flag]
    if value is False:
        return ["--" + re.sub(r"([\w-]+)$", r"no-\1", flag[2:])]
    if isinstance(value, list):
        return [flag, *map(str, value)]
    return None
