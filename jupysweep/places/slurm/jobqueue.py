"""dask-jobqueue, which as it is imported makes Ctrl-C end the process, and fails on any thread but the main one."""

from unittest import mock

import distributed  # noqa: F401  It is loaded first, with the real `signal`.

with mock.patch("signal.signal"):
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob, slurm_format_bytes_ceil

__all__ = ["SLURMCluster", "SLURMJob", "slurm_format_bytes_ceil"]
