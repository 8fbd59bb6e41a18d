"""Whether a sweep stays light when its trials report every batch."""

import statistics
import subprocess
import sys
import time

import jupysweep as js
from benchmarks import table
from benchmarks.scale import drivers_peak

SIZES = ((20, 10), (20, 10_000), (100, 10_000), (100, 100_000))  # Trials, and the reports of each.
READERS = (
    "import sys; sys.argv[1:] = 'status', {!r}; from jupysweep.cli.main import main; main()",
    "import jupysweep as js; js.open({!r}).best",
)
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); "


def train(x, count):
    for step in range(1, count + 1):
        js.report(value=x + 1 / step, lr=1e-3)


def cost(code):
    began = time.monotonic()
    said = subprocess.run(
        [sys.executable, "-c", PEAK + code], check=True, capture_output=True, text=True
    ).stdout
    return time.monotonic() - began, int(said.split()[-1]) / 1024


def run():
    rows, names = [], []
    for trials, count in SIZES:
        names.append(name := f"{trials * count:,}")
        sweep = js.Sweep(train, {"x": js.uniform(0, 1), "count": count}, name=name, trials=trials).start(
            js.Local(2)
        )
        peak = drivers_peak(sweep, every_s=0.1)
        assert [row["step"] for row in sweep.wait().trials[-1].history] == list(range(1, count + 1))
        rows.append([name, f"{peak >> 20} MB"])
    for reader in READERS:
        rounds = [[cost(reader.format(name)) for name in names] for _ in range(5)]
        found = [list(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)]
        for row, (seconds, size) in zip(rows, found, strict=True):
            row.append(
                f"{seconds:.2f} s ({seconds / found[0][0]:.1f}×), {size:.0f} MB ({size / found[0][1]:.1f}×)"
            )
    return table(("reports", "the driver's peak", "`status`", "`js.open(…).best`"), *rows)
