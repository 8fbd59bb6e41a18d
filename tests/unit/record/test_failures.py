"""When failures stop a sweep, and when they set a device aside."""

import pytest
from rigs.simulation import World

import jupysweep as js
from jupysweep.record.state import budget
from jupysweep.record.state.hardware import Hardware

FAILED = {"state": "failed", "cause": "failed", "error": "oops"}
COMPLETE = {"state": "complete", "cause": "complete", "metrics": {"value": 1}}
PRUNED = {"state": "pruned", "cause": "pruned", "metrics": {"value": 1}}
MISTAKE = FAILED | {"mistake": True}
TOO_LARGE = FAILED | {"out_of_memory": True}


def after(ends, space=None, **settings):
    world = World(space or {"x": js.uniform(0, 1)}, **settings)
    world.append({"op": "join", "driver": "d", "kind": "agent", "starts": True})
    place = {"driver": "d", "hosts": ["h"], "devices": [[]], "gpus": 0, "cpus": 1, "epoch": 1}
    place["code"] = world.state.definition.objective.version
    for number, end in enumerate(ends):
        about = {"trial": number, "attempt": 0}
        world.append({"op": "claim", "draw": number, **about, **place}, {"op": "end", **about, **end})
    return world.state


@pytest.mark.parametrize(
    ("ends", "reason"),
    [
        ([FAILED] * 5, "5 trials failed"),
        ([MISTAKE] * 2, "No trial has given a result. Trial 1: oops"),
        ([PRUNED, MISTAKE, MISTAKE], "No trial has given a result. Trial 2: oops"),
        ([FAILED | {"cause": "no metric"}] * 5, "No trial has given a result. Trial 4: oops"),
        ([COMPLETE, FAILED | {"cause": "unused"}], "Trial 1: oops"),
        ([TOO_LARGE] * 30, "30 trials ran out of memory"),
    ],
)
def test_the_failure_that_makes_a_sweep_hopeless(ends, reason):
    assert budget.why_hopeless(after(ends[:-1])) is None
    assert budget.why_hopeless(after(ends)).startswith(reason)


@pytest.mark.parametrize("ends", [[COMPLETE, MISTAKE, MISTAKE], [PRUNED, *[FAILED] * 5]])
def test_failures_of_code_that_has_worked_are_put_down_to_parameters(ends):
    assert budget.why_hopeless(after(ends)) is None


def test_a_grid_is_tried_to_its_end_however_many_points_run_out_of_memory():
    assert budget.why_hopeless(after([TOO_LARGE] * 30, {"x": list(range(40))})) is None


def test_a_sweep_at_rest_has_failed_if_every_trial_has():
    assert budget.why_hopeless(after([FAILED]), at_rest=True).startswith("Every trial failed.")


def test_gpu_hours_that_are_never_spent_need_another_limit():
    space = {"x": js.uniform(0, 1), "device": ["cuda"]}
    assert "never spent" in budget.why_hopeless(after([COMPLETE], space, gpu_hours=1))
    assert budget.why_hopeless(after([COMPLETE], space, gpu_hours=1, trials=5)) is None


@pytest.mark.parametrize(
    ("worked", "errors", "is_suspect"),
    [
        (3, ["oops"] * 3, True),  # (1 / 5) ** 3 is under 1%, and (1 / 4) ** 3 is not.
        (2, ["oops"] * 3, False),
        (50, ["oops"] * 2, False),
        (1, ["uncorrectable ECC error"], True),
        (0, ["uncorrectable ECC error"], False),
    ],
)
def test_a_gpu_is_suspect_if_trials_fail_on_it_and_work_elsewhere(worked, errors, is_suspect):
    hardware = Hardware()
    for number in range(worked):
        hardware.ended({"hosts": ["h"], "devices": [["0"]]}, COMPLETE | {"trial": 100 + number})
    for number, error in enumerate(errors):
        hardware.ended({"hosts": ["h"], "devices": [["1"]]}, FAILED | {"trial": number, "error": error})
    entry = {
        "op": "set_aside",
        "devices": [("h", "1")],
        "trials": list(range(len(errors))),
        "error": errors[-1],
    }
    assert hardware.suspect([], lambda: False) == (entry if is_suspect else None)


@pytest.mark.parametrize(("error", "is_suspect"), [("uncorrectable ECC error", True), ("oops", False)])
def test_a_broken_gpu_is_left_before_the_other_job_starts_but_only_once(error, is_suspect):
    hardware = Hardware()
    for number in range(3):
        hardware.ended({"hosts": ["a"], "devices": [["0"]]}, FAILED | {"trial": number, "error": error})
    entry = hardware.suspect([], lambda: True)
    assert bool(entry) == is_suspect
    if entry:
        hardware.set_aside(entry)
        hardware.ended({"hosts": ["b"], "devices": [["0"]]}, FAILED | {"trial": 3, "error": error})
        assert hardware.suspect([], lambda: True) is None
