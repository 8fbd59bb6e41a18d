"""The end that an attempt gets, for each way in which it can stop."""

import math

import pytest
from rigs.simulation import World

from jupysweep.driver.machine import decisions
from jupysweep.record.state.resuming import MISCOUNTED

COMPLETE = {"state": "complete", "result": {}}
TERMINATED = {"state": "terminated"}
CRASH = {"state": "failed", "error": "crash"}


class Run:
    """A sweep's only trial, in its first attempt. `start` is added to the claim."""

    def __init__(self, start=None, **settings):
        world = World({"x": [1]}, **settings)
        world.append({"op": "join", "driver": "d", "kind": "agent", "starts": True, "host": "h"})
        self.state, self.attempt = world.state, -1
        self.claim(params={"x": 1}, **(start or {}))
        self.trial = self.state.trials[0]

    @property
    def about(self):
        return {"trial": 0, "attempt": self.attempt}

    def claim(self, **start):
        self.attempt += 1
        place = {"driver": "d", "hosts": ["h"], "devices": [[]], "gpus": 0, "cpus": 1, "time": 0}
        code = self.state.definition.objective.version
        self.state.apply({"op": "claim", **self.about, **place, "code": code, "epoch": 1, **start})

    def report(self, *values, saves=False, name="value"):
        for value in values:
            step = self.trial.length + 1
            report = {"op": "report", **self.about, "row": {"step": step, name: value}}
            if saves:
                report["checkpoint"] = f"saved-{step}"
            self.state.apply_fact("d", report)
        return self

    def judge(self, verdict):
        self.state.apply_fact("d", {"op": "verdict", **self.about, "verdict": verdict})
        return self

    def end(self, outcome, told=None, **known):
        """The end, less the keys that say whose it is."""
        end = decisions.ending(self.state, self.trial, told, outcome, **known)
        assert [end.pop(key) for key in ("op", "trial", "attempt")] == ["end", 0, self.attempt]
        return end

    def again(self, outcome, **start):
        """End this attempt, and claim the next."""
        self.state.apply({"op": "end", **self.about, **self.end(outcome), "time": 0})
        self.claim(**start)
        return self


def lost(cause):
    return {"state": "lost", "cause": cause, "words": "it went"}


def how(end):
    return end["state"], end["cause"]


def test_a_complete_trial_has_its_last_report_and_its_result():
    assert Run().report(3, 2).end(COMPLETE | {"result": {"test": 7}}) == {
        "state": "complete",
        "cause": "complete",
        "saved": False,
        "metrics": {"value": 2, "test": 7},
        "reports": 2,
        "last_step": 2,
    }


def test_a_trend_needs_five_reports():
    assert "trend" not in Run().report(4, 3, 2, 1).end(COMPLETE)
    assert Run().report(5, 4, 3, 2, 1).end(COMPLETE)["trend"] == [5, 4, 3, 2, 1]


def test_a_trial_whose_reports_lack_the_objective_is_marked():
    returned = COMPLETE | {"result": {"value": 1}}
    assert Run().report(3, name="loss").end(returned)["unreported"]
    assert "unreported" not in Run().end(returned)


@pytest.mark.parametrize(("returned", "expected"), [(2.34567, 1), (2.35, 1), (0.5, 0.5)])
def test_the_best_step_counts_unless_something_new_is_returned(returned, expected):
    end = Run(score="best").report(3, 1, 2.34567, saves=True).end(COMPLETE | {"result": {"value": returned}})
    assert (end["metrics"], end["best_step"], end["best"]) == ({"value": expected}, 2, "saved-2")


def test_a_best_step_may_have_no_checkpoint():
    end = Run(score="best").report(1, 2).end(COMPLETE)
    assert (end["best_step"], "best" in end) == (1, False)


def test_only_a_complete_trial_releases_its_repeats():
    assert Run({"holds": True}).report(1).end(COMPLETE)["releases"]
    assert "releases" not in Run({"holds": True}).report(1).end(CRASH)


@pytest.mark.parametrize(("value", "said"), [(math.nan, "NaN"), (-math.inf, "-inf")])
def test_an_objective_that_cannot_be_ranked_is_a_failure(value, said):
    end = Run().report(value).end(COMPLETE)
    assert (how(end), end["error"]) == (("failed", "failed"), f"The objective 'value' is {said}.")


def test_the_worst_infinity_is_a_result():
    assert how(Run().report(math.inf).end(COMPLETE)) == ("complete", "complete")


@pytest.mark.parametrize(("name", "is_mistake"), [("val_los", True), ("accuracy", False)])
def test_a_missing_objective_is_never_retried(name, is_mistake):
    end = Run(minimize="val_loss", retries=1).report(1, name=name).end(COMPLETE)
    assert (how(end), end["mistake"]) == (("failed", "no metric"), is_mistake)
    assert f"no metric 'val_loss'; it gave {name}." in end["error"]


@pytest.mark.parametrize("outcome", [TERMINATED, CRASH, COMPLETE, lost("lost")])
@pytest.mark.parametrize(("verdict", "state"), [("pruned", "pruned"), ("stretch", "complete")])
def test_a_verdict_stands_however_the_process_ends(verdict, state, outcome):
    assert how(Run().report(1).judge(verdict).end(outcome, verdict)) == (state, verdict)


def test_a_script_that_ended_before_its_verdict_is_complete():
    end = Run().report(1).judge("pruned").end(COMPLETE | {"printed": []}, "pruned")
    assert how(end) == ("complete", "complete")


