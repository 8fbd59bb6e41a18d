"""jsonargparse: spell a parameter that is None as `null`.

Patches `ArgumentParser.parse_args`, which is public. Tested with jsonargparse 4.55.
"""

from __future__ import annotations

import sys
from typing import Any

from ..trial.startup.parsers import ours
from ..trial.startup.patching import around, when_imported


def install_for_script() -> None:
    when_imported("jsonargparse", lambda module: around(module.ArgumentParser, "parse_args", _with_nulls))


def _with_nulls(original: Any, parser: Any, args: Any = None, *more: Any, **kwargs: Any) -> Any:
    words = sys.argv[1:] if args is None else args
    nulls = {f"{flag}=None": f"{flag}=null" for flag, (_, value) in ours(words).items() if value is None}
    return original(parser, [nulls.get(word, word) for word in words] if nulls else args, *more, **kwargs)
