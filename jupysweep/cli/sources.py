"""A SOURCE and its options, as the arguments of a Sweep."""

import importlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jupysweep.cli import options
from jupysweep.errors import BadInput, did_you_mean
from jupysweep.spec.formats.text import read_assignments
from jupysweep.spec.groups import read_each
from jupysweep.spec.policies import PBT
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json

SWEEP_FILES = (".yaml", ".yml", ".json")


def sweep_arguments(source: str, assignments: tuple[str, ...], values: Json, must_exist: bool = True) -> Json:
    """The arguments of `Sweep`. Options on the command line override a sweep file's settings."""
    given = options.sweep_arguments(values)
    arguments: Json = {}
    if source.lower().endswith(SWEEP_FILES):
        arguments = _from_sweep_file(source, values["program"], given)
    elif values["program"]:
        raise BadInput("--program is for a sweep file that names none. Leave it out.")
    elif re.fullmatch(r"[\w./-]+:[\w.]+", source):
        arguments["objective"] = _function(source)
    elif os.path.isfile(source):
        arguments["objective"] = [source] if source.endswith(".py") else [os.path.abspath(source), "${args}"]
    else:
        arguments["objective"] = source
    arguments["space"] = space_of(assignments, values, arguments.get("space"))
    if must_exist and not callable(arguments["objective"]):
        _check_program(arguments["objective"])
    objectives = [*given.get("minimize", ()), *given.get("maximize", ())]
    if len(objectives) > 1 or isinstance(given.get("sampler"), PBT):
        arguments.pop("score", None)
    return arguments | given


def space_of(assignments: Sequence[str], values: Json, base: Space | None = None) -> Space:
    """The space of a sweep file with these assignments on top. Their conditions may name an --each."""
    fixed, _ = read_each(options.each(list(values.get("each", ()))) or None)
    names = (each.partition("=")[0] for each in assignments)
    if twice := [name for name in names if (name,) in fixed]:
        raise BadInput(f"{twice[0]!r} is both a parameter and in --each. Keep one.")
    return read_assignments(assignments, Space.of(base, fixed))


def _from_sweep_file(source: str, program: str | None, given: Json) -> Json:
    """A sweep file's settings, without its goal if the command line gives another."""
    from jupysweep.spec.formats.wandb_file import read_sweep_file

    sampler = given.get("sampler")
    arguments = read_sweep_file(Path(source), program, sampler and str(sampler).lower())
    goal, own_goal = _goal(given), _goal(arguments)
    if goal and goal != {verb: [name] for verb, name in own_goal.items()}:
        # The file's target is for the file's metric.
        return {key: value for key, value in arguments.items() if key not in (*own_goal, "target")}
    if goal or own_goal:
        return arguments
    if arguments["sampler"] == "tpe" or (arguments | given).get("pruner", "none") != "none":
        raise BadInput(
            f"{source}: bayes and early_terminate need a metric. Add `metric:`, or give --minimize."
        )
    return arguments


def _goal(arguments: Json) -> Json:
    return {verb: arguments[verb] for verb in ("minimize", "maximize") if verb in arguments}


def _check_program(command: Any) -> None:
    try:
        items = shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        return  # The sweep itself says what is wrong with it.
    runs = [item for item in items if item not in ("${env}", "${interpreter}") and "=" not in item]
    script = next((item for item in runs[:2] if item.endswith(".py") and "${" not in item), None)
    if script and not os.path.isfile(script):
        hint = did_you_mean(script, os.listdir()) or " Run from the folder that its path starts in."
        raise BadInput(f"there is no script {script} in {os.getcwd()}.{hint}")
    if len(items) == 1 and not script and not shutil.which(items[0]):
        raise BadInput(f"{items[0]!r} is not a sweep file, a script, module:function or a command.")


def _function(source: str) -> Any:
    where, _, name = source.partition(":")
    folder, module = os.path.split(where.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found: Any = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        raise BadInput(f"cannot import {module}: {type(error).__name__}: {error}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise BadInput(f"{where} has no {part!r}.{did_you_mean(part, dir(found))}")
        found = getattr(found, part)
    return found
