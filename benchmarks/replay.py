"""The product's own policies, on a state with no folder, as the simulator in shared/curves wants a policy."""

import json

import numpy

from jupysweep.project.arguments import read_definition
from jupysweep.record.state.sweep import State
from jupysweep.search import warm_start
from jupysweep.search.registry import policy_for
from jupysweep.search.samplers.cube import Cube
from jupysweep.spec.space import Space

ABOUT = {"driver": "d", "time": 0}


class Replay:
    """A search with no driver. It takes `Sweep`'s settings. `defaults` is a place in the unit cube."""

    def __init__(self, space, defaults=None, earlier=None, **settings):
        settings["warm"] = earlier and (lambda _, files: warm_start.stored(earlier, files))
        given, files = read_definition(lambda **_: 0, space=space, snapshot=False, **settings)
        self._cube = Cube(Space.of(space))
        given["objective"]["defaults"] = self._point(defaults) if defaults else {}
        self._start, self.state = {}, State()
        state = self.state
        state.apply({"op": "define", "given": given, "set": given})
        state.apply({"op": "join", "starts": True, **ABOUT})
        self.policy = policy_for(state, "", lambda name: json.loads(files[name]))

    def results(self):
        return warm_start.results_of(self.state, 0)

    def propose(self):
        self._start = self.policy.propose(1)()[0]
        return self._start["params"]

    def begin(self, params):
        number = len(self.state.trials)
        self._claim(number, self._start | {"params": params})
        self.policy.settle(number, True)
        return self.state.trials[number]

    def end(self, trial, how, value):
        entry = {"op": "end", **self._about(trial), "state": how, "cause": how, "metrics": {"value": value}}
        if trial.length > 4:
            entry["trend"] = trial.tally.trend
        self.state.apply(entry | {"reports": len(trial.attempts[-1].reports), **ABOUT})
        if self.policy.learns_from(trial):
            self.policy.tell(trial)()

    def _about(self, trial):
        return {"trial": trial.number, "attempt": len(trial.attempts) - 1}

    def _claim(self, number, start):
        code = self.state.definition.objective.version
        claim = {"op": "claim", "trial": number, "attempt": 0, "code": code, "epoch": self.state.search.epoch}
        self.state.apply(claim | {"hosts": ["h"], "devices": [[]], "gpus": 0, "cpus": 1, **ABOUT, **start})

    def _log(self, trial, **fact):
        self.state.apply_fact("d", self._about(trial) | fact)

    # The simulator's side

    def next(self):
        return self._cube.place(self.propose())

    def started(self, number, place):
        self.begin(self._point(place))

    def _point(self, place):
        return self._cube.point(numpy.clip(place, 0, 1))

    def report(self, number, step, value, done, spent):
        trial, row = self.state.trials[number], {"step": step, "value": value}
        self._log(trial, op="report", row=row)
        is_pruned = self.policy.judges and self.policy.should_prune(trial) and not done
        for fact in self.policy.facts():
            self.state.apply_fact("d", fact)
        if is_pruned:
            self._log(trial, op="verdict", verdict="pruned")
        if is_pruned or done:
            self.end(trial, "pruned" if is_pruned else "complete", value)
        return not is_pruned
