"""The commands about a sweep's versions."""

from pathlib import Path

import click

import jupysweep as js
from jupysweep.cli.commands import NAME, command, print_standing, trial_number
from jupysweep.cli.output import say
from jupysweep.spec.values import path_text, plural, printable

_CODE = click.Argument(["code"], required=False)


@command(
    NAME, _CODE, click.Option(["--check"], is_flag=True, help="First run the best trials again, and compare.")
)
def keep(name: str, code: str | None, check: bool) -> None:
    """Count the results from before the last edit again; or those of the version CODE."""
    sweep = js.open(name)
    sweep.keep_results(code, check=check)
    print_standing(sweep)


@command(NAME)
def versions(name: str) -> None:
    """List a sweep's versions, each with its date, trials and changes."""
    rows = [("code", "date", "trials", "counts", "commit", "changes")]
    data = []
    for each in js.open(name).versions:
        about = {key: getattr(each, key) for key in ("code", "trials", "counts", "changes", "git")}
        data.append(about | {"date": each.date.isoformat()})
        counts = "yes" if each.counts else "no"
        changes = printable(", ".join(each.changes))
        rows.append(
            (each.code, f"{each.date:%Y-%m-%d %H:%M}", str(len(each.trials)), counts, each.commit, changes)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), data)


@command(NAME, _CODE)
def diff(name: str, code: str | None) -> None:
    """Show the last edit; or the edit that made the version CODE."""
    from jupysweep.views import versions

    view = js.open(name).view
    with view.reading() as state:
        lines = versions.diff(view.folder, state, code)
    say(printable("\n".join(lines)) or "No edit is on record before that version.", {"lines": lines})


@command(
    NAME,
    click.Argument(["folder"], metavar="DIR"),
    click.Option(
        ["--trial"], help="The version that this trial ran: a number, or `best`. [default: the current one]"
    ),
)
def checkout(name: str, folder: str, trial: str | None) -> None:
    """Write a version's frozen project into a new folder. Data is not frozen."""
    from jupysweep.views import differences

    sweep = js.open(name)
    code: str | None = sweep.view.definition.objective.version
    if trial:
        code = sweep.view.trial(trial_number(sweep, trial)).code
    with sweep.view.reading() as state:
        objective = state.versions[code or ""].objective
    count = differences.checkout(sweep.view.folder, objective, Path(path_text(folder, "DIR")).expanduser())
    say(f"Wrote {plural(count, 'file')} of version {code} to {folder}.", {"code": code, "files": count})
