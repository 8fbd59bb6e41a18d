"""A copy of a sweep as a real Optuna study."""

import ast
import datetime
import math
import warnings
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    json_to_distribution,
)
from optuna.trial import TrialState

from jupysweep.record.state import candidates
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search import intermediate
from jupysweep.search.encoding import Codec, categories, holding
from jupysweep.search.storage import as_candidate
from jupysweep.spec.definition import LITERALS, USER_PREFIX
from jupysweep.spec.distributions import Distribution
from jupysweep.spec.params import Choice, Integer, Param, Uniform
from jupysweep.spec.values import Json, canonical, is_number

_STATES = {
    "waiting": TrialState.WAITING,
    "running": TrialState.RUNNING,
    "complete": TrialState.PRUNED,  # With no objective, which Optuna cannot call complete.
    "pruned": TrialState.PRUNED,
    "stopped": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class _Column:
    """A distribution that holds all of a parameter's values, also those from before the space was edited."""

    def __init__(self, param: Param | None, values: list[Any]) -> None:
        self._names: dict[str, Any] | None = None
        self.distribution: BaseDistribution
        numeric = all(is_number(value) and math.isfinite(value) for value in values)
        if isinstance(param, Uniform | Integer) and all(map(param.contains, values)):
            self.distribution = Codec(param).distribution
        elif numeric and isinstance(param, Uniform | Integer | Distribution):
            span = [*values, param.at(0.001), param.at(0.999)]
            kind = IntDistribution if all(isinstance(value, int) for value in span) else FloatDistribution
            self.distribution = kind(min(span), max(span), log=param.log and min(span) > 0)
        else:
            known = Choice.of([*(param.values if isinstance(param, Choice) else []), *values])
            self._names = dict(zip(known.positions, categories(known.values), strict=True))
            self.distribution = CategoricalDistribution(list(self._names.values()))

    def encode(self, value: Any) -> Any:
        return value if self._names is None else self._names[canonical(value)]


def to_study(state: State, name: str, storage: str | None = None) -> optuna.Study:
    definition = state.definition
    trials = [trial for trial in state.trials if trial.first is trial]  # Each stands for its candidate.
    points = [definition.space.flatten(trial.given) for trial in trials]
    columns = {
        label: _Column(
            definition.space.params.get(label), [point[label] for point in points if label in point]
        )
        for label in dict.fromkeys(label for point in points for label in point)
    }
    study = _empty_study(state, name, storage)
    for trial, point in zip(trials, points, strict=True):
        params, distributions = _encoded(trial, point, columns)
        if storage is None:  # Only a study in memory can hold a choice that is no scalar.
            for label, distribution in distributions.items():
                if literals := _literals(state, trial, label):
                    params[label], distributions[label] = _spelt_out(params[label], distribution, literals)
        study.add_trial(_frozen(state, trial, params, distributions))
    return study


def _empty_study(state: State, name: str, storage: str | None) -> optuna.Study:
    """A study with the sweep's directions and attributes, and no trials."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        directions: list[Any] = ["minimize" if sign > 0 else "maximize" for sign in state.definition.signs]
        study = optuna.create_study(study_name=name, storage=storage, directions=directions)
    finally:
        optuna.logging.set_verbosity(verbosity)
    for key, value in state.search.study_attrs.items():
        if key.startswith(USER_PREFIX):
            study.set_user_attr(key.removeprefix(USER_PREFIX), value)
        elif not key.startswith("jupysweep:"):
            study._storage.set_study_system_attr(study._study_id, key, value)
    return study


def _encoded(
    trial: TrialRecord, point: Json, columns: dict[str, _Column]
) -> tuple[Json, dict[str, BaseDistribution]]:
    """A trial's parameters and their distributions as Optuna holds them, with those that it suggested itself."""
    params = {label: columns[label].encode(value) for label, value in point.items()}
    distributions = {label: columns[label].distribution for label in point}
    for label, each in trial.notes("suggested").items():
        params[label] = each["value"]
        distributions[label] = holding(json_to_distribution(each["distribution"]), each["value"])
    return params, distributions


def _literals(state: State, trial: TrialRecord, label: str) -> dict[str, str]:
    """The choices of a parameter that are tuples or the like: each one's name, and its Python."""
    if label in trial.notes("suggested"):
        return {name: name for name in trial.notes("run").get(LITERALS + label, ())}
    entries = state.definition.objects.get(label, {})
    return {name: entry["literal"] for name, entry in entries.items() if "literal" in entry}


def _spelt_out(value: Any, distribution: Any, literals: dict[str, str]) -> tuple[Any, BaseDistribution]:
    if not isinstance(distribution, CategoricalDistribution) or value not in distribution.choices:
        return value, distribution
    choices: list[Any] = [
        ast.literal_eval(literals[each]) if each in literals else each for each in distribution.choices
    ]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return choices[distribution.choices.index(value)], CategoricalDistribution(choices)


def _outcome(state: State, trial: TrialRecord) -> tuple[TrialState, bool]:
    """A trial's state in Optuna's terms, and whether it has values there."""
    if trial.is_left_out:  # Else it could be the study's best.
        return TrialState.FAIL, False
    if not state.has_result(trial):
        has_last = all(is_number(trial.metrics.get(name)) for name in state.definition.metrics)
        return _STATES[trial.state], trial.state == "pruned" and has_last
    if trial.repeats and not candidates.is_whole(state, trial):
        return _STATES[as_candidate(trial)], False
    return TrialState.COMPLETE, True


def _marks(state: State, trial: TrialRecord) -> Json:
    """User attributes for what Optuna has no field for: earlier code, the best step and the repeats."""
    marks: Json = {"earlier_code": trial.code, **trial.metrics} if trial.is_earlier else {}
    if best := trial.best():
        marks["best_step"] = best[0]
    if trial.repeats:
        objective = state.definition.metrics[0]
        marks["trials"] = [each.number for each in trial.repeats]
        marks["values"] = [each.metrics[objective] for each in candidates.results(state, trial)]
    return marks


def _frozen(state: State, trial: TrialRecord, params: Any, distributions: Any) -> optuna.trial.FrozenTrial:
    names, metrics = state.definition.metrics, trial.metrics
    if trial.repeats:
        means = {k: candidates.mean(state, trial, k) for k in metrics if candidates.values(state, trial, k)}
        metrics = metrics | means
    others = {key: value for key, value in metrics.items() if key not in names}
    seen, has_values = _outcome(state, trial)
    frozen = optuna.trial.create_trial(
        state=seen,
        values=[metrics[name] for name in names] if has_values else None,
        params=params,
        distributions=distributions,
        user_attrs=others | _marks(state, trial) | trial.notes("user"),
        system_attrs=trial.notes("system"),
        intermediate_values=intermediate.whole(trial) if len(names) == 1 else {},
    )
    if trial.attempts and trial.state != "waiting":
        frozen.datetime_start = datetime.datetime.fromtimestamp(trial.attempts[0].claim["time"])
        if frozen.state.is_finished() and (end := trial.attempts[-1].end):
            frozen.datetime_complete = datetime.datetime.fromtimestamp(end["time"])
    return frozen
