"""Trials do not get each other's files."""

import os
import sqlite3
import tempfile
from pathlib import Path

import pytest
from support import cli, reported, until, values, write

import jupysweep as js

pytestmark = pytest.mark.slow

TWO = {"x": [1, 2]}

# With `meet`, both trials have written before either reads.
HEAD = """
import glob, os, pathlib, shutil, subprocess, sys, time
x = sys.argv[1][4:]
def meet(name="met"):
    open(f"{os.environ['MEETING']}/{name}-{x}", "a").close()
    while len(glob.glob(f"{os.environ['MEETING']}/{name}-*")) < 2: time.sleep(0.01)
"""


@pytest.fixture(autouse=True)
def meeting(tmp_path_factory, monkeypatch):
    """A folder outside the project, which trials share wherever they run."""
    monkeypatch.setenv("MEETING", str(path := tmp_path_factory.mktemp("meeting")))
    return path


def both(body, space=TWO, slots=2, **more):
    write("train.py", HEAD + body)
    return js.Sweep("train.py", space, sampler="grid", **more).run(js.Local(slots))


def made(trial):
    names = (str(each.relative_to(trial.dir)) for each in trial.dir.rglob("*"))
    return sorted(name for name in names if not name.startswith(".jupysweep"))


def by_x(sweep):
    return [
        each.metrics.get("value", each.error) for each in sorted(sweep.trials, key=lambda t: t.params["x"])
    ]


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
    assert f"More than one trial uses {path}" in sweep.problems[0]


