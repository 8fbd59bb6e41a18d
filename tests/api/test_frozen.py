"""Trials run the project as it was when the sweep was defined, wherever and whenever they start."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import cli, commit, failed_trial, git, main_program, python, until, values, write

import jupysweep as js
from jupysweep.project import snapshot, walk
from jupysweep.project.objective import read_objective
from jupysweep.project.snapshot import Snapshot
from jupysweep.spec.space import Space

pytestmark = pytest.mark.slow

ONE, TWO = {"x": [1]}, {"x": [1, 2]}

READS_ALL = """
    import glob, json, multiprocessing, os, pathlib, pkgutil, subprocess, sys
    import yaml
    import pkg.lib

    def child():
        return pkg.lib.N

    def found():
        from pkg import gone
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            spawned = pool.apply(child)
        with open("conf/a.yaml") as file:
            assert file.name == "conf/a.yaml"
        assert pkg.lib.__file__ == os.path.abspath("pkg/lib.py")
        return {
            "module": pkg.lib.N,
            "deleted": gone.N,
            "yaml": yaml.safe_load(open("conf/a.yaml"))["n"],
            "json": json.loads(pathlib.Path(__file__).with_name("b.json").read_text()),
            "resource": int(pkgutil.get_data("pkg", "n.ini")),
            "spawned": spawned,
            "script": int(subprocess.check_output([sys.executable, "tool.py"])),
            "listed": len(glob.glob("conf/*.yaml")),
            "optional": 2 if os.path.exists("local.yaml") else 1,
            "value": 1,
        }

    def train(x):
        return found()

    if __name__ == "__main__":
        print(json.dumps(found()))
