"""The `%sweep` and `%%sweep` magics. Their options are the command line's."""

import ast
import contextlib
import functools
import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any

import click
from IPython.core.error import TryNext, UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

from jupysweep.cli import options, sources
from jupysweep.errors import BadInput, OpenQuestion, did_you_mean
from jupysweep.operations.wait import in_notebook
from jupysweep.spec.definition import PRUNERS, SAMPLERS
from jupysweep.spec.formats import text
from jupysweep.spec.places import read_place
from jupysweep.spec.values import Json

_PARSER = click.Command(
    "%sweep",
    add_help_option=False,
    params=[
        click.Argument(["words"], nargs=-1),
        click.Option(["--as", "variable"], default="sweep", metavar="NAME", help="The variable to bind."),
        click.Option(
            ["--on"], metavar="NAME", help="A variable that holds a place, a Dask client or a cluster."
        ),
        options.PROGRAM,
        *options.SWEEP,
        *options.RESOURCES,
        *options.SIZES,
        *options.PLACE,
        options.DETACH,
    ],
)
_ABOUT = """Tune a function, a script or a cell, and show the live panel.

%sweep train                  the builder, with a row for each of train's arguments
%sweep train lr=loguniform(1e-5,1e-1) width=32,64 --minimize loss --trials 50
%sweep sweep.yaml --slurm     also a script, or a command in quotes
%%sweep x=uniform(0,1)        the cell is the objective, and its last expression the result
%sweep                        the workspace, with all the sweeps in this folder

The sweep is bound to the variable `sweep`. The line is parsed, never evaluated.
"""


def register(shell: Any) -> None:
    @no_var_expand
    def sweep(line: str, cell: str | None = None) -> None:
        if {"--help", "-h"} & set(line.split()):
            print(sweep.__doc__)
            return
        with _as_usage_error():
            _run(shell, line, cell)

    formatter = click.HelpFormatter(width=100)
    _PARSER.format_options(click.Context(_PARSER), formatter)
    sweep.__doc__ = f"{_ABOUT}\n{formatter.getvalue()}"
    shell.register_magic_function(sweep, "line_cell")
    for spelling in ("%sweep", "%%sweep"):
        shell.set_hook("complete_command", _complete, str_key=spelling)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    """Turn bad input into a UsageError, which IPython shows as one line with no traceback."""
    try:
        yield
    except click.ClickException as error:
        raise UsageError(f"{error.format_message()} %sweep? lists the options.") from None
    except BadInput as error:
        raise UsageError(str(error)) from None


def _run(shell: Any, line: str, cell: str | None) -> None:
    values = _PARSER.make_context("%sweep", text.words(line)).params
    _check_line(shell, values)
    place = _place(shell, values)
    if cell is not None:
        space = sources.space_of(values["words"], values)
        arguments = {"objective": _cell_function(shell, cell, space.names), "space": space}
        _launch(shell, arguments | options.sweep_arguments(values), place, values, is_cell=True)
    elif text.words(line):
        _run_line(shell, place, values)
    else:
        _show_sweeps()


def _check_line(shell: Any, values: Json) -> None:
    variable = values["variable"]
    if not variable.isidentifier() or keyword.iskeyword(variable):
        raise BadInput(f"--as takes a variable's name, not {variable!r}.")
    for word in values["words"]:
        match = re.fullmatch(r"[\w.]+=(\$\w+|\{\w+\})", word)
        if match and match[1].strip("${}") in shell.user_ns:
            raise BadInput(
                f"the line is never evaluated, so {match[1]} would stay text. Type its values, or use js.Sweep."
            )


def _place(shell: Any, values: Json) -> Any:
    """The place that the options name, or the value of the variable that --on names."""
    place = options.place(values)
    if not values["on"]:
        return place
    if place:
        raise BadInput("--on names the place already. Leave out the other place options.")
    return _look_up(shell, values["on"])


