"""A sweep answers from its current code alone."""

import argparse
import ast
import functools
import importlib
import os
import sys
import types
from pathlib import Path
from unittest import mock

import numpy
import optuna
import pandas
import pytest
import scipy.sparse
from objectives import square
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.svm import SVC
from support import cli, reported, states, until, values, write

import jupysweep as js
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.source_hash import source_hash

TWO = {"x": [1, 2]}
SCRIPT = "import sys, lib; print('value:', lib.N * int(sys.argv[1][4:]))"


def script(n, **more):
    write("train.py", SCRIPT), write("lib.py", f"N = {n}")
    return js.Sweep("train.py", TWO, name="s", **{"sampler": "grid"} | more)


def in_a_cell(text):
    names = {"__name__": "__main__"}
    exec(text, names)
    return names["train"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: argparse.Namespace(data=f"set {n}"),
        lambda n: range(n),
        lambda n: [[1, 11], [11, 1]][n - 1],
        lambda n: [0.5] * 2000 + [n],
        lambda n: {"a", "b", str(n)},
        lambda n: numpy.zeros([(2, 3), (3, 2)][n - 1]),
        lambda n: pandas.DataFrame({"x": [n, 1.5], "name": ["a", "b"]}),
        lambda n: pandas.DataFrame({f"x{n}": [1]}),
        lambda n: scipy.sparse.eye(3).tocsr() * n,
        lambda n: SVC(C=n),
        lambda n: CountVectorizer(stop_words=["a"]).fit([f"word{n}"]),
        lambda n: numpy.random.default_rng(n),
        lambda n: (n, numpy.random.default_rng()),
        lambda n: types.SimpleNamespace(inner=Path(str(n))),
        lambda n: optuna.samplers.TPESampler(seed=n),
        lambda n: in_a_cell(f"class A:\n def f(s): return {n}\nclass train(A): pass"),
        lambda n: in_a_cell(f"class train:\n @property\n def _f(s): return {n}"),
        lambda n: in_a_cell(f"import functools\n@functools.cache\ndef f(): return {n}\ndef train(): f()"),
        lambda n: in_a_cell(f"cut = {n}\ndef train(frame): frame.query('a > @cut')"),
        lambda n: in_a_cell(f"import enum\nclass train(enum.Enum):\n A = {n}"),
        lambda n: in_a_cell(f"import dataclasses\n@dataclasses.dataclass\nclass train:\n a: int = {n}"),
    ],
)
def test_a_version_changes_with_the_code_or_the_data_and_only_then(make):
    one, same, other = (Fingerprint(functools.partial(square, make(n))).version for n in (1, 1, 2))
    assert one == same != other


def test_what_does_not_change_a_version():
    cell = "import argparse\nargs = argparse.Namespace(n=1, trials=%d)\ndef train():\n%s return args.n"
    assert (
        len({Fingerprint(in_a_cell(cell % each)).version for each in [(5, ""), (9, " 'Doc.'\n # A word.\n")]})
        == 1
    )


def test_an_edit_starts_the_budget_again_and_undoing_it_brings_the_results_back():
    script(1).run()
    with pytest.warns(
        UserWarning, match=r"changed code in lib\.py.*2 earlier trials.*budget starts again.*keep_results"
    ):
        sweep = script(10)
    assert (sweep.best, sweep.status) == (None, "idle")
    sweep.run()
    assert (values(sweep), sweep.best.number, sweep.study.best_value) == ([1, 2, 10, 20], 2, 10)
    assert (
        list(sweep.to_dataframe().earlier)
        == [trial.earlier for trial in sweep.trials]
        == [True, True, False, False]
    )
    assert "2 of earlier code" in cli("status", "s").stdout
    with pytest.warns(UserWarning, match="2 that ran this code before count again"):
        assert (script(1).run().best.number, len(sweep.trials)) == (0, 4)


def test_a_comment_or_an_unused_file_makes_no_version(recwarn):
    first = script(1).run().best.code
    write("unused.py", "N = 2")
    sweep = script('1  # One.\n"""A note."""')
    sweep.enqueue({"x": 3})
    assert [trial.code for trial in sweep.run().trials] == [first] * 3
    assert [str(each.message) for each in recwarn] == [
        "x=3 is outside choice(1, 2). The trial runs with that anyway."
    ]


def test_a_config_or_a_variable_that_trials_have_read_is_part_of_the_version(monkeypatch):
    write(
        "train.py", "import os\nprint('value:', 1, os.environ.get('FRACTION'), os.path.exists('local.yaml'))"
    )
    js.Sweep("train.py", {"x": [1]}, name="s").run()
    write("local.yaml", "a: 1"), monkeypatch.setenv("FRACTION", "0.1"), monkeypatch.setenv("UNREAD", "1")
    with pytest.warns(UserWarning, match=r"changed code in local\.yaml, \$FRACTION\. "):
        js.Sweep("train.py", {"x": [1]}, name="s")


def test_a_linked_folder_of_configs_and_its_listing_are_part_of_the_version(tmp_path_factory):
    os.symlink(tmp_path_factory.mktemp("elsewhere"), "configs")
    write("configs/a.yaml", "1")
    write(
        "train.py", "import glob; print('value:', sum(int(open(f).read()) for f in glob.glob('configs/*')))"
    )
    js.Sweep("train.py", {"x": [1]}, name="s").run()
    write("configs/b.yaml", "10")
    with pytest.warns(UserWarning, match=r"changed data in configs/\*"):
        sweep = js.Sweep("train.py", {"x": [1]}, name="s")
    assert sweep.run().best.metrics == {"value": 11}


