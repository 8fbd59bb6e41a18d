"""Hashes of code and data. One that changes between releases makes users' sweeps look edited."""

import argparse
import collections
import functools
from pathlib import PurePosixPath

import pytest

from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.source_hash import source_hash


def defined(source, **names):
    names["__name__"] = "__main__"
    exec(source, names)
    return names["train"]


@pytest.mark.parametrize(
    ("value", "version"),
    [
        ([None, True, -7, 0.1, 2j, "é", b"x"], "bfc9f12ccac8"),
        ({"a": (1, 2), "b": {3, 4}}, "35927d67d3d5"),
        (list(range(2000)), "d22d650b6751"),
        (PurePosixPath("a/b"), "0809f02b120e"),
        (argparse.Namespace(lr=0.1, depth=2), "63edadf5a145"),
        (collections.OrderedDict(a=1), "81e3058139df"),
    ],
    ids=["plain", "nested", "long", "path", "object", "pairs"],
)
def test_data_has_the_hash_that_it_had_in_earlier_releases(value, version):
    assert Fingerprint(value).version == version


def test_a_function_has_a_part_for_each_global_that_it_uses():
    source = "def helper(): return WIDTH\ndef train(x): return helper() + args.lr"
    args = argparse.Namespace(lr=1, trials=5)
    one, other = (Fingerprint(defined(source, WIDTH=n, UNUSED=n, args=args), "train") for n in (1, 2))
    assert sorted(one.parts) == ["WIDTH", "args.lr", "helper", "train"]
    assert [name for name in one.parts if one.parts[name] != other.parts[name]] == ["WIDTH"]
    assert one.values == {"WIDTH": 1, "args.lr": 1}


def test_a_global_that_is_looked_up_by_a_parameter_counts():
    train = defined("def train(net): return globals()['build_' + net]()", build_wide=len, build_deep=max)
    assert sorted(Fingerprint(train, "train", {"wide"}).parts) == ["build_wide", "train"]


def test_imports_inside_a_partial_function_are_found():
    found = Fingerprint(functools.partial(defined("def train(x):\n import json\n from torch import nn"), 1))
    assert (found.imported, found.slow_imports) == (["json", "nn", "torch"], ["torch", "torch._dynamo"])


def test_a_cached_property_does_not_change_an_objects_hash():
    class Net:
        @functools.cached_property
        def size(self):
            return 5

    net = Net()
    net.width = 1
    before = Fingerprint(net).version
    assert net.size == 5 and Fingerprint(net).version == before
    net.width = 2
    assert Fingerprint(net).version != before


@pytest.mark.parametrize(("body", "is_same"), [("return 1", True), ("return f.__doc__", False)])
def test_a_docstring_counts_only_in_a_file_that_reads_one(body, is_same):
    one, other = (source_hash("a.py", f"def f():\n '{words}'\n {body}".encode()) for words in "ab")
    assert (one == other) == is_same
