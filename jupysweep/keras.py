"""A Keras 3 callback that reports, checkpoints and resumes.

It patches the public `CallbackList.on_train_begin` and `on_epoch_end`, to act after all other callbacks. It patches one
private name:

- `keras.src.trainers.epoch_iterator.EpochIterator.__init__`, to find the data adapter, which no callback is given.

It sets two private attributes: the adapter's `_epoch`, by which that may shuffle; and the model's `_initial_epoch`, as
Keras's own `BackupAndRestore` does. Tested with Keras 3.16; the oldest that it accepts is 3.7.
"""

import pickle
import sys
import weakref
from typing import Any

from jupysweep.errors import importing, require_version
from jupysweep.spec.values import Json
from jupysweep.trial.process.fits import Fit, Reporting
from jupysweep.trial.process.generators import random_states, set_random_states
from jupysweep.trial.startup.logged import scalars
from jupysweep.trial.startup.patching import after

with importing(__name__, "keras"):
    import keras

require_version(__name__, keras.__version__, "3.7")

_WEIGHTS, _STATE = "model.weights.h5", "state.pickle"
# What History, EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember.
_MEMORY = (
    "history",
    "epoch",
    "wait",
    "best",
    "best_epoch",
    "best_weights",
    "stopped_epoch",
    "cooldown_counter",
)
# What was last made to feed a model. It may shuffle by its own count of epochs.
_last_adapter: list[Any] = []


class Report(Reporting, keras.callbacks.Callback):  # type: ignore[misc]
    """After each epoch, report its logs. Outside a sweep it does nothing. It acts after all other callbacks."""

    _fit: Fit | None = None

    def on_train_end(self, logs: Any = None) -> None:
        if self._fit:
            self.model._initial_epoch = self._fit = self._adapter = None

    def _begin(self, callbacks: list[Any]) -> None:
        self._fit = fit = self.begin(self.model)
        if fit is None:
            return
        model = self.model
        self._rate, self._adapter = _rate(model), _last_adapter[0]()
        if not (fit.saved and (fit.saved / _STATE).is_file()):
            return
        state = pickle.loads((fit.saved / _STATE).read_bytes())
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        model.load_weights(fit.saved / _WEIGHTS)
        for variable, value in zip(_generators(model), state["generators"], strict=False):
            variable.assign(value)
        if self._rate and state["rate"] not in (None, 0, self._rate):  # PBT has changed it.
            model.optimizer.learning_rate = model.optimizer.learning_rate * (self._rate / state["rate"])
        for name, callback in _named(callbacks).items():
            callback.__dict__.update(state["callbacks"].get(name, {}))
        vars(self._adapter).update(state["adapter"])
        set_random_states(state["random"])
        model._initial_epoch = self.params["epochs"] if state["stopped"] else state["epochs"]

    def _end_epoch(self, callbacks: list[Any], epoch: int, logs: Json) -> None:
        if self._fit is None:
            return
        if not self._fit.saves:
            self._fit.report(logs, epoch + 1)
            return
        memory = {
            name: {key: value for key, value in vars(callback).items() if key in _MEMORY}
            for name, callback in _named(callbacks).items()
        }
        state = {
            "epochs": epoch + 1,
            "stopped": self.model.stop_training,
            "rate": self._rate,
            "callbacks": memory,
            "random": random_states(),
            "generators": [each.numpy() for each in _generators(self.model)],
            "adapter": {key: value for key, value in vars(self._adapter).items() if key == "_epoch"},
        }
        with self._fit.scratch() as scratch:
            (folder := scratch / f"keras{self._fit.suffix}").mkdir(exist_ok=True)
            self.model.save_weights(folder / _WEIGHTS)
            (folder / _STATE).write_bytes(pickle.dumps(state))
            self._fit.report(logs, epoch + 1, folder)


def _rate(model: Any) -> float | None:
    """The learning rate, or None for a schedule."""
    rate = getattr(model.optimizer, "_learning_rate", None)
    return float(rate.numpy()) if isinstance(rate, keras.Variable) else None


def _generators(model: Any) -> list[Any]:
    """The random states of dropout and its like, which no file of weights has."""
    weights = set(map(id, model.weights))
    return [each for each in model.variables if id(each) not in weights]


def _named(callbacks: list[Any]) -> Json:
    kinds = (keras.callbacks.History, keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
    own = (each for each in callbacks if isinstance(each, (*kinds, keras.callbacks.ModelCheckpoint)))
    return {f"{n} {type(each).__name__}": each for n, each in enumerate(own)}


def _begun(listed: Any, logs: Any = None) -> None:
    for each in listed.callbacks:
        if isinstance(each, Report):
            each._begin(listed.callbacks)


def _epoch_ended(listed: Any, epoch: int, logs: Any = None) -> None:
    for each in listed.callbacks:
        if isinstance(each, Report):
            each._end_epoch(listed.callbacks, epoch, scalars(logs or {}))


def _fed(iterator: Any, *args: Any, **kwargs: Any) -> None:
    _last_adapter[:] = [weakref.ref(iterator.data_adapter)]


after(sys.modules["keras.src.trainers.epoch_iterator"].EpochIterator, "__init__", _fed)
after(keras.callbacks.CallbackList, "on_train_begin", _begun)
after(keras.callbacks.CallbackList, "on_epoch_end", _epoch_ended)
