"""What it costs that a version covers all the data that trials read."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy
from PIL import Image

import jupysweep as js
from benchmarks import table

IMAGES, ROUNDS, TRIALS = 50_000, 3, 20

# One epoch over an image folder, with no model: decoding is all the work that watching is set against.
SCRIPT = """
import os, sys, time, numpy
from PIL import Image
began = time.perf_counter()
paths = [f"{folder}/{name}" for folder, _, names in os.walk("images") for name in names]
for path in paths[: int(sys.argv[1])]:
    with open(path, "rb") as file:
        numpy.asarray(Image.open(file).convert("RGB"), "float32").mean()
print("value:", time.perf_counter() - began)
"""


def make_images():
    image = io.BytesIO()
    Image.fromarray(numpy.random.default_rng(0).integers(0, 255, (128, 128, 3), "uint8")).save(image, "JPEG")
    for n in range(IMAGES):
        Path(f"images/{n % 100}").mkdir(parents=True, exist_ok=True)
        Path(f"images/{n % 100}/{n}.jpg").write_bytes(image.getvalue())


def epoch(name, count=IMAGES, trials=1):
    return js.Sweep(f"python epoch.py {count}", name=name, trials=trials)


def record_bytes(sweep):
    return sum(
        each.stat().st_size for part in ("ledger", "drivers") for each in (sweep.path / part).iterdir()
    )


def bytes_a_trial(count):
    few, more = (
        record_bytes(epoch(f"record-{count}-{n}", count, n).run(js.Local(1))) for n in (2, 2 + TRIALS)
    )
    return (more - few) / TRIALS


def read_again_mb():
    """By this thread alone: a process's count includes the children that it has waited for."""

    def read_bytes():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    Path("large.py").write_text("open('large.bin', 'rb').read(1); print('value: 1')")
    Path("large.bin").touch()
    os.truncate("large.bin", 8 << 30)
    js.Sweep("large.py", name="large", trials=1).run()
    before = read_bytes()
    assert len(js.Sweep("large.py", name="large", trials=1).run().trials) == 1
    return (read_bytes() - before) / 2**20


def run():
    make_images()
    Path("epoch.py").write_text(SCRIPT)
    alone, watched = [], []
    for n in range(ROUNDS):
        alone.append(float(subprocess.check_output([sys.executable, "epoch.py", str(IMAGES)]).split()[-1]))
        watched.append(epoch(f"epoch-{n}").run(js.Local(1)).best.metrics["value"])
    began = time.perf_counter()
    assert epoch("epoch-0").best
    again_s = time.perf_counter() - began
    return table(
        ("", "measured", "for scale"),
        (
            "An epoch in a trial, s",
            f"{min(watched):.2f} ({min(watched) / min(alone):.3f}×)",
            f"by hand: {min(alone):.2f}",
        ),
        ("Defining the sweep again, s", f"{again_s:.2f}", ""),
        (
            "The record of one more trial, bytes",
            f"{bytes_a_trial(5000):.0f}",
            f"if it reads no image: {bytes_a_trial(0):.0f}",
        ),
        ("Read to define and start again with an unchanged 8 GB file, MB", f"{read_again_mb():.2f}", ""),
    )
