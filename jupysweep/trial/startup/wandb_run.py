"""Take a script's metrics from what it logs to W&B."""

from __future__ import annotations

import fnmatch
import sys
from collections.abc import Mapping
from typing import Any

from . import event_files
from .channel import channel, promise_reports
from .logged import log, scalars, summarize
from .patching import after


class _Summaries:
    """What `define_metric(name, summary=…)` asks for: `name.max`, say. The best one chooses the trial's step."""

    def __init__(self) -> None:
        self._kinds: dict[str, list[str]] = {}
        self._seen: dict[str, tuple[int, float, float, float]] = {}

    def define(self, run: Any, name: str, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("step_metric", "step_sync", "hidden", "summary", "goal"), args), **kwargs)
        best = "max" if str(given.get("goal")).startswith("max") else "min"
        kinds = [
            each.strip().lower().replace("best", best) for each in (given.get("summary") or "").split(",")
        ]
        self._kinds[name] = [each for each in kinds if each in ("min", "max", "mean", "last")]
        line = channel()
        if line is not None and line.rank == 0 and len(line.context["metrics"]) == 1:
            objective, kind = line.context["metrics"][0], "min" if line.context["signs"][0] > 0 else "max"
            if kind in kinds and any(
                fnmatch.fnmatchcase(objective, each) for each in (name, f"{name}.{kind}")
            ):
                line.tell({"op": "note", "kind": "run", "key": "score", "value": "best"})

    def of(self, row: dict[str, float]) -> dict[str, float]:
        found = {}
        for name, value in row.items() if self._kinds else ():
            kinds = [
                k for pattern, own in self._kinds.items() if fnmatch.fnmatchcase(name, pattern) for k in own
            ]
            if kinds and value == value:
                count, total, low, high = self._seen.get(name, (0, 0, value, value))
                count, total, low, high = self._seen[name] = (
                    count + 1,
                    total + value,
                    min(low, value),
                    max(high, value),
                )
                values = {"min": low, "max": high, "mean": total / count, "last": value}
                found.update({f"{name}.{kind}": values[kind] for kind in kinds})
        return found


def hear_wandb(module: Any) -> None:
    summaries = _Summaries()

    def logged(run: Any, data: Mapping[Any, Any], step: Any = None, *args: Any, **kwargs: Any) -> None:
        row = scalars(data)
        log("wandb", {**row, **summaries.of(row)}, step)

    def summarized(summary: Any, record: Any) -> None:
        summarize({".".join(item.key): item.value for item in record.update})

    after(module.Run, "__init__", lambda *args, **kwargs: promise_reports())
    after(module.Run, "log", logged)
    after(module.Run, "define_metric", summaries.define)
    after(sys.modules["wandb.sdk.wandb_summary"].Summary, "_update", summarized)
    for method in ("__getitem__", "__getattr__", "as_dict", "_as_dict", "get", "items", "keys"):
        after(sys.modules["wandb.sdk.wandb_config"].Config, method, _config_read)


def _config_read(*args: Any, **kwargs: Any) -> None:
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("wandb."):
        event_files.note_once("read", "*")
