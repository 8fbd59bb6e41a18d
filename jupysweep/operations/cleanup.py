"""How much room a sweep takes, and freeing it. No link is ever followed out of its folder."""

import contextlib
import os
import shutil
from pathlib import Path

from jupysweep.record import layout
from jupysweep.record.folder import Folder
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec.values import is_number


def size_of(path: Path) -> int:
    """The bytes of its files, less their holes."""
    total = 0
    inner = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for each in inner:
        with contextlib.suppress(FileNotFoundError):
            about = os.lstat(each)
            total += min(about.st_size, max(about.st_blocks * 512, 4096))
    return total


def _best_of_earlier(state: State, trials: list[TrialRecord], count: int) -> list[TrialRecord]:
    """The best candidates by each objective."""
    best = []
    for name, sign in zip(state.definition.metrics, state.definition.signs, strict=True):
        values: dict[TrialRecord, list[float]] = {}
        for trial in trials:
            if is_number(value := trial.metrics.get(name, "")) and value == value:
                values.setdefault(trial.first, []).append(sign * value)
        means = {first: sum(own) / len(own) for first, own in values.items()}
        best += sorted(means, key=means.__getitem__)[:count]
    return best


def _needed(state: State, keep_top: int, front: list[TrialRecord]) -> set[int]:
    ranked = candidates.ranked(state)
    # A candidate with a failed or stopped repeat ranks last now, but may win once that repeat is retried.
    by_mean = sorted(ranked, key=lambda each: candidates.rank(state, each)[1])
    unfinished = [trial for trial in state.trials if trial.state not in FINAL]
    kept = [*ranked[:keep_top], *by_mean[:keep_top], *unfinished, *(front if keep_top else ())]
    earlier: dict[str, list[TrialRecord]] = {}  # Their results may yet be kept.
    for trial in state.trials:
        if trial.is_earlier and trial.state == "complete":
            earlier.setdefault(trial.code, []).append(trial)
    for trials in earlier.values():
        kept += _best_of_earlier(state, trials, keep_top)
    numbers = {each.number for trial in kept for each in trial.repeats or [trial]}
    is_over = (
        state.run.outcome == "finished" and budget.new_trials(state) > 0
    )  # Else its members may yet go on.
    members: dict[int, list[int]] = {}
    for trial in (each for each in state.trials if each.lineage):
        assert trial.lineage is not None
        if trial.state not in ("complete", "pruned") and trial.lineage["parent"] is not None:
            numbers.add(trial.lineage["parent"])
        if trial.state == "complete" and not is_over:
            members.setdefault(trial.lineage["member"], []).append(trial.number)
    return numbers | {number for stretches in members.values() for number in stretches[-2:]}


def clean(folder: Folder, state: State, keep_top: int, front: list[TrialRecord], files: bool) -> int:
    """Returns the bytes freed. `front` has the best trials by several objectives."""
    needed, freed, root = _needed(state, keep_top, front), 0, folder.path.resolve()
    for number in (trial.number for trial in state.trials if trial.number not in needed):
        own = [folder.trial_dir(number), folder.path / layout.own_folder(number)] if files else []
        for path in (folder.checkpoints(number), *own):
            if path.is_dir() and not path.is_symlink() and path.resolve().is_relative_to(root):
                freed += size_of(path)
                shutil.rmtree(path)
    return freed


def delete(folder: Folder) -> None:
    """Its record goes last, so that what is cut short can be deleted again."""
    real = folder.path.resolve()
    for part in sorted(real.iterdir(), key=lambda each: (each.name == "sweep.json", each.name == "ledger")):
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        else:
            part.unlink()
    real.rmdir()
    if folder.path.is_symlink():
        folder.path.unlink()
