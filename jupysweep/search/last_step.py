"""Whether a report may be a trial's last. Pruning it there would save nothing, and lose its result."""

import re

from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord

_LENGTH = re.compile(r"(?i)epoch|steps|iter|rounds|estimators")


def may_be_last(state: State, trial: TrialRecord, step: int) -> bool:
    if step in state.last_steps:
        return True
    count = trial.length
    params = state.definition.space.flatten(trial.params)
    if any(_LENGTH.search(label) and value in (step, count) for label, value in params.items()):
        return True
    if state.last_steps:
        return False
    others = (each.attempts[-1].last_step() for each in state.current if each is not trial and each.attempts)
    return max((each for each in others if each is not None), default=None) == step
