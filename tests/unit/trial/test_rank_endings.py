"""How the results and exits of an attempt's ranks become its outcome. The ranks have no processes."""

import signal
from types import SimpleNamespace

import pytest

from jupysweep.trial.node.ending import EXIT_GRACE_S, SETTLE_S, TERM_GRACE_S, UNWIND_GRACE_S, Ending
from jupysweep.trial.node.log import Log
from jupysweep.trial.node.rank import Rank

COMPLETE = {"state": "complete", "result": {"loss": 0.5}}


class Timers:
    """An event loop whose timers fire only when a test says so."""

    def __init__(self):
        self.delays, self._actions = {}, {}

    def after(self, name, delay_s, action=lambda: None):
        self.delays[name], self._actions[name] = delay_s, action

    def cancel(self, name):
        self.delays.pop(name, None)

    def is_set(self, name):
        return name in self.delays

    def fire(self, name):
        del self.delays[name]
        self._actions[name]()


class Attempt:
    def __init__(self, folder, ranks):
        self.signals = []
        launcher = SimpleNamespace(ready=True, trial_pid=0, signal=self.signals.append)
        self.ranks = [Rank(n, Log(lambda *_: None), {}, launcher, f"{folder}/{n}") for n in range(ranks)]
        self.timers = Timers()
        order = {"timeout_s": 30, "gang": {"memory": None, "ranks": ranks, "nodes": 1}}
        self.ending = Ending(order, self.ranks, self.timers, None, 2**62, lambda: None)
        self.ending.arm_timeout()

    def give(self, rank, outcome, **flags):
        self.ending.result(self.ranks[rank], {"op": "result", "outcome": outcome, **flags})

    def outcome(self):
        return self.ending.outcome(lambda result: {"state": "complete", "result": result})


def test_the_time_limit_holds_until_every_rank_has_a_result(tmp_path):
    attempt = Attempt(tmp_path, 2)
    attempt.give(0, COMPLETE)
    assert attempt.timers.delays == {"timeout": 30}
    attempt.give(1, {"state": "complete", "result": {"loss": 9}})
    assert attempt.timers.delays == {"term": EXIT_GRACE_S}
    assert attempt.outcome() == COMPLETE


def test_a_lone_rank_that_is_pruned_may_unwind(tmp_path):
    attempt = Attempt(tmp_path, 1)
    attempt.give(0, {"state": "pruned"})
    assert attempt.timers.delays == {"term": UNWIND_GRACE_S}
    assert attempt.outcome() == {"state": "pruned"}


def test_a_gang_fails_with_the_cause_and_not_its_echo(tmp_path):
    attempt = Attempt(tmp_path, 2)
    attempt.give(0, {"state": "failed", "error": "Connection reset by peer"})
    attempt.give(1, {"state": "failed", "error": "ValueError"})
    assert attempt.timers.delays["gang"] == SETTLE_S
    assert attempt.outcome() == {"state": "failed", "error": "Rank 1 failed first.\nValueError"}


def test_a_trial_that_times_out_is_terminated_and_then_killed(tmp_path):
    attempt = Attempt(tmp_path, 1)
    attempt.timers.fire("timeout")
    assert (attempt.signals, attempt.timers.delays) == ([signal.SIGTERM], {"kill": TERM_GRACE_S})
    attempt.timers.fire("kill")
    assert attempt.signals == [signal.SIGTERM, signal.SIGKILL]
    attempt.give(0, COMPLETE)
    assert attempt.outcome()["error"].startswith("The trial timed out after 30 s.")


def test_a_killed_rank_waits_for_news_of_an_eviction(tmp_path):
    attempt = Attempt(tmp_path, 1)
    attempt.ending.exited(attempt.ranks[0], -signal.SIGTERM)
    assert not attempt.ending.is_over
    assert attempt.outcome()["error"].startswith("The trial was killed by signal 15")
    attempt.ending.evict()
    attempt.timers.fire("settle")
    assert attempt.ending.is_over
    assert attempt.outcome() == {"state": "evicted"}


@pytest.mark.parametrize(("catches_term", "state"), [(False, "complete"), (True, "evicted")])
def test_a_result_outlasts_an_eviction_unless_the_trial_catches_sigterm(tmp_path, catches_term, state):
    attempt = Attempt(tmp_path, 1)
    attempt.give(0, COMPLETE, catches_term=catches_term)
    attempt.ending.evict()
    assert attempt.outcome()["state"] == state
