"""A Lightning callback that reports, checkpoints and resumes a Trainer.

Beside the patches in `integrations.lightning`, it patches methods of two private classes, on one Trainer for one fit:

- `_CheckpointConnector.resume_start`. `fit` reads `ckpt_path` before it calls any callback, and only a callback's
  `setup` knows the rank, and whether the fit is a Tuner's.
- `_TrainingEpochLoop.on_run_start`, to shuffle a resumed epoch as before and skip the batches that are done.
  `on_train_epoch_start` is not called for an epoch that resumes in the middle, and is not given the data's iterator.

It also reads the loops' private progress.
Tested with Lightning 2.5 and 2.6. Older ones resume within an epoch differently.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jupysweep.errors import importing, require_version
from jupysweep.spec.values import Json, whole
from jupysweep.trial.process import fits
from jupysweep.trial.process.checkpoints import PICKLED
from jupysweep.trial.process.generators import random_states, set_random_states

# Lightning goes by two names, and a Trainer takes only the callbacks of its own.
with importing(__name__, "lightning"):
    if TYPE_CHECKING or "lightning" in sys.modules:
        from lightning.pytorch.callbacks import Callback, Checkpoint
    elif "pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning"):
        from pytorch_lightning.callbacks import Callback, Checkpoint
    else:
        from lightning.pytorch.callbacks import Callback, Checkpoint
    import torch

require_version(__name__, sys.modules[Callback.__module__.partition(".")[0]].__version__, "2.5")


class Report(fits.Reporting, Callback):
    """After each validation, or each epoch where there is none, report what the module has logged.

    Outside a sweep it does nothing. The step is the number of epochs done, or of reports if they come within epochs.

    Args:
        every: Report after this many optimizer steps too.
    """

    def __init__(
        self, metrics: Sequence[str] | str | None = None, *, checkpoint: bool = True, every: int | None = None
    ) -> None:
        super().__init__(metrics, checkpoint=checkpoint)
        self._every = None if every is None else whole(every, "every", 1)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # A Tuner runs a fit of its own, with a callback that ends it early.
        is_tuning = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
        if stage != "fit" or is_tuning or not (fit := self.begin(pl_module)):
            return
        others = (each for each in trainer.callbacks if not isinstance(each, _Reporter))
        trainer.callbacks[:] = [*others, _Reporter(fit, self._every)]
        if fit.saved and fit.saved.name != PICKLED:
            # fit() has read its ckpt_path by now, and Lightning gives a callback no public way to change it.
            connector = trainer._checkpoint_connector
            start = connector.resume_start

            def resume_start(_: Any, **options: Any) -> None:
                del connector.resume_start
                if "weights_only" in options:  # This sweep wrote the file, so it may hold any object.
                    options["weights_only"] = False
                start(fit.saved, **options)

            connector.resume_start = resume_start


class _Reporter(Checkpoint):
    """Lightning calls a Checkpoint after the module's own hooks, when all of the epoch's metrics are logged."""

    def __init__(self, fit: fits.Fit, every: int | None) -> None:
        self._fit, self._every = fit, every
        self._validated = False
        self._state: Json = {}  # As of the last report.
        self._restored: Json = {}
        self._epoch_random = ""

    def state_dict(self) -> Json:
        return self._state

    def load_state_dict(self, state_dict: Json) -> None:
        self._restored = state_dict if self._fit.saved else {}  # Else it is a checkpoint of the user's.
        self._state = self._restored | {"configured": self._state.get("configured")}

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._state = self._state | {"configured": fits.optimizer_settings(_groups(trainer))}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        inherited = self._restored.get("configured", [])
        fits.apply_changes(_groups(trainer), inherited, self._state["configured"], schedulers)
        trainer.should_stop = trainer.should_stop or self._restored.get("stopped", False)
        loop = trainer.fit_loop.epoch_loop
        start = loop.on_run_start
        loop.on_run_start = lambda fetcher: self._start_epoch(trainer, start, fetcher)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        del trainer.fit_loop.epoch_loop.on_run_start

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        """A fit that was resumed after its last epoch has logged nothing."""
        for name, value in self._state.get("logged", {}).items():
            trainer.callback_metrics.setdefault(name, value)

    def _start_epoch(self, trainer: Any, start: Any, fetcher: Any) -> None:
        """Left alone, a resumed epoch is shuffled anew, and starts again from its first batch."""
        restored, self._restored = self._restored, {}
        if len(restored.get("random", ())) != trainer.world_size:
            self._epoch_random = random_states()
            start(fetcher)
            return
        at_start, now = restored["random"][trainer.global_rank]
        count = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        self._epoch_random = at_start if count else now
        set_random_states(self._epoch_random)
        start(fetcher)
        set_random_states(self._epoch_random)
        if not (restored["ended"] and count) and not fetcher.combined_loader._state_dicts():
            if trainer.current_epoch:  # The first epoch's is made before any restoring.
                iter(fetcher)
            else:
                fetcher.fetched -= count  # Lightning has counted them as fetched.
            for _ in range(count):
                next(fetcher)
        if count:
            set_random_states(now)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        loop = trainer.fit_loop.epoch_loop
        if self._every and trainer.global_step % self._every == 0 and not loop._should_accumulate():
            validates = loop._should_check_val_fx(trainer.fit_loop._data_fetcher)
            if not (validates or trainer.is_last_batch):
                self._report(trainer, ended=False)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._validated = not trainer.sanity_checking
        if self._validated and not (self._counts_epochs(trainer) or trainer.is_last_batch):
            self._validated = False
            self._report(trainer, ended=False)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        validated, self._validated = self._validated, False
        if validated or not trainer.enable_validation:
            self._report(trainer, ended=True)

    def _counts_epochs(self, trainer: Any) -> bool:
        return not self._every and repr(trainer.val_check_interval) == "1.0"

    def _report(self, trainer: Any, ended: bool) -> None:
        loop = trainer.fit_loop.epoch_loop
        if self._state.get("batches") == (batches := loop.batch_progress.total.processed):
            return
        logged = {
            name: each.detach().cpu() for name, each in trainer.callback_metrics.items() if each.numel() == 1
        }
        row = {name: value.item() for name, value in logged.items()}
        step = trainer.current_epoch + 1 if self._counts_epochs(trainer) else None
        self._state = self._state | {"batches": batches, "logged": logged}
        if not self._fit.saves or (loop._should_accumulate() and not ended):  # No checkpoint holds gradients.
            self._fit.report(row, step)
            return
        states: list[Any] = [(self._epoch_random, random_states())] * trainer.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized() and len(states) > 1:
            torch.distributed.all_gather_object(states, states[0])
        before = self._state
        self._state = before | {"random": states, "ended": ended, "stopped": trainer.should_stop}
        with self._fit.scratch() as scratch:
            trainer.save_checkpoint(file := scratch / f"trainer{self._fit.suffix}.ckpt")
            # The user's checkpoints come later, when these random states are out of date.
            self._state = {k: v for k, v in before.items() if k != "random"}
            self._fit.report(row, step, file)


def _groups(trainer: Any) -> list[Json]:
    """The optimizers' settings, and then the schedulers'."""
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    return groups + [vars(each.scheduler) for each in trainer.lr_scheduler_configs]
