"""MLflow: take a script's metrics from what it logs.

Patches `log_metric` and `log_metrics`, and `MlflowClient.log_metric` and `log_batch`. All are public.
Tested with MLflow 3.19.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ..trial.startup.channel import channel
from ..trial.startup.logged import Row, log
from ..trial.startup.patching import around, when_imported


def install_for_script() -> None:
    when_imported("mlflow", _hear)


def _hear(mlflow: Any) -> None:
    """MLflow's functions call its client's methods, so only the outermost call on a thread is heard."""
    inside = threading.local()

    def hear(owner: Any, name: str, read: Callable[..., tuple[Row, Any]]) -> None:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            is_outermost = not getattr(inside, "call", False)
            inside.call = True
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
