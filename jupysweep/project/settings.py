"""What the notebook or script that makes a sweep has set. `trial.process.settings` sets it again in a trial."""

import ast
import functools
import hashlib
import importlib
import logging
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from jupysweep.project import module_values, statements
from jupysweep.project.fingerprint import own_file
from jupysweep.spec.values import Json

# How to read each setting, and its default.
_TORCH = {
    "get_default_dtype": "torch.float32",
    "get_default_device": "cpu",
    "get_float32_matmul_precision": "highest",
    "are_deterministic_algorithms_enabled": "False",
    "is_deterministic_algorithms_warn_only_enabled": "False",
    "is_grad_enabled": "True",
    "is_anomaly_enabled": "False",
    "backends.cudnn.enabled": "True",
    "backends.cudnn.benchmark": "False",
    "backends.cudnn.deterministic": "False",
    "backends.cudnn.allow_tf32": "True",
    "backends.fp32_precision": "none",
    "backends.cudnn.fp32_precision": "none",
    "backends.mkldnn.enabled": "True",
    "backends.mkldnn.conv.fp32_precision": "none",
    "backends.mkldnn.rnn.fp32_precision": "none",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction": "True",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction": "True",
    "backends.cuda.matmul.allow_fp16_accumulation": "False",
    **{f"backends.cuda.{kind}_sdp_enabled": "True" for kind in ("flash", "mem_efficient", "math")},
}
_NEWER = {
    "get_float32_matmul_precision": {
        f"backends.{each}.matmul.fp32_precision": "none" for each in ("cuda", "mkldnn")
    },
    "backends.cudnn.allow_tf32": {
        f"backends.cudnn.{each}.fp32_precision": "tf32" for each in ("conv", "rnn")
    },
}
_NUMPY = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


def of_own_modules(is_used: Callable[[str], bool]) -> dict[tuple[str, ...], Any]:
    """The values that the caller has changed in the modules that the objective uses. See `module_values`."""
    if _is_command_line():
        return {}
    own = {
        name: m for name, m in list(sys.modules.items()) if own_file(m) and m is not sys.modules["__main__"]
    }
    return module_values.changed_in({name: module for name, module in own.items() if is_used(name)})


def _of_torch(torch: Any) -> Json:
    found, switches = {}, list(_TORCH.items())
    for name, default in switches:
        try:
            value = functools.reduce(getattr, name.split("."), torch)
            value = value() if callable(value) else value
        except AttributeError:  # It is from another age of torch.
            continue
        except RuntimeError:  # It refuses to be read once the switches that replace it have been set.
            switches += _NEWER.get(name, {}).items()
            continue
        if str(value) != default:
            found[name] = value
    return found


def _loaded(name: str) -> Any:
    """A module that is imported already, or None. It waits if another thread, such as a panel's, is importing it."""
    return importlib.import_module(name) if sys.modules.get(name) else None


def of_libraries() -> dict[str, Json]:
    """The settings of the imported libraries that are not at their defaults."""
    found: dict[str, Json] = {}
    if torch := _loaded("torch"):
        found["torch"] = _of_torch(torch)
    if (numpy := _loaded("numpy")) and numpy.geterr() != _NUMPY:
        found["numpy"] = numpy.geterr()
    if config := _loaded("sklearn._config"):
        found["sklearn"] = {k: v for k, v in config.get_config().items() if v != config._global_config[k]}
    if (jax := _loaded("jax")) and jax.config.jax_enable_x64:
        found["jax"] = {"jax_enable_x64": True}
    return {name: settings for name, settings in found.items() if settings}


def of_logging() -> list[tuple[Any, ...]]:
    """The name, module, level and handlers of each configured logger. A handler is its file, level and format."""
    found = []
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if not isinstance(logger, logging.Logger) or type(logger).__module__ != "logging":
            continue
        top = logger.name.partition(".")[0]
        module = top if top in sys.modules and top != "__main__" else None  # That gives it its handlers.
        handlers = [
            (
                getattr(each, "baseFilename", None),
                each.level,
                each.formatter if type(each.formatter) is logging.Formatter else None,
            )
            for each in logger.handlers
            if type(each).__module__.partition(".")[0] in ("logging", "rich") and not module
            if not isinstance(each, logging.NullHandler) and getattr(each, "baseFilename", "") != os.devnull
        ]
        if logger.level or handlers:
            found.append((logger.name, module, logger.level, handlers))
    return found


def arguments() -> list[str] | None:
    """`sys.argv`, unless that is jupysweep's or a kernel's own."""
    program = sys.argv[0] if sys.argv else ""
    is_kernels = (
        "ipykernel" in program and sys.argv[1:] == sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :]
    )
    return None if is_kernels or _is_command_line() else list(sys.argv)


def _is_command_line() -> bool:
    return bool(sys.argv) and sys.argv[0].endswith(("/jupysweep", "jupysweep/__main__.py"))


def entropy() -> int | None:
    """A number from the caller's own random generators, if it has seeded any. They are left as they are."""
    states: list[Any] = []
    numpy_random, torch = _loaded("numpy.random"), _loaded("torch")
    if numpy_random and numpy_random.get_bit_generator().seed_seq is None:  # seed() clears it.
        states.append([*map(repr, numpy_random.get_state()[2:]), numpy_random.get_state()[1].tobytes()])
    if torch and torch.initial_seed() < 2**32:  # Torch seeds itself with 64 bits; people use fewer.
        states.append(torch.initial_seed())
    if not states and _has_caller_seeded():
        states.append(random.getstate())  # Its state does not show whether it was seeded.
    return int.from_bytes(hashlib.sha256(repr(states).encode()).digest()[:6]) if states else None


def _has_caller_seeded() -> bool:
    nodes = (node for tree, _ in statements.of_caller() for node in statements.run_in(tree))
    return any(
        isinstance(node, ast.Call) and node.args and "seed" in ast.unparse(node.func) for node in nodes
    )
