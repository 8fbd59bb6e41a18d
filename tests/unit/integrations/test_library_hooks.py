"""The hooks for libraries that log, called on stand-ins; and the rules that all hooks keep."""

import ast
import itertools
import sys
from types import SimpleNamespace

import pytest
from support import REPOSITORY

from jupysweep.integrations import hydra, lightning, tensorboard, transformers, wandb
from jupysweep.trial.startup import event_files, hooks, patching
from jupysweep.trial.startup.run_folders import RUN_VARIABLE

FOLDER = REPOSITORY / "jupysweep/integrations"


def test_every_integration_is_installed():
    sources = {path.stem: path.read_text() for path in FOLDER.glob("*.py")}
    assert sources.keys() - {"__init__", "c_files"} == hooks._PACKAGES.keys()
    assert {name for name in sources if "def install_for_script(" in sources[name]} == set(hooks._FOR_SCRIPTS)


def test_an_integration_imports_only_the_standard_library_and_the_startup_code():
    for path in FOLDER.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                assert {each.name for each in node.names} <= sys.stdlib_module_names - {"argparse"}, path
            elif isinstance(node, ast.ImportFrom) and node.level:
                assert node.module.startswith("trial.startup"), path
            elif isinstance(node, ast.ImportFrom):
                assert node.module.partition(".")[0] in sys.stdlib_module_names, path


def test_a_hook_may_be_prepared_just_before_its_module_is_imported(monkeypatch, tmp_path):
    (tmp_path / "made_up_library.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    name, seen = "made_up_library", []
    patching.before_import(
        name, lambda: patching.when_imported(name, lambda module: seen.append(module.VALUE))
    )
    assert seen == []
    __import__(name)
    patching.before_import(name, lambda: seen.append("at once"))
    del sys.modules[name]
    assert seen == [7, "at once"]


def test_the_caller_is_found_behind_any_number_of_wrappers():
    callers = []
    owner = SimpleNamespace(call=lambda: callers.append(None))
    hook = eval(
        "lambda: callers.append(caller_outside('hook'))",
        {"__name__": "hook", "callers": callers, "caller_outside": patching.caller_outside},
    )
    for _ in range(3):
        patching.after(owner, "call", hook)
    owner.call()
    assert callers[1:] == [sys._getframe()] * 3


@pytest.mark.parametrize(
    ("key", "status", "value", "expected"),
    [
        ("hydra.run.dir", "COMPLETED", 0.5, [[0.5]]),
        ("hydra.run.dir", "COMPLETED", {"val": {"loss": 2}}, [{"val.loss": 2}]),
        ("hydra.run.dir", "COMPLETED", 1, [[1]]),
        ("hydra.run.dir", "COMPLETED", (0.5, "best.pt"), []),
        ("hydra.run.dir", "FAILED", 0.5, []),
        ("hydra.sweep.dir", "COMPLETED", 0.5, []),
    ],
)
def test_what_a_single_hydra_job_returns_is_noted(key, status, value, expected, monkeypatch):
    noted = []
    monkeypatch.setattr(event_files, "note", lambda _, subject: noted.append(subject))
    job = SimpleNamespace(status=SimpleNamespace(name=status), return_value=value)
    assert hydra._run_job(lambda **_: job, job_dir_key=key) is job
    assert noted == expected


def test_a_lightning_loggers_version_is_the_run_id_unless_the_user_gave_one(monkeypatch):
    monkeypatch.setenv(RUN_VARIABLE, "run")
    monkeypatch.setattr(lightning, "_loggers", itertools.count(1))
    first, named, second = (SimpleNamespace(_version=each) for each in (None, "mine", None))
    versions = [lightning._version(lambda own: own._version, each) for each in (first, named, second, first)]
    assert versions == ["run", "mine", "run-2", "run"]


@pytest.mark.parametrize(
    ("rank", "writer", "expected"),
    [(0, None, "metrics-2.csv"), (1, None, "metrics.csv"), (0, "open", "metrics.csv")],
)
def test_only_a_new_csv_writer_on_rank_0_moves_the_earlier_log_aside(rank, writer, expected, tmp_path):
    (tmp_path / "metrics-1.csv").write_text("first")
    (tmp_path / "metrics.csv").write_text("second")
    logger = SimpleNamespace(_experiment=writer, log_dir=str(tmp_path))
    assert lightning._experiment(SimpleNamespace(rank=rank), lambda _: "writer", logger) == "writer"
    files = {path.name: path.read_text() for path in tmp_path.glob("*.csv")}
    assert files == {"metrics-1.csv": "first", expected: "second"}


def test_a_model_checkpoints_paths_move_with_its_folder():
    state = {"dirpath": "/a", "best": {"/a/1.ckpt": 0.5}, "other": "/ab/1.ckpt"}
    moved = {"dirpath": "/b", "best": {"/b/1.ckpt": 0.5}, "other": "/ab/1.ckpt"}
    assert lightning._renamed(state, "/a", "/b") == moved


def test_a_tensorboard_tag_in_a_second_folder_gets_that_folders_name():
    writers = tensorboard._Writers()
    train, val = SimpleNamespace(log_dir="runs/train"), SimpleNamespace(log_dir="runs/val/")
    assert [writers._name(each, "loss") for each in (train, val, train)] == ["loss", "val/loss", "loss"]


def test_a_transformers_log_has_the_trainers_epoch_and_step(monkeypatch):
    logged = []
    monkeypatch.setattr(transformers, "log", lambda *args: logged.append(args))
    transformers._log_training(SimpleNamespace(state=SimpleNamespace(epoch=1.5, global_step=6)), {"loss": 2})
    assert logged == [("trainer", {"loss": 2, "epoch": 1.5}, 6)]


def test_wandb_summaries_follow_their_definitions():
    summaries = wandb._Summaries()
    summaries.define(None, "val/*", summary="best,mean", goal="maximize")
    rows = [summaries.of({"val/acc": value, "lr": 1}) for value in (4, float("nan"), 2)]
    assert rows == [{"val/acc.max": 4, "val/acc.mean": 4}, {}, {"val/acc.max": 4, "val/acc.mean": 3}]
