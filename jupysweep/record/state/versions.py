"""The versions of a sweep's code, and which of them give the same results."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jupysweep.project.digests import differ
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import canonical
from jupysweep.trial.protocol import FileUse


@dataclass
class Rewritten:
    """A file's digests: before a version's trials changed it, and as the last one left it.

    `left` is None if no trial has changed the project's own file, and empty if the last one did not say.
    """

    found: str
    left: str | None = None

    def is_edited(self, now: str) -> bool:
        known = [each for each in (self.found, self.left) if each]
        return bool(now and known) and self.left != "" and all(differ(now, each) for each in known)


@dataclass
class Version:
    """A version of a sweep's code, and all that its trials depended on.

    Attributes:
        family: This version and the versions that are joined to it. They all hold the same set.
        objective: As it was last defined. None for code that was merged in, or that changed under a trial.
        files: The files that its trials have loaded, each with its `source_hash`; or, for data, a digest.
        rewritten: The files that its trials read and then change.
        constants: See `Definition.constants`.
        previous: The version that it is an edit of.
        changed: The names of what differs from that one.
    """

    family: set[str]
    objective: Objective | None = None
    files: dict[str, str] = field(default_factory=dict)
    rewritten: dict[str, Rewritten] = field(default_factory=dict)
    constants: dict[str, str | None] = field(default_factory=dict)
    created: float = 0
    previous: str | None = None
    changed: list[str] = field(default_factory=list)

    def used(self, uses: Mapping[str, FileUse]) -> None:
        for path, use in uses.items():
            if "found" in use or "left" in use:
                file = self.rewritten.setdefault(path, Rewritten(use.get("found", "")))
                file.left = use.get("left", file.left)
            elif path in self.rewritten and use.keys() & {"wrote", "unseen"} and not use.get("own"):
                self.rewritten[path].left = ""


class Versions(dict[str, Version]):
    """Every version, by name.

    Attributes:
        generation: Rises when results are set aside or brought back.
        undecided: The version before an edit, until the edit is answered or has run.
    """

    generation = 0
    undecided: str | None = None

    def __missing__(self, name: str) -> Version:
        return self.setdefault(name, Version({name}))

    def define(self, objective: Objective) -> None:
        version = self[objective.version]
        version.objective = objective
        version.files |= objective.sources

    def join(self, names: Iterable[str]) -> None:
        family = set[str]().union(*(self[name].family for name in names))
        for name in family:
            self[name].family = family

    def separate(self, name: str) -> None:
        self[name].family.discard(name)
        self[name].family = {name}


def version_name(*what: object) -> str:
    return hashlib.sha256(canonical(what).encode()).hexdigest()[:12]


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The names that both have, with different values."""
    return [name for name, value in one.items() if differ(value, other.get(name, value))]
