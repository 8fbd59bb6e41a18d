"""A candidate is a point with the trials that repeat it. Without repeats it is one trial. Its first trial names it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from typing import Protocol

from jupysweep.record.state.trial_list import TrialList
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.definition import Definition
from jupysweep.spec.values import canonical, is_number


class Ranking(Protocol):
    """What is needed here of `sweep.State`, which itself ranks candidates."""

    @property
    def definition(self) -> Definition: ...
    @property
    def trials(self) -> TrialList: ...
    def is_sound(self, trial: TrialRecord) -> bool: ...
    def score(self, trial: TrialRecord) -> float: ...


def results(state: Ranking, trial: TrialRecord) -> list[TrialRecord]:
    """The trials of a trial's candidate whose results count."""
    return [each for each in trial.repeats or [trial] if state.is_sound(each)]


def is_whole(state: Ranking, trial: TrialRecord) -> bool:
    """Whether each of a candidate's repeats has a result, apart from those that are discarded."""
    discarded = sum(each.discarded is not None for each in trial.repeats)
    return len(results(state, trial)) >= max(1, len(state.definition.repeat_points) - discarded)


def values(state: Ranking, trial: TrialRecord, metric: str) -> list[float]:
    return [value for each in results(state, trial) if is_number(value := each.metrics.get(metric, ""))]


def mean(state: Ranking, trial: TrialRecord, metric: str | None = None) -> float:
    found = values(state, trial, metric or state.definition.metrics[0])
    return found[0] if len(found) == 1 else statistics.fmean(found)


def rank(state: Ranking, trial: TrialRecord) -> tuple[bool, float]:
    """The sort key of a candidate that has a result. Lower is better."""
    if not trial.repeats:
        return False, state.score(trial)
    return not is_whole(state, trial), state.definition.signs[0] * mean(state, trial)


def median(state: Ranking, trial: TrialRecord) -> TrialRecord:
    """A candidate's median trial. Of two in the middle, it is the worse."""
    ordered = sorted(results(state, trial), key=state.score)
    return ordered[len(ordered) // 2]


def ranked(state: Ranking, trials: Iterable[TrialRecord] | None = None) -> list[TrialRecord]:
    """The first trial of each candidate that has a result, best first."""
    firsts = (each for each in (state.trials.current if trials is None else trials) if each.first is each)
    return sorted((each for each in firsts if results(state, each)), key=lambda each: rank(state, each))


def _idle_repeats(state: Ranking, trial: TrialRecord, metric: str) -> list[str]:
    """The repeated names, such as "seed", that made no difference to a candidate's values of this metric."""
    own = [each for each in results(state, trial) if is_number(each.metrics.get(metric, ""))]
    idle = []
    for name in state.definition.repeats:
        alike: dict[str, list[float]] = {}
        for each in own:
            alike.setdefault(canonical(each.repeat | {name: None}), []).append(each.metrics[metric])
        is_same = all(math.isclose(min(found), max(found), rel_tol=1e-12) for found in alike.values())
        if len(alike) < len(own) and is_same:
            idle.append(name)
    return idle


def evidence(state: Ranking, trial: TrialRecord, metric: str) -> dict[str, float]:
    """A candidate's values by their repeat, for a spread or an interval. Copies of one result count once."""
    idle = dict.fromkeys(_idle_repeats(state, trial, metric))
    if idle and values(state, trial, objective := state.definition.metrics[0]):
        # A seed that moved the objective has had an effect, so a tie in another metric is a real one.
        idle = dict.fromkeys(idle.keys() & set(_idle_repeats(state, trial, objective)))
    found: dict[str, float] = {}
    for each in results(state, trial):
        if is_number(value := each.metrics.get(metric, "")):
            found.setdefault(canonical(each.repeat | idle), value)
    return found


def unvaried(state: Ranking, trial: TrialRecord) -> str | None:
    """A sentence, if one of the repeats made no difference to a candidate's objective."""
    objective = state.definition.metrics[0]
    if not (idle := _idle_repeats(state, trial, objective)):
        return None
    return (
        f"Each {idle[0]} gave the best candidate the same result for {objective!r}, so those repeats count as one. "
        'If the objective has a seed of its own, repeat that, as in repeats={"random_state": range(1, 6)}.'
    )
