"""What the command line prints of a sweep."""

import os
import shutil
import sys
import time
from pathlib import Path

from rich.console import Console

from jupysweep.cli.output import json_text, wants_json
from jupysweep.errors import SweepError
from jupysweep.record.folder import default_root
from jupysweep.spec.groups import MAX_GROUPS
from jupysweep.spec.values import Json, printable, size_text
from jupysweep.sweep import Sweep
from jupysweep.views.catalog import Catalog, summary_json
from jupysweep.views.summary import Summary, number_text, tie_text
from jupysweep.views.tables import candidate_rows, group_rows
from jupysweep.views.terminal import one_line, plain_grid, trial_grid
from jupysweep.views.trial import log_heading


def print_list() -> None:
    rows = Catalog(default_root()).rows()
    if wants_json():
        print(json_text(rows))
        return
    if not rows:
        print(f"There are no sweeps in {default_root()}.")
        return
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        said = " · ".join(filter(None, [row["progress"], row["best"] and f"best {row['best']}", row["note"]]))
        if row["superseded_by"]:
            said += f" · its code was replaced in {row['superseded_by']}"
        size = size_text(row["size"]) if row["size"] else ""
        print(f"{row['name']:{width}}  {row['status']:8}  {row['date']:16}  {size:>7}  {one_line(said)}")


def print_status(sweep: Sweep, is_short: bool) -> None:
    if wants_json():
        print(json_text(summary_json(sweep.view) if is_short else _status_json(sweep)))
        return
    summary = sweep.view.summary()
    print(one_line(f"{sweep.name}: {summary.line}"))
    if sweep.note:
        print(printable(sweep.note))
    for problem in summary.problems:
        print(f"\n{printable(problem)}")
    for link in sweep.inputs:
        print(one_line(f"It uses trial {link.trial} of {link.sweep}."))
    for link in sweep.used_by:
        print(one_line(f"Trial {link.trial} is an input of {link.sweep}."))
    _print_groups(sweep)
    if is_short:
        return
    for each in sweep.advice:
        print(f"\nAdvice: {printable(each.text)}" + (f" {each.fix}." if each.fix else ""))
    for job in sweep.jobs:
        if job["state"] != "ended":
            print(f"job {job['id']}: {job['state']} {job.get('hosts') or job.get('reason') or ''}")
    _print_trials(sweep, summary)


def _print_groups(sweep: Sweep) -> None:
    with sweep.view.reading() as state:
        if len(state.groups) > 1:
            Console().print("", plain_grid(*group_rows(state, MAX_GROUPS)))


def _status_json(sweep: Sweep) -> Json:
    short, trials = summary_json(sweep.view), sweep.trials
    best = short["best"] and trials[short["best"]["number"]]
    listed = sweep.candidates if sweep.view.definition.repeats else []
    return short | {
        "advice": [{"kind": each.kind, "text": each.text} for each in sweep.advice],
        "best": best and best.to_json(),
        "trials": [trial.to_json() for trial in trials],
        "candidates": [each.to_json() for each in listed],
        "jobs": sweep.jobs,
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
    if wants_json():
        print(json_text(summary_json(sweep.view)))
        return
    objectives, is_one = sweep.view.definition.metrics, len(sweep.groups) == 1
    several = len(objectives) > 1
    if not sweep.view.definition.needs_metric and not sweep.candidates:
        _print_trials(sweep, sweep.view.summary())
    else:
        _print_groups(sweep)
    for trial in (sweep.pareto if several else filter(None, [sweep.best])) if is_one else ():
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
