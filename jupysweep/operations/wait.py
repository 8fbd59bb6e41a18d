"""Wait for a sweep to end, and say what goes wrong meanwhile."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jupysweep.errors import OpenQuestion, SweepError
from jupysweep.record.places import recorded_place
from jupysweep.record.presence import Stalls
from jupysweep.spec.values import duration_text, printable, seconds

if TYPE_CHECKING:
    from jupysweep.views.summary import Summary
    from jupysweep.views.terminal import Progress
    from jupysweep.views.view import SweepView

MAX_SAID = 20


class StoppedWaiting(KeyboardInterrupt):
    """An interrupt in a notebook. It ends the cell, with one line in place of a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def in_marimo() -> bool:
    return "marimo" in sys.modules and bool(sys.modules["marimo"].running_in_notebook())


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or in_marimo()


def pauses(
    view: SweepView, timeout: float | str | None, progress: Progress | None, quiet: bool
) -> Iterator[float]:
    """Yield times to sleep until the sweep is at rest. Unless `quiet`, each problem goes to standard error once."""
    limit_s = _limit_s(timeout)
    began, stalls = time.monotonic(), Stalls()
    said: set[str] = set()
    while True:
        with view.reading() as state:
            summary = view.summary()
            at_rest = summary.status in ("idle", "finished", "failed")
            if progress:
                progress.show(state, summary, final=at_rest)
        _raise_if_stuck(view, summary, at_rest)
        if stalls.is_recent() and summary.status == "idle" and state.drivers.present:
            yield 0.25
            continue
        if summary.status == "idle" and state.run.outcome != "stopped":
            on = f"on=js.{recorded_place(view.folder, state.run.place)!r}" if state.run.place else ""
            notice = (
                summary.death_notice or f"Trials are waiting, but the sweep is not running: call start({on})."
            )
            raise SweepError(f"Sweep {view.folder.name!r} is not running. {notice}")
        if not quiet:
            _say_new_problems(summary, said)
        if at_rest:
            return
        waited_s = time.monotonic() - began
        if limit_s is not None and waited_s >= limit_s:
            raise TimeoutError(
                f"sweep {view.folder.name!r} is still {summary.status} after {duration_text(limit_s)}, "
                "and keeps running: " + "\n".join([summary.progress, *summary.problems])
            )
        yield min(0.02 + waited_s / 500, 2)


def _limit_s(timeout: float | str | None) -> float | None:
    if timeout is None:
        return None
    return 0 if isinstance(timeout, int | float) and not timeout else seconds(timeout, "timeout")


def _raise_if_stuck(view: SweepView, summary: Summary, at_rest: bool) -> None:
    if summary.status == "failed":
        raise SweepError(f"Sweep {view.folder.name!r} failed. {summary.problems[0]}")
    if at_rest and summary.question:
        raise OpenQuestion(str(summary.question))


def _say_new_problems(summary: Summary, said: set[str]) -> None:
    problems = list(summary.problems)
    if summary.status == "paused":
        problems.append("The sweep is paused; call resume() to continue.")
    for problem in problems:
        if problem not in said and problem != str(summary.question) and len(said) < MAX_SAID:
            said.add(problem)
            print(f"jupysweep: {printable(problem)}", file=sys.stderr, flush=True)
