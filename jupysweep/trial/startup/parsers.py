"""See that a script's parser gives it the values that are on record.

An argument is text, and parsers make other things of it: `bool("False")` is True. Where the meaning is plain, the
value is put right. What a parser drops is noted, and the runner then fails the trial.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import arguments, event_files
from .installed import is_installed
from .patching import after, around, when_imported

PASSED_VARIABLE = "JUPYSWEEP_PASSED"  # The file with what `spec.command.as_passed` gives.

_NO = ("false", "0", "0.0", "no", "off", "none")
_FOR_HYDRA = (
    "The script is a Hydra application, which takes name=value and not {}. Give the command as "
    "'python SCRIPT ${{args_no_hyphens}}', in single quotes on the command line."
)


def install() -> None:
    when_imported("argparse", _check_argparse)
    for click in ("click.core", "typer._click.core"):
        when_imported(click, lambda module: after(module.Command, "parse_args", _check_click))
    when_imported("tyro", lambda module: around(module, "cli", _for_tyro))
    when_imported("absl.flags", lambda module: after(module.FlagValues, "__call__", _check_absl))
    when_imported("fire.parser", lambda module: around(module, "DefaultParseValue", _fire_value))
    when_imported("jsonargparse", lambda module: around(module.ArgumentParser, "parse_args", _with_nulls))
    when_imported(
        "omegaconf.basecontainer", lambda m: around(m.BaseContainer, "merge_with_dotlist", _dotlist)
    )
    when_imported(
        "hydra.core.override_parser.overrides_parser",
        lambda module: around(module.OverridesParser, "parse_overrides", _overrides),
    )


@functools.lru_cache(None)
def _passed() -> dict[str, Any]:
    with open(os.environ[PASSED_VARIABLE], "rb") as file:
        return json.load(file)  # type: ignore[no-any-return]


def _ours(given: Iterable[Any]) -> dict[str, Any]:
    """The flags among these arguments that carry parameters, each with its parameter's name and value."""
    flags = _passed()["flags"]
    words = [str(each) for each in given]
    found = {}
    for word, following in zip(words, [*words[1:], ""]):
        flag, equals, text = word.partition("=")
        if flag in flags and (
            str(flags[flag][1]) == (text if equals else following) or flags[flag][1] is True
        ):
            found[flag] = flags[flag]
    return found


def _left_out() -> dict[str, Any]:
    """`${args_no_boolean_flags}` says False by leaving a flag out, which is not enough if it is on by default."""
    flags = _passed()["flags"] if _passed()["bare_booleans"] else {}
    return {flag: pair for flag, pair in flags.items() if pair[1] is False}


def _is_named(destination: str, flag: str) -> bool:
    return destination.replace("-", "_") == flag.lstrip("-").replace("-", "_")


def _mended(got: Any, value: Any, default: Any, kind: Any, choices: Any) -> Any:
    """What a script should have for a parameter with this value, where its parser made `got` of the text."""
    text = str(value)
    if kind is bool and not isinstance(value, bool):
        return None if value is None else text.lower() not in _NO
    if isinstance(value, bool) and isinstance(got, bool):
        return value
    if isinstance(value, list) and isinstance(got, (list, tuple)) and list(got) in (list(text), [text]):
        return type(got)(value)
    if isinstance(value, str) or type(got) is not str or got != text or (choices and text in choices):
        return got
    if value is None:
        return got if default == text else None
    # It has the text. That is what it asked for, unless its default shows otherwise; but "False" is true.
    same_kind = type(default) is type(value) or {type(default), type(value)} == {int, float}
    return value if (same_kind and kind is None) or (value is False and not isinstance(default, str)) else got


class _Rest(list):  # type: ignore[type-arg]
    """What a parser did not know. A script that looks into it hands it on."""

    def __iter__(self) -> Any:
        for name, _ in _ours(super().__iter__()).values():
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


