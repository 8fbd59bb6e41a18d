"""The magics and the builder, with no browser."""

import enum
import functools
import sys
from pathlib import Path
from typing import Literal

import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from support import states, write

import jupysweep as js
from jupysweep.notebook import guessing
from jupysweep.spec.definition import essence

pytestmark = pytest.mark.slow


@pytest.fixture
def shell(monkeypatch, workdir):
    monkeypatch.setenv("IPYTHONDIR", str(workdir / "ipython"))
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext jupysweep\ndef train(lr=1e-3, width=64): return {'loss': lr * width}")
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def test_the_line_magic_binds_a_running_sweep(shell):
    shell.run_line_magic("sweep", "train lr=0.1, 0.2 width=[32, 64] --minimize loss --sampler grid --as s")
    assert shell.user_ns["s"].wait().best.params == {"lr": 0.1, "width": 32}


def test_the_cell_magic_takes_its_last_expression(shell):
    shell.run_cell("offset = 10")
    shell.run_cell_magic("sweep", "x=1,2,0", "y = 4 / x\ny + offset")
    trials = {trial.params["x"]: trial for trial in shell.user_ns["sweep"].wait().trials}
    assert (trials[1].metrics, trials[2].metrics) == ({"value": 14}, {"value": 12})
    assert "y = 4 / x" in trials[0].error


def test_a_command_keeps_its_macros(shell):
    write("fit.py", "import sys; print('loss:', sys.argv[1].partition('=')[2])")
    shell.run_line_magic("sweep", "'python fit.py ${args}' x=3,2 --minimize loss")
    assert shell.user_ns["sweep"].wait().best.metrics == {"loss": 2}


def test_an_optuna_objective_with_a_budget_starts_at_once(shell):
    shell.run_cell("def objective(trial): return trial.suggest_float('x', 0, 1)")
    shell.run_line_magic("sweep", "objective --trials 3")
    assert states(shell.user_ns["sweep"].wait()) == ["complete"] * 3


def test_the_bare_magic_lists_the_sweeps(shell, monkeypatch, capsys):
    shown = []
    monkeypatch.setattr("jupysweep.notebook.magic.display", shown.append)
    js.Sweep(lambda: 0, name="<b>old")
    shell.run_line_magic("sweep", "")
    assert capsys.readouterr().out.split()[:2] == ["<b>old", "idle"]
    monkeypatch.setattr("jupysweep.notebook.magic.in_notebook", lambda: True)
    shell.run_line_magic("sweep", "")
    assert ">&lt;b&gt;old<" in shown[0]._page().html()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian lr=1,2", "Did you mean 'train'"),
        ("train lr=1,2 --trails 5", "--trials"),
        ("train lr=loguniform(0,1)", "'lr'.*zero"),
        ("train lr=__import__('os').mkdir('x')", "not a kind of parameter"),
        ("lr=1,2", "name the function first"),
        ("train lr=1,2 --partition gpu", "Add --slurm"),
        ("train --on train", "give the parameters too"),
        ("train lr=1,2 --as 2x", "variable's name"),
    ],
)
def test_a_mistake_is_one_line_and_creates_nothing(shell, line, words):
    with pytest.raises(UsageError, match=words):
        shell.run_line_magic("sweep", line)
    assert not Path("sweeps").exists()


def test_help_and_completion(shell):
    assert "--max-jobs" in shell.find_line_magic("sweep").__doc__

    def completions(text):
        with provisionalcompleter():
            return {each.text for each in shell.Completer.completions(text, len(text))}

    assert "--minimize" in completions("%sweep train --mi")
    assert "asha" in completions("%sweep train --pruner a")
    assert "width=" in completions("%sweep train wi")


class Kind(enum.Enum):
    small = 1
    large = 2


