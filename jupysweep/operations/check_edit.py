"""Check that an edit does not change results, by running the best trials of the earlier version again."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from jupysweep.driver.machine.orders import seed_of
from jupysweep.errors import SweepError, see
from jupysweep.operations import derive, wait
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.store import Store
from jupysweep.spec.params import Choice
from jupysweep.spec.places import Place
from jupysweep.spec.values import canonical
from jupysweep.views.summary import last_line
from jupysweep.views.view import SweepView


class Handle(Protocol):
    """As much of a sweep's handle as a check needs."""

    view: SweepView

    @property
    def name(self) -> str: ...
    @property
    def status(self) -> str: ...
    def launch(self, on: Place | None) -> None: ...
    def stop(self) -> None: ...
    def delete(self) -> None: ...


def trials_to_check(state: State, version: str) -> list[TrialRecord]:
    """The best trial, and the best for each value of each text or boolean choice: an edit may touch one branch."""
    space = state.definition.space
    ranked = sorted(filter(state.is_sound, state.trials_of(version)), key=state.score)
    labels = [
        label
        for label, param in space.params.items()
        if isinstance(param, Choice) and any(isinstance(each, str | bool) for each in param.values)
    ]
    best: dict[tuple[str, str], TrialRecord] = {}
    for trial in ranked:
        point = space.flatten(trial.params)
        for label in (each for each in labels if each in point):
            best.setdefault((label, canonical(point[label])), trial)
    return list({trial.number: trial for trial in (*ranked[:1], *best.values())}.values())


def check(store: Store, version: str, handle_of: Callable[[Store], Handle], place: Place | None) -> None:
    """Run a version's best trials with the current code, each in a sweep that is deleted if the check passes.

    Raises:
        SweepError: A result differs.
    """
    with store.lock:
        state = store.refresh()
        trials = trials_to_check(state, version)
        if not trials:
            raise SweepError(
                "no earlier trial is complete, so there is none to check. Keep or discard the results."
            )
        seeds = [seed_of(state, store.folder.id, trial) for trial in trials]
        sweeps = [handle_of(derive.check(store, *each)) for each in zip(trials, seeds, strict=True)]
    try:
        for trial, sweep in zip(trials, sweeps, strict=True):
            sweep.launch(place)
            _compare(state, trial, sweep)
    finally:
        for sweep in sweeps:
            if sweep.status in ("running", "paused"):
                sweep.stop()
            elif not sweep.view.summary().done:
                sweep.delete()
    for sweep in sweeps:
        sweep.delete()


def _compare(state: State, trial: TrialRecord, sweep: Handle) -> None:
    try:
        for pause_s in wait.pauses(sweep.view, None, None, quiet=True):
            time.sleep(pause_s)
    except SweepError as error:
        raise SweepError(
            f"The results are not kept: trial {trial.number} fails with the edit, in sweep {sweep.name!r}. "
            f"{last_line(str(error))}"
        ) from None
    again = sweep.view.trial(0).metrics
    for name in state.definition.metrics:
        before, now = trial.metrics[name], again.get(name, math.nan)
        spread = [each.metrics[name] for each in trial.repeats or [trial] if state.is_sound(each)]
        if not (math.isclose(now, before, rel_tol=1e-9) or min(spread) <= now <= max(spread)):
            raise SweepError(
                f"The results are not kept: trial {trial.number} gave {name} {before!r} before the edit, and gives "
                f"{now!r} with it, in sweep {sweep.name!r}. If that difference is only noise, call keep_results() "
                "or `jupysweep keep`. Otherwise call discard_results() or `jupysweep discard-results`. "
                f"{see('edits')}"
            )
