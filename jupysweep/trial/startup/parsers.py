"""What the hooks for argument parsers share, to give a script the values that are on record.

An argument is text, and parsers make other things of it: `bool("False")` is True. Where the meaning is plain, the
value is put right. What a parser drops is noted, and the runner then fails the trial. The hooks are in `integrations`.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

PASSED_VARIABLE = "JUPYSWEEP_PASSED"  # The file with what `spec.command.as_passed` gives.

_NO = ("false", "0", "0.0", "no", "off", "none")


@functools.lru_cache(None)
def passed() -> dict[str, Any]:
    """How the trial's command line carries its parameters."""
    with open(os.environ[PASSED_VARIABLE], "rb") as file:
        return json.load(file)  # type: ignore[no-any-return]


def ours(given: Iterable[Any]) -> dict[str, Any]:
    """The flags among these arguments that carry parameters, each with its parameter's name and value."""
    flags = passed()["flags"]
    words = [str(each) for each in given]
    found = {}
    for word, following in zip(words, [*words[1:], ""]):
        flag, equals, text = word.partition("=")
        if flag in flags and (
            str(flags[flag][1]) == (text if equals else following) or flags[flag][1] is True
        ):
            found[flag] = flags[flag]
    return found


def left_out() -> dict[str, Any]:
    """The flags that `${args_no_boolean_flags}` leaves out to say False. That is not enough if one is on by default."""
    flags = passed()["flags"] if passed()["bare_booleans"] else {}
    return {flag: pair for flag, pair in flags.items() if pair[1] is False}


def is_named(destination: str, flag: str) -> bool:
    return destination.replace("-", "_") == flag.lstrip("-").replace("-", "_")


def mended(got: Any, value: Any, default: Any, kind: Any, choices: Any) -> Any:
    """What a script should have for a parameter with this value, where its parser made `got` of the text."""
    text = str(value)
    if kind is bool and not isinstance(value, bool):
        return None if value is None else text.lower() not in _NO
    if isinstance(value, bool) and isinstance(got, bool):
        return value
    if isinstance(value, list) and isinstance(got, (list, tuple)) and list(got) in (list(text), [text]):
        return type(got)(value)
    is_still_text = type(got) is str and got == text and not isinstance(value, str)
    if not is_still_text or (choices and text in choices):
        return got
    return _text_or_value(text, value, default, kind)


def _text_or_value(text: str, value: Any, default: Any, kind: Any) -> Any:
    """A parser that gave text is taken to want text, unless the option's default shows otherwise."""
    if value is None:
        return text if default == text else None
    if value is False and not isinstance(default, str):  # The text "False" would be true.
        return value
    same_kind = type(default) is type(value) or {type(default), type(value)} == {int, float}
    return value if same_kind and kind is None else text


def respelt(
    args: list[str], given: dict[str, Any], spell: Callable[[str, Any], list[str] | None]
) -> list[str]:
    """The arguments, with each of ours as `spell` has it, unless that gives None."""
    words, pending = [], list(args)
    while pending:
        word = pending.pop(0)
        flag, equals, text = str(word).partition("=")
        is_ours = flag in given and [str(given[flag][1])] == ([text] if equals else pending[:1])
        spelt = spell(flag, given[flag][1]) if is_ours else None
        if spelt is None:
            words.append(word)
            continue
        words += spelt
        if not equals:
            del pending[0]  # The value was the next word.
    return words
