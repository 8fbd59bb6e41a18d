"""The options that the command line and the magic share, and what they become in Python."""

import re
from typing import Any

import click

from jupysweep.errors import BadInput
from jupysweep.spec.definition import PRUNERS, SAMPLERS
from jupysweep.spec.formats.text import parameter, read_assignments, read_value
from jupysweep.spec.groups import MAX_GROUPS
from jupysweep.spec.places import PLACES, Local, Place, Slurm
from jupysweep.spec.policies import PBT
from jupysweep.spec.repeats import MAX_REPEATS
from jupysweep.spec.resources import Resources
from jupysweep.spec.sizer import ResourceRule
from jupysweep.spec.values import Json, whole


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option(flag: str, metavar: str | None, words: str, **more: Any) -> click.Option:
    kinds: dict[str | None, Any] = {"N": int, "X": float}
    if metavar is None:
        return click.Option([flag], is_flag=True, help=words)
    return click.Option([flag], metavar=metavar, type=kinds.get(metavar, str), help=words, **more)


SWEEP = [
    _option("--name", "NAME", "The sweep's name. Using it again resumes the same sweep."),
    _option("--root", "FOLDER", "Where sweeps are kept. [default: $JUPYSWEEP_HOME, else ./sweeps]"),
    _option("--minimize", "METRIC", "A metric to minimize. Repeat it for several.", multiple=True),
    _option("--maximize", "METRIC", "A metric to maximize. Repeat it for several.", multiple=True),
    _option("--each", "NAME=A,B", "Give each of these values a search of its own. Repeat it.", multiple=True),
    _option("--trials", "N", "The total number of trials; with --each, for each group."),
    _option("--patience", "N", "Start no trial after this many results with no improvement."),
    _option("--timeout", "TIME", "Start no trial after this long, such as 2h."),
    _option("--gpu-hours", "X", "Start no trial once this many GPU-hours have been allocated."),
    _option("--cpu-hours", "X", "The same for CPUs."),
    _option("--target", "X", "Start no trial once one is this good."),
    _option(
        "--sampler", "NAME", f"{', '.join(SAMPLERS)}, or pbt(POPULATION,INTERVAL,STEPS). [default: auto]"
    ),
    _option("--pruner", "NAME", f"{', '.join(PRUNERS)}, or none."),
    _option("--seed", "N", "The sampler's seed."),
    _option("--concurrency", "N", "The most trials at once."),
    _option("--retries", "N", "More tries for a trial that fails."),
    _option("--trial-timeout", "TIME", "Fail a trial that takes longer."),
    _option("--score", "WHICH", "A trial's result: last, best, or a mean such as last-5. [default: last]"),
    _option(
        "--repeats",
        "N|NAME=A,B",
        "Run each point with N seeds, or with these values. Repeat it.",
        multiple=True,
    ),
    _option("--where", "EXPRESSION", 'Try only points that meet this, such as "width % heads == 0".'),
    _option(
        "--warm-start",
        "SOURCE",
        "A sweep, a CSV file or an Optuna URL to learn from. Repeat it.",
        multiple=True,
    ),
    _option("--note", "TEXT", "A note, shown in lists."),
    _option(
        "--notify", "COMMAND", "Run this when the sweep finishes or fails, with the summary as its input."
    ),
    _option(
        "--outputs",
        "PATH",
        "A file or folder of which each trial gets its own copy. Repeat it.",
        multiple=True,
    ),
    _option("--shared", "PATH", "A file or folder that trials are meant to share. Repeat it.", multiple=True),
    _option(
        "--on-edit", "WHAT", "After an edit: ask, rerun, or auto, which asks if it is costly. [default: auto]"
    ),
    _option("--ignore", "NAME", "A variable or path that does not affect results. Repeat it.", multiple=True),
    _option("--no-snapshot", None, "Run the project's live files, and not a frozen copy."),
]
RESOURCES = [
    _option("--gpus", "X", "GPUs for a trial on each node; a fraction shares one."),
    _option("--cpus", "N", "Cores for a trial on each node."),
    _option("--memory", "SIZE", "Memory for a trial on each node, such as 16GB."),
    _option("--ranks", "N", "Processes for a trial on each node."),
    _option("--nodes", "N", "Nodes for a trial."),
]
SIZES = [
    _option(
        "--resources-for",
        "RULE",
        'Other resources for a value of one parameter, as in "size=7b gpus=4 memory=64GB". Repeat it.',
        multiple=True,
    ),
    _option("--max-memory", "SIZE", "Double --memory for a trial that runs out of it, up to this."),
]
_OF_PLACES = {each.name: each for kind in PLACES for each in (kind.flag, *kind.offered)}
PLACE = [
    _option(_flag(each.name), each.metavar, each.help, **({"multiple": True} if each.many else {}))
    for each in sorted(_OF_PLACES.values(), key=lambda each: all(each is not kind.flag for kind in PLACES))
]
PROGRAM = _option("--program", "FILE", "The program, for a sweep file that names none.")
DETACH = _option("--detach", None, "Keep running after this command or kernel ends.")


