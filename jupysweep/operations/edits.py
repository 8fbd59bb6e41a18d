"""Take a project's edits into a sweep, and check before a start that nothing stands in its way."""

import contextlib
import dataclasses
import os
import shutil
import warnings
from collections.abc import Collection
from typing import Any

from jupysweep.errors import BadInput, OpenQuestion, SweepError, warn
from jupysweep.operations.changes import Present
from jupysweep.project import variables
from jupysweep.project.digests import is_digest
from jupysweep.project.inspection import as_it_is_now
from jupysweep.project.objective import read_objective
from jupysweep.project.snapshot import Snapshot, read_live
from jupysweep.project.source_hash import source_hash
from jupysweep.record.entries import Define, Edit, Entry, Update, with_edit
from jupysweep.record.folder import Folder
from jupysweep.record.state import budget, caches
from jupysweep.record.state.sweep import State
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import Json, plural
from jupysweep.trial.node.files import damaged_code
from jupysweep.trial.startup.frozen import Manifest
from jupysweep.trial.startup.writes import original_of
from jupysweep.views.question import open_question


def warn_of_changed_data(store: Store) -> None:
    state = store.state
    if changed := Present(store, state.definition, None).data(
        state.versions[state.definition.objective.version]
    ):
        warn(
            f"the results of sweep {store.folder.name!r} are from before {', '.join(changed[:5])} changed. To search "
            "on the new data, run that sweep again."
        )


def say_what_changed(store: Store, before: str, changed: list[str]) -> bool:
    """Warn if the trials of the version `before` no longer count. Returns whether that is so."""
    state = store.state
    earlier = state.trials_of(before)
    if before in state.family or not earlier:
        return False
    files = state.versions[before].files
    kind = "data" if changed and all(is_digest(files.get(each, "")) for each in changed) else "code"
    words = [f"has changed {kind} in {', '.join(changed[:6])}{'…' if len(changed) > 6 else ''}."]
    if not changed:
        words = ["is back at an earlier version."]
    lost = (
        f"Its {plural(len(earlier), 'earlier trial')} no longer count{'s' if len(earlier) == 1 else ''}, and"
    )
    if open_question(store.folder, state):
        words += ["It starts no trial until you call keep_results() or discard_results()."]
    else:
        started = sum(bool(trial.attempts) for trial in state.trials.current)
        words += [
            lost,
            f"the {started:,} that ran this code before count again."
            if started
            else "the budget starts again.",
        ]
        words += ["If the edit does not change results, keep them with keep_results(), or `jupysweep keep`."]
    if failed := sum(trial.state == "failed" for trial in earlier):
        words += [f"retry_failed() keeps them too, and runs the {failed} that failed again."]
    warn(f"sweep {store.folder.name!r} {' '.join(words)}")
    return True


def renew_originals(store: Store, edit: Edit) -> None:
    """The user has replaced a file that trials rewrite, so trials in their own folders start from the new one."""
    for key in (each for each in edit.get("changed", ()) if each in edit.get("found", ())):
        live = os.path.join(store.state.definition.objective.top, key)
        if os.path.exists(kept := original_of(str(store.folder.path), key)) and os.path.isfile(live):
            shutil.copy2(live, kept)


def with_version(store: Store, changes: Json, included: Collection[str] = ()) -> Define | Update:
    """The entry for these changes of settings. The code stays frozen, but other data or constants are an edit."""
    state = store.state
    entry = Update(op="update", set=changes)
    definition = dataclasses.replace(
        Definition.from_json(state.settings | changes), objective=state.definition.objective
    )
    present = Present(store, definition, None, included)
    if present.changes(state.versions[definition.objective.version]):
        version = present.version()
        entry["set"] = changes | {"objective": state.settings["objective"] | {"version": version}}
        return with_edit(entry, present.edit(version))
    return entry


def _take_changed_data(store: Store, included: Collection[str]) -> None:
    before = store.state.definition.objective.version
    for entry in store.publish(
        lambda _: [each for each in [with_version(store, {}, included)] if each["set"]]
    ):
        assert entry["op"] == "update"
        renew_originals(store, entry)
        if not open_question(store.folder, store.state):
            say_what_changed(store, before, entry["changed"])


def _check_caches(store: Store) -> None:
    """Refuse an earlier version's cache. A file that no other trial has read may be an output, and passes for now."""
    state = store.state
    if not state.trials.earlier or store.folder.mirror or budget.is_spent(state):
        return
    earlier = [path for path in state.files if caches.is_from_earlier_version(state, path)]
    gone = [
        path for path in earlier if not os.path.lexists(os.path.join(state.definition.objective.top, path))
    ]
    if gone:
        store.publish(lambda _: [{"op": "redo", "trials": [], "outputs": [], "forgotten": gone}])
    if stale := [path for path in earlier if state.files[path].foreign_readers()]:
        raise SweepError(caches.refusal(state, stale))


