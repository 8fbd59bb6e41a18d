"""The points that a sampler that learns tries first: the best of earlier results, the defaults, and the middle."""

from jupysweep.record.entries import Start
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.search import warm_start
from jupysweep.search.samplers.draws import Draws
from jupysweep.search.tried import Tried
from jupysweep.spec.definition import SMALL_SPACE, Definition
from jupysweep.spec.values import Json, canonical
from jupysweep.spec.where import Where

LEADS = 3  # Of each kind.


def defaults_of(definition: Definition) -> Json:
    """The function's defaults that the space allows, by label."""
    space = definition.space
    given = space.flatten(definition.objective.defaults) if "method" in definition.sampler else {}
    varying = {label: param for label, param in space.params.items() if param.size != 1}
    return {k: v for k, v in given.items() if k in varying and varying[k].contains(v)}


class FirstPoints:
    def __init__(self, state: State, results: list[warm_start.Result]) -> None:
        self._state, self._space = state, state.definition.space
        earlier = [trial for trial in state.trials if trial.is_earlier and state.has_result(trial)]
        latest = state.versions[earlier[-1].code].family if earlier else set()
        best = candidates.ranked(state, (trial for trial in earlier if trial.code in latest))[:LEADS]
        self._first_points = [
            (t.given, {k: each["value"] for k, each in t.notes("suggested").items()}) for t in best
        ]
        if defaults := defaults_of(state.definition):
            self._first_points.append((self._space.nest(warm_start.fitted(self._space, defaults)), {}))
        # A model that has the whole of each sweep gains little from more of its points, and they may all be poor.
        count = (
            len({each["source"] for each in results}) if state.definition.sampler["name"] == "auto" else LEADS
        )
        self._first_points += [(point, {}) for point in warm_start.best_points(self._space, results, count)]
        # People draw a range around the value that they expect. Earlier results know better.
        if state.definition.sampler["name"] == "auto" and not results:
            self._first_points.append((self._space.nest(warm_start.fitted(self._space, {})), {}))

    def next(self, where: Where, draw: int) -> Start | None:
        for given, hints in self._first_points[len(self._state.search.drawn) :]:
            claims = filter(None, (each.first_claim for each in self._state.trials.current))
            tried = any((each.get("params"), each.get("hints", {})) == (given, hints) for each in claims)
            if self._space.key(given) is not None and not tried and where.allows(self._space.flatten(given)):
                return {"params": given, "hints": hints, "draw": draw}
        return None

    def in_order(self, where: Where, tried: Tried) -> Start | None:
        """The next point of a small space that is sure to be tried whole, in its lists' order."""
        definition, size = self._state.definition, budget.points(self._state)
        if not size or size > SMALL_SPACE or definition.is_limited or where:
            return None
        if "trial" in definition.objective.special(self._space):
            return None
        grid, seen = Draws("grid", self._space, ("", 0)), set(tried.points())
        points = (grid.point(index, True) for index in range(size))
        point = next((each for each in points if canonical(each) not in seen), None)
        return None if point is None else {"params": self._space.nest(point), "draw": tried.next_draw()}
