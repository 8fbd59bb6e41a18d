"""A real `optuna.Trial` whose sampler and pruner are the driver's."""

import ast
import base64
import pickle
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, distribution_to_json
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from jupysweep.errors import SweepError, brief
from jupysweep.spec.definition import LITERALS, USER_PREFIX
from jupysweep.spec.values import Json, plain
from jupysweep.trial.startup.channel import Channel


class _DriversSampler(optuna.samplers.BaseSampler):
    def __init__(self, line: Channel) -> None:
        self._line = line

    def infer_relative_search_space(self, study: Any, trial: Any) -> Json:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> Json:
        return {}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        choices = getattr(param_distribution, "choices", None)
        if choices is not None:
            # Optuna lets a choice be any object. The driver sees a name for it.
            names = [_name(each) for each in choices]
            if len(set(names)) < len(names) and names != list(choices):
                names = [f"{name}#{index}" for index, name in enumerate(names)]
            if literals := [name for name, each in zip(names, choices, strict=True) if _spells(name, each)]:
                self._line.tell(
                    {"op": "note", "kind": "run", "key": LITERALS + param_name, "value": literals}
                )
            param_distribution = optuna.distributions.CategoricalDistribution(names)
        reply = self._line.ask(
            {"op": "suggest", "name": param_name, "distribution": distribution_to_json(param_distribution)}
        )
        if "error" in reply:
            raise SweepError(f"the sampler could not suggest {param_name!r}: {reply['error']}")
        context = self._line.context
        context["asks"] = [name for name in context["asks"] if name != param_name]
        value = context["params"][param_name] = reply["value"]
        return choices[names.index(value)] if choices is not None and value in names else value


def _name(choice: Any) -> Any:
    if choice is None or type(choice) in (bool, int, float, str):
        return choice
    if hasattr(choice, "item"):
        return choice.item()
    text = repr(choice)
    return getattr(choice, "__name__", None) or (type(choice).__name__ if " at 0x" in text else text)


def _spells(name: Any, choice: Any) -> bool:
    """Whether the name is a tuple, a list or a dict, written out."""
    try:
        return type(choice) in (tuple, list, dict) and bool(ast.literal_eval(name) == choice)
    except (ValueError, SyntaxError):
        return False


class _Storage(optuna.storages.InMemoryStorage):
    """Holds this one trial, and passes on what is written. Artifacts and integrations write here directly."""

    def __init__(self, line: Channel) -> None:
        super().__init__()
        self._line = line

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_user_attr(trial_id, key, value)
        self._line.tell({"op": "note", "kind": "user", "key": str(key), "value": _as_json(value)})

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_system_attr(trial_id, key, value)
        self._line.tell({"op": "note", "kind": "system", "key": str(key), "value": _as_json(value)})

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._line.tell({"op": "study_attr", "key": USER_PREFIX + str(key), "value": _as_json(value)})

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._line.tell({"op": "study_attr", "key": str(key), "value": _as_json(value)})

    def get_study_user_attrs(self, study_id: int) -> Json:
        return self._whole().user_attrs

    def get_all_trials(self, study_id: int, deepcopy: bool = True, states: Any = None) -> list[FrozenTrial]:
        return self._whole().get_trials(deepcopy=False, states=states)

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        whole = self._whole()
        return whole._storage.get_best_trial(whole._study_id)

    def _whole(self) -> optuna.Study:
        """A copy of the sweep as it is now."""
        return pickle.loads(base64.b64decode(self._line.ask({"op": "study"})["value"]))  # type: ignore[no-any-return]


def _as_json(value: Any) -> Any:
    try:
        return plain(value, "")
    except SweepError:  # Optuna's in-memory storage takes any object, so existing objectives pass them.
        return brief(value)


class _Study(optuna.Study):
    def __init__(self, line: Channel) -> None:
        storage = _Storage(line)
        directions = [
            StudyDirection.MINIMIZE if s > 0 else StudyDirection.MAXIMIZE for s in line.context["signs"]
        ]
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage.create_new_study(directions, "jupysweep")
        optuna.logging.set_verbosity(verbosity)
        super().__init__("jupysweep", storage, _DriversSampler(line))
        self._line = line

    def stop(self) -> None:
        self._line.tell({"op": "halt"})

    def add_trial(self, trial: FrozenTrial) -> None:
        if trial.state != TrialState.WAITING:
            raise SweepError(
                "a sweep holds only trials that it ran. Use study.enqueue_trial() to have it run one."
            )
        params = {name: _name(value) for name, value in trial.system_attrs["fixed_params"].items()}
        if error := self._line.ask({"op": "enqueue", "params": params}).get("error"):
            raise SweepError(error)


class SweepTrial(optuna.Trial):
    def __init__(self, line: Channel) -> None:
        self._line = line
        study = _Study(line)
        super().__init__(study, study._storage.create_new_trial(study._study_id))

    @property
    def number(self) -> int:
        return int(self._line.context["trial"])

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if distribution.single() and name not in self.params:  # Optuna would not ask, nor we record it.
            self.study.sampler.sample_independent(self.study, self._cached_frozen_trial, name, distribution)
        return super()._suggest(name, distribution)

    def report(self, value: float, step: int) -> None:
        repeated = step in self._cached_frozen_trial.intermediate_values
        super().report(value, step)
        if not repeated:
            row = {self._line.context["returned"][0]: float(value)}
            self._line.report(
                {"op": "metrics", "row": row, "step": int(step), "advisory": True}, judged=False
            )

    def should_prune(self) -> bool:
        if len(self.study.directions) > 1:
            return super().should_prune()  # Optuna's own refusal.
        return bool(self._line.report({"op": "judge"}).get("prune"))
