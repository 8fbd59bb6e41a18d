"""Lightning: check a Trainer's size, give each trial its own log folders, and hear what a script logs.

Patches these public names: `Trainer.__init__`, `ModelCheckpoint.load_state_dict`, `version` of `CSVLogger` and
`TensorBoardLogger`, `CSVLogger.experiment`, and `TorchElasticEnvironment.validate_settings`. Patches one private name:

- `_LoggerConnector.log_metrics`. No callback hook is given the rows that are logged. A logger of ours would be, but it
  would change `trainer.logger`, and the checkpoints' folder, of a script that has `logger=False`.

It sets one private attribute, `ModelCheckpoint._last_checkpoint_saved`, which Lightning does not restore. It reads a
logger's `_version` and `_experiment`. `jupysweep.lightning` lists what `Report` adds to these.
Tested with Lightning 2.6.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import warnings
from typing import Any

from ..trial.startup.channel import channel
from ..trial.startup.logged import Row, log, summarize
from ..trial.startup.patching import after, around, around_property, when_imported
from ..trial.startup.run_folders import RESUMED_VARIABLE, RUN_VARIABLE

# Lightning goes by two names.
_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")

_loggers = itertools.count(1)


def install(ranks: int, nodes: int, is_function: bool) -> None:
    """Hook the Trainers of a trial that has `ranks` processes on each of `nodes`."""
    for package in _TRAINERS:
        when_imported(package, functools.partial(_check_trainers, ranks, nodes, is_function))
        when_imported(package, _hook_checkpoints)
        when_imported(package, _hook_default_logger)
    for package in (*_TRAINERS, *_FABRICS):
        when_imported(f"{package}.loggers", _hook_loggers)


def install_for_script() -> None:
    for package in _TRAINERS:
        when_imported(package, lambda module: after(module.Trainer, "__init__", lambda *_, **__: channel()))
        when_imported(
            f"{package}.trainer.connectors.logger_connector.logger_connector",
            lambda module: around(module._LoggerConnector, "log_metrics", _log_metrics),
        )


def _check_trainers(ranks: int, nodes: int, is_function: bool, lightning: Any) -> None:
    """Left alone, a Trainer of the wrong size hangs, or trains a separate model on each rank."""

    def check(trainer: Any, *args: Any, **kwargs: Any) -> None:
        has = f"Trainer(devices={trainer.num_devices}, num_nodes={trainer.num_nodes})"
        if ranks * nodes == 1:
            reruns_script = "SubprocessScript" in _launcher_name(trainer)
            if trainer.num_nodes == 1 and not (is_function and reruns_script and trainer.num_devices > 1):
                return
        elif (trainer.num_devices, trainer.num_nodes) == (ranks, nodes) or _has_met():
            return  # After the ranks have met, a Trainer of one device is how Lightning advises testing.
        raise RuntimeError(
            f"{has} disagrees with Resources(ranks={ranks}, nodes={nodes}). Use Trainer(devices={ranks}, "
            f"num_nodes={nodes}), or Resources(ranks={trainer.num_devices}, nodes={trainer.num_nodes})."
        )

    after(lightning.Trainer, "__init__", check)
    environment = sys.modules.get(lightning.__name__ + ".plugins.environments")
    if environment is not None and ranks * nodes > 1:
        # The check above says the same as this one, and also what to change.
        environment.TorchElasticEnvironment.validate_settings = lambda *args, **kwargs: None


def _launcher_name(trainer: Any) -> str:
    return type(trainer.strategy.launcher).__name__


def _has_met() -> bool:
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)())


def _hook_checkpoints(lightning: Any) -> None:
    around(lightning.callbacks.ModelCheckpoint, "load_state_dict", _load_state_dict)


def _load_state_dict(original: Any, callback: Any, state: Any) -> None:
    """A resumed trial would forget its best model if its folder has another name, as on another host."""
    before, now = state.get("dirpath"), callback.dirpath
    if before and now and os.environ.get(RESUMED_VARIABLE):
        moved = _renamed(state, before, now)
        if moved.get("best_model_path") and os.path.exists(moved["best_model_path"]):
            state = moved
    original(callback, state)
    # Else it saves the last model through that link, over the best.
    if os.path.islink(callback.last_model_path):
        callback._last_checkpoint_saved = os.path.realpath(callback.last_model_path)


def _renamed(value: Any, before: str, now: str) -> Any:
    """The value, with its paths in the folder `before` moved to the folder `now`."""
    if isinstance(value, dict):
        return {_renamed(key, before, now): _renamed(item, before, now) for key, item in value.items()}
    if isinstance(value, str) and f"{value}/".startswith(f"{before}/"):
        return now + value[len(before) :]
    return value


def _hook_default_logger(lightning: Any) -> None:
    """In a Slurm job, the default logger's version is the job's id, which trials would share."""
    kind = lightning.loggers.TensorBoardLogger

    def renew(trainer: Any, logger: Any = None, *args: Any, **kwargs: Any) -> None:
        if (logger is None or logger is True) and isinstance(trainer.logger, kind):
            trainer.logger = kind(save_dir=trainer.logger.save_dir)

    after(lightning.Trainer, "__init__", renew)


def _hook_loggers(loggers: Any) -> None:
    for kind in (loggers.CSVLogger, loggers.TensorBoardLogger):
        if "version" in vars(kind):  # Else it inherits Fabric's.
            around_property(kind, "version", _version)
    rank_zero_only = loggers.csv_logs.rank_zero_only
    around_property(loggers.CSVLogger, "experiment", functools.partial(_experiment, rank_zero_only))


def _version(original: Any, logger: Any) -> Any:
    """A logger's version is the trial's run id, unless the user gave one. Lightning's own count would collide."""
    held = vars(logger)
    if held.get("_version", "") is not None:
        return original(logger)
    if "sweep_version" not in held:
        if RUN_VARIABLE not in os.environ:
            return original(logger)
        run_id, count = os.environ[RUN_VARIABLE], next(_loggers)
        held["sweep_version"] = f"{run_id}-{count}" if count > 1 else run_id
    return held["sweep_version"]


def _experiment(rank_zero_only: Any, original: Any, logger: Any) -> Any:
    """A resumed trial has the same folder, in which a new CSV writer would delete what the trial logged before."""
    is_open = vars(logger).get("_experiment", "") is not None
    if is_open or getattr(rank_zero_only, "rank", 0) != 0:
        return original(logger)
    stem = os.path.join(logger.log_dir, "metrics")
    if os.path.isfile(f"{stem}.csv"):
        names = (f"{stem}-{count}.csv" for count in itertools.count(1))
        os.rename(f"{stem}.csv", next(name for name in names if not os.path.exists(name)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory")  # It says that files will be deleted.
        return original(logger)


def _log_metrics(original: Any, connector: Any, metrics: Row, step: Any = None) -> None:
    """Hear a Trainer before it hands its metrics to W&B or TensorBoard, which get them even if the trial ends."""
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
