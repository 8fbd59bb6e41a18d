"""Take a script's metrics from what it logs to W&B."""

from __future__ import annotations

import contextlib
import numbers
import sys
from collections.abc import Mapping
from typing import Any

from . import evidence
from .channel import channel
from .patching import after


def _numbers(data: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The scalars among what a script logs, with nested names joined by dots as W&B joins them."""
    found: dict[str, float] = {}
    for name, value in data.items():
        if isinstance(value, Mapping):
            found.update(_numbers(value, f"{prefix}{name}."))
            continue
        with contextlib.suppress(Exception):  # An array of many, an image, a table.
            value = value.item() if hasattr(value, "item") else value
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and not str(name).startswith("_"):
            found[f"{prefix}{name}"] = int(value) if isinstance(value, numbers.Integral) else float(value)
    return found


def hear_wandb(module: Any) -> None:
    def logged(run: Any, data: Mapping[Any, Any], step: Any = None, *args: Any, **kwargs: Any) -> None:
        line, row = channel(), _numbers(data)
        own = _numbers({"step": row.pop("step", step)})
        if line is not None and row:
            judged = line.context["metrics"][0] in row
            line.report({"op": "metrics", "row": row, "step": None, "at": own, "logged": True}, judged)

    def summarized(summary: Any, record: Any) -> None:
        line = channel()
        if line is not None and line.rank == 0:
            line.tell({"op": "summary", "row": _numbers({".".join(i.key): i.value for i in record.update})})

    after(module.Run, "__init__", lambda *args, **kwargs: channel())
    after(module.Run, "log", logged)
    after(sys.modules["wandb.sdk.wandb_summary"].Summary, "_update", summarized)
    for method in ("__getitem__", "__getattr__", "as_dict", "_as_dict", "get", "items", "keys"):
        after(sys.modules["wandb.sdk.wandb_config"].Config, method, _config_read)


def _config_read(*args: Any, **kwargs: Any) -> None:
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("wandb."):
        evidence.note_once("read", "*")
