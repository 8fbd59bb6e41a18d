"""The entry for an enqueued trial, and the parameters that are refused."""

import pytest
from rigs.simulation import World

import jupysweep as js
from jupysweep.errors import BadInput
from jupysweep.record import steering


def enqueued(params, tags=()):
    world = World({"rate": js.uniform(0, 1), "model": {"depth": [1, 2]}}, repeats={"fold": [0, 1]})
    (entry,) = steering.enqueue(world.state, params, tags, {})
    return entry


@pytest.mark.parametrize("params", [{"model": {"depth": 5}}, {"model.depth": 5}])
@pytest.mark.parametrize("tags", ["base", ["base"], ("base",), {"base"}])
def test_a_nested_parameter_and_tags_may_be_given_in_several_ways(params, tags):
    assert enqueued(params, tags) == {"op": "enqueue", "params": {"model": {"depth": 5}}, "tags": ["base"]}


@pytest.mark.parametrize(
    ("params", "tags", "words"),
    [
        ([1], (), "takes a dict"),
        ({}, 5, "tags must be a list"),
        ({"rate": "fast"}, (), "must be a number"),
        ({"model": 5}, (), "is a group of parameters"),
        ({"model": {"dept": 5}}, (), "'model.dept' is not in the space"),
        ({"fold": 0}, (), "is among the repeats"),
    ],
)
def test_what_does_not_fit_the_space_is_refused(params, tags, words):
    with pytest.raises(BadInput, match=words):
        enqueued(params, tags)


def test_a_name_that_a_command_may_have_mistyped_is_passed_on_with_a_warning():
    with pytest.warns(UserWarning, match="'rat' is not in the space"):
        assert enqueued({"rat": 1})["params"] == {"rat": 1}
