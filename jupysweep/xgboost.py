"""An XGBoost callback that reports, checkpoints and resumes.

While a resumed fit skips its rounds, it replaces that booster's `update` and `eval_set`. Both are public.
Tested with XGBoost 2.1 and 3.2.
"""

import json
from typing import Any

from jupysweep.errors import importing, require_version
from jupysweep.trial.process.boosting import Rounds
from jupysweep.trial.process.fits import Reporting

with importing(__name__, "xgboost"):
    import xgboost

require_version(__name__, xgboost.__version__, "2.1")

_SAMPLING = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


class Report(Reporting, xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """After each round, report its scores, under names such as "validation_0-logloss". Outside a sweep, nothing."""

    _rounds: Rounds | None = None
    # Early stopping may keep `after_iteration` from being called, so the scores are read later.
    _log: Any = None

    def before_training(self, model: Any) -> Any:
        fit = self.begin()
        self._rounds = Rounds(fit, xgboost.Booster, saves=isinstance(model, xgboost.Booster)) if fit else None
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if self._rounds and epoch:
            self._report(self._rounds, model, evals_log, is_last=False)
        elif self._rounds and self._rounds.done and self._rounds.skips(_is_random(model)):
            _skip(model, self._rounds)
        self._index, self._log = epoch, evals_log
        return False

    def after_training(self, model: Any) -> Any:
        if self._rounds and self._log is not None:
            _stop_skipping(model)
            self._report(self._rounds, model, self._log, is_last=True)
        self._rounds = self._log = None
        return model

    def _report(self, rounds: Rounds, model: Any, log: Any, is_last: bool) -> None:
        last = {f"{data}-{name}": values[-1] for data, own in log.items() for name, values in own.items()}
        row = {name: value[0] if isinstance(value, tuple) else value for name, value in last.items()}
        rounds.hold(self._index, row, row)
        rounds.release(model, is_last)


def _is_random(model: Any) -> bool:
    booster = json.loads(model.save_config())["learner"]["gradient_booster"]
    return booster["name"] != "gbtree" or any(
        float(booster["tree_train_param"][name]) < 1 for name in _SAMPLING
    )


def _skip(model: Any, rounds: Rounds) -> None:
    def eval_set(evals: Any, iteration: int, *args: Any) -> str:
        if iteration + 1 == rounds.done:
            _stop_skipping(model)
        return "\t".join(
            [f"[{iteration}]", *(f"{name}:{value!r}" for name, value in rounds.scores[iteration].items())]
        )

    settings = json.loads(model.save_config())
    model.load_model(rounds.restored.save_raw())  # Which resets them.
    learnt = json.loads(model.save_config())["learner"]["learner_model_param"]
    model.load_config(
        json.dumps(settings | {"learner": settings["learner"] | {"learner_model_param": learnt}})
    )
    model.update, model.eval_set = lambda *args, **kwargs: None, eval_set


def _stop_skipping(model: Any) -> None:
    for name in ("update", "eval_set"):
        vars(model).pop(name, None)
