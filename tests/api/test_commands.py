"""Scripts that know nothing of jupysweep, tuned and pruned."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import cli, driver_pid, failed_trial, states, steps, until, write

import jupysweep as js

pytestmark = pytest.mark.slow

# Trials run one at a time, from best to worst. All but the first must be pruned, or they would never end.
LOOP = """
    for epoch in range(1, 4):
        {log}
        time.sleep(0 if lr == 1 else 1000)
"""
SCRIPTS = {
    "argparse": """
    import argparse, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    lr = parser.parse_args().lr"""
    + LOOP.format(log='print(f"epoch={epoch} \\x1b[32mloss={lr + 1 / epoch:.3e}\\x1b[0m")'),
    "click": """
    import click, json, time
    lr = click.command()(click.option("--lr", type=float)(lambda lr: lr))(standalone_mode=False)"""
    + LOOP.format(log='print(json.dumps({"loss": lr + 1 / epoch}))'),
    "hydra": """
    import hydra, time
    found = []
    hydra.main(".", "config", None)(lambda config: found.append(config.lr))()
    (lr,) = found"""
    + LOOP.format(log='print("loss:", lr + 1 / epoch)'),
    "wandb": """
    import time, wandb
    wandb.init(project="nothing", config={"lr": 99})
    lr = wandb.config.lr"""
    + LOOP.format(log='wandb.log({"epoch": epoch}); wandb.log({"loss": lr + 1 / epoch})'),
}
SWEEP = """
    program: train.py
    name: s
    method: grid
    metric: {name: loss, goal: minimize}
    early_terminate: {type: hyperband, min_iter: 1, eta: 3}
    parameters:
      lr: {values: [1, 2, 3]}
"""
COMMANDS = {"hydra": "${args_no_hyphens}", "wandb": "--"}


def tune(kind, *options):
    write("train.py", SCRIPTS[kind])
    write("config.yaml", "lr: 99")
    write("sweep.yaml", f"{SWEEP}    command: [python, '${{program}}', '{COMMANDS.get(kind, '${args}')}']")
    assert "Best trial 0" in cli("run", "sweep.yaml", "--concurrency", 1, *options).stdout
    sweep = js.open("s")
    assert states(sweep) == ["complete", "pruned", "pruned"]
    assert [trial.metrics["loss"] for trial in sweep.trials] == pytest.approx([4 / 3, 3, 4], rel=1e-3)
    return sweep


@pytest.mark.parametrize(
    "kind", ["argparse", "click", "hydra", pytest.param("wandb", marks=pytest.mark.root)]
)
def test_an_unmodified_script_is_tuned_and_pruned(kind):
    assert [row["step"] for row in tune(kind).best.history if "loss" in row] == [1, 2, 3]


@pytest.mark.slurm
def test_a_wandb_script_on_slurm(cluster):
    assert tune("wandb", "--slurm", "--gpus", 1).best.provenance["devices"] in ([["0"]], [["1"]])


@pytest.mark.torch
def test_a_lightning_cli_script_with_a_wandb_logger_and_a_merged_config():
    write(
        "train.py",
        """
        import lightning, torch
        from lightning.pytorch.cli import LightningCLI
        class Model(lightning.LightningModule):
            def __init__(self, lr: float, width: int):
                super().__init__()
                self.lr, self.line = lr, torch.nn.Linear(1, width)
            def training_step(self, x):
                self.log("score", self.lr * self.line.out_features, on_epoch=True, on_step=False)
                return self.line(x).sum()
            def train_dataloader(self): return torch.utils.data.DataLoader(torch.ones(2, 1))
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), self.lr)
        LightningCLI(Model, save_config_callback=None)
        """,
    )
    trainer = {"max_epochs": 2, "logger": {"class_path": "WandbLogger"}, "enable_checkpointing": False}
    write("base.yaml", json.dumps({"model": {"lr": 9, "width": 4}, "trainer": trainer}))
    command = "python train.py fit --config ${config:base.yaml}"
    (trial,) = js.Sweep(command, {"model.lr": 0.5}, maximize="score").run().trials
    assert [row["score"] for row in trial.history] == [2, 2], trial.error


def test_a_script_may_report_and_checkpoint_itself():
    write(
        "train.py",
        """
        import jupysweep as js
        done = js.restore() or 0
        print("loss: 99")
        js.report(loss=done, checkpoint=done + 1)
        assert done
        """,
    )
    trial = js.Sweep("train.py", minimize="loss", trials=1, retries=1).run().best
    assert trial.history == [{"step": 1, "loss": 0}, {"step": 2, "loss": 1}]


def test_values_never_pass_through_a_shell():
    write("train.py", "import sys, json; json.dump(sys.argv[1:], open('got', 'w')); print('value=0')")
    text = "$(touch hacked); `touch hacked` ${run_id} 'a' \"b\"\n*"
    js.Sweep("python train.py ${args} ${x}", {"x": text}).run()
    assert json.loads(Path("got").read_text()) == [f"--x={text}", text]
    assert not Path("hacked").exists()


def test_a_users_own_sitecustomize_still_runs(monkeypatch):
    write("theirs/sitecustomize.py", "import builtins; builtins.MARK = 7")
    write("train.py", "import sys; print('value:', MARK + ('wandb' in sys.modules))")
    monkeypatch.setenv("PYTHONPATH", str(Path("theirs").absolute()))
    assert js.Sweep("train.py", trials=1).run().best.metrics == {"value": 7}


def test_a_failing_command_shows_its_last_words():
    write("train.py", "import sys; sys.exit('no such dataset')")
    assert "status 1. Its output ends:\nno such dataset" in failed_trial(js.Sweep("train.py", trials=1)).error


def test_a_flood_of_output_does_not_grow_the_driver():
    write(
        "train.py",
        """
        import os, sys, time
        def wait(name):
            print("loss:", len(name))
            while not os.path.exists(name): time.sleep(0.02)
        wait("flood")
        for _ in range(1024):
            sys.stdout.buffer.write((b"batch 17 loss=0.25 " + b"#" * 108 + b"\\n") * 8192)
        wait("end")
        """,
    )
    sweep = js.Sweep("train.py", minimize="loss", trials=1, sampler="random").start()
    until(lambda: sweep.trials and sweep.trials[0].metrics.get("loss") == 5)
    driver = psutil.Process(driver_pid(sweep))
    before = driver.memory_info().rss
    Path("flood").touch()
    until(lambda: sweep.trials[0].metrics["loss"] == 3)
    grown = driver.memory_info().rss - before
    Path("end").touch()
    (log,) = sweep.wait().best.log_files
    size = log.stat().st_size
    log.unlink()
    assert 50 << 20 < size <= 100 << 20
    assert grown < 64 << 20
    assert steps(sweep.best) == sorted(set(steps(sweep.best)))


def test_a_trial_records_where_it_came_from():
    write("train.py", "print('value: 1')")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "train.py"], ["commit", "-qm", "Add"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.run([*git, "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    write("train.py", "print('value: 2')")
    sweep = js.Sweep("train.py", {"x": 1}, resources=js.Resources(gpus=1)).run(js.Local(gpu_ids=[3]))
    found = sweep.best.provenance
    assert found["command"] == f"{sys.executable} train.py --x=1"
    assert (found["devices"], found["git"]) == ([["3"]], {"commit": commit, "dirty": True})
    assert found["versions"]["jupysweep"] == js.__version__
