"""Each framework's `Report`: a trial that is interrupted ends as a whole one does, and a poor one is pruned.

A framework's cases share one sweep, so that it is imported once.
"""

import os
import subprocess
import sys
import types

import numpy
import optuna
import pytest
from support import MODEL, steps, write

import jupysweep as js
from jupysweep.trial.process.fits import apply_changes

pytestmark = pytest.mark.slow


def cut_here(is_due):
    """End the first attempt of a trial, as a lost node does."""
    if is_due and not js.current().attempt:
        os._exit(1)


def save_at_round(number):
    """A booster is saved by the clock. In this trial, the clock moves only as that round is reported."""
    from jupysweep.trial.process import boosting

    clock, release = [0], boosting.Rounds.release
    boosting.time = types.SimpleNamespace(monotonic=lambda: clock[0])

    def released(rounds, *arguments, **more):
        clock[0] = 2 * (len(rounds.scores) >= number)
        release(rounds, *arguments, **more)

    boosting.Rounds.release = released


def swept(train, objective, cases, bound, ignored=()):
    """Each case runs whole, and cut at each of its points. Returns the whole trials, and how much each resumed one did.

    One more trial is given labels that are wrong by far.
    """
    space = {"case": list(cases), "cut": js.integer(-1, 1000), "offset": [0, 100]}
    pruner = optuna.pruners.ThresholdPruner(upper=bound)
    count = sum(len(cuts) + 1 for cuts in cases.values()) + 1
    sweep = js.Sweep(
        train, space, minimize=objective, trials=count, retries=1, pruner=pruner, sampler="random"
    )
    sweep.enqueue({"case": next(iter(cases)), "cut": -1, "offset": 100})
    for case, cuts in cases.items():
        for cut in (-1, *cuts):
            sweep.enqueue({"case": case, "cut": cut, "offset": 0})
    poor, *trials = sweep.run(js.Local(1)).trials
    assert [each.error for each in (poor, *trials) if each.error] == []
    assert (poor.state, len(poor.history)) == ("pruned", 1)
    whole = {each.params["case"]: each for each in trials if each.params["cut"] == -1}
    work = {}
    for trial in trials:
        case, cut = trial.params["case"], trial.params["cut"]
        assert (trial.state, trial.attempts) == ("complete", 1 + (cut != -1)), (case, cut)
        assert steps(trial) == steps(whole[case]) == list(range(1, len(trial.history) + 1)), (case, cut)
        for row, same in zip(
            [*trial.history, trial.metrics], [*whole[case].history, whole[case].metrics], strict=True
        ):
            names = [name for name in same if not name.endswith(("work", *ignored))]
            assert {k: row[k] for k in names} == pytest.approx({k: same[k] for k in names}, rel=1e-6), (
                case,
                cut,
                row,
            )
        work[case, cut] = trial.metrics["work"]
    return whole, work


def table(offset):
    rng = numpy.random.default_rng(0)
    x = rng.normal(size=(96, 4)).astype("float32")
    y = (x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(size=96) / 2).astype("float32")
    return x[:64], y[:64], x[64:], y[64:] + offset


def test_xgboost():
    def train(case, cut, offset):
        import xgboost

        from jupysweep.xgboost import Report

        save_at_round(9)

        x, y, x_val, y_val = table(offset)
        grown = []

        def objective(predicted, data):
            grown.append(1)
            cut_here(len(grown) == cut)
            return predicted - data.get_label(), numpy.ones_like(predicted)

        if case == "estimator":
            model = xgboost.XGBRegressor(n_estimators=40, early_stopping_rounds=3, callbacks=[Report()])
            model.fit(x, y, eval_set=[(x_val, y_val)], verbose=False)
            cut_here(cut != -1)
            return {"best": model.best_iteration, "sum": model.predict(x).std(), "work": 0}
        params, data = {"eta": 0.1, "subsample": 0.5 if case == "sampled" else 1}, xgboost.DMatrix(x, y)
        if case == "cv":
            found = xgboost.cv(params, data, 5, callbacks=[Report()])
            return {"validation_0-rmse": found["test-rmse-mean"].iloc[-1], "work": 0}
        seen, stopping = {}, xgboost.callback.EarlyStopping(rounds=4, save_best=True)
        callbacks = [stopping, Report()] if case == "stopping" else [Report()]
        evals = [(xgboost.DMatrix(x_val, y_val), "validation_0")]
        rounds = 200 if case == "stopping" else 12
        model = xgboost.train(
            params, data, rounds, evals=evals, obj=objective, callbacks=callbacks, evals_result=seen
        )
        cut_here(cut == 1000)
        own = {"trees": model.num_boosted_rounds(), "sum": model.predict(data).std()}
        return own | {"seen": sum(seen["validation_0"]["rmse"]), "work": len(grown)}

    cases = {"plain": [11, 1000], "sampled": [11], "stopping": [11, 1000], "estimator": [0], "cv": []}
    whole, work = swept(train, "validation_0-rmse", cases, 10)
    assert (work["plain", 11], work["plain", 1000], work["sampled", 11]) == (3, 0, 12)
    assert whole["plain"].restore().num_boosted_rounds() == 12
    assert len(whole["stopping"].history) == whole["stopping"].metrics["trees"] + 4 < 200
    assert len(whole["cv"].history) == 5


