"""A cluster behind a real sshd. Its Slurm sees nothing of the test's folder, nor the test anything of its scratch.

`ssh hpc` reaches it through a link that can be slowed and cut. On the test's side, Slurm's commands only fail.
"""

import contextlib
import os
import queue
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import psutil

from jupysweep.remote.connection import to_login_node
from jupysweep.trial.node.environment import free_port
from rigs import slurm
from rigs.hosts import make_key

_BOOT = """
    mount -t tmpfs tmpfs {hidden} && mount -t tmpfs tmpfs {dir}/scratch && mount -t tmpfs tmpfs /run
    mkdir /run/sshd && mount --bind {dir}/passwd /etc/passwd && cd /
    {lab} up {dir}/slurm
    exec /usr/sbin/sshd -D -e -f {dir}/sshd_config
"""
_SSHD = """
ListenAddress 127.0.0.1:{port}
HostKey {dir}/host_key
AuthorizedKeysFile {dir}/key.pub
PidFile none
StrictModes no
UsePAM no
"""
_SSH = """
Host hpc
 Port {link}
 IdentityFile {dir}/key
Host two-factor
 Port {link}
 ControlMaster auto
 ControlPath {dir}/master
Host behind
 Port {port}
 ProxyJump hpc
 IdentityFile {dir}/key
Host nowhere
 Port 1
Host *
 HostName 127.0.0.1
 HostKeyAlias hpc
 IdentitiesOnly yes
 IdentityFile {dir}/none
 UserKnownHostsFile {dir}/known_hosts
"""


class Link:
    """A TCP relay. Once `allowance` more bytes have passed, it drops its connections and refuses new ones."""

    def __init__(self, port):
        self._to, self.delay_s, self.allowance = port, 0.0, float("inf")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self._sockets, self.connections = self._listener.getsockname()[1], [], 0
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.allowance = 0
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def restore(self):
        self.allowance = float("inf")
        self.flowing.set()

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.allowance <= 0:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._to))
                self._sockets += [near, far]
                self.connections += 1
                for source, target in ((near, far), (far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pieces = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=(source, pieces), daemon=True).start()
                    threading.Thread(target=self._write, args=(target, pieces), daemon=True).start()

    def _read(self, source, pieces):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.allowance -= len(data)
                self.cut() if self.allowance <= 0 else pieces.put((time.monotonic() + self.delay_s, data))
        pieces.put(None)

    def _write(self, target, pieces):
        with contextlib.suppress(OSError):
            for due, data in iter(pieces.get, None):
                time.sleep(max(0, due - time.monotonic()))
                self.flowing.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class LoginNode:
    """`hidden` is the test's own folder. `options` are those of a `js.Slurm` that reaches the cluster."""

    def __init__(self, hidden):
        self._hidden = hidden

    def __enter__(self):
        self.dir = own = Path(tempfile.mkdtemp(prefix="login-", dir="/tmp"))
        for part in ("scratch", "home", "bin"):
            (own / part).mkdir()
        self.link = Link(port := free_port())
        make_key(own / "key")
        (own / "known_hosts").write_text(f"hpc {make_key(own / 'host_key')}")
        (own / "sshd_config").write_text(_SSHD.format(dir=own, port=port))
        (own / "config").write_text(_SSH.format(dir=own, port=port, link=self.link.port))
        others = [
            line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")
        ]
        (own / "passwd").write_text("\n".join([f"root:*:0:0::{own}/home:/bin/bash", *others, ""]))
        path = shlex.quote(os.environ.get("PYTHONPATH", ""))
        profile = (
            f"export SLURM_CONF={own}/slurm/slurm.conf PYTHONPATH={path}; printf '{{Welcome}}\\nNo newline'"
        )
        (own / "home/.bash_profile").write_text(profile)
        tools = dict.fromkeys(("sbatch", "squeue", "scancel", "sinfo"), f"echo $0 >> {own}/misused; exit 1")
        for name, body in (tools | {"ssh": f'exec /usr/bin/ssh -F {own}/config "$@"'}).items():
            (own / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (own / "bin" / name).chmod(0o755)
        script = _BOOT.format(dir=own, hidden=shlex.quote(str(self._hidden)), lab=slurm.SCRIPT)
        with (own / "sshd.log").open("w") as log:
            self._daemon = subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], stderr=log)
        while "Server listening" not in (said := (own / "sshd.log").read_text()):
            assert self._daemon.poll() is None, said
            time.sleep(0.05)
        self._space = os.readlink(f"/proc/{self._daemon.pid}/ns/mnt")
        self._path = mock.patch.dict(os.environ, PATH=f"{own}/bin:{os.environ['PATH']}")
        self._path.start()
        self.options = {"login": "hpc", "workdir": f"{own}/scratch/proj", "python": sys.executable}
        self.workdir = Path(
            f"/proc/{self._daemon.pid}/root{own}/scratch/proj"
        )  # A window for the test alone.
        return self

    def __exit__(self, *_):
        self._path.stop()
        self.link.close()
        to_login_node.cache_clear()
        subprocess.run([slurm.SCRIPT, "down", self.dir / "slurm"], check=True)
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._daemon.wait()
        misused = (self.dir / "misused").read_text() if (self.dir / "misused").exists() else ""
        shutil.rmtree(self.dir)
        assert not misused.replace(f"{self.dir}/bin/sinfo\n", "")  # The builder looks for a Slurm here.

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                found += [process] * (os.readlink(f"/proc/{process.pid}/ns/mnt") == self._space)
        return found

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        environment = {"SLURM_CONF": f"{self.dir}/slurm/slurm.conf", "PATH": os.defpath}
        command = ["squeue", "--noheader", "--array", "--format=%i", f"--states={states}"]
        return subprocess.run(
            command, check=True, capture_output=True, text=True, env=environment
        ).stdout.split()
