"""The code behind each kind of place. It is loaded only when that place is used: Dask takes long to import."""

import os
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, see
from jupysweep.spec.places import SSH, DaskCluster, Local, Place, Slurm, SlurmArray
from jupysweep.spec.resources import Resources


@dataclass(frozen=True)
class Backend:
    """The code for one kind of place. Each field names something in this package, as `module:name`.

    Attributes:
        check: Takes the place and the resources, and refuses what cannot work there.
        pool: The `Pool` that a driver holds.
        submit: For a place with no driver of ours: takes the store and the place, and sets agents going.
        in_process: Whether the driver must be a thread of the user's process.
    """

    check: str | None = None
    pool: str | None = None
    submit: str | None = None
    in_process: bool = False


BACKENDS: dict[type[Place], Backend] = {
    Local: Backend(check="sizing:check_local", pool="local:LocalPool"),
    Slurm: Backend(check="slurm.commands:check", pool="slurm.pool:SlurmPool"),
    SlurmArray: Backend(check="slurm.commands:check", submit="slurm.arrays:submit"),
    SSH: Backend(pool="ssh.pool:SSHPool"),
    DaskCluster: Backend(check="user_cluster:check", pool="user_cluster:UserClusterPool", in_process=True),
}


LOGIN = Backend(check="slurm.login:check", submit="slurm.login:submit")


def backend(place: Place) -> Backend:
    if isinstance(place, Slurm) and place.login:
        return LOGIN
    return next(BACKENDS[kind] for kind in type(place).__mro__ if kind in BACKENDS)


def load(name: str | None) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")


def job_script(place: Slurm, resources: Resources) -> str:
    if place.login:
        return str(load("slurm.login:ask")(place, "script", resources)["script"])
    return str(load("slurm.script:JobScript")(place, resources).preview(array=not place.waits))


def one_size_only() -> BadInput:
    return BadInput(
        "the tasks of a job array all have one size, and this sweep's resources are a function. Use js.Slurm() or "
        "--slurm. Or submit agents for each size yourself: each takes the trials that it can hold. "
        f"{see('resources')}"
    )


def check_place(place: Place, resources: Resources | Callable[..., Resources] | None, detach: bool) -> None:
    """Refuse a place where trials are known not to fit. A function's smallest size is checked at the start."""
    if callable(resources):
        if isinstance(place, SlurmArray):
            raise one_size_only()
        return
    resources = resources or Resources()
    place.check(resources, detach)
    if detach and backend(place).pool and "SLURM_JOB_ID" in os.environ:
        raise BadInput(
            f"this runs inside Slurm job {os.environ['SLURM_JOB_ID']}, and a detached driver would end with that. "
            "Use js.SlurmArray(), or --slurm-array, which leaves nothing running here. "
            f"{see('arrays')}"
        )
    if name := backend(place).check:
        load(name)(place, resources)
