"""Read what a trial's processes wrote through `startup.event_files`: reasons why a result that looks whole is not."""

import contextlib
import json
import math
import os
import shutil
import signal
import time
from collections.abc import Iterable
from typing import Any

from jupysweep.trial.startup.event_files import EVENTS, SIGNALS, STACK, STATUS

_ENDING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU)
_WARNING = (signal.SIGUSR1, signal.SIGUSR2)  # How a cluster tells a script to save its work and exit.


def clear(address: str) -> None:
    for suffix in (SIGNALS, EVENTS):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address + suffix)
    if os.path.exists(address + STATUS):
        shutil.rmtree(address + STATUS)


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
                "ended as if it were done. Its last value does not count as a result; `jupysweep retry` runs it again."
            )
    return None


def unread(address: str, unpassed: Iterable[str]) -> tuple[list[str], list[str]]:
    """The parameters that a script's parser dropped; and those of `unpassed` that it has not asked for."""
    dropped: dict[str, None] = {}
    read = set()
    for event, name in events(address):
        if event == "dropped":
            dropped[name] = None
        elif event == "handed":
            dropped.pop(name, None)
        elif event == "read":
            read.add(name)
    if "*" in read:
        return [], []
    return [name for name in dropped if name not in read], list(unpassed)


def mistake(address: str) -> str | None:
    """Why a hook of ours ended the script, if one did."""
    return next((words for event, words in events(address) if event == "mistake"), None)


def hidden_death(
    address: str, values: Iterable[str], scored_at: float = math.inf, guarded: str = ""
) -> str | None:
    """What to say of a shell that exited 0 although a Python that trained in it did not.

    Those are the scripts that were given any of these values, each in its last run; else the one that ran longest.
    So is the one that was running at `scored_at`, unless it is named in `guarded`: the lines that handle a failure.
    """
    noted, texts = events(address), list(values)
    began = [each for event, each in noted if event == "began"]
    given = [each for each in began if any(text in " ".join(each["argv"][1:]) for text in texts)]
    if began and not given:
        ends = [each["time"] for each in began[1:]] + [time.monotonic()]
        given = [max(zip(began, ends, strict=True), key=lambda pair: pair[1] - pair[0]["time"])[0]]
    scorer = next((each for each in reversed(began) if each["time"] < scored_at < math.inf), None)
    if scorer and _script(scorer["argv"]).rpartition(" ")[2] not in guarded:
        given = sorted([*given, scorer], key=lambda each: each["time"])
    for script, process in {_script(each["argv"]): each for each in given}.items():
        status = _read(f"{address}{STATUS}/{process['pid']}")[-1:]
        said = f"The command exited with status 0, but `{script}` in it"
        if ["ended", process["pid"]] not in noted:
            return f"{said} crashed or was killed."
        if status and status[0]:
            return f"{said} exited with status {status[0]}."
    return None


def _script(argv: list[str]) -> str:
    """The interpreter and what it runs, without the arguments."""
    program = next((n for n, word in enumerate(argv) if n and not word.startswith("-")), 0)
    return " ".join(argv[: program + 1])[:200]


def events(address: str) -> list[Any]:
    return [json.loads(line) for line in _read(address + EVENTS).split(b"\n")[:-1]]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return b""
