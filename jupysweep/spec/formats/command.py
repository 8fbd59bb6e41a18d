"""A command's macros. A command is a list of arguments, and no shell ever sees it."""

import functools
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean, see
from jupysweep.spec.space import Space
from jupysweep.spec.values import MAX_VALUES, Json, plain

MAX_COMMAND_CHARS = 1_000_000

_MACRO = re.compile(r"\$\{([^{}]+)\}")
_FLAG = re.compile(r"--?[\w.-]+=\$\{[\w.]+\}")  # Without its dashes it may be Hydra's own interpolation.
_SHELL_OPERATORS = ("|", "||", "&&", ";", ">", ">>", "<", "2>&1", "&")
_HYDRA_WORDS = ("null", "true", "false", "inf", "nan")
_TEXT_MACROS = ("env", "interpreter", "run_id", "trial_dir", "args_json", "args_json_file")


def _bare_flag(name: str, value: Any) -> list[str]:
    """A parameter as `--name=value`, but True as the flag alone, and False as nothing."""
    if not isinstance(value, bool):
        return [f"--{name}={value}"]
    return [f"--{name}"] if value else []


_ARGS: dict[str, Callable[[str, Any], list[str]]] = {
    "args": lambda name, value: [f"--{name}={value}"],
    "args_no_equals": lambda name, value: [f"--{name}", str(value)],
    "args_no_boolean_flags": _bare_flag,
    "args_no_hyphens": lambda name, value: [f"{name}={value}"],
    "args_append_hydra": lambda name, value: [f"+{name}={hydra_text(value)}"],
    "args_override_hydra": lambda name, value: [f"++{name}={hydra_text(value)}"],
}


def read_command(given: Any) -> list[str]:
    """A command as a list. Text is split as a shell would split it."""
    if isinstance(given, os.PathLike):
        given = [given]
    if not isinstance(given, str):
        given = [str(plain(item, "an item of the command")) for item in given[: MAX_VALUES + 1]]
    if len(given) > MAX_VALUES or sum(map(len, given)) > MAX_COMMAND_CHARS:
        raise BadInput(
            f"the command is too long: over {MAX_VALUES:,} characters or items. Put it in a script."
        )
    try:
        items = shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise BadInput(f"the command {brief(given)} cannot be split into arguments: {error}.") from None
    if not items or any("\0" in item for item in items):
        raise BadInput(f'{brief(given)} is not a command. Give one such as "python train.py ${{args}}".')
    if isinstance(given, str) and (operator := next((i for i in items if i in _SHELL_OPERATORS), None)):
        raise BadInput(f"no shell runs the command, so {operator!r} cannot work. Put the line in a script.")
    if notebook := _notebook_in(items):
        raise BadInput(
            f"{notebook} is a notebook, and a command must be a program. Sweep it from within, with %%sweep on its "
            f"training cell; or make a script of it: jupyter nbconvert --to script {shlex.quote(notebook)}"
        )
    if items[0].endswith(".py"):
        if not any(map(_MACRO.search, items)):
            items = [*items, "${args}"]
        return ["${interpreter}", *items]
    return ["env", *items] if re.match(r"\w+=", items[0]) else items


def _notebook_in(items: list[str]) -> str | None:
    """A notebook that is given as the program, or as Python's script."""
    is_python = re.fullmatch(r"\$\{interpreter\}|(.*/)?python[\d.]*", items[0])
    program = items[1] if is_python and len(items) > 1 else items[0]
    return program if program.endswith(".ipynb") else None


def check_command(command: list[str], space: Space, cwd: str) -> None:
    known = [*_ARGS, *_TEXT_MACROS, *space.names, *space.params]
    for item in command:
        whole = _MACRO.fullmatch(item)
        if whole and whole[1] not in known and not whole[1].startswith(("envvar:", "config:")):
            raise BadInput(
                f"{item} in the command is neither a macro nor a parameter.{did_you_mean(whole[1], known)} "
                "An environment variable is ${envvar:NAME}. "
                f"{see('scripts')}"
            )
        for name in _MACRO.findall(item):
            if name.startswith("config:"):
                example = space.nest({label: param.at(0.5) for label, param in space.params.items()})
                only_there = not _macros(command) & {*_ARGS, *space.names, *space.params}
                _merged_config(Path(cwd, name.removeprefix("config:")), example, strict=only_there)
            elif name not in known and _FLAG.fullmatch(item) and (hint := did_you_mean(name, space.params)):
                raise BadInput(f"${{{name}}} in {item!r} is not a parameter.{hint}")
            elif name in _ARGS and not whole:
                raise BadInput(
                    f"${{{name}}} makes several arguments, so it must stand alone, not in {item!r}."
                )


