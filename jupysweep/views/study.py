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
from jupysweep.spec.values import canonical, is_number

_STATES = {
    "waiting": TrialState.WAITING,
    "running": TrialState.RUNNING,
    "complete": TrialState.PRUNED,  # With no objective, which Optuna cannot call complete.
    "pruned": TrialState.PRUNED,
    "stopped": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


class _Column:
    """One distribution that holds all of a parameter's values, also those from before the space was edited."""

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
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        directions: list[Any] = ["minimize" if sign > 0 else "maximize" for sign in definition.signs]
        study = optuna.create_study(study_name=name, storage=storage, directions=directions)
    finally:
        optuna.logging.set_verbosity(verbosity)
    for key, value in state.search.study_attrs.items():
        if key.startswith(USER_PREFIX):
            study.set_user_attr(key.removeprefix(USER_PREFIX), value)
        elif not key.startswith("jupysweep:"):
            study._storage.set_study_system_attr(study._study_id, key, value)
    for trial, point in zip(trials, points, strict=True):
        params = {label: columns[label].encode(value) for label, value in point.items()}
        distributions = {label: columns[label].distribution for label in point}
        for label, each in trial.notes("suggested").items():
            distribution = holding(json_to_distribution(each["distribution"]), each["value"])
            params[label], distributions[label] = each["value"], distribution
        # Only a study in memory can hold a choice that is no scalar.
        for label, distribution in distributions.items() if storage is None else ():
            if literals := _literals(state, trial, label):
                params[label], distributions[label] = _spelt_out(params[label], distribution, literals)
        study.add_trial(_frozen(state, trial, params, distributions))
    return study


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


def _frozen(state: State, trial: TrialRecord, params: Any, distributions: Any) -> optuna.trial.FrozenTrial:
    names, metrics = state.definition.metrics, trial.metrics
    has_last = trial.state == "pruned" and all(is_number(metrics.get(name)) for name in names)
    seen = TrialState.COMPLETE if state.has_result(trial) else _STATES[trial.state]
    has_values = (state.has_result(trial) or has_last) and not trial.is_earlier
    marks: dict[str, Any] = {"earlier_code": trial.code, **metrics} if trial.is_earlier else {}
    marks |= {"best_step": best[0]} if (best := trial.best()) else {}
    if trial.repeats:
        results = candidates.results(state, trial)
        marks |= {
            "trials": [each.number for each in trial.repeats],
            "values": [t.metrics[names[0]] for t in results],
        }
        metrics = metrics | {
            k: candidates.mean(state, trial, k) for k in metrics if candidates.values(state, trial, k)
        }
        if seen == TrialState.COMPLETE and not candidates.is_whole(state, trial):
            seen, has_values = _STATES[as_candidate(trial)], False
    frozen = optuna.trial.create_trial(
        state=TrialState.FAIL if trial.is_earlier else seen,  # Else it could be the study's best.
        values=[metrics[name] for name in names] if has_values else None,
        params=params,
        distributions=distributions,
        user_attrs={key: value for key, value in metrics.items() if key not in names}
        | marks
        | trial.notes("user"),
        system_attrs=trial.notes("system"),
        intermediate_values=intermediate.whole(trial) if len(names) == 1 else {},
    )
    if trial.attempts and trial.state != "waiting":
        frozen.datetime_start = datetime.datetime.fromtimestamp(trial.attempts[0].claim["time"])
        if frozen.state.is_finished() and (end := trial.attempts[-1].end):
            frozen.datetime_complete = datetime.datetime.fromtimestamp(end["time"])
    return frozen
