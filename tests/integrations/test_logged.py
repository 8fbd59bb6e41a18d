"""Metrics from what an unmodified script logs to TensorBoard, or through a Trainer; and the export to TensorBoard."""

import json
import urllib.request
from pathlib import Path

import optuna
import PIL.Image
import pytest
from support import MODEL, cli, failed_trial, running, states, steps, until, write

import jupysweep as js
from jupysweep.trial.node.environment import free_port

pytestmark = pytest.mark.slow

WRITERS = [pytest.param("torch.utils.tensorboard", marks=pytest.mark.torch), "tensorboardX"]


def script(text, space=None, **more):
    write("train.py", text)
    more = {"minimize": "val/loss", "sampler": "grid"} | more
    return js.Sweep("python train.py ${x}", space or {"x": [1]}, **more)


def own_events(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [each.value for each in EventAccumulator(str(folder)).Reload().Scalars(tag)]


@pytest.mark.parametrize("library", WRITERS)
def test_tensorboard_gives_every_digit_and_a_trial_is_pruned_before_its_next_step(library):
    sweep = script(
        f"""
        import sys
        from {library} import SummaryWriter
        x = int(sys.argv[1])
        with SummaryWriter(f"runs/{{x}}") as writer:
            for epoch in range(3):
                print(f"epoch {{epoch}} val/loss: {{x / 3:.1f}}")
                writer.add_scalar("train/loss", 7, 100 * epoch)
                writer.add_scalars("val", {{"loss": x / 3, "acc": 0.5}}, global_step=100 * epoch)
        """,
        {"x": [1, 20]},
        pruner=optuna.pruners.ThresholdPruner(upper=5),
    ).run(js.Local(1))
    good, poor = sweep.trials
    assert (good.metrics, poor.state) == ({"train/loss": 7, "val/loss": 1 / 3, "val/acc": 0.5}, "pruned")
    assert [row["step"] for row in good.history if "val/loss" in row] == [1, 2, 3]
    assert "epoch 1" not in poor.log
    assert own_events("runs/1", "train/loss") == [7, 7, 7]


TWO_FOLDERS = """
    from tensorboardX import SummaryWriter
    train, val = SummaryWriter("runs/train"), SummaryWriter("runs/val")
    for epoch in range(3):
        train.add_scalar("loss", 1, epoch)
        val.add_scalar("loss", 2, epoch)
"""


def test_one_tag_in_two_folders_is_two_metrics():
    assert "Name 'train/loss' or 'val/loss'" in failed_trial(script(TWO_FOLDERS, minimize="loss")).error
    assert script(TWO_FOLDERS).run().best.metrics == {"loss": 1, "val/loss": 2}


def test_a_script_that_logs_other_things_is_still_pruned_by_what_it_prints():
    sweep = script(
        """
        import time, tensorboardX
        tensorboardX.SummaryWriter().add_scalar("lr", 0.1)
        print("val/loss: 9")
        time.sleep(200)
        """,
        pruner=optuna.pruners.ThresholdPruner(upper=5),
    )
    assert states(sweep.run()) == ["pruned"]


@pytest.mark.parametrize("shift", [0, 10])
def test_of_several_sources_the_first_in_order_counts(shift):
    trial = (
        script(
            f"""
            import tensorboardX, jupysweep as js
            writer = tensorboardX.SummaryWriter()
            for epoch in range(3):
                writer.add_scalar("val/loss", epoch + {shift})
                js.report({{"val/loss": epoch}})
                writer.add_scalar("side", 5)
            """,
            pruner="median",
        )
        .run()
        .best
    )
    assert [(row["step"], row["val/loss"]) for row in trial.history if "val/loss" in row] == [
        (1, 0),
        (2, 1),
        (3, 2),
    ]
    assert trial.metrics == {"val/loss": 2, "side": 5}


@pytest.mark.torch
def test_lightnings_logged_metrics():
    sweep = script(
        """
        import sys, lightning, torch
        x = int(sys.argv[1])
        class Model(lightning.LightningModule):
            def training_step(self, batch):
                print("training in epoch", self.current_epoch)
            def validation_step(self, batch):
                self.log("val/loss", 99.0 if self.trainer.sanity_checking else x / 3 + self.current_epoch)
            def test_step(self, batch):
                self.log("test/loss", 0.25)
            def configure_optimizers(self):
                return None
        data = torch.utils.data.DataLoader(torch.zeros(1, 1))
        trainer = lightning.Trainer(max_epochs=3, logger=x == 1)
        trainer.fit(Model(), data, data)
        trainer.test(Model(), data)
        """,
        {"x": [1, 20]},
        pruner=optuna.pruners.ThresholdPruner(upper=5),
    ).run(js.Local(1))
    good, poor = sweep.trials
    values = [row["val/loss"] for row in good.history if "val/loss" in row]
    assert values == pytest.approx([1 / 3, 4 / 3, 7 / 3], rel=1e-6) and good.metrics["test/loss"] == 0.25
    assert (poor.state, steps(poor)) == ("pruned", [1]) and "training in epoch 1" not in poor.log
    assert own_events(next(Path("lightning_logs").iterdir()), "val/loss") == values


@pytest.mark.model
def test_the_transformers_trainers_logs():
    sweep = script(
        f"""
        import json, sys, torch, transformers as hf
        x = int(sys.argv[1])
        model = hf.AutoModelForSequenceClassification.from_pretrained({MODEL!r}, num_labels=1)
        data = [{{"input_ids": torch.tensor([101, 2000 + n]), "labels": float(x)}} for n in range(8)]
        arguments = hf.TrainingArguments(f"{{x}}", eval_strategy="epoch", save_strategy="no", report_to="tensorboard")
        trainer = hf.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
        trainer.train()
        json.dump([row["eval_loss"] for row in trainer.state.log_history[:3]], open(f"{{x}}.json", "w"))
        trainer.evaluate(data[:2])
        """,
        {"x": [1, 20]},
        minimize="eval_loss",
        pruner=optuna.pruners.ThresholdPruner(upper=50),
    ).run(js.Local(1))
    good, poor = sweep.trials
    with open("1.json") as file:
        values = json.load(file)
    assert [row["eval_loss"] for row in good.history if "eval_loss" in row] == values
    assert good.metrics["eval_loss"] == values[-1] != good.metrics["other_eval_loss"]
    assert (poor.state, poor.metrics["epoch"]) == ("pruned", 1)


def test_tensorboards_hparams_view_has_the_parameters_and_the_results():
    def train(lr, kind, depth=None):
        for loss in (3, lr, 2):
            js.report(loss=loss)

    space = {"lr": [0.25, 0.5], "kind": ["a", None], "depth": js.choice(4).when(kind="a")}
    js.Sweep(train, space, name="s", minimize="loss", sampler="grid", score="best").run()
    for _ in range(2):
        cli("export", "s", "--tensorboard", "events")
    assert own_events("events/0", "loss") == [3, 0.25, 2]
    port = free_port()

    def groups():
        asked = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}).encode()
        try:
            url, headers = (
                f"http://127.0.0.1:{port}/data/plugin/hparams/session_groups",
                {"Content-Type": "text/plain"},
            )
            with urllib.request.urlopen(urllib.request.Request(url, asked, headers)) as reply:
                found = json.load(reply).get("sessionGroups", [])
        except OSError:
            return None
        return len(found) == 4 and all(each.get("metricValues") for each in found) and found

    with running("tensorboard", "--logdir=events", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"):
        shown = [(each["hparams"], each["metricValues"][0]["value"]) for each in until(groups, 60)]
    assert ({"lr": 0.25, "kind": "a", "depth": 4, "state": "complete"}, 0.25) in shown
    assert ({"lr": 0.5, "kind": "null", "state": "complete"}, 0.5) in shown


@pytest.mark.parametrize(
    "call",
    [
        'mlflow.log_metric("val/loss", loss, step=epoch)',
        'mlflow.log_metrics({"val/loss": loss}, epoch)',
        'mlflow.MlflowClient().log_metric(run.info.run_id, "val/loss", loss, step=epoch)',
    ],
    ids=["metric", "metrics", "client"],
)
def test_mlflow_gives_every_digit_once_and_keeps_its_own_log(call, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    sweep = script(
        f"""
        import sys, mlflow
        mlflow.set_tracking_uri("mlruns")
        with mlflow.start_run() as run:
            for epoch in range(1, 4):
                loss = int(sys.argv[1]) / epoch
                {call}
        """
    )
    assert [row["val/loss"] for row in sweep.run().best.history] == [1, 1 / 2, 1 / 3]
    (own,) = Path().glob("mlruns/*/*/metrics/val/loss")
    assert len(own.read_text().splitlines()) == 3


HYDRA = "import hydra\n@hydra.main('.', 'conf', None)\ndef main(config):\n    return {}\nmain()"


@pytest.mark.parametrize("returned", ["config.x / 3", "{'loss': config.x / 3}"])
def test_what_hydras_main_returns_is_its_result(returned):
    write("conf.yaml", "x: 0")
    write("train.py", HYDRA.format(returned))
    sweep = js.Sweep("python train.py ${args_no_hyphens}", {"x": [1]}, minimize="loss")
    assert sweep.run().best.metrics == {"loss": 1 / 3}


def test_a_hydra_script_that_gets_flags_names_its_macro():
    write("conf.yaml", "x: 0")
    write("train.py", HYDRA.format(0.5))
    assert "${args_no_hyphens}" in failed_trial(js.Sweep("train.py", {"x": [1]})).error


def test_a_hook_that_does_not_fit_its_library_is_a_problem(monkeypatch, tmp_path_factory):
    packages = tmp_path_factory.mktemp("environment") / "site-packages"
    write(packages / "mlflow.py", "")
    (packages / "mlflow-0.1.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    (problem,) = script("import sys, mlflow\nprint('val/loss:', sys.argv[1])").run().problems
    assert "hook for mlflow does not fit" in problem and "log_metric" in problem


@pytest.mark.root
def test_wandbs_summary_is_heard_with_its_nested_names():
    sweep = script(
        """
        import wandb
        run = wandb.init()
        run.summary["val/loss"] = run.config.x
        run.summary.update({"test": {"top": {"one": 0.25}}})
        run.summary["test"]["top"].five = 0.5
        """
    )
    assert sweep.run().best.metrics == {"val/loss": 1, "test.top.one": 0.25, "test.top.five": 0.5}


@pytest.mark.torch
def test_a_resumed_trial_keeps_what_lightnings_csv_logger_wrote():
    sweep = script(
        """
        import os, sys, jupysweep as js
        from lightning.pytorch.loggers import CSVLogger
        logger = CSVLogger(js.current().dir)
        for step in range(2):
            logger.log_metrics({"attempt": js.current().attempt}, step)
            logger.save()
        if not js.current().attempt:
            os._exit(1)
        print("val/loss:", sys.argv[1])
        """,
        retries=1,
    )
    trial = sweep.run().best
    files = {path.name: path.read_text().split()[1:] for path in trial.dir.glob("lightning_logs/*/*.csv")}
    assert files == {"metrics-1.csv": ["0,0", "0,1"], "metrics.csv": ["1,0", "1,1"]}
    assert "will be deleted" not in trial.log


PICTURES = {
    "tensorboardX": """
        from tensorboardX import SummaryWriter
        writer = SummaryWriter()
        def log(step, scan):
            writer.add_scalar("val/loss", 1, step)
            writer.add_image("val/scan", scan, step, dataformats="HWC")
        """,
    "wandb": """
        import wandb
        wandb.init(mode="offline")
        def log(step, scan):
            wandb.log({"val/loss": 1, "val/scan": wandb.Image(scan)}, step=step)
        """,
}


@pytest.mark.parametrize("library", PICTURES)
def test_the_images_that_a_script_logs_are_its_media(library):
    loop = """import numpy
        for step in (10, 20):
            log(step, numpy.full((4, 4, 3), step, "uint8"))
        """
    trial = script(PICTURES[library] + loop).run().best
    found = [(each.name, each.step, PIL.Image.open(each.path).getpixel((0, 0))[0]) for each in trial.media]
    assert found == [("val/scan", 10, 10), ("val/scan", 20, 20)]
