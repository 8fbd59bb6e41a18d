"""A runner's messages to its driver, sent together once in each turn of its loop."""

from collections.abc import Callable, Iterable
from typing import Any

from jupysweep.trial.protocol import ToDriver

Send = Callable[[list[ToDriver]], None]


class MessageQueue:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._messages: list[ToDriver] = []

    def add(self, message: ToDriver) -> None:
        self._messages.append(message)

    def add_all(self, messages: Iterable[ToDriver]) -> None:
        self._messages += messages

    def note(self, key: str, value: Any) -> None:
        """Add a note about the run, which the trial's record keeps."""
        self.add({"op": "note", "kind": "run", "key": key, "value": value})

    def flush(self) -> None:
        if self._messages:
            messages, self._messages = self._messages, []
            self._send(messages)
