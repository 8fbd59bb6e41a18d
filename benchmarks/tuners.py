"""One tuner on one workload, in a process of its own. It imports only what that tuner needs.

Usage: python tuners.py TUNER WORKLOAD TRIALS SLOTS SEED. It writes times into its working directory.
"""

import functools
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

SLEEP_S, REPORTS, EPOCHS, ACCURACY, TRAININGS = 0.5, 200, 27, 0.98, 30

# Each range is sampled on a log scale, and each list is a choice.
PLAIN = dict.fromkeys("xyz", (0.1, 1.0))
DIGITS = {"lr": (1e-5, 1.0), "alpha": (1e-6, 10.0), "width": [16, 32, 64, 128, 256], "batch": [16, 64, 256]}
NETWORK = {"lr": (1e-4, 10.0), "friction": (1e-3, 1.0), "decay": (1e-6, 0.1), "dropout": (0.01, 0.8)}
NETWORK |= {"noise": (0.01, 1.0), "scale": (0.01, 10.0), "width": [32, 64, 128, 256]}


@dataclass(frozen=True)
class Job:
    """A trial that does nothing, or only sleeps or reports."""

    learns, space = False, PLAIN

    workload: str
    trials: int
    slots: int
    seed: int
    scratch: str

    def mark(self, name):
        with open(f"{self.scratch}/{name}", "a") as file:
            file.write(f"{time.time()}\n")

    def trial(self, params, report):
        """The objective that every tuner runs."""
        self.mark("starts")
        loss = sum(value**2 for value in params.values())
        if self.workload == "sleep":
            time.sleep(SLEEP_S)
        for step in range(1, REPORTS + 1) if self.workload == "report" else ():
            report(step, loss)
        return loss

    def done(self, completed):
        """Stop the clock, before the tuner shuts down."""
        if completed != self.trials:
            raise RuntimeError(f"{completed} of {self.trials} trials completed")
        self.mark("done")


def digits():
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, random_state=0)


class Digits(Job):
    """scikit-learn's network. It is done when a trial reaches an accuracy."""

    learns, space = True, DIGITS

    def trial(self, params, report):
        self.mark("starts")
        from sklearn.neural_network import MLPClassifier

        x, x_val, y, y_val = digits()
        options = {
            "alpha": params["alpha"],
            "batch_size": params["batch"],
            "learning_rate_init": params["lr"],
        }
        model = MLPClassifier((params["width"],), random_state=0, **options)
        for epoch in range(1, EPOCHS + 1):
            accuracy = model.partial_fit(x, y, classes=range(10)).score(x_val, y_val)
            if accuracy >= ACCURACY:
                self.mark("done")
            report(epoch, 1 - accuracy)
        return 1 - accuracy


class Epochs(Job):
    """A network with seven parameters to tune. It is done when all trials' epochs come to so many full trainings."""

    learns, space = True, NETWORK

    def trial(self, params, report):
        self.mark("starts")
        best = 99.0
        for epoch, loss in enumerate(losses(**params), 1):
            best = min(best, loss)  # Which passes over NaN. The recorded curves are the best so far too.
            with open(f"{self.scratch}/losses", "a") as file:
                size = file.write(f"{best:12.8f}\n")
                if file.tell() >= TRAININGS * EPOCHS * size:
                    self.mark("done")
            report(epoch, best)
        return best


def losses(lr, friction, decay, dropout, noise, scale, width):
    """The validation cross-entropy after each epoch of SGD with momentum, whose rate falls to zero."""
    import numpy

    def softmax(logits):
        odds = numpy.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    numpy.seterr(all="ignore")
    rng, (x, x_val, y, y_val) = numpy.random.default_rng(0), digits()
    first, second = rng.normal(0, scale / 8, (64, width)), rng.normal(0, scale / width**0.5, (width, 10))
    weights = first, second, (bias := numpy.zeros(width))
    speeds = [numpy.zeros_like(each) for each in weights]
    for epoch in range(EPOCHS):
        for batch in numpy.array_split(rng.permutation(len(x)), 20):
            given = x[batch] + noise * rng.standard_normal(x[batch].shape)
            sums = given @ first + bias
            gate = (sums > 0) * (rng.random(sums.shape) > dropout) / (1 - dropout)
            error = (softmax((hidden := sums * gate) @ second) - numpy.eye(10)[y[batch]]) / len(batch)
            back = error @ second.T * gate
            slopes = given.T @ back, hidden.T @ error, back.sum(0)
            for weight, speed, slope in zip(weights, speeds, slopes, strict=True):
                speed += slope + decay * weight - friction * speed
                weight -= lr * (1 - epoch / EPOCHS) * speed
        chances = softmax((x_val @ first + bias).clip(0) @ second)
        yield float(-numpy.log(chances[range(len(y_val)), y_val]).mean())