def given(values: Json, options: list[click.Option]) -> Json:
    found = {option.name: values.get(option.name or "") for option in options}
    return {
        str(k): list(v) if isinstance(v, tuple) else v
        for k, v in found.items()
        if v is not None and v is not False and v != ()
    }


def resources(values: Json) -> Resources:
    return Resources(**given(values, RESOURCES))


def sweep_arguments(values: Json) -> Json:
    """The keyword arguments of `Sweep` that were given."""
    arguments = given(values, SWEEP)
    if (
        "minimize" in arguments
        and next(name for name in values if name in ("minimize", "maximize")) == "maximize"
    ):
        arguments["minimize"] = arguments.pop("minimize")  # The order in which they were typed is a tuple's.
    if arguments.pop("no_snapshot", False):
        arguments["snapshot"] = False
    if "each" in arguments:
        arguments["each"] = each(arguments["each"])
    if "repeats" in arguments:
        arguments["repeats"] = repeats(arguments["repeats"])
    if sizes := given(values, SIZES):
        rules = sizes.get("resources_for", [])
        arguments["resources"] = ResourceRule.read(resources(values), rules, sizes.get("max_memory"))
    elif given(values, RESOURCES):
        arguments["resources"] = resources(values)
    if arguments.get("sampler", "").lower().startswith("pbt"):
        numbers = arguments["sampler"][3:].strip("()").split(",")
        if len(numbers) != 3 or not all(re.fullmatch(r" *[0-9]{1,12} *", number) for number in numbers):
            raise BadInput('write PBT as --sampler "pbt(POPULATION,INTERVAL,STEPS)", such as "pbt(8,5,100)".')
        arguments["sampler"] = PBT(*map(int, numbers))
    return arguments


def each(given: list[str]) -> Json:
    """The values of each --each, by name."""
    params = read_assignments(given).params
    for name, param in params.items():
        if not param.size or param.size > MAX_GROUPS:
            raise BadInput(
                f"--each takes up to {MAX_GROUPS:,} values, as in dataset=wine,iris; not {name}={param!r}."
            )
    return {name: [param.nth(index) for index in range(param.size or 0)] for name, param in params.items()}


def repeats(given: list[str] | str) -> Any:
    items = given.split() if isinstance(given, str) else given
    found = {}
    for item in items:
        name, equals, text = item.partition("=")
        if not equals and len(items) == 1:
            return read_value(item)
        param = parameter(text if equals else f"integer(0,{whole(read_value(item), '--repeats', 1) - 1})")
        if not param.size or param.size > MAX_REPEATS:
            raise BadInput(
                f"--repeats takes a number, or a name with its values, as in fold=0,1,2; not {item!r}."
            )
        found[name if equals else "seed"] = [param.nth(index) for index in range(param.size)]
    return found


def place(values: Json, last: Place | None = None) -> Place | None:
    """The place that the options name. If they name none they amend `last`, if any."""
    options = given(values, PLACE)
    kinds = [kind for kind in PLACES if kind.flag.name in options]
    if len(kinds) > 1:
        raise BadInput(
            f"{' and '.join(_flag(k.flag.name) for k in kinds)} are different places. Give one of them."
        )
    if not options:
        return last
    if "login" in options and not isinstance(last, Slurm):
        last = None
    if kinds:
        kind = kinds[0]
    elif last:
        kind = type(last)
    else:
        kind = Slurm if "login" in options else Local
    where = options.pop(kind.flag.name, None)
    _refuse_foreign_options(kind, options)
    if last and not kinds:
        return kind(**last.arguments() | options)
    positional = [where] if kind.flag.metavar else []
    return kind(*positional, **options)


def _refuse_foreign_options(kind: type[Place], options: Json) -> None:
    """Raise if an option belongs to another kind of place."""
    foreign = options.keys() - {each.name for each in kind.offered}
    if not foreign:
        return
    flag = _flag(next(iter(foreign)))
    if kind is Local:
        raise BadInput(f"{flag} does not apply to {kind.label}. Add --slurm.")
    raise BadInput(f"{flag} does not apply to {_flag(kind.flag.name)}. Leave it out.")
