"""Find the installed libraries that an objective imports and whose versions have changed."""

import contextlib
import importlib.metadata
import re
from collections.abc import Iterable, Mapping


def upgraded(before: Mapping[str, str], now: Mapping[str, str], modules: Iterable[str]) -> list[str]:
    """The changed libraries, each as "numpy 2.0 → 2.1".

    The libraries of these top `modules` count, with all that they require, and so does Python.
    """
    changed = [name for name in before if name != "jupysweep" and now.get(name, before[name]) != before[name]]
    if not changed:
        return []
    used = _with_requirements(modules) | {"python"}
    return [f"{name} {before[name]} → {now[name]}" for name in changed if name in used]


def _with_requirements(modules: Iterable[str]) -> set[str]:
    homes = importlib.metadata.packages_distributions()
    pending = [name for module in modules for name in homes.get(module, ())]
    found = {"jupysweep"}
    while pending:
        name = re.sub(r"[_.]+", "-", pending.pop()).lower()
        if name not in found:
            found.add(name)
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                for line in importlib.metadata.requires(name) or ():
                    if "extra" not in line.partition(";")[2]:
                        pending.append(re.split(r"[^\w.-]", line)[0])
    return found
