"""A sweep as TensorBoard's event files: a run for each trial, with its parameters in the HParams view."""

import math
import time
from pathlib import Path
from typing import Any

from jupysweep.record.state.sweep import State
from jupysweep.spec.values import Json, canonical, is_number
from jupysweep.views.summary import Summary
from jupysweep.views.tables import Table


def write_events(state: State, summary: Summary, folder: Path) -> None:
    """Write a run for each trial that has started, and the HParams view's settings."""
    from tensorboard.plugins.hparams import summary_v2 as hparams

    table = Table(state, summary.live)
    rows = {trial: table.row(trial) for trial in state.trials if trial.attempts}
    columns = [*table.params.values(), "state"]
    if summary.earlier:
        columns.append("earlier")
    values = {
        name: _of_one_type({t: row[name] for t, row in rows.items() if name in row}) for name in columns
    }
    for trial in rows:
        own = {name: column[trial] for name, column in values.items() if trial in column}
        history = [(each["step"], _scalars(each)) for each in trial.rows()]
        # HParams shows the last value of a tag, so a trial's results have tags of their own.
        result = max((step for step, _ in history), default=0), _scalars(trial.metrics, "result/")
        _write_run(
            folder / str(trial.number), [(0, hparams.hparams_pb(own, str(trial.number))), *history, result]
        )
    declared = [_declared(name, set(own.values())) for name, own in values.items() if own]
    metrics = [hparams.Metric(f"result/{name}", display_name=name) for name in table.metrics]
    _write_run(folder, [(0, hparams.hparams_config_pb(declared, metrics))])


def _declared(name: str, values: set[Any]) -> Any:
    """An HParam with these values; with more than ten floats, with their range."""
    from tensorboard.plugins.hparams import summary_v2 as hparams

    domain = hparams.Discrete(values)
    if domain.dtype is float and len(domain.values) > 10:
        domain = hparams.RealInterval(domain.values[0], domain.values[-1])
    return hparams.HParam(name, domain)


def _scalars(row: Json, prefix: str = "") -> Any:
    from tensorboard.compat.proto.summary_pb2 import Summary as Scalars

    numbers = ((name, value) for name, value in row.items() if name != "step" and is_number(value))
    return Scalars(value=[Scalars.Value(tag=prefix + name, simple_value=value) for name, value in numbers])


def _write_run(run: Path, summaries: list[tuple[int, Any]]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    run.mkdir(parents=True, exist_ok=True)
    with (run / "events.out.tfevents.jupysweep").open("wb") as file:
        writer, now = RecordWriter(file), time.time()
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for step, each in summaries:
            writer.write(Event(wall_time=now, step=step, summary=each).SerializeToString())


def _of_one_type(column: dict[Any, Any]) -> dict[Any, Any]:
    if all(isinstance(value, bool) for value in column.values()):
        return column
    if all(
        is_number(value) and not isinstance(value, bool) and math.isfinite(value) for value in column.values()
    ):
        return {trial: float(value) for trial, value in column.items()}
    return {trial: value if isinstance(value, str) else canonical(value) for trial, value in column.items()}
