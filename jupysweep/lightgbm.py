"""A LightGBM callback that reports, checkpoints and resumes.

LightGBM calls a callback only once its booster is made, and not at the end, so the rest is done in its own methods.
"""

from __future__ import annotations

import sys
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
    def __init__(self, rounds: Rounds, skips: bool = False) -> None:
        self.rounds, self.booster = rounds, None
        self.skipping = -1 if skips else rounds.done  # The round that is being skipped.


_training: _Training | None = None


def _param(params: Any, name: str, default: Any) -> Any:
    return next((params[each] for each in lightgbm.basic._ConfigAliases.get(name) if each in params), default)


def _set_predictor(original: Any, dataset: Any, predictor: Any) -> Any:
    """`train` calls this before it makes its booster, with that of `init_model`."""
    global _training
    caller = sys._getframe(2)
    if caller.f_code is not lightgbm.train.__code__:
        return original(dataset, predictor)
    given = caller.f_locals
    report = next((each for each in given["callbacks"] or () if isinstance(each, Report)), None)
    if not (fit := report and report.begin()):
        _training = None
        return original(dataset, predictor)
    rounds, params, valid = (
        Rounds(fit, lightgbm.Booster, saves=True),
        given["params"],
        given["valid_sets"] or [],
    )
    datasets = [dataset, *(valid if isinstance(valid, list | tuple) else [valid])]
    is_random = any(float(_param(params, name, None) or 1) < 1 for name in _FRACTIONS)
    is_random |= any(_param(params, name, False) for name in _SWITCHES) or "goss" in map(str, params.values())
    can_go_on = _param(params, "boosting", "gbdt") in ("gbdt", "gbrt", "goss") and all(
        each._handle is None and each.init_score is None for each in datasets
    )
    skips = can_go_on and rounds.skips(is_random)
    _training = _Training(rounds, skips)
    for each in datasets if skips else ():
        # LightGBM needs that to take the checkpoint's scores out again, for a later fit.
        each.free_raw_data = False
    return original(
        dataset, lightgbm.basic._InnerPredictor.from_booster(rounds.restored, {}) if skips else predictor
    )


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


around(lightgbm.Dataset, "_set_predictor", _set_predictor)
around(lightgbm.Booster, "update", _update)
around(lightgbm.Booster, "eval_train", _scores(is_valid=False))
around(lightgbm.Booster, "eval_valid", _scores(is_valid=True))
after(lightgbm.callback.EarlyStopException, "__init__", _end)
