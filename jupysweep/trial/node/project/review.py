"""Check an attempt's outcome against its files: a missing or a changed one may mean that it cannot be trusted."""

import contextlib
import os
from pathlib import Path

from jupysweep.errors import see
from jupysweep.spec.paths import is_among
from jupysweep.trial.node.project import host_copy
from jupysweep.trial.node.project.observations import Observations
from jupysweep.trial.protocol import Outcome
from jupysweep.trial.startup.workplace import is_hidden

_OBSTACLES = {
    "disputed": (
        "The project's {0} differs from the cluster's, and trials could read either. For the project's, name it in "
        "include= or --include. For the cluster's, have git ignore it and no longer track it."
    ),
    "refused": (
        "The trial tried to change {0}, which is this host's own file, in a large folder. It was not changed. If each "
        'trial should have its own, add it to outputs=. If trials may change it, give shared=["{0}"].'
    ),
    "changed": (
        "{0} changed while a trial ran, and it is a large file that the project's copy on this host only links to. "
        "Check that file. If each trial should have its own, add it to outputs=. If trials may change it, give "
        'shared=["{0}"].'
    ),
    "walked": (
        "The trial walks a folder that holds {0}, which has too many files to mirror, so the walk would skip it. "
        "Walk {0} by its own name, or follow links, as os.walk(…, followlinks=True) and glob.glob do."
    ),
    "climbed": (
        "The trial runs in a folder of its own, and {0} leads more than two folders above the project. Use an absolute "
        "path, or a link in the project."
    ),
    "absolute": (
        "The trial uses {0}, which is a path on your own machine. On this host the project is in another place. Use a "
        "path that is relative to the working directory, or to __file__."
    ),
}


class Review:
    """The review of one attempt.

    Args:
        lifted_at_start: The stand-ins that earlier trials had read when the attempt began.
    """

    def __init__(self, seen: Observations, lifted_at_start: set[str]) -> None:
        self._seen = seen
        self._code, self._notes = seen.code, seen.notes
        self._manifest = seen.project.manifest
        self._lifted_at_start = lifted_at_start

    def lift_stand_ins(self) -> bool:
        """Remove the stand-ins that the attempt has read. Returns whether there are any: it must then start again."""
        if not self._code["home"]:
            return False
        for key in self._notes.stand_ins:
            if host_copy.is_disputed(self._code["root"], key):
                self._notes.obstacles.append(("disputed", key))
            else:
                host_copy.lift(self._code["root"], key)
        return bool(self._notes.stand_ins)

    def of(self, outcome: Outcome) -> Outcome:
        """The attempt's outcome, unless its files show that it cannot be trusted."""
        must_start_again = self.lift_stand_ins()
        if error := self._obstacle():
            return {"state": "blocked", "error": error, "spoiled": True}
        if not self._code["home"]:
            return outcome
        lifted = host_copy.lifted(self._code["root"])
        if must_start_again or (lifted != self._lifted_at_start and outcome["state"] == "failed"):
            return {"state": "terminated", "spoiled": True, "words": "it read a file that was not sent"}
        if outcome["state"] not in ("complete", "failed"):
            return outcome
        if lacked := sorted(filter(self._is_still_missing, lifted)):
            return lacking(outcome, lacked)
        climbed = [key for key in self._notes.absent if key.startswith("../")]
        return outcome | {"missed": climbed[:20]} if climbed else outcome

    def _is_still_missing(self, key: str) -> bool:
        """Whether no trial has made a file in place of its stand-in."""
        own = self._seen.own
        path = own.path(key) if own else self._manifest.path(key)
        return not os.path.lexists(path) and not self._is_made(key)

    def _is_made(self, key: str) -> bool:
        return is_among(key, {*self._seen.rules["made"], *self._seen.rules["outputs"]})

    def _obstacle(self) -> str | None:
        """The error for something that would stand in any trial's way."""
        if self._notes.obstacles:
            kind, key = self._notes.obstacles[0]
            return _OBSTACLES[kind].format(key)
        home = self._code["home"]
        if not home:
            return None
        for key in self._notes.absent:
            if f"{key}/".startswith(f"{home}/") and not is_hidden(key):
                return _OBSTACLES["absolute"].format(key)
        for key in self._seen.unseen.changes:
            if self._is_linked(key) and not is_among(key, self._code["shared"]) and not self._is_made(key):
                return _OBSTACLES["changed"].format(key)
        return None

    def _is_linked(self, key: str) -> bool:
        """Whether a file that the host's copy had at the start is only a link to its source."""
        source = host_copy.source_of(Path(self._code["root"]), key)
        if not source or key not in self._seen.unseen.at_start:
            return False
        return _is_same_file(source, self._manifest.path(key))


def lacking(outcome: Outcome, unsent: list[str]) -> Outcome:
    """The outcome of an attempt that looked in vain for these paths, which the user's own machine has."""
    if not unsent:
        return outcome
    words = (
        f"The trial looked for {', '.join(unsent[:3])}, which is here, but was not sent to its host: git ignores it, "
        "it is outside the project, or it may hold a secret. Name it in include= or --include; or put "
        "one on each host. "
        f"{see('ssh')}"
    )
    if outcome["state"] == "complete":
        return {"state": "blocked", "error": words, "spoiled": True}
    if "error" in outcome:
        return outcome | {"error": f"{outcome['error']}\n{words}"}
    return outcome


def _is_same_file(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False
