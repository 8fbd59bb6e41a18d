"""Decide which files trials cannot share, and which trials must run again. These are functions of the state alone."""

import math
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from jupysweep.errors import see
from jupysweep.record.entries import Redo
from jupysweep.record.state import caches
from jupysweep.record.state.file_use import AttemptKey, SharedFile, Uses
from jupysweep.record.state.sweep import State
from jupysweep.spec.paths import is_among, way_to
from jupysweep.trial.protocol import FileUse
from jupysweep.trial.startup.workplace import is_temporary

CHEAP_S = 300.0  # A trial that took no longer is run again on a mere suspicion.
MAX_REDOS = 4  # Of one trial.


@dataclass
class Verdict:
    """The trials to run again, and what has been learnt about files.

    Attributes:
        error: Why the sweep cannot continue.
    """

    trials: set[int] = field(default_factory=set)
    outputs: list[str] = field(default_factory=list)
    suspects: dict[str, int] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)
    error: str | None = None

    def entry(self) -> Redo | None:
        if not (self.trials or self.outputs or self.suspects or self.edited):
            return None
        entry = Redo(op="redo", trials=sorted(self.trials), outputs=sorted(set(self.outputs)))
        if self.suspects:
            entry["suspects"] = self.suspects
        if self.edited:
            entry["edited"] = sorted(set(self.edited))
        return entry


def judge(state: State, news: Iterable[tuple[str, AttemptKey, FileUse]]) -> Verdict:
    """What follows from these uses of files, which the state has already."""
    verdict, paths = Verdict(), dict[str, None]()
    for path, attempt, use in news:
        paths[path] = None
        if use.get("edited"):
            _judge_edit(state, verdict, path, attempt, use)
        if (
            use.get("read") == "first"
            and _counts(state, attempt)
            and caches.is_from_earlier_version(state, path)
        ):
            verdict.trials.add(attempt[0])
            verdict.error = caches.refusal(state, [path])
        if use.get("torn") and _counts(state, attempt) and _rivals(state, attempt, state.files[path].writers):
            verdict.trials.add(attempt[0])  # It read a cache that another trial had only begun to write.
    named = _named(state)
    for path in paths:
        file = state.files[path]
        if (file.is_for_all and len(file.writers) < 2) or is_among(path, named):
            continue
        if path in state.files.outputs or _is_output(state, path, file):
            _judge_output(state, verdict, path, file)
        elif path not in state.files.suspects and _is_replaced_later(state, file):
            verdict.suspects[path] = 1
    if any(state.files[path].witnesses for path in paths) and not verdict.outputs:
        _judge_first_trials(state, verdict)
    return verdict


def _named(state: State) -> list[str]:
    return state.definition.keys_of(state.definition.shared)


def _judge_edit(state: State, verdict: Verdict, path: str, attempt: AttemptKey, use: FileUse) -> None:
    if not _counts(state, attempt):
        return
    if path not in state.files.edits.get(state.definition.objective.snapshot, ()):
        verdict.edited.append(path)
    if not use.get("own"):
        verdict.trials.add(attempt[0])
    if use.get("escaped") or os.path.isabs(path):
        verdict.error = (
            f"{path} has changed since the sweep was defined, and trials read it by a path that does not lead to the "
            "frozen copy, such as an absolute one. Undo the edit and start the sweep, or define the sweep again to "
            f'take the edit. If trials write that file, give shared=["{path}"]. '
            f"{see('code')}"
        )


def _judge_output(state: State, verdict: Verdict, path: str, file: SharedFile) -> None:
    if path not in state.files.outputs:
        verdict.outputs.append(path)
    spoiled = _spoiled(state, file)
    verdict.trials.update(number for number, _ in spoiled)
    is_stuck = os.path.isabs(path) or any(file.writers.get(key, {}).get("escaped") for key in spoiled)
    if any(_times_redone(state, key[0]) >= MAX_REDOS for key in spoiled):
        verdict.error = (
            f"Trials still use each other's {path} from their own folders. Have them write it under "
            f'js.current().dir, which is ${{trial_dir}} in a command. If they may share it, give shared=["{path}"]. '
            f"{see('files')}"
        )
    elif spoiled and is_stuck:
        verdict.error = (
            f"Trials write and read {path} by an absolute path, so one may get another's. Use a path that is relative "
            "to the working directory, or one under js.current().dir, which is ${trial_dir} in a command. If trials "
            f'are meant to share that file, give shared=["{path}"]. '
            f"{see('files')}"
        )
    elif _is_original_lost(state, path, file):
        verdict.error = (
            f"Trials read {path} and then replace it, in a way that jupysweep saw too late to keep the file that was "
            "there. Restore that file. Then have trials save under another name, and define the sweep again. "
            f"{see('files')}"
        )
    if not is_stuck:  # A trial that saves it every epoch would be spoiled in the end, so it starts again now.
        verdict.trials.update(key[0] for key in _periodic_savers(state, file))


