"""What is installed for this Python, as opposed to the user's own code."""

from __future__ import annotations

import functools
import os
import re
import site
import sys
import sysconfig


def is_installed(path: str) -> bool:
    return path.startswith(installed_folders())


def installed_folders() -> tuple[str, ...]:
    """The standard library, jupysweep, and each folder that packages are installed in. Each ends in a slash."""
    return _installed_folders(tuple(sys.path))


@functools.lru_cache(8)
def _installed_folders(import_path: tuple[str, ...]) -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = {paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders.update(site.getsitepackages(), [site.getusersitepackages()])
    # A cluster's modules, and `pip install --target`, add folders that `site` does not know.
    added = (each for each in import_path if isinstance(each, str) and os.path.isabs(each))
    folders.update(
        each for each in added if each not in folders and each != os.getcwd() and _dist_infos(each)
    )
    folders.add(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    return tuple({name(each) + "/" for each in folders for name in (os.path.normpath, os.path.realpath)})


def _dist_infos(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(".dist-info")]
    except OSError:
        return []


def packages() -> dict[str, str]:
    """The versions of this Python and of what is installed for it."""
    found = {}
    for folder in reversed(sys.path):
        if not is_installed(f"{folder}/"):
            continue
        for name in _dist_infos(folder):
            package, _, version = name[: -len(".dist-info")].partition("-")
            found[re.sub(r"[_.]+", "-", package).lower()] = version
    return {"python": sys.version.split()[0], **dict(sorted(found.items()))}
