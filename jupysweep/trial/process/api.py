"""What an objective calls: report, restore and current."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupysweep.spec.values import Json, whole
from jupysweep.trial.process import checkpoints, generators, media
from jupysweep.trial.process.metrics import read_metrics
from jupysweep.trial.startup import event_files
from jupysweep.trial.startup.channel import Channel, channel

if TYPE_CHECKING:
    from jupysweep.trial.protocol import Context, Metrics

# The processes that have restored a checkpoint, or have made one first.
_continuations: dict[Channel, generators.Continuation | None] = {}


@dataclass(frozen=True)
class Current:
    """The trial that this process belongs to. `attempt` counts from 0; `dir` is for the user's own files."""

    number: int
    attempt: int
    run_id: str
    dir: Path
    rank: int
    world_size: int
    _context: Context = field(repr=False)

    @property
    def params(self) -> Json:
        if not self._context["params_read"]:
            self._context["params_read"] = True
            event_files.note("read", "*")
        return self._context["params"]


def current() -> Current | None:
    """The trial that this process belongs to, or None outside one."""
    line = channel()
    if line is None:
        return None
    context = line.context
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    number, attempt, run_id = context["trial"], context["attempt"], context["run_id"]
    return Current(number, attempt, run_id, Path(context["dir"]), line.rank, world_size, context)


def report(
    metrics: Mapping[str, Any] | float | None = None,
    /,
    *,
    step: int | None = None,
    checkpoint: Any = None,
    **more: Any,
) -> None:
    """Record metrics, and save a checkpoint together with them. Outside a sweep, this does nothing.

    It raises a `BaseException` when the trial must end, such as when it is pruned. Do not catch that.

    Args:
        metrics: Metrics as a dict. NumPy and torch scalars work. A matplotlib Figure, a PIL image, a DataFrame, a
            `js.Image` or a `js.File` is saved in the trial's folder, and is not a metric.
        step: The step, such as the epoch. By default reports count 1, 2, 3…
        checkpoint: What `restore` returns after an interruption: any picklable object, or the `Path` of a file or
            folder to copy.
        **more: Metrics by name, as in `report(loss=0.3)`.
    """
    if line := channel():
        given: Mapping[str, Any] = {}
        if isinstance(metrics, Mapping):
            given = metrics
        elif metrics is not None:
            given = {line.context["returned"][0]: metrics}
        states = None
        if checkpoint is not None:
            if continuation := _continuations.setdefault(line, None):
                continuation.finish()
            states = generators.snapshot()
        send(line, {**given, **more}, step, checkpoint, {}, states)


def send(
    line: Channel,
    given: Mapping[str, Any],
    step: int | None,
    checkpoint: Any,
    more: Any,
    states: bytes | None = None,
) -> None:
    """Send a report to the runner.

    `more` has further fields of the message. `states` has the random generators, unless the checkpoint does.
    """
    objectives = line.context["metrics"]
    given, items = media.split(given)
    row = read_metrics(given, objectives)
    step = row.pop("step", None) if step is None else step
    message: Metrics = {
        "op": "metrics",
        "row": row,
        "step": None if step is None else whole(step, "step", 0, 2**62),
    }
    if items and not row and checkpoint is None:  # That is no step of training.
        send_media(line, items, message["step"])
        return
    if items and line.rank == 0:
        message["media"] = media.drafts(items, line.context["dir"])
    if objectives[0] in row:
        line.context["reported"] = row
    if checkpoint is not None:
        where = line.context["checkpoints"], line.context["attempt"]
        message["draft"] = checkpoints.draft(checkpoint, *where, states) if line.rank == 0 else ""
        if isinstance(checkpoint, Path) and checkpoint.is_dir():
            message["source"] = os.path.abspath(checkpoint)
    verdict = line.report(message | more)
    if verdict.get("checkpoint"):
        line.context["restore"] = verdict["checkpoint"]


def send_media(line: Channel, items: Mapping[str, Any], step: int | None) -> None:
    if items and line.rank == 0:
        line.tell({"op": "media", "media": media.drafts(items, line.context["dir"]), "step": step})


def restore() -> Any:
    """The trial's last checkpoint, or None if it has none: the object, or the `Path` of a copy to use freely.

    The global random generators continue from the checkpoint once the trial is back in its training loop.
    """
    line = channel()
    if line is None or not line.context["restore"]:
        return None
    item = Path(line.context["restore"])
    if item.name == checkpoints.PICKLED:
        restored = checkpoints.load(item)
    else:
        restored = checkpoints.working_copy(item, line.context["checkpoints"], line.context["attempt"])
    if line not in _continuations and (states := item.with_name(checkpoints.STATES)).exists():
        _continuations[line] = generators.Continuation(states.read_bytes())
    return restored
