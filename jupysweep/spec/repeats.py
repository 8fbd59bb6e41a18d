"""The values with which each point of a sweep is run again: its seeds, its folds."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from jupysweep.errors import BadInput, brief
from jupysweep.spec.values import Json, canonical, plain, whole

MAX_REPEATS = 10_000


def read_repeats(given: Any, first_seed: int = 0) -> dict[str, list[Any]]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        count = whole(given, 'repeats, unless it is a dict such as {"fold": range(5)},', 1, MAX_REPEATS)
        return {"seed": list(range(first_seed, first_seed + count))}
    found = {}
    for name, values in given.items():
        is_list = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | set)
        listed = plain(list(itertools.islice(values, MAX_REPEATS + 1)), "a repeat") if is_list else []
        if not (isinstance(name, str) and name and listed) or len(set(map(canonical, listed))) < len(listed):
            raise BadInput(
                f'repeats maps each name to a list of different values, as in {{"seed": [0, 1, 2]}}; not {brief(name)} '
                f"to {brief(values)}."
            )
        found[name] = listed
    if math.prod(map(len, found.values())) > MAX_REPEATS:
        raise BadInput(f"repeats would run each point over {MAX_REPEATS:,} times. Give fewer values.")
    return found


def combinations(repeats: Mapping[str, list[Any]]) -> list[Json]:
    return [dict(zip(repeats, values, strict=True)) for values in itertools.product(*repeats.values())]


def includes(more: Mapping[str, list[Any]], fewer: Mapping[str, list[Any]]) -> bool:
    """Whether two sets of repeats have the same names, and the first has every value of the second."""
    return more.keys() == fewer.keys() and all(
        set(map(canonical, fewer[name])) <= set(map(canonical, more[name])) for name in fewer
    )
