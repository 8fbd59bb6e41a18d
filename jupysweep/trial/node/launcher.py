"""The runner's handles on its template processes."""

import contextlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading

from jupysweep.trial.node import environment
from jupysweep.trial.protocol import Code, Fork, FromTemplate, Kill, Setup
from jupysweep.trial.startup.wire import Wire
from jupysweep.trial.startup.workplace import SETUP


class Launcher:
    """A template process, the socket on which its trials reach the runner, and the pipe of their `output`."""

    def __init__(
        self,
        key: object,
        code: Code,
        threads: int,
        preload: bool,
        variables: dict[str, str],
        folder: str,
    ) -> None:
        self.key = key
        self.ready = False
        self.trial_pid = 0
        # A socket's path may have about 100 bytes, and a job's TMPDIR can be longer.
        parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 60 else "/tmp"
        # It is hidden, so that its files are not taken for a trial's if TMPDIR is in the project.
        self.scratch = tempfile.mkdtemp(prefix=".jupysweep-", dir=parent)
        self.address = os.path.join(self.scratch, "runner")
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.address)
        self.listener.listen(128)
        self.listener.setblocking(False)
        about = {key: code[key] for key in ("root", "home", "snapshot", "shared")}
        with open(self.address + SETUP, "w") as file:
            json.dump(
                about | {"folder": folder, "folders": [folder, os.path.realpath(folder), *code["aliases"]]},
                file,
            )
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        self.output, log = io.FileIO(reading), io.FileIO(writing, "w")
        os.set_blocking(self.output.fileno(), False)
        with theirs, log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from jupysweep.trial.process.template import main; main()"],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                env=code["defaults"] | environment.inherited() | code["variables"] | variables,
                start_new_session=True,
            )
        self.control: Wire[Setup | Fork | Kill, FromTemplate] = Wire(ours)
        self._send(
            Setup(**code, threads=threads, preload=preload, scratch=self.scratch, address=self.address)
        )

    def start(self, order: Fork) -> None:
        self._send(order)

    def signal(self, number: int) -> None:
        self._send({"op": "kill", "signal": number})

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> int:
        """End the template and its trial. Returns the template's exit code."""
        self.control.socket.close()
        self.listener.close()
        self.output.close()
        if self.trial_pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.trial_pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if self.ready else 0.2)
        # The group has any helper that an import started.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        shutil.rmtree(self.scratch, ignore_errors=True)
        return self._process.wait()

    def _send(self, message: Setup | Fork | Kill) -> None:
        with contextlib.suppress(ConnectionError):  # The runner learns of a dead template by reading.
            self.control.send(message)


class Launchers:
    """Idle templates, kept for the next trial with the same code, devices and rank."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Launcher] = []
        self._unsafe: set[str | None] = set()
        self._code: object = None
        self._closed = False

    def take(self, setup: Code, threads: int, variables: dict[str, str], folder: str) -> Launcher:
        file, key = setup["file"], (setup, variables)
        with self._lock:
            stale = [each for each in self._idle if setup != self._code or not each.is_alive()]
            self._code = setup
            found = next((each for each in self._idle if each.key == key and each not in stale), None)
            self._idle = [each for each in self._idle if each is not found and each not in stale]
            # macOS's own libraries are not safe across a fork once they are loaded.
            preload = file is not None and file not in self._unsafe and sys.platform == "linux"
            preload = preload and not setup["live"]
        for each in stale:
            each.close()
        return found or Launcher(key, setup, threads, preload, variables, folder)

    def mark_unsafe(self, file: str | None) -> None:
        with self._lock:
            self._unsafe.add(file)

    def give_back(self, launcher: Launcher) -> None:
        with self._lock:
            if not self._closed:
                self._idle.append(launcher)
                return
        launcher.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for launcher in idle:  # They all exit at the same time.
            launcher.control.socket.close()
        for launcher in idle:
            launcher.close()
