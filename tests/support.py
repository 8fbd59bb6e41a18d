"""What many tests need. Tests wait for events, and the limits here only end a wait that has gone wrong."""

import contextlib
import itertools
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

import jupysweep as js

REPOSITORY = Path(__file__).parent.parent
FIXTURES = REPOSITORY / "tests/fixtures"
SHARED = REPOSITORY.parent / "shared"
MODEL = "google/bert_uncased_L-2_H-128_A-2"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder ../shared")


def until(check, timeout_s=120):
    """Poll until `check()` is true, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up waiting at line {check.__code__.co_firstlineno}"
        time.sleep(0.05)
    return value


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def cli(*arguments, status=0, **more):
    done = subprocess.run(["jupysweep", *map(str, arguments)], capture_output=True, text=True, **more)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(*arguments, **more):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **more)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@contextlib.contextmanager
def running(*command, **more):
    with subprocess.Popen(list(map(str, command)), **more) as process:
        try:
            yield process
        finally:
            process.kill()


def opened(name):
    """A sweep that another process is about to create."""

    def look():
        with contextlib.suppress(js.SweepError):
            return js.open(name)

    return until(look)


def states(sweep):
    return [trial.state for trial in sweep.trials]


def failed_trial(sweep, on=None):
    """Run a sweep whose one trial must fail."""
    with pytest.raises(js.SweepError, match="Every trial failed"):
        sweep.run(on)
    (trial,) = sweep.trials
    return trial


def steps(trial):
    return [row["step"] for row in trial.history]


def reported(sweep, count):
    """Wait until this many running trials have made a report, and return them."""

    def look():
        found = [trial for trial in sweep.trials if trial.state == "running" and trial.history]
        return len(found) >= count and found

    return until(look)


def driver_pid(sweep):
    with sweep.view.reading() as state:
        (driver,) = sweep.view.summary().live.values() or state.drivers.present.values()
        return driver.join["pid"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def overlapping(trials):
    """The pairs of trials that ran at the same time, by their metrics `began` and `ended`."""
    return [
        (a, b)
        for a, b in itertools.combinations(trials, 2)
        if a.metrics["began"] < b.metrics["ended"] and b.metrics["began"] < a.metrics["ended"]
    ]


def most_at_once(trials):
    spans = [(trial.metrics["began"], trial.metrics["ended"]) for trial in trials]
    return max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)


def values(sweep):
    return [trial.metrics.get("value", trial.error) for trial in sweep.trials]


def main_program(text, *flags, **more):
    """Run text as `__main__`, as a notebook runs its cells. Returns what the user was told."""
    done = python(*flags, write("tune.py", "import jupysweep as js\n" + textwrap.dedent(text)), **more)
    return done.stdout + done.stderr


def git(*lines):
    for line in lines:
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *line.split()]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return said.strip()


def commit():
    return git("init -q", "add -A", "commit -qm work", "rev-parse HEAD")
