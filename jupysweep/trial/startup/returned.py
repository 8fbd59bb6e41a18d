"""Hear what the `main` of a Hydra application returns, as Hydra's own sweepers do."""

from __future__ import annotations

from typing import Any

from . import event_files
from .logged import scalars
from .patching import around


def hear_hydra(module: Any) -> None:
    def run(original: Any, *args: Any, **kwargs: Any) -> Any:
        job = original(*args, **kwargs)
        value = job.return_value
        if isinstance(value, dict):
            event_files.note("returned", scalars(value))
        elif type(value) is not int:  # That is likely to be an exit status.
            items = value if isinstance(value, (list, tuple)) else [value]
            numbers = list(scalars(dict(enumerate(items))).values())
            if len(numbers) == len(items):
                event_files.note("returned", numbers)
        return job

    around(module.Hydra, "run", run)
