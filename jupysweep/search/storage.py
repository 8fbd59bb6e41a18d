"""An Optuna storage that mirrors the fold, and keeps what samplers and pruners write to it for the log."""

import copy
import datetime
import functools
import math
import statistics
import threading
from collections.abc import Container, Sequence
from typing import Any, NoReturn

from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord, without_rungs
from jupysweep.search.encoding import Codec, holding
from jupysweep.search.intermediate import Intermediate
from jupysweep.search.policy import Written
from jupysweep.search.pruners.like_steps import RUNG, STEP_OF, Rivals
from jupysweep.search.warm_start import Result
from jupysweep.spec.values import Json, plain

# Hyperband hashes the study's name to give each trial its bracket.
STUDY_NAME = "jupysweep"

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "stopped": TrialState.PRUNED}
_LONG_AGO = datetime.datetime.fromtimestamp(86400)
_distribution = functools.lru_cache(4096)(json_to_distribution)


def _undiscarded(first: TrialRecord) -> list[TrialRecord]:
    return [each for each in first.repeats if each.discarded is None] or [first]


def as_candidate(first: TrialRecord) -> str:
    states = {each.state for each in _undiscarded(first)}
    return next(
        each for each in ("running", "waiting", "failed", "pruned", "stopped", "complete") if each in states
    )


