"""The environment variables of a trial's processes."""

import os
import re
import socket
import sys

import psutil

from jupysweep.spec.values import Json
from jupysweep.trial import startup
from jupysweep.trial.node.devices import CUDA, HIP, ROCR, is_amd
from jupysweep.trial.protocol import Gang, Order
from jupysweep.trial.startup.channel import ADDRESS_VARIABLE
from jupysweep.trial.startup.hooks import PYTHON_VARIABLE, WORLD_VARIABLE
from jupysweep.trial.startup.pinning import GPUS_VARIABLE
from jupysweep.trial.startup.run_folders import DIR_VARIABLE, RESUMED_VARIABLE, RUN_VARIABLE

_THREADS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA", "BLIS")

# Frameworks that see these take the worker's place in a launcher's layout for their own.
_HIDDEN = re.compile(
    r"SLURM_(NTASKS.*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|TASK.*|STEP.*)|(PMI|PMIX|OMPI_COMM|TORCHELASTIC|PET)_.*"
    rf"|MASTER_(ADDR|PORT)|((LOCAL|GROUP|NODE|ROLE)_)?(RANK|WORLD_SIZE)|WANDB_SERVICE|{ADDRESS_VARIABLE}"
    # A kernel's or a terminal's, by which libraries would draw on a file as on a screen, and cut long lines.
    r"|GPU_DEVICE_ORDINAL|FORCE_COLOR|CLICOLOR_FORCE|LINES|COLUMNS|JUPYSWEEP_(OUTERMOST|PARENT|PASSED|TRIAL_DIR|OWN_ROOT|REPORTED)"
)


def inherited() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not _HIDDEN.fullmatch(name)}
    if "inline" in environment.get("MPLBACKEND", ""):  # A kernel's, which cannot draw outside it.
        environment["MPLBACKEND"] = "agg"
    return environment


def threads(gang: Gang) -> int:
    return max(1, gang["cpus"] // gang["ranks"])


def for_slot(gang: Gang, devices: list[str], local_rank: int) -> dict[str, str]:
    """The variables that are the same for each trial in this slot. Modules read these as they are imported."""
    ranks, nodes, node = gang["ranks"], gang["nodes"], gang["node"]
    values: Json = {f"{library}_NUM_THREADS": threads(gang) for library in _THREADS}
    values |= {"VECLIB_MAXIMUM_THREADS": threads(gang), "LOKY_MAX_CPU_COUNT": threads(gang)}
    values |= {
        "PYTHONUNBUFFERED": 1,
        "COLUMNS": 200,
        WORLD_VARIABLE: f"{ranks} {nodes}",
        PYTHON_VARIABLE: sys.prefix,
    }
    # With no GPUs asked for, none is visible: concurrent trials would all pile onto the first.
    seen = ",".join(devices)
    if is_amd():  # ROCm applies the other two on top of its own.
        values[ROCR] = seen
        seen = ",".join(map(str, range(len(devices))))
    values |= {CUDA: seen, GPUS_VARIABLE: seen}
    if HIP in os.environ:
        values[HIP] = seen
    if devices and CUDA not in os.environ:  # The numbers are nvidia-smi's. CUDA's own go fastest first.
        values["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if "SLURM_JOB_ID" in os.environ:
        values |= _as_slurm_task(gang, local_rank)
    if nodes == 1:  # Left to themselves, ranks listen on the host's public address.
        values |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo0" if psutil.MACOS else "lo")
    if ranks * nodes > 1:
        values |= {"RANK": node * ranks + local_rank, "WORLD_SIZE": ranks * nodes, "LOCAL_RANK": local_rank}
        values |= {
            "LOCAL_WORLD_SIZE": ranks,
            "GROUP_RANK": node,
            "GROUP_WORLD_SIZE": nodes,
            "NODE_RANK": node,
        }
        values |= {"ROLE_NAME": "default", "ROLE_RANK": values["RANK"], "ROLE_WORLD_SIZE": ranks * nodes}
        values |= {"TORCHELASTIC_RUN_ID": "jupysweep"}
    return {name: str(value) for name, value in values.items()}


def for_attempt(order: Order, trial_dir: str, master: tuple[str, int]) -> dict[str, str]:
    """The variables that are new with each attempt. The PET_ ones are the defaults of a command's own torchrun."""
    gang = order["gang"]
    values: Json = {"MASTER_ADDR": master[0], "MASTER_PORT": master[1]}
    values |= {RUN_VARIABLE: order["run_id"], DIR_VARIABLE: trial_dir}
    values[RESUMED_VARIABLE] = "1" if order["files"]["resumes"] else ""
    values["PYTHONPATH"] = os.pathsep.join(filter(None, [*startup.__path__, os.environ.get("PYTHONPATH")]))
    values |= {"PET_MASTER_ADDR": master[0], "PET_MASTER_PORT": master[1]}
    values |= {"PET_RDZV_ENDPOINT": f"{master[0]}:{master[1]}", "PET_RDZV_ID": order["run_id"]}
    if gang["ranks"] * gang["nodes"] > 1:
        values |= {"TORCHELASTIC_RUN_ID": order["run_id"], "TORCHELASTIC_RESTART_COUNT": 0}
    if gang["nodes"] > 1:
        values |= {"PET_NNODES": gang["nodes"], "PET_NODE_RANK": gang["node"]}
        if "GLOO_SOCKET_IFNAME" not in os.environ and (interface := _interface_towards(master[0])):
            # Gloo would go by the host's name, which many machines map to loopback.
            values["GLOO_SOCKET_IFNAME"] = interface
    return {name: str(value) for name, value in values.items()}


def _as_slurm_task(gang: Gang, local_rank: int) -> Json:
    """Slurm's variables for a task, as if srun had started the trial's ranks and nothing else."""
    ranks, nodes, node = gang["ranks"], gang["nodes"], gang["node"]
    values: Json = {"PROCID": node * ranks + local_rank, "LOCALID": local_rank, "NODEID": node}
    values |= dict.fromkeys(("NTASKS", "NPROCS"), ranks * nodes)
    values |= dict.fromkeys(("NNODES", "JOB_NUM_NODES"), nodes)
    values |= dict.fromkeys(("NODELIST", "JOB_NODELIST"), ",".join(gang["hosts"]))
    values |= {"NTASKS_PER_NODE": ranks, "TASKS_PER_NODE": f"{ranks}(x{nodes})" if nodes > 1 else ranks}
    values |= {"CPUS_PER_TASK": threads(gang), "GTIDS": ",".join(str(node * ranks + n) for n in range(ranks))}
    # Under any other, Lightning would requeue the job and launch no ranks.
    values["JOB_NAME"] = "interactive"
    return {f"SLURM_{name}": value for name, value in values.items()}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _interface_towards(address: str) -> str | None:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((address, 9))  # Picks a route, and sends nothing.
            own = probe.getsockname()[0]
    except OSError:
        return None
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            return name
    return None
