"""Small random programs of file operations give the same results in a sweep as when they are run by hand."""

import os
import random
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import SHARED, needs_shared, python, write

import jupysweep as js

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:program.libc cannot be sent")]

SEEDS = int(os.environ.get("FILE_PROGRAMS", "16"))
XS = [1, 2, 3]

HELPERS = """
import ctypes, glob, os, pathlib, shutil, time
libc = ctypes.CDLL(None)

def in_python(path, text):
    pathlib.Path(path).write_text(text)

def in_c(path, text):
    file = libc.creat(path.encode(), 0o644)
    libc.write(file, text.encode(), len(text))
    libc.close(file)

def in_shell(path, text):
    os.system(f"printf {text} > {path}")

def atomically(path, text):
    draft = f"{path}.{os.getpid()}"
    in_python(draft, text)
    os.replace(draft, path)

def read(path):
    return int(pathlib.Path(path).read_text()) if os.path.exists(path) else 0
"""
BEFORE = {"data/a.csv": "5", "data/b.csv": "6", "start.bin": "7", "conf.json": "8", "out/keep.txt": "9"}
WRITTEN = ["model.pt", "out/model.pt", "data/model.pt", "start.bin", "conf.json", "../beside.pt"]


def step(rng):
    """One statement. It may add to `seen` only what a run by hand always gives."""
    path, writer = rng.choice(WRITTEN), rng.choice(["in_python", "in_c", "in_shell", "atomically"])
    cache = rng.choice(["tokens.pkl", "data/tokens.pkl"])
    return rng.choice(
        [
            f"{writer}({path!r}, str(x * 100))",
            f"{writer}({path!r}, str(x * 100)); time.sleep(0.05); seen.append(read({path!r}))",
            f"seen.append(read({path!r})); {writer}({path!r}, str(seen[-1] + x))",
            f"{writer}(f'model-{{x}}.pt', str(x)); seen.append(read(f'model-{{x}}.pt'))",
            f"os.path.exists({cache!r}) or atomically({cache!r}, '4'); seen.append(read({cache!r}))",
            "seen.append(sum(map(read, glob.glob('data/*.csv'))))",
            "seen.append(sum(map(read, pathlib.Path('data').rglob('*.csv'))))",
            f"seen.append(read({rng.choice(list(BEFORE))!r}))",
            "print(x, file=open('log.txt', 'a'))",
            "os.makedirs('run', exist_ok=True); in_python('run/m', str(x)); seen.append(read('run/m'))",
            "report(value=0)",
        ]
    )


def program(rng):
    steps = "".join(f"    {step(rng)}\n" for _ in range(rng.randint(2, 5)))
    return f"""{HELPERS}
def train(x, report=None):
    if report is None:
        from jupysweep import report
    seen = []
{steps}    report(value=sum(each * 31**n for n, each in enumerate(seen)))

if __name__ == "__main__":
    import sys
    train(int(sys.argv[1]), lambda value: print("value:", value, flush=True))
"""


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_gives_what_it_gives_by_hand(seed, workdir, monkeypatch):
    rng = random.Random(seed)
    text = program(rng)
    for name, contents in (BEFORE | {"program.py": text}).items():
        write(f"swept/project/{name}", contents)
    by_hand = []
    for x in XS:
        shutil.copytree("swept", f"by-hand-{x}")
        by_hand.append(int(python("program.py", x, cwd=f"by-hand-{x}/project").stdout.split()[-1]))
    os.chdir("swept/project")
    monkeypatch.syspath_prepend(os.getcwd())
    objective = rng.choice(["python program.py ${x}", "program:train"])
    if objective == "program:train":
        objective = __import__("program").train
    sweep = js.Sweep(objective, {"x": XS}, sampler="grid", minimize="value")
    try:
        sweep.run(js.Local(rng.choice([1, 2])))
    except js.SweepError as error:
        # What C code replaces cannot be copied first. Outside the project, it is not known to be a trial's.
        named = re.search(
            r"Trials read (start.bin) and then replace it|(\S+/beside.pt) keeps changing", str(error)
        )
        assert named and re.search(rf"in_(c|shell)\('{named[1] or named[2]}", text), text[len(HELPERS) :]
        return
    current = sorted((each for each in sweep.trials if not each.earlier), key=lambda each: each.params["x"])
    assert [each.metrics.get("value", each.error) for each in current] == by_hand, text[len(HELPERS) :]


def habits():
    if not SHARED.is_dir():
        return {}, ""
    names = {"__name__": __name__}
    exec((SHARED / "cases/habits.py").read_text(), names)
    return names["HABITS"], names["HEAD"]


HABITS, HEAD = habits()


@needs_shared
@pytest.mark.parametrize("name", HABITS)
def test_a_scripts_habit_is_right_in_a_function_too(name, tmp_path_factory, monkeypatch):
    habit, outside = HABITS[name], tmp_path_factory.mktemp("outside")
    head = HEAD.replace("x = int(sys.argv[1][4:])\n", "").replace("sys.argv[2]", repr(f"{outside}/marker"))
    body = habit.body.replace("print('value: 9', flush=True)", "js.report(value=9)")
    lines = ['count("runs")', *body.splitlines(), "js.report(value=value)"]
    text = head.replace('count("runs")', "import jupysweep as js\ndef train(x):")
    for path, contents in (habit.files | {"model.py": text + "".join(f"    {n}\n" for n in lines)}).items():
        os.utime(write(path, contents), (1e9, 1e9))
    monkeypatch.syspath_prepend(os.getcwd())
    sys.modules.pop("model", None)
    sweep = js.Sweep(__import__("model").train, {"x": [1, 2, 3, 4]}, sampler="grid", minimize="value")
    sweep.run(js.Local(habit.slots))
    current = sorted((each for each in sweep.trials if not each.earlier), key=lambda each: each.params["x"])
    assert tuple(each.metrics.get("value", each.error) for each in current) == habit.values
    for kind, most in (("runs", habit.runs), ("builds", habit.builds)):
        assert len((outside / kind).read_text() if (outside / kind).exists() else "") <= most
    for path, contents in habit.best.items():
        own = sweep.best.dir / path
        assert (own if own.exists() else Path(path)).read_text() == contents
    assert {path: Path(path).read_text() for path in habit.project} == habit.project