def _macros(command: list[str]) -> set[str]:
    return {name for item in command for name in _MACRO.findall(item)}


def unpassed(command: list[str], labels: Iterable[str]) -> list[str]:
    """The labels of the parameters that no macro hands over."""
    macros = _macros(command)
    if any(name in _ARGS or _is_all_params(name) for name in macros):
        return []
    return [label for label in labels if not any(f"{label}.".startswith(f"{name}.") for name in macros)]


def carriers(
    command: list[str], params: Json, labels: Iterable[str], expanded: Callable[[list[str], Json], list[str]]
) -> dict[str, list[str]]:
    """The arguments that hand over each of these parameters. `expanded` is `expand` with its options bound."""
    with_macros = [(item, _MACRO.findall(item)) for item in command if "${" in item]
    whole = functools.cache(lambda item: expanded([item], params))
    found: dict[str, list[str]] = {}
    for label in labels:
        top = label if label in params else label.partition(".")[0]
        if top not in params:
            continue
        for item, macros in with_macros:
            if macros and macros[0] in _ARGS:
                words = expanded([item], {top: params[top]})
            elif any(_is_all_params(name) or f"{label}.".startswith(f"{name}.") for name in macros):
                words = whole(item)
            else:
                continue
            if words:
                found.setdefault(label, words)
    return found


def _is_all_params(macro: str) -> bool:
    return macro in ("args_json", "args_json_file") or macro.startswith("config:")


def varying(space: Space) -> list[str]:
    """The parameters that a script must get. One that others depend on may only be there for that."""
    switches = space.switches
    return [label for label, param in space.params.items() if param.size != 1 and label not in switches]


def not_passed(command: list[str], labels: list[str]) -> str:
    """What to say of parameters that a script neither is passed nor reads."""
    if labels and _macros(command) - {*_TEXT_MACROS, "program"}:
        added = [f"--{label}=${{{label}}}" for label in labels]
    else:
        added = ["${args}"]
    line = " ".join(item if "${" in item else shlex.quote(item) for item in [*command, *added])
    return (
        f"the command does not pass {', '.join(labels[:12])} to the script, which reads neither wandb.config nor "
        f"js.current(). Write: {line[:1000]}\nIn a shell, put the command in single quotes, or it removes the macros. "
        f"{see('scripts')}"
    )


def variables_of(command: list[str]) -> list[str]:
    return [name.removeprefix("envvar:") for name in sorted(_macros(command)) if name.startswith("envvar:")]


def as_passed(command: list[str], params: Json, varying: Iterable[str] = ()) -> Json:
    """The parameters' values by how each is written, for the hooks that check what a script's parser makes of them.

    `flags` and `overrides` give a parameter's name and value; the latter also its text for Hydra. `varying` has the
    values of those that vary, unless a file or a variable may hand them over instead.
    """
    values, macros = dict(_by_label(params, "")), _macros(command)
    as_flags = macros & {"args", "args_no_equals", "args_no_boolean_flags"}
    flags = {f"--{name}": [name, value] for name, value in params.items() if as_flags}
    bare = {name: name for name, _ in _for_hydra(params, "") if "args_no_hyphens" in macros}
    for before, item in itertools.pairwise(["", *command]):
        match = re.fullmatch(r"(?:([^=$]+)=)?\$\{([^{}]+)\}", item)
        if match and match[2] in values and (key := match[1] or before).startswith("-"):
            flags[key] = [match[2], values[match[2]]]
        elif match and match[2] in values and match[1]:
            bare[match[1]] = match[2]
    overrides = {
        f"{key}={values[n]}": [n, values[n], f"{key}={hydra_text(values[n])}"] for key, n in bare.items()
    }
    is_by_arguments = command[0] != "env" and not any(map(_is_all_params, macros))
    return {
        "flags": flags,
        "overrides": overrides,
        "bare_booleans": "args_no_boolean_flags" in macros,
        "varying": {label: values[label] for label in varying if is_by_arguments and label in values},
        "values": {label: value for label, value in values.items() if type(value) in (int, float)},
    }


