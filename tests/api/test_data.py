"""The data files that trials read are part of a version, and those that they write are not."""

import glob
import os
import tarfile
from pathlib import Path

import numpy
import pandas
import pytest
from support import until, values, write

import jupysweep as js
from jupysweep.project.digests import of_data

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:sweep .* has changed")]

TWO = {"x": [1, 2]}


def mean_of(name, x):
    if name.endswith(".npy"):
        return x * float(numpy.load(name, mmap_mode="r").mean())
    return x * float(pandas.read_csv(name)["y"].mean())


def save_data(name, y):
    Path(name).parent.mkdir(exist_ok=True)
    numpy.save(name, [y]) if name.endswith(".npy") else pandas.DataFrame({"y": [y]}).to_csv(name)


@pytest.mark.parametrize("name", ["train.csv", "data/train.npy"])
def test_data_that_has_changed_makes_a_new_version_and_the_same_data_does_not(name):
    def run(y):
        save_data(name, y)
        return js.Sweep(mean_of, {"x": [1], "name": name}, name="s").run()

    assert values(run(1)) == values(run(1)) == [1]
    with pytest.warns(UserWarning, match=f"changed data in {name}"):
        assert (values(sweep := run(2)), sweep.best.number) == ([1, 2], 1)
    with pytest.warns(UserWarning, match="count again"):
        assert run(1).best.number == 0
    os.remove(name)  # As where only the cluster has it.
    assert js.Sweep(mean_of, {"x": [1], "name": name}, name="s").best.number == 0


@pytest.mark.parametrize("name", ["data/n.csv", "n.yaml"])
def test_a_live_file_that_changes_during_a_sweep_mixes_no_results(name, capsys):
    write(name, "1")
    write(
        "train.py",
        f"""
        import os, sys, time
        sys.argv[1]
        print("value:", open({name!r}).read(), flush=True)
        while not os.path.exists("go"): time.sleep(0.05)
        """,
    )
    sweep = js.Sweep("train.py", TWO, sampler="grid", snapshot=name.endswith(".csv")).start(js.Local(1))
    until(lambda: any(name in each.files for each in sweep.view._store.refresh().versions.values()))
    write(name, "20"), Path("go").touch()
    found = [(t.metrics["value"], t.earlier) for t in sweep.wait().trials]
    assert found == [(1, True), (20, False), (20, False)]
    assert f"{name} changed while the sweep ran" in capsys.readouterr().err
    sweep.keep_results()
    assert (sweep.best.number, sweep.view.summary().problems) == (0, [])


@pytest.mark.parametrize(
    "body",
    [
        "open('log.csv').read(); print(x, file=open('log.csv', 'a'))",
        "print(x, file=open('log.csv', 'a')); open('log.csv').read()",
        "subprocess.run([sys.executable, '-Ic', f'print({x}, file=open(\"log.csv\", \"w\"))']); open('log.csv').read()",
    ],
)
def test_a_table_that_trials_write_is_no_part_of_a_version(body):
    write("log.csv", "x\n")
    write("train.py", f"import subprocess, sys\nx = sys.argv[1]\n{body}\nprint('value:', x)")
    for _ in range(2):
        sweep = js.Sweep("python train.py ${x}", {"x": [1, 2, 3]}, name="s", sampler="grid").run(js.Local(1))
        assert [(t.metrics["value"], t.earlier) for t in sweep.trials] == [(1, False), (2, False), (3, False)]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_an_archive_is_known_by_what_is_in_it(name, monkeypatch):
    def digest(y, now):
        monkeypatch.setattr("time.time", lambda: now)
        save_data(name, y)
        return of_data(name), Path(name).read_bytes()

    first, later, other = digest(1, 1e9), digest(1, 1.5e9), digest(2, 1e9)
    assert first[0] == later[0] != other[0] and first[1] != later[1]


def total(seed=0):
    return sum(float(numpy.load(each)[0]) for each in glob.glob("data/*.npy"))


@pytest.mark.parametrize("change", ["added", "relinked"])
def test_a_folder_that_gains_a_file_or_leads_elsewhere_is_other_data(change):
    save_data("v1/a.npy", 1), save_data("v2/a.npy", 3), os.symlink("v1", "data")
    sweep = js.Sweep(total, name="s", trials=1).run()
    if change == "added":
        save_data("data/b.npy", 2)
    else:
        os.remove("data"), os.symlink("v2", "data")
    with pytest.warns(UserWarning, match=r"are from before data/.\.npy changed"):
        sweep.confirm()
    with pytest.warns(UserWarning, match="changed data in data/"):
        assert values(sweep.run()) == [1, 3]
    assert values(js.Sweep(total, name="s", trials=1).run()) == [1, 3]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("tar xf $1.tar", "fold.csv"),
        ("ln -sf $1/fold.csv fold.csv", "fold.csv"),
        ("ln -sfn $1 data", "data/fold.csv"),
    ],
)
def test_data_that_each_trial_puts_in_place_is_no_part_of_a_version(line, name):
    for x in (1, 2, 3):
        os.utime(write(f"{x}/fold.csv", str(x)), (0, 0))
        with tarfile.open(f"{x}.tar", "w") as archive:
            archive.add(f"{x}/fold.csv", "fold.csv")
    write("prepare.sh", line)
    write(
        "train.py",
        f"import os, sys\nos.system('sh prepare.sh ' + sys.argv[1])\nprint('value:', open({name!r}).read())",
    )
    for _ in range(2):
        sweep = js.Sweep("python train.py ${x}", {"x": [1, 2, 3]}, name="s", sampler="grid").run(js.Local(1))
        assert values(sweep) == [1, 2, 3]


def test_data_that_changes_as_a_trial_starts_is_still_followed():
    def train(x):
        Path(f"began-{x}").touch()
        until(lambda: x != 2 or Path("go").exists())
        return mean_of("data/a.npy", 1)

    save_data("data/a.npy", 1)
    sweep = js.Sweep(train, {"x": [1, 2, 3]}, sampler="grid").start(js.Local(1))
    until(Path("began-2").exists)
    save_data("data/a.npy", 7), Path("go").touch()
    assert [each.metrics["value"] for each in sweep.wait().trials if not each.earlier] == [7, 7, 7]


@pytest.mark.parametrize("writes", [False, True])
def test_a_mapped_file_stays_shared_unless_trials_write_it(writes):
    def train(x):
        if not os.path.exists("data.bin"):
            numpy.ones(4).tofile("data.bin")
        mapped = numpy.memmap("data.bin", float)
        if writes:
            mapped += x
            mapped.flush()
        return float(mapped[0]) * x

    numpy.ones(4).tofile("data.bin")
    sweep = js.Sweep(train, {"x": [1, 2, 3]}, sampler="grid").run(js.Local(1))
    assert (values(sweep), bool(sweep.problems)) == (([2, 6, 12], True) if writes else ([1, 2, 3], False))
