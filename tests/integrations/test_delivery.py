"""What a script receives is what the record says; else the trial fails, and names the parameter."""

import ast
import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import cli, failed_trial, write

import jupysweep as js
from jupysweep.spec.formats.config_file import merged_config

pytestmark = pytest.mark.slow


def received(script, params, macro="${args}"):
    write("train.py", f"{script}\nprint(repr(got))\nprint('value: 0')")
    space = {name: js.constant(value) for name, value in params.items()}
    return ast.literal_eval(js.Sweep(f"python train.py {macro}", space).run().best.log.splitlines()[-2])


def with_argparse(*options, parse="got = vars(p.parse_args())"):
    return "\n".join(
        ["import argparse; p = argparse.ArgumentParser()", *(f"p.add_argument({o})" for o in options), parse]
    )


def test_argparse_gives_each_value_whatever_its_type_would_make_of_the_text():
    options = {
        "'--a', type=bool": False,
        "'--b', type=bool": 0,
        "'--c', default=True": False,
        "'--d'": None,
        "'--e', type=list": [1, 2],
        "'--f', nargs='+'": ["x", "y"],
        "'--j', nargs=2, type=float": [0.9, 0.99],
        "'--k', type=float, default=1": None,
        "'--l', action='append'": ["a", "b"],
        "'--m', action='store_true'": True,
        "'--g', default=1": 0,
        "'--h'": "007",
        "'--i', default='None'": "None",
    }
    params = {option[3]: value for option, value in options.items()}
    assert received(with_argparse(*options), params) == params


@pytest.mark.parametrize(
    "script",
    [
        with_argparse(
            "'--aug', action=argparse.BooleanOptionalAction, default=True", "'--amp', action='store_true'"
        ),
        with_argparse("'--no-aug', dest='aug', action='store_false'", "'--amp', action='store_false'"),
        "import click\nmain = click.option('--aug/--no-aug', default=True)(lambda **k: k)\n"
        "got = click.command()(click.option('--amp', is_flag=True)(main))(standalone_mode=False)",
        "import sys\nfrom absl import flags\nflags.DEFINE_bool('aug', True, ''); flags.DEFINE_bool('amp', False, '')\n"
        "flags.FLAGS(sys.argv); got = {'aug': flags.FLAGS.aug, 'amp': flags.FLAGS.amp}",
        "import typer\ndef main(aug: bool = True, amp: bool = False): return locals()\n"
        "app = typer.Typer(); app.command()(main); got = app(standalone_mode=False)",
        "import tyro\ndef main(aug: bool = True, amp: bool = False): return locals()\ngot = tyro.cli(main)",
    ],
    ids=["argparse", "store_false", "click", "absl", "typer", "tyro"],
)
def test_a_flag_that_is_on_by_default_is_turned_off(script):
    params = {"aug": False, "amp": True}
    assert received(script, params, "${args_no_boolean_flags}") == params


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_the_hooks_load_in_another_python_that_lacks_jupysweep(version):
    found = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    if not found[0]:
        pytest.skip(f"needs Python {version}")
    script = """
        import argparse, importlib, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--a", type=bool)
        print(parser.parse_args().a, sorted(name.split(".")[2] for name in sys.modules if ".integrations." in name))
        for name in sys.modules["_jupysweep_trial.trial.startup.hooks"]._PACKAGES:
            importlib.import_module(f"_jupysweep_trial.integrations.{name}")
        print("value: 0")
    """
    write("train.py", script)
    trial = js.Sweep(f"{found[0]} train.py ${{args}}", {"a": js.constant(False)}).run().best
    assert trial.log.splitlines()[-2] == "False ['argparse', 'c_files']"


def test_fire_and_jsonargparse():
    params = {"a": "2024_01", "b": "q,v", "c": None}
    assert received("import fire\ngot = {}\nfire.Fire(lambda **k: got.update(k))", params) == params
    script = "import jsonargparse as j\ndef f(a: str, b: str, c: str | None = 'x'): return locals()\n"
    script += "got = j.auto_cli(f, as_positional=False)"
    assert received(script, params) == params


@pytest.mark.parametrize(
    ("parse", "words"),
    [
        ("p.parse_known_args()", "does not know 'lr'"),
        ("p.parse_args()", "--lr=0.1"),
        (
            "import sys; p.add_argument('--lr', type=float); p.parse_args([*sys.argv[1:], '--lr', '7'])",
            "made lr 7.0",
        ),
    ],
)
def test_a_name_that_the_parser_drops_or_would_take_for_another(parse, words):
    write("train.py", with_argparse("'--lr_decay'", parse=f"{parse}\nprint('value: 0')"))
    trial = failed_trial(js.Sweep("train.py", {"lr": 0.1}))
    assert words in trial.error and not trial.history


@pytest.mark.parametrize(
    "then",
    [
        "p.add_argument('--b'); got = p.parse_args().b",
        "got = dict(each.split('=') for each in rest)['--b']",
        "import sys; sys.argv = sys.argv[:1] + rest; got = sys.argv[1][4:]",
    ],
)
def test_what_one_parser_leaves_may_go_to_another(then):
    script = with_argparse("'--a'", parse=f"_, rest = p.parse_known_args()\n{then}")
    assert received(script, {"a": 1, "b": "x"}) == "x"


ODD = {
    "a": None,
    "b": "it's, a=b",
    "c": "1e3",
    "d": "true",
    "e": ["x y", None, 2],
    "f": "C:\\dir\\",
    "g": 1e-5,
    "h": "",
}


