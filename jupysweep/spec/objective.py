"""The objective as the folder holds it: enough to check a space against it without loading its code."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec.code import variables
from jupysweep.spec.code.inspection import trial_argument, unbound
from jupysweep.spec.code.project import root_of
from jupysweep.spec.command import check_command, read_command
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json

SPECIAL = ("config", "trial")
HASHING = 2  # Rises when the same code gets other `parts`.


@dataclass(frozen=True)
class Objective:
    """A function, held as the pickle named `file`, or a `command`. Paths in its project are as `key` gives them."""

    name: str
    version: str
    cwd: str
    file: str | None = None
    command: list[str] | None = None
    root: str | None = None  # The project's.
    home: str | None = None  # Where the sweep's folder was then.
    live: bool = False  # Whether trials run the project's files as they find them.
    snapshot: str | None = None  # The manifest of the frozen project, and the packs that hold its files.
    packs: list[str] = field(default_factory=list)
    settings: str | None = None  # The pickle of what its caller had set.
    variables: Json = field(default_factory=dict)  # See `code.variables`.
    git: Json | None = None
    parts: dict[str, str] | None = None  # Its code and data by name, hashed. None in format 1.
    hashing: int = 1
    cell: str | None = None  # The notebook's id of the `%%sweep` cell that it is.
    values: list[str] = field(default_factory=list)  # Those of its parts that are variables, and not code.
    fields: dict[str, str] = field(default_factory=dict)  # The hashes of the fields of configs among those.
    source: str | None = None  # The file with the text of the functions that its pickle holds.
    sources: dict[str, str] = field(default_factory=dict)  # The files that it is known to load, hashed.
    named: list[str] = field(
        default_factory=list
    )  # The other files that its command or its shell scripts name.
    mentioned: list[str] | None = None  # The frozen configs and top modules whose names are in its code.
    import_path: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)  # Slow libraries that its body imports.
    modules: list[str] = field(default_factory=list)  # All that it imports.
    imported: list[str] = field(default_factory=list)  # The names in its own `import` statements.
    mentions: list[str] = field(default_factory=list)  # Its texts that may be the names of code or configs.
    packages: list[str] = field(default_factory=list)  # The installed ones that it needs.
    # The top modules that its code may import, at any depth.
    libraries: list[str] = field(default_factory=list)
    names_gpu: bool = False  # Its code or its configs name a GPU as a device, as in `device="cuda"`.
    without_gpu: list[str] = field(default_factory=list)  # See `code.chosen_devices`.
    accepts: list[str] | None = None  # None when it takes any name.
    required: list[str] = field(default_factory=list)
    defaults: Json = field(default_factory=dict)  # Those of its arguments' that are plain values.
    # The argument that gets an Optuna trial, if it is not simply a required `trial`.
    trial: str | None = None
    # What a returned tuple holds; empty if unclear. By default, minimized first.
    returns: list[str] | None = None

    @property
    def top(self) -> str:
        return self.root or self.cwd

    def key(self, path: str) -> str:
        """A path from the project's root, if it is inside; else as it is."""
        return "." if path == self.top else path.removeprefix(self.top.rstrip("/") + "/")

    def special(self, space: Space) -> dict[str, str]:
        """Which of `config` and `trial` the function is given, each with its argument's name."""
        found = {name: name for name in SPECIAL if name in self.required} | (
            {"trial": self.trial} if self.trial else {}
        )
        return {kind: name for kind, name in found.items() if name not in space.names}

    def takes(self, name: str) -> bool:
        return self.accepts is None or name in self.accepts

    def why_no_gpu(self) -> str | None:
        """Why a trial would leave its GPU idle, if that is known."""
        if not self.without_gpu:
            return None
        return (
            f"{self.name}() uses {', '.join(map(repr, self.without_gpu))}, which was set by looking for a GPU on a "
            "machine that has none. Trials get that value, so each would hold a GPU and train without it. Set it "
            'inside the function, as in: device = "cuda" if torch.cuda.is_available() else "cpu"'
        )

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


def located(objective: Objective, folder: str, root: str | None = None) -> Objective:
    """It with the paths that its project has now, since that may have moved with the sweep's folder, or to `root`."""
    old, home, now = Path(objective.top), Path(objective.home or folder), Path(folder)
    if home == now and os.path.isdir(old) and not root:
        return objective
    inner = home.relative_to(old).parts if home.is_relative_to(old) else ()
    beside = [now.parents[len(inner) - 1]] if inner and now.parts[-len(inner) : -1] == inner[:-1] else []
    landmarks = [objective.key(objective.cwd), *(key for key in objective.sources if not os.path.isabs(key))][
        :3
    ]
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
        return dataclasses.replace(
            described, root=root_of(os.getcwd()), hashing=HASHING, variables=variables.of_caller(())
        ), {}
    if not callable(given):
        raise BadInput(
            f"the objective must be a function or a command, not {brief(given)}. "
            "Pass the function itself, without calling it."
        )
    from jupysweep.spec.code.functions import packed

    described = outline(given, space.names)
    found, pickles = packed(given, f"{described.name}()", space)
    return dataclasses.replace(described, root=root_of(os.getcwd()), hashing=HASHING, **found), pickles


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
        defaults={each.name: each.default for each in plain if _is_plain(each.name, each.default, given)},
        trial=trial_argument(function, given),
    )


def _is_plain(name: str, default: Any, given: Iterable[str]) -> bool:
    """Text may be a secret, so it is recorded only for a parameter of the space."""
    is_number = type(default) in (bool, int, float) and abs(default) < 1e300
    return is_number or (name in given and (default is None or (type(default) is str and len(default) < 200)))
