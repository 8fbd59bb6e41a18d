"""What the user is told about the files that trials share."""

import os

from jupysweep.record.state import sharing
from jupysweep.record.state.file_use import SharedFile
from jupysweep.record.state.sweep import State
from jupysweep.trial.startup.workplace import is_temporary


def notices(state: State, is_over: bool) -> list[str]:
    files = state.files
    if not (files or files.outputs or files.inherited):
        return []
    found = [*_moves(state), *_absolute(state), *_caches(state), *_logs(state), *_rebuilt(state)]
    for number, lost in list(sharing.lost_outputs(state).items())[:3] if is_over else ():
        found.append(
            f"The best trial, {number}, saved {_listed(state, lost)} in the project, where other "
            "trials saved theirs too. To get its own copy, call best.rerun()."
        )
    if is_over and (unclear := list(sharing.open_questions(state))):
        found.append(
            f"{_listed(state, unclear)} changed while several trials ran at once, and jupysweep could not see who "
            "wrote it. If trials did, they may have used each other's: add it to outputs=, and run them again."
        )
    return found


def _listed(state: State, keys: list[str]) -> str:
    objective = state.definition.objective
    paths = [
        each if os.path.isabs(each) else os.path.relpath(f"{objective.top}/{each}", objective.cwd)
        for each in keys[:3]
    ]
    return ", ".join(paths) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _is_stuck(path: str, file: SharedFile | None) -> bool:
    return os.path.isabs(path) or (
        file is not None and any(use.get("escaped") for use in file.writers.values())
    )


def _moves(state: State) -> list[str]:
    files = state.files
    again = " Trials that may have got the wrong file run again."
    outputs = [path for path in files.outputs if not _is_stuck(path, files.get(path))]
    if outputs and not files.inherited:
        kept = [path for path in outputs if path in files and files[path].writers and files[path].was_there]
        before = " What was there before the sweep is in the sweep's originals/." if kept else ""
        return [
            f"More than one trial uses {_listed(state, outputs)}, so each trial now runs in a folder of its own, and "
            f"its files are in trial.dir.{again} The copy in the project is an early trial's.{before} To start that "
            "way, give outputs=. If trials are meant to share the file, give shared=."
        ]
    if edited := list(files.edits.get(state.definition.objective.snapshot, ())):
        by_trial = files.is_made(edited[0])
        verb = "was changed by a trial" if by_trial else "has changed since the sweep was defined"
        return [
            f"{_listed(state, edited)} {verb}, so each trial now runs in a folder of its own, with the frozen copy. "
            f"The files that it makes are in trial.dir.{again}"
        ]
    if files.inherited and not state.definition.outputs:
        return [
            f"An earlier sweep of this program wrote {_listed(state, list(files.inherited))} in the project, so "
            "each trial runs in a folder of its own, and its files are in trial.dir."
        ]
    return []


def _absolute(state: State) -> list[str]:
    files = state.files
    paths = [path for path in files.outputs if _is_stuck(path, files.get(path)) and not is_temporary(path)]
    if not paths:
        return []
    return [
        f"Every trial writes {_listed(state, paths)} by an absolute path, so only the last one's is kept. To keep each "
        "trial's, write it under js.current().dir, which is ${trial_dir} in a command."
    ]


def _caches(state: State) -> list[str]:
    named = state.definition.keys_of(state.definition.shared)
    for path, file in state.files.items():
        if os.path.isabs(path) or file.is_for_all or path in state.files.outputs or path in named:
            continue
        if file.foreign_readers() and (file.writers or (file.possible_writers and not file.was_there)):
            number = next(iter(file.possible_writers))[0]
            made = f"trial {number} made" if file.writers else f"appeared while trial {number} ran"
            return [
                f"Trials read {_listed(state, [path])}, which {made}. If it depends on a parameter, add it or "
                "its folder to outputs=. If it does not, add it to shared=, which ends this note."
            ]
    return []


def _logs(state: State) -> list[str]:
    for path, file in state.files.items():
        if file.is_for_all and len({number for number, _ in file.readers}) > 1 and not file.writers:
            return [
                f"Trials append to {_listed(state, [path])} and read it, so each sees the others' lines. If a result "
                "comes from that file, add it to outputs=. If not, add it to shared=, which ends this note."
            ]
    return []


def _rebuilt(state: State) -> list[str]:
    for path, file in state.files.items():
        if len(file.built) > 1 and len(set(file.built.values())) == 1:
            name = _listed(state, [path])
            return [
                f"Every trial builds the same large file, {name}, in its own folder. "
                f'To build it once, give shared=["{name}"].'
            ]
    return []
