"""The commands that define, run and look at a sweep."""

from __future__ import annotations

import os
import re
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import jupysweep as js
from jupysweep.cli import options, sources
from jupysweep.cli.output import JSON, json_text, say, wants_json
from jupysweep.errors import BadInput, OpenQuestion, SweepError, require
from jupysweep.spec.formats.text import values_of
from jupysweep.spec.places import DaskCluster, Place, read_place
from jupysweep.spec.values import path_text, plural, printable

if TYPE_CHECKING:
    from jupysweep.sweep import Sweep

NAME = click.Argument(["name"])
_DEFINING: list[click.Parameter] = [
    click.Argument(["source"]),
    click.Argument(["assignments"], nargs=-1, metavar="[PARAM=SPEC]..."),
    options.PROGRAM,
    *options.SWEEP,
    *options.RESOURCES,
    *options.SIZES,
]
TRIAL = click.Argument(["trial"])


_TASKS = {
    "Run a sweep": "run create start demo sample check",
    "Watch it": "list status watch logs ui",
    "Steer it": "pause resume stop retry enqueue update",
    "Get a result": "compare confirm refine ablate rerun debug discard export",
    "After an edit": "versions diff keep discard-results checkout",
    "Use other machines": "agent merge fetch hosts",
    "Free disk space": "clean rm",
}


class _ByTask(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, names in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(f"{k:15}", self.commands[k].get_short_help_str(200)) for k in names.split()]
                )


