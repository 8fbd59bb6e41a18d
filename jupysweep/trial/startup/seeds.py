"""Seed the global random generators of Python, NumPy and torch, each as soon as it is there."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .patching import when_imported

SEED_VARIABLE = "JUPYSWEEP_SEED"
SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


class Seeds:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._seeders: dict[str, Any] = {}
        for name in SEEDERS:
            when_imported(name, functools.partial(self._meet, name))

    def again(self, seed: int, except_for: Any) -> None:
        self._seed = seed
        for name in self._seeders.keys() - except_for:
            self._seeders[name](seed)

    def _meet(self, name: str, module: Any) -> None:
        self._seeders[name] = getattr(module, SEEDERS[name])
        self._seeders[name](self._seed)


def is_unseeded(thing: Any) -> bool:
    """Whether it is a generator of NumPy's that the system has seeded, with 128 bits."""
    if "numpy.random" not in sys.modules or not str(type(thing).__module__).startswith("numpy.random"):
        return False
    entropy = getattr(getattr(bit_generator_of(thing), "seed_seq", None), "entropy", None)
    return isinstance(entropy, int) and entropy >= 2**100


def bit_generator_of(thing: Any) -> Any:
    """The bit generator in a Generator or a RandomState of NumPy's. Anything else is returned as it is."""
    return getattr(thing, "bit_generator", None) or getattr(thing, "_bit_generator", thing)
