"""What must agree between a driver and its workers. A pickled function loads only on its own Python."""

import importlib.metadata
import json
import platform

from jupysweep.spec.values import Json
from jupysweep.version import SIGNATURE


def versions() -> Json:
    import distributed  # Agents import this module, and no Dask.

    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python, "jupysweep": SIGNATURE, "distributed": distributed.__version__}


def own_source() -> str | None:
    """Where pip took this jupysweep from, as pip would take it again; None for an index."""
    found = next(iter(importlib.metadata.distributions(name="jupysweep")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return origin.get("url")  # type: ignore[no-any-return]