@pytest.mark.filterwarnings("ignore:.*changed code")
def test_keeping_results():
    script(1, trials=1).run()
    sweep = script(10)
    assert "idle" in cli("keep", "s").stdout
    assert (values(sweep.run()), sweep.best.number) == ([1, 20], 0)


@pytest.mark.filterwarnings("ignore:.*changed code")
@pytest.mark.parametrize("order", ["only retry", "define first", "define after"])
def test_mending_a_crash_runs_only_what_failed(order):
    write("train.py", "import sys; print('value:', 1 // (2 - int(sys.argv[1][4:])))")
    sweep = js.Sweep("train.py", TWO, name="s", sampler="grid").run()
    sweep.retry_failed() if order == "define after" else None
    write("train.py", "import sys; sys.argv[1]; print('value: 5')")
    js.Sweep("train.py", TWO, name="s", sampler="grid") if order != "only retry" else None
    cli("retry", "s") if order != "define after" else None
    assert (values(sweep.run()), sweep.best.number) == ([1, 5], 0)


def test_a_retry_takes_a_cells_function_as_it_now_is():
    names = {"__name__": "__main__"}
    exec("def train(x): return 1 // (2 - x)", names)
    sweep = js.Sweep(names["train"], TWO, sampler="grid").run()
    exec("def train(x): return 5", names)
    sweep.retry_failed()
    assert values(sweep.run()) == [1, 5]


@pytest.mark.filterwarnings("ignore:.*changed code")
def test_no_checkpoint_crosses_versions_and_none_is_lost():
    cell = "import os, time, jupysweep as js\ndef train(x):\n if js.restore(): return js.restore()\n%s"
    slow = in_a_cell(cell % " js.report(value=0, checkpoint=7); time.sleep(99)")
    sweep = js.Sweep(slow, {"x": [1]}, name="s").start()
    reported(sweep, 1), until(lambda: sweep.trials[0].checkpoint)
    sweep.stop()
    js.Sweep(in_a_cell(cell % " return 1"), {"x": [1]}, name="s").run()
    assert (states(sweep), sweep.best.metrics) == (["stopped", "complete"], {"value": 1})
    assert js.Sweep(slow, {"x": [1]}, name="s").run().best.metrics == {"value": 7}


@pytest.mark.filterwarnings("ignore:.*changed code")
@pytest.mark.parametrize("optuna_style", [False, True])
def test_new_code_tries_the_best_three_first_and_is_not_pruned_by_the_old(optuna_style):
    head = (
        "def train(trial):\n x = trial.suggest_float('x', 0, 1)" if optuna_style else "def train(x):\n pass"
    )
    cell = "import jupysweep as js\n" + head + "\n for _ in range(4): js.report(value=x + %d)"
    more = {"space": None if optuna_style else {"x": js.uniform(0, 1)}, "name": "s", "pruner": "median"}
    old = js.Sweep(in_a_cell(cell % 0), trials=5, **more).run(js.Local(1)).trials
    new = js.Sweep(in_a_cell(cell % 9), trials=4, **more).run(js.Local(1)).trials[5:]
    assert [t.params["x"] for t in new[:3]] == sorted(t.params["x"] for t in old)[:3]
    assert [t.state for t in new] == ["complete"] * 4


def test_a_running_sweep_takes_a_new_definition():
    write("edited.py", "import objectives\ndef train(x): objectives.gated(); return 1")
    sys.path.insert(0, os.getcwd())
    train = importlib.import_module("edited").train
    sweep = js.Sweep(train, TWO, name="s").start(js.Local(1))
    reported(sweep, 1)
    write("edited.py", "def train(x): return 22")
    with pytest.warns(UserWarning, match=r"changed code in edited\.py"):
        js.Sweep(train, TWO, name="s")
    Path("go").touch()
    assert (values(sweep.wait()), sweep.best.number) == ([1, 22, 22], 1)


def test_live_files_are_recorded_as_what_each_trial_ran():
    write(
        "train.py",
        "import os, time, lib\nopen('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.05)",
    )
    with open("train.py", "a") as file:
        file.write("\nimport sys; sys.argv[1]; print('value:', lib.N)")
    write("lib.py", "N = 1")
    sweep = js.Sweep("train.py", TWO, sampler="grid", snapshot=False).start(js.Local(1))
    until(Path("began").exists)
    write("lib.py", "N = 20"), Path("go").touch()
    assert [(t.params["x"], t.metrics["value"], t.earlier) for t in sweep.wait().trials] == [
        (1, 1, True),
        (2, 20, False),
        (1, 20, False),
    ]


def test_merging_other_code_mixes_no_results():
    for name, n, x in (("a", 1, 1), ("b", -1, 2), ("c", 1, 3)):
        write("train.py", SCRIPT), write("lib.py", f"N = {n}")
        js.Sweep("train.py", {"x": [x]}, name=name).run()
    assert "sweeps/b has 1 trial of other code" in cli("merge", "a", "sweeps/b", "sweeps/c").stderr
    assert [(trial.metrics["value"], trial.earlier) for trial in js.open("a").trials] == [
        (1, False),
        (-2, True),
        (3, False),
    ]
    assert js.open("a").best.metrics["value"] == 1


def test_a_file_means_the_same_when_another_thread_upsets_the_parser():
    with mock.patch("ast.parse", side_effect=[SystemError("recursion depth mismatch"), ast.parse("x = 1")]):
        upset = source_hash("a.py", b"x = 1  # Upset.")
    assert upset == source_hash("a.py", b"x = 1")
