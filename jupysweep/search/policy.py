"""The one face that a driver sees of every search."""

from __future__ import annotations

import collections
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol

from jupysweep.record.entries import Start
from jupysweep.record.facts import Fact, Verdict
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.curves import Curves
from jupysweep.search.pruners.auto import AutoPruner
from jupysweep.search.pruners.last_step import is_furthest, is_likely_last
from jupysweep.search.samplers.draws import unit
from jupysweep.spec.distributions import param_from_optuna
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical
from jupysweep.spec.where import Where

if TYPE_CHECKING:
    from jupysweep.search.study import Study

Seed = tuple[object, int]
# What samplers and pruners have written, for the log: a trial's number or a group's key, a name and a value.
Written = collections.deque[tuple[int | str, str, Any]]
Logs = Literal["none", "some", "all"]


class PolicyView(Protocol):
    """The part of a `Policy` that a driver's machine may use. None of it reads a file or calls a user's code."""

    slow: bool
    learns: bool
    frees: bool

    @property
    def is_current(self) -> bool: ...

    @property
    def needs(self) -> Logs: ...

    @property
    def judges(self) -> bool: ...

    def new_trials(self) -> float: ...

    def still_wanted(self, starts: list[Start]) -> list[Start]: ...

    def settle(self, number: int, claimed: bool) -> None: ...

    def learns_from(self, trial: TrialRecord) -> bool: ...

    def fault(self, trial: TrialRecord) -> str | None: ...

    def facts(self) -> list[Fact]: ...


