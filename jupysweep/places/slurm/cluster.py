"""dask-jobqueue's cluster and job, changed to run jupysweep's worker and to leave cancelling to the pool."""

import asyncio
from collections.abc import Callable
from typing import Any

from distributed.deploy.spec import ProcessInterface

from jupysweep.places.slurm import commands as slurm
from jupysweep.places.slurm.jobqueue import SLURMCluster, SLURMJob
from jupysweep.places.slurm.script import WORKER, JobScript

NextJob = Callable[
    [], tuple[JobScript, str, list[str]]
]  # Its script, its worker's settings file, and sbatch's options.


class _Job(SLURMJob):
    """A job that runs jupysweep's worker, and keeps sbatch's refusal for the pool to read."""

    def __init__(self, scheduler: str, name: str, next_job: NextJob, **_: Any):
        script, settings, self._options = next_job()
        super().__init__(scheduler, name, **script.job_arguments())  # type: ignore[no-untyped-call]
        self._command_template = script.command(*WORKER, settings, str(name))
        self.refusal: slurm.SlurmError | None = None

    async def start(self) -> None:
        try:
            script = self.job_script()  # type: ignore[no-untyped-call]
            self.job_id = await asyncio.to_thread(slurm.submit, script, self._options)
        except slurm.SlurmError as error:
            self.refusal = error
        await ProcessInterface.start(self)

    async def close(self) -> None:
        """Close without scancel: the pool cancels its jobs together, and again if Slurm did not hear."""
        await ProcessInterface.close(self)


class Cluster(SLURMCluster):
    """A cluster whose jobs the pool names, in `next_name`, and cancels."""

    job_cls: Any = _Job
    next_name = ""

    def _new_worker_name(self, worker_number: int) -> str:
        return self.next_name

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """Do nothing. Dask would cancel a job whose worker has gone, so a requeued job would lose its place."""
