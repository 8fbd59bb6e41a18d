"""Which GPUs a process may use, and what else is using them."""

import contextlib
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from jupysweep.errors import BadInput

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Card:
    """A GPU as nvidia-smi lists it. Memory is in MiB, and 0 where it does not say."""

    index: str
    uuid: str
    used: int
    total: int

    def is_named(self, name: str) -> bool:
        return name == self.index or (name.startswith("GPU-") and self.uuid.startswith(name))


def _ask_nvidia(query: str) -> list[list[str]]:
    try:
        command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = ([each.strip() for each in line.split(",")] for line in listed.stdout.splitlines())
    return [[*row, "", "", ""][:4] for row in rows if row[0].isdigit()]


def _number(text: str) -> int:
    return int(text) if text.isdigit() else 0


def cards() -> list[Card]:
    rows = _ask_nvidia("--query-gpu=index,uuid,memory.used,memory.total")
    return [Card(index, uuid, _number(used), _number(total)) for index, uuid, used, total in rows]


def filled_by_others() -> dict[Card, int]:
    """The MiB of each GPU that other programs hold. The notebook that started this process is not another."""
    own = {process.pid for process in psutil.Process().parents()}
    programs = _ask_nvidia("--query-compute-apps=pid,gpu_uuid,used_memory")
    found = {}
    for card in cards():
        held = [(int(pid), _number(size)) for pid, uuid, size, _ in programs if uuid == card.uuid]
        # A desktop takes some without being listed. In a container, no program outside it is.
        unlisted = card.used - sum(size for _, size in held)
        found[card] = sum(size for pid, size in held if pid not in own) + unlisted * (
            unlisted > card.total / 3
        )
    return found


def is_amd() -> bool:
    """Unless told the make of its GPUs, Slurm sets the variables of every make."""
    has_driver = os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")
    return ROCR in os.environ and (CUDA not in os.environ or has_driver)


def _listed(variable: str) -> list[str]:
    """CUDA reads no further than the first entry that names no device."""
    ids = [each.strip() for each in os.environ[variable].split(",")]
    bad = (n for n, each in enumerate(ids) if not (each.isdigit() or each.startswith(("GPU-", "MIG-"))))
    return ids[: next(bad, None)]


def visible_gpus() -> list[str]:
    """The inherited list of GPUs, which may hold UUIDs; with none, the job's, or all that nvidia-smi lists."""
    if is_amd():
        ids = _listed(ROCR)
        with contextlib.suppress(KeyError, IndexError, ValueError):  # HIP's numbers count within that list.
            return [ids[int(each)] for each in _listed(HIP)]
        return ids
    for variable in (HIP, CUDA):
        if variable in os.environ:
            return _listed(variable)
    ids = [card.index for card in cards()]
    if "SLURM_JOB_ID" not in os.environ:
        return ids
    given = list(
        filter(None, os.environ.get("SLURM_STEP_GPUS", os.environ.get("SLURM_JOB_GPUS", "")).split(","))
    )
    return ids if len(ids) == len(given) else given  # A cgroup numbers the job's own from 0.


def check_gpu_ids(ids: Sequence[str], where: str) -> None:
    """Refuse those that this host or job is known to lack. A trial would find no GPU, and train on the CPU."""
    known, in_job = cards(), "SLURM_JOB_ID" in os.environ
    has = visible_gpus() if in_job else [card.index for card in known]
    for name in ids if known or in_job else ():
        same = {name, *(n for card in known if card.is_named(name) for n in (card.index, card.uuid))}
        if not (same & set(has) or name.startswith("MIG-")):
            raise BadInput(
                f"{'this Slurm job' if in_job else where} has no GPU {name}; it has {', '.join(has) or 'none'}. "
                f"Change gpu_ids, or {CUDA}."
            )
