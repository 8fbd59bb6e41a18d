"""What one trial needs."""

import dataclasses
import json
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from jupysweep.errors import BadInput, TooLarge, brief
from jupysweep.spec.values import Json, canonical, finite, plural, size_bytes, size_text, whole

GPU_DEVICE = r"(?:cuda|gpu|GPU)(?::\d+|_hist)?"
# Ten shares of 0.1 must fit on one GPU, whatever floats make of their sum.
SLACK = 1e-6
MAX_COUNT = 10_000  # Of GPUs, cores, ranks or nodes; and of slots and jobs.
MAX_SIZES = 16  # In one sweep. Each has workers, or jobs, of its own.


@dataclass(frozen=True)
class Resources:
    """What one trial needs on each node.

    Args:
        gpus: Whole GPUs, or a fraction below 1 of a GPU that trials share.
        cpus: Cores. One for each rank by default.
        memory: Text such as "16GB", or bytes.
        ranks: Processes on each node.
        nodes: Nodes.
    """

    gpus: float = 0
    cpus: int | None = None
    memory: str | int | None = None
    ranks: int = 1
    nodes: int = 1

    def __post_init__(self) -> None:
        gpus = finite(self.gpus, "gpus")
        if not (gpus == 0 or 0.001 <= gpus <= MAX_COUNT) or (gpus > 1 and gpus != int(gpus)):
            raise BadInput(
                f"gpus must be a whole number, or a fraction from 0.001 to 1, not {brief(self.gpus)}."
            )
        object.__setattr__(self, "gpus", int(gpus) if gpus == int(gpus) else gpus)
        counts = ["ranks", "nodes"]
        if self.cpus is not None:
            counts.append("cpus")
        for name in counts:
            object.__setattr__(self, name, whole(getattr(self, name), name, 1, MAX_COUNT))
        if self.memory is not None:
            size_bytes(self.memory, "memory")

    @property
    def cores(self) -> int:
        return self.cpus or self.ranks

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else size_bytes(self.memory, "memory")

    @property
    def world_size(self) -> int:
        return self.ranks * self.nodes

    @property
    def amounts(self) -> tuple[float, int, int, int]:
        """The GPUs, nodes, memory and cores, for comparing."""
        return self.gpus, self.nodes, self.memory_bytes or 0, self.cores

    def exceeds(self, other: "Resources") -> bool:
        """Whether it has more of anything."""
        return any(own > theirs for own, theirs in zip(self.amounts, other.amounts, strict=True))

    def arguments(self) -> Json:
        """The arguments that differ from their defaults."""
        fields = dataclasses.fields(self)
        return {each.name: value for each in fields if (value := getattr(self, each.name)) != each.default}

    def describe(self) -> str:
        parts = [plural(self.gpus, "GPU")] if self.gpus else []
        if self.cores > 1 or not self.gpus:
            parts.append(plural(self.cores, "CPU"))
        if self.memory_bytes:
            parts.append(size_text(self.memory_bytes))
        return ", ".join(parts) + (f" on each of {self.nodes} nodes" if self.nodes > 1 else "")

    def trials_on(self, gpus: float) -> float:
        """How many trials fit on this many GPUs. A fraction never spans two."""
        if not self.gpus:
            return math.inf
        return int(gpus) * int((1 + SLACK) / self.gpus) if self.gpus < 1 else int(gpus // self.gpus)

    def gpus_for(self, slots: int) -> int:
        """How many whole GPUs this many trials need."""
        return math.ceil(slots / self.trials_on(1)) if 0 < self.gpus < 1 else int(self.gpus * slots)

    def too_many_gpus(self, where: str, has: float) -> TooLarge:
        more = " or spread it with nodes=" if has else ", or run the sweep where there are GPUs"
        return TooLarge(
            f"each trial asks for {plural(self.gpus, 'GPU')}; {where} has {has or 'none'}. "
            f"Lower Resources(gpus=){more}."
        )


class Size(NamedTuple):
    """What a slot is made for. A trial runs only in a slot of its own size."""

    resources: Resources
    wants_gpu: bool = False  # It takes a GPU where a host has one, without having asked.
    is_alone: bool = False  # A Slurm job holds one such trial, whatever `slots` is.

    @property
    def key(self) -> str:
        return canonical([self.resources.arguments(), self.wants_gpu, self.is_alone])

    @classmethod
    def from_key(cls, key: str) -> "Size":
        arguments, *flags = json.loads(key)
        return cls(Resources(**arguments), *flags)


def names_gpu(text: str) -> bool:
    """Whether a text is a GPU as libraries name their devices, such as XGBoost's "cuda" or CatBoost's "GPU"."""
    return bool(re.fullmatch(GPU_DEVICE, text))
