"""The intermediate values that Optuna's pruners and samplers are shown: no more of a long history than they read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from jupysweep.record.facts import Row
from jupysweep.record.state.scoring import Fold, smoothed
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.definition import Definition
from jupysweep.spec.values import is_number

_EXACT_BITS = 8  # The median pruner judges each of the first 256 reports, and then 128 in each doubling.


@dataclass(slots=True)
class Values(Fold):
    """A trial's intermediate values: the last, the best, and those whose count it `keeps`.

    If the trial is scored by its best, each is the best so far. With a `window`, each is a running mean.
    """

    name: str
    sign: int
    is_best: bool
    keeps: Callable[[int], bool]
    by_count: bool = False  # And not by step.
    window: int = 1
    _recent: list[float] = field(default_factory=list)
    _count: int = 0
    _kept: dict[int, float] = field(default_factory=dict)
    _best: tuple[int, float] = (0, math.nan)
    _last: tuple[int, float] = (0, math.nan)

    def add(self, report: Row) -> None:
        if is_number((row := report["row"]).get(self.name)):
            self._count += 1
            key = self._count if self.by_count else row["step"]
            value = smoothed(self._recent, float(row[self.name]), self.window)
            if math.isnan(self._best[1]) or self.sign * (value - self._best[1]) < 0:
                self._best = key, value
            self._last = key, self._best[1] if self.is_best else value
            if self.keeps(self._count):
                self._kept[key] = self._last[1]

    def as_dict(self) -> dict[int, float]:
        found = dict(self._kept)
        if self._count:
            found.setdefault(*self._best)
            found[self._last[0]] = self._last[1]
        return found


def whole(trial: TrialRecord) -> dict[int, float]:
    goal = trial.goal
    return trial.caught_up(None, lambda: Values(goal.name, goal.sign, trial.scores_best, bool)).as_dict()


class Intermediate:
    def __init__(self, definition: Definition) -> None:
        asks = "trial" in definition.objective.special(definition.space)
        pruner = definition.pruner or {"name": "median" if asks else "none"}
        self._by_count = "at" in pruner
        self._keeps: Callable[[int], bool] | None = None
        self._values: dict[int, Values] = {}
        if "file" in pruner:
            self._keeps = bool
        elif self._by_count:
            self._keeps = set(pruner["at"]).__contains__
        elif pruner["name"] == "median":
            self._keeps = lambda count: count % (1 << max(0, count.bit_length() - _EXACT_BITS)) == 0

    def of(self, trial: TrialRecord) -> dict[int, float]:
        goal, values = trial.goal, self._values.pop(trial.number, None)
        if trial.is_settled and trial.end and "last_step" in trial.end and not self._keeps:
            last = trial.metrics.get(goal.name, "")
            return {trial.end["last_step"]: float(last)} if is_number(last) else {}
        values = trial.caught_up(
            values if values and values.is_best == trial.scores_best else None,
            lambda: Values(
                goal.name,
                goal.sign,
                trial.scores_best,
                self._keeps or ().__contains__,
                self._by_count,
                goal.window,
            ),
        )
        if not trial.is_settled:
            self._values[trial.number] = values
        return values.as_dict()
