"""Run one trial again in this process, where a debugger works. Nothing is recorded."""

import contextlib
import os
import random
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast
from unittest import mock

from jupysweep.driver.machine.orders import call_of, seed_of
from jupysweep.errors import BadInput
from jupysweep.project.variables import for_trials
from jupysweep.record.folder import Folder
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.formats.command import expand
from jupysweep.spec.objects import replaced
from jupysweep.trial import trees
from jupysweep.trial.process import call, checkpoints
from jupysweep.trial.protocol import Context
from jupysweep.trial.startup import channel
from jupysweep.trial.startup.run_folders import DIR_VARIABLE


class _NoRunner(channel.Channel):
    def __init__(self, context: Context, suggested: dict[str, Any]) -> None:
        self.pid, self.context, self._known = os.getpid(), context, suggested

    def tell(self, message: Any) -> None:
        pass

    def report(self, message: Any, judged: bool = True) -> Any:
        return {}

    def ask(self, message: Any) -> Any:
        if message["op"] == "suggest" and message["name"] in self._known:
            return {"value": self._known[message["name"]]}
        return {"error": "the trial did not suggest that parameter when it ran"}


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and afterwards give the caller's own states back."""
    import numpy

    torch, states = sys.modules.get("torch"), (random.getstate(), numpy.random.get_state())
    with torch.random.fork_rng([]) if torch else contextlib.nullcontext():
        random.seed(seed)
        numpy.random.seed(seed)
        if torch:
            torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            numpy.random.set_state(states[1])


def debug(folder: Folder, state: State, trial: TrialRecord) -> Any:
    definition = state.definition
    objective = state.versions[trial.code].objective or definition.objective
    if trial.attempts and trial.attempts[-1].claim["ranks"] > 1:
        raise BadInput(
            "the trial has several ranks, and this is one process. Use rerun(), and `jupysweep logs --stack`."
        )
    if not trial.attempts:
        raise BadInput(f"trial {trial.number} has not run.")
    outputs = [Path(objective.cwd, each) for each in definition.outputs]
    outputs += [Path(objective.top, each) for each in [*state.files.outputs, *state.files.inherited]]
    for path in filter(os.path.lexists, outputs):
        raise BadInput(
            f"the trial had its own {path}, and here it would write over yours. Move that, or use rerun()."
        )
    given, inherited = call_of(definition, trial, False), trial.attempts[0].claim.get("checkpoint")
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="jupysweep-"))
        for path in outputs:
            stack.callback(trees.remove, path)
        own = {
            "trial": trial.number,
            "attempt": 0,
            "run_id": folder.run_id(trial.number),
            "dir": f"{scratch}/trial",
        }
        own |= {
            "checkpoints": scratch,
            "restore": inherited and str(folder.fetch(inherited, True)),
            "objects": checkpoints.for_attempt(
                given["objects"], lambda name: str(folder.path / name), scratch, 0
            ),
        }
        context = cast(Context, {**given, **own, "params_read": False, "reported": {}})
        os.mkdir(context["dir"])
        line = _NoRunner(context, definition.space.flatten(trial.params))
        variables = for_trials(objective.variables, os.environ, is_set=True) | {DIR_VARIABLE: context["dir"]}
        stack.enter_context(contextlib.chdir(objective.cwd))
        stack.enter_context(mock.patch.dict(os.environ, variables | {"WANDB_MODE": "disabled"}))
        stack.enter_context(
            mock.patch.object(sys, "path", list(dict.fromkeys([*sys.path, *objective.import_path])))
        )
        stack.enter_context(mock.patch.object(channel, "_channel", line))
        loaded = objective.file and call.loaded(call.unpickled(str(folder.code / objective.file)))
        stack.enter_context(_seeded(seed_of(state, folder.id, trial)))
        if inherited:  # See `generators.Continuation`.
            stack.callback(sys.settrace, sys.gettrace())
        if loaded:
            return call.invoke(*loaded, line)
        assert objective.command is not None
        return _run_command(objective.command, context, definition.space.conditional)


def _run_command(command: list[str], context: Context, optional: set[str]) -> None:
    def write(name: str, text: str) -> str:
        Path(context["dir"], name).write_text(text, encoding="utf-8")
        return str(Path(context["dir"], name))

    params = context["params"]
    for path, entry in context["objects"]:
        params = replaced(params, path, entry["plain"])
    places = {
        "run_id": context["run_id"],
        "trial_dir": context["dir"],
        "interpreter": sys.executable,
        "cwd": ".",
    }
    argv = expand(command, params, optional=optional, write=write, **places)  # type: ignore[arg-type]
    words = argv[1:] if argv[0] == "/usr/bin/env" else argv
    if words[0] not in (sys.executable, "python", "python3") or not "".join(words[1:2]).endswith(".py"):
        subprocess.run(argv, check=True)  # It has this terminal, so breakpoint() works there.
        return
    sys.path.insert(0, os.path.dirname(os.path.abspath(words[1])))
    with mock.patch.object(sys, "argv", words[1:]):
        try:
            runpy.run_path(words[1], run_name="__main__")
        except SystemExit as error:
            if error.code:
                raise
