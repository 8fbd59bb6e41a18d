"""A trial process's line to its runner."""

from __future__ import annotations

import os
import socket
import sys
import threading
from typing import Any

from .wire import Wire

ADDRESS_VARIABLE = "JUPYSWEEP_RUNNER"

# A trial that needs no verdicts still waits for one now and then, so that it cannot outrun the driver.
_WINDOW = 2000


class TrialEnded(SystemExit):
    """Raised by a report when the trial must end. An unmodified script exits on it without a traceback."""


class Channel:
    def __init__(self, address: str, context: dict[str, Any] | None = None) -> None:
        self.pid = os.getpid()
        self._lock = threading.RLock()
        self._reports = 0
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(address)
        self._wire = Wire(sock)
        self.context: dict[str, Any] = context or self.ask({"op": "hello"})

    @property
    def rank(self) -> int:
        """This process's rank, whether the runner or the trial's own launcher started it."""
        group = sys.modules.get("torch.distributed")
        if group is not None and getattr(group, "is_initialized", bool)():
            return int(group.get_rank()) or int(os.environ.get("RANK", 0))
        return int(os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0)

    def tell(self, message: dict[str, Any]) -> None:
        with self._lock:
            try:
                self._wire.send(message)
            except ConnectionError:
                raise TrialEnded from None

    def ask(self, message: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            self.tell({**message, "wait": True})
            reply = self._wire.receive()
        if reply is None or reply.get("end"):
            raise TrialEnded
        return reply

    def report(
        self, op: str = "report", *, judged: bool = True, wait: bool = False, **message: Any
    ) -> dict[str, Any]:
        """Send a report, and return the verdict if one is due. Other ranks only share rank 0's verdict."""
        with self._lock:
            self._reports += 1
            wait = wait or (judged and self.context["pruning"]) or "draft" in message
            if self.rank != 0:
                return self.ask({"op": "follow", "count": self._reports}) if wait else {}
            if wait or self._reports % _WINDOW == 0:
                return self.ask({"op": op, **message})
            self.tell({"op": op, **message})
            return {}


_channel: Channel | None = None


def channel(context: dict[str, Any] | None = None) -> Channel | None:
    """This process's channel, or None outside a trial. A child of the trial opens its own."""
    global _channel
    if _channel is None or _channel.pid != os.getpid():
        address = os.environ.get(ADDRESS_VARIABLE)
        _channel = Channel(address, context) if address else None
    return _channel
