"""A callback that reports, checkpoints and resumes a Transformers Trainer.

A callback is not given its Trainer, so most of the work is done around the Trainer's own methods. Beside those in
`integrations.transformers`, it patches these public names: `Trainer.train`, `Trainer.set_initial_training_values`, and
Accelerate's `AcceleratedOptimizer.load_state_dict`. It patches two private names, on one Trainer while that trains:

- `_maybe_log_save_evaluate`. No callback event comes once a step's evaluation, best metric and checkpoint are all
  done, and a checkpoint from any earlier would resume with another best model.
- `_get_output_dir`, to keep the trials' checkpoints apart. Changing `args.output_dir` would also change what the user's
  callbacks see, what is pushed to the Hub, and where `resume_from_checkpoint=True` looks.

It calls the private `_save_checkpoint`. Tested with Transformers 4.49 and 5.27.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from jupysweep.errors import BadInput, importing, require_version
from jupysweep.integrations.transformers import hear_trainers
from jupysweep.spec.values import Json
from jupysweep.trial.process.fits import Fit, Reporting, apply_changes, optimizer_settings
from jupysweep.trial.startup.logged import Row, scalars, summarize
from jupysweep.trial.startup.patching import around

with importing(__name__, "transformers"):
    from transformers import Trainer, TrainerCallback, __version__

require_version(__name__, __version__, "4.49")

_STATE = "jupysweep.json"


class Report(Reporting, TrainerCallback):  # type: ignore[misc]
    """After each evaluation, report it with the latest logs. Outside a sweep it does nothing.

    A Trainer that does not evaluate as it trains reports each log. The step counts the reports.
    """

    _training: "_Training | None" = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._training and self._training.saved:
            self._training.apply_own_settings()


class _Training:
    def __init__(self, trainer: Any, fit: Fit) -> None:
        self._trainer, self._fit = trainer, fit
        self._folder = Path(fit.context["dir"], f"trainer{fit.suffix}")  # Trials would share `output_dir`.
        self.saved = fit.saved if fit.saved and (fit.saved / _STATE).is_file() else None
        self._before = json.loads((self.saved / _STATE).read_bytes()) if self.saved else {}
        self._settings: list[Json] = []
        self._batch = (
            trainer.args.train_batch_size * trainer.args.gradient_accumulation_steps * trainer.args.world_size
        )
        self.logs: Json = {}

    def train(self, original: Any, resume_from_checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        if self._before.get("batch", self._batch) != self._batch:
            raise BadInput(
                f"the checkpoint has a batch size of {self._before['batch']}, and this Trainer {self._batch}. It "
                "counts in batches, and would resume from the wrong place. Keep the batch size fixed under PBT."
            )
        with contextlib.ExitStack() as stack:

            def instead(name: str, method: Any) -> None:
                own = getattr(trainer, name)
                stack.enter_context(mock.patch.object(trainer, name, lambda *a, **k: method(own, *a, **k)))

            instead("_get_output_dir", lambda *_, **__: str(self._folder))
            instead("_maybe_log_save_evaluate", self._after_step)
            if self.saved:
                stack.enter_context(self._noting_own_settings())
                resumed = {"restore_callback_states_from_checkpoint": True, "eval_on_start": False}
                stack.enter_context(mock.patch.multiple(trainer.args, **resumed))  # type: ignore[call-overload]
            if self._before.get("stopped") and self._before["params"] == self._fit.context["params"]:
                # It had stopped early, so it gets no more epochs.
                instead("set_initial_training_values", lambda own, *a, **k: (0, *own(*a, **k)[1:]))
            result = original(
                trainer, str(self.saved) if self.saved else resume_from_checkpoint, *args, **kwargs
            )
            self._report_best()
        summarize(self.logs)
        return result

    def _noting_own_settings(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the optimizer's settings are noted before the checkpoint's replace them."""
        kind = sys.modules["accelerate.optimizer"].AcceleratedOptimizer
        original = kind.load_state_dict

        def load_state_dict(*args: Any, **kwargs: Any) -> Any:
            self._made()
            return original(*args, **kwargs)

        return mock.patch.object(kind, "load_state_dict", load_state_dict)

    def apply_own_settings(self) -> None:
        """Give the restored optimizer the settings that PBT has changed."""
        trainer = self._trainer
        own = json.loads(json.dumps(self._made()))  # As the checkpoint's are, with lists for tuples.
        apply_changes(trainer.optimizer.param_groups, self._before["settings"], own, [trainer.lr_scheduler])

    def _made(self) -> list[Json]:
        """The optimizer's settings as this trial's code made them. Its schedule goes by `initial_lr`."""
        self._settings = self._settings or [
            each | {"lr": each.get("initial_lr", each["lr"])}
            for each in optimizer_settings(self._trainer.optimizer.param_groups)
        ]
        return self._settings

    def _after_step(self, original: Any, *args: Any, **kwargs: Any) -> None:
        trainer, control = self._trainer, self._trainer.control
        evaluates = trainer.args.eval_strategy != "no"
        is_due = control.should_evaluate if evaluates else control.should_log or control.should_save
        saves = self._fit.saves and (evaluates or control.should_save)
        self._made()
        original(*args, **kwargs)
        if not is_due:
            return
        logs, self.logs = self.logs | {"global_step": trainer.state.global_step}, {}
        if not saves:
            self._fit.report(logs)
            return
        with self._fit.scratch() as scratch:
            self._fit.report(logs, checkpoint=self._save(scratch))

    def _report_best(self) -> None:
        """A Trainer that has loaded its best model ends with that, so that is the trial's last step too."""
        trainer, state = self._trainer, self._trainer.state
        has_loaded_best = trainer.args.load_best_model_at_end and state.best_model_checkpoint
        if not has_loaded_best or self._before.get("is_best"):
            return
        step = int(state.best_model_checkpoint.rpartition("-")[2])
        if step != state.global_step and self._fit.context["score"] != "best":
            logs = {k: v for row in state.log_history if row["step"] == step for k, v in scalars(row).items()}
            with self._fit.scratch() as scratch:
                saved = self._save(scratch, is_best=True) if self._fit.saves else None
                self._fit.report(logs | {"global_step": step}, checkpoint=saved, is_judged=False)

    def _save(self, scratch: Path, is_best: bool = False) -> Path:
        trainer, name = self._trainer, f"checkpoint-{self._trainer.state.global_step}"
        trainer.accelerator.wait_for_everyone()
        whole = {
            "save_strategy": "no",
            "save_only_model": False,
            "push_to_hub": False,
            "save_total_limit": None,
        }
        with (
            mock.patch.multiple(trainer.args, **whole),  # type: ignore[call-overload]
            mock.patch.object(trainer, "_get_output_dir", lambda trial: os.fspath(scratch)),
        ):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        state = {
            "stopped": is_best or trainer.control.should_training_stop,
            "is_best": is_best,
            "batch": self._batch,
            "settings": self._settings or self._before["settings"],
            "params": self._fit.context["params"],
        }
        trainer.accelerator.wait_for_everyone()
        folder = scratch / f"{name}{self._fit.suffix}"
        if trainer.args.should_save:
            ((scratch / name).rename(folder) / _STATE).write_text(json.dumps(state))
        trainer.accelerator.wait_for_everyone()
        return folder


def _report_of(trainer: Any) -> Report | None:
    return next((each for each in trainer.callback_handler.callbacks if isinstance(each, Report)), None)


def _train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
    report = _report_of(trainer)
    if not (report and (fit := report.begin(trainer.model))):
        return original(trainer, resume_from_checkpoint, *args, **kwargs)
    report._training = _Training(trainer, fit)
    try:
        return report._training.train(original, resume_from_checkpoint, *args, **kwargs)
    finally:
        report._training = None


def _hold(trainer: Any, logs: Row) -> None:
    if (report := _report_of(trainer)) and report._training:
        report._training.logs |= scalars({**logs, "epoch": trainer.state.epoch})


around(Trainer, "train", _train)
hear_trainers(Trainer, _hold, _report_of)
