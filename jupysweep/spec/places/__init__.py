"""Where a sweep can run, as plain descriptions. `jupysweep.places` brings them to life."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, NewerFormat, brief
from jupysweep.spec.places.base import GPU_IDS, SLOTS, Option, Place, read_gpu_ids
from jupysweep.spec.places.slurm import Slurm, SlurmArray
from jupysweep.spec.places.ssh import SSH, Host
from jupysweep.spec.resources import MAX_COUNT, Resources
from jupysweep.spec.values import Json, whole

__all__ = [
    "PLACES",
    "SSH",
    "DaskCluster",
    "Host",
    "Local",
    "Place",
    "Slurm",
    "SlurmArray",
    "place_from_json",
    "read_place",
]


@dataclass(repr=False)
class Local(Place):
    """A Dask cluster on this machine, sized from the cores and GPUs that this process may use.

    Args:
        slots: Trials at once.
        gpu_ids: The GPUs to use, in place of `CUDA_VISIBLE_DEVICES`.
    """

    slots: int | None = None
    gpu_ids: Sequence[int | str] | str | None = None

    flag = Option("local", None, "Run on this machine, as a new sweep does by default.")
    label, offered = "this machine", (SLOTS, GPU_IDS)

    def check(self, resources: Resources, detach: bool) -> None:
        if resources.nodes > 1:
            raise BadInput(
                f"each trial asks for {resources.nodes} nodes; this is one. Use js.Slurm or js.SSH."
            )

    def __post_init__(self) -> None:
        self.slots = None if self.slots is None else whole(self.slots, "slots", 1, MAX_COUNT)
        self.gpu_ids = read_gpu_ids(self.gpu_ids)


@dataclass(repr=False)
class DaskCluster(Place):
    """A user's own client or cluster, or its scheduler's address. The folder keeps nothing of it."""

    given: Any

    flag = Option("scheduler", "ADDRESS", "Run on the Dask cluster with this scheduler.")

    def __post_init__(self) -> None:
        if isinstance(self.given, str) and not re.fullmatch(
            r"[\w+./:@\[\]-]{1,300}:[\w./-]{1,100}", self.given
        ):
            raise BadInput(
                f"{brief(self.given)} is not a scheduler's address. A place is js.Local(), js.Slurm() or js.SSH([…])."
            )

    def check(self, resources: Resources, detach: bool) -> None:
        if detach:
            raise BadInput(
                "detach=True cannot outlive a Dask client of this process. Use js.Local() or js.Slurm()."
            )

    def on_record(self) -> Json:
        return {}

    def __repr__(self) -> str:
        return "a Dask cluster of yours"


PLACES: tuple[type[Place], ...] = (Local, Slurm, SlurmArray, SSH, DaskCluster)


def read_place(on: Any) -> Place:
    """The place that a user passes as `on`."""
    if isinstance(on, type) and issubclass(on, Place):
        raise BadInput(f"on= needs js.{on.__name__}(), with its parentheses.")
    if on is None:
        return Local()
    return on if isinstance(on, Place) else DaskCluster(on)


def place_from_json(data: Json) -> Place:
    for kind in PLACES:
        if kind.__name__ == data["kind"]:
            return kind.from_record(data["arguments"])
    raise NewerFormat(f"a place of the kind {data['kind']!r}")
