"""Describe a user's function or command as an `Objective`, and find its project again after a move."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, brief
from jupysweep.project import variables
from jupysweep.project.inspection import trial_argument, unbound
from jupysweep.project.walk import root_of
from jupysweep.spec.formats.command import read_command
from jupysweep.spec.objective import HASHING, Objective
from jupysweep.spec.space import Space
from jupysweep.spec.values import plain

MAX_DEFAULT_CHARS = 1000


def located(objective: Objective, folder: str, root: str | None = None) -> Objective:
    """The objective with the paths that its project has now: it may have moved with the sweep, or to `root`."""
    old, home, now = Path(objective.top), Path(objective.home or folder), Path(folder)
    if home == now and os.path.isdir(old) and not root:
        return objective
    inner = home.relative_to(old).parts if home.is_relative_to(old) else ()
    beside = [now.parents[len(inner) - 1]] if inner and now.parts[-len(inner) : -1] == inner[:-1] else []
    sources = [key for key in objective.sources if not os.path.isabs(key)]
    landmarks = [objective.key(objective.cwd), *sources[:2]]
    candidates = [*beside, old, Path(root_of(os.getcwd()))]
    fitting = (each for each in candidates if all(os.path.exists(each / mark) for mark in landmarks))
    new = root or next(fitting, None) or next(filter(os.path.isdir, [old, *beside]), Path.cwd())

    def moved(path: str) -> str:
        return str(Path(new, Path(path).relative_to(old))) if Path(path).is_relative_to(old) else path

    paths = [moved(each) for each in objective.import_path]
    return dataclasses.replace(objective, root=str(new), cwd=moved(objective.cwd), import_path=paths)


def read_objective(given: Any, space: Space) -> tuple[Objective, dict[str, bytes]]:
    """Describe what a user passes as the objective. A function comes with its pickles."""
    if isinstance(given, str | list | tuple | os.PathLike):
        command = read_command(given)
        scripts = [Path(item) for item in command if item.endswith((".py", ".sh")) and os.path.isfile(item)]
        named = scripts or [Path(next((item for item in command if "${" not in item), "command"))]
        parts = {"the command": hashlib.sha256(repr(command).encode()).hexdigest()[:12]}
        sources = {os.path.join(each.parent.resolve(), each.name): "" for each in scripts}
        described = Objective(named[0].stem, "", os.getcwd(), command=command, parts=parts, sources=sources)
        known = variables.of_caller(())
        return dataclasses.replace(described, root=root_of(os.getcwd()), hashing=HASHING, variables=known), {}
    if not callable(given):
        raise BadInput(
            f"the objective must be a function or a command, not {brief(given)}. "
            "Pass the function itself, without calling it."
        )
    from jupysweep.project.functions import packed

    described = outline(given, space.names)
    found, pickles = packed(given, f"{described.name}()", space)
    if others := _other_defaults(given, described):
        data = json.dumps(others).encode()
        found["other_defaults"] = name = f"{hashlib.sha256(data).hexdigest()[:16]}.json"
        pickles[name] = data
    return dataclasses.replace(described, root=root_of(os.getcwd()), hashing=HASHING, **found), pickles


def _other_defaults(function: Callable[..., Any], described: Objective) -> dict[str, Any]:
    """The defaults that are small JSON values, and that the ledger does not get."""
    found = {}
    for name, each in inspect.signature(function).parameters.items():
        if name not in described.defaults and isinstance(
            each.default, str | tuple | list | dict | Path | None
        ):
            with contextlib.suppress(BadInput):
                found[name] = plain(each.default, name)
    return {name: value for name, value in found.items() if len(json.dumps(value)) <= MAX_DEFAULT_CHARS}


def outline(function: Callable[..., Any], given: Iterable[str] = ()) -> Objective:
    """As much of a function's description as its signature gives. The space gives the names in `given`."""
    inner = unbound(function)
    name = str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
    if any(test(inner) for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction)):
        raise BadInput(f"{name}() yields or is async. Make it a plain function that calls js.report().")
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"the arguments of {name}() are not known: {error}. Call it from a function of yours."
        ) from None
    named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Objective(
        name=name,
        version="",
        cwd=os.getcwd(),
        accepts=None if any(a.kind is a.VAR_KEYWORD for a in arguments) else [a.name for a in named],
        required=[each.name for each in named if each.default is each.empty],
        defaults={each.name: each.default for each in named if _is_plain(each.name, each.default, given)},
        trial=trial_argument(function, given),
    )


def _is_plain(name: str, default: Any, given: Iterable[str]) -> bool:
    """Whether to record a default. Text may be a secret, so it is recorded only for a parameter of the space."""
    is_number = type(default) in (bool, int, float) and abs(default) < 1e300
    return is_number or (name in given and (default is None or (type(default) is str and len(default) < 200)))
