"""The options that the command line and the magic share, and what they become in Python."""

import re
import shlex
from typing import Any

import click

from jupysweep.errors import BadInput
from jupysweep.spec.definition import PRUNERS, SAMPLERS
from jupysweep.spec.places import SSH, Local, Place, Slurm, SlurmArray
from jupysweep.spec.policies import PBT
from jupysweep.spec.resources import Resources
from jupysweep.spec.text import split
from jupysweep.spec.values import Json


def _option(flag: str, metavar: str | None, words: str, **more: Any) -> click.Option:
    kinds: dict[str | None, Any] = {"N": int, "X": float}
    if metavar is None:
        return click.Option([flag], is_flag=True, help=words)
    return click.Option([flag], metavar=metavar, type=kinds.get(metavar, str), help=words, **more)


SWEEP = [
    _option("--name", "NAME", "The sweep's name. Using it again goes on with the same sweep."),
    _option("--root", "FOLDER", "Where sweeps are kept. [default: $JUPYSWEEP_HOME, else ./sweeps]"),
    _option("--minimize", "METRIC", "A metric to minimize. Repeat it for several.", multiple=True),
    _option("--maximize", "METRIC", "A metric to maximize. Repeat it for several.", multiple=True),
    _option("--trials", "N", "The total number of trials."),
    _option("--timeout", "TIME", "Start no trial after this long, such as 2h."),
    _option("--target", "X", "Start no trial once one is this good."),
    _option("--sampler", "NAME", f"{', '.join(SAMPLERS)}, or pbt(POPULATION,INTERVAL,STEPS). [default: tpe]"),
    _option("--pruner", "NAME", f"{', '.join(PRUNERS)}, or none."),
    _option("--seed", "N", "The sampler's seed."),
    _option("--concurrency", "N", "The most trials at once."),
    _option("--retries", "N", "More tries for a trial that fails."),
    _option("--trial-timeout", "TIME", "Fail a trial that takes longer."),
]
RESOURCES = [
    _option("--gpus", "X", "GPUs for a trial on each node; a fraction shares one."),
    _option("--cpus", "N", "Cores for a trial on each node."),
    _option("--memory", "SIZE", "Memory for a trial on each node, such as 16GB."),
    _option("--ranks", "N", "Processes for a trial on each node."),
    _option("--nodes", "N", "Nodes for a trial."),
]
PLACE = [
    _option("--local", None, "Run on this machine, as a new sweep does by default."),
    _option("--slurm", None, "Run on Slurm, with jobs that come and go with demand."),
    _option("--slurm-array", None, "Submit a job array of agents, and leave nothing running here."),
    _option("--ssh", "HOSTS", "Run on these SSH hosts, separated by commas."),
    _option("--scheduler", "ADDRESS", "Run on the Dask cluster with this scheduler."),
    _option("--slots", "N", "Trials at once: on this machine, or in each job or host."),
    _option("--gpu-ids", "IDS", "The GPUs to use, such as 0,1."),
    _option("--partition", "NAME", "Slurm's partition."),
    _option("--walltime", "TIME", "Each job's time limit, such as 2:00:00 or 2h."),
    _option("--account", "NAME", "Slurm's account."),
    _option("--max-jobs", "N", "The most jobs in the queue at once. [default: 8]"),
    _option("--gpu-type", "NAME", "The type in --gres=gpu:TYPE:N."),
    _option(
        "--prologue", "LINE", "A shell line to run first in each job. Repeat it for more.", multiple=True
    ),
    _option("--directives", "OPTION", "Another sbatch option, as --directives=--qos=long.", multiple=True),
    _option("--python", "PATH", "The interpreter on the nodes or hosts."),
]
PROGRAM = _option("--program", "FILE", "The program, for a sweep file that names none.")
DETACH = _option("--detach", None, "Keep running after this command or kernel ends.")

_PLACES: dict[str, type[Place]] = {"local": Local, "slurm": Slurm, "slurm_array": SlurmArray, "ssh": SSH}
_SLURM_ONLY = ("partition", "walltime", "account", "max_jobs", "gpu_type", "prologue", "directives")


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
    if given(values, RESOURCES):
        arguments["resources"] = resources(values)
    if arguments.get("sampler", "").lower().startswith("pbt"):
        numbers = arguments["sampler"][3:].strip("()").split(",")
        if len(numbers) != 3 or not all(re.fullmatch(r" *[0-9]{1,12} *", number) for number in numbers):
            raise BadInput('write PBT as --sampler "pbt(POPULATION,INTERVAL,STEPS)", such as "pbt(8,5,100)".')
        arguments["sampler"] = PBT(*map(int, numbers))
    return arguments


def place(values: Json, last: Place | None = None) -> Any:
    """The place that the options name, or a scheduler's address. If they name none they amend `last`, if any."""
    options = given(values, PLACE)
    kinds = [kind for kind in (*_PLACES, "scheduler") if kind in options]
    if len(kinds) > 1:
        raise BadInput(f"{' and '.join(map(_flag, kinds))} are different places. Give one of them.")
    if not options:
        return last
    kind = kinds[0] if kinds else next((k for k, each in _PLACES.items() if type(last) is each), "local")
    where = options.pop(kind, None)
    takes = {"local": ("slots", "gpu_ids"), "ssh": ("slots", "gpu_ids", "python"), "scheduler": ()}
    for name in options:
        if name not in takes.get(kind, (*_SLURM_ONLY, "slots", "python")):
            there, fix = ("this machine", "Add --slurm") if kind == "local" else (_flag(kind), "Leave it out")
            raise BadInput(f"{_flag(name)} does not apply to {there}. {fix}.")
    if kind == "scheduler":
        return where
    before = last.arguments() if last and not kinds else {"hosts": where} if kind == "ssh" else {}
    return _PLACES[kind](**before | options)


def words(line: str) -> list[str]:
    """Split a magic's line. Spaces may stand inside brackets and after commas, and a spec keeps its quotes."""
    found: list[str] = []
    for piece in filter(None, split(line, " \t\n")):
        if piece.startswith("#"):
            break
        if found and found[-1].endswith(","):
            found[-1] += piece
        else:
            found.append(piece)
    return [shlex.split(each)[0] if each[0] in "'\"-" and each[-1] in "'\"" else each for each in found]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
