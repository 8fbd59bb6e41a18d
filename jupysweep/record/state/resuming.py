"""How long a trial trains, and whether one that resumed from a checkpoint has trained longer than it should."""

import itertools
import re

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord

LENGTH = re.compile(r"(?i)epoch|steps|iter|rounds|estimators")  # In a parameter's name.
MISCOUNTED = (
    "it resumed from its checkpoint and then ran all its steps once more, so it had trained longer than the others. "
    "Save the step with the checkpoint, and resume from that step."
)


def began_anew(state: State, trial: TrialRecord) -> bool:
    """Whether a resumed trial that has run to its end ran all its steps again.

    Its steps show that; or, where jupysweep counts them, its length does.
    """
    attempt = trial.attempts[-1]
    kept = attempt.beginning()[1]
    if not (kept and attempt.claim.get("checkpoint")) or trial.length <= kept:
        return False
    ends = (
        each.end
        for each in state.group_of(trial).trials.current
        if each.state == "complete" and len(each.attempts) == 1
    )
    lengths = [end.get("reports") for end in ends if end]
    if trial.length in lengths:
        return False
    count = min(kept, 1000)
    before = _scored_steps(state, trial, 0, count)
    if before and before == _scored_steps(state, trial, kept, count):
        return True
    params = state.definition.space.params
    may_vary = any(LENGTH.search(label) and param.size != 1 for label, param in params.items())
    return not may_vary and len(lengths) > 1 and set(lengths) == {trial.length - kept}


def _scored_steps(state: State, trial: TrialRecord, first: int, count: int) -> list[int]:
    """The steps of the rows that have the objective, among `count` rows from the `first`."""
    return [row["step"] for row in itertools.islice(trial.rows(first), count) if state.goal.name in row]
