"""SSH hosts: a real sshd each, with a network, a home and a /tmp of its own.

The hosts reach each other freely. Between them and the tests, nftables lets through only port 22.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

NAMES = ("h1", "h2", "h3")

_FIREWALL = """
table inet lab {
    chain input { type filter hook input priority 0; iifname "lab" ct state != established drop; }
    chain output { type filter hook output priority 0; oifname "lab" tcp dport != 22 reject; }
}
"""
# The host sees its own /tmp, and so nothing of the tests' folders. Its user's home is the folder `home`.
_BOOT = """
    read ready
    ip link set lo up && ip address add {address}/24 dev eth0 && ip link set eth0 up && hostname {name}
    mount -t tmpfs tmpfs /run && mkdir -p /run/sshd /run/host && mount --bind {folder} /run/host
    for kept in {kept}; do mkdir -p "/run/host$kept" && mount --bind "$kept" "/run/host$kept"; done
    mount --bind /run/host/passwd /etc/passwd && mount --rbind /run/host/tmp /tmp && cd /
    exec /usr/sbin/sshd -D -e -f /run/host/sshd_config
"""
_SSHD = """
HostKey /run/host/key
AuthorizedKeysFile /run/host/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
AllowTcpForwarding local
"""


def _run(*command, **more):
    subprocess.run(command, check=True, **more)


def make_key(path):
    _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return Path(f"{path}.pub").read_text()


class Hosts:
    """`home` is a home folder for the tests' side, whose `bin/ssh` knows the hosts."""

    def __enter__(self):
        self._dir = Path(tempfile.mkdtemp(prefix="hosts-", dir="/tmp"))
        self.home = self._dir / "home"
        (self.home / ".ssh").mkdir(parents=True)
        public = make_key(self.home / ".ssh/lab_key")
        _run("ip", "link", "add", "lab", "type", "bridge")
        _run("ip", "address", "add", "10.77.0.100/24", "dev", "lab")
        _run("ip", "link", "set", "lab", "up")
        _run("/usr/sbin/nft", "-f", "-", input=_FIREWALL, text=True)
        self._daemons = {name: self._boot(name, f"10.77.0.{n}", public) for n, name in enumerate(NAMES, 1)}
        with (self.home / ".ssh/config").open("a") as config:
            config.write(
                "Host behind\n HostName 10.77.0.3\n ProxyJump h1\nHost *\n"
                f" IdentityFile {self.home}/.ssh/lab_key\n ControlPath {self.home}/%C\n"
            )
        # ssh finds ~ in /etc/passwd, and not in HOME.
        (self.home / ".ssh/all").write_text(
            f"UserKnownHostsFile {self.home}/.ssh/known_hosts\nInclude {self.home}/.ssh/config\n"
        )
        (self.home / "bin").mkdir()
        (self.home / "bin/ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {self.home}/.ssh/all "$@"\n')
        (self.home / "bin/ssh").chmod(0o755)
        return self

    def __exit__(self, *_):
        for name, daemon in self._daemons.items():
            for process in self.processes(name):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            daemon.communicate()
            subprocess.run(["ip", "link", "delete", name], check=False, capture_output=True)
        _run("ip", "link", "delete", "lab")
        _run("/usr/sbin/nft", "delete", "table", "inet", "lab")
        shutil.rmtree(self._dir)

    def folder(self, name):
        """Holds the host's `home` and its `tmp`."""
        return self._dir / name

    def files(self, name):
        """Every file of the host. A worker that is leaving may remove folders during the walk."""
        return [Path(folder, each) for folder, _, names in os.walk(self.folder(name)) for each in names]

    def processes(self, name):
        """Every process in the network that was made for this host."""
        found, network = [], os.readlink(f"/proc/{self._daemons[name].pid}/ns/net")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                found += [process] * (os.readlink(f"/proc/{process.pid}/ns/net") == network)
        return found

    def are_clean(self):
        names = []
        for process in (process for name in NAMES for process in self.processes(name)):
            with contextlib.suppress(psutil.NoSuchProcess):
                names.append(process.name())
        left = [path for name in NAMES for path in self.folder(name).glob("tmp/.jupysweep-*/runner")]
        return not left and all(name.startswith("sshd") for name in names)

    @contextlib.contextmanager
    def cut_off(self, name):
        _run("ip", "link", "set", name, "nomaster")
        try:
            yield
        finally:
            _run("ip", "link", "set", name, "master", "lab")

    def _boot(self, name, address, public):
        folder = self.folder(name)
        for part in ("home", "tmp"):
            (folder / part).mkdir(parents=True)
        (folder / "authorized_keys").write_text(public)
        (folder / "sshd_config").write_text(_SSHD)
        others = [
            line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")
        ]
        (folder / "passwd").write_text("\n".join(["root:*:0:0::/run/host/home:/bin/bash", *others, ""]))
        with (
            (self.home / ".ssh/known_hosts").open("a") as known,
            (self.home / ".ssh/config").open("a") as config,
        ):
            known.write(f"{address} {make_key(folder / 'key')}")
            config.write(f"Host {name}\n HostName {address}\n User root\n")
        installed = (str(Path(__file__).parents[2]), sys.base_prefix, sys.prefix)
        kept = shlex.join(path for path in installed if path.startswith("/tmp/"))
        script = "echo\n" + _BOOT.format(name=name, address=address, folder=folder, kept=kept)
        with (folder / "sshd.log").open("w") as log:
            daemon = subprocess.Popen(
                ["unshare", "--net", "--mount", "--uts", "sh", "-ec", script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        daemon.stdout.readline()
        _run("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", str(daemon.pid))
        _run("ip", "link", "set", name, "master", "lab", "up")
        daemon.stdin.write(b"\n")
        daemon.stdin.flush()
        while "Server listening" not in (said := (folder / "sshd.log").read_text()):
            assert daemon.poll() is None, said
        return daemon