def _times_redone(state: State, number: int) -> int:
    return sum(1 for each in state.trials[number].attempts if each.end and each.end["cause"] == "redone")


# What a file is


def _is_output(state: State, path: str, file: SharedFile) -> bool:
    if file.own_writers:
        return _is_output_in_own_folders(state, path, file)
    if any(use.get("clash") for use in file.writers.values()):
        return True
    writing_trials = {number for number, _ in file.writers}
    if file.maker and "folder" in file.maker[1] and writing_trials:
        return file.maker[0][0] not in writing_trials
    if len(writing_trials) > 1 and _is_overwritten(state, file.writers):
        return True
    # An older file that has changed once, with no writer seen, is taken to be the user's edit.
    is_written_late = bool(file.possible_writers) and file.is_made and file.is_late
    return is_written_late and not is_temporary(path) and _has_foreign_read(state, file)


def _is_output_in_own_folders(state: State, path: str, file: SharedFile) -> bool:
    """Whether the trials that wrote a file of this name in their own folders show it to be an output."""
    if len(file.own_writers) >= state.files.suspects.get(path, 2):
        return True
    if file.writers:
        return any(number not in file.own_writers for number, _ in file.writers)
    suspected = {number for number, _ in file.first_witnesses()}
    if not suspected:
        return False
    if file.was_there and file.is_read_first and path not in state.files.suspects:
        return True  # So it was trials that changed the project's file, after they had read it.
    return not suspected.issuperset(file.own_writers)


def _is_overwritten(state: State, writers: Uses) -> bool:
    """Whether the writes of several trials are more than trials that start together filling a cache."""
    late = {number for (number, _), use in writers.items() if use.get("late")}
    if len(late) > 1 or any(use["wrote"] > 1 for use in writers.values()):
        return True
    first = min(writers, key=lambda key: _span(state, key)[1])
    others = (key for key, use in writers.items() if key[0] != first[0] and not use.get("new"))
    return any(_span(state, key)[0] > _span(state, first)[1] for key in others)


def _has_foreign_read(state: State, file: SharedFile) -> bool:
    readers = (key for key in file.readers if file.writers or key not in file.witnesses)
    writers = file.possible_writers
    return any(_earlier(state, key, writers) for key in readers)


def _is_replaced_later(state: State, file: SharedFile) -> bool:
    """Whether a file was replaced, unseen, after all the trials that may first have written it had ended."""
    if file.writers or len(file.witnesses) < 2:
        return False
    first = file.first_witnesses()
    if any(_span(state, key)[1] == math.inf for key in first):
        return False
    last_change = max(use["unseen"][1] for use in first.values())
    trials = {number for number, _ in first}
    later = (use for key, use in file.possible_writers.items() if key[0] not in trials)
    return any(use["unseen"][1] > last_change for use in later)


def _is_original_lost(state: State, path: str, file: SharedFile) -> bool:
    """Whether trials have read a file and then replaced it, with no copy of the original kept.

    Only a file that Python is about to write can be copied first. A host still has what its copy was made from.
    """
    if file.writers or not file.was_there or path.endswith(".py"):
        return False
    objective = state.definition.objective
    if any(use.get("keeps") for use in file.witnesses.values()):
        return False
    if path in state.definition.keys_of(state.definition.outputs):
        return False
    readers = (key for key in file.first_witnesses() if file.readers.get(key, {}).get("read") == "first")
    return any(state.trials[key[0]].attempts[key[1]].claim["code"] == objective.version for key in readers)


# Whom it has spoiled


