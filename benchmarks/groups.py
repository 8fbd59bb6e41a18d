"""What 200 groups cost beside one: in starting a trial, and in opening the panel."""

import time
from pathlib import Path

from rigs.lab import Lab

import jupysweep as js
from benchmarks import table

SPACE = {"x": js.uniform(0, 1)}
EACH = {"method": list(range(20)), "dataset": list(range(10))}


def train(x, method=0, dataset=0):
    return x + method + dataset


def ms_a_trial(name, sampler, **settings):
    sweep = js.Sweep(train, SPACE, name=name, sampler=sampler, **settings).run(js.Local(2))
    with sweep.view.reading() as state:
        times = [trial.attempts[0].claim["time"] for trial in state.trials]
    return 1000 * (times[-1] - times[0]) / (len(times) - 1)


def run():
    one = ms_a_trial("one", "random", trials=10_000)
    many = ms_a_trial("many", "random", trials=50, each=EACH)
    one_tpe = ms_a_trial("one-tpe", "tpe", trials=200)
    many_tpe = ms_a_trial("many-tpe", "tpe", trials=15, each=EACH)
    with Lab(
        [
            "import jupysweep as js",
            *(f"js.open({str(Path('sweeps', n).absolute())!r})" for n in ("one", "many")),
        ]
    ) as lab:
        opened = []
        for index, shown in ((1, ".js-cell"), (2, ".js-group")):
            lab.restart()
            lab.run(0)
            began = time.monotonic()
            lab.start(index)
            lab.cell(index).locator(shown).first.wait_for()
            opened.append(time.monotonic() - began)
    return table(
        ("", "one group", "200 groups"),
        (
            "From one start to the next, random, 10,000 trials",
            f"{one:.1f} ms",
            f"{many:.1f} ms ({many / one:.2f}×)",
        ),
        (
            "The same with TPE: 200 trials, and 15 in each group",
            f"{one_tpe:.1f} ms",
            f"{many_tpe:.1f} ms ({many_tpe / one_tpe:.2f}×)",
        ),
        ("Opening the panel in a new kernel, 10,000 trials", *(f"{each:.1f} s" for each in opened)),
    )
