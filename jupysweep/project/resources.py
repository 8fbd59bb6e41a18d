"""Store a sweep's `resources`: one size for all trials, or a function of their parameters."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from jupysweep.errors import BadInput, brief, see
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.pickles import pickled
from jupysweep.spec.objects import Pickles
from jupysweep.spec.resources import Resources
from jupysweep.spec.sizer import ResourceRule, Sizer
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, pickle_name


def read_resources(
    given: Any, space: Space, table: Json, load: Callable[[str], Any], pickles: Pickles
) -> Json:
    """The settings for `resources`. A function is tried on the space, whose objects `table` and `load` give."""
    if isinstance(given, Resources | None):
        return {
            "resources": dataclasses.asdict(given or Resources()),
            "unsized": given is None,
            "sizer": None,
        }
    if not callable(given) or isinstance(given, type):
        raise BadInput(
            f"resources must be a js.Resources(gpus=…, cpus=…), or a function that returns one; not {brief(given)}."
        )
    if isinstance(given, ResourceRule):
        given.check(space)
    elif (first := next(iter(inspect.signature(given).parameters), "")) in space.names:
        raise BadInput(
            f"the function for resources gets one dict with all the parameters, and not {first!r} alone. Write "
            f'lambda params: js.Resources(…), and use params["{first}"] in it.'
        )
    fingerprint = Fingerprint(given.python() if isinstance(given, ResourceRule) else given)
    data = pickled(given, "resources", fingerprint)
    pickles[name := pickle_name(data)] = data
    described = {"file": name, "version": fingerprint.version, "takes_ooms": _takes_ooms(given)}
    sizes = Sizer(described, space, table, lambda file: given if file == name else load(file)).sample()
    described["has_gpus"] = any(each.gpus for each in sizes)
    return {"resources": dataclasses.asdict(sizes[0]), "unsized": False, "sizer": described}


def _takes_ooms(function: Callable[..., Any]) -> bool:
    """Whether it has a second argument that is required, or named `ooms`. Another may only bind a value."""
    arguments = list(inspect.signature(function).parameters.values())
    by_position = [
        each for each in arguments if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    if not by_position or any(each.name == "ooms" for each in arguments if each not in by_position[1:2]):
        raise BadInput(f"a function for resources takes (params) or (params, ooms). {see('resources')}")
    return any(each.name == "ooms" or each.default is each.empty for each in by_position[1:2])
