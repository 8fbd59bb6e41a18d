"""What many sweeps and many pictures cost: in the workspace, in `jupysweep list`, in a gallery and in a trial."""

import json
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from rigs.lab import Lab

import jupysweep as js
from benchmarks import table


def paint(x):
    import numpy

    image, times = numpy.random.default_rng(0).random((3, 256, 256), "float32"), {"plain": [], "image": []}
    for _ in range(100):
        for kind, more in (("plain", {}), ("image", {"noise": js.Image(image)})):
            began = time.perf_counter()
            js.report(value=x, **more)
            times[kind].append(1000 * (time.perf_counter() - began))
    return {kind: statistics.median(each) for kind, each in times.items()}


def timed(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def run():
    space = {"x": js.uniform(0, 1)}
    first = js.Sweep(lambda x: x, space, name="s0", root="many", sampler="random", trials=200).run()
    for number in range(1, 200):
        shutil.copytree(first.path, first.path.with_name(f"s{number}"))
    command = ["env", "JUPYSWEEP_HOME=many", "jupysweep", "list", "--json"]
    cold, warm = (timed(lambda: subprocess.check_output(command)) for _ in range(2))
    assert [row["done"] for row in json.loads(subprocess.check_output(command))] == [200] * 200
    painted = js.Sweep(paint, space, sampler="random", trials=12).run(js.Local(1))
    cells = [f"js.sweeps(root={str(Path('many').absolute())!r})", f"js.open({str(painted.path)!r}).gallery()"]
    with Lab(["import jupysweep as js; js.Builder(lambda x=1: x)", *cells], viewport=(1280, 2600)) as lab:
        lab.run(0)  # The kernel and the browser have loaded their libraries.
        lab.wait_for(".js-builder")

        def opening(index, shown):
            lab.start(index)
            lab.cell(index).locator(shown).first.wait_for()

        workspace = timed(lambda: opening(1, ".js-live .js-tick"))
        gallery = timed(lambda: opening(2, ".js-live img.js-media"))
    plain, image = (statistics.median(t.metrics[k] for t in painted.trials) for k in ("plain", "image"))
    return table(
        ("", "time", "beside"),
        (
            "`jupysweep list`, 200 sweeps of 200 trials",
            f"{warm:.2f} s",
            f"{cold:.1f} s with no summaries cached",
        ),
        ("Opening their workspace", f"{workspace:.2f} s", ""),
        ("Opening a gallery of 12 trials with 100 pictures each", f"{gallery:.2f} s", ""),
        (
            "A report with 256 × 256 pixels of colour noise",
            f"{image:.1f} ms",
            f"{plain:.2f} ms with no picture",
        ),
    )
