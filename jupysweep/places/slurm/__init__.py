"""Slurm: its commands, the job script, the elastic pool and job arrays."""
