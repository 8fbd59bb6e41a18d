"""Entries of older formats, as the fold gets them."""

import copy

import pytest

from jupysweep.record.upgrade import Upgrader, written_in_format_2


def update(version, **objective):
    return {"op": "update", "set": {"objective": {"version": version, **objective}}}


def claim(code, **more):
    return {"op": "claim", "code": code, **more}


def joins(*entries):
    upgrader = Upgrader()
    return [upgrader.upgraded(entry).get("joins") for entry in entries]


@pytest.mark.parametrize(
    "entry",
    [
        update("a", parts={"train": "1"}),
        {"op": "update", "set": {"trials": 5}},
        claim("a"),
        {"op": "end", "files": {"a": {"wrote": 1}}},
        {"op": "pause"},
    ],
)
def test_an_entry_of_the_current_format_is_unchanged(entry):
    assert Upgrader().upgraded(copy.deepcopy(entry)) == entry


@pytest.mark.parametrize("parts", [{}, {"parts": None}])
def test_an_old_objective_gets_parts_and_loses_the_fields_that_are_gone(parts):
    old = {"version": "a", "guarded": ["x"], "rewritten": {}, **parts}
    entry = Upgrader().upgraded(
        {"op": "define", "given": {"objective": dict(old)}, "set": {"objective": old}}
    )
    assert entry["given"] == entry["set"] == {"objective": {"version": "a", "parts": {}}}


def test_each_new_version_of_format_1_joins_those_before_it():
    found = joins(update("a"), claim("a"), update("b"), claim("c"), update("a"))
    assert found == [["a"], None, ["a", "b"], ["a", "b", "c"], None]


def test_a_trial_that_was_merged_from_other_code_is_not_joined():
    assert joins(update("a"), claim("b", foreign=True)) == [["a"], None]


def test_joining_ends_with_the_first_objective_that_has_hashes():
    assert joins(update("a"), update("b", parts={"train": "1"}), claim("c")) == [["a"], None, None]


def test_a_definition_that_leaves_the_objective_alone_joins_nothing():
    again = {"op": "define", "given": {"objective": {"version": "b"}}, "set": {"trials": 5}}
    assert joins(update("a"), again, claim("c")) == [["a"], None, ["a", "c"]]


def test_only_the_files_that_an_attempt_of_format_2_changed_are_kept():
    used = [["read", "a", ""], ["wrote", "b", ""], ["rewrote", "c", ""], ["changed", "d", ""]]
    files = {path: {"many": True} for path in "bcd"}
    assert written_in_format_2(used) == files
    assert Upgrader().upgraded({"op": "end", "used": used}) == {"op": "end", "files": files}
