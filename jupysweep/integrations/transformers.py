"""Transformers: take a script's metrics from what its Trainer logs.

Patches the Trainer's `__init__`, `evaluate` and `log`. All are public. `jupysweep.transformers` lists what `Report`
adds to these. Tested with Transformers 4.49 and 5.27.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..trial.startup.channel import channel
from ..trial.startup.logged import Row, log, summarize
from ..trial.startup.patching import after, around, when_imported


def install_for_script() -> None:
    when_imported("transformers.trainer", lambda module: hear_trainers(module.Trainer, _log_training))


def _log_training(trainer: Any, logs: Row) -> None:
    log("trainer", {**logs, "epoch": trainer.state.epoch}, trainer.state.global_step)


def hear_trainers(
    kind: Any, in_training: Callable[[Any, Row], None], is_heard: Callable[[Any], object] = bool
) -> None:
    """Give `in_training` what the Trainers that `is_heard` log as they train. What they log later is a summary.

    A Trainer is heard before it hands its metrics to W&B or TensorBoard, which get them even if the trial ends there.
    An evaluation on other data, such as a test set, does not take the place of that on the Trainer's own.
    """
    taken: list[set[str]] = [set()]

    def evaluate(original: Any, trainer: Any, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_own = eval_dataset is None or eval_dataset is trainer.eval_dataset or isinstance(eval_dataset, str)
        taken.append(taken[-1] if is_own else {name for row in trainer.state.log_history for name in row})
        try:
            return original(trainer, eval_dataset, *args, **kwargs)
        finally:
            taken.pop()

    def logged(original: Any, trainer: Any, logs: Row, *args: Any, **kwargs: Any) -> None:
        row = {f"other_{name}" if name in taken[-1] else name: value for name, value in logs.items()}
        try:
            if is_heard(trainer):
                if trainer.is_in_train:
                    in_training(trainer, row)
                else:
                    summarize(row)
        finally:
            original(trainer, logs, *args, **kwargs)

    after(kind, "__init__", lambda *args, **kwargs: channel())
    around(kind, "evaluate", evaluate)
    around(kind, "log", logged)
