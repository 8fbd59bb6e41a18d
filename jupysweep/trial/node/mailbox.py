"""A queue into a thread that waits on sockets."""

import collections
import contextlib
import select
import socket

from jupysweep.trial.protocol import ToRunner


class Mailbox:
    def __init__(self) -> None:
        self._messages: collections.deque[ToRunner] = collections.deque()
        self._bell, self._ringer = socket.socketpair()
        self._bell.setblocking(False)
        self._ringer.setblocking(False)

    def fileno(self) -> int:
        return self._bell.fileno()

    def put(self, message: ToRunner) -> None:
        self._messages.append(message)
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):  # Already ringing, or closed.
            self._ringer.send(b"!")

    def take_all(self) -> list[ToRunner]:
        with contextlib.suppress(BlockingIOError):
            self._bell.recv(4096)
        return [self._messages.popleft() for _ in range(len(self._messages))]

    def has_mail(self, within_s: float) -> bool:
        waiter = select.poll()
        waiter.register(self, select.POLLIN)
        return bool(waiter.poll(1000 * within_s))

    def wait_for(self, *ops: str) -> ToRunner:
        """The first message of one of these kinds. Others stay, in order."""
        others: list[ToRunner] = []
        waiter = select.poll()
        waiter.register(self, select.POLLIN)
        while True:
            others += self.take_all()
            found = next((each for each in others if each["op"] in ops), None)
            if found is not None:
                others.remove(found)
                self._messages.extendleft(reversed(others))
                if others:
                    self._ring()
                return found
            waiter.poll()

    def close(self) -> None:
        self._bell.close()
        self._ringer.close()
