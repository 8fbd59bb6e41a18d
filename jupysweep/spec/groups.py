"""The groups of `each=`. Every group is a search of its own, in which some parameters have fixed values.

The setting has `params`, with a choice of all its values for each name, and a `Group` for each of the `groups`.
"""

from collections.abc import Collection, Mapping
from typing import Any, NotRequired, TypedDict

from jupysweep.errors import BadInput, brief, see
from jupysweep.spec import narrowing
from jupysweep.spec.params import Constant
from jupysweep.spec.space import Leaves, Space
from jupysweep.spec.values import Json, canonical

MAX_GROUPS = 1000


class Group(TypedDict):
    params: Json
    allowed: NotRequired[int | None]  # See `Definition.allowed`.
    space: NotRequired[list[Json]]  # In place of the sweep's, once `refine` has narrowed it.


class Each(TypedDict):
    params: list[Json]
    groups: list[Group]


def read_each(given: Any) -> tuple[Leaves, Each | None]:
    """The parameters that `each=` names, and its setting."""
    if given is None:
        return {}, None
    items = [given] if isinstance(given, Mapping) else given
    if not (isinstance(items, list) and items and all(isinstance(each, Mapping) and each for each in items)):
        raise BadInput(
            f'each takes a dict of lists, such as {{"dataset": ["wine", "iris"]}}, or a list of dicts for values that '
            f"go together; not {brief(given)}. "
            f"{see('experiments')}"
        )
    if any(item.keys() != items[0].keys() for item in items):
        raise BadInput(
            "each: every dict must have the same names. Give a value to the ones that are missing."
        )
    try:
        space = Space.listed(
            [{name: _as_choice(value) for name, value in item.items()} for item in items], MAX_GROUPS
        )
    except BadInput as error:
        raise BadInput(f"each: {error}") from None
    if space.conditional:
        raise BadInput("each: a name cannot have .when(). List the groups that you want, as a list of dicts.")
    groups: list[Group] = [{"params": point} for point in space.points or ()]
    return space.leaves, {"params": Space(space.leaves).to_json(), "groups": groups}


def _as_choice(value: Any) -> Any:
    """A dict is one value here, and not a nested space."""
    return [value] if isinstance(value, Mapping) else value


def key_of(names: Collection[str], params: Json) -> str:
    """The text that names the group of a trial with these parameters. With no names, it is empty."""
    return canonical({name: params[name] for name in names if name in params}) if names else ""


def space_of(space: Space, group: Group) -> Space:
    """A group's own space: its values are constants, and what cannot occur with them is left out."""
    if "space" in group:
        return Space.from_json(group["space"])
    fixed = {name: Constant(value) for name, value in group["params"].items()}
    return narrowing.with_params(space, space.params | fixed)


def own_json(space: Space, each: Each | None) -> list[Json]:
    """A space as its setting holds it: without the names of `each`, so that a new group does not change it."""
    names = [[name] for name in each["groups"][0]["params"]] if each else []
    return [leaf for leaf in space.to_json() if leaf.get("path") not in names]
