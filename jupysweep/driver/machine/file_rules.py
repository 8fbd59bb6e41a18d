"""Where a trial's attempt runs, and what its own folder starts with."""

import itertools
import os
from typing import Literal

from jupysweep.record.state import budget
from jupysweep.record.state.file_use import SharedFile
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.trial.node.files import MADE_NOTE
from jupysweep.trial.protocol import FileRules

_MAX_MADE, _MAX_WATCHED = 2000, 50


def rules_for(state: State, trial: TrialRecord) -> FileRules:
    definition, files = state.definition, state.files
    named = definition.keys_of(definition.outputs)
    outputs = [*named, *(path for path in files.outputs if not os.path.isabs(path))]
    is_edited = definition.objective.snapshot in files.edits
    has_moved = bool(outputs or files.inherited or is_edited)
    resumes = len(trial.attempts) - 1 > trial.fresh_from
    made_before = _made_before(trial) if resumes else {}
    made = list(itertools.islice((path for path in reversed(files) if files[path].is_made), _MAX_MADE))
    folder: Literal["project", "own", "probe"] = "project"
    if has_moved:
        folder = "own"
    elif files.suspects or made_before:
        folder = "probe"
    rules = FileRules(
        folder=folder,
        outputs=outputs,
        hidden=[],
        originals={},
        copied=[],
        suspects=list(files.suspects),
        shared=[path for path in made if files[path].is_for_all and path not in files.outputs],
        made=[*made, *definition.ignored_keys],
        watched=[path for path in reversed(files) if _is_watched(files[path])][:_MAX_WATCHED],
        made_before=made_before,
        resumes=resumes,
        is_as_frozen=is_edited,
        is_first=not state.trials.counts["complete"],
        is_last=budget.most_at_once(state) <= len(state.trials.running),
        is_quiet=not files,
        compares_files=state.trials.counts["complete"] < 3,
    )
    if rules["folder"] != "project":
        _fill_own_folder(state, trial, rules, named)
    return rules


def _made_before(trial: TrialRecord) -> dict[str, str]:
    found: dict[str, str] = {}
    for attempt in trial.attempts[trial.fresh_from : -1]:
        found |= attempt.notes.get("run", {}).get(MADE_NOTE, {})
    return found


def _is_watched(file: SharedFile) -> bool:
    return bool(file.witnesses) and not file.writers and not file.is_for_all


def _fill_own_folder(state: State, trial: TrialRecord, rules: FileRules, named: list[str]) -> None:
    """Make an own folder the project as it was before the sweep, plus the caches and what only this trial wrote."""
    files = state.files
    rules["copied"] += files.suspects
    rules["hidden"] += files.inherited
    rules["originals"] |= {
        path: was_read for path, was_read in files.inherited.items() if was_read is not None
    }
    for path, file in files.items():
        if os.path.isabs(path) or path in files.suspects or path in named or path in rules["shared"]:
            continue
        _place_file(trial, rules, path, file, is_output=path in files.outputs)


def _place_file(trial: TrialRecord, rules: FileRules, path: str, file: SharedFile, is_output: bool) -> None:
    """Have a file that trials have used copied into an own folder, or hidden from it, or left as it is."""
    writers = file.possible_writers or dict([file.maker] if file.maker else [])
    own = [key for key in writers if key[0] == trial.number]
    is_only_own = len(own) == len(writers) or (not file.writers and not is_output)
    if is_only_own and any(key[1] >= trial.fresh_from for key in own):
        if not file.maker:
            rules["copied"].append(path)
        return
    is_cache = not file.is_late and (not own or bool(file.foreign_readers()))
    if is_output or (writers and file.is_made and not is_cache):
        rules["hidden"].append(path)
        if file.was_there:
            rules["originals"][path] = file.is_read_first
