"""Try a place with one tiny trial."""

import contextlib
import os
import platform
import re
import secrets
import shutil

import jupysweep as js
from jupysweep.cli.output import say
from jupysweep.errors import BadInput, SweepError, tail
from jupysweep.places.registry import check_place
from jupysweep.record.folder import default_root
from jupysweep.spec.places import Place
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json

_ROUTINE = re.compile(r"\*\*\* (JOB|STEP) .* CANCELLED AT|^srun: |this agent ran")


def probe() -> Json:
    js.report(value=0, checkpoint="written")
    return {"python": platform.python_version(), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES") or "none"}


def try_place(place: Place, resources: Resources, script: bool) -> None:
    if script:
        if not isinstance(place, js.Slurm):
            raise BadInput("--script prints a Slurm job script. Add --slurm or --slurm-array.")
        text = place.script(resources)
        say(text.removesuffix("\n"), {"script": text})
        return
    check_place(place, resources, detach=False)
    # In the real root, since part of the check is that the nodes can write there.
    root, errors = default_root(), []
    had_root = root.exists()
    try:
        for each in place.one_by_one(resources):
            try:
                _try(each, resources)
            except SweepError as error:
                errors.append(str(error))
    finally:
        if not had_root:
            with contextlib.suppress(OSError):
                root.rmdir()
    if errors:
        raise SweepError("\n".join(errors))


def _try(place: Place, resources: Resources) -> None:
    sweep = js.Sweep(
        probe, name=f"check-{secrets.token_hex(3)}", trials=1, sampler="random", resources=resources
    )
    try:
        trial = sweep.start(place).follow(lines=True).trials[0]
        if trial.state != "complete" or trial.restore() != "written":
            raise SweepError(f"the trial started, and then failed:\n{trial.error}")
        logs = (tail(log) for log in sweep.view.folder.fetch("jobs").glob("*.log"))
        said = [line for log in logs for line in log.splitlines() if not _ROUTINE.search(line)]
    finally:
        try:
            sweep.stop()
            with contextlib.suppress(SweepError):
                sweep.delete()
        finally:
            shutil.rmtree(sweep.path, ignore_errors=True)
    found = trial.metrics
    words = (
        f"OK: a trial ran on {trial.host} with Python {found['python']} and GPUs {found['gpus']}, "
        "and made a checkpoint."
    )
    if said:
        words += "\n  ".join(["\nCheck that the job's output is what you expect:", *said])
    say(words, {"host": trial.host, "python": found["python"], "gpus": found["gpus"], "output": said})
