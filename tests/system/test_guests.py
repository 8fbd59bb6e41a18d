"""Run the tests in `guest/` under a second kernel, which has NFS and cgroups of its own."""

import subprocess
import sys

import pytest
from rigs.nfs import GUEST
from support import REPOSITORY

pytestmark = [pytest.mark.guest, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    "file", sorted((REPOSITORY / "tests/system/guest").glob("test_*.py")), ids=lambda path: path.stem
)
def test_in_a_guest(file):
    command = [
        GUEST,
        "run",
        sys.executable,
        "-m",
        "pytest",
        "-xq",
        "--timeout=600",
        "--basetemp=/scratch/tests",
        file,
    ]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0 and " skipped" not in done.stdout, done.stdout[-8000:] + done.stderr
