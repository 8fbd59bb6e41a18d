"""Send the runner the metrics that a script logs to a library. The hooks that hear them are in `integrations`."""

from __future__ import annotations

import contextlib
import numbers
from typing import TYPE_CHECKING, Any, Mapping

from .channel import channel

if TYPE_CHECKING:
    from jupysweep.trial.protocol import Source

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