@pytest.mark.parametrize("macro", ["${args_no_hyphens}", "${args_override_hydra}"])
def test_hydra_gets_odd_values_and_a_folder_of_its_own(macro):
    write("conf.yaml", yaml.safe_dump(dict.fromkeys(ODD, 0) | {"hydra": {"run": {"dir": "logs/${now:%H}"}}}))
    script = "import hydra, omegaconf\ngot = {}\n"
    script += "hydra.main('.', 'conf', None)(lambda c: got.update(omegaconf.OmegaConf.to_container(c)))()"
    assert received(script, ODD, macro) == ODD
    assert not Path("logs").exists() and list(Path().glob("sweeps/*/trials/0/hydra/.hydra"))


def test_other_readers_of_name_equals_value():
    script = "from omegaconf import OmegaConf\ngot = OmegaConf.to_container(OmegaConf.from_cli())"
    assert received(script, ODD, "${args_no_hyphens}") == ODD
    assert received("import sys; got = sys.argv[1:]", {"a": "q,v"}, "${args_no_hyphens}") == ["a=q,v"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3.9,3.10", ["3.9", "3.10"]),
        ("choice(3.1,3.10)", ["3.1", "3.10"]),
        ("0.05,0.10,0.5", [0.05, 0.1, 0.5]),
        ("1.10,1.20,1.5", [1.1, 1.2, 1.5]),
        ("1.1,1.20,1.3", [1.1, 1.2, 1.3]),
        ("1.25,1.50", [1.25, 1.5]),
        ("2024_01,10_000,00,01.5", ["2024_01", 10000, "00", "01.5"]),
    ],
)
def test_typed_text_keeps_its_meaning(text, values):
    assert js.parameter(text).values == values


def test_a_config_changes_only_where_a_parameter_goes():
    text = """
        lr: &lr 0.1
        head: {lr: *lr}
        base: &base {depth: 1, act: relu}
        train: {<<: *base, size: 2}
        test: *base
        layers: [{width: 8}, {width: 9}]
        untouched: [010, 1:30, 1e-4, no, 2024-01-02, 1.10, '007', ~, !!python/tuple [1, 2]]
        flat.key: 1
    """
    params = {"lr": 0.5, "train.depth": 3, "test": {"act": "1e-3"}, "layers.1.width": 16, "flat.key": 2}
    merged = yaml.full_load(merged_config(write("base.yaml", text), params, strict=True))
    assert merged == yaml.full_load(Path("base.yaml").read_text()) | {
        "lr": 0.5,
        "head": {"lr": 0.5},
        "train": {"depth": 3, "act": "relu", "size": 2},
        "test": {"depth": 1, "act": "1e-3"},
        "layers": [{"width": 8}, {"width": 16}],
        "flat.key": 2,
    }
    base = write("base.json", '{\n\t"a": [{"b": 1e-7}], "c": "010"}')
    assert json.loads(merged_config(base, {"a.0.d": None})) == {"a": [{"b": 1e-7, "d": None}], "c": "010"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("layers.2.width", "has 1 item"),
        ("optim.lrr", "Did you mean 'lr'"),
        ("lr", "'optim.lr'"),
        ("optimization.lr", "'optim.lr'"),
        ("width", "'layers.0.width'"),
        ("seed.a", "in the way"),
    ],
)
def test_a_name_that_has_no_place_in_the_config_is_refused(name, words):
    write("base.yaml", "layers: [{width: 8}]\noptim: {lr: 1}\nseed: 0")
    with pytest.raises(js.SweepError, match=words):
        js.Sweep("train ${config:base.yaml}", {name: [1, 2]})


def test_a_command_that_cannot_get_a_parameter_is_refused_with_the_line_to_use():
    write("helper.py", "LOSS = 1")
    write("train.py", "import helper; print('value:', helper.LOSS)")
    assert "Write: python train.py ${args}" in cli("run", "python train.py", "x=1,2", status=2).stderr
    with pytest.raises(js.SweepError, match=r"--a \$\{a\} --b=\$\{b\}"):
        js.Sweep("python train.py --a ${a}", {"a": [1, 2], "b": [1, 2], "c": 3})
    assert not Path("sweeps").exists()
    write("helper.py", "import jupysweep as js; LOSS = js.current().params['x']")
    assert js.Sweep("python train.py", {"x": [2, 3]}).run().best.metrics == {"value": 2}


@pytest.mark.root
def test_a_script_that_only_logs_to_wandb_fails_at_its_first_metric():
    write("train.py", "import time, wandb; wandb.init(); wandb.log({'value': 1}); time.sleep(1000)")
    assert "does not pass x" in failed_trial(js.Sweep("python train.py", {"x": [1, 2]}, trials=1)).error


def test_a_command_gets_the_values_of_a_named_choice():
    write("train.py", "import sys; print('value:', sys.argv[1])")
    sweep = js.Sweep("python train.py ${size}", {"size": js.choice(small=8, large=64)}).run()
    assert {t.params["size"]: t.metrics["value"] for t in sweep.trials} == {"small": 8, "large": 64}
    with pytest.raises(js.SweepError, match="takes only text"):
        js.Sweep("train.py", {"act": [abs, max]})


@pytest.mark.torch
def test_lightnings_loggers_are_each_trials_own(monkeypatch):
    def train(x):
        import lightning.pytorch as pl

        explicit = pl.loggers.CSVLogger("logs")
        return {
            "value": x,
            "folders": [pl.Trainer().log_dir, explicit.log_dir],
        }

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    trials = js.Sweep(train, {"x": [1, 2]}).run().trials
    assert len({folder for trial in trials for folder in trial.metrics["folders"]}) == 4
