"""Ray Tune's and Syne Tune's own searchers and schedulers on recorded curves, in the peers' environment.

Usage: python peer_search.py PEER TASK_FILE AXES GOAL SEEDS. It prints the compute that each seed needs for the goal.
AXES is JSON: for each axis, null for a range or the places of an unordered choice. `simulate` must be importable.
"""

import datetime
import json
import logging
import sys
import types
import warnings

import numpy
import simulate

WORKERS = 4
BUDGET = 45  # A run that has not reached the goal by then counts as if it had, which favours the peer.
REFIT = 8  # Syne Tune's default is to refit for every trial, with which a run takes minutes.


class Ray:
    """ASHA and the Optuna searcher, with their defaults."""

    def __init__(self, axes, steps, seed):
        import optuna
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        ranges, choices = optuna.distributions.FloatDistribution, optuna.distributions.CategoricalDistribution
        self._space = {f"x{n}": choices(each) if each else ranges(0, 1) for n, each in enumerate(axes)}
        self._searcher = OptunaSearch(self._space, metric="y", mode="min", seed=seed)
        self._scheduler = ASHAScheduler(metric="y", mode="min", max_t=steps)
        self._count = 0

    def next(self):
        self._count += 1
        return numpy.array(list(self._searcher.suggest(str(self._count - 1)).values()))

    def started(self, number, values):
        """The searcher learns the point that the trial really got, as jupysweep's does."""
        study, trial = self._searcher._ot_study, self._searcher._ot_trials[str(number)]
        for (name, kind), value in zip(self._space.items(), values, strict=True):
            study._storage.set_trial_param(trial._trial_id, name, kind.to_internal_repr(value), kind)
        self._scheduler.on_trial_add(None, types.SimpleNamespace(trial_id=str(number)))

    def report(self, number, step, value, done):
        trial, result = types.SimpleNamespace(trial_id=str(number)), {"y": value, "training_iteration": step}
        goes_on = self._scheduler.on_trial_result(None, trial, result) == "CONTINUE" and not done
        if not goes_on:
            self._searcher.on_trial_complete(trial.trial_id, result)
        return goes_on


class Syne:
    """ASHA with conformal quantile regression."""

    def __init__(self, axes, steps, seed):
        from syne_tune.config_space import choice, uniform
        from syne_tune.optimizer.baselines import ASHACQR

        self._space = {f"x{n}": choice(each) if each else uniform(0, 1) for n, each in enumerate(axes)}
        self._scheduler = ASHACQR(self._space, "y", "step", steps, random_seed=seed)
        self._scheduler.searcher.update_frequency = REFIT
        self._trials = {}

    def next(self):
        config = self._scheduler.suggest().config
        return numpy.array([config[name] for name in self._space])

    def started(self, number, values):
        from syne_tune.backend.trial_status import Trial

        self._trials[number] = Trial(
            number, dict(zip(self._space, values, strict=True)), datetime.datetime.now()
        )
        self._scheduler.on_trial_add(self._trials[number])

    def report(self, number, step, value, done):
        return self._scheduler.on_trial_result(self._trials[number], {"y": value, "step": step}) == "CONTINUE"


class Reached(Exception):
    pass


def needs(kind, task, axes, goal, seed):
    numpy.random.seed(seed)
    peer, spent = kind(axes, max(map(len, task.curves)), seed), Clock(BUDGET)

    def started(number, place):
        nearest = (
            min(own, key=lambda v: abs(v - x)) if own else x
            for own, x in zip(axes, place.clip(0, 1), strict=True)
        )
        peer.started(number, list(map(float, nearest)))

    def report(number, step, value, done, _):
        if task.regret(value) <= goal:
            raise Reached
        return peer.report(number, step, value, done)

    try:
        simulate.run(
            task, types.SimpleNamespace(next=peer.next, started=started, report=report), WORKERS, spent
        )
    except Reached:
        return spent.now
    return BUDGET


class Clock(float):
    """A budget that notes the compute with which the simulator compares it."""

    def __lt__(self, spent):
        self.now = spent
        return float(self) < spent


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    name, path, axes, goal, seeds = sys.argv[1:]
    given = {"Ray": Ray, "Syne": Syne}[name], simulate.Task(path), json.loads(axes), float(goal)
    print(json.dumps([needs(*given, seed) for seed in range(int(seeds))]))
