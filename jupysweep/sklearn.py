"""scikit-learn's randomized search, with each fit as a trial of a sweep.

It overrides `_run_search`, which scikit-learn documents for subclasses. The `evaluate_candidates` that it is given has
no way to run the fits elsewhere, so for one search it replaces the `parallel` in that function's closure.
"""

from __future__ import annotations

import copy
import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any, Self

import jupysweep as js
from jupysweep.errors import BadInput, SweepError, importing
from jupysweep.spec.names import named
from jupysweep.spec.params import Param
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, canonical, plain

with importing(__name__, "scikit-learn"):
    from sklearn.base import clone
    from sklearn.model_selection import ParameterSampler, RandomizedSearchCV

_FOLD, _SPACE = "fold", "space"
_TIMES = ("fit_time", "score_time")

# scikit-learn's function that fits and scores one split, and its arguments.
Fit = tuple[Any, tuple[Any, ...], Json]


class SweepSearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """`RandomizedSearchCV`, with a panel, on any place. With the same `random_state` it gives the same results.

    Args:
        on: As in `Sweep.start`. By default this machine, with `n_jobs` slots if that is given.
        sampler: As in `Sweep`, as are `resources`, `name` and `root`. Any other than "random" learns as it goes.
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = math.nan,
        return_train_score: bool = False,
        on: Any = None,
        sampler: Any = "random",
        resources: js.Resources | None = None,
        name: str | None = None,
        root: Any = None,
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.on, self.sampler, self.resources, self.name, self.root = on, sampler, resources, name, root

    @property
    def sweep_(self) -> js.Sweep:
        """The sweep of the last `fit`."""
        return js.open(self._sweep_path)

    def __sklearn_clone__(self) -> Self:
        """A Dask client cannot be copied."""
        params = {key: value for key, value in self.get_params(deep=False).items() if key != "on"}
        twin = type(self)(**clone(params, safe=False), on=self.on)
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = copy.deepcopy(self._metadata_request)
        return twin

    def _run_search(self, evaluate_candidates: Any) -> None:
        """scikit-learn prepares the fits and tabulates their results. Only what runs them is replaced."""
        names = evaluate_candidates.__code__.co_freevars
        runner = evaluate_candidates.__closure__[names.index("parallel")]
        runner.cell_contents = _hand_over
        try:
            evaluate_candidates([{}])
        except _Prepared as prepared:
            fits = prepared.fits
        spaces = _Spaces(self.param_distributions)
        drawn = list(ParameterSampler(self.param_distributions, self.n_iter, random_state=self.random_state))
        candidates: dict[int, list[Any]] = {}
        for trial in self._run_sweep(spaces, drawn, fits):
            candidates.setdefault(trial.candidate, []).append(trial)
        trials = [sorted(own, key=lambda trial: trial.params[_FOLD]) for own in candidates.values()]
        results = [self._result(trial, spaces, fits) for own in trials for trial in own]
        runner.cell_contents = lambda _: results
        as_drawn = {canonical(plain(spaces.point(params), "a parameter")): params for params in drawn}
        points = ({k: v for k, v in own[0].params.items() if k != _FOLD} for own in trials)
        evaluate_candidates([as_drawn.get(canonical(point)) or spaces.params(point) for point in points])

    def _run_sweep(self, spaces: _Spaces, drawn: list[Json], fits: list[Fit]) -> list[Any]:
        """Run the candidates that are not done yet, and return all their trials."""
        is_random, goal = self.sampler == "random", self._goal(fits)
        sweep = js.Sweep(
            functools.partial(search_cv, fits, spaces, goal),
            spaces.space(drawn, is_random),
            maximize=goal,
            trials=len(drawn),
            repeats={_FOLD: range(len(fits))},
            seed=int(self.random_state) if isinstance(self.random_state, numbers.Integral) else None,
            sampler=self.sampler,
            resources=self.resources,
            name=self.name,
            root=self.root,
        )
        self._sweep_path = str(sweep.path)
        if is_random:
            begun = {trial.candidate for trial in sweep.trials if not trial.earlier}
            for params in drawn[len(begun) :]:
                sweep.enqueue(spaces.point(params))
        return self._finish(sweep)

    def _goal(self, fits: list[Fit]) -> str:
        """The metric to maximize: the score that `refit` names, or else the first."""
        scorers = getattr(fits[0][2]["scorer"], "_scorers", ())
        if isinstance(self.refit, str) and (scorers or callable(self.scoring)):
            return f"test_{self.refit}"
        return f"test_{next(iter(scorers), 'score')}"

    def _finish(self, sweep: js.Sweep) -> list[Any]:
        """Run the sweep to its end, and return its trials. If all fail, scikit-learn raises its own error."""
        from joblib import effective_n_jobs

        slots = self.n_jobs and js.Local(effective_n_jobs(self.n_jobs))
        try:
            sweep.run(slots if self.on is None else self.on)
        except SweepError:
            if not sweep.trials or any(trial.state != "failed" for trial in sweep.trials):
                raise
        except KeyboardInterrupt:
            sweep.stop()
            raise
        trials = [trial for trial in sweep.trials if not trial.earlier]
        if any(trial.state in ("waiting", "running") for trial in trials):
            raise SweepError(f"sweep {sweep.name!r} was stopped. Call fit again to resume it.")
        return trials

    def _result(self, trial: Any, spaces: _Spaces, fits: list[Fit]) -> Json:
        if "fit_time" not in trial.metrics and self.error_score == "raise":
            _fit(fits, spaces, trial.params)  # It raises here what it raised there.
            raise SweepError(f"trial {trial.number} is {trial.state}. {trial.error or ''}")
        scorers = getattr(fits[0][2]["scorer"], "_scorers", None)
        metrics, size = trial.metrics, len(fits[trial.params[_FOLD]][2]["test"])
        if "fit_time" not in metrics:
            failed = dict.fromkeys(scorers, self.error_score) if scorers else self.error_score
            result = {"fit_time": 0.0, "score_time": 0.0, "test_scores": failed, "train_scores": failed}
            return result | {"n_test_samples": size, "fit_error": trial.error or trial.state}
        result = {name: metrics[name] for name in _TIMES} | {"n_test_samples": size, "fit_error": None}
        for part in ("test", "train"):
            scores = {name: metrics.get(f"{part}_{name}") for name in metrics.get("scorers", ())}
            result[f"{part}_scores"] = scores or metrics.get(f"{part}_score")
        return result


class _Prepared(Exception):
    def __init__(self, fits: list[Fit]) -> None:
        self.fits = fits


def _hand_over(calls: Any) -> None:
    local = ("caller", "callback_ctx")
    raise _Prepared(
        [(f.function, args, {k: v for k, v in own.items() if k not in local}) for f, args, own in calls]
    )


def _fit(fits: list[Fit], spaces: _Spaces, config: Json) -> Json:
    function, (estimator, *data), options = fits[config[_FOLD]]
    return function(clone(estimator), *data, **options | {"parameters": spaces.params(config)})  # type: ignore[no-any-return]


def search_cv(fits: list[Fit], spaces: _Spaces, goal: str, config: Json) -> Json:
    js.report()  # The code runs, so that failures are put down to their parameters, and the search goes on.
    result = _fit(fits, spaces, config)
    if result["fit_error"]:
        raise RuntimeError(f"The fit failed.\n{result['fit_error']}")
    metrics = {name: result[name] for name in _TIMES}
    for part in ("test", "train"):
        scores = result.get(f"{part}_scores", {})
        named_scores = scores if isinstance(scores, Mapping) else {"score": scores}
        metrics |= {f"{part}_{name}": float(value) for name, value in named_scores.items()}
    if isinstance(scores := result["test_scores"], Mapping):
        return {goal: next(iter(scores.values()))} | metrics | {"scorers": list(scores)}
    return {goal: scores} | metrics


class _Spaces:
    """scikit-learn's list of spaces as one of ours, in which a listed value goes by its name."""

    def __init__(self, given: Any) -> None:
        self._spaces = [given] if isinstance(given, Mapping) else list(given)
        keys = [key for space in self._spaces for key in space]
        # For each space and key: its label, and its values by their names.
        self._labels = [
            {
                key: key if keys.count(key) == 1 and key not in (_FOLD, _SPACE) else f"{key}_{n}"
                for key in space
            }
            for n, space in enumerate(self._spaces)
        ]
        self._values = [
            {k: _by_name(v) for k, v in space.items() if not hasattr(v, "rvs")} for space in self._spaces
        ]

    def space(self, drawn: list[Json], is_random: bool) -> Json:
        found: Json = {_SPACE: list(range(len(self._spaces)))} if len(self._spaces) > 1 else {}
        for n, labels in enumerate(self._labels):
            for key, label in labels.items():
                param = self._param(
                    n, key, [each[key] for each in drawn if key in each] if is_random else None
                )
                found[label] = param.when({_SPACE: n}) if len(self._spaces) > 1 else param
        return found

    def _param(self, n: int, key: str, drawn: list[Any] | None) -> Param:
        if key in self._values[n]:
            return js.choice(*(name for name, _ in self._values[n][key].values()))
        try:
            return Space.of({"it": self._spaces[n][key]}).params["it"]
        except BadInput:  # It has `rvs`, and is not SciPy's.
            if drawn is None:
                raise
            return js.choice(*dict.fromkeys(drawn or [None]))

    def point(self, params: Json) -> Json:
        """The point in our space for what `ParameterSampler` has drawn. Any space that has the same values will do."""
        for n, labels in enumerate(self._labels):
            point = {labels[k]: self._name(n, k, v) for k, v in params.items() if k in labels}
            if labels.keys() == params.keys() and not any(value is ... for value in point.values()):
                return point | ({_SPACE: n} if len(self._spaces) > 1 else {})
        raise AssertionError(params)

    def _name(self, n: int, key: str, value: Any) -> Any:
        if key not in self._values[n]:
            return value if isinstance(value, numbers.Real) else ...
        listed = self._values[n][key].values()
        same = (
            name
            for name, each in listed
            if each is value or (isinstance(each, numbers.Number | str) and each == value)
        )
        return next((name for name, each in listed if each is value), next(same, ...))

    def params(self, config: Json) -> Json:
        n = config.get(_SPACE, 0)
        found = {}
        for key, label in sorted(self._labels[n].items()):
            if key in self._values[n]:
                _, found[key] = self._values[n][key][canonical(config[label])]
            else:
                found[key] = config[label]
        return found


def _by_name(values: Any) -> dict[str, tuple[Any, Any]]:
    """The values, each paired with a name that is plain JSON, and keyed by that name as text."""
    found: dict[str, tuple[Any, Any]] = {}
    for value in values:
        name = named(value, "a parameter's value")[0]
        name = name if isinstance(name, str | int | float | None) and name == name else str(name)
        name = f"{name} #{len(found) + 1}" if canonical(name) in found else name
        found[canonical(name)] = name, value
    return found