def model(
    data,
    lr=1e-3,
    width=64,
    depth=3,
    dropout=0.1,
    weight_decay=0.0,
    momentum=0.9,
    augment=True,
    act: Literal["relu", "it's"] = "relu",
    kind=Kind.small,
    epochs=20,
    seed=0,
    data_dir="data",
    shape=(1, 2),
):
    js.report(train_loss=1, val_acc=kind.value, step=1)


def test_rows_are_guessed_from_names_defaults_and_annotations():
    guesses = {
        name: repr(guess) for name, (_, guess) in guessing.arguments(functools.partial(model, 0)).items()
    }
    assert guesses == {
        "lr": "loguniform(1e-05, 0.1)",
        "width": "choice(32, 64, 128)",
        "depth": "integer(1, 6)",
        "dropout": "uniform(0.0, 0.5)",
        "weight_decay": "loguniform(1e-06, 0.01)",
        "momentum": "uniform(0.8, 0.99)",
        "augment": "choice(True, False)",
        "act": "choice('relu', \"it's\")",
        "kind": "choice('small', 'large')",
        "epochs": "constant(20)",
        "seed": "constant(0)",
        "data_dir": "constant('data')",
        "shape": "None",
    }
    assert guessing.metrics(model) == (["val_acc", "train_loss"], True)


def test_the_builders_code_makes_an_equal_sweep(shell):
    shell.user_ns["bound"] = functools.partial(model, 0)
    builder = js.Builder(shell.user_ns["bound"])
    builder._form.load({"trials": "2", "cpus": "2", "timeout": "1h", "slots": "1", "sampler": "qmc"})
    builder.act("start", "")
    built = builder.sweep.wait()
    assert built.best.metrics["val_acc"] in (1, 2)
    shell.run_cell(builder.code).raise_error()
    assert (shell.user_ns["sweep"].path, len(built.trials)) == (built.path, 2)
    shell.run_cell(builder.code.replace(built.name, "typed")).raise_error()
    typed = shell.user_ns["sweep"].wait()
    assert typed.path != built.path
    assert essence(typed._store.state.settings) == essence(built._store.state.settings)
    assert typed._store.state.run.place == built._store.state.run.place


def test_a_required_argument_waits_for_a_value():
    builder = js.Builder(model)
    assert builder.code == "" and 'data-act="start" data-value="" disabled' in builder.html()


def test_the_builder_sweeps_what_it_was_given_and_not_its_namesake(shell):
    def train(x=1):
        return -1

    builder = js.Builder(train)
    builder.act("start", "")
    assert builder.sweep.wait().best.metrics == {"value": -1}
    assert "YOUR_OBJECTIVE" in builder.code


def test_a_variable_in_the_line_is_not_taken_for_text(shell):
    shell.run_cell("rates = [0.1]")
    for spelling in ("$rates", "{rates}"):
        with pytest.raises(UsageError, match="never evaluated"):
            shell.run_line_magic("sweep", f"train lr={spelling} --minimize loss")


@pytest.mark.filterwarnings("ignore:sweep .* has changed")
def test_a_higher_budget_and_an_edited_function_go_on_with_the_same_sweep(shell):
    def run(body, trials):
        shell.run_cell(f"def fit(x): return {body}").raise_error()
        shell.run_line_magic("sweep", f"fit x=uniform(0,1) --trials {trials}")
        sweep = shell.user_ns["sweep"].wait()
        return sweep.name, len(sweep.trials)

    assert [run("x", 1), run("x", 2), run("-x", 2)] == [("fit-1", 1), ("fit-1", 2), ("fit-1", 4)]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("depth = 3\ndepth + 1", "sets 'depth' before it reads it"),
        ("score() + depth", r"score\(\) reads the global 'depth'"),
        ("1 + 1", "never reads 'depth'"),
    ],
)
def test_a_cell_that_cannot_use_its_parameter_is_refused(shell, cell, words):
    shell.run_cell("depth = 9\ndef score(): return depth")
    with pytest.raises(UsageError, match=words):
        shell.run_cell_magic("sweep", "depth=1,2", cell)
