"""Advice on the space: the best values lie at the edge of a range, or failures gather in one region."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jupysweep.errors import BadInput
from jupysweep.record.state import budget, candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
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
    """The arguments of `update` that replace one parameter of the space."""
    space = state.definition.space
    return {"space": space.with_leaves(space.leaves | {space.paths[label]: param})}


def _widened(param: Range, side: int) -> Range | None:
    """A range that is wider by half, at its lower side (0) or its upper (1); None at a natural bound.

    Zero is a natural bound, and so is 1 for a count or a fraction.
    """
    edge, sign = (param.low, param.high)[side], 2 * side - 1
    is_count = isinstance(param, Integer)
    is_fraction = param.low >= 0 and param.high <= 1 and not is_count and not param.log
    if edge == 0 or (edge == 1 and (is_fraction if side else is_count)):
        return None
    low, high = param.low, param.high
    new = edge * (high / low) ** (sign / 2) if param.log else edge + sign * (high - low) / 2
    if new * edge <= 0:
        new = edge / 2
    if is_fraction:
        new = min(new, (1 + edge) / 2)
    if step := param.step:
        new = edge + sign * step * max(1, int(abs(new - edge) / step))
    try:
        bound: Any = round(new) if isinstance(param, Integer) else float(f"{new:.{12 if step else 3}g}")
        wider = dataclasses.replace(param, **{("low", "high")[side]: bound})
    except BadInput:
        return None
    return wider if wider.contains(edge) and new * edge > 0 else None


def edges(state: State) -> Iterator[Finding]:
    """Advice on each range whose best values lie at its edge.

    A sampler that learns also gathers at the edge of a parameter that does not matter, so the slope must show too.
    """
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
            text = (
                f"The best values of {label} lie at the {('lower', 'upper')[side]} edge of {param!r}: "
                f"{', '.join(number_text(each, 3) for each in values)}. Results still improve towards it."
            )
            yield Finding("edge", text, *_widening(state, label, wider, side))


def _widening(state: State, label: str, wider: Range, side: int) -> tuple[str, Json]:
    """The fix for an edge, in words and as changes. It adds trials if the budget has none left."""
    fix = f"Widen it to {number_text((wider.low, wider.high)[side])}"
    changes = _replaced(state, label, wider)
    if not budget.new_trials(state):
        more = max(10, (state.definition.trials or 0) // 4)
        fix += f", with {more} more trials"
        changes["trials"] = len(state.trials.current) - state.trials.repeated + more
    return fix, changes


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
    design = numpy.array([*columns, [1] * len(rows)], float).T
    ranks = numpy.array([rank for rank, _ in rows], float)
    weights, _, used, _ = numpy.linalg.lstsq(design, ranks)
    if len(rows) < used + 6:
        return 0
    variance = ((design @ weights - ranks) ** 2).sum() / (len(rows) - used)
    return float(weights[0] / math.sqrt(variance * numpy.linalg.pinv(design.T @ design)[0, 0] + 1e-12))


def _chance(total: int, failed: int, inside: int, failed_inside: int) -> float:
    """The chance of that many failures or more in a region, if failures were spread at random."""
    ways = (
        math.comb(failed, n) * math.comb(total - failed, inside - n)
        for n in range(failed_inside, min(failed, inside) + 1)
    )
    return sum(ways) / math.comb(total, inside)


class _Region(NamedTuple):
    """Some of a parameter's values, with how many trials had them and how many of those failed.

    Attributes:
        value: A choice's value, or a bound.
        side: None for that value alone; 0 for the values up to it, and 1 for those from it on.
    """

    trials: int
    failed: int
    value: Any
    side: int | None

    def contains(self, value: Any) -> bool:
        if self.side is None:
            return canonical(value) == canonical(self.value)
        return bool(value >= self.value if self.side else value <= self.value)

    def text(self, label: str) -> str:
        sign = {None: "=", 0: "≤", 1: "≥"}[self.side]
        return f"{label} {sign} {number_text(self.value, 3)}"


class _Suspect(NamedTuple):
    """The region of one parameter in which failures gather most.

    Attributes:
        chance: That failures gather so by luck, in any of the regions that were looked at.
        known: The trials that have the parameter, each after its value.
    """

    chance: float
    label: str
    region: _Region
    known: list[tuple[Any, TrialRecord]]


def _regions(param: Param, values: list[Any], has_failed: list[bool]) -> Iterator[_Region]:
    """The regions to look at: each value of a choice, and for numbers each side of each value that was tried."""
    outcomes = list(zip(values, has_failed, strict=True))
    if isinstance(param, Choice):
        for value in param.values[:100]:
            own = [bad for each, bad in outcomes if canonical(each) == canonical(value)]
            yield _Region(len(own), sum(own), value, None)
    if not (isinstance(param, Range | Choice) and all(map(is_number, values))):
        return
    for side in (0, 1):
        inside = failed = 0
        for value, group in itertools.groupby(sorted(outcomes, reverse=bool(side)), lambda each: each[0]):
            own = [bad for _, bad in group]
            inside += len(own)
            failed += sum(own)
            yield _Region(inside, failed, value, side)


def _suspects(space: Space, ended: list[TrialRecord], failed: int) -> Iterator[_Suspect]:
    """A region for each parameter that has one which holds most failures, and in which most trials fail."""
    points = [space.flatten(trial.point) for trial in ended]
    for label, param in space.params.items():
        if param.size == 1:
            continue
        known = [
            (point[label], trial)
            for point, trial in zip(points, ended, strict=True)
            if param.contains(point.get(label, ...))
        ]
        has_failed = [trial.state == "failed" for _, trial in known]
        regions = list(_regions(param, [value for value, _ in known], has_failed))
        likely = [
            each
            for each in regions
            if each.failed >= max(MIN_FAILURES, 0.6 * failed, 0.7 * each.trials) and each.trials < len(known)
        ]
        if likely:
            region = max(likely, key=lambda each: 2 * each.failed - each.trials)
            chance = _chance(len(known), sum(has_failed), region.trials, region.failed)
            yield _Suspect(chance * min(len(regions), 10) * len(space.params), label, region, known)


def failures(state: State) -> Iterator[Finding]:
    """Advice when failures gather in one region of one parameter."""
    if state.trials.counts["failed"] < MIN_FAILURES:
        return
    ended = [
        t
        for t in state.trials.current[-LATEST:]
        if t.state in ("complete", "pruned", "failed") and t.attempts and t.first is t
    ]
    failed = sum(trial.state == "failed" for trial in ended)
    suspect = min(
        _suspects(state.definition.space, ended, failed), key=lambda each: each.chance, default=None
    )
    if suspect is None or suspect.chance >= MAX_CHANCE:
        return
    _, label, region, known = suspect
    inside = [trial for value, trial in known if region.contains(value)]
    last = next(trial for trial in reversed(inside) if trial.state == "failed")
    text = (
        f"Trials fail most often where {region.text(label)}: {region.failed} of the {region.trials} trials there, and "
        f"{failed - region.failed} of the other {len(ended) - region.trials}. "
        f"Trial {last.number}: {last_line(last.error)[:200]}"
    )
    rest = _without(state.definition.space.params[label], region, [value for value, _ in known])
    if rest and _may_leave_out(state, label, inside):
        yield Finding("failures", text, f"Leave out {region.text(label)}", _replaced(state, label, rest))
    else:
        yield Finding("failures", text)


def _may_leave_out(state: State, label: str, inside: list[TrialRecord]) -> bool:
    """Whether a region may go: not under PBT, if it has the best trial, or if other parameters depend on this one."""
    best = state.results.best
    has_best = best is not None and any(trial is best.first for trial in inside)
    return not (has_best or label in state.definition.space.switches or state.definition.pbt)


def _without(param: Param, region: _Region, tried: list[Any]) -> Param | None:
    """The parameter less a region; None if what is left is not valid."""
    try:
        if isinstance(param, Choice):
            kept = [n for n, each in enumerate(param.values) if not region.contains(each)]
            weights = param.weights and [param.weights[n] for n in kept]
            return dataclasses.replace(param, values=[param.values[n] for n in kept], weights=weights)
        assert isinstance(param, Range)
        outside = [each for each in tried if not region.contains(each)]
        bound: Json = {"high": max(outside)} if region.side else {"low": min(outside)}
        return dataclasses.replace(param, **bound)
    except BadInput:
        return None
