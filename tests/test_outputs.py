"""Trials do not get each other's files."""

import os
from pathlib import Path

import pytest
from support import states, values, write

import jupysweep as js

pytestmark = pytest.mark.slow

TWO = {"x": [1, 2]}

# Both trials have written before either reads.
HEAD = """
import glob, os, pathlib, shutil, subprocess, sys, time
x = sys.argv[1][4:]
def meet(name="met"):
    open(f"{name}-{x}", "a").close()
    while len(glob.glob(f"{name}-*")) < 2: time.sleep(0.01)
"""


def both(body, **more):
    write("train.py", HEAD + body)
    return js.Sweep("train.py", TWO, sampler="grid", **more).run(js.Local(2))


@pytest.mark.parametrize(
    ("path", "writes", "reads"),
    [
        ("best.pt", "open(p, 'w').write(x)", "open(p).read()"),
        (
            "out/best.json",
            "os.makedirs('out', exist_ok=True); pathlib.Path(p).write_text(x)",
            "open(p).read()",
        ),
        ("best.pt", "open(x, 'w').write(x); os.replace(x, p)", "open(glob.glob('*.pt')[0]).read()"),
        (
            "best.pt",
            "open(x, 'w').write(x); shutil.copy(x, p)",
            "subprocess.check_output(['cat', p], text=True)",
        ),
        ("best.pt", "os.system(f'echo {x} > {p}')", "open(p).read()"),
    ],
)
def test_a_file_that_trials_write_and_read_becomes_each_ones_own(path, writes, reads):
    sweep = both(f"p = {path!r}\n{writes}\nmeet()\nprint('value:', {reads})")
    assert values(sweep) == [1, 2] == [int((trial.dir / path).read_text()) for trial in sweep.trials]
    assert [len(trial.history) for trial in sweep.trials] == [1, 1]
    assert f"Trials wrote and read {path}" in sweep.problems[0]


@pytest.mark.parametrize(
    ("writes", "reads"),
    [
        ("open(f'ck/epoch{x}.json', 'w').write(x)", "open(min(glob.glob('ck/*'))).read()"),
        (
            "[open(f'ck/{n}.txt', 'w').write('') for n in range(250)]; open('ck/block', 'w').write(x)",
            "open('ck/block').read()",
        ),
        ("open('ck/a', 'w').close(); meet('emptied'); open('ck/a', 'a').write(x)", "open('ck/a').read()"),
        ("import numpy; a = numpy.memmap('ck/a', mode='w+', shape=1); meet('made'); a[0] = int(x)", "a[0]"),
    ],
)
def test_less_plain_ways_to_get_anothers_file(writes, reads):
    os.mkdir("ck")
    assert values(both(f"{writes}\nmeet()\nprint('value:', {reads})")) == [1, 2]


def test_a_trial_whose_checkpoint_another_has_removed_runs_again():
    body = """
os.makedirs("results/checkpoint-1", exist_ok=True); open("results/checkpoint-1/m", "w").write(x)
meet()
shutil.rmtree("results/checkpoint-1") if x == "1" else None
meet("removed")
print("value:", x if x == "1" else open("results/checkpoint-1/m").read())
"""
    assert values(both(body)) == [1, 2]


def test_a_file_outside_the_project(tmp_path_factory):
    path = tmp_path_factory.mktemp("scratch") / "best.pt"
    assert values(both(f"open('{path}', 'w').write(x)\nmeet()\nprint('value:', open('{path}').read())")) == [
        1,
        2,
    ]


@pytest.mark.torch
def test_torch_save():
    assert values(
        both("import torch\ntorch.save(int(x), 'm.pt')\nmeet()\nprint('value:', torch.load('m.pt'))")
    ) == [1, 2]


def test_a_script_that_resumes_from_what_another_trial_left():
    def train(x):
        total = int(Path("last").read_text()) if os.path.exists("last") else 0
        Path("last").write_text(str(total + x))
        return total + x

    sweep = js.Sweep(train, {"x": [1, 2, 3]}, sampler="grid").run(js.Local(1))
    assert (values(sweep), sweep.trials[0].attempts) == ([1, 2, 3], 1)


def test_named_outputs_cost_no_second_run():
    write("checkpoints/stale", "9")
    body = """
assert os.listdir("checkpoints") == [] and not os.path.exists("model.pt")
os.makedirs("checkpoints/a"); open("checkpoints/a/b", "w").write(x); shutil.copy("checkpoints/a/b", "model.pt")
meet()
assert [str(each) for each in pathlib.Path("checkpoints").rglob("b")] == ["checkpoints/a/b"]
os.symlink(os.path.abspath("model.pt"), "checkpoints/a/best"); open(b"checkpoints/a/c", "wb").close()
assert open("checkpoints/a/best").read() == x and subprocess.check_output("ls", cwd="checkpoints") == b"a\\n"
shutil.rmtree("checkpoints/a")
print("value:", open(os.path.abspath("model.pt")).read())
"""
    sweep = both(body, outputs=["model.pt", "checkpoints"])
    assert [(t.metrics["value"], t.attempts, (t.dir / "model.pt").read_text()) for t in sweep.trials] == [
        (1, 1, "1"),
        (2, 1, "2"),
    ]
    assert (os.path.exists("model.pt"), os.listdir("checkpoints"), sweep.problems) == (False, ["stale"], [])


def test_a_cache_and_a_log_stay_shared():
    body = """
is_missing = not os.path.exists("cache.npy")
meet()
if is_missing: open("cache.npy", "w").write("5")
meet("filled")
open("all.csv", "a").write(x); open("all.csv").read(); open("plot.png", "w").write(x)
print("value:", open("cache.npy").read())
"""
    sweep = both(body)
    assert [(t.metrics["value"], t.attempts) for t in sweep.trials] == [(5, 1)] * 2
    assert (sorted(Path("all.csv").read_text()), sweep.problems) == (["1", "2"], [])


@pytest.mark.parametrize("outputs", [None, ["best.pt"]])
def test_where_that_cannot_be_arranged_the_sweep_stops(outputs):
    lines = ["echo $1 > best.pt", "touch met-$1", "until [ -e met-1 -a -e met-2 ]; do sleep 0.05; done"]
    write("run.sh", "\n".join([*lines, "echo value: $(cat best.pt)"]))
    sweep = js.Sweep("sh run.sh ${x}", TWO, outputs=outputs)
    with pytest.raises(js.SweepError, match=r"Trials share best\.pt.*JUPYSWEEP_TRIAL_DIR"):
        sweep.run(js.Local(2))
    assert states(sweep) == ["waiting"] * 2


@pytest.mark.parametrize("path", ["..", "/etc/x", ".", "*.pt"])
def test_an_output_must_be_under_the_working_directory(path):
    with pytest.raises(js.SweepError, match="outputs takes"):
        js.Sweep(lambda x: x, TWO, outputs=[path])
