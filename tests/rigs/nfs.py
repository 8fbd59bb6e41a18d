"""The NFS lab as an object: a real server and three client hosts. It runs only inside a guest."""

import contextlib
import re
import subprocess
import tempfile
from pathlib import Path

GUEST, SCRIPT = Path(__file__).with_name("guest-lab"), Path(__file__).with_name("nfs-lab")
PACKAGES = "user-mode-linux kmod busybox-static e2fsprogs nfs-kernel-server"


def is_guest():
    with contextlib.suppress(OSError):
        return "User Mode Linux" in Path("/proc/cpuinfo").read_text()
    return False


class NfsLab:
    """Hosts see the disk at `shared`, and the server at `export`."""

    def __init__(self, version):
        self._version = version

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(dir="/scratch"))
        self.shared, self.export = self.dir / "shared", self.dir / "export"
        self._started = []
        self("up", f"vers={self._version}")
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
        self("down")

    def __call__(self, action, *words):
        subprocess.run([SCRIPT, action, self.dir, *map(str, words)], check=True, stdout=subprocess.DEVNULL)

    def start(self, host, *command, **more):
        line = [SCRIPT, "on", self.dir, str(host), "env", "-C", self.shared, *map(str, command)]
        self._started.append(subprocess.Popen(line, **more))
        return self._started[-1]

    def links(self, state, hosts=(1, 2, 3)):
        for host in hosts:
            self("link", host, state)

    @contextlib.contextmanager
    def unexported(self):
        """Meanwhile every handle is stale."""
        where = f"10.9.0.0/16:{self.export}"
        subprocess.run(["/usr/sbin/exportfs", "-u", where], check=True)
        yield
        options = "rw,sync,no_subtree_check,no_root_squash,fsid=0"
        subprocess.run(["/usr/sbin/exportfs", "-i", "-o", options, where], check=True)

    def requests(self):
        return int(re.search(r"^rpc (\d+)", Path("/proc/net/rpc/nfsd").read_text(), re.MULTILINE)[1])
