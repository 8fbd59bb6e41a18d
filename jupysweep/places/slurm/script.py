"""The job script, on top of dask-jobqueue's header and the user's jobqueue.yaml."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import dask

from jupysweep.errors import BadInput, brief
from jupysweep.places.slurm.commands import asks_for_gpus, gives_whole_nodes
from jupysweep.places.slurm.jobqueue import SLURMJob, slurm_format_bytes_ceil
from jupysweep.spec.places import Slurm
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json

WORKER = ("-m", "jupysweep.places.dask.worker")


class JobScript:
    """The script of a place's jobs. With `asks`, it asks Slurm whether the partition gives whole nodes."""

    def __init__(
        self, place: Slurm, resources: Resources, asks: bool = False, slots: int | None = None
    ) -> None:
        self._place, self._resources, self.slots = place, resources, slots or place.slots
        self._whole_nodes = asks and bool(resources.memory) and gives_whole_nodes(place.partition)
        self._section = f"jobqueue.{place.options.get('config_name', 'slurm')}"
        if not isinstance(dask.config.get(self._section, None), dict):
            raise BadInput(
                f"jobqueue.yaml has no section {brief(place.options['config_name'])}. Check config_name=."
            )

    def option(self, name: str) -> Any:
        """An option of SLURMCluster: as given, else as in jobqueue.yaml."""
        configured = dask.config.get(f"{self._section}.{name}", None)
        return self._place.options.get(name, configured)

    def job_name(self, sweep: str, token: str) -> str:
        """A name that no other job has, since jobs are found and cancelled by it."""
        stem = self._place.options.get("job_name") or sweep
        return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', stem)[:40]}-{token}"

    def sbatch_options(self, name: str, logs: Path, pattern: str = "%j") -> list[str]:
        """Options that go on the command line, where they outrank any directive and need no quoting."""
        output = f"{str(logs).replace('%', '%%')}/{pattern}.log"
        return [f"--job-name={name}", f"--output={output}", f"--error={output}", "--open-mode=append"]

    def logs(self, default: Path) -> Path:
        given = self.option("log_directory")
        return Path(os.path.abspath(os.path.expanduser(given))) if given else default

    def job_arguments(self) -> Json:
        """The keyword arguments of dask-jobqueue's SLURMJob."""
        place, resources = self._place, self._resources
        # dask-jobqueue's own default is half an hour. Only the user's files count.
        walltime = place.walltime or dask.config.get(f"{self._section}.walltime", None, dask.config.collect())
        memory = resources.memory_bytes and slurm_format_bytes_ceil(resources.memory_bytes * self.slots)
        configured = self.option("memory") and slurm_format_bytes_ceil(
            dask.utils.parse_bytes(self.option("memory"))
        )
        memory = memory or self.option("job_mem") or configured
        skip = ["#SBATCH -J ", "#SBATCH -n ", "#SBATCH -e ", "#SBATCH -o "]
        skip += [line for line, value in (("#SBATCH -t ", walltime), ("#SBATCH --mem=", memory)) if not value]
        given = [*(self.option("job_extra_directives") or self.option("job_extra") or ()), *place.directives]
        if resources.memory and (self._whole_nodes or "--exclusive" in given):
            memory = "0"  # All of the node's. Slurm would keep the job to what one trial needs.
        for line, rival in (("--mem=", "--mem-per-"), ("--cpus-per-task=", "--cpus-per-gpu")):
            if any(each.startswith(rival) for each in given):  # sbatch refuses the two together.
                skip.append(f"#SBATCH {line}")
        own = [f"--nodes={resources.nodes}", "--ntasks-per-node=1"]
        return {
            "config_name": self._section.removeprefix("jobqueue."),
            "queue": place.partition,
            "account": place.account,
            "walltime": walltime,
            "cores": resources.cores * self.slots,
            "job_cpu": self._cpus,
            "processes": 1,
            "memory": "1GB",  # SLURMJob insists on one, for a worker command that is not used.
            "job_mem": memory,
            "shebang": self.option("shebang"),
            "job_directives_skip": [*(self.option("job_directives_skip") or ()), *skip],
            "job_extra_directives": [*filter(self._is_allowed, own), *self._with_gpus(given)],
            "job_script_prologue": [*(self.option("job_script_prologue") or ()), *place.prologue],
        }

    @property
    def _cpus(self) -> int:
        return int(self.option("job_cpu") or self._resources.cores * self.slots)

    def _is_allowed(self, directive: str) -> bool:
        return not any(each in f"#SBATCH {directive}" for each in self.option("job_directives_skip") or ())

    def _with_gpus(self, given: list[str]) -> list[str]:
        """The directives, with a --gres for the GPUs unless one of them asks for GPUs in the site's own way."""
        place, resources = self._place, self._resources
        if not resources.gpus or any(map(asks_for_gpus, given)) or not self._is_allowed("--gres=gpu:"):
            return given
        count = resources.gpus_for(self.slots)
        gpus = f"gpu:{place.gpu_type}:{count}" if place.gpu_type else f"gpu:{count}"
        # Only the last --gres counts, so the GPUs join any other.
        others = [line for line in given if re.match(r"--gres[= ]", line)]
        merged = ",".join([gpus, *(line[len("--gres=") :].strip() for line in others[-1:])])
        return [f"--gres={merged}", *(line for line in given if line not in others)]

    def command(self, *arguments: str) -> str:
        """The last line of the script, which runs Python once on each node."""
        python = self.option("python") or shlex.quote(sys.executable)  # The user's may be a whole command.
        launcher = ""
        if self._resources.nodes > 1:
            # Since 22.05, srun does not inherit the job's CPUs for each task. It does inherit --export=NONE.
            cpus = f'--cpus-per-task="${{SLURM_CPUS_PER_TASK:-{self._cpus}}}"'
            launcher = f"srun --ntasks-per-node=1 {cpus} --export=ALL --kill-on-bad-exit=1 "
        return f"exec {launcher}{python} -P {shlex.join(arguments)}"

    def agent(self, folder: str) -> str:
        return self._text(
            "-m", "jupysweep", "agent", folder, "--slots", str(self.slots), "--fill", "--requeue"
        )

    def preview(self, array: bool) -> str:
        return self.agent("SWEEP_FOLDER") if array else self._text(*WORKER, "SETTINGS_FILE", "JOB")

    def _text(self, *arguments: str) -> str:
        job = SLURMJob("unused", "unused", **self.job_arguments())
        job._command_template = self.command(*arguments)
        return str(job.job_script())