@click.group(cls=_ByTask, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(js.__version__, prog_name="jupysweep")
def cli() -> None:
    """Hyperparameter sweeps, on this machine, on Slurm or over SSH.

    NAME is a sweep's name or its folder, and TRIAL a number or `best`. Try `jupysweep demo`.
    """


def command(
    *params: click.Parameter, name: str | None = None, is_plain: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """A command. It takes --json unless it `is_plain`: it prints a log, a program's output or JSON already."""
    return cli.command(name, params=list(params) if is_plain else [*params, JSON])


@command(*_DEFINING, *options.PLACE, options.DETACH)
def run(source: str, assignments: tuple[str, ...], **values: Any) -> None:
    """Define a sweep, run it and wait.

    SOURCE is a W&B sweep.yaml, a script, module:function, or a command in quotes. A SPEC is 32,64,128 or
    "loguniform(1e-5,1e-1)"; there are also uniform, integer, choice and constant.

    \b
    jupysweep run sweep.yaml --slurm --gpus 1
    jupysweep run train.py "lr=loguniform(1e-5,1e-1)" width=32,64 --minimize loss --trials 50
    """
    from jupysweep.places.registry import check_place

    place = options.place(values)
    arguments = sources.sweep_arguments(source, assignments, values)
    check_place(read_place(place), arguments.get("resources"), values["detach"])
    run_to_end(js.Sweep(**arguments), place, values["detach"])


@command(*_DEFINING)
def create(source: str, assignments: tuple[str, ...], **values: Any) -> None:
    """Define a sweep without running it, and print its folder."""
    sweep = js.Sweep(**sources.sweep_arguments(source, assignments, values))
    say_of(sweep, str(sweep.path))


@command(
    *_DEFINING,
    click.Option(["--count"], type=click.IntRange(1), help="[default: a whole grid, else 10]"),
    is_plain=True,
)
def sample(source: str, assignments: tuple[str, ...], count: int | None, **values: Any) -> None:
    """Print parameters and commands that a sweep would try, as JSON lines. Runs nothing."""
    from jupysweep.cli.sample import samples

    for line in samples(sources.sweep_arguments(source, assignments, values, must_exist=False), count):
        print(json_text(line))


@command(
    NAME,
    click.Option(["--count"], type=click.IntRange(1), help="Leave after this many trials."),
    *(option for option in options.PLACE if option.name in ("slots", "gpu_ids")),
    click.Option(["--tag"], help="Take only trials that were enqueued with this tag."),
    click.Option(["--shard"], metavar="I/N", help="Take only this share of a grid or a seeded search."),
    click.Option(["--requeue"], is_flag=True, help="Requeue the Slurm job if its time runs out."),
    click.Option(
        ["--fill"], is_flag=True, help="Run more trials than --slots if Slurm gave the job a whole node."
    ),
)
def agent(
    name: str, count: int | None, tag: str | None, shard: str | None, requeue: bool, fill: bool, **values: Any
) -> None:
    """Work on a sweep here, with no master, beside any number of other agents."""
    from jupysweep.driver.machine.starting import AgentScope
    from jupysweep.operations.agent import run_agent
    from jupysweep.operations.create import open_store
    from jupysweep.views.question import open_question

    index, _, shards = (shard or "0/1").partition("/")
    if not (index.isdecimal() and shards.isdecimal() and int(shards) >= max(1, int(index))):
        raise BadInput(f"--shard is I/N, with I from 0 to N-1 or from 1 to N; not {shard!r}.")
    local, store = js.Local(**values), open_store(name)
    scope = AgentScope(agent=True, count=count, tag=tag, shard=(int(index) % int(shards), int(shards)))
    outcome, ran = run_agent(store, scope, local.slots, local.gpu_ids, requeue, fill)  # type: ignore[arg-type]
    if outcome.get("outcome") == "failed":
        raise SweepError(outcome["error"])
    if question := open_question(store.folder, store.refresh()):
        raise OpenQuestion(str(question))
    if wants_json():
        say_of(js.open(store.folder.path), "", ran=ran)
    elif outcome.get("why") != "followed":
        idle = "all that --count allows" if ran == count else "no trial is left for this agent"
        why = outcome.get("why", "the sweep is finished").replace("idle", idle)
        print(f"{store.folder.name}: this agent ran {plural(ran, 'trial')} ({why}).", file=sys.stderr)


@command(NAME, *options.PLACE, options.DETACH)
def start(name: str, **values: Any) -> None:
    """Run a sweep that exists, and wait. With no place given, it runs where it last did."""
    sweep = js.open(name)
    run_to_end(sweep, options.place(values, sweep.last_place()), values["detach"])


def say_of(sweep: Sweep, words: str, **more: Any) -> None:
    """Print these words; or with --json, the sweep's summary and `more`."""
    from jupysweep.views.catalog import summary_json

    say(words, summary_json(sweep.view) | more if wants_json() else None)


def print_standing(sweep: Sweep) -> None:
    hint = "; `jupysweep start` runs it." if sweep.status == "idle" else ""
    say_of(sweep, f"{sweep.name}: {sweep.status}{hint}")


def _steering(verb: str, method: str, words: str) -> None:
    def steer(name: str) -> None:
        sweep = js.open(name)
        getattr(sweep, method)()
        print_standing(sweep)

    cli.command(verb, params=[NAME, JSON], help=words)(steer)


_steering("pause", "pause", "Start no more trials; running ones finish.")
_steering("resume", "resume", "Undo a pause.")
_steering("stop", "stop", "End the running trials and free every job.")
_steering(
    "retry", "retry_failed", "Queue the failed trials again, with your current code. `start` then runs them."
)
_steering(
    "discard-results",
    "discard_results",
    "Discard the results from before an edit, and restart the budget. This also undoes `keep`.",
)


_UPDATED = ("minimize", "maximize", "trials", "patience", "concurrency", "gpu_hours", "cpu_hours")


@command(NAME, *(option for option in options.SWEEP if option.name in _UPDATED))
def update(name: str, **values: Any) -> None:
    """Change a sweep's limits, or rank it by another metric that its trials have reported."""
    if not (given := options.given(values, options.SWEEP)):
        raise BadInput("say what to change, such as --trials 100 or --maximize acc.")
    (sweep := js.open(name)).update(**given)
    say_of(sweep, printable(f"{sweep.name}: {sweep.view.summary().line}"))


@command(
    NAME,
    TRIAL,
    click.Option(["--reason"], default="by hand", help="Why it counts for nothing."),
    click.Option(["--undo"], is_flag=True, help="Count it again."),
)
def discard(name: str, trial: str, reason: str, undo: bool) -> None:
    """Keep a trial on record, and count it for nothing."""
    number = trial_number(sweep := js.open(name), trial)
    sweep.discard_trial(number, None if undo else reason)
    say_of(sweep, f"{sweep.name}: trial {number} {'counts again' if undo else 'is discarded'}.", trial=number)


@command(name="list")
def list_() -> None:
    """List the sweeps in $JUPYSWEEP_HOME or ./sweeps."""
    from jupysweep.cli.showing import print_list

    print_list()


@command(
    NAME, click.Option(["--summary"], is_flag=True, help="Leave out the trials, the jobs and the advice.")
)
def status(name: str, summary: bool) -> None:
    """Show how a sweep stands: progress, problems, jobs and its best trials."""
    from jupysweep.cli.showing import print_status

    print_status(js.open(name), summary)


@command(
    NAME,
    TRIAL,
    click.Option(["--follow", "-f"], is_flag=True, help="Keep printing until the trial ends."),
    click.Option(["--stack"], is_flag=True, help="Print where a running trial's threads are instead."),
    is_plain=True,
)
def logs(name: str, trial: str, follow: bool, stack: bool) -> None:
    """Print a trial's output."""
    from jupysweep.cli.showing import print_log

    number = trial_number(sweep := js.open(name), trial)
    if stack:
        print(sweep.stack(number))
    else:
        print_log(sweep, number, follow)


@command(NAME, click.Argument(["folders"], nargs=-1, required=True))
def merge(name: str, folders: tuple[str, ...]) -> None:
    """Add the finished trials of other folders, such as shards, to a sweep. Doing it again adds nothing."""
    from jupysweep.driver.recovery import recover_dead_drivers
    from jupysweep.operations.create import open_store
    from jupysweep.operations.merge import merge_into
    from jupysweep.views.view import SweepView

    store = open_store(name)
    recover_dead_drivers(store)
    added = merge_into(store, [open_store(folder) for folder in folders])
    words = f"{store.folder.name}: added {plural(added, 'trial')}; {SweepView(store).summary().progress}."
    say_of(js.open(store.folder.path), words, added=added)


@command(
    NAME,
    click.Option(["--csv"], type=Path, help="Write a row for each trial. - is standard output."),
    click.Option(["--html"], type=Path, help="Write one page with the plots and the table."),
    click.Option(["--tensorboard"], type=Path, help="Write a folder of events, with the HParams view."),
    click.Option(
        ["--optuna"], metavar="URL", help="Copy it to an Optuna storage, such as sqlite:///sweep.db."
    ),
    is_plain=True,
)
def export(name: str, **targets: Any) -> None:
    """Write a sweep's results in another form."""
    from jupysweep.views import exports

    if not any(targets.values()):
        raise BadInput("say what to write: --csv FILE, --html FILE, --tensorboard DIR or --optuna URL.")
    for flag, where in targets.items():
        path_text(where or "", f"--{flag}")
    sweep = js.open(name)
    with sweep.view.reading() as state:
        exports.export(state, sweep.name, sweep.view.summary(), **targets)


@command(NAME)
def watch(name: str) -> None:
    """Follow a sweep until it ends. Ctrl-C leaves it running."""
    from jupysweep.cli.showing import print_best

    print_best(js.open(name).follow(lines=True))


@command(
    NAME,
    click.Argument(["assignments"], nargs=-1, required=True, metavar="PARAM=VALUE..."),
    click.Option(["--tag", "tags"], multiple=True, help="A tag, by which an agent can choose it."),
)
def enqueue(name: str, assignments: tuple[str, ...], tags: tuple[str, ...]) -> None:
    """Try these parameters next. The sampler fills in the rest."""
    sweep = js.open(name)
    number = sweep.enqueue(values_of(assignments), tags)
    hint = "" if sweep.status == "running" else "; `jupysweep start` runs it"
    say_of(sweep, f"{sweep.name}: trial {number} waits{hint}.", trial=number)


@command(
    *options.RESOURCES,
    *options.PLACE,
    click.Option(["--script"], is_flag=True, help="Print the job script, and submit nothing."),
)
def check(script: bool, **values: Any) -> None:
    """Run one tiny trial in a place, and say what is wrong and what to change."""
    from jupysweep.cli.check import try_place

    try_place(read_place(options.place(values)), options.resources(values), script)


@command(
    click.Argument(["action"], type=click.Choice(["sync", "exec", "kill", "fetch", "stats"])),
    click.Argument(["words"], nargs=-1, metavar="[NAME | -- COMMAND]"),
    *(each for each in options.PLACE if each.name in ("ssh", "python", "include", "workdir", "env")),
    is_plain=True,
)
def hosts(action: str, words: tuple[str, ...], **values: Any) -> None:
    """On each SSH host at once: sync the project, exec a command there, or show stats; kill a sweep's processes,
    or fetch what its trials left.

    The hosts and their options are the sweep's; with no NAME, those of the last sweep that ran on them.
    """
    from jupysweep.cli.hosts import on_hosts

    on_hosts(action, list(words), options.given(values, options.PLACE))


@command(*(option for option in options.SWEEP if option.name in ("trials", "root")), *options.PLACE)
def demo(**values: Any) -> None:
    """Tune a small neural network on scikit-learn's digits, with the automatic search."""
    from jupysweep.cli.demo import digits_sweep

    run_to_end(digits_sweep(**options.given(values, options.SWEEP)), options.place(values), detach=False)


@command(
    click.Option(["--port"], type=click.IntRange(1, 65535), help="[default: 8866, or the next that is free]"),
    click.Option(["--dark"], is_flag=True, help="Use the dark theme."),
    next(option for option in options.SWEEP if option.name == "root"),
    is_plain=True,
)
def ui(port: int | None, dark: bool, root: str | None) -> None:
    """Open all sweeps in a browser, with no notebook. It listens on this machine only, and needs its token."""
    require("jupysweep ui", "voila", "ipykernel")
    from jupysweep.cli.ui import serve
    from jupysweep.record.folder import default_root

    serve(default_root(root), port, dark)


def trial_number(sweep: Sweep, text: str) -> int:
    if text == "best":
        if len(sweep.groups) > 1:
            raise BadInput(
                f"each group of {sweep.name} has its own best. `jupysweep status` lists their numbers."
            )
        if best := sweep.best:
            return best.number
        raise BadInput(f"{sweep.name} has no result yet.")
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise BadInput(f"TRIAL is a number or `best`, not {text!r}.")
    return int(text)


def run_to_end(sweep: Sweep, place: Place | None, detach: bool) -> None:
    from jupysweep.cli.showing import print_best

    handle = shlex.quote(os.path.relpath(sweep.path))
    joins = sweep.status in ("running", "paused") and bool(sweep.view.summary().live)
    sweep.start(place, detach=detach)
    joins = joins or sweep.view.folder.mirror is not None
    definition = sweep.view.definition
    if not (sweep.view.summary().total or definition.is_limited):
        print(f"{sweep.name} has no --trials or --timeout, so it runs until it is stopped.", file=sys.stderr)
    if detach or (sweep.started_on and not sweep.started_on.waits):
        say_of(sweep, f"{sweep.name} is {sweep.status}. Follow it with: jupysweep status {handle}")
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sweep.follow(lines=True)
    except KeyboardInterrupt:
        if joins:
            print(f"It keeps running. To stop it: jupysweep stop {handle}", file=sys.stderr)
        else:
            print("Stopping…", file=sys.stderr)
            sweep.stop()
            scheduler = f" --scheduler {shlex.quote(place.given)}" if isinstance(place, DaskCluster) else ""
            print(
                f"Stopped; nothing is lost. To resume: jupysweep start {handle}{scheduler}", file=sys.stderr
            )
        sys.exit(130)
    print_best(sweep)
