"""Slurm's commands, with time limits, and what their words mean."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jupysweep.errors import BadInput, SweepError, see
from jupysweep.places.slurm.reasons import reason_for
from jupysweep.spec.places import Slurm
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import clock_s

TIMEOUT_S = 60

ENDED = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
    "REVOKED", "TIMEOUT",
)  # fmt: skip
SUSPENDED = ("SUSPENDED", "STOPPED")
RUNNING = ("RUNNING", *SUSPENDED, "SIGNALING", "RESIZING")

_PASSING = re.compile(
    r"MaxSubmit|MaxJobCount|Unable to contact|timed out|temporarily unavailable|Zero Bytes|Connection refused"
    r"|standby mode|queue full|GrpSubmit|did not answer|Unexpected message received|Rate limit exceeded",
    re.IGNORECASE,
)
# sbatch lets each of these variables outrank a line of the script, which says what the user asked for now.
_OUTRANKS = {
    "ACCOUNT": "-A|--account", "CONSTRAINT": "-C|--constraint", "GPUS": "--gres|--gpus|-G",
    "GPUS_PER_NODE": "--gres|--gpus|-G", "GRES": "--gres|--gpus|-G", "MEM_PER_CPU": "--mem",
    "MEM_PER_GPU": "--mem", "MEM_PER_NODE": "--mem", "PARTITION": "-p|--partition", "QOS": "-q|--qos",
    "EXPORT": "--export", "RESERVATION": "--reservation", "TIMELIMIT": "-t|--time[= ]",
}  # fmt: skip


class SlurmError(SweepError):
    """A Slurm command failed. The message is Slurm's own."""

    @property
    def may_pass(self) -> bool:
        """Whether it is worth trying again later: a full queue, or a controller that does not answer."""
        return bool(_PASSING.search(str(self)))


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str
    left_s: int | None
    nodes: str

    def is_hopeless(self, partition: str | None) -> bool:
        """Whether the job can never start. False with several partitions, since Slurm gives the reason for only one."""
        reason = reason_for(self.reason) if self.state == "PENDING" else None
        return "," not in (partition or "") and reason is not None and reason.lasts == "for ever"

    @property
    def why_never(self) -> str:
        return self.obstacle(False).replace(
            f"Job {self.id} cannot start", f"Slurm will never start job {self.id}"
        )

    def obstacle(self, others_run: bool) -> str:
        """What the user should know of the job; nothing if it runs, or only waits its turn."""
        if self.state in SUSPENDED:
            return f"Slurm has suspended job {self.id}. Its trials wait for it, and lose nothing."
        reason = None if self.state in RUNNING else reason_for(self.reason)
        if reason is None or (others_run and reason.lasts == "while"):
            return ""
        return f"Job {self.id} cannot start: {reason.cause} ({self.reason}). {reason.fix.replace('JOB', self.id)}"


def first_obstacle(jobs: Sequence[Queued]) -> str:
    others_run = any(job.state in RUNNING for job in jobs)
    return next(filter(None, (job.obstacle(others_run) for job in jobs)), "")


def asks_for_gpus(directive: str) -> bool:
    return bool(re.match(r"--gres[= ](.*,)?(gpu|shard|mps)|--gpus|-G", directive))


def check(place: Slurm, resources: Resources) -> None:
    if not resources.gpus and (line := next(filter(asks_for_gpus, place.directives), None)):
        raise BadInput(
            f"with {line} each job would hold GPUs that no trial sees. "
            "Say what a trial needs with Resources(gpus=), or --gpus."
        )
    if not shutil.which("sbatch"):
        raise BadInput(
            "sbatch is not on PATH here. Start the sweep on a Slurm login node, or use js.Local(). "
            f"{see('slurm')}"
        )


