"""Take a script's metrics from what it logs to TensorBoard, to MLflow, or through a framework's Trainer."""

from __future__ import annotations

import contextlib
import numbers
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .channel import TrialEnded, channel
from .patching import after, around, when_imported

if TYPE_CHECKING:
    from jupysweep.trial.protocol import Source

Row = Mapping[str, Any]


def install() -> None:
    writers = _Writers()
    for name in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        when_imported(name, writers.hear)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(f"{package}.trainer.connectors.logger_connector.logger_connector", _hear_lightning)
    when_imported("mlflow", _hear_mlflow)
    when_imported("transformers.trainer", lambda module: hear_transformers(module.Trainer, _log_training))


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
    """`step` is the library's own count."""
    line, row = channel(), scalars(data)
    at = scalars({"step": row.pop("step", step)})
    if line is not None and row:
        line.log({"op": "metrics", "row": row, "step": None, "at": at, "logged": source})


def summarize(data: Row) -> None:
    """For results that come outside training, and so are no step."""
    line = channel()
    if line is not None and line.rank == 0:
        line.tell({"op": "summary", "row": scalars(data)})


class _Writers:
    """TensorBoard tells series with the same tag apart by their folders, such as train/ and val/."""

    def __init__(self) -> None:
        self._folders: dict[str, list[str]] = {}  # By tag, in the order of their first use.

    def hear(self, module: Any) -> None:
        after(module.SummaryWriter, "__init__", lambda *args, **kwargs: channel())
        after(module.SummaryWriter, "add_scalar", self._one)
        after(module.SummaryWriter, "add_scalars", self._many)

    def _one(
        self, writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        log("tensorboard", {self._name(writer, str(tag)): scalar_value}, global_step)

    def _many(
        self, writer: Any, main_tag: str, tag_scalar_dict: Row, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        row = {self._name(writer, f"{main_tag}/{tag}"): value for tag, value in tag_scalar_dict.items()}
        log("tensorboard", row, global_step)

    def _name(self, writer: Any, tag: str) -> str:
        line, folder = channel(), os.path.normpath(getattr(writer, "logdir", None) or writer.log_dir)
        objectives, folders = line.context["metrics"] if line else [], self._folders.setdefault(tag, [])
        folders += [folder] * (folder not in folders)
        own = f"{os.path.basename(folder)}/{tag}"
        if line and tag in objectives and folder != folders[-1] and not folders[-1].startswith(f"{folder}/"):
            error = (
                f"The script logs {tag!r} to TensorBoard in two folders by turns. Name {own!r} or "
                f"{f'{os.path.basename(folders[-1])}/{tag}'!r} to minimize or maximize."
            )
            line.tell(
                {
                    "op": "result",
                    "outcome": {"state": "failed", "error": error, "cause": "no metric", "mistake": True},
                }
            )
            raise TrialEnded
        return own if own in objectives or (folder != folders[0] and tag not in objectives) else tag


def _hear_mlflow(mlflow: Any) -> None:
    """Its functions call its client's methods, so only the outermost call on a thread is heard."""
    inside = threading.local()

    def hear(owner: Any, name: str, read: Callable[..., tuple[Row, Any]]) -> None:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            is_outermost, inside.call = not getattr(inside, "call", False), True
            try:
                result = original(*args, **kwargs)
            finally:
                inside.call = not is_outermost
            if is_outermost:
                log("mlflow", *read(*args, **kwargs))
            return result

        around(owner, name, call)

    def batch(client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> tuple[Row, Any]:
        return {each.key: each.value for each in metrics}, max((each.step for each in metrics), default=None)

    hear(mlflow, "log_metric", lambda key, value, step=None, *_, **__: ({key: value}, step))
    hear(mlflow, "log_metrics", lambda metrics, step=None, *_, **__: (metrics, step))
    hear(
        mlflow.MlflowClient,
        "log_metric",
        lambda client, run_id, key, value, timestamp=None, step=None, *_, **__: ({key: value}, step),
    )
    hear(mlflow.MlflowClient, "log_batch", batch)
    channel()


# A Trainer is heard before it hands its metrics to W&B or TensorBoard, which get them even if the trial ends there.


def _hear_lightning(module: Any) -> None:
    def log_metrics(original: Any, connector: Any, metrics: Row, step: Any = None) -> None:
        trainer, line = connector.trainer, channel()
        has_report = any(type(each).__module__ == "jupysweep.lightning" for each in trainer.callbacks)
        with contextlib.ExitStack() as then:
            if line and has_report and trainer.state.fn == "fit":  # That gives the same, with its checkpoint.
                line.hears_logs = False
                then.callback(setattr, line, "hears_logs", True)
            then.callback(original, connector, metrics, step)
            if trainer.state.fn != "fit":
                if metrics:
                    summarize(metrics)
            elif metrics:
                log("trainer", metrics, trainer.global_step)

    after(module._LoggerConnector, "__init__", lambda *args, **kwargs: channel())
    around(module._LoggerConnector, "log_metrics", log_metrics)


def _log_training(trainer: Any, logs: Row) -> None:
    log("trainer", {**logs, "epoch": trainer.state.epoch}, trainer.state.global_step)


def hear_transformers(
    kind: Any, in_training: Callable[[Any, Row], None], is_heard: Callable[[Any], object] = bool
) -> None:
    """An evaluation on other data, such as a test set, does not take the place of that on the Trainer's own."""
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
