"""The cells of a comparison: which trials each has, and which of those give its result."""

import contextlib
import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jupysweep.errors import BadInput, SweepError
from jupysweep.record.folder import Folder, is_sweep
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.store import Store
from jupysweep.spec.values import Json, canonical
from jupysweep.views.summary import number_text

CHANGE = "change"  # As a name: what each candidate of an ablation has changed.
ABSENT = "–"  # As a value: the trial has no such parameter.
SEED = "seed"  # A parameter of this name is averaged over, and never chosen.

Key = tuple[str, ...]  # A cell's value for each name that is shown.


class _Unranked:
    """A sweep with no objective, in which every complete trial has a result."""

    def __init__(self, state: State) -> None:
        self.definition, self.trials = state.definition, state.trials

    def is_sound(self, trial: TrialRecord) -> bool:
        return trial.state == "complete" and trial.discarded is None

    def score(self, trial: TrialRecord) -> float:
        return 0


def is_ranked(state: State) -> bool:
    return state.definition.needs_metric or bool(state.bests)


@dataclass
class Result:
    """Candidates that differ only in their seed, as one.

    Attributes:
        rank: Lower is better. One that lacks a repeat or a seed comes last.
    """

    ranking: candidates.Ranking
    firsts: list[TrialRecord]
    rank: tuple[bool, float] = (False, 0)

    @property
    def trials(self) -> list[TrialRecord]:
        return [trial for first in self.firsts for trial in candidates.results(self.ranking, first)]

    def values(self, metric: str) -> dict[str, float]:
        """The values of a metric, by their repeat and seed."""
        found = {}
        for first in self.firsts:
            seed = {SEED: first.point[SEED]} if SEED in first.point else {}
            for repeat, value in candidates.evidence(self.ranking, first, metric).items():
                found[canonical(json.loads(repeat) | seed)] = value
        return found


def value_text(value: object) -> str:
    """A value as text, in full if rounding would change it."""
    text = number_text(value)
    return repr(value) if isinstance(value, float) and float(text) != value else text


def values_of(state: State, trial: TrialRecord) -> Json:
    """All that can name a trial's cell: its parameters, the function's defaults, and an ablation's change."""
    definition = state.definition
    defaults = {k: v for k, v in definition.objective.defaults.items() if k not in definition.repeats}
    change = {CHANGE: trial.tags[0]} if trial.tags else {}
    return change | defaults | definition.space.flatten(trial.first.point)


def split(state: State, trials: Iterable[TrialRecord], names: Sequence[str]) -> dict[Key, list[TrialRecord]]:
    """Trials by their values for these names, in the order in which the space lists those."""
    space = state.definition.space
    found: dict[Key, list[TrialRecord]] = {}
    for trial in trials:
        own = values_of(state, trial)
        found.setdefault(tuple(value_text(own[k]) if k in own else ABSENT for k in names), []).append(trial)
    listed = (getattr(space.params.get(name), "values", ()) for name in names)
    places = [{value_text(value): n for n, value in enumerate(values)} for values in listed]

    def place(key: Key) -> list[float]:
        return [own.get(text, math.inf) for own, text in zip(places, key, strict=True)]

    return {key: found[key] for key in sorted(found, key=place)}


def result_of(state: State, trials: Sequence[TrialRecord], what: str) -> Result | None:
    """The best candidate among some trials of a sweep, with its seeds. `what` names them in an error."""
    ranking: candidates.Ranking = state if is_ranked(state) else _Unranked(state)
    firsts = [trial for trial in trials if trial.first is trial and candidates.results(ranking, trial)]
    pools: dict[str, list[TrialRecord]] = {}
    if SEED in state.definition.group_names and is_ranked(state):  # Each seed has had a search of its own.
        best = {trial.group: trial for trial in reversed(candidates.ranked(state, firsts))}
        pools = {"": list(best.values())} if best else {}
    else:
        for first in firsts:
            pools.setdefault(canonical(first.point | {SEED: None}), []).append(first)
    if not is_ranked(state):
        return _only_one(ranking, list(pools.values()), what)
    seeds = getattr(state.definition.space.params.get(SEED), "size", None)
    wanted = seeds if any(len(pool) == seeds for pool in pools.values()) else 1
    results = []
    for pool in pools.values():
        ranks = [candidates.rank(state, first) for first in pool]
        is_partial = any(rank[0] for rank in ranks) or len(pool) < (wanted or 1)
        results.append(Result(state, pool, (is_partial, statistics.fmean(rank[1] for rank in ranks))))
    return min(results, key=lambda each: each.rank, default=None)


def _only_one(ranking: candidates.Ranking, pools: list[list[TrialRecord]], what: str) -> Result | None:
    if len(pools) > 1:
        one, other = (pool[0].point for pool in pools[:2])
        name = next(key for key in one | other if key != SEED and one.get(key) != other.get(key))
        raise BadInput(
            f"{what} has runs that differ in {name!r}, and no objective to choose among them by. Show {name!r} too, "
            "or give the sweep an objective with update(minimize=…)."
        )
    return Result(ranking, pools[0]) if pools else None


def fixed_values(state: State, trial: TrialRecord) -> Json:
    """The values that no search chose for a trial: its group's, the space's constants and the function's defaults."""
    definition = state.definition
    point = definition.space.flatten(trial.point)
    found = {k: v for k, v in definition.objective.defaults.items() if k not in definition.full_space.names}
    for label, param in definition.space.params.items():
        if label in definition.group_names:
            found[label] = point.get(label)
        elif param.size == 1 and label in point and not _is_narrowed(state, label):
            found[label] = param.nth(0)
    return {label: value for label, value in found.items() if label != SEED and not definition.ignores(label)}


def _is_narrowed(state: State, label: str) -> bool:
    """Whether a parameter may have only one value because `refine` chose it."""
    return state.definition.origin is not None and state.definition.constants[label] is None


def superseded_by(folder: Folder, state: State) -> str | None:
    """The name of the sweep that this one was made from, if that has since discarded the results of this code."""
    version, origin = state.definition.objective.version, state.definition.origin
    seen = {folder.name}
    while origin and origin["sweep"] not in seen and is_sweep(path := folder.path.parent / origin["sweep"]):
        seen.add(origin["sweep"])
        with contextlib.suppress(SweepError):
            source = Store(Folder(path)).state
            if version in source.versions and version not in source.family:
                return str(origin["sweep"])
            origin = source.definition.origin
    return None
