"""Every real change is noticed, and a costly one spends nothing until the user has chosen."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy
import pandas
import pytest
from support import REPOSITORY, cli, main_program, python, states, until, values, write

import jupysweep as js
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.record.state import stakes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:sweep .* has changed")]

TWO = {"x": [1, 2]}


def script(body, space=TWO, **more):
    write("train.py", f"import json, os, sys\nx = int(sys.argv[1])\n{body}\n")
    return js.Sweep("python train.py ${x}", space, name="s", sampler="grid", **{"on_edit": "ask"} | more)


def question(sweep):
    with pytest.raises(js.SweepError, match="Nothing starts until you choose") as raised:
        sweep.run()
    return str(raised.value)


def edited(line="print('hello'); print('value:', x)"):
    script("print('value:', x)").run()
    return script(line)


def test_the_question_has_the_diff_the_stakes_and_the_answers_everywhere():
    sweep = edited()
    said = question(sweep)
    for words in ("+print('hello')", "At stake: 2 trials", "keep_results(check=True)", "discard-results s"):
        assert words in said
    assert (sweep.problems, sweep.status, len(sweep.trials)) == ([said], "idle", 2)
    for command in ("start", "agent"):
        assert said in cli(command, "s", status=1).stderr


def test_the_code_in_the_question_keeps_that_edit_and_no_later_one():
    sweep = edited()
    code = re.search(r'keep_results\("(.*?)"\)', question(sweep))[1]
    for _ in range(2):
        sweep.keep_results(code)
        assert (len(sweep.run().trials), sweep.best.number) == (2, 0)
    sweep = script("print('value:', -x)")
    sweep.keep_results(code)
    question(sweep)


def test_discarding_starts_the_budget_again_and_undoes_a_keep():
    sweep = edited("print('value:', 10 * x)")
    sweep.keep_results()
    assert "idle" in cli("discard-results", "s").stdout
    for _ in range(2):
        assert values(sweep.run()) == [1, 2, 10, 20]
        sweep.discard_results()


def test_undoing_the_edit_ends_the_question_and_a_second_edit_does_not():
    edited()
    assert "+print('value:', -x)" in question(script("print('value:', -x)"))
    assert (len((sweep := script("print('value:', x)")).run().trials), sweep.problems) == (2, [])


@pytest.mark.parametrize(
    ("on_edit", "limit_s", "trials"), [("auto", 300, 4), ("auto", 0, 2), ("rerun", 0, 4)]
)
def test_auto_asks_only_if_the_results_were_costly(on_edit, limit_s, trials, monkeypatch):
    monkeypatch.setattr(stakes, "COSTLY_S", limit_s)
    script("print('value:', x)").run()
    sweep = script("print('value:', -x)", on_edit=on_edit)
    question(sweep) if trials == 2 else sweep.run()
    assert len(sweep.trials) == trials


def test_a_check_runs_the_best_trial_of_each_branch_with_its_seed():
    def define(body):
        write("train.py", f"import random, sys\nkind = sys.argv[1]\n{body}\nprint('value:', value)")
        return js.Sweep("python train.py ${kind}", {"kind": ["a", "bb"]}, name="s", on_edit="ask", seed=0)

    define("value = len(kind)").run()
    sweep = define("value = len(kind) ** 2")
    with pytest.raises(js.SweepError, match=r"gave value 2 before the edit, and gives 4"):
        sweep.keep_results(check=True)
    question(sweep)
    sweep = define("size = len(kind); value = size")
    assert "finished" in cli("keep", "s", "--check").stdout and len(sweep.run().trials) == 2


def test_a_check_of_a_function_repeats_its_random_draws_and_leaves_no_sweep():
    js.Sweep(lambda x: numpy.random.rand(), TWO, name="s").run()
    sweep = js.Sweep(lambda x: numpy.random.rand() + 0, TWO, name="s", on_edit="ask")
    sweep.keep_results(check=True)
    assert sweep.best and [each.name for each in Path("sweeps").glob("[!.]*")] == ["s"]


@pytest.mark.parametrize("name", ["name='s',", ""])
def test_a_timestamp_is_named_with_the_ignore_that_ends_the_asking(name):
    text = f"""
        import time
        START = time.time()
        def train(x): return x + 0 * START
        sweep = js.Sweep(train, {{"x": [1, 2]}}, {name} on_edit="ask", %s)
        try: sweep.run() if sweep.trials else __import__("os").system(f"jupysweep agent {{sweep.name}} --count 1")
        except js.SweepError as error: print(error)
        print("trials:", len(sweep.trials), sweep.status)
    """
    assert "trials: 1" in main_program(text % "")
    said = main_program(text % "")
    assert 'ignore=["START"]' in said and "trials: 1" in said
    assert "trials: 2 finished" in main_program(text % "ignore=['START']")


def test_a_detached_sweep_that_meets_changed_data_waits_and_says_why():
    write("n.data", "1")
    body = "n = open('n.data').read()\nwhile x == 2 and not os.path.exists('.go'): pass\nprint('value:', n)"
    sweep = script(body, {"x": [1, 2, 3, 4]}, notify="sh -c 'cat > .told'").start(js.Local(1), detach=True)
    until(lambda: states(sweep) == ["complete", "running"])
    write("n.data", "22"), Path(".go").touch()
    with pytest.raises(js.SweepError, match=r"changed in n\.data"):
        sweep.wait()
    assert len(sweep.trials) <= 3 and "s: waiting" in Path(".told").read_text()
    sweep.keep_results()
    assert len(sweep.run().trials) == 4


def test_a_file_that_keeps_changing_stops_the_sweep_at_its_second_change():
    write(".clock", "")
    body = "open('.clock').read(); os.system('echo 1 >> .clock'); print('value:', x)"
    sweep = script(body, {"x": list(range(9))}, on_edit="rerun")
    with pytest.raises(js.SweepError, match=r'\.clock keeps changing.*ignore=\[".clock"\]'):
        sweep.run(js.Local(1))
    assert len(sweep.trials) == 3
    assert (
        script(body, {"x": list(range(9))}, ignore=".clock", on_edit="rerun").run(js.Local(1)).status
        == "finished"
    )


@pytest.mark.parametrize("name", ["data/shard-8.npy", "data/new.png", "cache/split.json", "a.tar"])
def test_data_counts_whatever_its_name_or_number(name):
    for each in (*(f"data/shard-{n}.npy" for n in range(40)), "cache/split.json", "a.tar"):
        write(each, "1")
    paths = "[*glob.glob('data/*'), 'cache/split.json', 'a.tar']"
    script(body := f"import glob; print('value:', sum(len(open(each).read()) for each in {paths}))").run()
    write(name, "22")
    assert name.partition("/")[0] in question(script(body))


@pytest.mark.parametrize("outputs", [None, "model.pt"])
def test_a_config_that_trials_write_back_counts_only_when_the_user_edits_it(outputs):
    body = (
        "c = json.load(open('c.json')); json.dump(c | {'x': x}, open('c.json', 'w')); print('value:', c['n'])"
    )
    write("c.json", json.dumps({"n": 1}))
    for _ in range(2):
        assert values(script(body, outputs=outputs).run(js.Local(1))) == [1, 1]
    write("c.json", json.dumps({"n": 50}))
    sweep = script(body, outputs=outputs)
    assert "c.json" in question(sweep)
    sweep.discard_results()
    assert values(script(body, outputs=outputs).run(js.Local(1))) == [1, 1, 50, 50]


@pytest.mark.parametrize("space", [{"x": [1]}, TWO])
@pytest.mark.parametrize("answer", ["delete", "share"])
def test_a_cache_of_an_earlier_version_is_not_reused_unasked(space, answer):
    body = "os.path.exists('f.pkl') or open('f.pkl', 'w').write('%d')\nprint('value:', open('f.pkl').read())"
    script(body % 1, space).run(js.Local(1))
    sweep = script(body % 20, space, on_edit="rerun")
    with pytest.raises(js.SweepError, match=r'earlier version made f\.pkl.*shared=\["f.pkl"\]'):
        sweep.run(js.Local(1))
    assert sweep.best is None
    os.remove("f.pkl") if answer == "delete" else script(body % 20, space, on_edit="rerun", shared="f.pkl")
    assert sweep.run(js.Local(1)).best.metrics["value"] == (20 if answer == "delete" else 1)


def test_a_changed_constant_is_an_edit_and_a_wider_range_is_not():
    def define(space):
        return js.Sweep(lambda x, epochs=1: x * epochs, space, name="s", on_edit="ask")

    define({"x": [1], "epochs": 1}).run()
    with pytest.warns(UserWarning, match="changed space"):
        assert define({"x": [1]}).best  # That is the default.
    with pytest.warns(UserWarning, match="changed space"):
        assert values(define({"x": [1, 2], "epochs": 1}).run()) == [1, 2]
    sweep = define({"x": [1, 2], "epochs": 100})
    assert "the constant epochs: 1 → 100" in question(sweep)
    sweep.update(space={"x": [1, 2], "epochs": 1})
    assert len(sweep.run().trials) == 2
    sweep.update(space={"x": [1, 2], "epochs": 5})
    assert "1 → 5" in question(sweep)


def test_an_upgrade_counts_if_the_code_imports_that_library_or_one_that_needs_it(
    tmp_path_factory, monkeypatch
):
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site), monkeypatch.setenv("PYTHONPATH", str(site))

    def install(name, version, needs=""):
        for old in site.glob(f"{name}-*"):
            shutil.rmtree(old)
        write(site / f"{name}.py", ""), write(site / f"{name}-{version}.dist-info/RECORD", f"{name}.py,,")
        write(site / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n{needs}")

    install("scorer", 1, "Requires-Dist: inner>=1"), install("inner", 1), install("unused", 1)
    script(body := "import scorer; print('value:', x)").run()
    install("unused", 2)
    assert len(script(body).run().trials) == 2
    install("inner", 2)
    assert "inner 1 → 2" in question(script(body))


class Model:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Model(_model_id=n),
        lambda n: Model(_cache_size=n),
        lambda n: numpy.ma.masked_array([1, 2], [0, n]),
        lambda n: pandas.Series(pandas.Categorical(["a"], ["a", "b"][:: 2 * n - 1])),
    ],
)
def test_all_of_a_variables_state_counts(make):
    assert Fingerprint(make(0)).version == Fingerprint(make(0)).version != Fingerprint(make(1)).version


def test_a_docstring_counts_only_if_the_code_reads_it():
    def define(line, doc):
        write("prompts.py", f"def ask():\n    '{doc}'")
        return script(f"import prompts; print('value:', {line})")

    define("x", "a").run()
    assert len(define("x", "bb").run().trials) == 2
    define("len(prompts.ask.__doc__)", "a").discard_results()
    assert values(js.open("s").run())[2:] == [1, 1]
    assert "docstrings" in question(define("len(prompts.ask.__doc__)", "bb"))


def test_each_version_can_be_seen_and_written_out():
    write("lib.py", "N = 1")
    text = "import lib\nRATE = %d\ndef train(x):\n    return x * RATE + lib.N%s\n"
    text += "js.Sweep(train, {'x': [1]}, name='s').run()"
    main_program(text % (2, ""))
    write("lib.py", "N = 10")
    main_program(text % (3, " + 1"))
    first, second = js.open("s").versions
    assert (first.trials, first.counts, second.trials, second.counts) == ([0], False, [1], True)
    assert (
        sorted(second.changes) == ["RATE", "lib.py", "train()"] and second.code in cli("versions", "s").stdout
    )
    lines = cli("diff", "s").stdout.splitlines()
    assert {"-N = 1", "+N = 10", "+RATE = 3", "+    return x * RATE + lib.N + 1"} <= set(lines)
    cli("checkout", "s", "../old", "--trial=0")
    assert Path("../old/lib.py").read_text() == "N = 1"
    assert "RATE = 2" in Path("../old/jupysweep_functions.py").read_text()
    assert "not empty" in cli("checkout", "s", "../old", status=2).stderr
    shutil.rmtree("../old")


def test_the_sweeps_in_a_root_store_each_frozen_file_once():
    write("table.py", "#" * 100_000)
    first = script("print('value:', x)").run()
    first.confirm(top=1, repeats=1)
    write("train.py", "import sys; sys.argv[1]; print('value: 1')")
    other = js.Sweep("train.py", TWO, name="other")
    packs = {each.stat().st_ino: each.stat().st_size for each in Path("sweeps").glob("*/code/*.pack")}
    assert 100_000 < sum(packs.values()) < 101_000
    first.delete()
    assert values(other.run()) == [1, 1]


def test_an_unnamed_sweep_names_the_one_that_it_repeats():
    js.Sweep(lambda x: x, TWO).run()
    with pytest.warns(UserWarning, match="repeats the search of 'lambda-1', which has 2 trials"):
        assert js.Sweep(lambda x: x, TWO).name == "lambda-2"


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Python 3.11 pickled its function")
def test_a_sweep_of_format_2_keeps_its_results_when_it_is_defined_again():
    """Its function has what that format hashed in another way: an enclosed variable, and an attribute `_model_id`."""
    shutil.copytree(REPOSITORY / "tests/fixtures/format-2-closure", "project")
    os.chdir("project")
    (manifest,) = Path("sweeps/s/code").glob("*.files")
    # As if it had been written in this environment.
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"packages": {}}))
    assert python("tune.py").stdout == "2 trials, best 0\n"


def test_a_field_of_a_config_is_named_and_can_be_ignored_alone():
    write("h.py", "import time\nclass Config: pass\ncfg = Config()\ncfg.lr, cfg.run = 1, {'id': time.time()}")
    text = """
        import h
        h.cfg.lr = %d
        try: js.Sweep(lambda x: h.cfg.lr, {"x": [1]}, name="s", on_edit="ask", ignore=%r).run()
        except js.SweepError as error: print(error)
    """
    main_program(text % (2, None))
    assert 'ignore=["h.cfg.run.id"]' in main_program(text % (2, None))
    assert main_program(text % (2, "cfg.run.id")) == ""
    assert "+h.cfg.lr = 3" in main_program(text % (3, "cfg.run.id"))


def test_settings_in_nested_classes_and_on_functions_reach_a_trial():
    write("h.py", "class A:\n class B: n = 1\ndef f(n=1): return n + f.more + A.B.n\nf.more = 1")
    main_program(
        "import h; h.A.B.n, h.f.more, h.f.__defaults__ = 200, 20, (2,)\n"
        "js.Sweep(lambda x: h.f(), {'x': [1]}, name='s').run()"
    )
    assert values(js.open("s")) == [222]


def test_a_new_optional_module_is_an_edit():
    script(body := "try: from local import K\nexcept ImportError: K = 1\nprint('value:', K)").run()
    write("local.py", "K = 2")
    assert "+K = 2" in question(script(body))


def test_a_database_that_trials_only_read_is_data():
    def execute(line):
        with contextlib.closing(sqlite3.connect("d.db")) as database:
            database.executescript(line)

    execute("create table t(n); insert into t values (1)")
    sweep = script(
        "import sqlite3; print('value:', *sqlite3.connect('d.db').execute('select n from t').fetchone())"
    )
    assert len(sweep.run().run().trials) == 2
    execute("update t set n = 2")
    assert "d.db" in question(sweep)


def test_files_that_trials_made_while_others_listed_their_folder_are_no_edit():
    write("data/a", "1")
    body = "open(f'data/{x}', 'w').write('1')\nwhile len(os.listdir('data')) < 3: pass\nprint('value:', x)"
    assert len(script(body).run(js.Local(2)).run().trials) == 2
    write("data/b", "1"), write("data/c", "1"), write("data/d", "1")
    assert "data/*" in question(script(body))
