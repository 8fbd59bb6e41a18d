"""Guards for a trial's ranks: the right number of them, a meeting that cannot hang, and no open ports."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import sys
import threading
from typing import Any

from .channel import channel
from .patching import after, around


def check_trainers(lightning: Any, ranks: int, nodes: int, function: bool) -> None:
    """Left alone, a Trainer of the wrong size hangs, or trains a separate model on each rank."""

    def check(trainer: Any, *args: Any, **kwargs: Any) -> None:
        has = f"Trainer(devices={trainer.num_devices}, num_nodes={trainer.num_nodes})"
        if ranks * nodes == 1:
            reruns_script = "SubprocessScript" in _launcher_name(trainer)
            if trainer.num_nodes == 1 and not (function and reruns_script and trainer.num_devices > 1):
                return
        elif (trainer.num_devices, trainer.num_nodes) == (ranks, nodes) or _has_met():
            return  # After the ranks have met, a Trainer of one device is how Lightning advises testing.
        raise RuntimeError(
            f"{has} disagrees with Resources(ranks={ranks}, nodes={nodes}). Use Trainer(devices={ranks}, "
            f"num_nodes={nodes}), or Resources(ranks={trainer.num_devices}, nodes={trainer.num_nodes})."
        )

    after(lightning.Trainer, "__init__", check)
    environment = sys.modules.get(lightning.__name__ + ".plugins.environments")
    if environment is not None and ranks * nodes > 1:
        # The check above says the same as this one, and also what to change.
        environment.TorchElasticEnvironment.validate_settings = lambda *args, **kwargs: None


def _launcher_name(trainer: Any) -> str:
    return type(trainer.strategy.launcher).__name__


def _has_met() -> bool:
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)())


def bound_meeting(distributed: Any) -> None:
    """Torch waits half an hour for a rank that never comes, in silence."""
    meet = getattr(distributed.distributed_c10d, "rendezvous", None) if distributed.is_available() else None
    if meet is None:
        return
    limit_s = float(os.environ.get("JUPYSWEEP_MEET_S", 300))

    def give_up() -> None:
        error = (
            f"waited {limit_s:g} s in init_process_group for the other ranks, at "
            f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}. Every rank must call it, "
            "with the RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT that it was given, and the nodes must "
            "reach that port. If a rank is only slow, raise JUPYSWEEP_MEET_S."
        )
        line = channel()
        if line is not None:
            line.tell({"op": "result", "outcome": {"state": "failed", "error": error}})

    @functools.wraps(meet)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        meetings = meet(*args, **kwargs)
        while True:
            timer = threading.Timer(limit_s, give_up)
            timer.daemon = True
            timer.start()
            try:
                met = next(meetings)
            finally:
                timer.cancel()
            yield met

    distributed.distributed_c10d.rendezvous = bounded


def listen_on_loopback(distributed: Any) -> None:
    """Whatever address its ranks meet at, torch's store listens on every interface, for anyone."""

    def init(original: Any, store: Any, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), args), **kwargs)
        is_local = given.get("host_name") in ("127.0.0.1", "localhost")
        if is_local and given.get("is_master") and given.get("master_listen_fd") is None and len(args) < 8:
            # If the port is taken, torch shares a store that it has open already, or says what is wrong.
            with contextlib.suppress(OSError):
                listener = socket.create_server(("127.0.0.1", given["port"]), backlog=1024)
                port = listener.getsockname()[1]
                args = (args[0], port, *args[2:]) if len(args) > 1 else args
                kwargs.update(
                    {"master_listen_fd": listener.detach()}, **({} if len(args) > 1 else {"port": port})
                )
        original(store, *args, **kwargs)

    if distributed.is_available() and "master_listen_fd" in (distributed.TCPStore.__init__.__doc__ or ""):
        around(distributed.TCPStore, "__init__", init)