"""


def frozen_files(command="train.py"):
    objective, _ = read_objective(command, Space.of(ONE))
    return {os.path.relpath(path) for path in Snapshot(objective).files}


@pytest.mark.parametrize(
    "source", ["train.py", "train:train", "python -m train ${args}", "sh run.sh ${args}"]
)
def test_every_way_to_read_the_project_gives_what_was_frozen(source):
    files = {"pkg/__init__.py": "", "pkg/lib.py": "N = 1", "pkg/gone.py": "N = 1", "pkg/n.ini": "1"}
    files |= {"conf/a.yaml": "n: 1", "b.json": "1", "tool.py": "print(1)", "train.py": READS_ALL}
    for name, text in (files | {"run.sh": 'python train.py "$@"'}).items():
        write(name, text)
    cli("create", source, "x=1", "--name=s", "--trials=1")
    for name, text in files.items():
        write(name, text.replace("1", "2"))
    write("local.yaml", "")
    shutil.rmtree("conf"), os.remove("pkg/gone.py"), shutil.rmtree("pkg/__pycache__", ignore_errors=True)
    said = cli("start", "s").stderr
    metrics = js.open("s").best.metrics
    assert metrics == dict.fromkeys(metrics, 1) and len(metrics) == 10
    assert "without your edits to" in said and "train.py" in said
    assert python("-c", "import pkg.lib; print(pkg.lib.N)").stdout == "2\n"


def test_a_script_that_has_gone_runs_and_its_traceback_quotes_it():
    write("train.py", "import sys\nassert sys.argv == ['train.py', '--x=1']\nraise KeyError(__file__)")
    sweep = js.Sweep("train.py", ONE)
    os.remove("train.py")
    with pytest.warns(UserWarning, match="frozen"):
        error = failed_trial(sweep).error
    assert f"raise KeyError(__file__)\nKeyError: '{Path('train.py').absolute()}'" in error


def test_a_config_that_parameters_are_merged_into_is_the_frozen_one():
    write("c.yaml", "x: 0\nn: 1")
    write("train.py", "import sys, yaml; print('value:', yaml.safe_load(open(sys.argv[1]))['n'])")
    sweep = js.Sweep("python train.py ${config:c.yaml}", ONE)
    write("c.yaml", "x: 0\nn: 2")
    with pytest.warns(UserWarning, match="c.yaml"):
        assert values(sweep.run()) == [1]


def test_hydra_composes_from_the_frozen_groups():
    write("conf/config.yaml", "defaults: [net: a, _self_]\nx: 0")
    write("conf/net/a.yaml", "n: 1")
    write(
        "train.py",
        "import hydra\nhydra.main('conf', 'config', None)(lambda c: print('value:', c.net.n))()",
    )
    sweep = js.Sweep("python train.py ${args_no_hyphens}", ONE)
    shutil.rmtree("conf")
    with pytest.warns(UserWarning, match="frozen"):
        assert values(sweep.run()) == [1]


@pytest.mark.parametrize("objective", ["'train.py'", "train"])
def test_an_editable_install_from_a_notebooks_folder_after_a_move(workdir, objective):
    write("a/src/pkg/__init__.py", "N = 1")
    write("a/notebooks/train.py", "import pkg; print('value:', pkg.N + int(open('../n.dat').read()))")
    write("a/n.dat", "10")
    environment = os.environ | {"PYTHONPATH": str(workdir / "a/src")}
    os.chdir("a"), commit(), os.chdir("notebooks")
    main_program(
        f"""
        def train(x):
            import pkg
            return pkg.N + int(open("../n.dat").read())
        js.Sweep({objective}, {{"x": [1]}}, name="s")
        """,
        env=environment,
    )
    os.chdir(workdir)
    shutil.copytree("a", "b")
    write("a/src/pkg/__init__.py", "N = 2"), write("b/src/pkg/__init__.py", "N = 3"), write("b/n.dat", "20")
    cli("agent", "b/notebooks/sweeps/s", env=environment)
    shutil.move("a/notebooks/sweeps/s", "elsewhere")
    cli("agent", "elsewhere")
    assert (values(js.open("b/notebooks/sweeps/s")), values(js.open("elsewhere"))) == ([21], [11])


def test_an_editable_install_outside_the_project(workdir, monkeypatch):
    write("lib/tools/__init__.py", "N = 1"), write("lib/unused/__init__.py", "")
    write("project/train.py", "from tools import N; print('value:', N)")
    sys.path.append(str(workdir / "lib"))
    monkeypatch.setenv("PYTHONPATH", str(workdir / "lib"))
    os.chdir("project")
    assert frozen_files() == {"train.py", "../lib/tools/__init__.py"}
    sweep = js.Sweep("train.py", ONE)
    shutil.rmtree("../lib")
    with pytest.warns(UserWarning, match="frozen"):
        assert values(sweep.run()) == [1]


def test_what_a_trial_writes_is_what_it_reads():
    write("result.json", "1"), write("made.yaml", "1"), write("scores.json", "1")
    write(
        "train.py",
        """
        import os, pathlib, subprocess, sys
        pathlib.Path("result.json").write_text("2")
        subprocess.run([sys.executable, "-c", "open('new.py', 'w').write('N = 20')"])
        os.system("echo 200 > made.yaml")
        subprocess.run(["dd", "of=scores.json"], input=b"2000")
        import new
        print("value:", new.N + sum(int(open(each).read()) for each in ("result.json", "made.yaml", "scores.json")))
        """,
    )
    assert values(js.Sweep("train.py", ONE, name="s").run()) == [2222]
    assert js.Sweep("train.py", ONE, name="s").best


def test_a_shell_script_that_is_edited_during_a_sweep_runs_as_it_was_frozen():
    write("run.sh", ": $1; touch began; until [ -e go ]; do sleep 0.05; done; echo value: 1")
    sweep = js.Sweep("sh run.sh ${args}", TWO, name="s", shared=["go"]).start(js.Local(1))
    until(Path("began").exists)
    with open("run.sh", "a") as file:
        file.write("\necho value: 2")
    Path("go").touch()
    assert values(sweep.wait()) == [1, 1] and "run.sh has changed" in sweep.problems[0]
    with pytest.warns(UserWarning, match=r"changed code in run\.sh"):
        assert js.Sweep("sh run.sh ${args}", TWO, name="s").run().best.metrics == {"value": 2}


def test_data_and_credentials_are_not_copied():
    code = {"train.py", "conf/net/a.yaml", "local.yaml", "prompt.txt", "pkg/data/loader.py", "conf/b.json"}
    others = {
        "data/a.json",
        "a.csv",
        "big.json",
        "secrets.yaml",
        "kaggle.json",
        "db.yaml",
        ".env",
        "wandb/a.py",
    }
    others |= {
        "env/pyvenv.cfg",
        "env/lib/a.py",
        "outputs/run/config.yaml",
        *(f"labels/{n}.json" for n in range(300)),
    }
    for name in code | others:
        write(name, {"big.json": "0" * 2**20, "db.yaml": "password: made-up-word"}.get(name, ""))
    assert frozen_files() == code


def test_data_is_not_walked(monkeypatch):
    write("train.py", "")
    for n in range(30_000):
        os.makedirs(f"images/train/{n // 100}", exist_ok=True) if n % 100 == 0 else None
        os.link("train.py", f"images/train/{n // 100}/{n}.jpg")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(walk.os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert frozen_files() == {"train.py"} and len(listed) < 30


def test_too_large_a_project_is_refused_by_its_largest_files(monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 1 << 20)
    write("train.py", "print('value: 1')"), write("gen/weights.py", "#" * 2**21)
    with pytest.raises(js.SweepError, match=r"largest are gen/weights.py \(2,048 KB\).*snapshot=False"):
        js.Sweep("train.py", ONE)
    assert not Path("sweeps").exists()
    assert values(js.Sweep("train.py", ONE, snapshot=False).run()) == [1]


def test_each_content_is_stored_once():
    write("table.py", "#" * 100_000)
    for n in range(3):
        write("train.py", f"print({n})")
        sweep = js.Sweep("train.py", ONE, name="s")
    assert 100_000 < sum(each.stat().st_size for each in sweep.path.glob("code/*.pack")) < 101_000


def test_provenance_is_the_frozen_copys_and_git_sees_no_sweep():
    write("train.py", "print('value: 1')"), write(".gitignore", "local.py"), write("local.py", "")
    first, clean = commit(), js.Sweep("train.py", ONE)
    assert git("status --short") == ""
    write("new/helper.py", "")
    dirty = js.Sweep("train.py", ONE)
    commit()
    found = [sweep.run().best.provenance for sweep in (clean, dirty)]
    assert [each["git"] for each in found] == [
        {"commit": first, "dirty": False},
        {"commit": first, "dirty": True},
    ]
    assert found[0]["versions"]["pytest"] == pytest.__version__


def test_the_packages_are_those_of_the_commands_own_python():
    python("-m", "venv", "--without-pip", "other")
    os.mkdir(next(Path("other").glob("lib/*/site-packages")) / "Made_Up-1.5.dist-info")
    write("train.py", "print('value: 1')")
    versions = js.Sweep("other/bin/python train.py ${args}", ONE).run().best.provenance["versions"]
    assert versions == {"python": sys.version.split()[0], "made-up": "1.5"}


@pytest.mark.slurm
@pytest.mark.parametrize("place", [js.Slurm, js.SlurmArray])
def test_switching_branch_while_the_jobs_are_pending(cluster, place):
    write(
        "train.py", "import lib, json, sys; sys.argv[1]; print('value:', lib.N + json.load(open('c.json')))"
    )
    write("lib.py", "N = 1"), write("c.json", "10")
    first = commit()
    git("checkout -qb other", "rm -q lib.py"), write("c.json", "20"), write("train.py", "print('value: 0')")
    commit(), git("checkout -q -")
    held = place(max_jobs=2, directives=["--begin=now+3600"])
    sweep = js.Sweep("train.py", {"x": [1, 2, 3]}).start(held)
    jobs = until(lambda: cluster.jobs("PENDING"))
    git("checkout -q other")
    cluster.run("scontrol", "update", f"JobId={jobs[0].partition('_')[0]}", "StartTime=now")
    assert values(sweep.wait()) == [11] * 3
    assert {trial.provenance["git"]["commit"] for trial in sweep.trials} == {first}
