"""Parameters as text. Any text gives a space or jupysweep's own error, and a space survives text and back."""

import contextlib
import warnings
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import jupysweep as js
from jupysweep.spec.formats.text import python_text, read_assignments
from jupysweep.spec.formats.wandb_file import _DISTRIBUTIONS, _KEYS, read_sweep_file
from jupysweep.spec.space import Space
from jupysweep.views.panel.space_editor import fields_of, read_param

numbers = st.integers(-(10**6), 10**6) | st.floats(-1e9, 1e9)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def bounds(each):
    return st.lists(each, min_size=2, max_size=2, unique=True).map(sorted)


params = st.one_of(
    bounds(st.floats(-1e9, 1e9)).map(lambda b: js.uniform(*b)),
    bounds(st.integers(-99, 99)).map(lambda b: js.uniform(*b, step=0.25)),
    bounds(st.floats(1e-12, 1e9)).map(lambda b: js.loguniform(*b)),
    st.builds(lambda b, step: js.integer(*b, step=step), bounds(st.integers(-999, 999)), st.integers(1, 4)),
    bounds(st.integers(1, 999)).map(lambda b: js.integer(*b, log=True)),
    st.lists(values, min_size=2, max_size=4, unique_by=repr).map(lambda each: js.choice(*each)),
    values.map(js.constant),
)
conditional = params | st.builds(
    lambda param, value: param.when(kind=value), params, st.text(max_size=4) | numbers
)


@pytest.mark.parametrize(
    ("text", "param"),
    [
        ("loguniform(1e-5,1e-1)", js.loguniform(1e-5, 0.1)),
        ("loguniform[1e-5:1e-1]", js.loguniform(1e-5, 0.1)),
        ("32,64,128", js.choice(32, 64, 128)),
        ("[32, 64]", js.choice(32, 64)),
        ("adam,'1',true", js.choice("adam", "1", True)),
        ("integer(1, 8, log=True)", js.integer(1, 8, log=True)),
        ("data/train.csv", js.constant("data/train.csv")),
        ("0.5,0.9", js.choice(0.5, 0.9)),
    ],
)
def test_what_text_means(text, param):
    assert repr(js.parameter(text)) == repr(param)


@given(conditional)
def test_a_parameter_survives_text_python_and_the_builder(param):
    def same(other):
        return repr(other) == repr(param)

    assert same(js.parameter(repr(param)))
    written = eval(python_text(param), {"js": js})
    assert same(written if hasattr(written, "when") else js.constant(written))
    assert same(read_param(fields_of(("x",), param)))


@given(st.dictionaries(st.from_regex(r"[a-z][a-z_.]{0,5}", fullmatch=True), params, max_size=4))
def test_a_space_survives_text_and_json(given):
    space = Space.of(given)
    assert read_assignments(f"{name}={param!r}" for name, param in given.items()) == space
    assert Space.from_json(space.to_json()) == space


PIECES = [
    *"()[]{},:='\"\\. -x01",
    "1e999",
    "1e-5",
    "9" * 400,
    "nan",
    "log=True",
    "step=",
    "weights=",
    ".when(",
]
PIECES += [
    "uniform",
    "loguniform",
    "integer",
    "choice",
    "constant",
    "normal",
    "beta",
    "quniform",
    "\0",
    "\ud800",
]


def draw_from(space):
    for quantile in (0, 0.5, 0.999999):
        assert space.point(lambda _, param, at=quantile: param.at(at)).keys() <= space.params.keys()


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
    | st.builds(
        "{}({})".format,
        st.sampled_from(PIECES[-10:-2]),
        st.lists(st.sampled_from(PIECES) | values.map(repr), max_size=4).map(",".join),
    )
)
def test_any_text_gives_a_space_or_our_error(text):
    with contextlib.suppress(js.SweepError):
        draw_from(read_assignments([f"x={text}"]))


wild = values | st.floats() | st.integers()
specs = st.fixed_dictionaries(
    {},
    optional=dict.fromkeys(_KEYS, numbers | wild) | {"distribution": st.sampled_from(_DISTRIBUTIONS) | wild},
)
early = st.dictionaries(st.sampled_from(["type", "eta", "min_iter", "max_iter", "s"]), wild)
documents = st.fixed_dictionaries(
    {
        "program": st.just("a.py"),
        "method": st.sampled_from(["grid", "random"]),
        "parameters": st.dictionaries(
            st.just("x") | numbers,
            specs | st.fixed_dictionaries({"parameters": wild}),
            min_size=1,
            max_size=1,
        ),
    },
    optional={"early_terminate": early} | dict.fromkeys(["metric", "command", "run_cap", "name"], wild),
)


@settings(max_examples=600)
@given((documents | wild).map(lambda data: yaml.safe_dump(data).encode()) | st.binary(max_size=30))
def test_any_file_gives_a_space_or_our_error(data):
    Path("sweep.yaml").write_bytes(data)
    with contextlib.suppress(js.SweepError), warnings.catch_warnings(action="ignore"):
        draw_from(read_sweep_file(Path("sweep.yaml"))["space"])
