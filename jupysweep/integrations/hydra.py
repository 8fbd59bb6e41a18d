"""Hydra and OmegaConf: quote overrides, give each trial its own run folder, and hear what `main` returns.

Patches these public names: `OverridesParser.parse_overrides`, `hydra.core.utils.run_job`, and OmegaConf's
`BaseContainer.merge_with_dotlist`. Patches one private name:

- `hydra._internal.hydra.Hydra.compose_config`, to set `hydra.run.dir`. A Hydra callback must be named in the user's
  config. `run_job` comes too late for Hydra's own logging and `on_run_start`, and `hydra.compose` never calls it.

Tested with Hydra 1.3 and OmegaConf 2.3.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ..trial.startup import event_files
from ..trial.startup.logged import scalars
from ..trial.startup.parsers import passed
from ..trial.startup.patching import around, when_imported
from ..trial.startup.run_folders import DIR_VARIABLE, RUN_VARIABLE


def install() -> None:
    when_imported("hydra._internal.hydra", lambda module: around(module.Hydra, "compose_config", _compose))


def install_for_script() -> None:
    when_imported("hydra.core.utils", lambda module: around(module, "run_job", _run_job))
    when_imported(
        "hydra.core.override_parser.overrides_parser",
        lambda module: around(module.OverridesParser, "parse_overrides", _overrides),
    )
    when_imported(
        "omegaconf.basecontainer", lambda module: around(module.BaseContainer, "merge_with_dotlist", _dotlist)
    )


def _compose(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Move the run's folder into the trial's. Hydra names it by the time, which trials would share."""
    config = original(*args, **kwargs)
    if "hydra" in config and DIR_VARIABLE in os.environ:
        own = os.environ[DIR_VARIABLE]
        written = sys.modules["omegaconf"].OmegaConf.to_container(config.hydra.run)["dir"]
        is_own = own in written or os.environ[RUN_VARIABLE] in written
        # "." is no folder for a run: it only keeps Hydra from changing directory.
        if not is_own and os.path.normpath(written) != ".":
            config.hydra.run.dir = os.path.join(own, "hydra").replace("${", "\\${")
    return config


def _run_job(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Hear what `main` returns, as Hydra's own sweepers do. The jobs of a --multirun are not heard."""
    job = original(*args, **kwargs)
    has_failed = hasattr(job, "status") and job.status.name != "COMPLETED"  # Hydra 1.0 raises instead.
    if kwargs.get("job_dir_key") == "hydra.run.dir" and not has_failed:
        _note_returned(job.return_value)
    return job


def _note_returned(value: Any) -> None:
    if isinstance(value, dict):
        event_files.note("returned", scalars(value))
    else:
        items = value if isinstance(value, (list, tuple)) else [value]
        numbers = list(scalars(dict(enumerate(items))).values())
        if len(numbers) == len(items):
            event_files.note("returned", numbers)


def _overrides(original: Any, parser: Any, overrides: Any) -> Any:
    """Hydra's grammar needs null and quotes. Other readers of name=value do not, so they are added only here."""
    known = passed()["overrides"]
    return original(parser, [known[each][2] if each in known else each for each in overrides])


def _dotlist(original: Any, config: Any, dotlist: Any) -> Any:
    known = passed()["overrides"]

    def as_yaml(item: Any) -> Any:
        if not isinstance(item, str) or item not in known or isinstance(known[item][1], float):
            return item
        return f"{item.partition('=')[0]}={json.dumps(known[item][1], ensure_ascii=False)}"

    return original(config, list(map(as_yaml, dotlist)) if isinstance(dotlist, (list, tuple)) else dotlist)