def _spoiled(state: State, file: SharedFile) -> list[AttemptKey]:
    """The attempts that count, and that may have read another trial's copy."""
    writers = file.possible_writers
    readers: dict[AttemptKey, str] = {key: use["read"] for key, use in file.readers.items()}
    if not file.writers:  # What writes unseen may read unseen.
        readers = dict.fromkeys(writers, "own") | readers
    for key, use in writers.items():  # It may have failed because the file was another's, or had gone.
        if (end := state.trials[key[0]].attempts[key[1]].end) and end["cause"] == "failed":
            readers.setdefault(key, "own" if use.get("new") else "first")
    if file.maker:
        writers = writers | {file.maker[0]: file.maker[1]}
    found = []
    for key, read in readers.items():
        host = (file.readers.get(key) or writers[key]).get("host")
        near = {other: use for other, use in writers.items() if use.get("host") == host}
        could_meet = _earlier if read == "first" else _rivals
        if _counts(state, key) and could_meet(state, key, near):
            found.append(key)
    return found


def _periodic_savers(state: State, file: SharedFile) -> list[AttemptKey]:
    writers = file.possible_writers
    running = (key for key in writers if _span(state, key)[1] == math.inf and _counts(state, key))
    saves = {key: writers[key].get("wrote") or writers[key].get("replaced", 0) for key in running}
    return [key for key, count in saves.items() if count > 1 and _rivals(state, key, writers)]


def _span(state: State, key: AttemptKey) -> tuple[float, float]:
    """Where an attempt began and ended, in the ledger."""
    attempt = state.trials[key[0]].attempts[key[1]]
    return attempt.began, attempt.ended or math.inf


def _counts(state: State, key: AttemptKey) -> bool:
    trial = state.trials[key[0]]
    return key[1] >= trial.fresh_from and not trial.is_left_out and not trial.must_stop


def _earlier(state: State, key: AttemptKey, others: Uses) -> bool:
    """Whether another trial's attempt among these began before this one ended."""
    return any(other[0] != key[0] and _span(state, other)[0] < _span(state, key)[1] for other in others)


def _rivals(state: State, key: AttemptKey, others: Uses) -> bool:
    """Whether another trial's attempt among these ran at the same time as this one, or as one that it resumed."""
    first = min(key[1], state.trials[key[0]].fresh_from)
    began, ended = _span(state, (key[0], first))[0], _span(state, key)[1]
    spans = (_span(state, other) for other in others if other[0] != key[0])
    return any(other_began < ended and other_ended > began for other_began, other_ended in spans)


# Questions that no later trial answers


def _judge_first_trials(state: State, verdict: Verdict) -> None:
    """Move one of the first trials to its own folder, if they seem to share files.

    Trials that keep replacing fewer files, unseen, than there are trials must share some.
    """
    files = state.files
    if state.trials.counts["complete"] or files.suspects or any(file.probes for file in files.values()):
        return
    unseen = {
        path: file
        for path, file in files.items()
        if file.witnesses and not file.is_for_all and not file.writers
    }
    saves: dict[AttemptKey, list[str]] = {}
    for path, file in unseen.items():
        for key, use in file.witnesses.items():
            if (
                use["replaced"] > 1
                and use.get("age_s", math.inf) < CHEAP_S
                and _span(state, key)[1] == math.inf
            ):
                saves.setdefault(key, []).append(path)
    if len(unseen) < len(saves) and not _has_own_folders(state, unseen):
        youngest = max(saves, key=lambda key: _span(state, key)[0])
        verdict.trials.add(youngest[0])
        verdict.suspects |= dict.fromkeys(saves[youngest], 1)


def _has_own_folders(state: State, paths: Iterable[str]) -> bool:
    """Whether these files lie in folders that different trials made, as where each names a folder after itself."""
    makers = set()
    for path in paths:
        folders = (state.files[each].maker for each in way_to(path) if each in state.files)
        makers.add(next((maker[0][0] for maker in folders if maker), None))
    return len(makers - {None}) > 1


def open_questions(state: State) -> dict[str, SharedFile]:
    """The files that trials which ran together may all have written, and that no later trial has shown to be caches."""
    complete = _complete_attempts(state)
    if not complete or not state.files:
        return {}
    first = min(complete, key=lambda key: _span(state, key)[1])
    complete.sort(key=lambda key: -_span(state, key)[0])
    named = _named(state)
    found = {}
    for path, file in state.files.items():
        if not _needs_judging(state, path, file, named):
            continue
        if path in state.files.suspects or _is_unanswered(state, file, complete, first):
            found[path] = file
    unseen = (path for path, file in state.files.items() if file.witnesses and not file.writers)
    if _has_own_folders(state, unseen):
        return {path: file for path, file in found.items() if file.writers or path in state.files.suspects}
    return found


