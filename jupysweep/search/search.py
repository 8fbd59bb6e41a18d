"""The one face that a driver sees of every sampler and pruner."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jupysweep.record.state import State, TrialRecord
from jupysweep.search.draws import Draws, unit, unseen
from jupysweep.search.pbt import Population
from jupysweep.spec.distributions import param_from_optuna
from jupysweep.spec.values import Json, canonical

if TYPE_CHECKING:
    from jupysweep.search.study import Study


class Search:
    """Good for one epoch of a sweep and one pruner.

    `propose`, `suggest` and `tell` read the state and return the work that remains. If `slow`, that work belongs
    on another thread, one piece at a time, so that it delays no report.

    Args:
        load: Unpickles a user's sampler or pruner, by its file's name.
        shard: (I, N): take only the draws whose number is I modulo N.
    """

    def __init__(
        self, state: State, folder_id: str, load: Callable[[str], Any], shard: tuple[int, int] = (0, 1)
    ) -> None:
        definition = state.definition
        self._state, self._space, self._shard = state, definition.space, shard
        self._made_for = state.epoch, definition.pruner
        self._kind = definition.sampler["name"]
        self._seed = (folder_id if definition.seed is None else definition.seed, state.epoch)
        self._draws = Draws(self._kind, self._space, self._seed)
        self.population = Population(state, self._seed) if self._kind == "pbt" else None
        self._takes_trial = "trial" in definition.objective.special(self._space)
        open_grid = self._kind == "grid" and self._takes_trial and not self._space.params
        self.slow = self._kind not in ("random", "qmc", "grid", "pbt") or open_grid
        self._study: Study | None = None
        if self.slow or definition.pruner or self._takes_trial:
            from jupysweep.search import study

            seed = definition.seed
            if seed is None or state.epoch > 1:
                seed = int(unit(self._seed) * 2**32)
            self._study = study.Study(state, seed % 2**32, load)
        self._seen: set[str] = set()
        self._unkeyed: list[TrialRecord] = []
        self._counted, self._draw = 0, shard[0]

    @property
    def is_current(self) -> bool:
        return self._made_for == (self._state.epoch, self._state.definition.pruner)

    @property
    def _size(self) -> int | None:
        """How many points there are, if each is to be tried once."""
        if self._kind == "grid" and not self.slow:
            return self._space.size
        return None if self._state.suggests or not self._space.params else self._space.size

    def available(self) -> float:
        """How many new trials could be proposed now, budget aside."""
        if self.population:
            return self.population.available()
        if self._shard[1] > 1:
            limit = min(self._size or math.inf, self._state.definition.trials or math.inf)
            return (
                limit
                if limit == math.inf
                else max(0, math.ceil((limit - self._next_draw()) / self._shard[1]))
            )
        left = math.inf if self._size is None else self._size - len(self._keys())
        return min(left, self._study.remaining()) if self._study and self.slow else left

    def propose(self, enqueued: TrialRecord | None) -> Callable[[], Json]:
        """The fields of a first claim: of a new trial, or of an enqueued one, with what it lacks filled in."""
        number = len(self._state.trials) if enqueued is None else enqueued.number
        if study := self._sampler_of(enqueued):
            return self._ask(study, number, enqueued)
        fields: Json = {}
        if self.population:
            fields = (
                self.population.next() if enqueued is None else {"lineage": self.population.founding(number)}
            )
        if enqueued is not None:
            fixed = self._space.flatten(enqueued.given)
            point = self._space.point(lambda k, p: fixed.get(k, p.at(unit(self._seed, "fill", number, k))))
            fields["params"] = self._filled(enqueued, point)
        elif "params" not in fields:
            draw = self._next_draw()
            point = self._draws.point(draw, self._size is not None and not self.population)
            fields |= {"params": self._space.nest(point), "draw": draw}
        return lambda: fields

    def settle(self, number: int, claimed: bool) -> None:
        """Call this after each proposal, before the next."""
        if self._study:
            self._study.settle(number, claimed)

    def suggest(self, trial: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        """The value of a parameter that a running trial asks for. Asked again, it is the same."""
        from optuna.distributions import json_to_distribution

        from jupysweep.search.encoding import as_asked

        known = self._space.flatten(trial.params)
        if name in known:
            return lambda: as_asked(known[name], json_to_distribution(distribution))
        if study := self._sampler_of(trial):
            return study.suggest(trial.number, name, distribution)
        draw = trial.attempts[0].claim.get("draw")
        order = len(trial.notes("suggested"))
        quantile = (
            unit(self._seed, trial.number, name) if draw is None else self._draws.quantile(draw, name, order)
        )
        return lambda: param_from_optuna(json_to_distribution(distribution)).at(quantile)

    def tell(self, trial: TrialRecord) -> Callable[[], None]:
        study = self._sampler_of(trial)
        return study.tell(trial) if study else lambda: None

    def should_prune(self, trial: TrialRecord) -> bool:
        return self._study is not None and self._study.should_prune(trial.number)

    def facts(self) -> list[Json]:
        """What the sampler and the pruner have written since the last call, for the log."""
        facts: list[Json] = []
        while self._study and self._study.mirror.written:
            number, key, value = self._study.mirror.written.popleft()
            if number is None:
                facts.append({"op": "study_attr", "key": key, "value": value})
            elif attempts := len(self._state.trials[number].attempts):
                about = {"trial": number, "attempt": attempts - 1}
                facts.append({"op": "note", **about, "kind": "system", "key": key, "value": value})
        return facts

    def _sampler_of(self, trial: TrialRecord | None) -> Study | None:
        """The study that gives a trial its parameters; None if they are plain draws."""
        enqueued = trial is not None and not (trial.attempts and "draw" in trial.attempts[0].claim)
        return (
            self._study
            if self._study and self.slow and not (enqueued and self._study.is_exhaustive)
            else None
        )

    def _ask(self, study: Study, number: int, enqueued: TrialRecord | None) -> Callable[[], Json]:
        seen = set(self._keys()) if self._size is not None else set()
        sample = study.ask(enqueued, lambda point: canonical(point) not in seen)
        draw = self._next_draw()

        def finish() -> Json:
            sampled = sample()
            point, notes = sampled["point"], {"system": sampled["attrs"]}
            if enqueued is not None:
                return {"params": self._filled(enqueued, point), "notes": notes}
            if canonical(point) in seen:
                point, notes = unseen(self._space, seen, unit(self._seed, number)), {}
            return {"params": self._space.nest(point), "draw": draw, "notes": notes}

        return finish

    def _filled(self, enqueued: TrialRecord, point: Json) -> Json:
        return _merged(self._space.nest(point), enqueued.given, self._space.params.keys(), "")

    def _next_draw(self) -> int:
        """The number of this shard's first draw that nobody has made, and whose point has not been tried."""
        finite = 0 if self.population or self.slow else self._size or 0
        while self._draw in self._state.drawn or (
            self._draw < finite and canonical(self._draws.point(self._draw, True)) in self._keys()
        ):
            self._draw += self._shard[1]
        return self._draw

    def _keys(self) -> set[str]:
        """The points of the space that have been tried."""
        if self._unkeyed or self._counted < len(self._state.trials):
            trials = self._unkeyed + self._state.trials[self._counted :]
            self._counted = len(self._state.trials)
            self._unkeyed = [trial for trial in trials if not trial.attempts and trial.state == "waiting"]
            self._seen.update(filter(None, (self._space.key(t.given) for t in trials if t.attempts)))
        return self._seen


def _merged(drawn: Json, given: Json, labels: Any, prefix: str) -> Json:
    """Drawn parameters with the given ones on top, also those that the space does not have."""
    merged = dict(drawn)
    for name, value in given.items():
        if isinstance(value, dict) and isinstance(drawn.get(name), dict) and prefix + name not in labels:
            merged[name] = _merged(drawn[name], value, labels, f"{prefix}{name}.")
        elif name in drawn or prefix + name not in labels or "." not in name:
            merged[name] = value
    return merged
