"""A candidate as users see it."""

import copy

from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views.statistics import estimate, spread_text
from jupysweep.views.trial import Trial


class Candidate:
    """A point, with the trials that repeat it.

    Attributes:
        number: That of its first trial.
        params: Without the names that are repeated.
        mean: Of the objective, over its complete trials; as are `std`, and the 95% `interval` of the mean.
        n: How many results those rest on. Repeats that all gave the same result count as one.
        whole: Whether every repeat has a result.
    """

    def __init__(self, state: State, first: TrialRecord, trials: list[Trial]) -> None:
        self._values = list(candidates.evidence(state, first, state.definition.metrics[0]).values())
        self.number, self.params, self.trials = first.number, copy.deepcopy(first.point), trials
        self.whole, self.tags = candidates.is_whole(state, first), list(first.tags)
        self.mean, self.std, low, high, self.n = self._estimate = estimate(self._values)
        self.interval = low, high

    def to_json(self) -> dict[str, object]:
        names = ("number", "params", "mean", "std", "n", "whole")
        own = {"interval": list(self.interval), "trials": [trial.number for trial in self.trials]}
        return {name: getattr(self, name) for name in names} | own

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self.trials[0] == other.trials[0]

    def __hash__(self) -> int:
        return hash(self.trials[0])

    def __repr__(self) -> str:
        return f"Candidate({spread_text(self._estimate)}, {self.n} of {len(self.trials)} trials, params={self.params})"
