"""What a command says: words for a person or, with --json, one JSON value for a script."""

import json
import math
from typing import Any

import click

_KEY = "jupysweep.json"


def _note(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta[_KEY] = value


JSON = click.Option(["--json"], is_flag=True, expose_value=False, callback=_note, help="Print JSON.")


def wants_json() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_KEY))


def json_text(data: Any) -> str:
    """Strict JSON, which has no NaN or infinity: those become null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(data))


def say(words: str, data: Any) -> None:
    print(json_text(data) if wants_json() else words)
