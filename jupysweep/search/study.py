"""Optuna's samplers and pruners at work on the storage."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import optuna
from optuna import pruners, samplers
from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.trial import TrialState

from jupysweep.errors import NewerFormat
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Written
from jupysweep.search.pruners.rungs import RungPruner
from jupysweep.search.storage import STUDY_NAME, FoldStorage
from jupysweep.spec.params import Param
from jupysweep.spec.values import Json, plain

Load = Callable[[str], Any]


def _sampler(state: State, seed: int, load: Load) -> samplers.BaseSampler:
    described = state.definition.sampler
    if "file" in described:
        return load(described["file"])  # type: ignore[no-any-return]
    match described["name"]:
        case "tpe":
            return samplers.TPESampler(seed=seed, constant_liar=True)
        case "gp":
            return samplers.GPSampler(seed=seed)
        case "cmaes":
            return samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)
        case "grid":  # Of parameters that trials suggest as they run.
            return samplers.BruteForceSampler(seed=seed, avoid_premature_stop=True)
        case "random" | "qmc" | "auto" | "pbt":  # Their own policies choose the points of the space.
            return samplers.RandomSampler(seed=seed)
    raise NewerFormat(f"the sampler {described['name']!r}")


def _pruner(described: Json | None, load: Load) -> pruners.BasePruner:
    if described is None:  # Only an Optuna objective asks then, and this is Optuna's default.
        return pruners.MedianPruner()
    if "file" in described:
        return load(described["file"])  # type: ignore[no-any-return]
    match described["name"]:
        case "none" | "auto":
            return pruners.NopPruner()
        case "asha":
            return pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        case "hyperband":
            return pruners.HyperbandPruner(min_resource=1, reduction_factor=3)
        case "median":
            return pruners.MedianPruner()
        case "rungs":
            return RungPruner(described["at"], described["eta"], described.get("strict", True))
    raise NewerFormat(f"the pruner {described['name']!r}")


class _Study(optuna.Study):
    def stop(self) -> None:
        """How a sampler says that it has tried everything."""
        self._storage.set_study_system_attr(0, self.spent_key, True)

    spent_key = ""


class Study:
    """An Optuna study that mirrors the sweep.

    Methods that return a function are called on the driver's thread, and what they return on the sampler's.
    """

    def __init__(self, state: State, seed: int, load: Load, written: Written) -> None:
        self._state = state
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler, pruner = _sampler(state, seed, load), _pruner(state.definition.pruner, load)
        self.storage = FoldStorage(state, written, is_tpe=isinstance(sampler, samplers.TPESampler))
        self._study = _Study(STUDY_NAME, self.storage, sampler, pruner)
        self._study.spent_key = f"jupysweep:spent:{state.search.epoch}:{state.definition.objective.version}"
        # These count the points that they have given, so an enqueued trial must not take one.
        self.is_exhaustive = isinstance(sampler, samplers.GridSampler | samplers.BruteForceSampler)
        # Of trials' numbers.
        self.is_independent = isinstance(sampler, samplers.TPESampler | samplers.GPSampler)
        self._open: dict[int, optuna.Trial] = {}
        self._own_draws = 0
        self._asked: int | None = None  # The id of the trial that is being proposed.

    def remaining(self) -> float:
        """How many more trials the sampler has to give."""
        if self._study.spent_key in self._state.search.study_attrs:
            return 0
        # GridSampler repeats points for trials that start while its last ones run.
        return max(0, getattr(self._study.sampler, "_n_min_trials", math.inf) - len(self._state.search.drawn))

    def ask(
        self, enqueued: TrialRecord | None, is_new: Callable[[Json], bool]
    ) -> Callable[[], tuple[Json, Json]]:
        """Sample a new trial's point, or what an enqueued one lacks. Gives it with the sampler's attributes."""
        self.storage.sync()
        number = self.storage.open_draft() if enqueued is None else self._id(enqueued)
        self._asked = number
        space = self._state.definition.space
        fixed = space.flatten(enqueued.given) if enqueued else {}
        blank = self.storage.trials[number]
        # Every driver starts with the same sampler. One that has missed draws must not repeat them.
        reseed = self._own_draws != self._state.search.draws
        self._own_draws = self._state.search.draws + (enqueued is None)

        def pick(label: str, param: Param) -> Any:
            if label in fixed or label not in self.storage.codecs:
                return fixed[label] if label in fixed else param.nth(0)
            codec = self.storage.codecs[label]
            return codec.decode(_suggest(self._open[number], label, codec.distribution))

        def sample() -> tuple[Json, Json]:
            if reseed:
                self._study.sampler.reseed_rng()
            for _ in range(3):
                self.storage.trials[number] = copy.deepcopy(blank)
                self._begin(number)
                point = space.point(pick)
                if enqueued or is_new(point):
                    break
            return point, plain(self.storage.trials[number].system_attrs, "an attribute")

        return sample

    def _id(self, trial: TrialRecord) -> int:
        return self._state.trials.position(trial.number)

    def settle(self, claimed: bool) -> None:
        """Note that the trial that was asked for has been claimed, or dropped."""
        self.storage.close_draft()
        asked, self._asked = self._asked, None
        if not claimed:
            self._open.pop(-1 if asked is None else asked, None)
            self._own_draws = -1

    def suggest(self, record: TrialRecord, name: str, distribution: str) -> Callable[[], Any]:
        self.storage.sync()
        number = self._id(record)

        def sample() -> Any:
            trial = self._open.get(number) or self._begin(number)
            return plain(_suggest(trial, name, json_to_distribution(distribution)), name)

        return sample

    def tell(self, trial: TrialRecord) -> Callable[[], None]:
        self.storage.sync()
        number = self._id(trial)
        frozen = copy.copy(self.storage.trials[number])
        state = TrialState.FAIL if trial.state == "failed" else frozen.state
        values = frozen.values if state == TrialState.COMPLETE else None
        frozen.state = TrialState.RUNNING  # As Optuna itself shows it to the sampler.

        def tell() -> None:
            self._open.pop(number, None)
            if state.is_finished():
                self._study.sampler.after_trial(self._study, frozen, state, values)

        return tell

    def should_prune(self, record: TrialRecord) -> bool:
        self.storage.sync()
        trial = self.storage.trials[self._id(record)]
        self.storage.judging.step = trial.last_step
        try:
            return bool(self._study.pruner.prune(self._study, trial))
        finally:
            self.storage.judging.step = None

    def _begin(self, number: int) -> optuna.Trial:
        self.storage.next_id = number
        self._open[number] = trial = self._study.ask()
        return trial


def _suggest(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    d: Any = distribution
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        return trial.suggest_categorical(name, d.choices)
    suggest = (
        trial.suggest_int if isinstance(d, optuna.distributions.IntDistribution) else trial.suggest_float
    )
    return suggest(name, d.low, d.high, step=d.step, log=d.log)
