"""Send the runner the metrics and pictures that a script logs to a library. The hooks are in `integrations`."""

from __future__ import annotations

import contextlib
import numbers
import os
from typing import TYPE_CHECKING, Any, Callable, Mapping

from .channel import channel

if TYPE_CHECKING:
    from jupysweep.trial.protocol import Source

MAX_LISTED = 200  # Pictures under one name.

Row = Mapping[str, Any]  # In Python 3.8, only the Mapping of `typing` takes a subscript.


def scalars(data: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The numbers among what a script logs, with nested names joined by dots."""
    found: dict[str, float] = {}
    for name, value in data.items():
        if isinstance(value, Mapping):
            found.update(scalars(value, f"{prefix}{name}."))
            continue
        with contextlib.suppress(Exception):  # An array of many, an image, a table.
            value = value.item() if hasattr(value, "item") else value
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and not str(name).startswith("_"):
            found[f"{prefix}{name}"] = int(value) if isinstance(value, numbers.Integral) else float(value)
    return found


def log(source: Source, data: Row, step: Any) -> None:
    """Send a row that was logged in training. `step` is the library's own count."""
    line, row = channel(), scalars(data)
    at = scalars({"step": row.pop("step", step)})
    if line is not None and row:
        line.log({"op": "metrics", "row": row, "step": None, "at": at, "logged": source})


def summarize(data: Row) -> None:
    """Send results that come outside training, and so are no step."""
    line = channel()
    if line is not None and line.rank == 0:
        line.tell({"op": "summary", "row": scalars(data)})


def draft_path(folder: str, suffix: str) -> str:
    """A new name in a trial's folder for a picture or a file, until the runner has given it its step."""
    return os.path.join(folder, f".jupysweep-draft-{os.urandom(6).hex()}{suffix}")


def log_picture(name: str, suffix: str, save: Callable[[str], object], step: Any) -> None:
    """Have `save` write a picture that was logged to a library. `step` is the library's own count, if any."""
    line = channel()
    if line is not None and line.rank == 0:
        path = draft_path(line.context["dir"], suffix)
        save(path)
        count = scalars({"step": step}).get("step")
        drafts = {name.encode(errors="replace")[-80:].decode(errors="ignore"): os.path.basename(path)}
        line.tell({"op": "media", "media": drafts, "step": None if count is None else max(0, int(count))})
