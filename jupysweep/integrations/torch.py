"""torch.distributed: a meeting of ranks that cannot hang, and no open ports.

Patches `distributed_c10d.rendezvous` and `TCPStore.__init__`. Both are public. Tested with torch 2.13.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import threading
from typing import Any

from ..trial.startup.channel import channel
from ..trial.startup.patching import around, when_imported


def install(ranks: int, nodes: int) -> None:
    """Guard a trial that has `ranks` processes on each of `nodes`."""
    if ranks * nodes > 1:
        when_imported("torch.distributed", _bound_meeting)
    if nodes == 1:
        when_imported("torch.distributed", _listen_on_loopback)


def _bound_meeting(distributed: Any) -> None:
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


def _listen_on_loopback(distributed: Any) -> None:
    """Whatever address its ranks meet at, torch's store listens on every interface, for anyone."""

    def init(original: Any, store: Any, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), args), **kwargs)
        is_local = given.get("host_name") in ("127.0.0.1", "localhost")
        if is_local and given.get("is_master") and given.get("master_listen_fd") is None and len(args) < 8:
            # If the port is taken, torch shares a store that it has open already, or says what is wrong.
            with contextlib.suppress(OSError):
                listener = socket.create_server(("127.0.0.1", given["port"]), backlog=1024)
                port = listener.getsockname()[1]
                if len(args) > 1:
                    args = (args[0], port, *args[2:])
                else:
                    kwargs["port"] = port
                kwargs["master_listen_fd"] = listener.detach()
        original(store, *args, **kwargs)

    if distributed.is_available() and "master_listen_fd" in (distributed.TCPStore.__init__.__doc__ or ""):
        around(distributed.TCPStore, "__init__", init)