def _respelt(
    args: list[str], given: dict[str, Any], spell: Callable[[str, Any], list[str] | None]
) -> list[str]:
    """The arguments, with each of ours as `spell` has it, unless that gives None."""
    words, pending = [], list(args)
    while pending:
        word = pending.pop(0)
        flag, equals, text = str(word).partition("=")
        is_ours = flag in given and [str(given[flag][1])] == ([text] if equals else pending[:1])
        spelt = spell(flag, given[flag][1]) if is_ours else None
        words += [word] if spelt is None else spelt
        pending = pending if spelt is None or equals else pending[1:]
    return words


def _for_action(actions: dict[str, Any], flag: str, value: Any) -> list[str] | None:
    action = actions.get(flag)
    if action is None:
        return None
    if isinstance(value, list) and type(action).__name__ == "_AppendAction" and action.nargs is None:
        return [f"{flag}={item}" for item in value]
    if isinstance(value, list) and action.nargs not in (None, "?", 0) and action.type in (int, float):
        return [flag, *map(str, value)]
    if value is None and action.type in (int, float) and not action.required:
        return []
    return [flag] * value if isinstance(value, bool) and action.nargs == 0 else None


def _check_kept(name: str, value: Any, got: Any) -> None:
    """A later flag of the command's, or a subcommand's default, may have taken its place."""
    scalars = all(type(each) in (int, float, str) for each in (value, got))
    with contextlib.suppress(ValueError):
        if scalars and str(got) != str(value) and (isinstance(got, str) or got == got != float(value)):
            event_files.refuse(
                f"The script's parser made {name} {got!r}, and not {value!r}. Is it also set later on?"
            )


def _for_tyro(original: Any, *args: Any, **kwargs: Any) -> Any:
    def spell(flag: str, value: Any) -> list[str] | None:
        if isinstance(value, bool):
            return [flag if value else "--" + re.sub(r"([\w-]+)$", r"no-\1", flag[2:])]
        return [flag, *map(str, value)] if isinstance(value, list) else None

    words = list(sys.argv[1:] if kwargs.get("args") is None else kwargs["args"])
    if not any("FlagConversionOff" in str(each) for each in kwargs.get("config") or ()):
        words += [f"{flag}=False" for flag in _left_out()]
        kwargs["args"] = _respelt(words, _ours(words), spell)
    return original(*args, **kwargs)


