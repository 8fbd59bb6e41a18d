"""Hydra and Lightning name a run's folder by the time, the Slurm job or a count, which trials would share."""

from __future__ import annotations

import itertools
import os
import sys
from typing import Any

from .patching import around

DIR_VARIABLE, RUN_VARIABLE = "JUPYSWEEP_TRIAL_DIR", "JUPYSWEEP_RUN_ID"
RESUMED_VARIABLE = "JUPYSWEEP_RESUMED"  # Empty in a first attempt.

_loggers = itertools.count(1)


def for_hydra(module: Any) -> None:
    def compose(original: Any, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if "hydra" in config and DIR_VARIABLE in os.environ:
            own = os.environ[DIR_VARIABLE]
            written = sys.modules["omegaconf"].OmegaConf.to_container(config.hydra.run)["dir"]
            # "." is no folder for a run: it only keeps Hydra from changing directory.
            if (
                os.path.normpath(written) != "."
                and own not in written
                and os.environ[RUN_VARIABLE] not in written
            ):
                config.hydra.run.dir = os.path.join(own, "hydra").replace("${", "\\${")
        return config

    around(module.Hydra, "compose_config", compose)


def for_lightning(lightning: Any) -> None:
    def configure_logger(original: Any, connector: Any, logger: Any) -> None:
        original(connector, logger)
        for each in connector.trainer.loggers if logger is True else ():
            each._version = None  # In a Slurm job it is the job's id.

    def load_state_dict(original: Any, callback: Any, state: Any) -> None:
        """A resumed trial would forget its best model if its folder has another name, as on another host."""
        before, now = state.get("dirpath"), callback.dirpath

        def renamed(value: Any) -> Any:
            if isinstance(value, dict):
                return {renamed(key): renamed(item) for key, item in value.items()}
            is_inside = isinstance(value, str) and f"{value}/".startswith(f"{before}/")
            return now + value[len(before) :] if is_inside else value

        best = renamed(state).get("best_model_path") if before and now else None
        if best and os.path.exists(best) and os.environ.get(RESUMED_VARIABLE):
            state = renamed(state)
        original(callback, state)
        # Else it saves the last model through that, over the best.
        if os.path.islink(callback.last_model_path):
            callback._last_checkpoint_saved = os.path.realpath(callback.last_model_path)

    around(lightning.callbacks.ModelCheckpoint, "load_state_dict", load_state_dict)
    around(sys.modules[lightning.Trainer.__module__]._LoggerConnector, "configure_logger", configure_logger)


def for_loggers(loggers: Any) -> None:
    def version(original: Any, logger: Any) -> Any:
        if RUN_VARIABLE not in os.environ:
            return original(logger)
        count = next(_loggers)
        return os.environ[RUN_VARIABLE] + (f"-{count}" if count > 1 else "")

    def keep_earlier(original: Any, writer: Any) -> None:
        """A resumed trial has the same folder, in which Lightning would delete what it logged before."""
        file = writer.metrics_file_path
        names = (f"{file[:-4]}-{count}.csv" for count in itertools.count(1))
        if os.path.isfile(file):
            os.rename(file, next(name for name in names if not os.path.exists(name)))

    for logger in (loggers.CSVLogger, loggers.TensorBoardLogger):
        if "_get_next_version" in vars(logger):
            around(logger, "_get_next_version", version)
    writer = getattr(loggers.csv_logs, "_ExperimentWriter", None)
    if hasattr(writer, "_check_log_dir_exists"):
        around(writer, "_check_log_dir_exists", keep_earlier)
