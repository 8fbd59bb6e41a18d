"""Install the hooks in a trial's process. None loads a library: each waits for the trial to import it."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import os
import signal
import sys

from ...integrations import c_files
from . import arguments, event_files, imports, pinning
from .channel import ADDRESS_VARIABLE, promise_reports
from .installed import packages
from .parsers import PASSED_VARIABLE
from .patching import before_import, on_misfit, when_imported
from .seeds import SEED_VARIABLE, Seeds
from .watch import Watch
from .workplace import Workplace

# Ignored by default, so it is safe to send to a whole process group.
STACK_SIGNAL = signal.SIGURG
WORLD_VARIABLE, PYTHON_VARIABLE = "JUPYSWEEP_WORLD", "JUPYSWEEP_PYTHON"

# Each file of `integrations`, with the packages that it hooks. It is loaded only if the trial imports one of them.
_PACKAGES = {
    "absl": ["absl"],
    "argparse": ["argparse"],
    "click": ["click", "typer"],
    "fire": ["fire"],
    "hydra": ["hydra", "omegaconf"],
    "jsonargparse": ["jsonargparse"],
    "lightning": ["lightning", "pytorch_lightning", "lightning_fabric"],
    "mlflow": ["mlflow"],
    "tensorboard": ["torch", "tensorboardX"],
    "torch": ["torch"],
    "transformers": ["transformers"],
    "tyro": ["tyro"],
    "wandb": ["wandb"],
}
# The files that have an `install_for_script`.
_FOR_SCRIPTS = [name for name in _PACKAGES if name != "torch"]


def install_for_files(address: str) -> Watch:
    pinning.install()
    watch = Watch(Workplace(address))
    on_misfit(lambda name, words: event_files.note_use(address, "unfit", name, words))
    c_files.install(watch)
    imports.install(watch)
    watch.install()
    return watch


def install_for_function() -> None:
    _install(is_function=True)


def install_for_new_process() -> None:
    """Install the hooks in a command's process, or in one that a function has started."""
    address = os.environ[ADDRESS_VARIABLE]
    imports.serve_script(install_for_files(address))
    if PASSED_VARIABLE not in os.environ:
        return
    _install(is_function=False)
    event_files.watch_outermost()
    for name in _FOR_SCRIPTS:
        _when_needed(name, "install_for_script")
    arguments.watch()
    when_imported("jupysweep", lambda _: promise_reports())
    if os.getpid() == os.getpgrp():  # Processes that it starts must not all draw alike.
        Seeds(int(os.environ[SEED_VARIABLE]))
    if os.environ.get(PYTHON_VARIABLE) != sys.prefix:
        event_files.note_use(address, "packages", "", packages())


def _install(is_function: bool) -> None:
    stacks = os.open(
        os.environ[ADDRESS_VARIABLE] + event_files.STACK, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600
    )
    faulthandler.register(STACK_SIGNAL, file=stacks)
    per_node, nodes = map(int, os.environ[WORLD_VARIABLE].split())
    if nodes > 1:  # A command's own torchrun may have started more.
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", per_node))
    _when_needed("hydra", "install")
    _when_needed("lightning", "install", per_node, nodes, is_function)
    _when_needed("torch", "install", per_node, nodes)


def _when_needed(integration: str, function: str, *args: object) -> None:
    """Call a function of a file in `integrations` once, just before the first of its packages is imported."""

    @functools.lru_cache(None)
    def install() -> None:
        module = importlib.import_module(f"...integrations.{integration}", __package__)
        getattr(module, function)(*args)

    for package in _PACKAGES[integration]:
        before_import(package, install)
