"""The variables from which a trial names its folders.

Hydra and Lightning name a run's folder by the time, the Slurm job or a count, which trials would share.
"""

DIR_VARIABLE, RUN_VARIABLE = "JUPYSWEEP_TRIAL_DIR", "JUPYSWEEP_RUN_ID"
RESUMED_VARIABLE = "JUPYSWEEP_RESUMED"  # Empty in a first attempt.
