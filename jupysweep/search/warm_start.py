"""Results of other sweeps, copied so that a new one can learn from them."""

import hashlib
import itertools
import json
import math
import os
from typing import Any, NotRequired, TypedDict

from jupysweep.errors import BadInput, brief, warn
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.state.versions import version_name
from jupysweep.record.store import Store
from jupysweep.search import foreign
from jupysweep.spec.definition import Definition
from jupysweep.spec.params import Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number

MAX_SWEEPS = 20
MAX_RESULTS = 1000  # From each sweep: its best, and an even share of the rest.


class Result(TypedDict):
    source: int  # Each group of a sweep is a source of its own.
    sweep: NotRequired[int]  # Which of the sweeps has that source.
    point: Json  # By label.
    place: float  # Among its own sweep's, from 0 for the best to 1.
    # Signed, so that lower is better. One that was pruned or failed has none.
    scores: NotRequired[list[float]]


def results_of(state: State, source: int, wanted: dict[str, int] | None = None) -> list[Result]:
    """A sweep's results, the best first.

    `wanted` has the sign of each objective of the sweep that is to learn, which may seek the other way.
    """
    definition, name = state.definition, state.definition.metrics[0]
    signs = dict(zip(definition.metrics, definition.signs, strict=True))
    signs = {each: (wanted or {}).get(each, sign) for each, sign in signs.items()}
    ranked = sorted(candidates.ranked(state), key=lambda each: signs[name] * candidates.mean(state, each))
    # A candidate with a failed or missing repeat has no score to learn from, in either direction.
    whole = [each for each in ranked if candidates.is_whole(state, each)] or ranked
    partial = [each for each in ranked if not candidates.is_whole(state, each)] if whole is not ranked else []
    runs = [
        foreign.Run(
            definition.space.flatten(trial.point),
            [sign * candidates.mean(state, trial, k) for k, sign in signs.items()]
            if n < len(whole)
            else None,
        )
        for n, trial in enumerate(whole + partial + _without_results(state, name, signs[name]))
    ]
    return _thinned(runs, source)


def _thinned(runs: list[foreign.Run], source: int) -> list[Result]:
    """The best of these runs, which come best first, and an even share of the rest."""
    stride = math.ceil(2 * len(runs) / MAX_RESULTS) if len(runs) > MAX_RESULTS else 1
    found = []
    for n, (point, scores) in enumerate(runs):
        if n < MAX_RESULTS // 2 or n % stride == 0:
            found.append(Result(source=source, point=point, place=(n + 0.5) / len(runs)))
            if scores is not None:
                found[-1]["scores"] = scores
    return found


def of_groups(state: State, wanted: dict[str, int] | None = None) -> list[Result]:
    return [each for source, group in enumerate(state.groups) for each in results_of(group, source, wanted)]


def for_group(results: list[Result], group: State) -> list[Result]:
    """What a group learns from: of each sweep, the results that agree with it in most of the names of `each`."""
    kept: list[Result] = []
    for _, grouped in itertools.groupby(results, lambda each: each.get("sweep", 0)):
        own = list(grouped)
        agreed = [sum(each["point"].get(k, math.nan) == v for k, v in group.params.items()) for each in own]
        most = max(agreed)
        kept += [each for each, count in zip(own, agreed, strict=True) if count == most]
    sources = set(list(dict.fromkeys(each["source"] for each in kept))[:MAX_SWEEPS])
    return [each for each in kept if each["source"] in sources]


def _without_results(state: State, name: str, sign: int) -> list[TrialRecord]:
    """The candidates that were pruned and then those that failed, each by how far and how well they got."""

    def progress(trial: TrialRecord) -> tuple[bool, int, float]:
        value = trial.metrics.get(name, math.nan)
        return (
            trial.state == "failed",
            -trial.end.get("reports", 0) if trial.end else 0,
            sign * value if value == value else math.inf,
        )

    ended = (t for t in state.trials.current if t.first is t and t.state in ("pruned", "failed"))
    return sorted((trial for trial in ended if not candidates.results(state, trial)), key=progress)


