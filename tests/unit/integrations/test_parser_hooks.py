"""The hooks for argument parsers, called in this process."""

import argparse
import json

import pytest

from jupysweep.integrations import argparse as argparse_hooks
from jupysweep.integrations import tyro as tyro_hooks
from jupysweep.trial.startup import event_files, parsers


@pytest.fixture
def notes(monkeypatch):
    noted = []
    monkeypatch.setattr(event_files, "note", lambda *note: noted.append(note))
    return noted


@pytest.fixture
def passing(monkeypatch, tmp_path):
    def set_params(params, bare_booleans=False):
        flags = {f"--{name}": [name, value] for name, value in params.items()}
        file = tmp_path / "passed.json"
        file.write_text(json.dumps({"flags": flags, "bare_booleans": bare_booleans, "varying": {}}))
        monkeypatch.setenv(parsers.PASSED_VARIABLE, str(file))
        parsers.passed.cache_clear()

    yield set_params
    parsers.passed.cache_clear()


def parse(parser, words):
    return argparse_hooks._parse(argparse.ArgumentParser.parse_known_args, parser, words)


@pytest.mark.parametrize(
    ("got", "value", "default", "kind", "choices", "expected"),
    [
        (True, 0, None, bool, None, False),
        (True, None, None, bool, None, None),
        (True, False, None, bool, None, False),
        (list("[1]"), [1], None, list, None, [1]),
        (("[1]",), [1], None, str, None, (1,)),
        ("007", "007", 1, None, None, "007"),
        ("None", None, None, None, None, None),
        ("None", None, "None", None, None, "None"),
        ("None", None, None, None, ["None", "l2"], "None"),
        ("False", False, None, str, None, False),
        ("False", False, "True", None, None, "False"),
        ("2", 2, 0.5, None, None, 2),
        ("2", 2, 1, str, None, "2"),
        ("2", 2, None, None, None, "2"),
    ],
)
def test_a_value_is_mended_only_where_its_meaning_is_plain(got, value, default, kind, choices, expected):
    assert repr(parsers.mended(got, value, default, kind, choices)) == repr(expected)


def test_only_our_own_arguments_are_respelt():
    given = {"--a": ["a", [1, 2]], "--b": ["b", False], "--c": ["c", 3]}
    words = ["data", "--a", "[1, 2]", "--b=False", "--c", "3", "--a", "7"]
    assert " ".join(parsers.respelt(words, given, tyro_hooks._spell)) == "data --a 1 2 --no-b --c 3 --a 7"


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ({"type": bool}, False),
        ({"action": "store_true"}, True),
        ({"action": "store_true"}, False),
        ({"action": "append"}, ["x", "y"]),
        ({"nargs": 2, "type": float}, [0.9, 0.99]),
        ({"type": float, "default": 1}, None),
    ],
)
def test_argparse_gives_the_value_on_record(option, value, passing, notes):
    passing({"a": value})
    parser = argparse.ArgumentParser()
    parser.add_argument("--a", **option)
    found, rest = parse(parser, [f"--a={value}"])
    assert (found.a, rest, notes[0]) == (value, [], ("read", "a"))


def test_a_flag_that_is_left_out_turns_off_its_negative_option(passing, notes):
    passing({"aug": False}, bare_booleans=True)
    parser = argparse.ArgumentParser()
    parser.add_argument("--no-aug", dest="aug", action="store_false")
    parser.add_argument("data")
    assert parse(parser, ["cifar"])[0].aug is False


def test_a_dropped_parameter_is_noted_and_so_is_a_look_at_it(passing, notes):
    passing({"lr": 0.1})
    _, rest = parse(argparse.ArgumentParser(), ["--lr=0.1"])
    assert notes == [("dropped", "lr"), ("parsed", {})]
    assert (rest[0], notes[-1]) == ("--lr=0.1", ("handed", "lr"))


def test_a_later_flag_that_replaces_a_parameter_is_refused(passing, notes):
    passing({"lr": 0.1})
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    with pytest.raises(SystemExit, match=r"made lr 7\.0, and not 0\.1"):
        parse(parser, ["--lr=0.1", "--lr", "7"])
