"""What a trial's processes leave for the runner to read: the signals that they caught, and what they did.

These are files and not messages, so that each is there before whatever the process prints next.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import signal
import sys
import time
from typing import Any, NoReturn

from .channel import ADDRESS_VARIABLE
from .patching import around

SIGNALS, EVENTS, STACK, USES = ".signals", ".events", ".stack", ".uses"
STATUS = ".status"  # A folder. Its files are named by process ids, and end in their exit statuses.

_OUTERMOST_VARIABLE = "JUPYSWEEP_OUTERMOST"
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK


def note(event: str, subject: Any) -> None:
    if ADDRESS_VARIABLE in os.environ:
        _append(os.environ[ADDRESS_VARIABLE] + EVENTS, [event, subject])


def note_use(address: str, kind: str, path: str, detail: Any) -> None:
    """Note a use of a file. Unlike an event, it may come from a template, before any trial."""
    _append(address + USES, [kind, path, detail])


def _append(file: str, line: Any) -> None:
    descriptor = os.open(file, _APPEND, 0o600)
    os.write(descriptor, json.dumps(line).encode() + b"\n")
    os.close(descriptor)


note_once = functools.lru_cache(None)(note)


def refuse(words: str) -> NoReturn:
    """End a script whose sweep is defined wrongly. The trial fails with these words, whatever a shell makes of it."""
    note("mistake", words)
    sys.exit(f"jupysweep: {words}")


def record_signals() -> None:
    """A trial with a handler of its own may stop early and exit 0. Python writes each signal's number here."""
    signal.set_wakeup_fd(os.open(os.environ[ADDRESS_VARIABLE] + SIGNALS, _APPEND, 0o600))
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def watch_outermost() -> None:
    """What a script does to its own children is its business. A shell, though, may hide how Python ended."""
    pid = os.getpid()
    if os.environ.setdefault(_OUTERMOST_VARIABLE, str(pid)) != str(pid):
        return
    record_signals()
    if pid == os.getpgrp():
        return

    os.makedirs(folder := os.environ[ADDRESS_VARIABLE] + STATUS, exist_ok=True)
    status_file = f"{folder}/{pid}"

    def ended() -> None:
        # `last_value` is an exception that nothing caught.
        if os.getpid() == pid and not hasattr(sys, "last_value"):
            note("ended", pid)

    def replace(original: Any, *args: Any) -> None:
        ended()
        original(*args)

    def exit_now(original: Any, status: int) -> None:
        if os.getpid() == pid:
            with open(status_file, "ab") as file:
                file.write(bytes([status % 256]))
        replace(original, status)

    note(
        "began",
        {"pid": pid, "argv": getattr(sys, "orig_argv", ["python", *sys.argv]), "time": time.monotonic()},
    )
    atexit.register(ended)
    around(os, "_exit", exit_now)
    for name in ("execv", "execve"):
        around(os, name, replace)
    _record_exit_status(status_file)


def _record_exit_status(file: str) -> None:
    """No Python code learns the status of `sys.exit`, but glibc's `on_exit` hands it to a C function: here `fputc`."""
    try:
        import ctypes

        libc = ctypes.CDLL(None)
        on_exit = libc.on_exit
    except (ImportError, AttributeError):
        return
    libc.fopen.restype = ctypes.c_void_p
    if stream := libc.fopen(os.fsencode(file), b"ae"):
        on_exit(libc.fputc, ctypes.c_void_p(stream))
        descriptor = libc.fileno(ctypes.c_void_p(stream))
        opened = os.fstat(descriptor)

        def silence() -> None:
            """A fork's status is not this process's."""
            with contextlib.suppress(OSError):
                if os.path.samestat(opened, os.fstat(descriptor)):
                    null = os.open(os.devnull, os.O_WRONLY)
                    os.dup2(null, descriptor, inheritable=False)
                    os.close(null)

        os.register_at_fork(after_in_child=silence)
