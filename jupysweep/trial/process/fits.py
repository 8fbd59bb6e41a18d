"""What the callbacks for frameworks share. A *fit* is one run of a library's training loop."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import sys
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.values import Json
from jupysweep.trial.process import api, checkpoints
from jupysweep.trial.startup.channel import Channel, channel

# In this process, which is one attempt.
_numbers = itertools.count(1)
_models: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Each with its first fit.
_scored: set[int] = set()  # Those that have given the objective.


class Reporting:
    def __init__(self, metrics: Sequence[str] | str | None = None, *, checkpoint: bool = True) -> None:
        """Choose what the callback reports and saves.

        Args:
            metrics: The names to report. By default, every number.
            checkpoint: Save the training with its reports, and resume from there after an interruption.
        """
        super().__init__()
        self._names, self._checkpoint = [metrics] if isinstance(metrics, str) else metrics, checkpoint

    def begin(self, model: Any = None) -> Fit | None:
        """Start a fit, or return None outside a sweep. An earlier fit may have trained the same `model`."""
        line = channel()
        return Fit(line, self._names, self._checkpoint, model) if line else None


class Fit:
    """The steps of a trial's fits count on from each other's.

    Each one's last checkpoint is copied to fits/ in the trial's folder as the next begins. So a trial that resumes a
    later fit passes through the earlier ones at once, and does not report them again.

    Attributes:
        saved: The item of the checkpoint that it resumes from.
        suffix: For the names of its checkpoints.
    """

    def __init__(self, line: Channel, names: Sequence[str] | None, checkpoint: bool, model: Any) -> None:
        self._line, self._names, self.context = line, names, line.context
        self.number = next(_numbers)
        self._model = self.number if model is None else _models.setdefault(model, self.number)
        self.suffix = f"-fit{self.number}" if self.number > 1 else ""
        latest = Path(self.context["restore"]) if checkpoint and self.context["restore"] else None
        made_by = _fit_of(latest) if latest else 0
        self._is_past = made_by > self.number
        self.saves = checkpoint and not self._is_past
        copies = Path(self.context["dir"], "fits")
        self.saved = latest if made_by == self.number else None
        if self._is_past:
            self.saved = next(copies.glob(f"{self.number}/*"), None)
        elif latest and made_by < self.number and line.rank == 0 and not (copies / str(made_by)).exists():
            os.rename(Path(checkpoints.draft(latest, str(copies), 0)).parent, copies / str(made_by))

    def report(
        self, values: Json, step: int | None = None, checkpoint: Any = None, is_judged: bool = True
    ) -> None:
        if self._is_past:
            return
        if missing := [name for name in self._names or () if name not in values]:
            raise BadInput(
                f"Report was given {missing[0]!r}, and the training gives only {', '.join(values)}."
            )
        row = {name: values[name] for name in self._names or values if name != "step"}
        if self.context["metrics"][0] in row:
            _scored.add(self._model)
        more: Json = {"models": len(_scored)}
        if not is_judged:
            more["advisory"] = True
        api.send(self._line, row, step if self.number == 1 else None, checkpoint, more)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that the ranks share, in which to write a checkpoint and report it."""
        folder = Path(self.context["dir"], f".attempt-{self.context['attempt']}")
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            if self._line.rank == 0:
                shutil.rmtree(folder, ignore_errors=True)


def _fit_of(item: Path) -> int:
    if item.name == checkpoints.PICKLED and not {"xgboost", "lightgbm"}.isdisjoint(sys.modules):
        return int(getattr(checkpoints.load(item), "sweep_rounds", {}).get("fit", 1))
    return int(match[1]) if (match := re.search(r"-fit(\d+)", item.name)) else 1


def optimizer_settings(groups: list[Json]) -> list[Json]:
    return [{k: v for k, v in group.items() if isinstance(v, int | float | tuple)} for group in groups]


def apply_changes(groups: list[Json], inherited: list[Json], own: list[Json], schedulers: list[Any]) -> None:
    """Restoring a torch optimizer or scheduler restores its settings, which would undo what PBT has changed.

    Args:
        inherited: Its settings as the code of the checkpoint's trial first made them; and `own`, as this one's did.
    """
    for group, old, new in zip(groups, inherited, own, strict=False):
        changed = {name: value for name, value in new.items() if value != old.get(name)}
        rate = "initial_lr" if "initial_lr" in new else "lr"
        if rate in changed and old.get(rate):  # A schedule may have moved it since.
            changed["lr"] = group["lr"] * new[rate] / old[rate]
        group.update(changed)
    if not inherited:
        return
    for scheduler in schedulers:
        if hasattr(scheduler, "base_lrs"):
            scheduler.base_lrs = [group["initial_lr"] for group in scheduler.optimizer.param_groups]
