"""The objective as the folder holds it: enough to check a space against it without loading its code."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec.command import check_command, read_command
from jupysweep.spec.inspection import trial_argument, unbound
from jupysweep.spec.space import Space

SPECIAL = ("config", "trial")


@dataclass(frozen=True)
class Objective:
    """A function, held as the pickle named `file`, or a `command`."""

    name: str
    version: str
    cwd: str
    file: str | None = None
    command: list[str] | None = None
    import_path: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)  # Slow libraries that its body imports.
    packages: list[str] = field(default_factory=list)  # The installed packages that it needs.
    sources: dict[str, str] = field(default_factory=dict)  # The files that trials load anew, hashed.
    accepts: list[str] | None = None  # None when it takes any name.
    required: list[str] = field(default_factory=list)
    trial: str | None = (
        None  # The argument that gets an Optuna trial, if it is not simply a required `trial`.
    )
    returns: list[str] | None = (
        None  # What a returned tuple holds; empty if unclear. By default, minimized first.
    )

    def special(self, space: Space) -> dict[str, str]:
        """Which of `config` and `trial` the function is given, each with its argument's name."""
        found = {name: name for name in SPECIAL if name in self.required} | (
            {"trial": self.trial} if self.trial else {}
        )
        return {kind: name for kind, name in found.items() if name not in space.names}

    def check(self, space: Space) -> None:
        """Refuse a space that the objective cannot be called with."""
        if self.command:
            check_command(self.command, space, self.cwd)
        self.check_names(space.names, space)
        for name in self.required:
            if name in space.optional_names:
                raise BadInput(f"{name!r} is conditional, so {self.name}() needs a default for it.")
            if name not in space.names and name not in self.special(space).values():
                raise BadInput(
                    f"{self.name}() needs {name!r}, which is not in the space. Add it there, give it a "
                    "default, or bind it with functools.partial. An argument named `config` gets all the "
                    "parameters, and one named `trial` an Optuna trial."
                )

    def check_names(self, names: list[str], space: Space) -> None:
        if self.accepts is None or self.special(space):
            return
        for name in names:
            if name not in self.accepts:
                takes = ", ".join(self.accepts) or "none"
                hint = (
                    did_you_mean(name, self.accepts) or " Add it to the function or drop it from the space."
                )
                raise BadInput(f"{self.name}() takes no argument {name!r}; it takes {takes}.{hint}")


def hashed(files: Iterable[str | Path]) -> dict[str, str]:
    paths = (Path(file).absolute() for file in files)
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in paths if path.is_file()}


def pickle_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16] + ".pickle"


def read_objective(given: Any, space: Space) -> tuple[Objective, bytes | None]:
    """Describe what a user passes as the objective, and pickle it if it is a function."""
    from jupysweep.spec.fingerprint import Fingerprint
    from jupysweep.spec.pickles import pickled

    if isinstance(given, str | list | tuple | os.PathLike):
        command = read_command(given)
        scripts = [Path(item) for item in command if item.endswith((".py", ".sh")) and os.path.isfile(item)]
        named = scripts or [Path(next((item for item in command if "${" not in item), "command"))]
        version = Fingerprint((command, [script.read_bytes() for script in scripts])).version
        return Objective(named[0].stem, version, os.getcwd(), command=command, sources=hashed(scripts)), None
    if not callable(given):
        raise BadInput(
            f"the objective must be a function or a command, not {brief(given)}. "
            "Pass the function itself, without calling it."
        )
    described = outline(given, space.names)
    fingerprint = Fingerprint(given)
    data = pickled(given, f"{described.name}()", fingerprint)
    return dataclasses.replace(
        described,
        version=fingerprint.version,
        file=pickle_name(data),
        import_path=[os.path.abspath(entry) for entry in sys.path],
        imports=fingerprint.slow_imports,
        packages=fingerprint.packages,
        sources=hashed(fingerprint.source_files),
    ), data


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
    plain = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return Objective(
        name=name,
        version="",
        cwd=os.getcwd(),
        accepts=None if any(a.kind is a.VAR_KEYWORD for a in arguments) else [a.name for a in plain],
        required=[each.name for each in plain if each.default is each.empty],
        trial=trial_argument(function, given),
    )
