"""W&B: take a script's metrics and images from what it logs, and note whether it reads its config.

Patches these public names: a `Run`'s `__init__`, `log` and `define_metric`, a summary's `update`, and the methods that
read a `Config`. Patches one private name:

- `Config._as_dict`. Scripts call it, and such a script would fail for never reading its parameters.

It reads a nested summary's `_parent` and `_parent_key`. Tested with wandb 0.32.
"""

from __future__ import annotations

import fnmatch
import sys
from collections.abc import Mapping
from typing import Any

from ..trial.startup import event_files
from ..trial.startup.channel import channel, promise_reports
from ..trial.startup.logged import MAX_LISTED, log, log_picture, scalars, summarize
from ..trial.startup.patching import after, caller_outside, when_imported


def install_for_script() -> None:
    when_imported("wandb.sdk.wandb_run", _hear)


def _hear(module: Any) -> None:
    summaries = _Summaries()

    def logged(run: Any, data: Mapping[Any, Any], step: Any = None, *args: Any, **kwargs: Any) -> None:
        row = scalars(data)
        try:
            log("wandb", {**row, **summaries.of(row)}, step)
        finally:  # Also if the trial is pruned.
            _log_images(data, "", step)

    after(module.Run, "__init__", lambda *args, **kwargs: promise_reports())
    after(module.Run, "log", logged)
    after(module.Run, "define_metric", summaries.define)
    after(sys.modules["wandb.sdk.wandb_summary"].SummaryDict, "update", _summary_updated)
    for method in ("__getitem__", "__getattr__", "as_dict", "_as_dict", "get", "items", "keys"):
        after(sys.modules["wandb.sdk.wandb_config"].Config, method, _config_read)


def _log_images(data: Mapping[Any, Any], prefix: str, step: Any) -> None:
    for key, value in data.items():
        if isinstance(value, Mapping):
            _log_images(value, f"{prefix}{key}.", step)
        elif isinstance(value, (list, tuple)):
            _log_images(dict(enumerate(value[:MAX_LISTED])), f"{prefix}{key}.", step)
        elif isinstance(value, sys.modules["wandb"].Image) and value.image is not None:
            picture = value.image if value.image.mode in ("L", "RGB") else value.image.convert("RGBA")
            log_picture(f"{prefix}{key}", ".png", picture.save, step)


def _summary_updated(summary: Any, d: Mapping[str, Any]) -> None:
    """Hear a change to the summary, or to a dict within it. W&B names the argument `d`."""
    prefix = ""
    while "_parent" in vars(summary):
        prefix = f"{summary._parent_key}.{prefix}"
        summary = summary._parent
    summarize({f"{prefix}{name}": value for name, value in d.items()})


def _config_read(*args: Any, **kwargs: Any) -> None:
    if not caller_outside(__name__).f_globals.get("__name__", "").startswith("wandb."):
        event_files.note_once("read", "*")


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
        """The summaries of a row's metrics, with that row counted in."""
        found = {}
        for name, value in row.items():
            kinds = [
                k for pattern, own in self._kinds.items() if fnmatch.fnmatchcase(name, pattern) for k in own
            ]
            if kinds and value == value:
                values = self._add(name, value)
                found.update({f"{name}.{kind}": values[kind] for kind in kinds})
        return found

    def _add(self, name: str, value: float) -> dict[str, float]:
        count, total, low, high = self._seen.get(name, (0, 0, value, value))
        count += 1
        total += value
        low, high = min(low, value), max(high, value)
        self._seen[name] = count, total, low, high
        return {"min": low, "max": high, "mean": total / count, "last": value}