@pytest.mark.parametrize(
    ("writes", "reads"),
    [
        (
            "print('value: 9', flush=True); open(f'ck/epoch{x}.json', 'w').write(x)",
            "open(min(glob.glob('ck/*'))).read()",
        ),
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


@pytest.mark.parametrize("slots", [1, 2])
def test_a_file_that_is_read_by_an_absolute_path_stops_the_sweep(meeting, slots):
    path, meet = meeting / "best.pt", "meet()" if slots == 2 else ""
    body = f"p = '{path}'\nos.path.exists(p) and open(p).read()\nopen(p, 'w').write(x)\n{meet}\n"
    with pytest.raises(
        js.SweepError, match=rf"write and read {path} by an absolute path.*js\.current\(\)\.dir"
    ):
        both(body + "print('value:', open(p).read())", slots=slots)


def test_a_cache_at_an_absolute_path_costs_one_more_run(meeting):
    body = f"p = '{meeting}/cache'\nis_missing = not os.path.exists(p)\nmeet()\n"
    sweep = both(
        body + "is_missing and open(p, 'w').write('5')\nmeet('filled')\nprint('value:', open(p).read())"
    )
    assert (values(sweep), sorted(each.attempts for each in sweep.trials)) == ([5, 5], [1, 2])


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
    assert (values(sweep), (sweep.best.dir / "last").read_text()) == ([1, 2, 3], "1")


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
open("all.csv", "a").write(x); open("all.csv").read()
print("value:", open("cache.npy").read())
"""
    sweep = both(body, {"x": [1, 2, 3]})
    assert [(t.metrics["value"], t.attempts) for t in sweep.trials] == [(5, 1)] * 3
    assert sorted(Path("all.csv").read_text()) == ["1", "2", "3"]
    assert any(text.startswith("Trials read cache.npy, which trial") for text in sweep.problems)


@pytest.mark.parametrize("outputs", [None, ["best.pt"]])
def test_a_shell_script_gets_its_own_file(outputs):
    waits = "until [ -e $MEETING/1 -a -e $MEETING/2 ]; do sleep 0.05; done"
    write("run.sh", f"echo $1 > best.pt\ntouch $MEETING/$1\n{waits}\necho value: $(cat best.pt)")
    assert by_x(js.Sweep("sh run.sh ${x}", TWO, outputs=outputs).run(js.Local(2))) == [1, 2]


@pytest.mark.parametrize("path", ["..", "/etc/x", ".", "*.pt"])
def test_an_output_must_be_in_the_project_or_beside_it(path):
    with pytest.raises(js.SweepError, match="outputs takes"):
        js.Sweep(lambda x: x, TWO, outputs=[path])


@pytest.mark.parametrize("saves", ["open('last.pt', 'w').write(x)", "os.system(f'echo {x} > last.pt')"])
def test_trials_that_save_each_epoch_lose_only_their_first_epochs(meeting, saves):
    """In the project they would train for ever, so the sweep ends only if the clash is found while they run."""
    body = f"""
for epoch in range(10**6):
    print("value:", x, flush=True)
    {saves}
    time.sleep(0.05)
    if os.getcwd() != {os.getcwd()!r} and epoch == 2: break
print("value:", open("last.pt").read())
"""
    sweep = both(body)
    assert by_x(sweep) == [1, 2] and (sweep.best.dir / "last.pt").read_text().strip() == "1"


def test_a_trials_own_folder_leaves_only_what_the_trial_made():
    write("conf/a.yaml", "a: 1"), write("data/a.csv", "1"), write("lib.py", "N = 1")
    body = (
        "import lib; open('conf/a.yaml').read(); open('data/made', 'w').write(x); open('m', 'w').write(x)\n"
    )
    sweep = both(body + "print('value:', x)", outputs=["m"])
    for trial in sweep.trials:
        assert made(trial) == ["data", "data/made", "m"]
    left = [name for _, _, names in os.walk(sweep.path / "work") for name in names]
    assert (left, os.listdir("data")) == ([], ["a.csv"])


def test_paths_that_climb_out_of_the_project_work_in_a_trials_own_folder():
    write("data/n", "10"), write("models/kept", "by hand"), os.mkdir("project"), os.chdir("project")
    body = "open('../models/m', 'w').write(x); meet()\n"
    sweep = both(body + "print('value:', int(open('../data/n').read()) + int(open('../models/m').read()))")
    assert by_x(sweep) == [11, 12] and (sweep.best.dir / "outside/models/m").read_text() == "1"
    assert Path("../models/kept").read_text() == "by hand"


@pytest.mark.parametrize(
    "count",
    [
        "sum(f.endswith('png') for _, _, names in os.walk('.') for f in names)",
        "len(list(pathlib.Path().rglob('*.png')))",
    ],
)
def test_a_walk_finds_the_data_in_a_large_folder(count):
    for n in range(300):
        write(f"images/cats/{n}.png", "x")
    assert by_x(both(f"print('value:', {count})", outputs=["m"])) == [300, 300]


def test_a_file_from_a_run_by_hand_is_kept():
    write("model.pt", "by hand")
    sweep = both("open('model.pt', 'w').write(x); print('value:', x)", slots=1)
    assert [each.read_text() for each in (sweep.path / "originals").iterdir()] == ["by hand"]
    assert "originals/" in sweep.problems[0]


def test_a_sweep_that_is_made_from_one_whose_trials_wrote_starts_in_own_folders():
    first = both("open(f'model-{x}', 'w').write(str(time.time())); print('value:', x)", slots=1)
    before = Path("model-1").read_text()
    (trial,) = first.best.rerun().run().trials
    assert (Path("model-1").read_text(), trial.attempts, made(trial)) == (before, 1, ["model-1"])


def test_a_file_that_another_sweep_has_written_is_an_output():
    body = (
        "n = int(open('m').read()) if os.path.exists('m') else 0\nopen('m', 'w').write(x); print('value:', n)"
    )
    both(body, {"x": [1]}, name="a")
    second = both(body, {"x": [2]}, name="b")
    assert (second.best.dir / "m").read_text() == "2" and "More than one trial uses m" in second.problems[0]


@pytest.mark.parametrize("outputs", [None, ["last"]])
def test_an_interrupted_trial_finds_its_files_at_the_same_path(meeting, outputs):
    def train(x):
        step = js.restore() or 0
        assert Path("last").read_text() == os.getcwd() if step else not os.path.exists("last")
        Path("last").write_text(os.getcwd())
        js.report(value=step, checkpoint=step + 1)
        until(lambda: step)

    sweep = js.Sweep(train, {"x": [1]}, outputs=outputs).start()
    until(lambda: sweep.trials and sweep.trials[0].checkpoint)
    sweep.stop()
    assert [row["value"] for row in sweep.run().best.history] == [0, 1]


def test_the_users_own_work_during_a_sweep_makes_no_trial_run_again(meeting):
    write("notes.md", "a"), write("other.py", "a = 1")
    body = "print('value: 9', flush=True)\nwhile not os.path.exists(f\"{os.environ['MEETING']}/{x}\"): time.sleep(0.02)"
    write("train.py", f"{HEAD}{body}\nprint('value:', x)")
    sweep = js.Sweep("train.py", TWO, sampler="grid").start(js.Local(1))
    reported(sweep, 1)
    write("notes.md", "b"), write("other.py", "a = 2"), write("figure.png", "x")
    (meeting / "1").touch(), (meeting / "2").touch()
    assert ([each.attempts for each in sweep.wait().trials], sweep.problems) == ([1, 1], [])


def test_the_id_that_deepcopy_is_given_is_pythons_own():
    body = """
import copy
things = [1, "a", None, int, type, object(), [], copy, copy.deepcopy]
loop = [things[:3]]; loop.append(loop); twin = copy.deepcopy(loop)
print("value:", int(list(map(copy.id, things)) == list(map(id, things)) and twin[1] is twin))
"""
    assert values(both(body)) == [1, 1]


def test_a_second_sweep_does_not_resume_from_what_the_first_one_left():
    body = "n = open('last').read() if os.path.exists('last') else open('last', 'w').write(x) and x\n"
    body = f"print('value: 0', flush=True)\n{body}print('value:', n)"
    assert by_x(both(body, slots=1, name="a")) == [1, 2]
    assert by_x(both(body, {"x": [4, 5]}, slots=1, name="b")) == [4, 5]


def test_deleting_a_sweep_keeps_the_users_file_that_its_trials_replaced():
    write("model.pt", "by hand")
    sweep = both("open('model.pt', 'w').write(x); print('value:', x)", slots=1)
    with pytest.warns(UserWarning, match="replaced model.pt"):
        sweep.delete()
    assert [each.read_text() for each in Path("sweeps").glob("*.originals-*/model.pt")] == ["by hand"]


def test_a_new_table_that_trials_append_to_from_their_own_folders_is_the_projects():
    body = (
        "os.makedirs('out'); open('all.csv', 'a').write(x); open('out/log', 'a').write(x); print('value:', x)"
    )
    os.mkdir("out")
    sweep = both(body, outputs=["out"])
    assert (sorted(Path("all.csv").read_text()), os.listdir("out")) == (["1", "2"], [])
    assert (sweep.best.dir / "out/log").read_text() == "1"


def test_a_shared_file_in_an_output_folder_that_the_project_lacks():
    body = "os.makedirs('out', exist_ok=True); open('out/all.csv', 'a').write(x); print('value:', x)"
    assert by_x(both(body, outputs=["out"], shared=["out/all.csv"])) == [1, 2]
    assert sorted(Path("out/all.csv").read_text()) == ["1", "2"]


def test_the_user_is_told_of_a_log_that_trials_append_to_and_read():
    sweep = both("open('log', 'a').write(x); print('value:', min(open('log').read()))", slots=1)
    assert "append to log and read it" in sweep.problems[0]


@pytest.mark.parametrize("name", ["count.json", "count.bin"])
def test_a_trial_that_shows_a_file_to_be_an_output_does_not_keep_what_it_read_there(name):
    write("count.json", "0")
    body = f"n = int(open('{name}').read()) if os.path.exists('{name}') else 0\n"
    body += f"os.system(f'echo {{n + int(x)}} > {name}'); print('value:', n + int(x))"
    assert by_x(both(body, {"x": [1, 2, 3]}, slots=1)) == [1, 2, 3]


def test_making_sure_of_the_projects_own_folder_makes_no_file_there_an_output():
    def train(x):
        Path.cwd().mkdir(exist_ok=True)
        with sqlite3.connect("runs.db", timeout=60) as database:
            database.execute("create table if not exists runs (x)")
            database.execute("insert into runs values (?)", [x])
        return x

    write("notes.txt", "mine")
    sweep = js.Sweep(train, {"x": [1, 2, 3]}).run(js.Local(2))
    assert [trial.attempts for trial in sweep.trials] == [1, 1, 1]
    assert sorted(sqlite3.connect("runs.db").execute("select x from runs")) == [(1,), (2,), (3,)]


def test_our_own_temporary_files_are_no_trials_outputs():
    write("model.py", "def train(x):\n    open('all.csv', 'a').write(str(x))\n    return x")
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A long TMPDIR is not used for sockets.
        Path(short, "tmp").symlink_to(Path.cwd())
        cli("run", "model:train", "x=1,2,3,4,5,6", "--name=s", env=os.environ | {"TMPDIR": f"{short}/tmp"})
    entries = "".join(path.read_text() for path in js.open("s").path.glob("ledger/*"))
    assert "all.csv" in entries and "/runner." not in entries
