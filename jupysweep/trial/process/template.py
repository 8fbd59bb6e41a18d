"""The template process: it loads the objective once, then forks one trial at a time and cleans up after it.

Its standard input is a socket to the runner. When that closes, however the runner ended, so does the trial.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import contextlib
import ctypes
import faulthandler
import fcntl
import gc
import os
import resource
import select
import shutil
import signal
import socket
import sys
import traceback
from typing import NoReturn, cast

from jupysweep.errors import is_full_disk
from jupysweep.trial.process import call, relocation
from jupysweep.trial.process.forking import Preloaded
from jupysweep.trial.protocol import Fork, FromTemplate, Kill, Setup
from jupysweep.trial.startup import event_files, hooks, installed
from jupysweep.trial.startup.channel import ADDRESS_VARIABLE, channel
from jupysweep.trial.startup.watch import Watch
from jupysweep.trial.startup.wire import Wire

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_WATCHED = (signal.SIGCHLD, signal.SIGTERM)

Control = Wire[FromTemplate, Fork | Kill]


def main() -> None:
    control = Control(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    setup = cast(Setup | None, control.receive())
    if setup is None:
        return
    os.chdir(setup["cwd"])
    sys.path[:] = dict.fromkeys([*setup["import_path"], *sys.path])
    event_files.note_use(setup["address"], "packages", "", installed.packages())
    watch = hooks.install_for_files(setup["address"]) if setup["file"] else None
    preloaded = _preload(control, setup) if setup["preload"] else None
    with contextlib.suppress(ConnectionError):
        control.send({"op": "loaded" if preloaded or not setup["preload"] else "unsafe"})
        if preloaded or not setup["preload"]:
            _prepare(setup)
            try:
                _ForkServer(control, setup, preloaded, watch).serve()
            finally:
                shutil.rmtree(setup["scratch"], ignore_errors=True)
    os._exit(0)


def _preload(control: Control, setup: Setup) -> Preloaded | None:
    # While an import runs nothing reads the socket, so let its closing kill us with SIGIO.
    flags = fcntl.fcntl(control, fcntl.F_GETFL)
    fcntl.fcntl(control, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(control, fcntl.F_SETFL, flags | os.O_ASYNC)
    try:
        preloaded = Preloaded(setup, many=True)
    except BaseException:  # The trial will load it anew, and fail with the traceback on its record.
        return None
    finally:
        fcntl.fcntl(control, fcntl.F_SETFL, flags)
    return preloaded if preloaded.can_fork(control.fileno()) else None


def _prepare(setup: Setup) -> None:
    """Do once what every trial would do alike: in a fork, each page that is written to must first be copied."""
    os.environ[ADDRESS_VARIABLE] = setup["address"]
    atexit._clear()  # What the template's imports registered is not a trial's to clean up.
    if setup["file"]:
        faulthandler.enable()
        hooks.install_for_function()
        call.rehearse()


class _ForkServer:
    def __init__(
        self, control: Control, setup: Setup, preloaded: Preloaded | None, watch: Watch | None
    ) -> None:
        self._control, self._setup, self._preloaded, self._watch = control, setup, preloaded, watch
        self._libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        self._handlers = {int(number): _signal.signal(number, lambda *_: None) for number in _WATCHED}
        self._pid, self._started, self._cpu_s = 0, False, _childrens_cpu_s()
        gc.freeze()  # Else each fork's first collection copies every page of the heap.

    def serve(self) -> None:
        try:
            while True:
                readable, _, _ = select.select([self._control.socket, self._wakeup], [], [])
                if self._wakeup in readable:
                    if signal.SIGTERM in self._wakeup.recv(256):
                        self._control.send({"op": "evicted"})
                    self._reap()
                if self._control.socket in readable:
                    messages = self._control.available()
                    if messages is None:
                        return
                    for message in messages:
                        if message["op"] == "fork":
                            self._start(message)
                        elif self._started:
                            self._signal(message["signal"])
        finally:
            self._signal(signal.SIGKILL)
            if self._pid:
                os.waitpid(self._pid, 0)
            self._clear()

    def _fork(self) -> None:
        """Make the next trial's process, which waits for its order. So forking overlaps the driver's turn."""
        self._orders, theirs = map(Wire[Fork, Fork], socket.socketpair())
        self._pid = os.fork()
        if self._pid == 0:
            self._become_trial(theirs)
        theirs.socket.close()
        with contextlib.suppress(OSError):  # The child does the same; whichever is first closes the gap.
            os.setpgid(self._pid, self._pid)

    def _start(self, order: Fork) -> None:
        self._reap()
        if not self._pid:
            self._fork()
        self._started = True
        with contextlib.suppress(ConnectionError):  # It has just been killed, which `_reap` will say.
            self._orders.send(order)
        self._control.send({"op": "forked", "number": self._pid})

    def _reap(self) -> None:
        while self._pid:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid == self._pid:
                self._orders.socket.close()
                self._clear()
                if self._started:
                    self._started = False
                    self._tell_reaped(status, usage)
                    self._fork()

    def _tell_reaped(self, status: int, usage: resource.struct_rusage) -> None:
        code = os.waitstatus_to_exitcode(status)
        peak_bytes = usage.ru_maxrss * 1024 if sys.platform == "linux" else usage.ru_maxrss
        before, self._cpu_s = self._cpu_s, _childrens_cpu_s()
        self._control.send(
            {"op": "reaped", "number": code, "peak": peak_bytes, "cpu_s": self._cpu_s - before}
        )

    def _signal(self, number: int) -> None:
        if self._pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def _clear(self) -> None:
        """Kill what is left of the trial. On Linux, what left its process group has become our child."""
        self._signal(signal.SIGKILL)
        self._pid = 0
        with contextlib.suppress(ChildProcessError):
            while True:
                if os.waitpid(-1, os.WNOHANG)[0] == 0:
                    import psutil

                    for stray in psutil.Process().children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            stray.kill()
                    os.waitpid(-1, 0)

    def _become_trial(self, orders: Wire[Fork, Fork]) -> NoReturn:
        code = 1
        try:
            os.setpgid(0, 0)
            self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            for number, handler in self._handlers.items():
                _signal.signal(number, handler)  # The public one makes enums, which touches fifty pages.
            for sock in (self._control.socket, self._wakeup, self._waker, self._orders.socket):
                sock.close()
            if self._preloaded:
                self._preloaded.after_fork()
            with orders.socket:
                order = orders.receive() or sys.exit()
            os.set_blocking(1, True)  # The last trial had the same pipe.
            for name, value in order["environment"].items():
                os.environ[name] = value
            if order["cwd"]:
                os.chdir(order["cwd"])
                os.environ["PWD"] = order["cwd"]
            if order["command"]:
                _exec(order["command"])
            assert self._watch is not None
            self._watch.begin_trial()
            event_files.record_signals()
            line = channel(order["context"])
            assert line is not None
            call.run(self._objective, line, self._watch)
            code = 0
        except BaseException as error:
            if not isinstance(error, SystemExit) and not is_full_disk(error):
                traceback.print_exc()
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)

    def _objective(self) -> call.Loaded:
        assert self._watch is not None
        loaded = (self._preloaded or Preloaded(self._setup, many=False)).for_trial()
        if self._watch.workplace.own_root:
            relocation.move_files_of_main(loaded.function, self._watch.workplace.in_own)
        return loaded

    def _prctl(self, option: int, value: int) -> None:
        if self._libc:
            self._libc.prctl(option, int(value), 0, 0, 0)


def _childrens_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _exec(command: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot run {command[0]!r} in {os.getcwd()}: {error.strerror}", file=sys.stderr)
        os._exit(127)
