"""Caches in the project that the trials of an earlier version made. The current code may make others."""

import os

from jupysweep.errors import see
from jupysweep.record.state.file_use import AttemptKey
from jupysweep.record.state.sweep import State
from jupysweep.spec.paths import is_among


def is_from_earlier_version(state: State, path: str) -> bool:
    """Whether only trials of an earlier version made this file, before their first report."""
    file, definition = state.files[path], state.definition
    if (
        os.path.isabs(path)
        or file.is_for_all
        or file.was_there
        or file.is_late
        or path in state.files.outputs
    ):
        return False
    writers = file.possible_writers
    if not writers or any(_version_of(state, key) in state.family for key in writers):
        return False
    return not is_among(path, definition.keys_of([*definition.shared, *definition.outputs]))


def _version_of(state: State, key: AttemptKey) -> str:
    attempt = state.trials[key[0]].attempts[key[1]]
    return attempt.end.get("code", attempt.claim["code"]) if attempt.end else attempt.claim["code"]


def refusal(state: State, keys: list[str]) -> str:
    objective = state.definition.objective
    names = [os.path.relpath(f"{objective.top}/{each}", objective.cwd) for each in keys]
    named = (
        names[0] if len(names) == 1 else os.path.commonpath([f"/{each}" for each in names])[1:] or names[0]
    )
    return (
        f"Trials of an earlier version made {', '.join(names[:3])}{' and more' if len(names) > 3 else ''} in "
        f"{objective.cwd}, and trials read it as a cache. If the edit changes it, delete it. If not, give "
        f'shared=["{named}"] or --shared. If the edit changes no result, call keep_results() or `jupysweep keep`. '
        f"{see('files')}"
    )
