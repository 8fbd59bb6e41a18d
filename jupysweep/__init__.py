"""Hyperparameter sweeps from Jupyter, on a laptop or an elastic Slurm cluster."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from jupysweep.project import import_times
from jupysweep.version import __version__ as __version__

if TYPE_CHECKING:
    from jupysweep.errors import SweepError as SweepError
    from jupysweep.notebook.builder import Builder as Builder
    from jupysweep.spec.formats.text import parameter as parameter
    from jupysweep.spec.params import choice as choice
    from jupysweep.spec.params import constant as constant
    from jupysweep.spec.params import integer as integer
    from jupysweep.spec.params import loguniform as loguniform
    from jupysweep.spec.params import uniform as uniform
    from jupysweep.spec.places import SSH as SSH
    from jupysweep.spec.places import Host as Host
    from jupysweep.spec.places import Local as Local
    from jupysweep.spec.places import Slurm as Slurm
    from jupysweep.spec.places import SlurmArray as SlurmArray
    from jupysweep.spec.policies import PBT as PBT
    from jupysweep.spec.resources import Resources as Resources
    from jupysweep.sweep import Sweep as Sweep
    from jupysweep.sweep import compare as compare
    from jupysweep.sweep import open as open
    from jupysweep.trial.process.api import current as current
    from jupysweep.trial.process.api import report as report
    from jupysweep.trial.process.api import restore as restore
    from jupysweep.trial.process.media import File as File
    from jupysweep.trial.process.media import Image as Image
    from jupysweep.workspace import sweeps as sweeps

# Every trial imports this package, so each name loads its module on first use.
_HOMES = {
    "Builder": "notebook.builder",
    "File": "trial.process.media",
    "Host": "spec.places",
    "Image": "trial.process.media",
    "Local": "spec.places",
    "PBT": "spec.policies",
    "Resources": "spec.resources",
    "SSH": "spec.places",
    "Slurm": "spec.places",
    "SlurmArray": "spec.places",
    "Sweep": "sweep",
    "SweepError": "errors",
    "choice": "spec.params",
    "compare": "sweep",
    "constant": "spec.params",
    "current": "trial.process.api",
    "integer": "spec.params",
    "loguniform": "spec.params",
    "open": "sweep",
    "parameter": "spec.formats.text",
    "report": "trial.process.api",
    "restore": "trial.process.api",
    "sweeps": "workspace",
    "uniform": "spec.params",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jupysweep' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"jupysweep.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])


def load_ipython_extension(shell: Any) -> None:
    """Register `%sweep`. IPython calls this for `%load_ext jupysweep`."""
    from jupysweep.notebook.magic import register

    register(shell)


import_times.observe()
