"""Settings that are each valid, but do not go together."""

import dataclasses

import pytest

from jupysweep.errors import BadInput
from jupysweep.spec.definition import Definition
from jupysweep.spec.objective import Objective
from jupysweep.spec.params import uniform
from jupysweep.spec.resources import Resources
from jupysweep.spec.space import Space

VALID = Definition(
    objective=Objective("train", "v1", "/project"),
    space=Space.of({"lr": uniform(0, 1)}),
    minimize=["loss"],
    maximize=[],
    sampler={"name": "tpe"},
    resources=Resources(),
    retries=0,
    **dict.fromkeys(("pruner", "trials", "concurrency", "seed", "timeout", "trial_timeout", "target")),
)
PBT, ASHA = {"name": "pbt"}, {"name": "asha"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"repeats": {"lr": [1, 2]}}, "'lr' is both in the space and among the repeats"),
        ({"sampler": PBT, "score": "best"}, 'cannot have score="best"'),
        ({"sampler": PBT, "repeats": {"seed": [0, 1]}}, "cannot have repeats"),
        ({"score": "best", "maximize": ["acc"]}, "needs one objective, not several"),
        ({"where": {"text": "True"}, "space": Space({})}, "where needs a declared space"),
        ({"warm": {"file": "x"}, "sampler": {"name": "qmc"}}, "learns nothing from warm_start"),
        ({"maximize": ["loss"]}, "a metric is named twice"),
        ({"gpu_hours": 1}, "gpu_hours would never be spent"),
        ({"maximize": ["acc"], "pruner": ASHA, "target": 0}, "a pruner needs one objective"),
        ({"maximize": ["acc"], "target": 0}, "a target needs one objective"),
        ({"maximize": ["acc"], "sampler": {"name": "cmaes"}}, '"cmaes" takes one objective'),
        ({"sampler": PBT, "pruner": ASHA}, "stops trials itself"),
        ({"sampler": {"name": "grid"}}, "a grid cannot cover 'lr'"),
    ],
)
def test_settings_that_clash_are_refused(changes, words):
    with pytest.raises(BadInput, match=words):
        dataclasses.replace(VALID, **changes).check()


@pytest.mark.parametrize(
    "changes",
    [
        {"score": "best", "repeats": {"seed": [0, 1]}, "pruner": ASHA, "target": 0},
        {"gpu_hours": 1, "resources": Resources(gpus=1)},
        {"objective": Objective("run", "v1", "/project", command=["run"]), "space": Space({})},
    ],
)
def test_settings_that_go_together_pass(changes):
    dataclasses.replace(VALID, **changes).check()