class Policy:
    """How many trials there are to give, what is next, what a report means, and what an end frees.

    One is good for one epoch, generation and pruner of a sweep. `propose`, `suggest` and `tell` read the state and
    return the work that remains. If `slow`, that belongs on another thread, a piece at a time, to delay no report.

    Args:
        study: Optuna's sampler and pruner, where either is needed.
    """

    slow = False
    where = Where(None, Space({}), {}, str)  # Whoever makes a policy sets this.
    learns = False  # Whether a result can change what is proposed next.
    frees = False  # Whether `freed` ever gives a trial.

    def __init__(self, state: State, seed: Seed, written: Written, study: Study | None) -> None:
        self._written = written
        self._state, self._space, self._seed, self._study = state, state.definition.space, seed, study
        self._made_for = state.search.epoch, state.versions.generation, state.definition.pruner
        self._curves = Curves(state)
        is_auto = (state.definition.pruner or {}).get("name") == "auto"
        self._pruner = AutoPruner(state, self._curves, written) if is_auto else None
        self._doomed: set[tuple[int, int]] = set()  # Attempts to prune at their next report.

    @property
    def is_current(self) -> bool:
        return self._made_for == (
            self._state.search.epoch,
            self._state.versions.generation,
            self._state.definition.pruner,
        )

    # What is next

    @property
    def needs(self) -> Logs:
        """How many other drivers' logs a proposal needs. Results are in the ledger, but not what trials suggest."""
        definition = self._state.definition
        is_exact = definition.pbt or "file" in definition.sampler or self._state.search.suggests
        if not self.learns:
            return "none"
        if is_exact:
            return "all"
        return "some" if definition.pruner else "none"

    def look_ahead(self) -> None:
        """Do the part of `available` that may read files or call a user's code. Call it once the state has changed."""

    def available(self) -> float:
        """How many new trials could be proposed now, budget aside."""
        raise NotImplementedError

    def new_trials(self) -> float:
        """How many new trials could be proposed now, within the budget."""
        return min(budget.new_trials(self._state), self.available())

    def still_wanted(self, starts: list[Start]) -> list[Start]:
        """The part of the last proposal that the budget and the sampler still have room for."""
        return starts[: int(min(self.new_trials(), len(starts)))]

    def propose(self, count: int) -> Callable[[], list[Start]]:
        """Propose at least one new trial, and at most `count`. They get the next numbers."""
        raise NotImplementedError

    def complete(self, enqueued: TrialRecord) -> Callable[[], list[Start]]:
        """The start of an enqueued trial, with what it lacks filled in."""
        fixed = self._space.flatten(enqueued.given)

        def filled(turn: int) -> Json:
            key = self._seed, "fill", enqueued.number
            salt = [turn] if turn else []
            return self._space.point(lambda k, p: fixed.get(k, p.at(unit(*key, k, *salt))))

        is_given = filled(0).keys() <= fixed.keys()
        point = filled(0) if is_given else self.where.first(filled)
        return lambda: [{"params": self._filled(enqueued, point)}]

    def settle(self, number: int, claimed: bool) -> None:
        """Learn whether the last proposal was claimed. `number` is its first trial's."""

    def suggest(self, trial: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        """The value of a parameter that a running trial asks for. Asked again, it is the same."""
        from optuna.distributions import json_to_distribution

        from jupysweep.search.encoding import allows, as_asked

        known = self._space.flatten(trial.params)
        if name in known:
            return lambda: as_asked(known[name], json_to_distribution(distribution))
        hints = trial.first.attempts[0].claim.get("hints", {})
        if name in hints and allows(json_to_distribution(distribution), hints[name]):
            return lambda: hints[name]
        is_ablation = (self._state.definition.origin or {}).get("how") == "ablate"
        quantile = 0.5 if is_ablation else self._quantile(trial, name)
        return lambda: param_from_optuna(json_to_distribution(distribution)).at(quantile)

    # What a report means

    @property
    def judges(self) -> bool:
        """Whether a trial must wait for the verdict on each report."""
        return self._state.definition.pruner is not None

    def judge(self, trial: TrialRecord, row: Json, saved: bool) -> Verdict | None:
        """The verdict on a trial's latest row, or None to go on. `saved` says whether it came with a checkpoint."""
        state, attempt = self._state, (trial.number, len(trial.attempts))
        was_doomed = attempt in self._doomed
        if state.definition.metrics[0] not in row or not (was_doomed or self.should_prune(trial)):
            return None
        self._doomed.add(attempt)
        # Trials that started together keep in step, so being the furthest spares one only once.
        is_spared = is_likely_last(state, trial, row["step"]) or (
            not was_doomed and is_furthest(state, trial, row["step"])
        )
        return None if is_spared else "pruned"

    def should_prune(self, trial: TrialRecord) -> bool:
        """The pruner's own answer, as an Optuna objective gets it."""
        is_judged = not trial.is_left_out and trial.first is trial
        if self._pruner:
            return is_judged and self._pruner.should_prune(trial)
        return self._study is not None and is_judged and self._study.should_prune(trial)

    # What an end means

    def learns_from(self, trial: TrialRecord) -> bool:
        """Whether to `tell` the sampler of a candidate, given by its first trial, after an attempt of it has ended."""
        return False

    def tell(self, trial: TrialRecord) -> Callable[[], None]:
        raise NotImplementedError

    def freed(self) -> list[int]:
        """Trials whose checkpoints nothing needs any more. Each is given once."""
        return []

    def fault(self, trial: TrialRecord) -> str | None:
        """Why the search cannot go on, if the way in which this trial ended shows that."""
        return None

    def facts(self) -> list[Fact]:
        """What the sampler and the pruner have written since the last call, for the log."""
        facts: list[Fact] = []
        while self._written:
            facts += self._fact(*self._written.popleft())
        return facts

    def _fact(self, number: int | str, key: str, value: Any) -> list[Fact]:
        if isinstance(number, str):
            return [{"op": "study_attr", "group": number, "key": key, "value": value}]
        if (last := len(self._state.trials[number].attempts) - 1) < 0:
            return []
        return [
            {"op": "note", "trial": number, "attempt": last, "kind": "system", "key": key, "value": value}
        ]

    def _nearby(self, point: Json, number: int, fixed: Json, seen: set[str]) -> Json:
        """An allowed point that is not `seen`. More and more of this one's values are drawn anew."""
        rng = random.Random(repr((self._seed, number)))

        def changed(turn: int) -> Json:
            kept = {k: v for k, v in point.items() if rng.random() > 0.2 + turn / 200} | fixed
            other = self._space.point(lambda k, p: kept[k] if k in kept else p.at(rng.random()))
            return point if canonical(other) in seen else other

        return self.where.first(changed)

    def _quantile(self, trial: TrialRecord, name: str) -> float:
        return unit(self._seed, trial.first.number, name)

    def _filled(self, enqueued: TrialRecord, point: Json) -> Json:
        return _merged(self._space.nest(point), enqueued.given, self._space.params.keys(), "")


def _merged(drawn: Json, given: Json, labels: Any, prefix: str) -> Json:
    """Drawn parameters with the given ones on top, also those that the space does not have."""
    merged = dict(drawn)
    for name, value in given.items():
        if isinstance(value, dict) and isinstance(drawn.get(name), dict) and prefix + name not in labels:
            merged[name] = _merged(drawn[name], value, labels, f"{prefix}{name}.")
        elif name in drawn or prefix + name not in labels or "." not in name:
            merged[name] = value
    return merged