class FoldStorage(BaseStorage):
    """A trial's id is its place in its group, and a candidate is its first trial.

    Trials are replaced and never changed, so another thread may read them.

    Args:
        is_tpe: To TPE the worst result is a trial pruned before its first step; to other samplers, a complete
            one with an infinite value. A failure is shown as that, or it would teach a sampler nothing.
    """

    def __init__(self, state: State, written: Written, is_tpe: bool) -> None:
        self._state, self._definition, self._epoch = state, state.definition, state.search.epoch
        self._is_tpe, self._intermediate = is_tpe, Intermediate(state.definition)
        self.codecs = {label: Codec(p) for label, p in state.definition.space.params.items() if p.size != 1}
        self._always = self.codecs.keys() - state.definition.space.conditional
        self.trials: list[FrozenTrial] = []
        self._written = written
        self.next_id = 0
        self.judging = threading.local()  # Has the `step` of the trial that this thread's pruner is judging.
        self._rivals = functools.lru_cache(16)(functools.partial(Rivals, state.definition.signs[0]))
        self._warm: list[FrozenTrial] = []
        self._study_attrs: Json = {}
        self._stale = set(range(len(state.trials)))
        self._clock = state.trials.clock
        self._draft: int | None = None

    def sync(self) -> None:
        """Catch up with the fold. While a draft holds the next number, trials from there on wait."""
        trials = self._state.trials
        self._stale.update(map(trials.position, trials.changed_since(self._clock)))
        self._clock = trials.clock
        limit = len(trials) if self._draft is None else self._draft
        for number in sorted(number for number in self._stale if number < limit):
            self._stale.remove(number)
            frozen = self._freeze(trials.at(number), number)
            self.trials[number : number + 1] = [frozen]
        self._study_attrs = self._study_attrs | self._state.search.study_attrs

    def learn(self, results: list[Result]) -> None:
        """Show samplers those of another sweep's results that lie in this space, as if they were its own."""
        for result in (each for each in results if "scores" in each):
            point = self._definition.space.point(lambda k, p, r=result: r["point"].get(k, p.at(0.5)))  # type: ignore[misc]
            known = {k: v for k, v in point.items() if k in self.codecs}
            if all(k in result["point"] and self.codecs[k].param.contains(v) for k, v in known.items()):
                frozen = create_trial(
                    params={k: self.codecs[k].encode(v) for k, v in known.items()},
                    distributions={k: self.codecs[k].distribution for k in known},
                    values=[
                        sign * each
                        for sign, each in zip(self._definition.signs, result["scores"], strict=True)
                    ],
                )
                frozen.number = frozen._trial_id = -1 - len(self._warm)
                self._warm.append(frozen)

    def open_draft(self) -> int:
        """Add a trial that is not claimed yet, for the sampler to fill in."""
        self._draft = len(self.trials)
        self.trials.append(self._freeze(TrialRecord(self._state.trials.next_number, {}), self._draft))
        return self._draft

    def close_draft(self) -> None:
        if self._draft is not None:
            del self.trials[self._draft :]
            self._draft = None

    def _freeze(self, trial: TrialRecord, number: int) -> FrozenTrial:
        if trial.is_left_out or trial.first is not trial:  # No sampler or pruner looks at a trial that waits.
            blank = create_trial(state=TrialState.WAITING)
            blank.number = blank._trial_id = number
            return blank
        params, distributions = self._params(trial)
        attrs = self._system_attrs(trial, number)
        state, values, steps = self._result(trial, fits=self._is_tpe or self._always <= params.keys())
        return FrozenTrial(
            number=number,
            trial_id=number,
            state=state,
            value=None,
            values=values,
            datetime_start=_LONG_AGO,
            datetime_complete=_LONG_AGO if state.is_finished() else None,
            params=params,
            distributions=distributions,
            user_attrs=trial.notes("user"),
            system_attrs=attrs,
            intermediate_values=steps,
        )

    def _params(self, trial: TrialRecord) -> tuple[Json, dict[str, BaseDistribution]]:
        """The trial's parameters that lie in their distributions, in Optuna's form; and those distributions."""
        params, distributions = {}, {}
        for label, value in self._definition.space.flatten(trial.given).items():
            if (codec := self.codecs.get(label)) and codec.param.contains(value):
                params[label], distributions[label] = codec.encode(value), codec.distribution
        for name, each in trial.notes("suggested").items():
            distribution = _distribution(each["distribution"])
            if holding(distribution, each["value"]) is distribution:
                params[name], distributions[name] = each["value"], distribution
        return params, distributions

    def _system_attrs(self, trial: TrialRecord, number: int) -> Json:
        attrs, claim = trial.notes("system"), trial.first_claim
        if claim and claim["epoch"] != self._epoch:
            # Rungs and constraints outlast a change of space; a sampler's own state does not fit the new one.
            attrs = {key: value for key, value in attrs.items() if "rung" in key or "constraint" in key}
        is_of_old_goal = claim and claim["epoch"] < self._state.search.goal_epoch
        if trial.starts_afresh or is_of_old_goal or trial.discarded is not None:
            attrs = without_rungs(attrs)
        if number < len(self.trials):
            attrs = self.trials[number].system_attrs | attrs
        return attrs

    def _result(
        self, trial: TrialRecord, fits: bool
    ) -> tuple[TrialState, list[float] | None, dict[int, float]]:
        """The state, the values and the intermediate values that a sampler is shown of a candidate.

        Args:
            fits: Whether the sampler can be shown it as complete. Those other than TPE model only the parameters that
                every complete trial has, and draw the rest at random.
        """
        definition, seen = self._definition, as_candidate(trial)
        state, values = _STATES.get(seen, TrialState.RUNNING), None
        steps = (
            self._intermediate.of(trial) if len(definition.metrics) == 1 and trial.discarded is None else {}
        )
        kept = _undiscarded(trial)
        has_result = seen == "complete" and all(map(self._state.has_result, kept))
        if has_result and fits:
            values = [statistics.fmean(each.metrics[name] for each in kept) for name in definition.metrics]
        elif has_result:
            state = TrialState.PRUNED
        elif seen == "failed" and not self._is_tpe and fits and self._got_as_far_as_the_best(trial):
            state, steps, values = TrialState.COMPLETE, {}, [sign * math.inf for sign in definition.signs]
        elif seen in ("complete", "failed"):
            state, steps = TrialState.PRUNED, {}
        return state, values, steps

    def _got_as_far_as_the_best(self, trial: TrialRecord) -> bool:
        """Whether a failed trial has all the suggested parameters and the constraints that a result has."""
        best = self._state.results.best
        if best is None:
            return "trial" not in self._definition.objective.special(self._definition.space)
        return best.params.keys() <= trial.params.keys() | self._definition.space.optional_names and (
            best.constraints.keys() <= trial.constraints.keys()
        )

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        """`study.ask()` is how Optuna starts on a trial. Here the trial is one that the storage already has."""
        return self.next_id

    def get_trial(self, trial_id: int) -> FrozenTrial:
        return self.trials[trial_id]

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if states == (TrialState.WAITING,):
            return []
        trials = list(self.trials) if states is None else [t for t in self.trials if t.state in states]
        if step := getattr(self.judging, "step", None):
            trials = self._rivals(step).of(trials)
        trials = self._warm + trials if states and TrialState.COMPLETE in states else trials
        return copy.deepcopy(trials) if deepcopy else trials

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: BaseDistribution
    ) -> None:
        trial = copy.copy(self.trials[trial_id])
        trial.params = trial.params | {param_name: distribution.to_external_repr(param_value_internal)}
        trial.distributions = trial.distributions | {param_name: distribution}
        self.trials[trial_id] = trial

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        trial = copy.copy(self.trials[trial_id])
        trial.system_attrs = trial.system_attrs | {key: value}
        self.trials[trial_id] = trial
        if trial_id != self._draft:  # A draft's attributes go into its claim.
            self._written.append((self._state.trials.at(trial_id).number, key, plain(value, key)))
        if key.startswith(RUNG):
            self.set_trial_system_attr(trial_id, STEP_OF + key, trial.last_step)

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._study_attrs = self._study_attrs | {key: value}
        self._written.append((self._state.key, key, plain(value, key)))

    def get_study_system_attrs(self, study_id: int) -> Json:
        return self._study_attrs

    def get_study_user_attrs(self, study_id: int) -> Json:
        return {}

    def get_study_id_from_name(self, study_name: str) -> int:
        return 0

    def get_study_name_from_id(self, study_id: int) -> str:
        return STUDY_NAME

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return [StudyDirection.MINIMIZE if s > 0 else StudyDirection.MAXIMIZE for s in self._definition.signs]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "a sweep's sampler and pruner may change only parameters and system attributes"
        )

    create_new_study = delete_study = get_all_studies = set_study_user_attr = _refuse
    set_trial_intermediate_value = set_trial_user_attr = _refuse

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        self._refuse()