def test_lightgbm():
    def train(case, cut, offset):
        import lightgbm
        from lightgbm import train as imported_before_report

        from jupysweep.lightgbm import Report

        save_at_round(9)
        x, y, x_val, y_val = table(offset)
        grown, seen = [], {}

        def counted(predicted, data):
            grown.append(1)
            cut_here(len(grown) == cut)
            return "size", float(abs(predicted).mean()), True

        params = {"min_data_in_leaf": 2, "verbose": -1, "learning_rate": 0.2, "num_threads": 1}
        if case == "estimator":
            model = lightgbm.LGBMRegressor(n_estimators=200, early_stopping_round=3, **params)
            model.fit(x, y, eval_set=[(x_val, y_val)], callbacks=[Report()])
            cut_here(cut != -1)
            return {"best": model.best_iteration_, "sum": model.predict(x).std(), "work": 0}
        params |= {"sampled": {"subsample": 0.5, "subsample_freq": 1}, "dart": {"boosting": "dart"}}.get(
            case, {}
        )
        data = lightgbm.Dataset(x, y)
        if case == "cv":
            found = lightgbm.cv(params, data, 5, stratified=False, callbacks=[Report()])
            return {"valid_0-l2": found["valid l2-mean"][-1], "work": 0}
        valid = [data.create_valid(x_val, y_val)]
        callbacks = [Report(), lightgbm.record_evaluation(seen)]
        if case == "stopping":
            callbacks.append(lightgbm.early_stopping(4, first_metric_only=True))
        model = imported_before_report(
            params, data, 200 if case == "stopping" else 12, valid, feval=counted, callbacks=callbacks
        )
        cut_here(cut == 1000)
        own = {
            "best": model.best_iteration,
            "sum": model.predict(x).std(),
            "seen": sum(seen["valid_0"]["l2"]),
        }
        return own | {"second": lightgbm.train(params, data, 3).predict(x).std(), "work": len(grown)}

    cases = {
        "plain": [11, 1000],
        "sampled": [11],
        "dart": [11],
        "stopping": [5, 1000],
        "estimator": [0],
        "cv": [],
    }
    whole, work = swept(train, "valid_0-l2", cases, 100)
    assert (work["plain", 11], work["plain", 1000], work["sampled", 11]) == (3, 0, 12)
    assert whole["plain"].restore().current_iteration() == 12
    assert len(whole["stopping"].history) == whole["stopping"].metrics["best"] + 4 < 200
    assert len(whole["cv"].history) == 5


def boost(eta=0.3, folds=1, returns=False):
    import xgboost

    from jupysweep.xgboost import Report

    scores = []
    for fold in range(folds):
        x, y, x_val, y_val = table(fold)
        model = xgboost.XGBRegressor(n_estimators=6, learning_rate=eta, callbacks=[Report()])
        model.fit(x, y, eval_set=[(x_val, y_val)], verbose=False)
        scores.append(model.evals_result()["validation_0"]["rmse"][-1])
        cut_here(returns and fold == 1)
    return sum(scores) / folds if returns else None


def test_a_loop_over_folds_must_return_its_result_and_resumes_its_last_fit():
    space = {"folds": 3, "returns": [False, True]}
    silent, whole = (
        js.Sweep(boost, space, minimize="validation_0-rmse", sampler="grid", retries=1).run().trials
    )
    assert "trained 3 models" in silent.error
    assert (whole.attempts, whole.history) == (2, silent.history) and steps(whole) == list(range(1, 19))
    mean = sum(whole.history[n]["validation_0-rmse"] for n in (5, 11, 17)) / 3
    assert whole.metrics["validation_0-rmse"] == pytest.approx(mean)


def test_a_booster_keeps_to_pbts_interval():
    sweep = js.Sweep(
        boost, {"eta": js.uniform(0.1, 0.5)}, minimize="validation_0-rmse", sampler=js.PBT(2, 2, 6)
    ).run()
    # A member may go on from one that is ahead, and so skip a stretch.
    assert {tuple(steps(trial)) for trial in sweep.trials} == {(1, 2), (3, 4), (5, 6)}


