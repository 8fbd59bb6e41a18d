"""W&B's `early_terminate`, as an Optuna pruner."""

import math

import optuna


class RungPruner(optuna.pruners.BasePruner):
    """At a rung, stop a trial that is worse than the value at position ⌊n/eta⌋ of the n there, best first."""

    def __init__(self, at: list[int], eta: float, strict: bool) -> None:
        self._at, self._eta, self._strict = set(at), eta, strict

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        count = trial.last_step or 0  # Its steps count its reports.
        if count not in self._at:
            return False
        sign = 1 if study.direction == optuna.study.StudyDirection.MINIMIZE else -1
        own = [value * sign for value in trial.intermediate_values.values()]
        last = trial.intermediate_values[count] * sign
        value = last if self._strict else min(filter(math.isfinite, own), default=last)
        histories = (each.intermediate_values for each in study.get_trials(deepcopy=False))
        rivals = (steps[count] * sign for steps in histories if count in steps)
        ranked = sorted(rival for rival in rivals if not math.isnan(rival))
        return math.isnan(value) or (bool(ranked) and value > ranked[int(len(ranked) / self._eta)])
