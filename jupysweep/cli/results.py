"""The commands that take a sweep from its best trial to a result, and that tidy up after it."""

from __future__ import annotations

import pdb
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import click

import jupysweep as js
from jupysweep.cli import options
from jupysweep.cli.commands import NAME, TRIAL, command, run_to_end, say_of, trial_number
from jupysweep.cli.output import say
from jupysweep.errors import BadInput, SweepError
from jupysweep.spec.formats.text import read_assignments, values_of
from jupysweep.spec.values import size_text

_CHANGES = click.Argument(["assignments"], nargs=-1, metavar="[PARAM=VALUE]...")
_BY = click.Option(["--by"], metavar="PARAM", help="Take the best for each value of this parameter.")
_NEW_NAME = click.Option(["--name", "new_name"], metavar="NAME", help="The new sweep's name.")
_REPEATS = next(option for option in options.SWEEP if option.name == "repeats")
_RUNNING = [*options.PLACE, options.DETACH]


def _top(default: int) -> click.Option:
    return click.Option(["--top"], type=int, default=default, show_default=True, help="How many of the best.")


def _run(sweep: js.Sweep, values: dict[str, Any]) -> None:
    run_to_end(sweep, options.place(values, sweep.last_place()), values["detach"])


@command(
    NAME,
    _top(5),
    click.Option(["--trials"], type=int, default=20, show_default=True),
    _BY,
    _NEW_NAME,
    *_RUNNING,
)
def refine(name: str, top: int, trials: int, by: str | None, new_name: str | None, **values: Any) -> None:
    """Search again, around the best candidates, in a new sweep."""
    _run(js.open(name).refine(top, trials, by=by, name=new_name), values)


@command(NAME, _top(3), _REPEATS, _BY, _NEW_NAME, *_RUNNING)
def confirm(
    name: str, top: int, repeats: list[str], by: str | None, new_name: str | None, **values: Any
) -> None:
    """Run the best candidates again on fresh seeds, five by default, in a new sweep."""
    _run(js.open(name).confirm(top, options.repeats(repeats) if repeats else 5, by, name=new_name), values)


@command(NAME, _CHANGES, _REPEATS, *_RUNNING)
def ablate(name: str, assignments: tuple[str, ...], repeats: list[str], **values: Any) -> None:
    """Run the best parameters, and those with one change at a time, in a new sweep."""
    params = read_assignments(assignments).params
    if not all(param.size and param.size <= 1000 for param in params.values()):
        raise BadInput("each change is a value or a few, as in dropout=0,0.5; not a range.")
    changes = {label: [param.nth(n) for n in range(param.size or 0)] for label, param in params.items()}
    _run(js.open(name).ablate(options.repeats(repeats) if repeats else None, **changes), values)


@command(
    NAME,
    TRIAL,
    _CHANGES,
    click.Option(["--resume"], is_flag=True, help="Resume from its checkpoint."),
    _NEW_NAME,
    *_RUNNING,
)
def rerun(
    name: str, trial: str, assignments: tuple[str, ...], resume: bool, new_name: str | None, **values: Any
) -> None:
    """Run one trial again, with its seed and any changes, in a new sweep."""
    sweep = js.open(name)
    _run(
        sweep.rerun(trial_number(sweep, trial), values_of(assignments), resume=resume, name=new_name),
        values,
    )


@command(NAME, _top(3))
def fetch(name: str, top: int) -> None:
    """Download the best trials' checkpoints, files and logs from a cluster's login node."""
    (sweep := js.open(name)).fetch(top)
    say_of(sweep, f"{sweep.name}: {size_text(sweep.size)} are in {sweep.path}", size=sweep.size)


@command(NAME, TRIAL, is_plain=True)
def debug(name: str, trial: str) -> None:
    """Run one trial here, and open the debugger if it fails. Nothing is recorded."""
    number = trial_number(sweep := js.open(name), trial)
    try:
        result = sweep.debug(number)
    except SweepError:
        raise
    except Exception as error:
        traceback.print_exc()
        if sys.stdin.isatty():
            pdb.post_mortem(error.__traceback__)
        sys.exit(1)
    print(f"Trial {number} ended well" + (f", and returned {result!r}." if result is not None else "."))


@command(
    click.Argument(["names"], nargs=-1),
    click.Option(["--by"], metavar="PARAM", multiple=True, help="A row for each value of this. Repeat it."),
    click.Option(
        ["--rows"], metavar="PARAM", multiple=True, help="The same, with each column's best in bold."
    ),
    click.Option(
        ["--columns"], metavar="PARAM", multiple=True, help="A column for each value of this. Repeat it."
    ),
    click.Option(
        ["--metric", "metrics"],
        multiple=True,
        help="A metric to show; as NAME=min or NAME=max, with the direction that is better. [default: the objective]",
    ),
    click.Option(["--latex", "form"], flag_value="to_latex", help="Print LaTeX, for booktabs."),
    click.Option(["--markdown", "form"], flag_value="to_markdown", help="Print Markdown."),
    click.Option(["--plot"], type=Path, help="Draw the best so far against compute, as PDF, SVG or PNG."),
    click.Option(
        ["--html"], type=Path, help="Write one page with the table, figures, pictures and settings."
    ),
)
def compare(
    names: tuple[str, ...],
    metrics: tuple[str, ...],
    form: str | None,
    plot: Path | None,
    html: Path | None,
    **shown: Any,
) -> None:
    """Show the best candidate of each sweep or group side by side; with no name, of all."""
    goals = (re.fullmatch(r"(?s)(.*?)(?:=(min|max))?", each) for each in metrics)
    asked = {name: list(given) or None for name, given in shown.items()}
    found = js.compare(*names, metrics={match[1]: match[2] for match in goals if match}, **asked)
    say(getattr(found, form)().removesuffix("\n") if form else str(found), found.to_json())
    if html:
        found.to_html(html)
    try:
        if plot:
            found.plot().savefig(plot)
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot write {plot}: {error}.") from None


@command(
    NAME,
    click.Option(
        ["--keep-top"],
        type=int,
        default=3,
        show_default=True,
        help="How many of the best trials keep their checkpoints.",
    ),
    click.Option(["--files"], is_flag=True, help="Drop the trials' own folders too."),
)
def clean(name: str, keep_top: int, files: bool) -> None:
    """Drop the checkpoints of finished trials other than the best."""
    freed = (sweep := js.open(name)).clean(keep_top, files)
    say_of(
        sweep,
        f"{sweep.name}: freed {size_text(freed)}; {size_text(sweep.size)} left.",
        freed=freed,
        size=sweep.size,
    )


@command(
    click.Argument(["names"], nargs=-1, required=True),
    click.Option(["--yes", "-y"], is_flag=True, help="Do not ask first, as it does in a terminal."),
)
def rm(names: tuple[str, ...], yes: bool) -> None:
    """Delete sweeps that are not running, with all their results."""
    for sweep in [js.open(name) for name in dict.fromkeys(names)]:
        size = size_text(count := sweep.size)
        if not (yes or sys.stdin.isatty()):
            raise BadInput(f"there is no terminal to ask on. Add --yes to delete {sweep.path} ({size}).")
        if yes or click.confirm(f"Delete {sweep.path} ({size})?"):
            sweep.delete()
            say(f"{sweep.name}: deleted, which freed {size}.", {"name": sweep.name, "freed": count})
