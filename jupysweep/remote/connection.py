"""A connection to the helper on another machine, which it starts through `ssh` and starts again when needed."""

from __future__ import annotations

import functools
import json
import os
import re
import select
import shlex
import subprocess
import tempfile
import threading
import time
from typing import IO, Any

from jupysweep.errors import BadInput, SweepError
from jupysweep.remote.helper import GREETING
from jupysweep.remote.ssh import Offline, Target, last_cause, read_errors
from jupysweep.spec.values import Json
from jupysweep.version import SIGNATURE, __version__

SILENCE_S, GREETING_S = 15.0, 60.0
RETRY_S = 5.0  # After a failure, requests are refused at once for this long, unless they insist.
MAX_REPLY_BYTES = 1 << 28


@functools.cache
def to_login_node(login: str, python: str | None) -> Connection:
    """The one connection that this process has to a login node."""
    # Many sites put Slurm on the PATH of a login shell alone.
    return Connection(Target(login), python or "python3", "jupysweep.operations.login_node", "bash -lc")


class Connection:
    """Sends requests to a helper, one at a time.

    Args:
        python: Shell text that runs the interpreter there.
        module: The helper's program.
        shell: The command that runs that text.

    Attributes:
        moved: How many bytes have crossed, both ways.
    """

    def __init__(
        self, target: Target, python: str, module: str = "jupysweep.remote.helper", shell: str = "sh -c"
    ) -> None:
        self._target, self._name, self._python = target, target.name, python
        self._command = f"exec {shell} " + shlex.quote(f"{python} -P -m {module}")
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._failure, self._failed_at = "", 0.0
        self._is_given_up = False
        self.moved = 0

    def ask(self, op: str, insist: bool = True, **request: Any) -> Json:
        """Make a request. Any may be made twice, so one that meets a stale connection is made again on a new one."""
        data = json.dumps({"op": op, **request}).encode() + b"\n"
        with self._lock:
            if not (insist or self._process) and time.monotonic() < self._failed_at + RETRY_S:
                raise Offline(self._failure)
            for is_last in (self._process is None, True):
                try:
                    if self._process is None:
                        self._connect()
                    reply: Json = json.loads(self._exchange(data, b"{", SILENCE_S))
                    break
                except (OSError, EOFError, ValueError) as error:
                    words = self.close()
                    if is_last or self._is_given_up:
                        raise self._failed(self._explained(words or str(error))) from None
                except BaseException:  # The reply would be taken for the next request's.
                    self.close()
                    raise
        if "error" in reply:
            raise (BadInput if reply.get("is_input") else SweepError)(f"{self._name}: {reply['error']}")
        return reply

    def give_up(self) -> None:
        """End the request that is under way, and refuse later ones. Any thread may call this."""
        self._is_given_up = True
        if process := self._process:
            process.kill()

    def _failed(self, words: str) -> Offline:
        self._failure, self._failed_at = words, time.monotonic()
        return Offline(words)

    def _connect(self) -> None:
        if self._is_given_up:
            raise EOFError("the connection was closed")
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread = bytearray()
        self._process = self._target.start(self._command, self._errors, compress=True)
        theirs = self._exchange(b"", GREETING, GREETING_S)[len(GREETING) :].decode(errors="replace").strip()
        if theirs != SIGNATURE:
            raise self._failed(
                f"{self._name} has jupysweep {theirs[:40]}, and this is {SIGNATURE}. Install the same one."
            )

    def _exchange(self, data: bytes, start: bytes, silence_s: float) -> bytes:
        """Send the data, and return the next line that has this start."""
        assert self._process and self._process.stdin and self._process.stdout
        writing, reading, rest = self._process.stdin.fileno(), self._process.stdout.fileno(), memoryview(data)
        os.set_blocking(writing, False)
        waiter = select.poll()
        waiter.register(reading, select.POLLIN)
        if rest:
            waiter.register(writing, select.POLLOUT)
        while ready := dict(waiter.poll(1000 * silence_s)):
            if writing in ready:
                rest = rest[os.write(writing, rest) :]
                if not rest:
                    waiter.unregister(writing)
            if reading in ready:
                self._unread += (piece := os.read(reading, 1 << 20))
                self.moved += len(piece)
                if not piece or len(self._unread) > MAX_REPLY_BYTES:
                    raise EOFError("the connection closed")
                while b"\n" in piece and (end := self._unread.find(b"\n")) >= 0:
                    line, self._unread = self._unread[:end], self._unread[end + 1 :]
                    if line.startswith(start):
                        self.moved += len(data)
                        return bytes(line)
        raise TimeoutError("it does not answer")

    def close(self) -> str:
        """Hang up. Returns the last that ssh has said."""
        process, self._process = self._process, None
        if process is None:
            return ""
        with process, self._errors:
            process.kill()
            process.wait()
            return read_errors(self._errors)

    def _explained(self, said: str) -> str:
        last = last_cause(said)
        if missing := re.search(r"No module named '?([\w.]+)", said):
            return (
                f"{self._python} on {self._name} lacks {missing[1]}. Install jupysweep {__version__} there, or name "
                "another interpreter with python=."
            )
        if "Unknown option: -P" in said:
            return f"{self._python} on {self._name} is older than Python 3.11. Name another with python=."
        if re.search(r"^bash: .*(not found|No such file|Permission denied|Is a directory)", last):
            return (
                f"{self._name} cannot run {self._python} ({last}). Name the interpreter there with python=."
            )
        return self._target.explain(said)
