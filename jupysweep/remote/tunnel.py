"""Carry a worker's TCP connections to its driver over the standard input and output of its `ssh`.

So no port is forwarded. It works where sshd forbids forwarding, and leaves nothing behind in a master connection.
"""

import contextlib
import itertools
import os
import socket
import struct
import threading
import time
from typing import IO

GREETING = b"jupysweep-tunnel\n"  # What comes before it is the shell's.

_HEAD = struct.Struct("!cII")  # A frame's kind, its connection's number, and the length of its data.
_OPEN, _DATA, _CLOSE = b"o", b"d", b"c"


class Tunnel:
    """A tunnel's end. `incoming` must be buffered, and `outgoing` may be either."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._writing = threading.Lock()
        self._sockets: dict[int, socket.socket] = {}
        self._pumps: dict[int, threading.Thread] = {}

    @classmethod
    def on_standard_streams(cls) -> "Tunnel":
        """Take over this process's standard input and output. What it prints then goes to standard error."""
        tunnel = cls(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        tunnel._write(b"\n" + GREETING)
        return tunnel

    def listen(self) -> int:
        """At the worker's end: carry each connection to a new port on loopback, and return that port."""
        listener = socket.create_server(("127.0.0.1", 0))

        def accept() -> None:
            for number in itertools.count():
                connection, _ = listener.accept()
                self._add(number, connection, announce=True)

        threading.Thread(target=accept, daemon=True).start()
        threading.Thread(target=self.carry, daemon=True).start()
        return int(listener.getsockname()[1])

    def carry(self, port: int | None = None) -> None:
        """Deliver what arrives until the other end hangs up. At the driver's end, connections go to this port."""
        try:
            while len(head := self._incoming.read(_HEAD.size)) == _HEAD.size:
                kind, number, length = _HEAD.unpack(head)
                data = self._incoming.read(length)
                if kind == _OPEN and port:
                    self._add(number, socket.create_connection(("127.0.0.1", port)), announce=False)
                elif connection := self._sockets.get(number):
                    with contextlib.suppress(OSError):  # Its pump sees that too, and tells the other end.
                        if kind == _DATA:
                            connection.sendall(data)
                        else:
                            connection.shutdown(socket.SHUT_WR)
        finally:
            self._shut_down(socket.SHUT_RDWR)

    def flush(self, timeout_s: float = 5) -> None:
        """Send what the connections have written so far, and close them."""
        deadline = time.monotonic() + timeout_s
        self._shut_down(socket.SHUT_RD)
        for pump in list(self._pumps.values()):
            pump.join(max(0, deadline - time.monotonic()))

    def _shut_down(self, how: int) -> None:
        for connection in list(self._sockets.values()):
            with contextlib.suppress(OSError):
                connection.shutdown(how)

    def _add(self, number: int, connection: socket.socket, announce: bool) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets[number] = connection
        if announce:
            self._write(_HEAD.pack(_OPEN, number, 0))
        pump = threading.Thread(target=self._pump, args=(number, connection), daemon=True)
        pump.start()
        self._pumps = {key: each for key, each in self._pumps.items() if each.is_alive()} | {number: pump}

    def _pump(self, number: int, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := connection.recv(1 << 18):
                self._write(_HEAD.pack(_DATA, number, len(data)) + data)
        self._write(_HEAD.pack(_CLOSE, number, 0))
        # `carry` may be using the socket, so it is closed by its last reference.
        del self._sockets[number]

    def _write(self, data: bytes) -> None:
        # If the other end has gone, `carry` sees that too.
        with self._writing, contextlib.suppress(OSError, ValueError):
            rest = memoryview(data)
            while rest:
                rest = rest[self._outgoing.write(rest) :]
            self._outgoing.flush()
