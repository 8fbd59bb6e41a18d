"""What runs a driver's trials: Dask futures, threads of this process, or the tasks of an srun step."""
