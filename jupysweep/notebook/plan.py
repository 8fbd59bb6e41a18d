"""What the builder's Start would do now: show a sweep, add to it, edit it, or make a new one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

from jupysweep.errors import SweepError
from jupysweep.operations.create import present_of, sweep_to_edit
from jupysweep.project.snapshot import Snapshot
from jupysweep.record.folder import Folder, default_root, is_sweep
from jupysweep.record.state import stakes
from jupysweep.record.store import Store
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import Json, duration_text, plural
from jupysweep.views.view import SweepView

_MORE = ("trials", "gpu_hours", "cpu_hours", "space", "each", "repeats", "patience")


class Plan(NamedTuple):
    words: str
    sweep: str | None = None  # The name of the one that it reopens.
    pays_again: bool = False


def plan(given: Json, objective: Callable[[], Objective], name: str | None) -> Plan:
    """What Start would do. The function and the project are read only if there is a sweep to compare them with."""

    @functools.cache
    def snapshot() -> Snapshot:
        return Snapshot(dataclasses.replace(objective(), live=given["objective"]["live"]))

    with contextlib.suppress(SweepError):
        if name is None:
            store = sweep_to_edit(default_root(), given, snapshot)
        else:
            store = Store(Folder(default_root() / name)) if is_sweep(default_root() / name) else None
        if store and store.state.given:
            return _for_sweep(store, given, snapshot())
    return Plan("This makes a new sweep.")


def _for_sweep(store: Store, given: Json, snapshot: Snapshot) -> Plan:
    state, name = store.state, store.folder.name
    present = present_of(store, given, snapshot)
    version = present.version()
    before = state.versions.undecided or state.definition.objective.version
    at_stake = stakes.of_trials(state, state.trials_of(before))
    if version not in state.versions[before].family and at_stake.trials:
        changed = ", ".join(present.changes(state.versions[before])[:4])
        if version in state.versions and (had := state.trials_of(version)):
            return Plan(
                f"This changes {changed} in {name} back, to a version with {plural(len(had), 'trial')}.", name
            )
        cost = f"{plural(at_stake.trials, 'trial')} ({duration_text(max(1, at_stake.seconds))})"
        if stakes.is_costly(at_stake, given["on_edit"]):
            return Plan(f"{changed} has changed. This asks whether {name} keeps its {cost}.", name)
        return Plan(f"{changed} has changed. This runs {name} again, in place of its {cost}.", name, True)
    summary = SweepView(store).summary()
    is_more = any(given[key] != state.given.get(key) for key in _MORE)
    verb = "shows" if summary.status == "finished" and not is_more else "resumes"
    return Plan(f"This {verb} {name} ({summary.word}, {summary.progress}).", name)
