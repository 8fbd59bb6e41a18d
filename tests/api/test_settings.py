"""A trial has the settings of the notebook or script that made its sweep, and what people write in cells works."""

import os

import pytest
from support import cli, main_program, values, write

import jupysweep as js

pytestmark = pytest.mark.slow

RUN = "js.Sweep(train, {'x': [1]}, name='s').run()\n"


def result(text, *flags):
    said = main_program(text.replace("\n        ", "\n") + "\n" + RUN, *flags)
    return js.open("s").best, said


def test_what_was_changed_in_the_users_own_modules():
    write(
        "settings.py",
        """
        import dataclasses, os
        EPOCHS, DEPTH, TABLE = 1, 1, {"a": 1}
        @dataclasses.dataclass
        class Config:
            lr: int = 1
        config = Config()
        class Net:
            width = 1
            def size(self): return 1
        def configure(depth):
            global DEPTH
            DEPTH = depth
        """,
    )
    write(
        "model.py",
        """
        import os, settings
        from settings import TABLE, Net, config
        def train(x):
            found = [settings.EPOCHS, settings.DEPTH, TABLE["a"], config.lr, Net.width, Net().size()]
            return {"value": 0, "found": found}
        """,
    )
    cell = """
        import os, settings as s
        from model import train
        from settings import TABLE, config, configure
        s.EPOCHS = %d
        configure(3)
        TABLE.update(a=4)
        config.lr = 5
        s.Net.width = 6
        s.Net.size = lambda self: 7
    """
    assert result(cell % 2)[0].metrics["found"] == [2, 3, 4, 5, 6, 7]
    best, said = result(cell % 9)
    assert best.metrics["found"][0] == 9 and "changed code in settings.EPOCHS" in said


def test_less_direct_ways_to_change_a_module(monkeypatch, workdir):
    monkeypatch.setenv("IPYTHONDIR", str(workdir / ".ipython"))
    write(
        "cfg.py",
        """
        TABLE, REGISTRY, A, B, C, _K = {"k": 1}, {}, 1, 1, 1, 1
        def fill(table, k): table["k"] = k
        def register(function): REGISTRY["it"] = function
        def keep(k):
            global _K
            _K = k
        class Config:
            k = 1
            @classmethod
            def choose(cls, k): cls.k = k
            def override(self, k): self.own = k
        config = Config()
        """,
    )
    cells = [
        "import cfg; cfg.fill(cfg.TABLE, 7); cfg.Config.choose(7); cfg.config.override(7); cfg.keep(7)",
        "for k, v in {'A': 7}.items(): setattr(cfg, k, v)\nvars(cfg).update(B=7)",
        "%%time\ncfg.C = 7",
        "@cfg.register\ndef seven(): return 7",
        "def train(x): return cfg.TABLE['k'] + cfg.Config.k + cfg.config.own + cfg._K + cfg.A + cfg.B + cfg.C"
        " + cfg.REGISTRY['it']()",
        f"import jupysweep as js; {RUN}",
    ]
    main_program(
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"
    )
    assert values(js.open("s")) == [56]


def test_an_edit_on_disk_is_not_taken_for_a_setting():
    write("settings.py", "EPOCHS = 1")
    cell = """
        import importlib, settings
        def train(x): return settings.EPOCHS
        open("settings.py", "w").write("EPOCHS = 22")
        try: js.Sweep(train, {"x": [1]})
        except js.SweepError as error: print(error)
        importlib.reload(settings)
        js.Sweep(train, {"x": [1]})
        open("settings.py", "w").write("EPOCHS = 333")
    """
    best, said = result(cell)
    assert "settings.py has been edited since it was imported" in said and best.metrics["value"] == 333


def test_what_a_module_works_out_from_its_machine_is_not_sent(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "caller's")
    write("settings.py", "import os\nDEVICE = os.environ['CUDA_VISIBLE_DEVICES']\nCFG = dict(a=1)")
    cell = """
        import settings
        settings.CFG |= {"a": 5}
        def train(x): return {"value": settings.CFG["a"], "device": settings.DEVICE}
    """
    assert result(cell)[0].metrics == {"value": 5, "device": ""}


def test_arguments_logging_and_libraries():
    best, _ = result(
        """
        import argparse, logging, sys, numpy, sklearn
        sys.argv += ["--epochs", "7"]
        logging.basicConfig(level=logging.INFO, format="%(levelname)s says %(message)s")
        numpy.seterr(divide="raise")
        sklearn.set_config(transform_output="pandas")
        def train(x):
            parser = argparse.ArgumentParser()
            parser.add_argument("--epochs", type=int)
            logging.getLogger("mine").info("hello")
            found = [numpy.geterr()["divide"], sklearn.get_config()["transform_output"]]
            return {"value": parser.parse_args().epochs, "found": found}
        """
    )
    assert (best.metrics, best.log) == ({"value": 7, "found": ["raise", "pandas"]}, "INFO says hello\n")


@pytest.mark.torch
def test_torchs_settings_and_seed():
    main_program(
        """
        import torch
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.deterministic = True
        torch.use_deterministic_algorithms(True)
        def train(x):
            assert torch.backends.cudnn.deterministic and torch.are_deterministic_algorithms_enabled()
            assert torch.ones(1).dtype == torch.float64
            return torch.rand(1).item()
        for name in "ab":
            torch.manual_seed(0)
            js.Sweep(train, {"x": [1, 2]}, name=name).run(js.Local(1))
        """
    )
    assert values(js.open("a")) == values(js.open("b")) and len(set(values(js.open("a")))) == 2


