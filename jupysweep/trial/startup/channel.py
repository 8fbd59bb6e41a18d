"""A trial process's line to its runner."""

from __future__ import annotations

import os
import socket
import sys
import threading
from typing import TYPE_CHECKING

from .wire import Wire

if TYPE_CHECKING:
    from jupysweep.trial.protocol import Answer, Ask, Context, FromTrial, Metrics

ADDRESS_VARIABLE = "JUPYSWEEP_RUNNER"
# Set from a trial's first report on. What it writes then is no cache.
REPORTED_VARIABLE = "JUPYSWEEP_REPORTED"

# A trial that needs no verdicts still waits for one now and then, so that it cannot outrun the driver.
_WINDOW = 2000


class TrialEnded(SystemExit):
    """Raised by a report when the trial must end. An unmodified script exits on it without a traceback."""


class Channel:
    def __init__(self, address: str, context: Context | None = None) -> None:
        self.pid = os.getpid()
        self._lock = threading.RLock()
        self._reports = self._sent = 0
        self.hears_logs = True
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(address)
        self._wire: Wire[FromTrial, Answer] = Wire(sock)
        self.context: Context = context or self.ask({"op": "hello"})["value"]

    @property
    def rank(self) -> int:
        """The rank of this process, whether the runner or the trial's own launcher started it."""
        group = sys.modules.get("torch.distributed")
        if group is not None and getattr(group, "is_initialized", bool)():
            return int(group.get_rank()) or int(os.environ.get("RANK", 0))
        return int(os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0)

    def tell(self, message: FromTrial) -> None:
        with self._lock:
            try:
                self._wire.send(message)
            except ConnectionError:
                raise TrialEnded from None

    def ask(self, message: FromTrial) -> Answer:
        with self._lock:
            message["id"] = 0  # The runner gives it one of its own.
            self.tell(message)
            reply = self._wire.receive()
        if reply is None or reply.get("stop"):
            raise TrialEnded
        return reply

    def report(self, message: Metrics | Ask, judged: bool = True) -> Answer:
        """Send a report, and return the verdict if one is due. Other ranks only share rank 0's verdict."""
        with self._lock:
            self._reports += 1
            if self._reports == 1:
                os.environ[REPORTED_VARIABLE] = "1"
            wait = (judged and self.context["pruning"]) or "draft" in message or message["op"] == "judge"
            if self.rank != 0:
                return self.ask({"op": "follow", "count": self._reports}) if wait else {}
            return self._send(message, wait)

    def log(self, message: Metrics) -> None:
        """Send what was logged to a library. Most scripts do that on rank 0 alone, so no other rank follows it."""
        if self.rank == 0 and self.hears_logs:
            if self.context["metrics"][0] in message["row"]:
                os.environ[REPORTED_VARIABLE] = "1"
            self._send(message, self.context["pruning"] and self.context["metrics"][0] in message["row"])

    def _send(self, message: Metrics | Ask, wait: bool) -> Answer:
        self._sent += 1
        if wait or self._sent % _WINDOW == 0:
            return self.ask(message)
        self.tell(message)
        return {}


_channel: Channel | None = None


def channel(context: Context | None = None) -> Channel | None:
    """The channel of this process, or None outside a trial. A child of the trial opens its own."""
    global _channel
    if _channel is None or _channel.pid != os.getpid():
        address = os.environ.get(ADDRESS_VARIABLE)
        _channel = Channel(address, context) if address else None
    return _channel


def promise_reports() -> None:
    """Have the runner hold back what a script prints, since it is likely to report the same."""
    line = channel()
    if line is not None:
        line.ask({"op": "hello", "promises": True})
