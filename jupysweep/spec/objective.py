"""The objective as the folder holds it: enough to check a space against it without loading its code."""

from __future__ import annotations

from dataclasses import dataclass, field

from jupysweep.errors import BadInput, did_you_mean, see
from jupysweep.spec.formats.command import check_command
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
    variables: Json = field(default_factory=dict)  # See `project.variables`.
    git: Json | None = None
    # Its code and data by name, hashed. Format 1 has none.
    parts: dict[str, str] = field(default_factory=dict)
    hashing: int = 1
    cell: str | None = None  # The notebook's id of the `%%sweep` cell that it is.
    values: list[str] = field(default_factory=list)  # Those of its parts that are variables, and not code.
    fields: dict[str, str] = field(default_factory=dict)  # The hashes of the fields of configs among those.
    source: str | None = None  # The file with the text of the functions that its pickle holds.
    sources: dict[str, str] = field(default_factory=dict)  # The files that it is known to load, hashed.
    # The other files that its command or its shell scripts name.
    named: list[str] = field(default_factory=list)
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
    without_gpu: list[str] = field(default_factory=list)  # See `project.chosen_devices`.
    accepts: list[str] | None = None  # None when it takes any name.
    required: list[str] = field(default_factory=list)
    defaults: Json = field(default_factory=dict)  # Those of its arguments' that are plain values.
    other_defaults: str | None = (
        None  # The private file with the rest of those that are JSON. Text may be a secret.
    )
    # The argument that gets an Optuna trial, if it is not simply a required `trial`.
    trial: str | None = None
    # What a returned tuple holds; empty if unclear. By default, minimized first.
    returns: list[str] | None = None

    @property
    def top(self) -> str:
        return self.root or self.cwd

    @property
    def is_hashed(self) -> bool:
        """Whether an edit of its code can be seen. Format 1 kept no hashes."""
        return bool(self.parts)

    def key(self, path: str) -> str:
        """A path from the project's root, if it is inside; else as it is."""
        return "." if path == self.top else path.removeprefix(self.top.rstrip("/") + "/")

    def special(self, space: Space) -> dict[str, str]:
        """The names of the arguments that get all the parameters and an Optuna trial, under "config" and "trial"."""
        found = {name: name for name in SPECIAL if name in self.required}
        if self.trial:
            found["trial"] = self.trial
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
            'inside the function, as in: device = "cuda" if torch.cuda.is_available() else "cpu" '
            f"{see('gpus')}"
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
