"""Make Optuna's successive halving compare trials at the same step.

Optuna fills a rung with a trial's first report at or past it. A trial that reports seldom so enters early rungs with a
late value, and prunes better trials that report more often.
"""

import copy
from typing import Any

from optuna.trial import FrozenTrial

RUNG = "completed_rung_"  # Optuna's attribute for a trial's value at a rung, before the rung's number.
STEP_OF = "step_of_"  # Ours for the step of that value, before Optuna's name.


class Rivals:
    """The trials as rivals at one step. Each is made once, or a report would cost a copy of every trial."""

    def __init__(self, sign: int, step: int) -> None:
        self._sign, self._step = sign, step
        self._made: dict[int, tuple[FrozenTrial, FrozenTrial]] = {}

    def of(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        found = []
        for trial in trials:
            pair = self._made.get(number := trial.number)
            if pair is None or pair[0] is not trial:  # The storage replaces a trial that has changed.
                pair = self._made[number] = trial, as_rival(trial, self._step, self._sign)
            found.append(pair[1])
        return found


def as_rival(trial: FrozenTrial, step: int, sign: int) -> FrozenTrial:
    """The trial with, at each rung, its value at `step`. Between two known values, that is taken to be the worse.

    It has no rungs if its first report came after `step`.
    """
    attrs = trial.system_attrs
    steps = {key.removeprefix(STEP_OF): at for key, at in attrs.items() if key.startswith(STEP_OF + RUNG)}
    known: dict[int, Any] = {at: attrs[rung] for rung, at in steps.items() if rung in attrs}
    if not known:
        return trial
    known = trial.intermediate_values | known
    before = max((at for at in known if at <= step), default=None)
    rival = copy.copy(trial)
    rival.system_attrs = {key: value for key, value in attrs.items() if key not in steps}
    if before is not None:
        after = min((at for at in known if at >= step), default=before)
        value = max(known[before], known[after], key=lambda each: sign * each)
        rival.system_attrs |= dict.fromkeys(steps, value)
    return rival
