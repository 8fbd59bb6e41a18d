"""Install the hooks in a trial's process. None loads a library: each waits for the trial to import it."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys

from . import arguments, c_files, event_files, imports, logged, parsers, pinning, ranks, run_folders
from .channel import ADDRESS_VARIABLE, promise_reports
from .installed import packages
from .patching import on_misfit, when_imported
from .returned import hear_hydra
from .seeds import SEED_VARIABLE, Seeds
from .wandb_run import hear_wandb
from .watch import Watch
from .workplace import Workplace

# Ignored by default, so it is safe to send to a whole process group.
STACK_SIGNAL = signal.SIGURG
WORLD_VARIABLE, PYTHON_VARIABLE = "JUPYSWEEP_WORLD", "JUPYSWEEP_PYTHON"


def install_for_files(address: str) -> Watch:
    pinning.install()
    watch = Watch(Workplace(address))
    on_misfit(lambda name, words: event_files.note_use(address, "unfit", name, words))
    c_files.install(watch)
    imports.install(watch)
    watch.install()
    return watch


def install_for_function() -> None:
    _install(function=True)


def install_for_new_process() -> None:
    """A command's, or one that a function has started."""
    address = os.environ[ADDRESS_VARIABLE]
    imports.serve_script(install_for_files(address))
    if parsers.PASSED_VARIABLE not in os.environ:
        return
    _install(function=False)
    event_files.watch_outermost()
    parsers.install()
    arguments.watch()
    when_imported("hydra._internal.hydra", hear_hydra)
    logged.install()
    when_imported("jupysweep", lambda _: promise_reports())
    when_imported("wandb.sdk.wandb_run", hear_wandb)
    if os.getpid() == os.getpgrp():  # Processes that it starts must not all draw alike.
        Seeds(int(os.environ[SEED_VARIABLE]))
    if os.environ.get(PYTHON_VARIABLE) != sys.prefix:
        event_files.note_use(address, "packages", "", packages())


def _install(function: bool) -> None:
    stacks = os.open(
        os.environ[ADDRESS_VARIABLE] + event_files.STACK, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600
    )
    faulthandler.register(STACK_SIGNAL, file=stacks)
    per_node, nodes = map(int, os.environ[WORLD_VARIABLE].split())
    if nodes > 1:  # A command's own torchrun may have started more.
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", per_node))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(package, lambda module: ranks.check_trainers(module, per_node, nodes, function))
        when_imported(package, run_folders.for_lightning)
    for package in ("lightning.pytorch", "pytorch_lightning", "lightning.fabric", "lightning_fabric"):
        when_imported(f"{package}.loggers", run_folders.for_loggers)
    when_imported("hydra._internal.hydra", run_folders.for_hydra)
    if per_node * nodes > 1:
        when_imported("torch.distributed", ranks.bound_meeting)
    if nodes == 1:
        when_imported("torch.distributed", ranks.listen_on_loopback)
