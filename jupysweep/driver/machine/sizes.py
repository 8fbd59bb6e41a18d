"""The size of each trial's next attempt."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from jupysweep.errors import SweepError, explain
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.resources import MAX_SIZES, Size
from jupysweep.spec.sizer import Sizer, too_many_sizes


def is_settled(trial: TrialRecord) -> bool:
    """Whether the trial has all its parameters."""
    return bool(trial.first_claim or trial.repeats)


class TrialSizes:
    """Trials' sizes. Only `look_ahead` calls the user's function, and the machine never calls that.

    Attributes:
        first_sizes: The sizes that trials have been seen to start with.
        error: Why the function cannot be used, once that is known.
    """

    def __init__(self, state: State, load: Callable[[str], Any]) -> None:
        self._state, self._load = state, load
        self._sizer: Sizer | None = None
        self._known: dict[tuple[int, int], Size | None] = {}  # By a trial's number, and its count of ooms.
        self._used: set[Size] = set()
        self._updates = 0
        self._looked_at: object = None
        self.first_sizes: dict[Size, None] = {}
        self.error: str | None = None

    def look_ahead(self) -> None:
        """Work out the sizes of the trials that wait, and what the running ones would get if they ran out of memory."""
        state, trials = self._state, self._state.trials
        now = trials.claims, trials.settled, len(trials.waiting), len(state.events)
        if now == self._looked_at and self._updates == state.updates:
            return
        self._looked_at = now
        try:
            if self._updates != state.updates:
                self._follow_definition()
            if self._sizer:
                self._ask(self._sizer)
        except Exception as error:
            self.error = explain(error)

    def _follow_definition(self) -> None:
        definition, self._updates = self._state.definition, self._state.updates
        self._known, self._used, self.first_sizes, self._sizer = {}, set(), {definition.size: None}, None
        if definition.sizer:
            self._sizer = Sizer(definition.sizer, definition.space, definition.objects, self._load)

    def _ask(self, sizer: Sizer) -> None:
        trials, before = self._state.trials, self._known
        self._known = {}
        for trial in filter(is_settled, map(trials.__getitem__, sorted(trials.waiting))):
            key = trial.number, trial.ooms
            self._known[key] = size = before.get(key) or Size(sizer(trial.given, trial.ooms))
            self._used.add(size)
            if not trial.ooms:
                self.first_sizes[size] = None
        for trial in map(trials.__getitem__, trials.running):
            key = trial.number, trial.ooms + 1
            self._known[key] = before.get(key)
            if key not in before:
                with contextlib.suppress(SweepError):  # As from a list of sizes that has no more.
                    self._known[key] = Size(sizer(trial.given, trial.ooms + 1))
        if len(self._used) > MAX_SIZES:
            raise too_many_sizes()

    def of(self, trial: TrialRecord) -> Size | None:
        """The size of a waiting trial; None if that is not known yet."""
        definition = self._state.definition
        if definition.sizer:
            return self._known.get((trial.number, trial.ooms))
        return (trial.ooms and self._whole_gpu()) or definition.size

    def larger(self, trial: TrialRecord, had: Size) -> Size | None:
        """The size for a running trial that runs out of memory, if that is more than it `had`."""
        is_function = self._state.definition.sizer
        size = self._known.get((trial.number, trial.ooms + 1)) if is_function else self._whole_gpu()
        return size if size and size.resources.exceeds(had.resources) else None

    def _whole_gpu(self) -> Size | None:
        resources = self._state.definition.resources
        return Size(dataclasses.replace(resources, gpus=1), is_alone=True) if 0 < resources.gpus < 1 else None
