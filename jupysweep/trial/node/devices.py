"""Find the GPUs that a process may use, and what else is using them."""

import contextlib
import functools
import os
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from jupysweep.errors import BadInput, see

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"

_DEVICE_FILE = re.compile(r"/dev/(?:nvidia\d+|kfd|dxg)")
_NO_GPUS = (0, 6, 9, 12, 127)  # nvidia-smi's statuses for success, no device, no driver, and no NVML library.
_LIST_UUIDS = """
import ctypes, uuid
cuda = ctypes.CDLL("libcuda.so.1")
count, device, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)))
for number in range(count.value):
    assert not (cuda.cuDeviceGet(ctypes.byref(device), number) or cuda.cuDeviceGetUuid(found, device))
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""


@dataclass(frozen=True)
class Card:
    """A GPU as nvidia-smi lists it. Memory is in MiB, and 0 where it does not say."""

    index: str
    uuid: str
    used: int
    total: int

    def is_named(self, name: str) -> bool:
        """Whether a trial that is given this name gets this GPU."""
        name = uuid_of(name)
        return name == self.index or (name.startswith("GPU-") and self.uuid.startswith(name))


def uuid_of(name: str) -> str:
    """The UUID of the GPU that CUDA gives this number, where CUDA may not count as nvidia-smi does; else the name.

    CUDA puts the fastest first, unless it is told otherwise. Trials are told so if no list of GPUs is inherited.
    """
    order = os.environ.get("CUDA_DEVICE_ORDER", "FASTEST_FIRST" if CUDA in os.environ else "PCI_BUS_ID")
    if order == "PCI_BUS_ID" or not name.isdigit() or int(name) >= len(uuids := _in_cuda_order()):
        return name
    return uuids[int(name)]


@functools.cache
def _in_cuda_order() -> list[str]:
    """The GPUs' UUIDs in CUDA's order. Another process asks, so that this one never opens a GPU."""
    environment = {name: value for name, value in os.environ.items() if name != CUDA}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-I", "-S", "-c", _LIST_UUIDS]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=60, check=True
        ).stdout.split()
    return []


def has_gpu_open(pid: int) -> bool:
    """Whether a process has a GPU's device file open, as each that computes on one has."""
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if _DEVICE_FILE.fullmatch(os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                    return True
    return False


def _ask_nvidia(query: str) -> tuple[list[list[str]], str | None]:
    """The rows that nvidia-smi lists, and what went wrong. With one dead GPU it may fail and list the others."""
    try:
        command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    except OSError:
        return [], None
    except subprocess.TimeoutExpired:
        return [], "it did not answer in 30 s"
    rows = ([each.strip() for each in line.split(",")] for line in listed.stdout.splitlines())
    said = " ".join((listed.stdout + listed.stderr).split())[-300:] or f"status {listed.returncode}"
    failure = None if listed.returncode in _NO_GPUS else said
    return [[*row, "", "", ""][:4] for row in rows if row[0].isdigit()], failure


def _number(text: str) -> int:
    return int(text) if text.isdigit() else 0


def cards(must_know: bool = False) -> list[Card]:
    """The GPUs that nvidia-smi lists.

    Raises:
        BadInput: With `must_know`, if nvidia-smi fails twice and lists none. The host may well have GPUs then.
    """
    query = "--query-gpu=index,uuid,memory.used,memory.total"
    rows, failure = _ask_nvidia(query)
    if failure and not rows and must_know:
        rows, failure = _ask_nvidia(query)
        if failure and not rows:
            raise BadInput(
                f"nvidia-smi fails on {socket.gethostname()}, so its GPUs are unknown: {failure}. Name those that work "
                f"in gpu_ids or {CUDA}. To train on the CPU, give resources=js.Resources(). "
                f"{see('gpus')}"
            )
    return [Card(index, uuid, _number(used), _number(total)) for index, uuid, used, total in rows]


def filled_by_others() -> dict[Card, int]:
    """The MiB of each GPU that other programs hold. The notebook that started this process is not another.

    In a container, the driver lists processes by their ids on the host, or not at all.
    """
    own = {process.pid for process in psutil.Process().parents()}
    programs, _ = _ask_nvidia("--query-compute-apps=pid,gpu_uuid,used_memory")
    listed = {int(pid) for pid, *_ in programs}
    own_unlisted = sum(map(has_gpu_open, own - listed))
    found = {}
    for card in cards():
        held = [(int(pid), _number(size)) for pid, uuid, size, _ in programs if uuid == card.uuid]
        known = [(pid, size) for pid, size in held if psutil.pid_exists(pid)]
        unknown = sorted((size for pid, size in held if not psutil.pid_exists(pid)), reverse=True)
        # Memory with no known owner may be the notebook's, or a desktop's. A little of it is let pass.
        ownerless = card.used - sum(size for _, size in known) - sum(unknown[:own_unlisted])
        found[card] = sum(size for pid, size in known if pid not in own)
        if ownerless > card.total / 3:
            found[card] += ownerless
    return found


def is_amd() -> bool:
    """Whether the GPUs are AMD's. Unless told their make, Slurm sets the variables of every make."""
    has_driver = os.path.exists("/dev/kfd") and not os.path.exists("/dev/nvidiactl")
    return ROCR in os.environ and (CUDA not in os.environ or has_driver)


def _listed(variable: str) -> list[str]:
    """The GPUs that a variable lists. CUDA reads no further than the first entry that names no device."""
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
    ids = [card.index for card in cards(must_know="SLURM_JOB_ID" not in os.environ)]
    if "SLURM_JOB_ID" not in os.environ:
        return ids
    listed = os.environ.get("SLURM_STEP_GPUS", os.environ.get("SLURM_JOB_GPUS", ""))
    given = [each for each in listed.split(",") if each]
    return ids if len(ids) == len(given) else given  # A cgroup numbers the job's own from 0.


def check_gpu_ids(ids: Sequence[str], where: str) -> None:
    """Refuse GPUs that this host or job is known to lack. A trial would find no GPU, and train on the CPU."""
    known, in_job = cards(), "SLURM_JOB_ID" in os.environ
    if not (known or in_job):
        return
    has = visible_gpus() if in_job else [card.index for card in known]
    for name in ids:
        same = {name, *(n for card in known if card.is_named(name) for n in (card.index, card.uuid))}
        if not (same & set(has) or name.startswith("MIG-")):
            raise BadInput(
                f"{'this Slurm job' if in_job else where} has no GPU {name}; it has {', '.join(has) or 'none'}. "
                f"Change gpu_ids, or {CUDA}."
            )
