"""A sweep's arguments as the Python that makes the same sweep."""

import dataclasses
from typing import Any

from jupysweep.spec.formats.text import literal, python_text
from jupysweep.spec.places import Place
from jupysweep.spec.policies import PBT
from jupysweep.spec.resources import Resources
from jupysweep.spec.sizer import ResourceRule
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json


def _python(value: Any) -> str:
    if isinstance(value, Place):
        return f"js.{type(value).__name__}({_keywords(value.arguments())})"
    if isinstance(value, ResourceRule):
        return value.python()
    if isinstance(value, Resources | PBT):
        given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        changed = {f.name: given[f.name] for f in dataclasses.fields(value) if given[f.name] != f.default}
        return f"js.{type(value).__name__}({_keywords(changed)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {_python(item)}' for key, item in value.items())}}}"
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, list) else literal(value)


def _keywords(arguments: Json) -> str:
    return ", ".join(f"{name}={_python(value)}" for name, value in arguments.items())


def program(variable: str, objective: str, space: Space, arguments: Json, place: Any, detach: bool) -> str:
    """The code that defines and starts a sweep. `objective` is an expression, and the space is flat."""
    rows = [
        f"        {literal(label)}: {python_text(param)},"
        for label, param in space.params.items()
        if label not in arguments.get("each", ())
    ]
    said = {
        k: v
        for k, v in arguments.items()
        if v is not None and (k, v) not in (("sampler", "auto"), ("on_edit", "auto"))
    }
    start: Json = {}
    if place:
        start["on"] = place
    if detach:
        start["detach"] = True
    lines = ["import jupysweep as js", "", f"{variable} = js.Sweep(", f"    {objective},"]
    if rows:
        lines += ["    {", *rows, "    },"]
    if said:
        lines.append(f"    {_keywords(said)},")
    return "\n".join([*lines, ")", f"{variable}.start({_keywords(start)})"])