def freeze(folder: Folder, snapshot: Snapshot) -> Objective:
    objective, files = snapshot.stored(folder.code)
    folder.keep_code(files)
    return dataclasses.replace(objective, home=str(folder.path))


def take_edits(store: Store, given: Any) -> None:
    """Freeze the project again as it is now; and the function that was `given`, if its cell has been run again."""
    definition = store.refresh().definition
    objective = definition.objective
    if not objective.is_hashed:  # Nothing shows whether its code has been edited.
        return
    if callable(given) and os.getcwd() == objective.cwd:
        anew, pickles = read_objective(as_it_is_now(given), definition.space)
        objective = dataclasses.replace(anew, live=objective.live, returns=objective.returns)
        dataclasses.replace(definition, objective=objective).check()
        store.folder.keep_code(pickles)
    snapshot = Snapshot(objective)
    present, frozen = Present(store, definition, snapshot), dataclasses.asdict(freeze(store.folder, snapshot))

    def entries(state: State) -> list[Entry]:
        objective = frozen | {"version": (version := present.version())}
        if objective == state.settings["objective"]:
            return []
        return [with_edit({"op": "update", "set": {"objective": objective}}, present.edit(version))]

    store.publish(entries)


def warn_of_redefined(store: Store, given: Any) -> None:
    """Warn if the cell of the function that was `given` has been edited and run again."""
    definition = store.state.definition
    frozen = definition.objective
    if not callable(given) or (now := as_it_is_now(given)) is given or os.getcwd() != frozen.cwd:
        return
    with contextlib.suppress(SweepError), warnings.catch_warnings(action="ignore"):
        if read_objective(now, definition.space)[0].parts.items() <= frozen.parts.items():
            return
    warn(
        f"sweep {store.folder.name!r} runs its frozen code, without your edit to {frozen.name}(). To take the edit, "
        "run the cell that defines the sweep again."
    )


def check_before_start(store: Store, included: Collection[str] = ()) -> None:
    """Take changed data, and name the edits that trials will not run.

    Args:
        included: See `Present`.

    Raises:
        SweepError: The user has a question to answer; or the code, or a variable that it reads, is missing.
    """
    state = store.refresh()
    objective = state.definition.objective
    files = filter(None, [objective.file, objective.settings, objective.snapshot, *objective.packs])
    if not budget.is_spent(state) and (
        error := damaged_code((str(store.folder.code / each) for each in files), not state.drivers)
    ):
        raise SweepError(error)
    if not state.trials.running:  # Running trials tell what they have read.
        _take_changed_data(store, included)
    if question := open_question(store.folder, state):
        raise OpenQuestion(str(question))
    _check_caches(store)
    _check_live_project(store, objective)


def _check_live_project(store: Store, objective: Objective) -> None:
    """Refuse a changed environment variable, and warn of edits that the frozen code lacks."""
    state = store.state
    version = state.versions[state.definition.objective.version]
    now = {
        key: read_live(objective, key)
        for key, each in state.inputs(version.files).items()
        if not is_digest(each)
    }
    read = {name for data in now.values() for name in variables.named_in(data or b"")}
    for name, described in objective.variables.items():
        counts = (name in read or f"${name}" in objective.parts) and not state.definition.ignores(name)
        if counts and not variables.is_as_described(name, described):
            raise BadInput(
                f"the code reads the variable {name}, which does not have the value here that it had when the "
                "sweep was defined. Export that value; or define the sweep again, which makes a new version."
            )
    edited = [key for key, data in now.items() if source_hash(key, data) != version.files[key]]
    if not state.drivers:  # Nothing shows yet which files matter.
        edited = list(dict.fromkeys(edited + _changed_since_frozen(store.folder, objective)))
    if edited and not objective.live:
        warn(
            f"sweep {store.folder.name!r} runs its frozen code, without your edits to {', '.join(edited[:5])}. To take "
            "them, define it again under its name, with js.Sweep(…) or `jupysweep run`."
        )


def _changed_since_frozen(folder: Folder, objective: Objective) -> list[str]:
    manifest = Manifest(objective.top, str(folder.code / (objective.snapshot or "")))
    return [
        manifest.key(path)
        for path in manifest.files()
        if not os.path.exists(path) or os.stat(path).st_mtime_ns > manifest.frozen_at - 10**9
        if (now := read_live(objective, path)) != (then := manifest.read(path))
        and source_hash(path, now) != source_hash(path, then)
    ]