def _complete_attempts(state: State) -> list[AttemptKey]:
    trials = (trial for trial in state.trials.current if trial.state == "complete" and trial.attempts)
    return [(trial.number, len(trial.attempts) - 1) for trial in trials]


def _needs_judging(state: State, path: str, file: SharedFile, named: list[str]) -> bool:
    """Whether a file is neither known to be an output or shared, nor outside the project and harmless."""
    if path in state.files.outputs or file.is_for_all or is_among(path, named):
        return False
    return not os.path.isabs(path) or _is_read_where_shared(file)


def _is_unanswered(state: State, file: SharedFile, complete: list[AttemptKey], first: AttemptKey) -> bool:
    """Whether several trials may have written a file, and no trial that began later has left it alone.

    Args:
        complete: The attempts that completed trials, the last to begin first.
        first: The first of those to end.
    """
    writers = file.possible_writers
    if file.was_cleared or len({key[0] for key in writers if _counts(state, key)}) < 2:
        return False
    ended = min(_span(state, key)[1] for key in writers)
    latest = next((key for key in complete if key not in writers and key[0] not in file.own_writers), None)
    if latest is not None and _span(state, latest)[0] > ended:
        return False
    return bool(file.writers) or first in writers or len(file.readers) > 1


def _is_read_where_shared(file: SharedFile) -> bool:
    """Whether a trial has read the file on a host where several wrote it."""
    hosts = Counter(use.get("host") for use in file.writers.values())
    return any(hosts[use.get("host")] > 1 for use in file.readers.values())


def lost_outputs(state: State) -> dict[int, list[str]]:
    """For the best trial of each group, the outputs that it wrote in the project, where others have written too."""
    best = {trial.number for trial in state.bests}
    found: dict[int, list[str]] = {}
    for path in (each for each in state.files.outputs if each in state.files and not os.path.isabs(each)):
        losers = {
            key[0]
            for key, use in state.files[path].possible_writers.items()
            if key[0] in best and _counts(state, key) and not use.get("gone") and not use.get("escaped")
        }
        for number in sorted(losers):
            found.setdefault(number, []).append(path)
    return found


def at_rest(state: State) -> Redo | None:
    """The trials to run once more before the sweep finishes: to answer an open question, or for their lost outputs."""
    # Under PBT, a stretch cannot run again once its parent's checkpoint has gone.
    if state.definition.pbt or not state.bests:
        return None
    if lost := lost_outputs(state):
        return Redo(op="redo", trials=list(lost), outputs=[])
    questions = open_questions(state)
    in_project = [path for path in questions if not os.path.isabs(path)]
    for path, file in questions.items():
        untried = _untried_writers(state, file)
        if not untried:
            continue
        if os.path.isabs(path):  # No folder separates it, so the last writer simply runs again.
            return Redo(op="redo", trials=untried[:1], outputs=[])
        number = next((best.number for best in state.bests if best.number in untried), untried[0])
        if _is_worth_a_probe(state, file, number):
            needed = {each: state.files.suspects.get(each, 2) for each in in_project[:50]}
            return Redo(op="redo", trials=[number], outputs=[], suspects=needed)
    return None


def _untried_writers(state: State, file: SharedFile) -> list[int]:
    """The complete trials that may have written a file and have not run again for it, the last to end first."""
    keys = sorted(file.possible_writers, key=lambda key: -_span(state, key)[1])
    numbers = [number for number, _ in keys if state.trials[number].state == "complete"]
    return [
        number for number in numbers if number not in file.probes and not state.trials[number].is_left_out
    ]


def _is_worth_a_probe(state: State, file: SharedFile, number: int) -> bool:
    """Whether to run this trial again to learn what a file is. On a mere suspicion, only a cheap trial is."""
    if len(file.probes) >= 2:
        return False
    end = state.trials[number].end
    is_cheap = end is not None and end.get("usage", {}).get("seconds", 0) <= CHEAP_S
    return bool(file.writers) or len(file.readers) > 1 or is_cheap
