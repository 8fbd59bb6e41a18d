"""Join the finished trials of other folders, such as shards, to a sweep."""

import json
import os
import shutil
from pathlib import Path
from typing import get_args

from jupysweep.errors import BadInput, warn
from jupysweep.project.variables import hashes
from jupysweep.record import layout, presence
from jupysweep.record.entries import Claim, End, Entry, NoteKind, leave
from jupysweep.record.facts import Report
from jupysweep.record.folder import publish
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL, TrialRecord
from jupysweep.record.state.versions import differing, version_name
from jupysweep.record.store import Store
from jupysweep.spec.groups import key_of
from jupysweep.spec.objective import Objective
from jupysweep.spec.values import canonical, plural


def _origin(trial: TrialRecord) -> str:
    """What names a trial in any folder that it is copied to."""
    claim = trial.attempts[0].claim
    return str(claim.get("origin") or f"{claim['driver']}/{trial.number}")


def merge_into(target: Store, sources: list[Store]) -> int:
    """Add the sources' finished trials under new numbers, with their files. Returns how many were new."""
    for store in (target, *sources):
        store.folder.refuse_mirror()
    if target.refresh().drivers.present:
        raise BadInput(f"{target.folder.name} is running. Stop it before you merge.")
    _move_in(target)
    goal = target.state.definition.goal
    for source in sources:
        if source.state.definition.goal != goal:
            raise BadInput(f"{source.folder.path} was run to {source.state.definition.goal}, not to {goal}.")
        names = [sorted(each.state.definition.space.params) for each in (source, target)]
        if names[0] != names[1]:
            raise BadInput(f"{source.folder.path} is a sweep of {names[0]}, not of {names[1]}. Leave it out.")
        for name in ("score", "repeats"):
            if getattr(source.state.definition, name) != getattr(target.state.definition, name):
                raise BadInput(f"{source.folder.path} was run with another `{name}`. Leave it out.")
    return sum(_merge_one(target, source) for source in sources)


def _new_trials(target: State, source: Store) -> tuple[list[TrialRecord], dict[str, str]]:
    """The source's trials that the target lacks, and the target's name for each of their versions."""
    known = {_origin(trial) for trial in target.trials if trial.attempts}
    ended = (t for t in source.state.trials if t.attempts and t.state in FINAL and t.first.state in FINAL)
    new = [trial for trial in ended if _origin(trial) not in known]
    codes = {code: _code_here(target, source.state, code) for code in {trial.code for trial in new}}
    same = [trial for trial in new if codes[trial.code] in target.family]
    if len(same) < len(new):
        warn(
            f"{source.folder.path} has {plural(len(new) - len(same), 'trial')} of other code, kept as earlier trials "
            "that do not count. If the difference does not change results, run `jupysweep keep`."
        )
    if repeated := _already_tried(target, same):
        warn(
            f"{source.folder.path} repeats {plural(len(repeated), 'point')}, which are left out. "
            "Did two folders run the same shard?"
        )
    return [trial for trial in new if trial.first.number not in repeated], codes


def _already_tried(target: State, trials: list[TrialRecord]) -> set[int]:
    """The numbers of those of these trials that a sampler drew, and whose points the target has run."""
    tried = {canonical(trial.params) for trial in target.trials.current if trial.state in FINAL}
    return {t.number for t in trials if t.is_drawn and t.params and canonical(t.params) in tried}


def _merge_one(target: Store, source: Store) -> int:
    known = {_origin(trial): trial.number for trial in target.state.trials if trial.attempts}
    new, codes = _new_trials(target.state, source)
    if not new:
        return 0
    target.folder.prepare()
    join = presence.joining(os.getpid(), "merge") | {"source": str(source.folder.path)}
    driver, first = join["driver"], len(target.state.trials)
    shared_epoch = _shared_epoch(target.state, source.state)
    facts: list[Report] = []
    entries: list[Entry] = []
    for number, trial in enumerate(new, first):
        facts += [{"op": "report", "trial": number, "attempt": 0, "row": row} for row in trial.rows()]
        counts = codes[trial.code] in target.state.family
        checkpoint = _copy_files(target.folder.path / f".merge-{driver}", source, trial, number)
        claim, end = _as_one_attempt(trial, number, driver, checkpoint, shared_epoch if counts else None)
        known[_origin(trial)] = number
        if trial.repeats:
            claim.update({"repeat": trial.repeat, "candidate": known[_origin(trial.first)]})
        if "best" in end:
            end["best"] = layout.checkpoints(number) + end["best"].removeprefix(
                layout.checkpoints(trial.number)
            )
        entries += [claim | {"code": codes[trial.code], "foreign": not counts}, end]
        if trial.discarded is not None:
            entries.append({"op": "discard_trial", "trial": number, "reason": trial.discarded})
    # The files take their trials' numbers only once one entry has claimed those.
    publish(target.folder.facts(driver), "".join(json.dumps(fact) + "\n" for fact in facts).encode())

    def decide(state: State) -> list[Entry]:
        _check_unchanged(state, target, first)
        counted = [t for t in (*state.trials.current, *new) if codes.get(t.code, t.code) in state.family]
        by_group: dict[str, list[TrialRecord]] = {}
        for trial in counted:
            by_group.setdefault(key_of(state.definition.group_names, trial.given), []).append(trial)
        whole = not state.trials.waiting and all(
            _is_covered(g, by_group.get(g.key, [])) for g in state.groups
        )
        return [join, *entries, leave(driver, {"outcome": "finished"} if whole else {})]

    try:
        target.publish(decide)
    finally:
        _move_in(target, driver)
    return len(new)


