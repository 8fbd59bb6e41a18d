"""`sampler="auto"`: expected improvement under a Gaussian process on the ranks of all trials, pruned ones too.

The function's defaults, each earlier sweep and the middle of the space each give a trend, and a point to try first.
A trend's weight is learnt with the rest of the model, so it counts only as far as it proves good.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy
from threadpoolctl import ThreadpoolController

from jupysweep.record.entries import Start
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Policy, Seed, Written
from jupysweep.search.samplers.cube import Array, Cube
from jupysweep.search.samplers.draws import unit, unseen
from jupysweep.search.samplers.first_points import FirstPoints, defaults_of
from jupysweep.search.samplers.gp import GP, expected_improvement, normal_scores
from jupysweep.search.tried import Tried
from jupysweep.search.warm_start import Result
from jupysweep.spec.values import Json, canonical, is_number

if TYPE_CHECKING:
    from jupysweep.search.study import Study

STARTUP = 5  # Results before the model leads, where it has no trend to go by.
MODELLED = 80  # Trials: the best half of these, and an even sample of the rest.
LATEST = 1000  # Of those before, only the best are looked at.
CANDIDATES = 300
DOUBT = 0.5  # The variance of a rank that rests on one report. It falls with the root of their number.
TRUST = 0.25  # The deviation of a trend's weight.
# For each result since the best, how much farther a point may have to lie from all that were tried.
AWAY = 0.02
SAME = 1e-6  # A place this close to a trial's is that trial's point.
NEAR = 0.25  # How far from the defaults is still near, on each axis.

Trend = Callable[[Array], Array]  # Lower where results should be better, with a deviation of about 1.


_threads = functools.cache(ThreadpoolController)  # The matrices are small, and the cores are the trials'.


class AutoPolicy(Policy):
    slow = learns = True

    def __init__(
        self, state: State, seed: Seed, written: Written, study: Study | None, warm: list[Result]
    ) -> None:
        super().__init__(state, seed, written, study)
        self._tried = Tried(state)
        self._first_points = FirstPoints(state, warm)
        self._cube = Cube(self._space)
        self._model, self._fitted_at = GP(self._cube.unordered), 0
        self._rows: dict[int, Array | None] = {}  # By trial, as the model takes them.
        self._elite: list[int] = []
        self._trends: list[Trend] = []
        self._hopes: list[Array] = []  # Where the trends are best.
        self._warm: list[Result] | None = warm  # Until the trends are made, on the sampler's thread.

    def _make_trends(self) -> None:
        warm, self._warm = self._warm, None
        if warm is None:
            return
        if defaults := defaults_of(self._state.definition):
            self._lean_on_point(self._cube.place(defaults), [label in defaults for label in self._cube.axes])
        if not self._cube.unordered.all():
            self._lean_on_point(numpy.full(len(self._cube.axes), 0.5), list(~self._cube.unordered))
        for _, results in itertools.groupby(warm, lambda each: each["source"]):
            self._lean_on_sweep(list(results))

    def available(self) -> float:
        size = budget.points(self._state)
        return math.inf if size is None else size - len(self._tried.points())

    def propose(self, count: int) -> Callable[[], list[Start]]:
        draw, number = self._tried.next_draw(), len(self._state.trials)
        first = self._first_points
        if lead := first.in_order(self.where, self._tried) or first.next(self.where, draw):
            return lambda: [lead]
        seen = set(self._tried.points()) if budget.points(self._state) else set()
        choose = self._chooser(number)

        def finish() -> list[Start]:
            point = choose({}, seen) or (
                unseen(self._space, seen, unit(self._seed, number), self.where.allows)
                if seen
                else self._nearby({}, number, {}, seen)
            )
            return [{"params": self._space.nest(point), "draw": draw}]

        return finish

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        choose, drawn = self._chooser(enqueued.number), super().complete(enqueued)
        fixed = self._space.flatten(enqueued.given)

        def finish() -> list[Start]:
            point = choose(fixed, set())
            return [{"params": self._filled(enqueued, point)}] if point else drawn()

        return finish

    def _chooser(self, number: int) -> Callable[[Json, set[str]], Json | None]:
        """Read the state, and return a function that chooses a point without it."""
        state = self._state
        older = (state.trials[n] for n in self._elite if len(state.trials.current) > LATEST)
        trials = [
            t
            for t in dict.fromkeys([*older, *state.trials.current[-LATEST:]])
            if t.first_claim and t.first is t
        ]
        points = {t.number: self._space.flatten(t.point) for t in trials if t.number not in self._rows}
        values = {t.number: value for t in trials if (value := self._value(t)) is not None}
        doubts = {t.number: self._doubt(t) for t in trials if t.number in values}
        blind = [t.number for t in trials if t.number not in values and t.state in ("running", "waiting")]

        def choose(fixed: Json, seen: set[str]) -> Json | None:
            rng = numpy.random.default_rng(int(unit(self._seed, number) * 2**53))
            with _threads().limit(limits=1):
                self._make_trends()
                self._rows |= {n: self._row(point) for n, point in points.items()}
                places = self._best_first(values, doubts, blind, fixed, rng)
            for drawn in map(self._cube.point, places):
                point = self._space.point(lambda k, p, own=drawn | fixed: own.get(k, p.at(rng.random())))  # type: ignore[misc]
                if canonical(point) not in seen and self.where.allows(point):
                    return point
            return None

        return choose

    def _value(self, trial: TrialRecord) -> float | None:
        """A trial's result, or what that would be if it ended now. A failure is the worst."""
        state = self._state
        if trial.state == "complete":
            return candidates.rank(state, trial)[1] if self._is_sound(trial) else math.inf
        if trial.state == "failed":
            return math.inf
        if not trial.attempts:
            return None
        if (curve := self._curves.of(trial)).reports:
            return curve.best if trial.scores_best else curve.last
        # Its log is not read yet.
        last = trial.metrics.get(state.goal.name, "") if trial.state == "pruned" else ""
        return state.goal.sign * float(last) if is_number(last) else None

    def _is_sound(self, first: TrialRecord) -> bool:
        if first.discarded is None:
            return self._state.is_sound(first)
        return bool(candidates.results(self._state, first))

    def _doubt(self, trial: TrialRecord) -> float:
        if trial.state in ("complete", "failed"):
            return 0
        return DOUBT / math.sqrt(max(1, self._curves.of(trial).reports))

    def _row(self, point: Json) -> Array | None:
        """A point as the model takes it; None for a point of an earlier, wider space."""
        is_inside = all(
            param.contains(point[label]) for label, param in self._cube.axes.items() if label in point
        )
        return self._with_trends(self._cube.place(point)[None])[0] if is_inside else None

    def _with_trends(self, places: Array) -> Array:
        return numpy.column_stack([places, *(TRUST * trend(places) for trend in self._trends)])

    def _best_first(
        self,
        values: dict[int, float],
        doubts: dict[int, float],
        blind: list[int],
        fixed: Json,
        rng: numpy.random.Generator,
    ) -> Array:
        axes = len(self._cube.axes)
        order = sorted((n for n in values if self._rows[n] is not None), key=values.__getitem__)
        self._elite = order[: MODELLED // 2]
        if len(order) < STARTUP and not self._trends:
            return rng.random((CANDIDATES, axes))
        kept = _thinned(len(order))
        trying = [row for n in blind[-MODELLED:] if (row := self._rows[n]) is not None]
        rows = numpy.array([*(self._rows[order[n]] for n in kept), *trying]).reshape(
            -1, axes + len(self._trends)
        )
        places = _around([*rows[: min(5, len(kept)), :axes], *self._hopes], self._cube.unordered, rng)
        is_fixed = [label in fixed for label in self._cube.axes]
        places[:, is_fixed] = self._cube.place(fixed)[is_fixed] if fixed else 0
        asked = self._with_trends(self._cube.snapped(places))
        distances = self._model.distances(rows, asked) if len(rows) else numpy.ones(len(asked))
        if len(order) < 2:
            return places[numpy.argsort(distances < SAME, kind="stable")]
        scores = normal_scores(numpy.array([values[n] for n in order]))[kept]
        doubt = numpy.array([doubts[order[n]] for n in kept] + [0] * len(trying))
        if len(order) >= max(STARTUP, 1.3 * self._fitted_at):
            self._model.fit(rows[: len(kept)], scores, doubt[: len(kept)])
            self._fitted_at = len(order)
            distances = self._model.distances(rows, asked)
        mean, deviation = self._model.predict(rows, scores, asked, doubt)
        gain = expected_improvement(mean, deviation, scores[0])
        # Ranks make much of the least differences, so that the model alone would keep to one spot for ever.
        stall = sum(number > order[0] for number in order)
        reach = min(AWAY * stall, 2 * NEAR) * rng.random()
        return places[numpy.lexsort((-gain, distances < reach, distances < SAME))]

    def _lean_on_point(self, centre: Array, known: list[bool]) -> None:
        def farness(places: Array) -> Array:
            gaps = numpy.where(self._cube.unordered, numpy.where(places != centre, NEAR, 0), places - centre)[
                :, known
            ]
            return -numpy.exp(-((gaps / NEAR) ** 2).mean(1) / 2)  # type: ignore[no-any-return]

        self._lean_on(farness, centre)

    def _lean_on_sweep(self, results: list[Result]) -> None:
        kept = [results[n] for n in _thinned(len(results))]
        places = numpy.array([self._cube.place(each["point"]) for each in kept])
        scores = normal_scores(numpy.array([each["place"] for each in results]))[_thinned(len(results))]
        model = GP(self._cube.unordered)
        model.fit(places, scores)
        self._lean_on(lambda asked: model.predict(places, scores, asked)[0], places[0])

    def _lean_on(self, shape: Trend, hope: Array) -> None:
        sample = shape(self._cube.snapped(numpy.random.default_rng(0).random((256, len(hope)))))
        mean, deviation = sample.mean(), sample.std()
        if deviation > 1e-6:
            self._trends.append(lambda places: (shape(places) - mean) / deviation)
            self._hopes.append(hope)


def _thinned(count: int) -> list[int]:
    """The indices of the results that are modelled, among `count` that come best first."""
    half = MODELLED // 2
    rest = (half + n * (count - half) // half for n in range(half))
    return list(range(count)) if count <= MODELLED else [*range(half), *rest]


def _around(centres: list[Array], unordered: Array, rng: numpy.random.Generator) -> Array:
    """Places to choose among: three in four near a centre, at all scales, and the others anywhere."""
    anywhere = rng.random((CANDIDATES, len(unordered)))
    own = numpy.array(centres)[rng.integers(len(centres), size=CANDIDATES)]
    spread = 0.02 * 17 ** rng.random((CANDIDATES, 1))
    near = numpy.clip(own + spread * rng.standard_normal(own.shape), 0, 1)
    near = numpy.where(unordered, numpy.where(rng.random(own.shape) < 2 * spread, anywhere, own), near)
    return numpy.where(rng.random((CANDIDATES, 1)) < 0.75, near, anywhere)