def _run_line(shell: Any, place: Any, values: Json) -> None:
    """Sweep the function, script, sweep file or command that the line starts with."""
    words = values["words"]
    if not words or "=" in words[0].split(" ")[0]:
        raise BadInput("name the function first, as in %sweep train lr=0.1,0.01; or use %%sweep for a cell.")
    source, assignments = words[0], words[1:]
    if source.partition(".")[0] in shell.user_ns and not source.endswith((".py", *sources.SWEEP_FILES)):
        function = _look_up(shell, source)
        if callable(function) and not assignments and _show_builder(function, values):
            return
        arguments = {"objective": function, "space": sources.space_of(assignments, values)}
        arguments |= options.sweep_arguments(values)
    elif source.isidentifier():
        hint = did_you_mean(source, shell.user_ns) or " Run the cell that defines it first."
        raise BadInput(f"there is no function {source!r}.{hint}")
    else:
        arguments = sources.sweep_arguments(source, assignments, values)
    _launch(shell, arguments, place, values, is_cell=False)


def _launch(shell: Any, arguments: Json, place: Any, values: Json, is_cell: bool) -> None:
    """Define the sweep, start it, bind it to its variable and show it."""
    from jupysweep.operations.create import SameSearch
    from jupysweep.places.registry import check_place
    from jupysweep.sweep import Sweep

    variable = values["variable"]
    check_place(read_place(place), arguments.get("resources"), values["detach"])
    cell_id = None
    if is_cell and in_notebook():
        cell_id = shell.get_parent().get("metadata", {}).get("cellId")
    sweep = Sweep(**Json(name=SameSearch(cell_id)) | arguments)
    try:
        sweep.launch_or_vanish(place, values["detach"])
    except OpenQuestion:
        shell.user_ns[variable] = sweep
        if not in_notebook():  # There the panel asks.
            raise
    shell.user_ns[variable] = sweep
    if in_notebook():
        display(sweep)
    else:
        print(f"{variable} = {sweep!r}")


def _show_sweeps() -> None:
    from jupysweep.cli.showing import print_list
    from jupysweep.workspace import sweeps

    if in_notebook():
        display(sweeps())
    else:
        print_list()


def _show_builder(function: Callable[..., Any], values: Json) -> bool:
    """Show the builder. Returns False for an Optuna objective with a budget, which has no space to build."""
    from jupysweep.notebook import guessing
    from jupysweep.notebook.builder import Builder

    if not guessing.arguments(function) and (values["trials"] or values["timeout"]):
        return False
    if values["on"]:
        raise BadInput("the builder has its own field for the place. With --on, give the parameters too.")
    builder = Builder(function, variable=values["variable"])
    builder.take(values)
    display(builder)
    return True


def _look_up(shell: Any, dotted: str) -> Any:
    first, *rest = dotted.split(".")
    try:
        return functools.reduce(getattr, rest, shell.user_ns[first])
    except (KeyError, AttributeError):
        raise BadInput(
            f"there is no {dotted!r} in the notebook.{did_you_mean(dotted, shell.user_ns)}"
        ) from None


def _cell_function(shell: Any, cell: str, names: list[str]) -> Any:
    """A function whose body is the cell, and whose globals are the notebook's."""
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise BadInput(f"{name!r} cannot be a variable in the cell. Rename it.")
    file = shell.compile.cache(cell)
    try:
        body = ast.parse(cell, file).body
        if body and isinstance(body[-1], ast.Expr):
            body[-1] = ast.copy_location(ast.Return(body[-1].value), body[-1])
        module: Any = ast.parse(f"def cell({', '.join(f'{name}=None' for name in names)}): pass")
        module.body[0].body = body or module.body[0].body
        module.body[0].end_lineno = cell.count("\n") + 1
        compiled = compile(module, file, "exec")
    except SyntaxError as error:
        raise BadInput(f"line {error.lineno} of the cell: {error.msg}. It must be plain Python.") from None
    made: Json = {}
    exec(compiled, shell.user_ns, made)
    made["cell"].is_cell = True
    return made["cell"]


def _complete(shell: Any, event: Any) -> list[str]:
    before = event.text_until_cursor.removesuffix(event.symbol).split()
    named = {"--sampler": SAMPLERS, "--pruner": (*PRUNERS, "none")}
    if before and before[-1] in named:
        return list(named[before[-1]])
    if event.symbol.startswith("-"):
        return [flag for param in _PARSER.params for flag in param.opts if flag.startswith("--")]
    if len(before) > 1 and callable(function := shell.user_ns.get(before[1])):
        from jupysweep.notebook import guessing

        return [f"{name}=" for name in guessing.arguments(function)]
    raise TryNext
