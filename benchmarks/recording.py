"""Record three small tasks for the `search` benchmark, in the form of shared/curves, into benchmarks/tasks.

Their spaces have choices and conditions, and each run has its own seed.
Usage: python -m benchmarks.recording [NAME ...]
"""

import functools
import json
import sys
import time
import warnings

import numpy

import jupysweep as js
from benchmarks import REPOSITORY, tuners
from jupysweep.search.samplers.cube import Cube
from jupysweep.spec.space import Space

digits = functools.cache(tuners.digits)
FOLDER, RUNS, STEPS = REPOSITORY / "benchmarks/tasks", 400, 12


def mlp(seed, solver="adam", lr=1e-3, momentum=0.9, activation="relu", width=64, alpha=1e-4):
    """scikit-learn's network on the digits. Validation cross-entropy."""
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    x, x_val, y, y_val = digits()
    options = {"solver": solver, "learning_rate_init": lr, "momentum": momentum, "alpha": alpha}
    model = MLPClassifier((width,), activation, batch_size=128, random_state=seed, **options)
    for _ in range(STEPS):
        yield log_loss(y_val, model.partial_fit(x, y, classes=range(10)).predict_proba(x_val))


def booster(seed, grow="depthwise", depth=6, leaves=31, eta=0.3, rows=1.0, columns=1.0, penalty=1.0):
    """XGBoost on Friedman's first regression problem, five trees a step. Validation RMSE."""
    import xgboost
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(2000, noise=1, random_state=0)
    train, val = xgboost.DMatrix(x[:1000], y[:1000]), xgboost.DMatrix(x[1000:], y[1000:])
    options = {"max_depth": depth} if grow == "depthwise" else {"max_depth": 0, "max_leaves": leaves}
    options |= {
        "grow_policy": grow,
        "eta": eta,
        "subsample": rows,
        "colsample_bytree": columns,
        "lambda": penalty,
    }
    model = xgboost.Booster(options | {"seed": seed, "nthread": 1, "max_bin": 32}, [train, val])
    for tree in range(5 * STEPS):
        model.update(train, tree)
        if tree % 5 == 4:
            yield numpy.sqrt(numpy.mean((model.predict(val) - y[1000:]) ** 2))


def transformer(seed, optimizer="adamw", lr=1e-3, decay=0.01, norm="post", heads=2, width=16, dropout=0.1):
    """One encoder layer that reads a digit's eight rows as tokens. Validation cross-entropy."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    x, x_val, y, y_val = map(torch.tensor, digits())
    embed, head = torch.nn.Linear(8, width), torch.nn.Linear(width, 10)
    layer = torch.nn.TransformerEncoderLayer(
        width, heads, width, dropout, batch_first=True, norm_first=norm == "pre"
    )
    position = torch.nn.Parameter(torch.randn(8, width))
    weights = [position, *torch.nn.ModuleList([embed, layer, head]).parameters()]
    is_adam = optimizer == "adamw"
    step = (
        torch.optim.AdamW(weights, lr, weight_decay=decay) if is_adam else torch.optim.SGD(weights, lr, 0.9)
    )

    def loss(images, labels):
        tokens = embed(images.float().view(-1, 8, 8)) + position
        return torch.nn.functional.cross_entropy(head(layer(tokens).mean(1)), labels)

    for _ in range(STEPS):
        layer.train()
        for batch in torch.randperm(len(x))[:480].split(48):
            step.zero_grad()
            loss(x[batch], y[batch]).backward()
            step.step()
        layer.eval()
        with torch.no_grad():
            yield loss(x_val, y_val).item()


SPACES = {
    mlp: {
        "solver": ["adam", "sgd"],
        "lr": js.loguniform(1e-4, 1),
        "momentum": js.uniform(0, 0.99).when(solver="sgd"),
        "activation": ["relu", "tanh", "logistic"],
        "width": [16, 32, 64, 128],
        "alpha": js.loguniform(1e-6, 1),
    },
    booster: {
        "grow": ["depthwise", "lossguide"],
        "depth": js.integer(1, 8).when(grow="depthwise"),
        "leaves": js.integer(2, 64, log=True).when(grow="lossguide"),
        "eta": js.loguniform(0.01, 1),
        "rows": js.uniform(0.2, 1),
        "columns": js.uniform(0.2, 1),
        "penalty": js.loguniform(0.01, 100),
    },
    transformer: {
        "optimizer": ["adamw", "sgd"],
        "lr": js.loguniform(1e-4, 1),
        "decay": js.loguniform(1e-4, 1).when(optimizer="adamw"),
        "norm": ["pre", "post"],
        "heads": [1, 2, 4],
        "width": [8, 16, 32],
        "dropout": js.uniform(0, 0.5),
    },
}


def record(train):
    cube, rng = Cube(Space.of(SPACES[train])), numpy.random.default_rng(0)
    points = [cube.point(place) for place in rng.random((RUNS, len(cube.axes)))]
    errors, costs = numpy.full((RUNS, STEPS), 99.0), []
    list(train(0))  # The imports are not a cost of the first run.
    for seed, point in enumerate(points):
        began = time.process_time()
        try:
            for step, error in enumerate(train(seed, **point)):
                errors[seed, step] = min(99, error)
        except ValueError:  # It has diverged.
            pass
        costs.append((time.process_time() - began) / STEPS)
    defaults = dict(zip(train.__code__.co_varnames[1:], train.__defaults__, strict=False))
    usual = cube.point(cube.place(defaults))
    numpy.savez_compressed(
        FOLDER / train.__name__,
        X=numpy.array([cube.place(point) for point in points], "float32"),
        error=errors.astype("float32"),
        length=numpy.full(RUNS, STEPS),
        step_cost=numpy.array(costs, "float32"),
        weight=numpy.where(cube.unordered, 8.0, 1.0),  # The nearest run has the same choices.
        default=cube.place(usual),
        meta=json.dumps({"about": train.__doc__}),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in SPACES:
        if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
            record(each)