def stored(results: list[Result], pickles: dict[str, bytes]) -> Json:
    """Add the results' file to `pickles`, and return the setting that names it."""
    data = json.dumps(results).encode()
    pickles[name := f"{hashlib.sha256(data).hexdigest()[:16]}.json"] = data
    return {"file": name}


def copied(given: list[Any], learner: Definition, files: dict[str, bytes]) -> Json:
    """Store the results of other sweeps' `Store`s, or of other tools, as `stored` does.

    The setting's version names each sweep, so it stays the same as that goes on.
    """
    results: list[Result] = []
    versions = []
    space, signs = learner.space, dict(zip(learner.metrics, learner.signs, strict=True))
    for number, each in enumerate(given):
        if isinstance(each, Store):
            name, own = repr(each.folder.name), of_groups(each.state, signs)
            versions.append(each.folder.id)
        else:
            name, own = _of_another_tool(each, learner)
            versions.append(version_name(own))
        if not any("scores" in result for result in own):
            raise BadInput(f"warm_start: {name} has no result to learn from. Run it first.")
        if space.params and not any(result["point"].keys() & space.params.keys() for result in own):
            raise BadInput(f"warm_start: {name} has none of this space's parameters. Leave it out.")
        first = results[-1]["source"] + 1 if results else 0
        results += [result | {"sweep": number, "source": first + result["source"]} for result in own]
    return stored(results, files) | {"version": versions}


def _of_another_tool(given: Any, learner: Definition) -> tuple[str, list[Result]]:
    """Its name for a message, and its results. A URL may hold a password."""
    name = str(given) if isinstance(given, str | os.PathLike) else f"the {type(given).__name__}"
    name = "the study" if "://" in name else name
    try:
        runs = foreign.runs_of(given, learner)
    except BadInput as error:
        raise BadInput(f"warm_start: {error}") from None
    if not runs:
        raise BadInput(
            f"warm_start: {name} has no finished run with any of the parameters {list(learner.space.params)[:12]}. "
            "Rename its columns to those."
        )
    known = {label for run in runs for label in run.point}
    if lacking := [k for k, param in learner.space.params.items() if param.size != 1 and k not in known]:
        warn(
            f"warm_start: {name} has no values for {brief(lacking)}. If it has other names for them, rename those."
        )
    return name, _thinned(sorted(_averaged(runs), key=lambda run: (run.scores is None, run.scores or [])), 0)


def _averaged(runs: list[foreign.Run]) -> list[foreign.Run]:
    """One run for each point, with its mean scores. Otherwise the luckiest seed would lead."""
    by_point: dict[str, list[foreign.Run]] = {}
    for run in runs:
        by_point.setdefault(canonical(run.point), []).append(run)
    found = []
    for own in by_point.values():
        columns = zip(*(run.scores for run in own if run.scores is not None), strict=True)
        found.append(foreign.Run(own[0].point, [sum(each) / len(each) for each in columns] or None))
    return found


def fitted(space: Space, point: Json) -> Json:
    """The nearest point of this space to one of another."""

    def pick(label: str, param: Param) -> object:
        if label in point and param.contains(point[label]):
            return point[label]
        is_range = isinstance(param, Uniform | Integer)
        return param.snap(point[label]) if is_range and is_number(point.get(label, "")) else param.at(0.5)  # type: ignore[attr-defined]

    return space.point(pick)


def best_points(space: Space, results: list[Result], count: int) -> list[Json]:
    """The parameters of the best few, from each sweep in turn."""
    best = (list(group)[:count] for _, group in itertools.groupby(results, lambda each: each["source"]))
    turns = (each for turn in itertools.zip_longest(*best) for each in turn if each and "scores" in each)
    points = {canonical(point): point for each in turns if (point := fitted(space, each["point"]))}
    return [space.nest(point) for point in points.values()][:count]
