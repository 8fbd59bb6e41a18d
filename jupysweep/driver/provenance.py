"""What a driver records of where its code came from."""

import importlib.metadata
import platform
import subprocess
import time

from jupysweep.clusters.events import Noted
from jupysweep.driver.events import GitRead

_PACKAGES = ("jupysweep", "optuna", "distributed", "numpy", "scikit-learn", "torch", "lightning", "jax")


def read_versions() -> Noted:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return Noted({"op": "versions", "versions": versions, "time": time.time()})


def read_git(directory: str) -> GitRead:
    """The commit of the repository around a directory, and whether its tracked files have changed."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=directory, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return GitRead(None)
    lines = done.stdout.decode(errors="replace").splitlines()
    return GitRead({"commit": lines[0].split()[-1], "dirty": any(not line.startswith("#") for line in lines)})
