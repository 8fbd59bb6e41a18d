"""A sweep's versions, as the user sees them."""

import collections
import datetime
from dataclasses import dataclass

from jupysweep.errors import BadInput, brief
from jupysweep.record.folder import Folder
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json
from jupysweep.views import differences


@dataclass(frozen=True)
class Version:
    """A state of a sweep's code, data and libraries.

    Attributes:
        code: Its name, which its trials have as their `code`.
        date: When it was first defined, or first ran.
        trials: The numbers of its trials.
        changes: The names of what differs from the version before it.
        counts: Whether its results count now.
        git: The `commit` of its frozen code, and whether that was `dirty`.
    """

    code: str
    date: datetime.datetime
    trials: list[int]
    changes: list[str]
    counts: bool
    git: Json | None

    @property
    def commit(self) -> str:
        if not self.git or not self.git["commit"].isalnum():  # Git says "(initial)" before the first commit.
            return ""
        return f"{self.git['commit'][:8]}{', edited' if self.git['dirty'] else ''}"


def versions(state: State) -> list[Version]:
    """The versions that have trials, and the current one. The oldest is first."""
    by_code: dict[str, list[TrialRecord]] = collections.defaultdict(list)
    for trial in state.trials:
        if trial.attempts:
            by_code[trial.code].append(trial)
    found = []
    for code in dict.fromkeys([*by_code, state.definition.objective.version]):
        version, trials = state.versions[code], by_code[code]
        date = datetime.datetime.fromtimestamp(int(version.created or trials[0].attempts[0].claim["time"]))
        changes = (
            differences.changed_names(state.versions[version.previous], version) if version.previous else []
        )
        git = version.objective.git if version.objective else trials[0].attempts[0].claim["git"]
        found.append(
            Version(code, date, [each.number for each in trials], changes, code in state.family, git)
        )
    return sorted(found, key=lambda each: each.date)


def find(state: State, code: str | None) -> str:
    """The code of a version, checked; with no code, that of the current version."""
    if code is not None and code not in state.versions:
        raise BadInput(f"the sweep has no version {brief(code)}. `jupysweep versions` lists them.")
    return code or state.definition.objective.version


def diff(folder: Folder, state: State, code: str | None) -> list[str]:
    """How a version differs from the one before it."""
    version = state.versions[find(state, code)]
    return differences.diff(folder, state.versions[version.previous], version) if version.previous else []
