"""Read what a trial's processes left in `site.evidence`: reasons why a result that looks whole is not."""

import contextlib
import json
import os
import signal
from collections.abc import Iterable
from typing import Any

from jupysweep.trial.site.evidence import EVENTS, SIGNALS, STACK

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2)  # How a cluster tells a script to save its work and exit.


def clear(address: str) -> None:
    for suffix in (SIGNALS, EVENTS):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address + suffix)


def take_stack(address: str) -> str:
    text = _read(address + STACK).decode(errors="replace")
    if text:
        os.truncate(address + STACK, 0)
    return text or "No Python stack: it is starting, or is not Python."


def cut_short(address: str, returned: bool) -> str | None:
    """What to say of a trial that ended well after it had caught a signal to end."""
    for number in _read(address + SIGNALS):
        if number in _ENDING or (number in _WARNING and not returned):
            return (
                f"The trial was sent {signal.Signals(number).name} by something other than jupysweep, and then "
                "ended as if it were done. Its last value is no result; `jupysweep retry` runs it again."
            )
    return None


def unread(address: str, unpassed: Iterable[str]) -> tuple[list[str], list[str]]:
    """The parameters that a script's parser dropped; and those of `unpassed` that it has not asked for."""
    dropped: dict[str, None] = {}
    read = set()
    for event, name in _events(address):
        if event == "dropped":
            dropped[name] = None
        elif event == "handed":
            dropped.pop(name, None)
        elif event == "read":
            read.add(name)
    return ([], []) if "*" in read else ([name for name in dropped if name not in read], list(unpassed))


def hidden_death(address: str, values: Iterable[str]) -> str | None:
    """What to say of a shell that exited 0 though the last Python that it gave these values did not end well."""
    events, texts = _events(address), list(values)
    began = [
        each for event, each in events if event == "began" and any(t in " ".join(each[1][1:]) for t in texts)
    ]
    if began and ["ended", began[-1][0]] not in events:
        return f"The command exited with status 0, but `{' '.join(began[-1][1][:2])}` in it crashed or was killed."
    return None


def _events(address: str) -> list[Any]:
    return [json.loads(line) for line in _read(address + EVENTS).split(b"\n")[:-1]]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return b""
