"""The files that trials cannot share, judged from ledgers that only an unlucky order of events gives."""

import pytest
from rigs.simulation import World

from jupysweep.record.state import sharing


def ledger_of(*steps):
    """The state after steps: a trial, its attempt, and its use of "state.bin" at its end or None for its claim."""
    world = World({"x": [1, 2, 3]})
    world.append({"op": "join", "driver": "d", "kind": "agent", "starts": True})
    version = world.state.definition.objective.version
    place = {
        "driver": "d",
        "code": version,
        "hosts": ["h"],
        "devices": [[]],
        "gpus": 0,
        "cpus": 1,
        "epoch": 1,
    }
    for trial, attempt, use in steps:
        about = {"trial": trial, "attempt": attempt}
        if use is None:
            world.append({"op": "claim", **about, **place})
        else:
            result = {"state": "complete", "cause": "complete", "metrics": {"value": trial}}
            world.append({"op": "end", **about, **result, "files": {"state.bin": use}})
    return world.state


def overlapping(**use):
    """Three trials that replace a file unseen, with no moment at which it is clear who did. The second runs again."""
    return ledger_of(
        (0, 0, None),
        (1, 0, None),
        (1, 0, {"unseen": [1, 2], "replaced": 1, **use}),
        (2, 0, None),
        (0, 0, {"unseen": [1, 3], "replaced": 1, **use}),
        (2, 0, {"unseen": [2, 3], "replaced": 1, **use}),
        (1, 1, None),
        (1, 1, {"wrote": 1, "own": True}),
    )


def test_a_file_that_trials_read_and_replace_unseen_stops_the_sweep_once_one_writes_it_in_its_own_folder():
    state = overlapping(read="first")
    assert "Trials read state.bin and then replace it" in sharing.judge(state, state.files.news).error


def test_a_later_trial_that_writes_the_file_in_its_own_folder_does_not_show_it_to_be_a_cache():
    assert list(sharing.open_questions(overlapping(new=True))) == ["state.bin"]


def together(*uses):
    """Trials that all start before the first one ends."""
    claims = [(number, 0, None) for number in range(len(uses))]
    return [*claims, *((number, 0, use) for number, use in enumerate(uses))]


MADE, WROTE, READ = {"wrote": 1, "new": True}, {"wrote": 1}, {"read": "first"}


@pytest.mark.parametrize(
    ("steps", "is_output"),
    [
        (together(MADE, WROTE), False),
        (together(MADE, READ), False),
        (together(MADE, {"wrote": 2}), True),
        (together(MADE | {"late": True}, WROTE | {"late": True}), True),
        (together(MADE | {"late": True}, READ), True),
        ([*together(MADE), (1, 0, None), (1, 0, WROTE)], True),
        (together(MADE, WROTE | {"own": True}), True),
    ],
)
def test_a_cache_is_told_from_an_output(steps, is_output):
    state = ledger_of(*steps)
    assert sharing.judge(state, state.files.news).outputs == (["state.bin"] if is_output else [])


def test_the_best_trial_runs_again_unless_a_later_one_has_left_the_file_alone():
    redo = {"op": "redo", "trials": [0], "outputs": [], "suspects": {"state.bin": 2}}
    assert sharing.at_rest(ledger_of(*together(MADE, WROTE))) == redo
    assert sharing.at_rest(ledger_of(*together(MADE, WROTE), (2, 0, None), (2, 0, READ))) is None
