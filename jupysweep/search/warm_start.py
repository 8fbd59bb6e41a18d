"""Results of other sweeps, copied so that a new one can learn from them."""

import hashlib
import itertools
import json
import math
from typing import NotRequired, TypedDict

from jupysweep.errors import BadInput
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition
from jupysweep.spec.params import Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number

MAX_SWEEPS = 20
MAX_RESULTS = 1000  # From each sweep: its best, and an even share of the rest.


class Result(TypedDict):
    source: int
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
    ordered, found = whole + partial + _without_results(state, name, signs[name]), list[Result]()
    stride = math.ceil(2 * len(ordered) / MAX_RESULTS) if len(ordered) > MAX_RESULTS else 1
    for n, trial in enumerate(ordered):
        if n < MAX_RESULTS // 2 or n % stride == 0:
            found.append(
                Result(
                    source=source, point=definition.space.flatten(trial.point), place=(n + 0.5) / len(ordered)
                )
            )
            if n < len(whole):
                found[-1]["scores"] = [sign * candidates.mean(state, trial, k) for k, sign in signs.items()]
    return found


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


def copied(stores: list[Store], learner: Definition, files: dict[str, bytes]) -> Json:
    """Store other sweeps' results, as `stored` does. The setting's version names the sweeps, so it stays the same."""
    results: list[Result] = []
    space, signs = learner.space, dict(zip(learner.metrics, learner.signs, strict=True))
    for source, store in enumerate(stores):
        own = results_of(store.state, source, signs)
        if not any("scores" in each for each in own):
            raise BadInput(f"warm_start: {store.folder.name!r} has no result to learn from. Run it first.")
        if space.params and not any(each["point"].keys() & space.params.keys() for each in own):
            raise BadInput(
                f"warm_start: {store.folder.name!r} has none of this space's parameters. Leave it out."
            )
        results += own
    return stored(results, files) | {"version": [store.folder.id for store in stores]}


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
