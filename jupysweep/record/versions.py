"""The versions of a sweep's code, and which of them give the same results."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jupysweep.spec.code.digests import differ
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import canonical


@dataclass
class Version:
    """
    Attributes:
        family: It and the versions that are joined to it. They all hold the same set.
        objective: As it was last defined. None for code that was merged in, or that changed under a trial.
        files: Those that its trials have loaded, each with a hash of its meaning; or, for data, a digest.
    """

    family: set[str]
    objective: Objective | None = None
    files: dict[str, str] = field(default_factory=dict)


class Versions(dict[str, Version]):
    def __missing__(self, name: str) -> Version:
        return self.setdefault(name, Version({name}))

    def define(self, objective: Objective) -> None:
        version = self[objective.version]
        version.objective = objective
        version.files |= objective.sources if objective.parts is not None else {}

    def join(self, names: Iterable[str]) -> None:
        family = set[str]().union(*(self[name].family for name in names))
        for name in family:
            self[name].family = family


def version_name(*what: object) -> str:
    return hashlib.sha256(canonical(what).encode()).hexdigest()[:12]


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """The names that both have, with different values."""
    return [name for name, value in one.items() if differ(value, other.get(name, value))]
