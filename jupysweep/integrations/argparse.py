"""argparse: give a script the values that are on record, and note the parameters that its parser drops.

Patches `ArgumentParser.parse_known_args`, which is public, and one private name:

- `ArgumentParser._get_option_tuples`, so that `--lr` does not set `--lr_decay`. The public `allow_abbrev` would also
  turn off the abbreviations in the user's own command, and does not cover flags with one dash.

It also reads a parser's private lists of actions. Tested with Python 3.8, 3.11 and 3.13.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any

from ..trial.startup import arguments, event_files
from ..trial.startup.installed import is_installed
from ..trial.startup.parsers import is_named, left_out, mended, ours, passed, respelt
from ..trial.startup.patching import around, caller_outside, when_imported

_FOR_HYDRA = (
    "The script is a Hydra application, which takes name=value and not {}. Give the command as "
    "'python {} ${{args_no_hyphens}}', in single quotes on the command line."
)


def install_for_script() -> None:
    when_imported("argparse", _hook)


def _hook(argparse: Any) -> None:
    around(argparse.ArgumentParser, "parse_known_args", _parse)
    around(argparse.ArgumentParser, "_get_option_tuples", _abbreviated)


def _abbreviated(original: Any, parser: Any, text: str) -> Any:
    """The options that `text` is short for. A parameter's flag is short for none."""
    return [] if text.partition("=")[0] in passed()["flags"] else original(parser, text)


def _parse(original: Any, parser: Any, args: Any = None, namespace: Any = None) -> Any:
    is_argv = args is None
    args = arguments.peek() if is_argv else list(args)
    given, actions = ours(args), parser._option_string_actions
    found, rest = original(parser, respelt(args, given, functools.partial(_spell, actions)), namespace)
    dropped = ours(rest)
    if dropped and "--hydra-help" in actions:
        event_files.refuse(_FOR_HYDRA.format(next(iter(dropped)), sys.argv[0]))

    # A script that parses an empty list, in place of its arguments, wants its defaults.
    turned_off = left_out() if args or not arguments.peek() else {}
    for flag, (name, value) in {**turned_off, **given}.items():
        _mend_option(found, _action_for(parser, flag, flag in given), flag, name, value)
        if flag in given and flag not in dropped:
            event_files.note("read", name)

    is_scripts = _is_scripts(parser)
    if len(dropped) < len(given) or is_scripts:
        for name, _ in dropped.values():
            event_files.note("dropped", name)
    if is_argv and (is_scripts or len(rest) < len(args)):
        arguments.looked()
    if is_scripts:
        _note_parsed(getattr(found, "__dict__", {}), args)
    return found, _Rest(rest) if dropped else rest


def _spell(actions: dict[str, Any], flag: str, value: Any) -> list[str] | None:
    """The words in which the flag's action takes this value, or None if it takes the value's text."""
    action = actions.get(flag)
    if action is None:
        return None
    if isinstance(value, list) and type(action).__name__ == "_AppendAction" and action.nargs is None:
        return [f"{flag}={item}" for item in value]
    if isinstance(value, list) and action.nargs not in (None, "?", 0) and action.type in (int, float):
        return [flag, *map(str, value)]
    if value is None and action.type in (int, float) and not action.required:
        return []
    if isinstance(value, bool) and action.nargs == 0:
        return [flag] if value else []
    return None


def _action_for(parser: Any, flag: str, is_given: bool) -> Any:
    """The flag's action, or None. A flag that is left out may exist only as --no-flag."""
    action = parser._option_string_actions.get(flag)
    if action is None and not is_given:
        return next((each for each in parser._actions if is_named(each.dest, flag)), None)
    return action


def _mend_option(found: Any, action: Any, flag: str, name: str, value: Any) -> None:
    """Put the parameter's value right in the namespace `found`."""
    if not action or not hasattr(found, action.dest):
        return
    if action.nargs == 0 and not is_named(action.dest, flag):
        return
    got = mended(getattr(found, action.dest), value, action.default, action.type, action.choices)
    setattr(found, action.dest, None if value is None and action.type in (int, float) else got)
    is_plain = (type(action).__module__, type(action).__name__) == ("argparse", "_StoreAction")
    if is_plain and action.type in (None, str, int, float):
        _check_kept(name, value, got)


def _check_kept(name: str, value: Any, got: Any) -> None:
    """Refuse a value that a later flag of the command, or a subcommand's default, has replaced."""
    scalars = all(type(each) in (int, float, str) for each in (value, got))
    with contextlib.suppress(ValueError):
        if scalars and str(got) != str(value) and (isinstance(got, str) or got == got != float(value)):
            event_files.refuse(
                f"The script's parser made {name} {got!r}, and not {value!r}. Is it also set later on?"
            )


def _is_scripts(parser: Any) -> bool:
    """Whether the parser is the script's own. A library may look for a few flags of its own in passing."""
    if type(parser).__module__ != "argparse":
        return True
    return not is_installed(caller_outside("argparse", __name__).f_code.co_filename)


def _note_parsed(values: dict[str, Any], args: list[Any]) -> None:
    """Note the numbers, which are no metrics if the script prints them, and the parameters that did not arrive."""
    event_files.note("parsed", {name: value for name, value in values.items() if type(value) in (int, float)})
    text = " ".join(map(str, args))
    set_since = {value for name, value in os.environ.items() if name not in passed().get("inherited", ())}
    for name, value in passed()["varying"].items():
        got = values.get(name.replace("-", "_"))
        is_comparable = all(type(each) in (bool, int, float, str) for each in (got, value))
        differs = is_comparable and got != value and str(got).lower() != str(value).lower()
        # A launcher may have worked out another value for the option, such as a rate that it scales.
        is_given = f"--{name}".replace("_", "-") in (
            str(each).partition("=")[0].replace("_", "-") for each in args
        )
        if differs and not is_given and str(value) not in text and str(value) not in set_since:
            arguments.note_other_value(name, got)


class _Rest(list):  # type: ignore[type-arg]
    """The arguments that a parser did not know. A script that looks at them is taken to hand them on."""

    def __iter__(self) -> Any:
        for name, _ in ours(super().__iter__()).values():
            event_files.note("handed", name)
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __add__(self, other: Any) -> Any:
        return list(self) + other

    def __radd__(self, other: Any) -> Any:
        return other + list(self)

    def copy(self) -> Any:
        return list(self)

    def __reduce__(self) -> Any:
        return list, (list(self),)
