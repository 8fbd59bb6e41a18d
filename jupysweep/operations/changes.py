"""Compare a project as it is now with the versions that a sweep has had."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Collection

from jupysweep.errors import SweepError
from jupysweep.project import libraries, variables
from jupysweep.project.digests import count_of, differ, is_digest, is_pattern, of_key, of_rewritten
from jupysweep.project.snapshot import Snapshot
from jupysweep.project.source_hash import DOCSTRINGS
from jupysweep.record.entries import MAX_NAMES, Edit
from jupysweep.record.state.versions import Version, version_name
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition
from jupysweep.spec.objective import HASHING, Objective
from jupysweep.spec.paths import is_among
from jupysweep.spec.values import Json, canonical
from jupysweep.trial.startup import installed
from jupysweep.trial.startup.frozen import Manifest


class Present:
    """The code, the data and the constants that trials would get now. Each file is looked at once.

    Args:
        definition: The one that the sweep is about to have.
        snapshot: The code. With none, that stays as it was frozen.
        included: The keys of the paths that are about to be sent to a cluster, in place of its own.
    """

    def __init__(
        self, store: Store, definition: Definition, snapshot: Snapshot | None, included: Collection[str] = ()
    ) -> None:
        self._store, self._definition, self._snapshot, self._included = store, definition, snapshot, included
        self._objective = snapshot.objective if snapshot else definition.objective
        self._data_now = functools.cache(self._digest)

    def version(self) -> str:
        """The version that the sweep has for all this, or the name of a new one. One with results goes first."""
        state = self._store.state
        current = [state.definition.objective.version] if state.settings else []
        tried = {trial.code for trial in state.trials if trial.attempts}
        names = dict.fromkeys([*current, *reversed(state.versions)])
        for name in sorted(names, key=lambda each: tried.isdisjoint(state.versions[each].family)):
            if not self.changes(state.versions[name]):
                return name
        name = version_name(self._objective.parts, self._objective.sources)
        while name in state.versions:
            name = version_name(name, self.changes(state.versions[name]))
        return name

    def edit(self, version: str) -> Edit:
        """What the entry that makes this the current version says of the change."""
        state = self._store.state
        if not state.settings or version == state.definition.objective.version:
            return {}
        before = state.versions[state.versions.undecided or state.definition.objective.version]
        edit = Edit(changed=self.changes(before)[:MAX_NAMES])
        if version not in state.versions and before.rewritten:
            edit["found"] = {key: self._rewritten_now(key) for key in before.rewritten}
        return edit

    def changes(self, version: Version) -> list[str]:
        """The names of the code, variables, constants, files and libraries in which it differs from a version."""
        old = version.objective
        if old is None or (self._snapshot and not old.is_hashed):
            return ["the code"]
        if self._snapshot is None:
            is_same = (old.parts, old.snapshot) == (self._objective.parts, self._objective.snapshot)
            code = [] if is_same else ["the code"]
        else:
            code = self._code(version, old, self._snapshot)
        return list(dict.fromkeys([*code, *self._constants(version), *self.data(version)]))

    def data(self, version: Version) -> list[str]:
        files = self._store.state.inputs(version.files)
        found = [k for k, v in files.items() if is_digest(v) and self._counts(k) and self._has_changed(k, v)]
        for key, file in version.rewritten.items():
            counts = (
                self._counts(key) and self._store.state.files.is_made(key) and not self._stays_frozen(key)
            )
            if counts and file.is_edited(self._rewritten_now(key)):
                found.append(key)
        return found

    def _has_changed(self, key: str, before: str) -> bool:
        now = self._data_now(key, before)
        if is_pattern(before) and (extra := count_of(before) - count_of(now)) > 0:
            # The listing may have had files that other trials had just made, before that was on record.
            return extra > len(list(itertools.islice(self._store.state.files.made_matches(key), extra)))
        return differ(now, before)

    def _counts(self, key: str) -> bool:
        return not is_among(key, self._definition.ignored_keys)

    def _stays_frozen(self, key: str) -> bool:
        objective = self._objective
        if self._snapshot or not objective.snapshot:
            return False
        manifest = Manifest(objective.top, str(self._store.folder.code / objective.snapshot))
        return manifest.is_frozen(manifest.path(key))

    def _rewritten_now(self, key: str) -> str:
        return of_rewritten(os.path.join(self._objective.top, key))

    def _digest(self, key: str, before: str) -> str:
        """The digest of data as it is now. Data that is not here may be on the trials' hosts, and they will tell."""
        if key in self._there and not is_among(key, self._included):
            return self._there[key] or before
        files, sweeps = self._store.state.files, self._objective.key(str(self._store.folder.path.parent))
        ignored = {sweeps, *self._definition.ignored_keys}

        def is_left_out(name: str) -> bool:
            return is_among(name, ignored) or (bool(files or files.inherited) and files.is_made(name))

        return of_key(self._objective.top, key, before, is_left_out) or before

    @functools.cached_property
    def _there(self) -> dict[str, str]:
        """The digests of the data that trials read from their cluster's own disk. With no link, none has changed."""
        if not (mirror := self._store.folder.mirror):
            return {}
        versions = self._store.state.versions.values()
        keys = {key: each for version in versions for key, each in version.files.items() if is_digest(each)}
        try:
            return dict(mirror.ask("digests", False, keys=keys)["digests"]) if keys else {}
        except SweepError:
            return dict.fromkeys(keys, "")

    def _constants(self, version: Version) -> list[str]:
        """The constants that differ from a version's.

        A constant that is added or dropped counts, unless it is the function's default. One that is searched does not.
        """
        defaults = {name: canonical(value) for name, value in self._objective.defaults.items()}
        if version.objective:
            defaults |= {name: canonical(value) for name, value in version.objective.defaults.items()}
        found = []
        for label in version.constants | self._definition.constants:
            old, new = (
                each.get(label, defaults.get(label, ""))
                for each in (version.constants, self._definition.constants)
            )
            is_edit = old != new and None not in (old, new) and not self._definition.ignores(label)
            if is_edit and self._concerns_old_groups(label):
                found.append(f"the constant {label}")
        return found

    def _concerns_old_groups(self, label: str) -> bool:
        """False for a parameter that only groups with no trials have, such as a constant of a new method."""
        definition, trials = self._definition, self._store.state.trials
        if not definition.each:
            return True
        if label not in definition.space.params:  # It may have left with the only groups that had it.
            keys = {canonical(group["params"]) for group in definition.each["groups"]}
            return any(
                t.group in keys and label in self._store.state.definition.space.flatten(t.given)
                for t in trials
            )
        needs = {k: ok for k, ok in definition.space.needs(label).items() if k in definition.group_names}
        return any(all(trial.given.get(k) in ok for k, ok in needs.items()) for trial in trials) or not needs

    def _code(self, version: Version, old: Objective, snapshot: Snapshot) -> list[str]:
        state, new = self._store.state, snapshot.objective
        code = {key: each for key, each in state.inputs(version.files).items() if not is_digest(each)}
        found = [part for part in self._parts(old) if not self._definition.ignores(part)]
        found += [
            key for key, each in code.items() if self._counts(key) and differ(snapshot.source_hash(key), each)
        ]
        found = found or self._newly_named(old, new)
        return [*found, *self._variables(old, snapshot, code), *self._libraries(old, new)]

    def _newly_named(self, old: Objective, new: Objective) -> list[str]:
        """The configs and modules that the code names, and that only one of the two projects has."""
        if old.mentioned is None:
            return []
        named = set(old.mentioned).symmetric_difference(new.mentioned or ())
        if old.hashing != HASHING:
            named = {key for key in named if not key.endswith(".py")}
        return [
            key for key in sorted(named) if self._counts(key) and not self._store.state.files.is_made(key)
        ]

    def _variables(self, old: Objective, snapshot: Snapshot, code: Collection[str]) -> list[str]:
        """The environment variables that have changed, and that these files of code read."""
        names = _differing(variables.hashes(old.variables), variables.hashes(snapshot.objective.variables))
        if not names:
            return []
        read = {name for key in code for name in variables.named_in(snapshot.read(key) or b"")}
        return [f"${name}" for name in names if name in read and not self._definition.ignores(name)]

    def _libraries(self, old: Objective, new: Objective) -> list[str]:
        before = _packages(str(self._store.folder.code / (old.snapshot or "")))
        upgrades = libraries.upgraded(before, installed.packages(), [*new.libraries, *new.packages])
        return [each for each in upgrades if each.split()[0] not in self._definition.ignore]

    def _parts(self, old: Objective) -> list[str]:
        parts = self._objective.parts
        found = _differing(old.parts, parts)
        if not found or old.hashing == HASHING:
            return [each for part in found for each in self._fields(old, part)]
        # An earlier release has hashed it in another way. Its pickle shows what today's hashes would have been.
        anew = self._hashed_anew(old)
        return [
            name
            for name in found
            if not name.startswith(DOCSTRINGS) and anew.get(name, "") != parts.get(name)
        ]

    def _fields(self, old: Objective, part: str) -> list[str]:
        """The fields in which a config differs; or the whole, if those are not known."""
        before, now = (
            {name: digest for name, digest in each.fields.items() if name.startswith(f"{part}.")}
            for each in (old, self._objective)
        )
        return (_differing(before, now) if before and now else []) or [part]

    def _hashed_anew(self, old: Objective) -> dict[str, str]:
        from jupysweep.project.functions import fingerprint_of
        from jupysweep.project.pickles import Unpickler

        with contextlib.suppress(Exception), (self._store.folder.code / (old.file or "")).open("rb") as file:
            return fingerprint_of(Unpickler(file).load(), f"{old.name}()", self._definition.space).parts
        return {}


def _packages(manifest: str) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError), open(manifest, "rb") as file:
        return dict(json.load(file).get("packages", {}))
    return {}


def _differing(one: Json, other: Json) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]
