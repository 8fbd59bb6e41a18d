"""Install the hooks in a trial's process. None loads a library: each waits for the trial to import it."""

from __future__ import annotations

import faulthandler
import os
import signal

from . import evidence, parsers, ranks, run_folders
from .channel import ADDRESS_VARIABLE, channel
from .patching import when_imported
from .wandb_run import hear_wandb

# Ignored by default, so it is safe to send to a whole process group.
STACK_SIGNAL = signal.SIGURG
WORLD_VARIABLE = "JUPYSWEEP_WORLD"


def install_for_function() -> None:
    _install(function=True)


def install_for_command() -> None:
    _install(function=False)
    evidence.watch_outermost()
    parsers.install()
    # Connecting tells the runner that metrics may come this way, and not only from the output.
    when_imported("jupysweep", lambda _: channel())
    when_imported("wandb.sdk.wandb_run", hear_wandb)


def _install(function: bool) -> None:
    stacks = os.open(
        os.environ[ADDRESS_VARIABLE] + evidence.STACK, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600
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