def _is_covered(group: State, trials: list[TrialRecord]) -> bool:
    """Whether these trials have every point of a group's space."""
    points = {group.definition.space.key(trial.given) for trial in trials} - {None}
    return len(points) == budget.points(group)


def _as_one_attempt(
    trial: TrialRecord, number: int, driver: str, checkpoint: str | None, shared_epoch: int | None
) -> tuple[Claim, End]:
    assert trial.end is not None
    claim, end, drawn = trial.attempts[-1].claim.copy(), trial.end.copy(), trial.attempts[0].claim
    claim.pop("draw", None), claim.pop("kept", None), claim.pop("lineage", None)
    claim.pop("repeats", None), claim.pop("holds", None), end.pop("releases", None)
    if "draw" in drawn and drawn["epoch"] == shared_epoch:
        claim["draw"] = drawn["draw"]  # So that going on here does not make it again.
    claim["notes"] = {kind: trial.notes(kind) for kind in get_args(NoteKind)}
    claim.update({"trial": number, "attempt": 0, "driver": driver, "params": trial.given})
    claim.update({"checkpoint": checkpoint, "origin": _origin(trial)})
    end.update({"trial": number, "attempt": 0, "state": trial.state, "metrics": trial.metrics})
    end["reports"] = trial.length
    end.pop("code", None), end.pop("files", None), end.pop("probed", None)
    return claim, end


def _code_here(target: State, source: State, code: str) -> str:
    """The name in `target` for a version of `source`: its current one, if they are the same code."""
    current = target.definition.objective.version
    for theirs in (source.versions[name] for name in source.versions[code].family):
        for ours in (target.versions[name] for name in target.family):
            is_unedited = not differing(target.inputs(ours.files), source.inputs(theirs.files))
            if is_unedited and _is_same(ours.objective, theirs.objective):
                return current
    return version_name(code, source.versions[code].files, "merged")


def _is_same(one: Objective | None, other: Objective | None) -> bool:
    if one is None or other is None:
        return False
    if not (one.is_hashed and other.is_hashed):
        return one.version == other.version
    return one.parts == other.parts and not differing(hashes(one.variables), hashes(other.variables))


def _shared_epoch(one: State, other: State) -> int | None:
    """The epoch in which two sweeps make the same draws, if they do."""
    same = all(one.settings[key] == other.settings[key] for key in ("space", "sampler", "seed"))
    return (
        one.search.epoch
        if same and one.search.epoch == other.search.epoch and one.definition.seed is not None
        else None
    )


def _check_unchanged(state: State, target: Store, trials: int) -> None:
    """The log that is written already has the trials' numbers in it."""
    if state.drivers.present or len(state.trials) != trials:
        raise BadInput(f"{target.folder.name} was started during the merge. Stop it, and merge again.")


def _move_in(target: Store, abandoned: str = "") -> None:
    """Finish each merge that the ledger has, also one that was cut short."""
    for staged in target.folder.path.glob(".merge-*"):
        driver = staged.name.removeprefix(".merge-")
        if driver in target.refresh().drivers:
            for each in staged.glob("*/*"):
                place = target.folder.path / each.relative_to(staged)
                shutil.rmtree(place, ignore_errors=True)
                each.replace(place)
        if (
            driver in (abandoned, *target.state.drivers)
            or target.folder.now() > staged.stat().st_mtime + 86400
        ):
            shutil.rmtree(staged, ignore_errors=True)


def _copy_files(staged: Path, source: Store, trial: TrialRecord, number: int) -> str | None:
    """Copy a trial's files and logs for its new number, and return its checkpoint's new path."""
    there = source.folder
    (staged / "output").mkdir(parents=True, exist_ok=True)
    for part in (layout.trial_dir, layout.checkpoints):
        if (old := there.path / part(trial.number)).is_dir():
            shutil.copytree(old, staged / part(number), symlinks=True)
    for rank in range(trial.attempts[-1].claim["ranks"]):
        with (staged / layout.output(number, 0, rank)).open("wb") as joined:
            for path in (there.output(trial.number, attempt, rank) for attempt in range(len(trial.attempts))):
                if path.exists():
                    with path.open("rb") as piece:
                        shutil.copyfileobj(piece, joined)
    item = there.path / (trial.restart[1] or "")
    if not item.is_relative_to(there.checkpoints(trial.number)):
        return None
    return f"{layout.checkpoints(number)}/{item.relative_to(there.checkpoints(trial.number))}"
