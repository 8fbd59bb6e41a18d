"""Whether a report may be a trial's last. Pruning it there would save nothing, and lose its result."""

from jupysweep.record.state.resuming import LENGTH
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord


def is_likely_last(state: State, trial: TrialRecord, step: int) -> bool:
    """Whether another trial ended at this step, or a parameter of this trial says that it will."""
    params = state.definition.space.flatten(trial.params)
    return step in state.results.last_steps or any(
        LENGTH.search(label) and value in (step, trial.length) for label, value in params.items()
    )


def is_furthest(state: State, trial: TrialRecord, step: int) -> bool:
    """Whether no trial has ended yet, and the furthest of the others is at this step. That may be about to end."""
    if state.results.last_steps:
        return False
    others = (
        each.attempts[-1].last_step() for each in state.trials.current if each is not trial and each.attempts
    )
    return max((each for each in others if each is not None), default=None) == step
