"""How much room a sweep takes, and freeing it. No link is ever followed out of its folder."""

import shutil

from jupysweep.disk import size_of
from jupysweep.record import inputs, layout
from jupysweep.record.folder import Folder
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.spec.values import is_number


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
    return {each.number for trial in kept for each in trial.repeats or [trial]} | _needed_by_pbt(state)


def _needed_by_pbt(state: State) -> set[int]:
    """The parents of unfinished stretches; and each member's last two stretches, unless it has finished."""
    is_over = state.run.outcome == "finished" and budget.new_trials(state) > 0
    parents: set[int] = set()
    members: dict[int, list[int]] = {}
    for trial in state.trials:
        if not (lineage := trial.lineage):
            continue
        if trial.state not in ("complete", "pruned") and lineage["parent"] is not None:
            parents.add(lineage["parent"])
        if trial.state == "complete" and not is_over:
            members.setdefault(lineage["member"], []).append(trial.number)
    return parents | {number for stretches in members.values() for number in stretches[-2:]}


def clean(folder: Folder, state: State, keep_top: int, front: list[TrialRecord], files: bool) -> int:
    """Remove what no good or unfinished trial needs, and return the bytes freed. `front` is the Pareto front."""
    needed = {each.trial for each in inputs.users(folder)}
    needed = needed.union(*(_needed(group, keep_top, front) for group in state.groups))
    if state.definition.each:  # A group that was taken out may be put back.
        needed |= {trial.number for trial in state.trials if trial.group not in state.trials.groups}
    freed, root = 0, folder.path.resolve()
    for number in (trial.number for trial in state.trials if trial.number not in needed):
        own = [folder.trial_dir(number), folder.path / layout.own_folder(number)] if files else []
        for path in (folder.checkpoints(number), *own):
            if path.is_dir() and not path.is_symlink() and path.resolve().is_relative_to(root):
                freed += size_of(path)
                shutil.rmtree(path)
    return freed


def delete(folder: Folder) -> None:
    """Remove a sweep's folder. Its record goes last, so that a removal that is cut short can be done again."""
    real = folder.path.resolve()
    for part in sorted(real.iterdir(), key=lambda each: (each.name == "sweep.json", each.name == "ledger")):
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        else:
            part.unlink()
    real.rmdir()
    if folder.path.is_symlink():
        folder.path.unlink()
