"""The `jupysweep` command. Exit status: 0 done, 1 the sweep failed, 2 bad input, 130 interrupted."""

import sys
import warnings
from typing import Any

import click

from jupysweep.cli import results, versions  # noqa: F401  They add their commands.
from jupysweep.cli.commands import cli
from jupysweep.errors import BadInput, SweepError
from jupysweep.spec.values import printable


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print(f"jupysweep: warning: {printable(str(message))}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        sys.exit(cli(prog_name="jupysweep", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except SweepError as error:
        print(f"jupysweep: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
