"""One trial on several processes and nodes."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from objectives import gated
from support import failed_trial, is_gone, overlapping, reported, states, steps, until, write

import jupysweep as js

pytestmark = pytest.mark.torch

MODEL = """
    import os, time, lightning, torch, jupysweep as js
    from jupysweep.lightning import Report

    class Model(lightning.LightningModule):
        def __init__(self, lr, gate=None):
            super().__init__()
            self.lr, self.gate, self.line = lr, gate, torch.nn.Linear(2, 1)
        def loss(self, x):
            return (self.line(x) - x.sum(1, keepdim=True)).square().mean()
        def training_step(self, x):
            while self.current_epoch == self.gate and not os.path.exists("go"):
                time.sleep(0.02)
            return self.loss(x)
        def validation_step(self, x):
            self.log("val_loss", self.loss(x), sync_dist=True)
        def on_train_epoch_end(self):
            weights = self.all_gather(self.line.weight.detach()).reshape(self.trainer.world_size, -1)
            self.log_dict({
                "spread": (weights - weights[0]).abs().max(), "world": float(self.trainer.world_size),
                "updates": float(self.global_step), "pid": float(os.getpid()),
                "lr": self.trainer.optimizers[0].param_groups[0]["lr"],
            })
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    def train(lr=0.1, devices=2, nodes=1, epochs=3, gate=None, tune=False, crash=False, logger=False):
        data = torch.utils.data.DataLoader(torch.linspace(-1, 1, 32).reshape(16, 2), batch_size=4)
        trainer = lightning.Trainer(
            accelerator="cpu", devices=devices, num_nodes=nodes, max_epochs=epochs, callbacks=[Report()],
            strategy="ddp" if devices * nodes > 1 else "auto",
            logger=logger, enable_checkpointing=False, enable_progress_bar=False,
        )
        model = Model(lr, gate)
        if tune:
            lightning.pytorch.tuner.Tuner(trainer).lr_find(model, data, num_training=12, update_attr=False)
        trainer.fit(model, data, data)
        assert not crash or js.current().attempt, "interrupted after the last epoch"
        return {"val_loss": trainer.callback_metrics["val_loss"]}
