"""The question that an edit puts to the user, in the same words everywhere; and the entries that answer it."""

import functools
import re
import shlex

from jupysweep.errors import BadInput, brief, see
from jupysweep.project.digests import CONTENTS, is_digest
from jupysweep.record.entries import Entry
from jupysweep.record.folder import Folder, default_root
from jupysweep.record.state import stakes
from jupysweep.record.state.sweep import State
from jupysweep.spec.values import duration_text, plural
from jupysweep.views import differences

MAX_DIFF_LINES, MAX_LINE = 30, 160


class Question:
    """The question whether to keep a sweep's results after an edit.

    Attributes:
        code: Names this one edit, so that keeping it never keeps a later one.
        head: What has changed, and what is at stake.
    """

    def __init__(self, folder: Folder, state: State, at_stake: stakes.Stakes) -> None:
        assert state.versions.undecided
        self._folder, objective = folder, state.definition.objective
        self._old, self._new = state.versions[state.versions.undecided], state.versions[objective.version]
        self.code = code_of_edit(state.versions.undecided, objective.version)
        self._name = shlex.quote(folder.name if folder.path.parent == default_root() else str(folder.path))
        names = differences.changed_names(self._old, self._new)
        listed = ", ".join(names[:6]) + (" and more" if len(names) > 6 else "")
        self.head = (
            f"Sweep {folder.name!r} has changed in {listed or 'its code'}. At stake: "
            f"{plural(at_stake.trials, 'trial')}, with {duration_text(max(1, at_stake.seconds))} of trial time. "
            "Nothing starts until you choose."
        )
        values = {*objective.values, *(key for key, each in self._old.files.items() if is_digest(each))}
        self._ignorable = [each.removesuffix(CONTENTS) for each in names if each in values or each[0] == "$"]

    @functools.cached_property
    def diff(self) -> list[str]:
        lines = [each[:MAX_LINE] for each in differences.diff(self._folder, self._old, self._new)]
        if len(lines) > MAX_DIFF_LINES:
            lines[MAX_DIFF_LINES:] = [f"… `jupysweep diff {self._name}` shows the rest."]
        return lines

    @property
    def hint(self) -> str:
        if not self._ignorable:
            return ""
        names = [each.removesuffix("/*") if "*" not in each[:-1] else each for each in self._ignorable[:6]]
        listed = ", ".join(f'"{each}"' for each in names)
        return (
            f"If {', '.join(names)} differs at every start and never affects results, give ignore=[{listed}] or "
            "--ignore. jupysweep then stops asking. If it is drawn at random, give it a seed."
        )

    def __str__(self) -> str:
        answers = [
            f'Keep the results: sweep.keep_results("{self.code}"), or `jupysweep keep {self._name}`',
            "Rerun the best trial, and keep them if it gives the same: sweep.keep_results(check=True), or "
            f"`jupysweep keep {self._name} --check`",
            f"Discard the results and restart the budget: sweep.discard_results(), or `jupysweep "
            f"discard-results {self._name}`",
        ]
        parts = (
            self.head,
            "\n".join(f"    {each}" for each in self.diff),
            "\n".join(answers),
            self.hint,
            see("edits"),
        )
        return "\n\n".join(filter(None, parts))


def open_question(folder: Folder, state: State) -> Question | None:
    at_stake = stakes.unanswered(state)
    return Question(folder, state, at_stake) if at_stake else None


def code_of_edit(old: str, new: str) -> str:
    return f"{old}-{new}"


def earlier_version(state: State) -> str | None:
    """The version whose results a keep would bring back."""
    earlier = [trial for trial in state.trials if trial.is_earlier and trial.attempts]
    if state.versions.undecided or not earlier:
        return state.versions.undecided
    return max(earlier, key=lambda trial: trial.attempts[-1].began).code


def keep_results(state: State, code: object = None) -> list[Entry]:
    """The entries that make earlier results count again.

    `code` names one edit, or an earlier version. An edit that this sweep has not had is no mistake.
    """
    current = state.definition.objective.version
    if code is None:
        versions = [current, earlier_version(state) or current]
    elif isinstance(code, str) and re.fullmatch(r"[0-9a-f]{12}-[0-9a-f]{12}", code):
        versions = code.split("-")
    elif isinstance(code, str) and code in state.versions and state.trials_of(code):
        versions = [current, code]
    else:
        raise BadInput(f"no earlier trial has the code {brief(code)}. `sweep.versions` lists the codes.")
    is_new = set(versions) <= state.versions.keys() and versions[1] not in state.versions[versions[0]].family
    return [{"op": "keep", "versions": versions}] if is_new else []


def discard_results(state: State) -> list[Entry]:
    """The entries that start the budget again; none with no edit or keep to undo, so a cell may run twice."""
    return [{"op": "discard"}] if state.versions.undecided or len(state.family) > 1 else []
