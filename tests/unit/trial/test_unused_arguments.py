"""Which parameters count as unused, given the events that a script's processes left."""

import json

import pytest

from jupysweep.trial.node.unused import why_unused
from jupysweep.trial.startup.event_files import EVENTS

PYTHON = ["python", "train.py", "--lr=0.1"]
GOT = ["arguments", [10, 1, ["--lr=0.1"]]]


@pytest.mark.parametrize(
    ("argv", "events", "words"),
    [
        (PYTHON, [], None),
        (PYTHON, [GOT, ["looked", 10]], None),
        (PYTHON, [GOT, ["read", "*"]], None),
        (PYTHON, [GOT], "never reads its arguments. Parse them, as with argparse's parse_args()"),
        (PYTHON, [GOT, ["looked", 10], ["arguments", [11, 10, ["--lr=0.1"]]]], "never reads its arguments"),
        (PYTHON, [GOT, ["looked", 10], ["other value", [10, "lr", 0.5]]], "and gave lr=0.5."),
        (PYTHON, [GOT, ["looked", 10], ["other value", [10, "lr", 0.5]], ["read", "lr"]], None),
        (["sh", "-c", "python train.py", "sh", "--lr=0.1"], [], "does not use the arguments"),
        (["sh", "-c", 'python train.py "$@"', "sh", "--lr=0.1"], [], None),
    ],
)
def test_a_parameter_is_unused_only_with_proof(tmp_path, argv, events, words):
    (tmp_path / f"runner{EVENTS}").write_text("".join(json.dumps(each) + "\n" for each in events))
    error = why_unused(f"{tmp_path}/runner", {"lr": ["--lr=0.1"]}, argv, str(tmp_path))
    if words is None:
        assert error is None
    else:
        assert error.startswith("The parameter 'lr' had no effect") and words in error