def test_a_changed_setting_of_a_scheduler_outlasts_the_restore():
    restored = [{"lr": 0.05, "initial_lr": 0.1}, {"gamma": 0.5, "last_epoch": 1}]
    inherited, own = (
        [{"lr": lr, "initial_lr": lr}, {"gamma": g, "last_epoch": 0}] for lr, g in ((0.1, 0.5), (0.2, 0.9))
    )
    apply_changes(restored, inherited, own, [])
    assert restored == [{"lr": pytest.approx(0.1), "initial_lr": 0.2}, {"gamma": 0.9, "last_epoch": 1}]


@pytest.mark.torch
def test_keras():
    def train(case, cut, offset):
        import keras

        from jupysweep.keras import Report

        keras.utils.set_random_seed(0)
        x, y, *validation = table(offset)
        layers = keras.layers
        model = keras.Sequential(
            [layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)]
        )
        model.compile(keras.optimizers.Adam(0.1), "mse")
        begun = []
        cutter = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda n, _: (begun.append(n), cut_here(n == cut))
        )
        callbacks = [Report(), cutter]
        if case == "stopping":
            callbacks += [keras.callbacks.ReduceLROnPlateau(patience=1)]
            callbacks += [keras.callbacks.EarlyStopping(patience=3, min_delta=0.3, restore_best_weights=True)]
        options = {"batch_size": 16, "validation_data": validation, "verbose": 0}
        history = model.fit(
            x, y, epochs=30 if case == "stopping" else 4, callbacks=callbacks, **options
        ).history
        cut_here(cut == 1000)
        if case == "twice":
            model.compile(keras.optimizers.Adam(0.01), "mse")
            model.fit(x, y, initial_epoch=4, epochs=7, callbacks=[Report(), cutter], **options)
        return {
            "least": min(history["val_loss"]),
            "sum": model.predict(x, verbose=0).std(),
            "work": len(begun),
        }

    whole, work = swept(train, "val_loss", {"plain": [2], "stopping": [3, 1000], "twice": [3, 6]}, 1000)
    assert (work["plain", 2], work["stopping", 1000], len(whole["twice"].history)) == (2, 0, 7)
    assert (work["twice", 6], whole["twice"].restore().name) == (1, "keras-fit2")
    assert len(whole["stopping"].history) < 30
    assert (whole["plain"].restore() / "model.weights.h5").is_file()


@pytest.mark.torch
def test_lightning():
    def train(case, cut, offset):
        import lightning
        import torch

        from jupysweep.lightning import Report

        torch.manual_seed(0)
        done = []

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Sequential(
                    torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
                )

            def loss(self, x, y):
                return (self.net(x)[:, 0] - y).square().mean()

            def training_step(self, batch):
                cut_here(self.global_step == cut)
                done.append(1)
                self.log("loss", loss := self.loss(*batch))
                return loss

            def validation_step(self, batch):
                self.log("val_loss", self.loss(*batch))

            def configure_optimizers(self):
                optimizer = torch.optim.Adam(self.parameters(), 0.05)
                schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
                return [optimizer], [
                    {"scheduler": schedule, "interval": "epoch" if case == "epochs" else "step"}
                ]

        x, y, x_val, y_val = table(offset)
        data, validation = (
            torch.utils.data.DataLoader(list(zip(*own, strict=True)), 8, shuffle=own[0] is x)
            for own in ((x, y), (x_val, y_val))
        )
        options = {
            "epochs": {"max_epochs": 3},
            "short": {"max_steps": 7, "val_check_interval": 2},
            "halves": {"max_epochs": 3, "val_check_interval": 0.5},
            "steps": {"max_steps": 20, "val_check_interval": 3, "check_val_every_n_epoch": None},
            "every": {"max_epochs": 2},
        }[case]
        report = Report(every=3 if case == "every" else None)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        model = Model()
        lightning.Trainer(callbacks=[report], **options, **quiet).fit(
            model, data, None if case == "every" else validation
        )
        cut_here(cut == 1000)
        return {
            "val_loss": model.eval().loss(torch.tensor(x_val), torch.tensor(y_val)).item(),
            "work": len(done),
        }

    cases = {
        "epochs": [9, 1000],
        "short": [5],
        "halves": [5, 9, 13, 1000],
        "steps": [10, 17],
        "every": [4, 13],
    }
    whole, work = swept(train, "val_loss", cases, 1000)
    assert [len(each.history) for each in whole.values()] == [3, 3, 6, 6, 7]
    assert (work["short", 5], work["halves", 13], work["every", 13], work["halves", 1000]) == (3, 12, 4, 0)


