"""A script that chooses its GPUs chooses among its trial's own."""

from __future__ import annotations

import os
from typing import Any

from .patching import around

GPUS_VARIABLE = "JUPYSWEEP_GPUS"
_CHOOSING = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def own_choice(value: str, own: list[str], local_rank: str | None) -> str:
    asked = [each.strip() for each in value.split(",")]
    if not asked[0][:1].isdigit() and not asked[0].startswith(("GPU-", "MIG-")):
        return value  # It wants none.
    if set(asked) <= set(own) and asked != [local_rank]:
        return value
    if all(each.isdigit() and int(each) < len(own) for each in asked):
        return ",".join(own[int(each)] for each in asked)
    return ",".join(own[: len(asked)])


def install() -> None:
    if GPUS_VARIABLE not in os.environ:
        return
    own = list(filter(None, os.environ[GPUS_VARIABLE].split(",")))

    def assign(original: Any, environ: Any, name: Any, value: Any) -> None:
        if environ is os.environ and name in _CHOOSING and isinstance(value, str):
            value = own_choice(value, own, environ.get("LOCAL_RANK"))
        original(environ, name, value)

    for name in _CHOOSING:  # A shell script may have set it.
        if name in os.environ:
            os.environ[name] = own_choice(os.environ[name], own, None)
    around(type(os.environ), "__setitem__", assign)
