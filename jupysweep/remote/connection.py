"""The one connection to a login node: the system's `ssh`, with `jupysweep.operations.login_node` at its other end.

A request and its reply are each a line of JSON. An empty line only shows that the other end lives.
"""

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
from jupysweep.spec.values import Json, printable
from jupysweep.version import SIGNATURE, __version__

GREETING = b"jupysweep-login-node "  # What comes before it is the login shell's.
SILENCE_S, GREETING_S = 15.0, 60.0
RETRY_S = 5.0  # After a failure, requests are refused at once for this long, unless they insist.
MAX_REPLY_BYTES = 1 << 28

# Never a prompt, a terminal or a port. A master connection that the user has opened is used.
_OPTIONS = (
    "BatchMode=yes",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ConnectTimeout=10",
)


class Offline(SweepError):
    """The login node cannot be reached, or its helper cannot be started."""


@functools.cache
def link_to(login: str, python: str | None) -> Link:
    return Link(login, python or "python3")


class Link:
    def __init__(self, login: str, python: str) -> None:
        self.login, self._python = login, python
        self._target = f"ssh://{login}" if re.search(r":\d+$", login) else login
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._failure, self._failed_at = "", 0.0
        self.moved = 0  # Bytes, both ways.

    def ask(self, op: str, insist: bool = True, **request: Any) -> Json:
        """Any request may be made twice, so one that meets a stale connection is made again on a new one."""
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
                    words = self._close()
                    if is_last:
                        self._failure, self._failed_at = (
                            self._explained(words or str(error)),
                            time.monotonic(),
                        )
                        raise Offline(self._failure) from None
                except BaseException:  # The reply would be taken for the next request's.
                    self._close()
                    raise
        if "error" in reply:
            raise (BadInput if reply.get("is_input") else SweepError)(f"{self.login}: {reply['error']}")
        return reply

    def _connect(self) -> None:
        # Many sites put Slurm on the PATH of a login shell alone.
        command = "exec bash -lc " + shlex.quote(f"{self._python} -P -m jupysweep.operations.login_node")
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread = bytearray()
        self._process = subprocess.Popen(
            ["ssh", "-TCx", *(f"-o{each}" for each in _OPTIONS), "--", self._target, command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},  # A jump host's ssh does not get the options.
            start_new_session=True,
        )
        theirs = self._exchange(b"", GREETING, GREETING_S)[len(GREETING) :].decode(errors="replace").strip()
        if theirs != SIGNATURE:
            raise Offline(
                f"{self.login} has jupysweep {theirs[:40]}, and this is {SIGNATURE}. Install the same one."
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

    def _close(self) -> str:
        """Returns the last that ssh has said."""
        process, self._process = self._process, None
        if process is None:
            return ""
        with process, self._errors:
            process.kill()
            process.wait()
            self._errors.seek(0)
            return self._errors.read()[-4000:].decode(errors="replace").strip()

    def _explained(self, said: str) -> str:
        ssh, lines = f"ssh {self._target}", said.splitlines()
        causes = (line for line in reversed(lines) if "UNKNOWN" not in line and "kex_exchange" not in line)
        last = printable(next(causes, lines[-1]))[:200].rstrip(".")
        if "Permission denied (" in said or "authentication failures" in said:
            return (
                f"{self.login} wants a password, a code or another key. In a terminal, run `{ssh}`, and leave it open. "
                "~/.ssh/config must give that host `ControlMaster auto` and `ControlPath ~/.ssh/%C`."
            )
        if "Host key verification failed" in said:
            return f"the key of {self.login} is unknown, or has changed. Run `{ssh}` in a terminal, and check it."
        if missing := re.search(r"No module named '?([\w.]+)", said):
            return (
                f"{self._python} on {self.login} lacks {missing[1]}. Install jupysweep {__version__} there, or name "
                "another interpreter with python=."
            )
        if "Unknown option: -P" in said:
            return f"{self._python} on {self.login} is older than Python 3.11. Name another with python=."
        if re.search(r"^bash: .*(not found|No such file|Permission denied|Is a directory)", last):
            return (
                f"{self.login} cannot run {self._python} ({last}). Name the interpreter there with python=."
            )
        return f"{self.login} cannot be reached ({last}). Check that `{ssh}` works."
