"""Whatever is passed to a public function, it works or raises jupysweep's own error, and it creates no huge thing."""

import contextlib
import decimal
import functools
import importlib
import inspect
import itertools
import math
import random
import sys
import warnings
from pathlib import Path

import click
import numpy
import pytest
from objectives import square
from support import write

import jupysweep as js
from jupysweep.cli.commands import cli


def nested(depth, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), 1)


def looped():
    items = []
    items.append(items)
    return items


CHAIN = {f"p{n}": js.choice(0, 1).when(**{f"p{n - 1}": 1}) if n else [0, 1] for n in range(2000)}
WILD = [
    *(
        None,
        True,
        0,
        -1,
        3,
        1.5,
        1e-320,
        1e308,
        math.nan,
        math.inf,
        2**64,
        10**9000,
        1j,
        decimal.Decimal("NaN"),
    ),
    *(
        "",
        " ",
        "x",
        "\0",
        "\ud800",
        "a/b",
        "~nobody/x",
        "9" * 9000,
        "x" * 2_000_000,
        "(" * 9000,
        "${x",
        b"x",
        Path("p"),
    ),
    *(
        [],
        [None],
        [[]],
        ["a", 1],
        [10**9000],
        (),
        (1, 2),
        {},
        {1: 2},
        {"x": {}},
        {"x": object()},
        {1, 2},
        iter([1]),
    ),
    *(
        range(2**32),
        range(2**80),
        {"x": range(2**32)},
        {"x": range(10**400)},
        {"x": 10**9000},
        {"x": math.nan},
        CHAIN,
    ),
    *(nested(5000, lambda x: [x]), nested(5000, lambda x: {"x": x}), nested(30, lambda x: [x, x]), looped()),
    *(object(), object, int, print, square, sys, numpy.zeros(3), numpy.zeros((2, 2)), numpy.float32(2), ...),
    *(
        numpy.broadcast_to(0, (2**32,)),
        itertools.count(),
        js.uniform(0, 1),
        js.Local(),
        js.Local,
        js.Resources(),
    ),
]
SOUND = {
    "objective": square,
    "space": {"x": [1, 2]},
    "low": 1,
    "high": 8,
    "population": 2,
    "interval": 1,
    "steps": 2,
}
SOUND |= {"hosts": "h1", "value": 1, "text": "1", "name_or_path": "s", "number": 0, "params": {"x": 1}}
MORE = {
    "choice": ["name"],
    "when": ["kind"],
    "Slurm": [
        "python",
        "job_cpu",
        "scheduler_options",
        "job_extra_directives",
        "config_name",
        "job_mem",
        "queue",
    ],
    "SSH": ["port"],
}


def attempt(call, *args, **kwargs):
    with contextlib.suppress(js.SweepError, TimeoutError), warnings.catch_warnings(action="ignore"):
        made = call(*args, **kwargs)
        repr(made)
        return made


def calls(name, function):
    """Each wild value in each argument, and then seeded pairs of them."""
    arguments = inspect.signature(function).parameters.values()
    names = [each.name for each in arguments if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    sound = {each: SOUND[each] for each in names if each in SOUND}
    sound |= {"name": "h1"} if name == "Host" else {}
    names += MORE.get(name, [])
    yield from (sound | {each: value} for each in names for value in WILD)
    rng = random.Random(0)
    yield from (
        sound | {each: rng.choice(WILD) for each in rng.sample(names, 2)}
        for _ in range(40 * (len(names) > 1))
    )


@pytest.mark.parametrize("name", sorted(set(js.__all__) - {"SweepError", "report", "restore", "current"}))
def test_a_function(name, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setenv("PATH", "")  # The builder would ask sinfo each time.
    function, refused = getattr(js, name), 0
    for arguments in calls(name, function):
        made = attempt(function, **arguments)
        refused += made is None
        if name == "Slurm" and made:
            attempt(made.script)
    assert refused or name == "choice"


def test_what_takes_values_by_position():
    for call in (js.choice, functools.partial(js.choice, 1), js.uniform(0, 1).when, js.Slurm().script):
        assert None in [attempt(call, value) for value in WILD]
    assert None in [attempt(js.uniform(0, 1).when, kind=value) for value in WILD]
    assert None in [attempt(js.Sweep, square, {"x": value}, trials=1) for value in WILD]


@pytest.mark.parametrize("name", ["start", "wait", "enqueue", "update", "stop_trial", "stack", "plot"])
def test_a_method(name):
    sweep = js.Sweep(square, {"x": js.uniform(0, 1)}, name="s", trials=1).run()
    for arguments in calls(name, getattr(sweep, name)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("os.fsync", lambda _: None)
            attempt(getattr(sweep, name), **arguments)
    assert js.open("s").trials[0].state == "complete"
    assert len(js.open("s").to_dataframe()) == len(sweep.study.trials)


def test_a_report():
    def train():
        refused = 0
        for value in importlib.import_module("test_wrong_calls").WILD:
            js.report(value=1, side=value)
            for call in (lambda v: js.report(v), lambda v: js.report(value=v), lambda v: js.report(step=v)):
                try:
                    call(value)
                except js.SweepError:
                    refused += 1
        return refused

    assert js.Sweep(train, trials=1).run().best.metrics["value"] > 2 * len(WILD)


TEXTS = [
    "",
    "-1",
    "0",
    "nan",
    "1e999",
    "9" * 9000,
    "٣",
    "²",
    "x" * 300,
    "\ud800",
    "a/b",
    "pbt(²,1,1)",
    "1/0",
    "²/²",
    "[",
]


@pytest.mark.parametrize("command", ["create", "sample", "check", "agent", "export", "logs", "status"])
def test_an_option(command, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write("train.py", "print('value: 1')")
    js.Sweep("train.py", {"x": 1}, name="s").run()
    defines = ["train.py", "x=1,2", "--trials", "2"]
    base = {"create": defines, "sample": defines, "check": ["--slurm", "--script"], "logs": ["s", "0"]}.get(
        command, ["s"]
    )
    options = [
        each for each in cli.commands[command].params if isinstance(each, click.Option) and not each.is_flag
    ]
    lines = [[*base, f"{option.opts[0]}={text}"] for option in options for text in TEXTS]
    lines += [[*base[:n], text, *base[n + 1 :]] for n in range(min(2, len(base))) for text in TEXTS]
    refused = 0
    for line in lines:
        try:
            with warnings.catch_warnings(action="ignore"):
                cli([command, *line], standalone_mode=False)
        except (js.SweepError, click.ClickException):
            refused += 1
    assert refused >= len(TEXTS)
