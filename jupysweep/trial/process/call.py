"""Load a function objective, and call it as the main program of a trial's process."""

import ast
import atexit
import contextlib
import enum
import gc
import inspect
import io
import json
import os
import pickle
import signal
import sys
import threading
import traceback
import types
from collections.abc import Callable, Mapping
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, NamedTuple

from jupysweep.project.pickles import dumps, load_code
from jupysweep.spec.objects import replaced
from jupysweep.trial.process import media
from jupysweep.trial.process.api import send_media
from jupysweep.trial.process.metrics import read_result
from jupysweep.trial.protocol import Outcome, Result
from jupysweep.trial.startup.channel import Channel, TrialEnded
from jupysweep.trial.startup.watch import Watch

LOADING_VARIABLE = "JUPYSWEEP_LOADING"

_MAX_ERROR_CHARS = 20_000


class Loaded(NamedTuple):
    function: Callable[..., Any]
    declared: dict[str, inspect.Parameter]


def unpickled(file: str, visit: Callable[[Any], None] | None = None) -> Any:
    os.environ[LOADING_VARIABLE] = "1"
    try:
        with open(file, "rb") as stream:
            return load_code(stream, visit)
    finally:
        del os.environ[LOADING_VARIABLE]


def load(file: str, visit: Callable[[Any], None] | None) -> Loaded:
    function: Callable[..., Any] = unpickled(file, visit)
    ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
    return loaded(function)


def loaded(function: Callable[..., Any]) -> Loaded:
    return Loaded(function, dict(inspect.signature(function).parameters))


def _by_value(pickler: Any, thing: Any) -> Any:
    if isinstance(thing, types.FunctionType | type) and (
        thing.__module__ == "__main__" or "<" in thing.__qualname__
    ):
        return pickle.loads, (dumps(thing),)
    return NotImplemented


def run(objective: Callable[[], Loaded], line: Channel, watch: Watch) -> None:
    """Call the objective, send its result, and wind down as the interpreter would."""
    result: Result = {"op": "result", "outcome": {"state": "terminated"}}
    try:
        returned = invoke(*objective(), line)
        result.update({"outcome": _returned(returned, line), "returned": True})
    except TrialEnded:
        pass
    except BaseException as error:
        result["outcome"] = _failure(error)
    if os.getpid() != line.pid:  # A process that the objective forked has returned through our frames.
        return
    # Lightning leaves by SystemExit on SIGTERM, having put its handler away.
    result["catches_term"] = "returned" not in result or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    line.tell(result)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if watch.writes.has_written:
        _close_files()


def rehearse() -> None:
    """Python rewrites code, and fills caches, as it first runs it. In a template, that is done once for all forks."""
    for _ in range(20):
        for returned in (1.0, {"value": 1.0}, None):
            json.loads(json.dumps(read_result(returned, ["value"], None)))
        os.environ[LOADING_VARIABLE] = "1"
        del os.environ[LOADING_VARIABLE]


def _close_files() -> None:
    """Close the open files, the outermost first: a gzip file writes its end to the file under it."""
    layers = (io.TextIOWrapper, object, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    standard = [sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr]
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase) and each not in standard]
    for each in sorted(files, key=lambda f: layers.index(type(f) if type(f) in layers else object)):
        with contextlib.suppress(Exception):
            each.close()


def invoke(function: Callable[..., Any], declared: dict[str, inspect.Parameter], line: Channel) -> Any:
    params, special = line.context["params"], line.context["special"]
    for path, entry in line.context["objects"]:
        params = replaced(params, path, _value_of(entry))
    takes_any = any(each.kind is each.VAR_KEYWORD for each in declared.values())
    arguments = {
        name: _as_declared(value, declared.get(name), function)
        for name, value in params.items()
        if name in declared or takes_any or not special
    }
    if "config" in special:
        arguments["config"] = dict(params)
    if "trial" in special:
        from jupysweep.trial.process.optuna_trial import SweepTrial

        arguments[special["trial"]] = SweepTrial(line)
    by_position = [arguments.pop(n, p.default) for n, p in declared.items() if p.kind is p.POSITIONAL_ONLY]
    return function(*by_position, **arguments)


def _value_of(entry: dict[str, str]) -> Any:
    """The value of a parameter that is not JSON. See `spec.objects`."""
    if "checkpoint" in entry:
        from jupysweep.trial.process import checkpoints

        return checkpoints.load(Path(entry["checkpoint"]))
    return unpickled(entry["file"]) if "file" in entry else ast.literal_eval(entry["literal"])


def _as_declared(value: Any, declared: inspect.Parameter | None, function: Any) -> Any:
    """The builder and the command line give text. An argument declared as an enum or a path gets one."""
    if declared is None or not isinstance(value, str):
        return value
    annotation = declared.annotation
    if isinstance(annotation, str):
        annotation = getattr(function, "__globals__", {}).get(annotation)
    for kind in (annotation, type(declared.default)):
        if isinstance(kind, enum.EnumType) and value in kind.__members__:
            return kind[value]
        if isinstance(kind, type) and kind.__module__.startswith("pathlib"):
            return kind(value)
    return value


def _returned(returned: Any, line: Channel) -> Outcome:
    context = line.context
    if line.rank:
        return {"state": "complete", "result": {}}
    if context["asks"] and not context["params_read"]:
        error = (
            f"The objective never asked for {', '.join(map(repr, context['asks']))}, so that value had no effect. "
            "Use the name that it passes to trial.suggest_*(); in a space, give a conditional parameter .when()."
        )
        return {"state": "failed", "error": error, "mistake": True}
    if returned is None and "trial" in context["special"] and not context["reported"]:
        return {"state": "failed", "error": "The objective returned None, which Optuna counts as a failure."}
    if isinstance(returned, Mapping):
        returned, items = media.split(returned)
        send_media(line, items, None)
    result = read_result(returned, context["returned"], context["returns"])
    name, last = context["returned"][0], context["reported"]
    if (
        name in last
        and list(result) == [name]
        and not isinstance(returned, Mapping)
        and result[name] != last[name]
    ):
        same = (key for key, value in last.items() if type(value) is float and value == result[name] != 0)
        if (other := next(same, None)) is not None:
            error = (
                f"The objective returned {result[name]!r}, which it last reported as {other!r} and not as {name!r}. "
                f"Return nothing, or a dict such as {{{name!r}: …}}."
            )
            return {"state": "failed", "error": error, "mistake": True}
    return {"state": "complete", "result": result}


def _failure(error: BaseException) -> Outcome:
    if isinstance(error, SystemExit) and not error.code:
        return {"state": "complete", "result": {}}
    if isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ())):
        return {"state": "pruned"}
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    text = text.encode(errors="backslashreplace").decode()
    print(text, end="", file=sys.__stderr__)
    if len(text) > _MAX_ERROR_CHARS:
        text = f"{text[: _MAX_ERROR_CHARS // 2]}\n…\n{text[-_MAX_ERROR_CHARS // 2 :]}"
    return {"state": "failed", "error": text.rstrip()}
