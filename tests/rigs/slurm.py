"""The Slurm lab as an object: four nodes, with two stand-in GPUs each."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

SCRIPT = Path(__file__).with_name("slurm-lab")
PACKAGES = "slurmctld slurmd slurm-client munge iproute2"


def is_installed():
    return all(shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin") for tool in ("slurmd", "munged"))


class SlurmLab:
    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        subprocess.run([SCRIPT, "up", self.dir], check=True)
        os.environ["SLURM_CONF"] = str(self.dir / "slurm.conf")
        return self

    def __exit__(self, *_):
        psutil.wait_procs(self._janitors(), 20)  # With no Slurm to answer, one would try for half an hour.
        subprocess.run([SCRIPT, "down", self.dir], check=True)
        del os.environ["SLURM_CONF"]
        shutil.rmtree(self.dir)

    def _janitors(self):
        return [
            each
            for each in psutil.process_iter(["cmdline", "environ"])
            if "jupysweep.places.slurm.cleanup" in (each.info["cmdline"] or ())
            and (each.info["environ"] or {}).get("SLURM_CONF") == os.environ["SLURM_CONF"]
        ]

    def run(self, *command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def jobs(self, *states):
        """The ids of the jobs in the queue, each task of an array by itself."""
        only = [f"--states={','.join(states)}"] if states else []
        return self.run("squeue", "--noheader", "--array", "--format=%i", *only).split()

    def submit(self, command, *options):
        return self.run("sbatch", "--parsable", "--output=slurm-%j.out", *options, "--wrap", command).strip()

    def clear(self):
        while jobs := self.jobs():
            subprocess.run(["scancel", "--quiet", *jobs], check=False)
            time.sleep(0.3)

    def restart(self, configuration=""):
        """Start the lab again, with an empty queue and more lines in slurm.conf."""
        subprocess.run([SCRIPT, "down", self.dir], check=True)
        subprocess.run([SCRIPT, "up", self.dir], check=True, env=os.environ | {"LAB_EXTRA": configuration})

    @contextlib.contextmanager
    def controller_frozen(self):
        pid = int((self.dir / "pid/slurmctld").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)
