"""Narrow a space to the region around some of its points."""

import dataclasses
import math
from typing import Any

from jupysweep.spec.distributions import Distribution
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, is_number

MARGIN = 0.1  # Of a parameter's range, on each side of the points.


def around(space: Space, points: list[Json], margin: float = MARGIN) -> Space:
    """The space narrowed to these points and a margin. A parameter that none of them has is left out."""
    values = {label: [each[label] for each in points if label in each] for label in space.params}
    return with_params(
        space, {label: narrowed(space.params[label], own, margin) for label, own in values.items() if own}
    )


def with_params(space: Space, given: dict[str, Param]) -> Space:
    """The space with these parameters in place of its own, less those that can then no longer occur."""
    params = dict(given)
    for label, param in list(params.items()):
        if not (needs := space.needs(label)):
            continue
        kept = {
            switch: [v for v in ok if switch in params and params[switch].contains(v)]
            for switch, ok in needs.items()
        }
        params[label] = dataclasses.replace(param, conditions=kept)
    return space.with_leaves(
        {space.paths[label]: param for label, param in params.items() if all(param.conditions.values())}
    )


def narrowed(param: Param, values: list[Any], margin: float = 0) -> Param:
    if isinstance(param, Choice):
        had = {canonical(value): value for value in values}
        return Choice(list(({canonical(v): v for v in param.values if canonical(v) in had} | had).values()))
    if isinstance(param, Constant) or not all(map(is_number, values)):
        return param
    if isinstance(param, Distribution):
        if param.size is not None or all(type(value) is int for value in values):
            return param
        param = Uniform(param.at(0.001), param.at(0.999), log=param.log and min(values) > 0)
    assert isinstance(param, Uniform | Integer)
    values = [param.snap(value) for value in values]
    if param.log:
        reach = (param.high / param.low) ** margin
        low, high = min(values) / reach, max(values) * reach
    else:
        reach = margin * (param.high - param.low)
        if margin and param.step:
            reach = max(reach, param.step)
        low, high = min(values) - reach, max(values) + reach
    if isinstance(param, Integer):
        low, high = math.floor(low), math.ceil(high)
    ends: Json = {"low": param.snap(low), "high": param.snap(high)}
    return dataclasses.replace(param, **ends) if ends["low"] < ends["high"] else Constant(ends["low"])
