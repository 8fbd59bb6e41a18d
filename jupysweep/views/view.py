"""A sweep to look at: all that the panel, the command line and a `Sweep` read. It changes nothing."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator

from jupysweep.places.slurm.arrays import ArrayWatch
from jupysweep.record import presence
from jupysweep.record.places import last_place
from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.record.steering import find_trial
from jupysweep.record.store import Store
from jupysweep.spec.definition import Definition
from jupysweep.spec.places import Place
from jupysweep.spec.values import Json
from jupysweep.trial.node.remote_node import alias_for
from jupysweep.views import usage
from jupysweep.views.candidate import Candidate
from jupysweep.views.summary import Summary
from jupysweep.views.trial import Trial


class SweepView:
    def __init__(self, store: Store) -> None:
        self._store, self.array = store, ArrayWatch(store)
        self.folder, self._group = store.folder, ""

    def of_group(self, key: str) -> "SweepView":
        """A view that reads only this group. Its summary, jobs and usage are still the whole sweep's."""
        view = copy.copy(self)
        view._group = key
        return view

    @contextlib.contextmanager
    def reading(self, refresh: bool = True) -> Iterator[State]:
        """The state, which no other thread changes meanwhile. Unless `refresh`, it is as it was last read."""
        with self._store.lock:
            yield (self._store.refresh() if refresh else self._store.state).group(self._group)

    @property
    def definition(self) -> Definition:
        return self._store.state.definition

    def summary(self) -> Summary:
        queued = self.array.queued()
        with self._store.lock:
            found = Summary(self.folder, self._store.refresh(), queued, self.array.was_cancelled)
            if len(found.live) < len(self._store.state.drivers.present):
                # A driver may have left in good order since the state was read.
                found = Summary(self.folder, self._store.refresh(), queued, self.array.was_cancelled)
            return found

    def trials(self, records: Iterable[TrialRecord]) -> list[Trial]:
        """Records as the trials that users see. Call this while reading."""
        state = self._store.state
        live = presence.live_drivers(self.folder, state)
        # A result or a checkpoint may hold a path that a trial was given there.
        if self.folder.hosts.exists():
            alias_for(self.folder.id, str(self.folder.path), replace=True)
        return [Trial(self.folder, state, record, live) for record in records]

    def candidates(self, count: int | None = None) -> list[Candidate]:
        with self.reading() as state:
            firsts = [first for group in state.groups for first in candidates.ranked(group)[:count]]
            trials = iter(self.trials(each for first in firsts for each in first.repeats or [first]))
            return [Candidate(state, f, list(itertools.islice(trials, len(f.repeats) or 1))) for f in firsts]

    def trial(self, number: int) -> Trial:
        with self.reading() as state:
            return self.trials([find_trial(state, number)])[0]

    def jobs(self) -> list[Json]:
        with self.reading() as state:
            known = usage.jobs(state, self.summary().live)
            working = {job["id"] for job in known if job["state"] != "ended"}
            queued = {job["id"]: job for job in self.array.queued()}
            frozen = {name for name, job in queued.items() if job["state"] == "suspended"}
            shown = [dict(job) for job in known if job["id"] not in frozen]
            return shown + [job for name, job in queued.items() if name not in working - frozen]

    def usage(self) -> usage.Usage:
        with self._store.lock:
            summary = self.summary()
            return usage.usage(self._store.state, summary.live, summary.now)

    def last_place(self) -> Place | None:
        return last_place(self.folder, self._store.state.run.place)
