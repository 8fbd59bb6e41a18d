import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from rigs import network, nfs, site, slurm
from rigs.hosts import Hosts
from support import MODEL

import jupysweep as js
from jupysweep.record.folder import sweeps_in

ISOLATED = nfs.is_guest() or network.isolate()
collect_ignore = [] if nfs.is_guest() else ["system/guest"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# Many more threads than cores run here, and one that spins as it waits starves the rest.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ.update(KERAS_BACKEND="torch", HF_HUB_OFFLINE="1")
for name in [name for name in os.environ if name.startswith(("SLURM", "JUPYSWEEP_", "WANDB_"))]:
    del os.environ[name]
# A shell starts a background job with SIGINT ignored, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

MARKERS_OF_FIXTURES = {"hosts": ["ssh"], "slurm_lab": ["slurm"], "hpc": ["ssh", "slurm"], "site": ["site"]}


def _has_model():
    import huggingface_hub

    return importlib.util.find_spec("torch") and huggingface_hub.try_to_load_from_cache(
        MODEL, "model.safetensors"
    )


def _missing(marker):
    """What to install for the tests with this marker, if anything."""
    root = "" if ISOLATED else "root on Linux, for a private network, and "
    if marker == "slurm" and not (ISOLATED and slurm.is_installed()):
        return f"{root}apt-get install {slurm.PACKAGES}"
    if marker == "site" and not (ISOLATED and os.path.exists("/usr/sbin/slurmdbd")):
        return f"{root}apt-get install {slurm.PACKAGES} {site.PACKAGES}"
    if marker == "ssh" and not (
        ISOLATED and os.path.exists("/usr/sbin/sshd") and os.path.exists("/usr/sbin/nft")
    ):
        return f"{root}apt-get install openssh-server nftables"
    if marker == "torch" and not (ISOLATED and importlib.util.find_spec("lightning")):
        return f"{root}pip install torch lightning"
    if marker == "model" and not (ISOLATED and _has_model()):
        return f"{root}pip install torch, and `make test` to download {MODEL}"
    if marker == "browser" and not shutil.which("chromium"):
        return "apt-get install chromium"
    if marker == "guest" and not (
        ISOLATED and shutil.which("linux.uml") and os.path.exists("/usr/sbin/exportfs")
    ):
        return f"{root}apt-get install {nfs.PACKAGES}"
    if marker == "latex" and not (shutil.which("pdflatex") and shutil.which("pdffonts")):
        return "apt-get install texlive-latex-recommended poppler-utils"
    if marker == "root" and not ISOLATED:
        return "root on Linux"
    return None


def pytest_itemcollected(item):
    for fixture in item.fixturenames:
        for marker in MARKERS_OF_FIXTURES.get(fixture, ()):
            item.add_marker(marker)


def pytest_collection_modifyitems(items):
    """These wait for minutes on Slurm's clocks, so they start first, while other tests can use the cores."""
    items.sort(
        key=lambda item: (
            item.path.name not in ("test_slurm_faults.py", "test_guests.py", "test_slurm_jobs.py")
        )
    )


def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        if needed := _missing(marker.name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {needed}")
        if marker.name == "gpu":
            probe = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
            if not shutil.which("nvidia-smi") or subprocess.run(probe, check=False).returncode:
                pytest.skip("needs an NVIDIA GPU, and torch built for it")


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and leaves no sweep running."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    for path in sweeps_in(tmp_path / "sweeps"):
        try:
            sweep = js.open(path)
        except js.SweepError:  # The test spoilt it on purpose.
            continue
        if sweep.status in ("running", "paused"):
            sweep.stop()


@pytest.fixture(scope="session")
def slurm_lab():
    with slurm.SlurmLab() as lab:
        yield lab


@pytest.fixture
def cluster(slurm_lab):
    yield slurm_lab
    slurm_lab.clear()


@pytest.fixture
def stand_in(workdir, monkeypatch):
    """Put a shell script on PATH in place of a command."""
    (workdir / ".bin").mkdir()
    monkeypatch.setenv("PATH", f"{workdir / '.bin'}:{os.environ['PATH']}")

    def stand_in(name, body):
        (workdir / ".bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (workdir / ".bin" / name).chmod(0o755)

    return stand_in


@pytest.fixture
def hosts(monkeypatch):
    with Hosts() as hosts:
        monkeypatch.setenv("HOME", str(hosts.home))
        monkeypatch.setenv("PATH", f"{hosts.home}/bin:{os.environ['PATH']}")
        monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
        yield hosts
