"""The demo: a small neural network on scikit-learn's digits."""

from typing import Any

import jupysweep as js
from jupysweep.errors import require


def digits(
    lr: float = 1e-3, width: int = 64, alpha: float = 1e-4, batch_size: int = 64, epochs: int = 27
) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(images / 16, labels, random_state=0)
    fresh = MLPClassifier((width,), alpha=alpha, batch_size=batch_size, learning_rate_init=lr, random_state=0)
    done, model = js.restore() or (0, fresh)
    for epoch in range(done + 1, epochs + 1):
        model.partial_fit(x, y, classes=range(10))
        js.report(
            accuracy=model.score(x_test, y_test), loss=model.loss_, step=epoch, checkpoint=(epoch, model)
        )


def digits_sweep(trials: int = 60, **more: Any) -> js.Sweep:
    require("the demo", "sklearn")
    space = {
        "lr": js.loguniform(1e-4, 1e-1),
        "width": js.choice(32, 64, 128, 256),
        "alpha": js.loguniform(1e-6, 1e-1),
        "batch_size": js.choice(32, 64, 128),
    }
    more = {"sampler": "auto", "pruner": "auto"} | more
    return js.Sweep(digits, space, maximize="accuracy", trials=trials, **more)