def _run(*command: str, script: str = "", timeout_s: float = TIMEOUT_S) -> str:
    # Inside a job, its own variables would leak into the new one; a user's would filter what we see.
    hidden = ("SLURM_", "SLURMD_", "SQUEUE_", "SCANCEL_", "SINFO_", "CUDA_VISIBLE_", "ROCR_VISIBLE_")
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
    environment = {k: v for k, v in os.environ.items() if k in kept or not k.startswith(hidden)}
    if "SBATCH_CLUSTERS" in environment:  # squeue and scancel must ask where sbatch submits.
        environment["SLURM_CLUSTERS"] = environment["SBATCH_CLUSTERS"]
    said = [
        name for name, flags in _OUTRANKS.items() if re.search(f"^#SBATCH ({flags})", script, re.MULTILINE)
    ]
    for name in ("WAIT", "ARRAY_INX", *said):
        environment.pop(f"SBATCH_{name}", None)
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, timeout=timeout_s, env=environment
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {timeout_s:g} s") from None
    except OSError as error:
        raise SlurmError(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{command[0]} exited with status {done.returncode}")
    return done.stdout


def submit(script: str, options: Iterable[str]) -> str:
    """Submit a job, and return its id."""
    # A notebook's own job often leaves SBATCH_EXPORT=NONE behind, which would drop all that the notebook has set.
    if "SBATCH_EXPORT" in os.environ and not re.search(r"^#SBATCH --export", script, re.MULTILINE):
        options = [*options, "--export=ALL"]
    said = _run("sbatch", "--parsable", *options, script=script)
    # A site's wrapper may print more, and a federation adds ";cluster".
    ids = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?\s*$", said, re.MULTILINE)
    if not ids:
        raise SlurmError(f"sbatch gave no job id: {said.strip()!r}")
    return str(ids[-1])


def queue(name: str | None = None, timeout_s: float = TIMEOUT_S) -> dict[str, Queued]:
    """The user's jobs of one name, or all of them, with those that ended in the last few minutes."""
    options = ["--noheader", "--all", "--array", "--sibling", "--states=all", f"--user={os.getuid()}"]
    options.append("--format=%i|%T|%L|%N|%r")
    listed = _run("squeue", *options, *([f"--name={name}"] if name else []), timeout_s=timeout_s)
    rows = (line.strip().split("|", 4) for line in listed.splitlines() if line.count("|") >= 4)
    jobs = [Queued(id_, state, why, clock_s(left), nodes) for id_, state, left, nodes, why in rows]
    # In a federation, a job that runs on one cluster is also listed as revoked on the others.
    return {job.id: job for job in sorted(jobs, key=lambda job: job.state != "REVOKED")}


def cancel(ids: Iterable[str]) -> None:
    _run("scancel", "--quiet", *ids)


def cancel_named(name: str, *options: str) -> None:
    _run("scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}", *options)


def requeue(job: str) -> None:
    for pause_s in (1, 2, 4):  # Slurm kills the job soon.
        with contextlib.suppress(SlurmError):
            _run("scontrol", "requeue", job)
            return
        time.sleep(pause_s)
    _run("scontrol", "requeue", job)


def gives_whole_nodes(partition: str | None) -> bool:
    """Whether a partition gives each job whole nodes.

    Slurm says so with `OverSubscribe=EXCLUSIVE`; from 26.05, with `Exclusive=NODE` or `Exclusive=TOPO`.
    """
    try:
        listed = _run("scontrol", "--oneliner", "show", "partition", timeout_s=5).splitlines()
    except SlurmError:
        return False
    partitions = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in listed]
    if partition:
        chosen = [each for each in partitions if each.get("PartitionName") in partition.split(",")]
    else:
        chosen = [each for each in partitions if each.get("Default") == "YES"]
    return bool(chosen) and all(
        each.get("OverSubscribe") == "EXCLUSIVE" or each.get("Exclusive") in ("NODE", "TOPO")
        for each in chosen
    )


@dataclass(frozen=True)
class Partition:
    name: str
    default: bool
    time_limit: str
    cpus: int
    memory_mb: int
    gpus: int
    nodes: int


def partitions() -> list[Partition]:
    """The partitions, each with its time limit and its largest node; none where there is no Slurm."""
    try:
        listed = _run("sinfo", "--noheader", "--exact", "--format=%P|%l|%c|%m|%D|%G", timeout_s=3)
    except SlurmError:
        return []
    found: dict[str, Partition] = {}
    for line in listed.splitlines():
        if line.count("|") < 5:
            continue
        name, limit, cpus, memory, count, gres = line.split("|", 5)
        gpus = sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)", gres)))
        sizes = [int(re.sub(r"\D.*", "", text) or 0) for text in (cpus, memory)] + [gpus]
        if old := found.get(name):
            sizes = list(map(max, sizes, (old.cpus, old.memory_mb, old.gpus)))
        found[name] = Partition(
            name.rstrip("*"), name.endswith("*"), limit, *[*sizes, int(count) + (old.nodes if old else 0)]
        )
    return list(found.values())


def own_job() -> str | None:
    """The Slurm job that this process runs in, as squeue names it."""
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")
