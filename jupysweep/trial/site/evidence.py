"""What a trial's processes leave for the runner to read: the signals that they caught, and what they did.

These are files and not messages, so that each is there before whatever the process prints next.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
import signal
import sys
from typing import Any

from .channel import ADDRESS_VARIABLE
from .patching import around

SIGNALS, EVENTS, STACK, USES = ".signals", ".events", ".stack", ".uses"

_OUTERMOST_VARIABLE = "JUPYSWEEP_OUTERMOST"
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK


def note(event: str, subject: Any) -> None:
    if ADDRESS_VARIABLE in os.environ:
        _append(os.environ[ADDRESS_VARIABLE] + EVENTS, [event, subject])


def note_use(address: str, kind: str, path: str, detail: Any) -> None:
    """Unlike an event, this may come from a template, before any trial."""
    _append(address + USES, [kind, path, detail])


def _append(file: str, line: Any) -> None:
    descriptor = os.open(file, _APPEND, 0o600)
    os.write(descriptor, json.dumps(line).encode() + b"\n")
    os.close(descriptor)


note_once = functools.lru_cache(None)(note)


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

    def ended(original: Any = None, *args: Any) -> None:
        # `last_value` is an exception that nothing caught.
        if os.getpid() == pid and not hasattr(sys, "last_value"):
            note("ended", pid)
        if original:
            original(*args)

    note("began", [pid, getattr(sys, "orig_argv", [])])
    atexit.register(ended)
    for name in ("_exit", "execv", "execve"):
        around(os, name, ended)
