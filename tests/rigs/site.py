"""The site lab as an object: Slurm with accounts and limits, used by someone who is not root."""

import os
import pwd
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPT = Path(__file__).with_name("site-lab")
PACKAGES = "slurmdbd mariadb-server"
USER = pwd.getpwnam("nobody")


def _ways_in():
    """Shell lines that let any user reach Python and the project, in the lab's own mounts."""
    for needed in (Path(sys.base_prefix), Path(__file__).parents[2]):
        if closed := next((each for each in reversed(needed.parents) if not each.stat().st_mode & 1), None):
            needed, closed = shlex.quote(str(needed)), shlex.quote(str(closed))
            yield f"cd {needed}; mount -t tmpfs tmpfs {closed}; mkdir -p {needed}; mount -c --bind . {needed}"


class SiteLab:
    def __enter__(self):
        self._scratch = Path(tempfile.mkdtemp(prefix="site-", dir="/tmp"))
        self._scratch.chmod(0o755)
        self.dir, self.home = self._scratch / "lab", self._scratch / "home"
        self.home.mkdir()
        os.chown(self.home, USER.pw_uid, USER.pw_gid)
        setup = [
            "ip link set lo up; ip addr add 127.0.0.2/8 dev lo; hostname localhost",
            *_ways_in(),
            "echo; cat",
        ]
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-ec", "\n".join(setup)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        self.admin(SCRIPT, "up", self.dir, USER.pw_name)
        return self

    def __exit__(self, *_):
        self.admin(SCRIPT, "down", self.dir)
        self._holder.communicate()
        shutil.rmtree(self._scratch)

    def _line(self, *command):
        inside = [
            "nsenter",
            f"--target={self._holder.pid}",
            "--net",
            "--uts",
            "--mount",
            "env",
            "-C",
            self.home,
        ]
        return [*inside, f"SLURM_CONF={self.dir}/slurm.conf", f"HOME={self.home}", *command]

    def admin(self, *command):
        done = subprocess.run(self._line(*command), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def jupysweep(self, *arguments):
        user = ["setpriv", f"--reuid={USER.pw_uid}", f"--regid={USER.pw_gid}", "--clear-groups"]
        line = self._line(*user, sys.executable, "-m", "jupysweep", *arguments)
        return subprocess.run(line, capture_output=True, text=True)
