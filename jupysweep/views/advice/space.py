"""Advice on the space: the best values lie at the edge of a range, or failures gather in one region."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.spec.params import Choice, Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number
from jupysweep.views.advice.finding import LATEST, Finding
from jupysweep.views.summary import last_line, number_text

MIN_RESULTS, TOP = 15, 3
RIM = 0.15  # Of a range. The best lie in it.
MIN_SLOPE = 3.5  # In standard errors, at the edge.
MIN_FAILURES = 4
MAX_CHANCE = 0.01  # Of so gathered a set of failures, among all the regions that were looked at.

Range = Uniform | Integer


def _place(param: Range, value: float) -> float:
    scale: Any = math.log if param.log else float
    return float((scale(value) - scale(param.low)) / (scale(param.high) - scale(param.low)))


def _replaced(state: State, label: str, param: Param) -> Json:
    """The arguments of `update`."""
    space = state.definition.space
    return {
        "space": Space(
            {space.paths[key]: param if key == label else each for key, each in space.params.items()}
        )
    }


def _widened(param: Range, side: int) -> Range | None:
    """By half. Zero is a natural bound, and so is 1 for a count or a fraction."""
    edge, sign = (param.low, param.high)[side], 2 * side - 1
    is_fraction = param.low >= 0 and param.high <= 1 and not isinstance(param, Integer)
    if edge == 0 or (edge == 1 and (is_fraction and not param.log if side else isinstance(param, Integer))):
        return None
    new = (
        edge * (param.high / param.low) ** (sign / 2)
        if param.log
        else edge + sign * (param.high - param.low) / 2
    )
    if new * edge <= 0:
        new = edge / 2
    new = min(new, (1 + edge) / 2) if is_fraction and not param.log else new
    if step := param.step:
        new = edge + sign * step * max(1, int(abs(new - edge) / step))
    try:
        bound: Any = round(new) if isinstance(param, Integer) else float(f"{new:.{12 if step else 3}g}")
        wider = dataclasses.replace(param, **{("low", "high")[side]: bound})
    except BadInput:
        return None
    return wider if wider.contains(edge) and new * edge > 0 else None


def edges(state: State) -> Iterator[Finding]:
    """A sampler that learns also gathers at the edge of a parameter that does not matter. So the slope must show."""
    space, ranked = state.definition.space, candidates.ranked(state)
    if len(ranked) < MIN_RESULTS or state.definition.pbt or len(state.definition.metrics) > 1:
        return
    points = [
        space.flatten(trial.point)
        for trial in ranked[: LATEST // 2] + ranked[LATEST // 2 :: 1 + len(ranked) // LATEST]
    ]
    ranges = {k: p for k, p in space.params.items() if isinstance(p, Range) and (p.size or 9) > 2}
    for (label, param), side in itertools.product(ranges.items(), (0, 1)):
        values = [point.get(label) for point in points[:TOP]]
        gaps = [abs(_place(param, v) - side) if param.contains(v) else 1 for v in values]  # type: ignore[arg-type]
        if gaps[0] > RIM * 2 / 3 or max(gaps) > 2 * RIM or not (wider := _widened(param, side)):
            continue
        if _slope(space, ranges, points, label, side) > MIN_SLOPE:
            more = 0 if budget.new_trials(state) else max(10, (state.definition.trials or 0) // 4)
            yield Finding(
                "edge",
                f"The best values of {label} lie at the {('lower', 'upper')[side]} edge of {param!r}: "
                f"{', '.join(number_text(each, 3) for each in values)}. Results still improve towards it.",
                f"Widen it to {number_text((wider.low, wider.high)[side])}"
                + f", with {more} more trials" * bool(more),
                _replaced(state, label, wider)
                | ({"trials": len(state.trials.current) - state.trials.repeated + more} if more else {}),
            )


def _slope(space: Space, ranges: dict[str, Range], points: list[Json], label: str, side: int) -> float:
    """How surely ranks still improve at an edge, if each parameter adds a parabola. `points` are best first."""
    import numpy

    rows = [(rank, point) for rank, point in enumerate(points) if ranges[label].contains(point.get(label))]
    columns: list[list[float]] = []
    for key, param in sorted(space.params.items(), key=lambda each: each[0] != label):
        values = [point.get(key) for _, point in rows]
        if key in ranges:
            gaps = [abs(_place(ranges[key], v) - side) if param.contains(v) else 0.5 for v in values]  # type: ignore[arg-type]
            columns += [gaps, [each**2 for each in gaps]]
        elif isinstance(param, Choice):
            columns += [[canonical(v) == name for v in values] for name in list(param.positions)[1:8]]
    design, ranks = (
        numpy.array([*columns, [1] * len(rows)], float).T,
        numpy.array([rank for rank, _ in rows], float),
    )
    weights, _, used, _ = numpy.linalg.lstsq(design, ranks)
    if len(rows) < used + 6:
        return 0
    variance = ((design @ weights - ranks) ** 2).sum() / (len(rows) - used)
    return float(weights[0] / math.sqrt(variance * numpy.linalg.pinv(design.T @ design)[0, 0] + 1e-12))


def _chance(total: int, failed: int, inside: int, failed_inside: int) -> float:
    """Of that many failures or more in a region, were they spread at random."""
    ways = (
        math.comb(failed, n) * math.comb(total - failed, inside - n)
        for n in range(failed_inside, min(failed, inside) + 1)
    )
    return sum(ways) / math.comb(total, inside)


def _regions(
    param: Param, values: list[Any], has_failed: list[bool]
) -> Iterator[tuple[int, int, Any, int | None]]:
    """For each, its trials and its failures; and a choice's value, or a range's bound with the side that is meant."""
    if isinstance(param, Choice):
        for value in param.values[:100]:
            own = [
                bad
                for each, bad in zip(values, has_failed, strict=True)
                if canonical(each) == canonical(value)
            ]
            yield len(own), sum(own), value, None
    for side in (0, 1) if isinstance(param, Range | Choice) and all(map(is_number, values)) else ():
        inside = failed = 0
        for value, group in itertools.groupby(
            sorted(zip(values, has_failed, strict=True), reverse=bool(side)), lambda each: each[0]
        ):
            own = [bad for _, bad in group]
            inside, failed = inside + len(own), failed + sum(own)
            yield inside, failed, value, side


def failures(state: State) -> Iterator[Finding]:
    if state.trials.counts["failed"] < MIN_FAILURES:
        return
    space, found = state.definition.space, []
    ended = [
        t
        for t in state.trials.current[-LATEST:]
        if t.state in ("complete", "pruned", "failed") and t.attempts and t.first is t
    ]
    points, count = (
        [space.flatten(trial.point) for trial in ended],
        sum(trial.state == "failed" for trial in ended),
    )
    for label, param in space.params.items():
        known = [
            (point[label], trial)
            for point, trial in zip(points, ended, strict=True)
            if param.contains(point.get(label, ...))
        ]
        values, has_failed = [value for value, _ in known], [trial.state == "failed" for _, trial in known]
        regions = list(_regions(param, values, has_failed)) if param.size != 1 else []
        # Most of the failures are there, and most of what is there fails.
        likely = [
            each
            for each in regions
            if each[1] >= max(MIN_FAILURES, 0.6 * count, 0.7 * each[0]) and each[0] < len(known)
        ]
        if best := max(likely, key=lambda each: 2 * each[1] - each[0], default=None):
            chance = (
                _chance(len(known), sum(has_failed), *best[:2]) * min(len(regions), 10) * len(space.params)
            )
            found.append((chance, label, best, known))
    chance, label, (inside, failed, value, side), known = min(
        found, key=lambda each: each[0], default=(1, "", (0, 0, 0, 0), [])
    )
    if chance >= MAX_CHANCE:
        return

    def is_inside(each: Any) -> bool:
        return (
            canonical(each) == canonical(value)
            if side is None
            else bool(each >= value if side else each <= value)
        )

    param, region = (
        space.params[label],
        f"{label} {'=' if side is None else '≥' if side else '≤'} {number_text(value, 3)}",
    )
    last = next(trial for each, trial in reversed(known) if is_inside(each) and trial.state == "failed")
    text = (
        f"Failures gather where {region}: {failed} of the {inside} trials there, and {count - failed} of the other "
        f"{len(ended) - inside}. Trial {last.number}: {last_line(last.error)[:200]}"
    )
    rest = _without(param, is_inside, [each for each, _ in known], side)
    has_best = state.results.best and any(
        is_inside(each) for each, trial in known if trial is state.results.best.first
    )
    if rest and not (has_best or label in space.switches or state.definition.pbt):
        yield Finding("failures", text, f"Leave out {region}", _replaced(state, label, rest))
    else:
        yield Finding("failures", text)


def _without(param: Param, is_inside: Any, tried: list[Any], side: int | None) -> Param | None:
    try:
        if isinstance(param, Choice):
            kept = [n for n, each in enumerate(param.values) if not is_inside(each)]
            weights = param.weights and [param.weights[n] for n in kept]
            return dataclasses.replace(param, values=[param.values[n] for n in kept], weights=weights)
        assert isinstance(param, Range)
        bound = (max if side else min)(each for each in tried if not is_inside(each))
        return dataclasses.replace(param, **{"high" if side else "low": bound})
    except BadInput:
        return None