@pytest.mark.parametrize("seeding", ["numpy.random.seed(0)", "random.seed(0)", ""])
def test_a_seed_at_the_top_makes_a_sweep_repeatable_and_trials_still_differ(seeding):
    write("noise.py", "import numpy, random\nrng, own = numpy.random.default_rng(), random.Random()")
    main_program(
        f"""
        import numpy, random, noise
        rng, fixed = numpy.random.default_rng(), numpy.random.default_rng(0)
        def train(x):
            draws = [numpy.random.rand(), random.random(), rng.random(), noise.rng.random(), noise.own.random()]
            return {{"value": x, "draws": draws, "fixed": fixed.random()}}
        for name in "ab":
            {seeding}
            js.Sweep(train, {{"x": js.uniform(0, 1)}}, name=name, trials=2).run(js.Local(1))
        """
    )
    a, b = ([trial.metrics for trial in js.open(name).trials] for name in "ab")
    assert (a == b) == bool(seeding)
    assert len({*a[0]["draws"], *a[1]["draws"]}) == 10 and a[0]["fixed"] == a[1]["fixed"]


def test_a_scripts_generators_are_seeded_too():
    write("train.py", "import sys; sys.argv[1]; import numpy; print('value:', numpy.random.rand())")
    a, b = (values(js.Sweep("train.py", {"x": [1, 2]}, seed=5).run()) for _ in range(2))
    assert a == b and a[0] != a[1]


def test_an_agent_has_the_variables_or_refuses(monkeypatch):
    write(
        "train.py",
        "import os; print('value:', os.environ['FRACTION'], os.getenv('MODE'), os.getenv('A_TOKEN'))",
    )
    bare = dict(os.environ)
    for name, value in {"FRACTION": "0.25", "MODE": "made-up-word", "A_TOKEN": "123456"}.items():
        monkeypatch.setenv(name, value)
    sweep = js.Sweep("train.py", {"x": [1]}, name="s")
    held = b"".join(each.read_bytes() for each in sweep.path.rglob("*") if each.is_file())
    assert b"made-up-word" not in held and b"123456" not in held
    assert "reads the variable MODE" in cli("agent", "s", env=bare, status=2).stderr
    cli("agent", "s", env=bare | {"MODE": "made-up-word", "FRACTION": "1"})
    assert values(sweep) == [0.25]


def test_what_people_write_in_cells(monkeypatch, workdir):
    monkeypatch.setenv("IPYTHONDIR", str(workdir / ".ipython"))
    main_program(
        """
        import functools, gzip, pickle, threading, pandas
        cut, lock = 1, threading.Lock()
        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        def build_wide(): return 100
        def unrelated(): return lock
        class Net:
            @functools.cached_property
            def size(self): return 1000
        class Objective:
            def __call__(self, net):
                global log
                display("shown")
                log = gzip.open("log.gz", "wt")
                log.write("whole")
                rows = len(pandas.DataFrame({"a": [1, 2]}).query("a > @cut"))
                return fib(7) + globals()[f"build_{net}"]() + pickle.loads(pickle.dumps(Net())).size + rows
        sweep = js.Sweep(Objective(), {"net": ["wide"]}, name="s").run()
        assert gzip.open("log.gz").read() == b"whole"
        """,
        "-m",
        "IPython",
    )
    assert (values(js.open("s")), js.open("s").best.log) == ([1114], "shown\n")


def test_a_magic_in_a_function_is_refused():
    names = {"__name__": "__main__"}
    exec("def train(x): get_ipython().system('ls')", names)
    with pytest.raises(js.SweepError, match=r"train\(\) has a line with % or !"):
        js.Sweep(names["train"], {"x": [1]})


def test_restoring_leaves_the_notebooks_class_alone():
    main_program(
        """
        WIDTH = 1
        class Model:
            def size(self): return WIDTH
        def train(x): js.report(value=Model().size(), checkpoint=Model())
        assert isinstance(js.Sweep(train, {"x": [1]}).run().best.restore(), Model)
        WIDTH = 50
        assert Model().size() == 50
        """
    )


lowest, results, best, cache, config, model = 9, [], {"loss": 9}, {}, {"lr": 0}, None


def keeps_the_lowest(x):
    global lowest
    lowest = min(lowest, x)


def gathers(x):
    results.append(x)


def keeps_the_best(x):
    if x < best["loss"]:
        best["loss"] = x


def counts_on_nothing(x):
    global model
    if model is None:
        model = cache["a"] = 1
    config["lr"], own = x, []
    own.append(x)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (keeps_the_lowest, ["lowest"]),
        (gathers, ["results"]),
        (keeps_the_best, ["best"]),
        (counts_on_nothing, []),
    ],
)
def test_counting_on_a_global_is_pointed_out_by_name(function, names, recwarn):
    js.Sweep(function, {"x": [1]})
    assert [str(each.message).split("'")[1] for each in recwarn] == names


def test_a_modules_handle_that_cannot_be_sent_is_each_trials_own():
    write("native.py", "import ctypes\nlibc = ctypes.CDLL(None)")
    best, said = result("import native\ndef train(x): return native.libc.abs(-7)")
    assert best.metrics == {"value": 7} and "native.libc cannot be sent to a trial" in said
