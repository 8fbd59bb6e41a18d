"""A LightGBM callback that reports, checkpoints and resumes.

LightGBM calls a callback only once its booster is made, and not at the end, so the rest is done in its own functions.
It patches only public names: `train`; a `Booster`'s `__init__`, `update`, `eval_train` and `eval_valid`; and
`EarlyStopException.__init__`. To resume, it calls the private `Dataset._set_predictor`: the public `init_model` would
start the loop at a later round, and early stopping would not see the earlier ones.
Tested with LightGBM 4.0, 4.6 and 4.7.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from jupysweep.errors import importing, require_version
from jupysweep.trial.process.boosting import Rounds
from jupysweep.trial.process.fits import Reporting
from jupysweep.trial.startup.patching import after, around

with importing(__name__, "lightgbm"):
    import lightgbm

require_version(__name__, lightgbm.__version__, "4.0")

_FRACTIONS = (
    "bagging_fraction",
    "pos_bagging_fraction",
    "neg_bagging_fraction",
    "feature_fraction",
    "feature_fraction_bynode",
)
_SWITCHES = ("extra_trees", "use_quantized_grad")


class Report(Reporting):
    """After each round, report its scores, under names such as "valid_0-l2". Outside a sweep it does nothing."""

    order, before_iteration = 25, False  # Before early stopping.

    def __call__(self, env: Any) -> None:
        global _training
        index = env.iteration - env.begin_iteration
        if not index and not isinstance(env.model, lightgbm.Booster):  # Cross-validation.
            fit = self.begin()
            _training = _Training(Rounds(fit, lightgbm.Booster, saves=False)) if fit else None
        if _training:
            scores = env.evaluation_result_list
            _training.rounds.hold(index, scores, {f"{each[0]}-{each[1]}": each[2] for each in scores})
            _training.booster = env.model
            if env.iteration + 1 == env.end_iteration:
                _end()


class _Training:
    """A fit that is being reported.

    Attributes:
        skipping: The round that is being skipped. Rounds are trained once it reaches `rounds.done`.
        waiting: The datasets that must get the checkpoint's scores before the booster is made.
    """

    def __init__(self, rounds: Rounds) -> None:
        self.rounds = rounds
        self.booster: Any = None
        self.skipping = rounds.done
        self.waiting: list[Any] = []

    def skip_done_rounds(self, datasets: list[Any]) -> None:
        self.skipping = -1
        self.waiting = datasets
        for each in datasets:
            # LightGBM needs the data to take the checkpoint's scores out again, for a later fit.
            each.free_raw_data = False


_training: _Training | None = None


def _param(params: Any, name: str, default: Any) -> Any:
    return next((params[each] for each in lightgbm.basic._ConfigAliases.get(name) if each in params), default)


def _train(original: Any, *args: Any, **kwargs: Any) -> Any:
    global _training
    _training = _begin(dict(zip(inspect.signature(original).parameters, args, strict=False), **kwargs))
    return original(*args, **kwargs)


def _begin(given: dict[str, Any]) -> _Training | None:
    """The fit that `train` starts with these arguments, or None if it is not reported."""
    report = next((each for each in given.get("callbacks") or () if isinstance(each, Report)), None)
    if report is None:
        return None
    valid = given.get("valid_sets") or []
    datasets = [given.get("train_set"), *(valid if isinstance(valid, list | tuple) else [valid])]
    if "params" not in given or not all(isinstance(each, lightgbm.Dataset) for each in datasets):
        return None  # LightGBM says what is wrong.
    fit = report.begin()
    if fit is None:
        return None
    training = _Training(Rounds(fit, lightgbm.Booster, saves=True))
    if _can_resume(given["params"], datasets) and training.rounds.skips(_is_random(given["params"])):
        training.skip_done_rounds(datasets)
    return training


def _is_random(params: Any) -> bool:
    """Whether training with these parameters draws random numbers."""
    if any(float(_param(params, name, None) or 1) < 1 for name in _FRACTIONS):
        return True
    return any(_param(params, name, False) for name in _SWITCHES) or "goss" in map(str, params.values())


def _can_resume(params: Any, datasets: list[Any]) -> bool:
    """Whether new trees can be added to a checkpoint's. The datasets must be unbuilt, with no scores of their own."""
    if _param(params, "boosting", "gbdt") not in ("gbdt", "gbrt", "goss"):
        return False
    return all(each._handle is None and each.init_score is None for each in datasets)


def _make_booster(original: Any, *args: Any, **kwargs: Any) -> None:
    """Start a resumed fit's booster from the checkpoint's trees."""
    if _training and _training.waiting:
        datasets, _training.waiting = _training.waiting, []
        predictor = _predictor_of(_training.rounds.restored)
        for each in datasets:
            each._set_predictor(predictor)
    original(*args, **kwargs)


def _predictor_of(booster: Any) -> Any:
    if hasattr(booster, "_to_predictor"):  # LightGBM 4.0.
        return booster._to_predictor(pred_parameter={})
    return lightgbm.basic._InnerPredictor.from_booster(booster, {})


def _update(original: Any, booster: Any, *args: Any, **kwargs: Any) -> Any:
    if _training:
        _training.skipping += 1
        if _training.skipping < _training.rounds.done:
            return False
        _training.rounds.release(_training.booster, is_last=False)
    return original(booster, *args, **kwargs)


def _scores(is_valid: bool) -> Any:
    def instead(original: Any, *args: Any, **kwargs: Any) -> Any:
        if _training and _training.skipping < _training.rounds.done:
            return _training.rounds.scores[_training.skipping] if is_valid else []
        return original(*args, **kwargs)

    return instead


def _end(*args: Any, **kwargs: Any) -> None:
    global _training
    training, _training = _training, None
    if training:
        training.rounds.release(training.booster, is_last=True)


def _around_in_place(function: Any, instead: Callable[..., Any]) -> None:
    """Like `around`, but change the function itself: a script may already hold it, by `from lightgbm import train`."""

    def forward(*args: Any, _instead: Any, **kwargs: Any) -> Any:
        return _instead(*args, **kwargs)

    original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__code__, function.__defaults__ = forward.__code__, None
    function.__kwdefaults__ = {"_instead": functools.partial(instead, original)}
    function.__wrapped__ = original  # For `inspect.signature`.


_around_in_place(inspect.unwrap(lightgbm.engine.train), _train)
around(lightgbm.Booster, "__init__", _make_booster)
around(lightgbm.Booster, "update", _update)
around(lightgbm.Booster, "eval_train", _scores(is_valid=False))
around(lightgbm.Booster, "eval_valid", _scores(is_valid=True))
after(lightgbm.callback.EarlyStopException, "__init__", _end)
