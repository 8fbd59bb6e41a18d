"""A Lightning callback that reports, checkpoints and resumes a Trainer."""

import importlib.util
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupysweep.errors import BadInput
from jupysweep.spec.values import Json
from jupysweep.trial.process.api import current, report
from jupysweep.trial.process.checkpoints import PICKLED
from jupysweep.trial.site.channel import channel

# Lightning goes by two names, and a Trainer takes only the callbacks of its own.
if TYPE_CHECKING or "lightning" in sys.modules:
    from lightning.pytorch.callbacks import Callback, Checkpoint
elif "pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning"):
    try:
        from pytorch_lightning.callbacks import Callback, Checkpoint
    except ImportError:
        raise ImportError("jupysweep.lightning needs Lightning: pip install lightning") from None
else:
    from lightning.pytorch.callbacks import Callback, Checkpoint

_VERSION = sys.modules[Callback.__module__.partition(".")[0]].__version__
if tuple(map(int, _VERSION.split(".")[:2])) < (2, 6):
    raise ImportError(
        f"jupysweep.lightning needs Lightning 2.6 or later, not {_VERSION}: pip install -U lightning"
    )

_fits = 0  # In this process, which is one attempt.


class Report(Callback):
    """After each epoch, report what the module has logged. Outside a sweep it does nothing.

    The step is the number of epochs done. An epoch that skips validation is not reported.

    Args:
        metrics: The names to report. By default, every scalar.
        checkpoint: Save the Trainer with each report, and have `fit` go on from there after an interruption.
    """

    def __init__(self, metrics: Sequence[str] | str | None = None, *, checkpoint: bool = True) -> None:
        self._names = [metrics] if isinstance(metrics, str) else metrics
        self._checkpoint = checkpoint

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        global _fits
        # A Tuner runs a fit of its own, with a callback that ends it early.
        is_tuning = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
        line = channel()
        if stage != "fit" or is_tuning or line is None:
            return
        saved = Path(line.context["restore"]) if self._checkpoint and line.context["restore"] else None
        # Each fit of a trial counts its steps on from the last one's, and only the first can be resumed.
        reporter = _Reporter(self._names, self._checkpoint and not _fits, counts_epochs=not _fits)
        trainer.callbacks[:] = [
            *(each for each in trainer.callbacks if not isinstance(each, _Reporter)),
            reporter,
        ]
        _fits += 1
        if saved and saved.name != PICKLED and _fits == 1:
            # fit() has read its ckpt_path by now, and Lightning gives a callback no public way to change it.
            connector = trainer._checkpoint_connector
            start = connector.resume_start

            def resume_start(*args: Any, **kwargs: Any) -> None:
                del connector.resume_start
                start(saved, weights_only=False)  # This sweep wrote it.

            connector.resume_start = resume_start


class _Reporter(Checkpoint):
    """Lightning calls a Checkpoint after the module's own hooks, when all of the epoch's metrics are logged."""

    def __init__(self, names: Sequence[str] | None, checkpoint: bool, counts_epochs: bool) -> None:
        self._names, self._checkpoint, self._counts_epochs = names, checkpoint, counts_epochs
        self._validated = False
        self._configured: list[Json] = []  # The optimizers' settings, as this trial's own code made them.
        self._inherited: list[Json] = []  # The same, of the trial that wrote the checkpoint.
        self._logged: Json = {}

    def state_dict(self) -> Json:
        return {"configured": self._configured, "logged": self._logged}

    def load_state_dict(self, state_dict: Json) -> None:
        self._inherited, self._logged = state_dict["configured"], state_dict.get("logged", {})

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        """A fit that was resumed after its last epoch has logged nothing."""
        for name, value in self._logged.items():
            trainer.callback_metrics.setdefault(name, value)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._configured = [
            {name: value for name, value in group.items() if isinstance(value, int | float | tuple)}
            for group in _groups(trainer)
        ]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Restoring an optimizer restores its settings, which would undo what PBT has changed."""
        for group, old, new in zip(_groups(trainer), self._inherited, self._configured, strict=False):
            changed = {name: value for name, value in new.items() if value != old.get(name)}
            if "lr" in changed and old.get("lr"):  # A schedule may have moved it since.
                changed["lr"] = group["lr"] * new["lr"] / old["lr"]
            group.update(changed)
        for scheduler in (each.scheduler for each in trainer.lr_scheduler_configs if self._inherited):
            if hasattr(scheduler, "base_lrs"):
                scheduler.base_lrs = [group["initial_lr"] for group in scheduler.optimizer.param_groups]

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        validated, self._validated = self._validated, False
        trial = current()
        if trial is None or (trainer.enable_validation and not validated):
            return
        logged = {name: value for name, value in trainer.callback_metrics.items() if value.numel() == 1}
        self._logged = {name: value.detach().cpu() for name, value in logged.items()}
        if missing := [name for name in self._names or () if name not in logged]:
            raise BadInput(f"Report was given {missing[0]!r}, and the module logs only {', '.join(logged)}.")
        row = {name: logged[name].item() for name in self._names or logged if name != "step"}
        file = trial.dir / f".attempt-{trial.attempt}" / "trainer.ckpt" if self._checkpoint else None
        try:
            if file:
                trainer.save_checkpoint(file)
            report(row, step=trainer.current_epoch + 1 if self._counts_epochs else None, checkpoint=file)
        finally:
            if file and trainer.is_global_zero:
                shutil.rmtree(file.parent, ignore_errors=True)


def _groups(trainer: Any) -> list[Json]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