def _caller_of_parser() -> str:
    """The file of the code that has called argparse."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("argparse", __package__):
        frame = frame.f_back
    return str(frame.f_code.co_filename)


def _note_parsed(values: dict[str, Any], args: list[Any]) -> None:
    """Note the numbers, which are no metrics if the script prints them, and the parameters that did not arrive."""
    event_files.note("parsed", {name: value for name, value in values.items() if type(value) in (int, float)})
    text = " ".join(map(str, args))
    for name, value in _passed()["varying"].items():
        got = values.get(name.replace("-", "_"))
        is_comparable = all(type(each) in (bool, int, float, str) for each in (got, value))
        differs = is_comparable and got != value and str(got).lower() != str(value).lower()
        if differs and str(value) not in text and str(value) not in os.environ.values():
            arguments.note_other_value(name, got)


def _check_argparse(argparse: Any) -> None:
    def parse(original: Any, parser: Any, args: Any = None, namespace: Any = None) -> Any:
        is_argv = args is None
        args = arguments.peek() if is_argv else list(args)
        given, actions = _ours(args), parser._option_string_actions
        found, rest = original(
            parser, _respelt(args, given, lambda flag, value: _for_action(actions, flag, value)), namespace
        )
        dropped = _ours(rest)
        if dropped and "--hydra-help" in actions:
            event_files.refuse(_FOR_HYDRA.format(next(iter(dropped))))
        for flag, (name, value) in {**(_left_out() if args or not arguments.peek() else {}), **given}.items():
            action = actions.get(flag)
            if action is None and flag not in given:  # As --no-flag is.
                action = next((each for each in parser._actions if _is_named(each.dest, flag)), None)
            if action and hasattr(found, action.dest) and (action.nargs != 0 or _is_named(action.dest, flag)):
                got = _mended(getattr(found, action.dest), value, action.default, action.type, action.choices)
                setattr(found, action.dest, None if value is None and action.type in (int, float) else got)
                if type(action) is argparse._StoreAction and action.type in (None, str, int, float):
                    _check_kept(name, value, got)
            if flag in given and flag not in dropped:
                event_files.note("read", name)
        # A library may look for a few flags of its own in passing.
        is_scripts = type(parser).__module__ != "argparse" or not is_installed(_caller_of_parser())
        if len(dropped) < len(given) or is_scripts:
            for name, _ in dropped.values():
                event_files.note("dropped", name)
        if is_argv and (is_scripts or len(rest) < len(args)):
            arguments.looked()
        if is_scripts:
            _note_parsed(getattr(found, "__dict__", {}), args)
        return found, _Rest(rest) if dropped else rest

    def abbreviated(original: Any, parser: Any, text: str) -> Any:
        """Else --lr would set --lr_decay."""
        return [] if text.partition("=")[0] in _passed()["flags"] else original(parser, text)

    around(argparse.ArgumentParser, "parse_known_args", parse)
    around(argparse.ArgumentParser, "_get_option_tuples", abbreviated)


def _check_click(command: Any, context: Any, *args: Any, **kwargs: Any) -> None:
    given = _ours(arguments.peek())
    for flag, (name, value) in {**_left_out(), **given}.items():
        for option in command.params:
            meant = flag in option.opts or (flag not in given and _is_named(option.name or "", flag))
            if meant and option.name in context.params:
                event_files.note("read", name)
                if not getattr(option, "is_flag", False) or _is_named(option.name, flag):
                    got = context.params[option.name]
                    choices = getattr(getattr(option, "type", None), "choices", None)  # Typer has no `type`.
                    context.params[option.name] = _mended(got, value, option.default, str, choices)


def _check_absl(values: Any, *args: Any, **kwargs: Any) -> None:
    for flag, (name, value) in {**_left_out(), **_ours(arguments.peek())}.items():
        if flag.lstrip("-") in values:
            event_files.note("read", name)
            held = values[flag.lstrip("-")]
            held.value = _mended(held.value, value, held.default, str, getattr(held, "enum_values", None))


def _fire_value(original: Any, text: str) -> Any:
    """Fire reads 2024_01 as a number, and q,v as a tuple."""
    given = _ours(arguments.peek()).values()
    for name, _ in given:
        event_files.note_once("read", name)
    return text if any(value == text for _, value in given) else original(text)


def _with_nulls(original: Any, parser: Any, args: Any = None, *more: Any, **kwargs: Any) -> Any:
    words = sys.argv[1:] if args is None else args
    nulls = {f"{flag}=None": f"{flag}=null" for flag, (_, value) in _ours(words).items() if value is None}
    return original(parser, [nulls.get(word, word) for word in words] if nulls else args, *more, **kwargs)


def _overrides(original: Any, parser: Any, overrides: Any) -> Any:
    """Hydra's grammar needs null and quotes. Other readers of name=value do not, so they are added only here."""
    known = _passed()["overrides"]
    return original(parser, [known[each][2] if each in known else each for each in overrides])


def _dotlist(original: Any, config: Any, dotlist: Any) -> Any:
    known = _passed()["overrides"]

    def as_yaml(item: Any) -> Any:
        if not isinstance(item, str) or item not in known or isinstance(known[item][1], float):
            return item
        return f"{item.partition('=')[0]}={json.dumps(known[item][1], ensure_ascii=False)}"

    return original(config, list(map(as_yaml, dotlist)) if isinstance(dotlist, (list, tuple)) else dotlist)