"""


def lightning_sweep(space, **more):
    """The module is loaded only by the trials: this process need not wait for Lightning."""
    write("model.py", MODEL)

    def train(config):
        import lightning  # noqa: F401
        import model

        return model.train(**config)

    sys.path.insert(0, os.getcwd())
    return js.Sweep(train, space, minimize="val_loss", **more)


@pytest.mark.slurm
@pytest.mark.timeout(400)
def test_lightning_trials_of_two_ranks_run_on_every_node(cluster):
    space = {"lr": js.loguniform(1e-3, 0.3), "gate": 0}
    sweep = lightning_sweep(space, trials=10, pruner="asha", resources=js.Resources(gpus=2, ranks=2))
    sweep.start(js.Slurm(max_jobs=4))
    until(lambda: states(sweep) == ["running"] * 4)
    Path("go").touch()
    trials = sweep.wait().trials
    assert {trial.host for trial in trials} == {"n1", "n2", "n3", "n4"}
    assert len(trials) == 10
    assert set(states(sweep)) == {"complete", "pruned"}
    assert {(trial.metrics["world"], trial.metrics["spread"]) for trial in trials} == {(2, 0)}
    assert all(trial.metrics["updates"] == 2 * steps(trial)[-1] for trial in trials)


@pytest.mark.slurm
def test_a_two_node_trial_survives_the_loss_of_a_node(cluster):
    space = {"devices": 1, "nodes": 2, "epochs": 4, "gate": 2}
    sweep = lightning_sweep(space, resources=js.Resources(gpus=1, nodes=2)).start(js.Slurm())
    until(lambda: len(reported(sweep, 1)[0].history) == 2 and sweep.trials[0].checkpoint)
    before = sweep.trials[0]
    lost = before.provenance["hosts"][1]
    assert len(cluster.jobs()) == 1
    cluster.run("scontrol", "update", f"NodeName={lost}", "State=DOWN", "Reason=test")
    try:
        until(lambda: sweep.trials[0].attempts == 2)
        Path("go").touch()
        (after,) = sweep.wait().trials
    finally:
        cluster.restart()
    assert (after.state, steps(after), after.metrics["world"]) == ("complete", [1, 2, 3, 4], 2)
    assert after.history[:2] == before.history
    assert [row["updates"] for row in after.history] == [2, 4, 6, 8]
    assert len(set(after.provenance["hosts"])) == 2
    assert is_gone(int(before.metrics["pid"]))


@pytest.mark.slurm
def test_a_pruned_two_node_trial_leaves_nothing_behind(cluster):
    def train():
        now = js.current()
        Path(f"pid-{now.number}-{now.rank}").write_text(str(os.getpid()))
        while len(list(Path().glob(f"pid-{now.number}-*"))) < 4:
            time.sleep(0.02)
        if now.number == 2:
            gated()
        while now.number == 1 and now.rank == 3:  # As if it were stuck in a collective.
            time.sleep(1)
        js.report(value=now.number)
        js.report(value=now.number)

    sweep = js.Sweep(train, trials=3, pruner="asha", resources=js.Resources(ranks=2, nodes=2))
    sweep.start(js.Slurm(max_jobs=1))
    until(lambda: states(sweep)[:2] == ["complete", "pruned"])
    assert [is_gone(int(path.read_text())) for path in Path().glob("pid-1-*")] == [True] * 4
    Path("go").touch()
    assert (sweep.wait().status, cluster.jobs()) == ("finished", [])


def test_a_script_as_four_ranks_gets_one_configuration():
    write(
        "ddp.py",
        """
        import glob, json, os, sys, time, torch.distributed as dist
        began = time.time()
        dist.init_process_group("gloo")
        open(f"met-{sys.argv[1]}", "w")
        while len(glob.glob("met-*")) < 2: time.sleep(0.02)
        seen = [None] * dist.get_world_size()
        dist.all_gather_object(seen, [sys.argv[1:], os.environ["CUDA_VISIBLE_DEVICES"]])
        print("I am rank", dist.get_rank())
        open(sys.argv[2] + f"/seen-{dist.get_rank()}", "w").write(json.dumps(seen))
        print(json.dumps({"value": len(seen), "began": began, "ended": time.time()}))
        """,
    )
    resources = js.Resources(gpus=2, ranks=4)
    sweep = js.Sweep("python ddp.py ${run_id} ${trial_dir} ${args}", {"x": [1, 2, 3]}, resources=resources)
    trials = sweep.run(js.Local(gpu_ids=range(4))).trials
    assert [trial.metrics["value"] for trial in trials] == [4] * 3
    assert overlapping(trials)
    for trial in trials:
        arguments = [trial.run_id, str(trial.dir), f"--x={trial.params['x']}"]
        devices = ",".join(trial.provenance["devices"][0])
        assert json.loads((trial.dir / "seen-3").read_text()) == [[arguments, devices]] * 4
        assert [f"I am rank {n}" in path.read_text() for n, path in enumerate(trial.log_files)] == [True] * 4


def test_every_rank_gets_the_same_answers():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        saved = js.restore()
        js.report(value=x, checkpoint=f"from rank {js.current().rank}")
        (js.current().dir / f"{js.current().attempt}.{js.current().rank}").write_text(f"{x} {saved}")
        assert js.current().attempt

    (trial,) = js.Sweep(objective, trials=1, retries=1, resources=js.Resources(ranks=3)).run().trials
    assert [path.read_text() for path in trial.dir.glob("1.*")] == [f"{trial.params['x']} from rank 0"] * 3
    assert steps(trial) == [1, 2]


def test_the_error_names_the_rank_that_died_first():
    def train():
        import torch

        torch.distributed.init_process_group("gloo")
        torch.distributed.barrier()
        if js.current().rank == 1:
            os._exit(7)
        torch.distributed.barrier()

    trial = failed_trial(js.Sweep(train, trials=1, resources=js.Resources(ranks=3)))
    assert trial.error.startswith("Rank 1 failed first.\nThe trial exited with status 7")


def test_ranks_that_never_meet_fail_with_the_cause(monkeypatch):
    def train():
        import torch

        time.sleep(1000) if js.current().rank else torch.distributed.init_process_group("gloo")

    monkeypatch.setenv("JUPYSWEEP_MEET_S", "2")
    trial = failed_trial(js.Sweep(train, trials=1, resources=js.Resources(ranks=2)))
    assert "in init_process_group for the other ranks" in trial.error


@pytest.mark.parametrize(("ranks", "devices"), [(2, 1), (1, 2)])
def test_a_trainer_of_the_wrong_size_is_refused(ranks, devices):
    trial = failed_trial(lightning_sweep({"devices": devices}, resources=js.Resources(ranks=ranks)))
    assert f"Use Trainer(devices={ranks}, num_nodes=1), or Resources(ranks={devices}, nodes=1)" in trial.error


@pytest.mark.parametrize(
    "launcher", ["python", "torchrun --nproc-per-node 2", "torchrun --nproc-per-node 2 --rdzv-backend c10d"]
)
def test_a_command_may_launch_its_own_ranks(launcher):
    write("fit.py", MODEL + "    train()")
    (trial,) = js.Sweep(f"{launcher} fit.py", trials=1, minimize="val_loss").run().trials
    assert (trial.state, steps(trial), trial.metrics["world"]) == ("complete", [1, 2, 3], 2), trial.error


@pytest.mark.slurm
def test_a_commands_own_torchrun_may_span_nodes(cluster):
    write("fit.py", MODEL + "    train(nodes=2, epochs=1)")
    command, resources = "torchrun --nproc-per-node 2 fit.py", js.Resources(nodes=2)
    (trial,) = js.Sweep(command, trials=1, minimize="val_loss", resources=resources).run(js.Slurm()).trials
    assert (trial.state, trial.metrics.get("world")) == ("complete", 4), trial.error


def test_a_stopped_trainer_goes_on_from_its_epoch():
    sweep = lightning_sweep({"devices": 1, "epochs": 4, "gate": 2}).start()
    until(lambda: len(reported(sweep, 1)[0].history) == 2)
    sweep.stop()
    assert states(sweep) == ["waiting"]
    Path("go").touch()
    (trial,) = sweep.run().trials
    assert [(row["step"], row["updates"]) for row in trial.history] == [(1, 4), (2, 8), (3, 12), (4, 16)]
    assert list(trial.dir.iterdir()) == []


def test_a_second_fit_trains_its_own_model():
    write(
        "fit.py",
        MODEL + "    train(devices=1, epochs=2, logger=True); js.report(**train(devices=1, epochs=2))",
    )
    (trial,) = js.Sweep("fit.py", trials=1, minimize="val_loss").run().trials
    updates = [(row["step"], row.get("updates")) for row in trial.history]
    assert updates == [(1, 4), (2, 8), (3, 4), (4, 8), (5, None)]


def test_a_tuners_own_fit_is_not_the_trials():
    (trial,) = lightning_sweep({"devices": 1, "epochs": 2, "tune": True}).run().trials
    assert [(row["step"], row["updates"]) for row in trial.history] == [(1, 4), (2, 8)], trial.error
    assert trial.checkpoint.is_file()


def test_under_pbt_a_restored_optimizer_takes_the_new_rate():
    space = {"lr": js.loguniform(1e-3, 0.1), "devices": 1, "epochs": 9}
    trials = lightning_sweep(space, sampler=js.PBT(2, 1, 4)).run(js.Local(1)).trials
    assert len({trial.params["lr"] for trial in trials}) > 2
    assert [trial.metrics["lr"] for trial in trials] == pytest.approx(
        [trial.params["lr"] for trial in trials]
    )
    assert all(trial.metrics["updates"] == 4 * steps(trial)[-1] for trial in trials)


def test_a_lone_process_that_looks_for_its_group_is_told_to_ask_for_ranks():
    def train():
        import torch.distributed

        torch.distributed.init_process_group("gloo")

    assert failed_trial(js.Sweep(train, trials=1)).error.endswith("Resources(ranks=), or --ranks.")


def test_a_fit_that_is_resumed_after_its_last_epoch_has_its_metrics():
    (trial,) = lightning_sweep({"devices": 1, "epochs": 1, "crash": True}, retries=1).run().trials
    assert (trial.attempts, trial.metrics["val_loss"]) == (2, trial.history[0]["val_loss"])