def hydra_text(value: Any) -> str:
    """A value in the grammar of Hydra's overrides. An interpolation stays one."""
    if isinstance(value, list):
        return f"[{','.join(map(hydra_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_text(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"[A-Za-z/][\w./-]*", value, re.ASCII) and value.lower() not in _HYDRA_WORDS:
        return value
    return "'" + re.sub(r"(\\*)('|\Z)", _escaped_for_hydra, value) + "'"


def _escaped_for_hydra(match: re.Match[str]) -> str:
    """The backslashes before a quote or the text's end, doubled; and then that quote, escaped."""
    backslashes, quote = match.groups()
    return backslashes * 2 + ("\\'" if quote else "")


def expand(
    command: list[str],
    params: Json,
    *,
    optional: Container[str],
    run_id: str,
    trial_dir: str,
    interpreter: str,
    cwd: str,
    write: Callable[[str, str], str],
    locate: Callable[[Path], Path] = Path,
    secret: bool = False,
) -> list[str]:
    """A trial's arguments. `write(name, text)` makes a file for the trial and returns its path.

    An item that names an `optional` parameter which this trial lacks is left out. If that is all of the item, so
    is the flag before it. If `secret`, the arguments are for the record, and `${envvar:…}` stays as it is.
    """
    values = dict(_by_label(params, ""))
    fixed = {"env": "/usr/bin/env", "interpreter": interpreter, "run_id": run_id, "trial_dir": trial_dir}
    texts = _MacroTexts(params, values, fixed, cwd, write, locate, secret)
    argv: list[str] = []
    for position, item in enumerate(command):
        whole = _MACRO.fullmatch(item)
        if whole and whole[1] in _ARGS:
            argv += _all_arguments(whole[1], params)
        elif whole and whole[1] not in (*values, *_TEXT_MACROS) and ":" not in whole[1]:
            if re.fullmatch(r"--?[\w.-]+", command[position - 1]):
                argv.pop()
        elif not any(name in optional and name not in values for name in _MACRO.findall(item)):
            argv.append(_MACRO.sub(texts.of, item))
    return argv


@dataclass
class _MacroTexts:
    """The texts that macros stand for in one trial's command. `values` are its `params` by label."""

    params: Json
    values: Json
    fixed: dict[str, str]
    cwd: str
    write: Callable[[str, str], str]
    locate: Callable[[Path], Path]
    secret: bool
    configs: dict[str, str] = field(default_factory=dict)  # Each config's merged copy.

    def of(self, match: re.Match[str]) -> str:
        """The text for a macro. One that is not known stays as it is."""
        name = match[1]
        kind, _, argument = name.partition(":")
        if name in self.fixed:
            return self.fixed[name]
        if name == "args_json":
            return json.dumps(self.params)
        if name == "args_json_file":
            return self.write("params.json", json.dumps(self.params))
        if kind == "envvar" and argument and not self.secret:
            if argument not in os.environ:
                raise BadInput(f"the command uses {match[0]}, but {argument} is not set. Export it.")
            return os.environ[argument]
        if kind == "config" and argument:
            return self._config(argument)
        return str(self.values[name]) if name in self.values else match[0]

    def _config(self, path: str) -> str:
        if path not in self.configs:
            name = f"{len(self.configs)}-{os.path.basename(path)}"
            merged = _merged_config(self.locate(Path(self.cwd, path)), self.params)
            self.configs[path] = self.write(name, merged)
        return self.configs[path]


def _all_arguments(macro: str, params: Json) -> list[str]:
    """The arguments that a macro such as `args` makes of all the parameters."""
    pairs = _for_hydra(params, "") if macro.endswith(("hyphens", "hydra")) else params.items()
    return [argument for name, value in pairs for argument in _ARGS[macro](name, value)]


def _for_hydra(params: Json, prefix: str) -> list[tuple[str, Any]]:
    """The parameters' leaves by dotted name. Hydra's grammar has no quoted keys, so it cannot read a whole group."""
    pairs = []
    for name, value in params.items():
        if isinstance(value, dict):
            pairs += _for_hydra(value, f"{prefix}{name}.")
        else:
            pairs.append((prefix + name, value))
    return pairs


def _by_label(params: Json, prefix: str) -> list[tuple[str, Any]]:
    pairs = [(prefix + name, value) for name, value in params.items()]
    return pairs + [p for label, v in pairs if isinstance(v, dict) for p in _by_label(v, label + ".")]


def _merged_config(path: Path, params: Json, strict: bool = False) -> str:
    from jupysweep.spec.formats.config_file import merged_config

    return merged_config(path, params, strict)
