"""Slurm, as an elastic pool or a job array."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec.places.base import (
    INCLUDE,
    PYTHON,
    SLOTS,
    WORKDIR,
    Option,
    Place,
    read_host,
    read_include,
    read_lines,
)
from jupysweep.spec.resources import MAX_COUNT, Resources
from jupysweep.spec.values import Json, clock_s, path_text, plain, seconds, whole

# What SLURMCluster takes and jupysweep passes on.
_PASSED_ON: dict[str, Any] = dict.fromkeys(
    ("config_name", "interface", "job_mem", "job_name", "local_directory", "log_directory", "python"), str
)
_PASSED_ON |= dict.fromkeys(("job_directives_skip", "job_extra_directives", "job_script_prologue"), list)
_PASSED_ON |= {"shared_temp_directory": str, "shebang": str, "scheduler_options": dict}
_PASSED_ON |= {"death_timeout": int | float, "job_cpu": int}
_SAID_ELSEWHERE = {
    "cores": "Resources(cpus=)", "cpus": "Resources(cpus=)", "gpus": "Resources(gpus=)",
    "memory": "Resources(memory=)", "nodes": "Resources(nodes=)", "processes": "Slurm(slots=)",
    "n_workers": "Slurm(max_jobs=)", "time": "Slurm(walltime=)", "project": "Slurm(account=)",
}  # fmt: skip


@dataclass(repr=False, init=False)
class Slurm(Place):
    """A `dask_jobqueue.SLURMCluster` that grows from zero jobs with demand, and shrinks back.

    A job's size is `slots` times the sweep's `Resources`. What is unset here and in `jobqueue.yaml`
    is left to Slurm.

    Args:
        partition: The Slurm partition to submit jobs to.
        walltime: Each job's time limit: in Slurm's format, as text such as "2h", or in seconds.
        account: The Slurm account to charge.
        max_jobs: The most jobs in the queue at once, pending and running together.
        slots: Trials at once in each job.
        gpu_type: The type in `--gres=gpu:TYPE:N`.
        prologue: Shell lines to run first in each job, such as "module load cuda".
        directives: More `#SBATCH` options, such as "--qos=long".
        login: The login node, as `ssh` takes it. The sweep is sent there and runs there, always detached.
        workdir: With `login`, a folder there that the nodes see. By default ~/jupysweep.
        include: With `login`, paths to send although git ignores them, as for `SSH`.
        slurm_cluster_kwargs: Passed on to `SLURMCluster`. With `login`, `python` is the interpreter there.
    """

    partition: str | None = None
    walltime: str | None = None
    account: str | None = None
    max_jobs: int = 8
    slots: int = 1
    gpu_type: str | None = None
    prologue: Sequence[str] = ()
    directives: Sequence[str] = ()
    login: str | None = None
    workdir: str | None = None
    include: Sequence[str] = ()
    options: Json = dataclasses.field(default_factory=dict)

    flag = Option("slurm", None, "Run on Slurm, with jobs that come and go with demand.")
    label = "Slurm"
    offered = (
        Option("partition", "NAME", "Slurm's partition.", form=("Partition", "", 130)),
        Option(
            "walltime",
            "TIME",
            "Each job's time limit, such as 2:00:00 or 2h.",
            form=("Walltime", "default", 90),
        ),
        Option("account", "NAME", "Slurm's account.", form=("Account", "default", 100)),
        Option(
            "max_jobs", "N", "The most jobs in the queue at once. [default: 8]", form=("Most jobs", "8", 80)
        ),
        dataclasses.replace(SLOTS, form=("Slots", "1 a job", 90)),
        Option("gpu_type", "NAME", "The type in --gres=gpu:TYPE:N."),
        Option("prologue", "LINE", "A shell line to run first in each job. Repeat it for more.", many=True),
        Option("directives", "OPTION", "Another sbatch option, as --directives=--qos=long.", many=True),
        Option(
            "login",
            "HOST",
            "Send the sweep to this login node, over ssh.",
            form=("Login node", "this one", 150),
        ),
        dataclasses.replace(WORKDIR, form=("Folder there", "~/jupysweep", 170)),
        dataclasses.replace(PYTHON, form=("Python there", "python3", 170)),
        INCLUDE,
    )

    def __init__(
        self,
        partition: str | None = None,
        walltime: str | float | None = None,
        account: str | None = None,
        max_jobs: int = 8,
        slots: int = 1,
        gpu_type: str | None = None,
        prologue: Sequence[str] = (),
        directives: Sequence[str] = (),
        *,
        login: str | None = None,
        workdir: str | None = None,
        include: Sequence[str] | str = (),
        **slurm_cluster_kwargs: Any,
    ) -> None:
        if partition is None:
            partition = slurm_cluster_kwargs.pop("queue", None)
        self.partition = _word(partition, "partition")
        self.walltime = None if walltime is None else _walltime(walltime)
        self.account = _word(account, "account")
        self.max_jobs = whole(max_jobs, "max_jobs", 1, MAX_COUNT)
        self.slots = whole(slots, "slots", 1, MAX_COUNT)
        self.gpu_type = _word(gpu_type, "gpu_type")
        self.prologue = read_lines(prologue, "prologue")
        self.login = None if login is None else read_host(login)
        self.workdir = None if workdir is None else path_text(workdir, "workdir")
        self.include = read_include(include)
        if not self.login and (self.workdir or self.include):
            raise BadInput(
                "workdir and include are for a cluster that is reached over ssh. Add login=, or --login."
            )
        self.directives = _read_directives(directives)
        self.options = _read_options(slurm_cluster_kwargs, own_names=list(vars(self)))

    def script(self, resources: Resources | None = None) -> str:
        """The job script that a sweep with these resources would submit. Nothing is submitted."""
        from jupysweep.places.registry import job_script

        if not isinstance(resources, Resources | None):
            raise BadInput(f"script() takes a js.Resources(gpus=…, cpus=…), not {brief(resources)}.")
        return job_script(self, resources or Resources())


class SlurmArray(Slurm):
    """A Slurm job array of agents, which communicate only through the sweep's folder.

    Nothing keeps running on the login node. It takes the same arguments as `Slurm`. `max_jobs` tasks run at once.
    """

    flag = Option("slurm_array", None, "Submit a job array of agents, and leave nothing running here.")
    label, waits = "Slurm job array", False


def _read_directives(given: Any) -> list[str]:
    directives = [line.removeprefix("#SBATCH").strip() for line in read_lines(given, "directives")]
    for line in directives:
        if not line.startswith("-") or "\n" in line:
            raise BadInput(f'a directive is one sbatch option, such as "--qos=long", not {line!r}.')
        if re.match(r"-M|--clusters?[= ]", line):
            raise BadInput(
                f"with {line}, only sbatch would know of that cluster. Set the variable SLURM_CLUSTERS instead."
            )
    return directives


def _read_options(given: Json, own_names: list[str]) -> Json:
    """The keyword arguments for `SLURMCluster`, checked. A mistyped one may also mean one of `own_names`."""
    for name in given:
        if name in _SAID_ELSEWHERE:
            raise BadInput(f"Slurm() does not take {name}=. Use {_SAID_ELSEWHERE[name]}.")
        if name not in _PASSED_ON:
            hint = did_you_mean(name, [*_PASSED_ON, *own_names])
            raise BadInput(f'Slurm() does not take {name}=.{hint} For sbatch: directives=["--{name}=…"].')
    present = {name: value for name, value in given.items() if value is not None}
    options: Json = plain(present, "an option of Slurm()")
    for name, value in options.items():
        if not isinstance(value, _PASSED_ON[name]):
            raise BadInput(f"Slurm() cannot use {name}={brief(value)}. See SLURMCluster for what it takes.")
        if isinstance(value, list):
            read_lines(value, name)
    return options


def _word(value: Any, what: str) -> str | None:
    if value is not None and not (
        isinstance(value, str | int) and re.fullmatch(r"[\w.,:@+=/-]{1,1000}", str(plain(value, what)))
    ):
        raise BadInput(f"{what} must be one name as Slurm lists it, not {brief(value)}.")
    return None if value is None else str(value)


def _walltime(value: str | float) -> str:
    if isinstance(value, str) and (clock_s(value) is not None or value.upper() in ("INFINITE", "UNLIMITED")):
        return value
    minutes, rest_s = divmod(math.ceil(seconds(value, "walltime")), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest_s:02}"
