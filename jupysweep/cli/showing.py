"""What the command line prints of a sweep."""

import json
import math
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from rich.console import Console

from jupysweep.errors import SweepError
from jupysweep.record.folder import default_root, sweeps_in
from jupysweep.spec.values import Json, printable, size_text
from jupysweep.sweep import Sweep
from jupysweep.sweep import open as open_sweep
from jupysweep.views.summary import Summary, number_text, tie_text
from jupysweep.views.tables import candidate_rows
from jupysweep.views.terminal import one_line, plain_grid, trial_grid
from jupysweep.views.trial import log_heading


def json_text(data: Any) -> str:
    """Strict JSON, which has no NaN or infinity: those become null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(data))


def listing() -> list[Json]:
    rows = []
    for path in sweeps_in(default_root()):
        try:
            sweep = open_sweep(path)
            summary = sweep.view.summary()
            row: Json = {
                "status": summary.status,
                "progress": summary.progress,
                "best": summary.best,
                "note": sweep.note,
            }
            with sweep.view.reading(refresh=False) as state:
                row |= {
                    "date": time.strftime("%Y-%m-%d %H:%M", time.localtime(state.created)),
                    "size": sweep.size,
                }
        except Exception as error:  # Whatever has happened to one, the others are listed.
            row = {
                "status": "unreadable",
                "progress": str(error),
                "best": "",
                "note": None,
                "date": "",
                "size": 0,
            }
        rows.append({"name": path.name, "path": str(path), **row})
    return rows


def print_list(as_json: bool) -> None:
    rows = listing()
    if as_json:
        print(json_text(rows))
        return
    if not rows:
        print(f"There are no sweeps in {default_root()}.")
        return
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        said = " · ".join(filter(None, [row["progress"], row["best"] and f"best {row['best']}", row["note"]]))
        size = size_text(row["size"]) if row["size"] else ""
        print(f"{row['name']:{width}}  {row['status']:8}  {row['date']:16}  {size:>7}  {one_line(said)}")


def print_status(sweep: Sweep, as_json: bool) -> None:
    summary = sweep.view.summary()
    if as_json:
        print(json_text(_status_json(sweep, summary)))
        return
    print(one_line(f"{sweep.name}: {summary.line}"))
    if sweep.note:
        print(printable(sweep.note))
    for problem in summary.problems:
        print(f"\n{printable(problem)}")
    for each in sweep.advice:
        print(f"\nAdvice: {printable(each.text)}" + (f" {each.fix}." if each.fix else ""))
    for job in sweep.jobs:
        if job["state"] != "ended":
            print(f"job {job['id']}: {job['state']} {job.get('hosts') or job.get('reason') or ''}")
    _print_trials(sweep, summary)


def _status_json(sweep: Sweep, summary: Summary) -> Json:
    trials, best = sweep.trials, sweep.best
    candidates = sweep.candidates if sweep.view.definition.repeats else []
    return {
        "name": sweep.name,
        "status": summary.status,
        "problems": summary.problems,
        "note": sweep.note,
        "advice": [{"kind": each.kind, "text": each.text} for each in sweep.advice],
        "best": best and best.to_json(),
        "trials": [trial.to_json() for trial in trials],
        "candidates": [each.to_json() for each in candidates],
        "jobs": sweep.jobs,
        "usage": dict(sweep.usage),
    }


def _print_trials(sweep: Sweep, summary: Summary) -> None:
    console = Console()
    with sweep.view.reading() as state:
        running = sweep.view.trials(state.trials[number] for number in state.trials.running)
        silences = {trial.number: trial.silent_s or 0 for trial in running if trial.state == "running"}
        if state.trials:
            if state.trials.repeated and state.results.best:
                console.print("", plain_grid(*candidate_rows(state, 5)))
            console.print("", trial_grid(state, summary, 10, console.width, silences))


def print_log(sweep: Sweep, number: int, follow: bool = False) -> None:
    offsets: dict[Path, int] = {}
    last = None
    while True:
        is_going = follow and sweep.status in ("running", "paused")
        trial = sweep.view.trial(number)
        for path in (files := trial.log_files):
            if not os.access(path, os.R_OK):
                raise SweepError(f"{path} is private to its owner, since the command uses ${{envvar:…}}.")
            with path.open("rb") as log:
                size = log.seek(0, os.SEEK_END)
                if log.seek(min(offsets.get(path, 0), size)) < size or path not in offsets:
                    if len(files) > 1 and path != last:
                        print(log_heading(path), end="")
                    sys.stdout.flush()  # The log goes straight to the buffer.
                    shutil.copyfileobj(log, sys.stdout.buffer)
                    last = path
                offsets[path] = log.tell()
        sys.stdout.flush()
        if not is_going or trial.state not in ("waiting", "running"):
            break
        time.sleep(0.2)
    if trial.error and "Traceback" not in trial.error:  # A traceback is in the log already.
        print(printable(trial.error.partition(" Its output ends:")[0]), file=sys.stderr)


def print_best(sweep: Sweep) -> None:
    objectives = sweep.view.definition.metrics
    several = len(objectives) > 1
    for trial in sweep.pareto if several else filter(None, [sweep.best]):
        labels = sweep.view.definition.space.flatten(trial.params).keys() - objectives
        logged = {
            f"metrics.{name}" if name in labels else name: value for name, value in trial.metrics.items()
        }
        print(
            f"{'Pareto' if several else 'Best'} trial {trial.number}: {_pairs(logged)}\n  {_pairs(trial.params)}"
        )
    with sweep.view.reading() as state:
        if state.results.best and (state.trials.repeated or tie_text(state)):
            heading = "Over its repeats" if state.trials.repeated else "Best"
            print(f"{heading}: {one_line(sweep.view.summary().best)}")
    print(f"Results are in {sweep.path}")


def _pairs(values: Json) -> str:
    return one_line(", ".join(f"{name}={number_text(value)}" for name, value in values.items()))