@pytest.mark.model
@pytest.mark.timeout(400)
def test_transformers():
    def train(case, cut, offset):
        import torch
        import transformers as hf

        from jupysweep.transformers import Report

        hf.set_seed(0)
        model = hf.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1)
        model.bert.embeddings.requires_grad_(False)
        words = torch.randint(1000, 1020, (32, 6))
        data = [{"input_ids": each, "labels": float(each[0] % 2)} for each in words]
        validation = [each | {"labels": each["labels"] + offset} for each in data[:8]]
        done = []

        class Cutter(hf.TrainerCallback):
            def on_step_begin(self, args, state, *_, **__):
                cut_here(state.global_step == cut)
                done.append(1)

        options = {
            "steps": {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 7, "save_strategy": "no"},
            "best": {
                "eval_strategy": "epoch",
                "save_strategy": "epoch",
                "load_best_model_at_end": True,
                "metric_for_best_model": "worth",
                "num_train_epochs": 9,
            },
        }[case]
        arguments = hf.TrainingArguments(
            "out", learning_rate=1e-3, disable_tqdm=True, logging_steps=2, report_to=[], **options
        )
        callbacks = [Report(), Cutter(), *[hf.EarlyStoppingCallback(2, 10)] * (case == "best")]
        trainer = hf.Trainer(
            model,
            arguments,
            train_dataset=data,
            eval_dataset=validation,
            callbacks=callbacks,
            compute_metrics=lambda _: {"worth": -trainer.state.global_step},
        )
        trainer.train()
        cut_here(cut == 1000)
        own = trainer.evaluate()["eval_loss"]
        trainer.evaluate(data[8:])
        return {"own": own, "work": len(done)}

    ignored = ("worth", "runtime", "per_second", "train_loss", "total_flos")
    whole, work = swept(train, "eval_loss", {"steps": [3, 1000], "best": [9, 1000]}, 1000, ignored)
    evaluated = [row["global_step"] for row in whole["steps"].history]
    assert evaluated in ([2, 4, 6, 7], [2, 4, 6])  # Transformers 4 does not evaluate after the last step.
    assert (work["steps", 3], work["steps", 1000], work["best", 9]) == (5, 7 - evaluated[-1], 4)
    assert len(whole["best"].history) == 4
    assert (
        whole["best"].history[-1]["eval_loss"]
        == whole["best"].history[0]["eval_loss"]
        == whole["best"].metrics["own"]
    )
    for trial in whole.values():
        assert trial.metrics["eval_loss"] == trial.metrics["own"] != trial.metrics["other_eval_loss"]
    assert (whole["best"].restore() / "model.safetensors").is_file()


@pytest.mark.model
def test_a_resumed_transformers_trainer_takes_a_changed_rate():
    def train():
        import torch
        import transformers as hf

        from jupysweep.transformers import Report

        rates = []

        class Cutter(hf.TrainerCallback):
            def on_step_begin(self, args, state, control, **_):
                cut_here(state.global_step == 1)
                rates.append(trainer.optimizer.param_groups[0]["lr"])

        model = hf.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1)
        model.bert.requires_grad_(False)
        data = [{"input_ids": torch.tensor([101, 2000]), "labels": 1.0}]
        rate = 0.02 if js.current().attempt else 0.01  # As PBT would change it.
        options = {"lr_scheduler_type": "constant", "max_steps": 3, "logging_steps": 1, "save_steps": 1}
        arguments = hf.TrainingArguments("out", learning_rate=rate, report_to=[], **options)
        trainer = hf.Trainer(model, arguments, train_dataset=data, callbacks=[Report(), Cutter()])
        trainer.train()
        return {"rates": rates}

    trial = js.Sweep(train, minimize="loss", trials=1, retries=1).run().best
    assert trial.metrics["rates"] == pytest.approx([0.02, 0.02])


@pytest.mark.parametrize("name", ["transformers", "keras", "xgboost", "lightgbm", "sklearn"])
def test_a_missing_library_is_explained_in_a_line(name):
    code = f"import sys; sys.modules[{name!r}] = None; import jupysweep.{name}"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[
        -1
    ]
    assert said.startswith(f"ImportError: jupysweep.{name} needs ") and "pip install" in said


@pytest.mark.parametrize(
    ("name", "version"), [("xgboost", "1.7.6"), ("lightgbm", "3.3.5"), ("keras", "2.15.0")]
)
def test_a_library_that_is_too_old_is_refused_in_a_line(name, version):
    write(f"{name}.py", f"__version__ = {version!r}")
    done = subprocess.run([sys.executable, "-c", f"import jupysweep.{name}"], capture_output=True, text=True)
    assert done.stderr.endswith(f"or later, not {version}: pip install -U {name}\n")