def run_jupysweep(job, agent, sampler="tpe", pruner="asha"):
    import jupysweep as js

    def objective(config):
        return job.trial(config, lambda step, loss: js.report(value=loss, step=step))

    space = {
        name: js.loguniform(*each) if isinstance(each, tuple) else each for name, each in job.space.items()
    }
    search = {"sampler": sampler, "pruner": pruner} if job.learns else {"sampler": "random"}
    sweep = js.Sweep(objective, space, name="s", trials=job.trials, seed=job.seed, **search)
    if agent:
        subprocess.run(["jupysweep", "agent", "s", "--slots", str(job.slots)], check=True)
    else:
        sweep.run(js.Local(job.slots))
    job.done(sum(trial.state == "complete" for trial in sweep.trials))


def run_ray(job, reuse):
    import ray
    from ray import tune

    def trainable(params):
        return {"loss": job.trial(params, lambda _, loss: tune.report({"loss": loss}))}

    search = {}
    if job.learns:
        from ray.tune.search.optuna import OptunaSearch

        asha = tune.schedulers.ASHAScheduler(max_t=EPOCHS, grace_period=1, reduction_factor=3)
        search = {
            "metric": "loss",
            "mode": "min",
            "search_alg": OptunaSearch(seed=job.seed),
            "scheduler": asha,
        }
    space = {k: tune.loguniform(*v) if isinstance(v, tuple) else tune.choice(v) for k, v in job.space.items()}
    local = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    ray.init(num_cpus=job.slots, _temp_dir=job.scratch, **local)
    try:
        config = tune.TuneConfig(num_samples=job.trials, reuse_actors=reuse, **search)
        job.done(tune.Tuner(trainable, param_space=space, tune_config=config).fit().num_terminated)
    finally:
        ray.shutdown()


def optuna_objective(job, trial):
    import optuna

    def report(step, loss):
        trial.report(loss, step)
        if trial.should_prune():
            raise optuna.TrialPruned

    params = {
        name: trial.suggest_float(name, *each, log=True)
        if isinstance(each, tuple)
        else trial.suggest_categorical(name, each)
        for name, each in job.space.items()
    }
    return job.trial(params, report)


def optuna_study(job, storage, slot=0):
    import optuna

    search = {"sampler": optuna.samplers.RandomSampler(), "pruner": optuna.pruners.NopPruner()}
    if job.learns:
        search["sampler"] = optuna.samplers.TPESampler(seed=job.seed + 1000 * slot)
        search["pruner"] = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    return optuna.create_study(storage=storage, study_name="s", load_if_exists=True, **search)


def optuna_completed(study):
    return sum(trial.state.name == "COMPLETE" for trial in study.get_trials(deepcopy=False))


def run_optuna_journal(job):
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    def connect(slot=0):
        return optuna_study(job, JournalStorage(JournalFileBackend(f"{job.scratch}/study.log")), slot)

    def work(slot):
        share = len(range(slot, job.trials, job.slots))
        connect(slot).optimize(functools.partial(optuna_objective, job), n_trials=share)

    study = connect()
    workers = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in range(job.slots)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    job.done(optuna_completed(study))


def run_optuna_dask(job):
    from distributed import Client, LocalCluster
    from optuna_integration import DaskStorage

    quiet = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=job.slots, threads_per_worker=1, **quiet) as cluster,
        Client(cluster) as client,
    ):
        study, objective = optuna_study(job, DaskStorage()), functools.partial(optuna_objective, job)
        client.gather(
            [client.submit(study.optimize, objective, n_trials=1, pure=False) for _ in range(job.trials)]
        )
        job.done(optuna_completed(study))


TUNERS = {
    "jupysweep": functools.partial(run_jupysweep, agent=False),
    'jupysweep, "auto"': functools.partial(run_jupysweep, agent=False, sampler="auto", pruner="auto"),
    "jupysweep, an agent": functools.partial(run_jupysweep, agent=True),
    "Optuna, journal file": run_optuna_journal,
    "Optuna on Dask": run_optuna_dask,
    "Ray Tune, reusing actors": functools.partial(run_ray, reuse=True),
    "Ray Tune": functools.partial(run_ray, reuse=False),
}

if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this in a network that has only loopback.")
    tuner, workload, *numbers = sys.argv[1:]
    kind = {"digits": Digits, "epochs": Epochs}.get(workload, Job)
    TUNERS[tuner](kind(workload, *map(int, numbers), os.getcwd()))
