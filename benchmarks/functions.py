"""Test functions for a sampler: each with its space and its least value."""

import math

import jupysweep as js

WEIGHTS = (1.0, 1.2, 3.0, 3.2)
SCALES = (
    (10, 3, 17, 3.5, 1.7, 8),
    (0.05, 10, 17, 0.1, 8, 14),
    (3, 3.5, 1.7, 10, 17, 8),
    (17, 8, 0.05, 10, 0.1, 14),
)
CENTRES = (
    (1312, 1696, 5569, 124, 8283, 5886),
    (2329, 4135, 8307, 3736, 1004, 9991),
    (2348, 1451, 3522, 2883, 3047, 6650),
    (4047, 8828, 8732, 5743, 1091, 381),
)


def hartmann(**point):
    return -sum(
        weight
        * math.exp(
            -sum(a * (x - p / 1e4) ** 2 for a, p, x in zip(scales, centre, point.values(), strict=True))
        )
        for weight, scales, centre in zip(WEIGHTS, SCALES, CENTRES, strict=True)
    )


def branin(x, y):
    return (
        (y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
        + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x)
        + 10
    )


def mixed(optimizer, lr, layers, activation, momentum=None, beta=None):
    """Each optimizer has its own best rate, and a parameter of its own."""
    rate, floor = {"sgd": (-1.5, 0), "adam": (-3, 0.1), "rmsprop": (-3.5, 0.4)}[optimizer]
    own = 3 * (momentum - 0.9) ** 2 if optimizer == "sgd" else (beta - 0.7) ** 2 if optimizer == "adam" else 0
    shape = (math.log2(layers / 6)) ** 2 / 4 + {"relu": 0.15, "tanh": 0.4, "gelu": 0, "elu": 0.25}[activation]
    return floor + (math.log10(lr) - rate) ** 2 / 3 + own + shape


MIXED = {
    "optimizer": ["adam", "sgd", "rmsprop"],
    "lr": js.loguniform(1e-6, 1),
    "layers": js.integer(1, 16),
    "activation": ["relu", "tanh", "gelu", "elu"],
    "momentum": js.uniform(0, 1).when(optimizer="sgd"),
    "beta": js.uniform(0, 1).when(optimizer="adam"),
}
ALL = {
    "Branin": ({"x": js.uniform(-5, 10), "y": js.uniform(0, 15)}, branin, 0.397887),
    "Hartmann-6": ({name: js.uniform(0, 1) for name in "abcdef"}, hartmann, -3.32237),
    "A mixed, conditional space": (MIXED, mixed, 0),
}
