"""Which of the installed libraries that an objective imports have another version than they had."""

import contextlib
import importlib.metadata
import re
from collections.abc import Iterable, Mapping


def upgraded(before: Mapping[str, str], now: Mapping[str, str], modules: Iterable[str]) -> list[str]:
    """Each as "numpy 2.0 → 2.1". What the libraries of these top `modules` require counts too, and so does Python."""
    changed = [name for name in before if name != "jupysweep" and now.get(name, before[name]) != before[name]]
    used = _with_requirements(modules) | {"python"} if changed else set()
    return [f"{name} {before[name]} → {now[name]}" for name in changed if name in used]


def _with_requirements(modules: Iterable[str]) -> set[str]:
    homes = importlib.metadata.packages_distributions()
    pending, found = [name for module in modules for name in homes.get(module, ())], {"jupysweep"}
    while pending:
        name = re.sub(r"[_.]+", "-", pending.pop()).lower()
        if name not in found:
            found.add(name)
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                lines = (
                    each
                    for each in importlib.metadata.requires(name) or ()
                    if "extra" not in each.partition(";")[2]
                )
                pending += (re.split(r"[^\w.-]", each)[0] for each in lines)
    return found
