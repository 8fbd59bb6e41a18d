"""JSON messages, a line each, over a socket."""

from __future__ import annotations

import collections
import json
import socket
from typing import Generic, TypeVar

Out = TypeVar("Out")
In = TypeVar("In")


class Wire(Generic[Out, In]):
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._partial = bytearray()
        self._whole: collections.deque[In] = collections.deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Out) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> In | None:
        """Wait for the next message. None means that the other end has closed."""
        while not self._whole:
            if not self._fill():
                return None
        return self._whole.popleft()

    def available(self) -> list[In] | None:
        """The messages in one read of a readable socket. None means that the other end has closed."""
        if not self._fill():
            return None
        messages = list(self._whole)
        self._whole.clear()
        return messages

    def _fill(self) -> bool:
        try:
            data = self.socket.recv(1 << 16)  # A larger buffer would be mapped anew for each message.
        except ConnectionError:
            return False
        self._partial += data
        if b"\n" in data:
            lines, _, self._partial = self._partial.rpartition(b"\n")
            self._whole.extend(json.loads(b"[" + lines.replace(b"\n", b",") + b"]"))
        return bool(data)
