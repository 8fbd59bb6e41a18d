"""What the callbacks for frameworks share. A *fit* is one run of a library's training loop."""

from __future__ import annotations

import base64
import contextlib
import pickle
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec.values import Json
from jupysweep.trial.process import api
from jupysweep.trial.site.channel import Channel, channel

_fits = 0  # In this process, which is one attempt.


class Reporting:
    def __init__(self, metrics: Sequence[str] | str | None = None, *, checkpoint: bool = True) -> None:
        """
        Args:
            metrics: The names to report. By default, every number.
            checkpoint: Save the training with its reports, and go on from there after an interruption.
        """
        super().__init__()
        self._names, self._checkpoint = [metrics] if isinstance(metrics, str) else metrics, checkpoint

    def begin(self) -> Fit | None:
        """None outside a sweep."""
        line = channel()
        return Fit(line, self._names, self._checkpoint) if line else None


class Fit:
    """Only a trial's first is checkpointed. The steps of the others count on from its last.

    Attributes:
        saved: The item of the checkpoint that the trial has, if this fit may go on from it.
    """

    def __init__(self, line: Channel, names: Sequence[str] | None, checkpoint: bool) -> None:
        global _fits
        _fits += 1
        self._line, self._names, self.context = line, names, line.context
        self._is_first = _fits == 1
        self.saves = checkpoint and self._is_first
        self.saved = api.saved(line) if self.saves else None

    def report(self, values: Json, step: int | None = None, checkpoint: Any = None) -> None:
        if missing := [name for name in self._names or () if name not in values]:
            raise BadInput(
                f"Report was given {missing[0]!r}, and the training gives only {', '.join(values)}."
            )
        row = {name: values[name] for name in self._names or values if name != "step"}
        api.report(row, step=step if self._is_first else None, checkpoint=checkpoint)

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


def random_states() -> str:
    """Of the global generators. It is text, which torch loads even with `weights_only`."""
    import numpy

    states: list[Any] = [random.getstate(), numpy.random.get_state()]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().numpy())
        states += [torch.cuda.get_rng_state().numpy()] if torch.cuda.is_initialized() else []
    return base64.b64encode(pickle.dumps(states)).decode()


def set_random_states(text: str) -> None:
    import numpy

    own, numpys, *torchs = pickle.loads(base64.b64decode(text))
    random.setstate(own)
    numpy.random.set_state(numpys)
    if torch := sys.modules.get("torch"):
        for setter, state in zip((torch.set_rng_state, torch.cuda.set_rng_state), torchs, strict=False):
            setter(torch.from_numpy(state))


def optimizer_settings(groups: list[Json]) -> list[Json]:
    return [{k: v for k, v in group.items() if isinstance(v, int | float | tuple)} for group in groups]


def apply_changes(groups: list[Json], inherited: list[Json], own: list[Json], schedulers: list[Any]) -> None:
    """Restoring a torch optimizer restores its settings, which would undo what PBT has changed.

    Args:
        inherited: Its settings as the code of the checkpoint's trial first made them; and `own`, as this one's did.
    """
    for group, old, new in zip(groups, inherited, own, strict=False):
        changed = {name: value for name, value in new.items() if value != old.get(name)}
        rate = "initial_lr" if "initial_lr" in new else "lr"
        if rate in changed and old.get(rate):  # A schedule may have moved it since.
            changed["lr"] = group["lr"] * new[rate] / old[rate]
        group.update(changed)
    for scheduler in schedulers if inherited else ():
        if hasattr(scheduler, "base_lrs"):
            scheduler.base_lrs = [group["initial_lr"] for group in scheduler.optimizer.param_groups]
