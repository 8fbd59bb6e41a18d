"""What an objective reports or returns, as a row of JSON."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jupysweep.errors import BadInput, brief
from jupysweep.spec.values import MAX_DEPTH, Json, is_number, plain

MAX_SPREAD = 100  # A larger dict stays one value, and does not become that many metrics.


def read_metrics(given: Mapping[Any, Any], objectives: list[str]) -> Json:
    """Nested names are joined with dots. An objective must be one number; any other value is kept as it can be."""
    row = {}
    for name, value in _flat(given, "", objectives, 0):
        if type(value) is not float:
            value = _objective(name, value) if name in objectives else _side(value)
        row[name] = value
    return row


def _flat(
    given: Mapping[Any, Any], prefix: str, objectives: list[str], depth: int
) -> Iterator[tuple[str, Any]]:
    for key, value in given.items():
        name = prefix + (key if type(key) is str else str(_side(key)))
        if prefix and name not in objectives:  # Ray joins them with slashes.
            name = next(
                (each for each in objectives if each.replace("/", ".") == name.replace("/", ".")), name
            )
        if (
            type(value) is float
            or not isinstance(value, Mapping)
            or name in objectives
            or depth > MAX_DEPTH // 4
        ):
            yield name, value
        elif len(value) <= MAX_SPREAD or any(
            each.startswith((f"{name}.", f"{name}/")) for each in objectives
        ):
            yield from _flat(value, f"{name}.", objectives, depth + 1)
        else:
            yield name, {str(_side(inner)): item for inner, item in value.items()}


def _objective(name: str, value: Any) -> float:
    with contextlib.suppress(BadInput):
        number = plain(value.numpy() if "EagerTensor" in type(value).__name__ else value, name)
        while isinstance(number, list) and len(number) == 1:
            number = number[0]
        if is_number(number):
            return number  # type: ignore[no-any-return]
    raise BadInput(
        f"the metric {name!r} is the objective, so it must be one number that fits a float, not {brief(value)}."
    )


def _side(value: Any) -> Any:
    try:
        return plain(value, "")
    except Exception:
        return brief(value)


def read_result(returned: Any, objectives: list[str], order: list[str] | None) -> Json:
    """`order` names what a tuple holds; see `Objective.returns`."""
    if dataclasses.is_dataclass(returned) and not isinstance(returned, type):
        returned = {each.name: getattr(returned, each.name) for each in dataclasses.fields(returned)}
    labels = getattr(returned, "_fields", None) or (returned.index if hasattr(returned, "iloc") else ())
    if set(objectives) <= set(labels):  # A named tuple, or a Series.
        returned = dict(zip(labels, returned, strict=True))
    if returned is None or isinstance(returned, Mapping):
        return read_metrics(returned or {}, objectives)
    if len(objectives) > 1 and order == []:
        example = ", ".join(f"{name!r}: …" for name in objectives)
        raise BadInput(
            f"the objective returned {brief(returned)}, and it is not clear which is {' and which '.join(objectives)}. "
            f"Return {{{example}}}; or variables with those names."
        )
    many = isinstance(returned, list | tuple) or len(getattr(returned, "shape", ())) == 1
    values = list(returned[: len(objectives) + 1]) if many else [returned]
    if len(values) != len(objectives):
        raise BadInput(
            f"the objective returned {brief(returned)}. Return a number for each of "
            f"{', '.join(objectives)}; or a dict of metrics; or nothing, after js.report()."
        )
    return read_metrics(dict(zip(order or objectives, values, strict=True)), objectives)