def test_a_trial_that_prunes_itself_needs_no_metric():
    assert how(Run(minimize="loss").end({"state": "pruned"})) == ("pruned", "pruned")


@pytest.mark.parametrize(
    ("told", "outcome", "expected"),
    [
        ("stopped", TERMINATED, ("stopped", "stopped")),
        ("stopped", CRASH, ("stopped", "stopped")),
        ("stopped", COMPLETE, ("complete", "complete")),
        ("moved", TERMINATED, ("waiting", "moved")),
        ("moved", COMPLETE, ("waiting", "moved")),
        ("interrupted", CRASH, ("waiting", "interrupted")),
        ("interrupted", COMPLETE, ("complete", "complete")),
        ("interrupted", lost("preempted"), ("waiting", "preempted")),
        (None, TERMINATED, ("waiting", "interrupted")),
    ],
)
def test_what_the_driver_told_the_trial_is_the_cause_unless_there_is_a_better(told, outcome, expected):
    assert how(Run().report(1).end(outcome, told)) == expected


def test_a_trial_that_waits_has_no_result():
    end = Run().report(1, saves=True).end(lost("preempted"))
    assert end == {"state": "waiting", "cause": "preempted", "saved": True, "words": "it went"}


def test_a_failure_is_retried_as_often_as_allowed():
    run = Run(retries=1)
    assert run.end(CRASH) == {"state": "waiting", "cause": "failed", "saved": False, "error": "crash"}
    assert how(run.again(CRASH).end(CRASH)) == ("failed", "failed")


@pytest.mark.parametrize(("more", "cause"), [({}, "mistake"), ({"cause": "unused"}, "unused")])
def test_a_mistake_is_never_retried(more, cause):
    end = Run(retries=1).end(CRASH | {"mistake": True} | more, "interrupted")
    assert (how(end), end["mistake"]) == (("failed", cause), True)


def test_running_out_of_memory_is_a_marked_failure():
    assert Run().end({"state": "failed", "error": "RuntimeError: CUDA out of memory."})["out_of_memory"]
    assert "out_of_memory" not in Run().end(CRASH)
    killed = Run().end(lost("memory") | {"words": "job 1 ran out of memory:"})
    assert (how(killed), killed["out_of_memory"]) == (("failed", "failed"), True)
    assert "Raise Resources(memory=)" in killed["error"]


@pytest.mark.parametrize(
    ("began_fresh", "saves", "state"),
    [(True, False, "failed"), (True, True, "waiting"), (False, False, "waiting")],
)
def test_a_trial_fails_if_a_whole_job_brings_it_no_further(began_fresh, saves, state):
    end = Run().report(1, saves=saves).end(lost("walltime"), began_fresh=began_fresh)
    assert how(end) == (state, "walltime")


def test_a_trial_fails_at_its_third_loss_with_no_new_checkpoint():
    run = Run().again(lost("lost"))
    assert how(run.end(lost("lost"))) == ("waiting", "lost")
    end = run.again(lost("lost")).report(1).end(lost("lost"))
    assert (how(end), "reports" in end) == (("failed", "lost"), False)
    assert end["error"].endswith("3 times with no new checkpoint, and may be the cause. Last, it went")
    assert how(run.end(lost("driver"))) == ("waiting", "driver")
    assert how(run.report(1, saves=True).end(lost("lost"))) == ("waiting", "lost")


def test_a_damaged_checkpoint_restarts_the_trial_unless_it_is_the_parents():
    damaged = {"state": "damaged", "words": "it is cut short"}
    end = Run().report(1, saves=True).again(TERMINATED, checkpoint="saved-1", kept=1).end(damaged)
    assert (how(end), end["afresh"], end["words"]) == (("waiting", "damaged"), True, "it is cut short")
    end = Run({"checkpoint": "the parent's"}).end(damaged)
    assert how(end) == ("failed", "damaged")
    assert end["error"] == "The trial cannot resume from its parent: it is cut short"


def test_a_trial_that_ran_all_its_steps_once_more_runs_afresh():
    run = Run().report(1, saves=True).again(TERMINATED, checkpoint="saved-1", kept=1).report(1)
    end = run.end(COMPLETE, began_anew=True)
    assert (how(end), end["afresh"], end["words"]) == (("waiting", "miscounted"), True, MISCOUNTED)
    assert how(run.end(TERMINATED, began_anew=True)) == ("waiting", "interrupted")


def test_a_spoiled_or_redone_attempt_runs_afresh_even_if_it_completed():
    run, redone = Run().report(1), {"state": "waiting", "cause": "redone", "saved": False, "afresh": True}
    assert run.end(COMPLETE | {"spoiled": True, "words": "an edit"}) == redone | {"words": "an edit"}
    run.state.apply({"op": "redo", "trials": [0], "outputs": []})
    assert run.end(COMPLETE, "redone") == redone


def test_a_gang_ends_as_its_worst_node_does():
    assert decisions.combine([COMPLETE, TERMINATED, CRASH]) == CRASH
    assert decisions.combine([CRASH, lost("preempted"), lost("lost")]) == lost("preempted")
    nodes = [COMPLETE | {"result": {"a": 1}}, COMPLETE | {"result": {"b": 2}}]
    assert decisions.combine(nodes) == COMPLETE | {"result": {"a": 1, "b": 2}}
