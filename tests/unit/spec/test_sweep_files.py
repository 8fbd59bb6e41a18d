"""W&B's sweep files: what they mean, and what is said of their mistakes."""

import collections
import json
import math
import sys
from pathlib import Path

import pytest
from scipy import stats
from support import SHARED, cli, needs_shared, write

import jupysweep as js
from jupysweep.cli.sample import samples
from jupysweep.spec.formats.wandb_file import read_sweep_file

HEAD = "program: train.py\nmethod: random\n"
ONE = "parameters: {x: {value: 1}}\n"
GRIDS = {"kami": 27, "ndr": 10, "proteinworkshop": 90, "rebrac": 144, "wandb-sweeps": 8, "yaib": 72}


def read(text, **more):
    return read_sweep_file(write("sweep.yaml", text), **more)


def draws(spec, count=2000, head=HEAD):
    arguments = read(f"{head}parameters:\n  x: {{{spec}}}")
    return [line["params"]["x"] for line in samples(arguments | {"seed": 0}, count)]


@needs_shared
@pytest.mark.filterwarnings("ignore:.*line")
def test_real_files_load_and_their_grids_have_the_right_size():
    paths = sorted((SHARED / "sweep-files").glob("*.yaml"))
    assert {path.stem for path in paths} >= GRIDS.keys()
    for path in paths:
        lines = list(samples(read_sweep_file(path, "train.py" if path.stem == "yoyodyne" else None), 200))
        assert all(line["params"] and line["command"] for line in lines)
        if path.stem in GRIDS:
            assert len(lines) == len({json.dumps(line["params"]) for line in lines}) == GRIDS[path.stem]


def log_uniform(low, high):
    return stats.loguniform(low, high).cdf


LAWS = {
    "uniform, min: -1, max: 3": stats.uniform(-1, 4).cdf,
    "log_uniform_values, min: 1, max: 20": log_uniform(1, 20),
    "log_uniform, min: -1, max: 2": log_uniform(math.exp(-1), math.exp(2)),
    "normal, mu: 2, sigma: 3": stats.norm(2, 3).cdf,
    "normal": stats.norm().cdf,
    "log_normal, mu: 0.5, sigma: 0.7": stats.lognorm(0.7, scale=math.exp(0.5)).cdf,
    "beta, a: 2, b: 5": stats.beta(2, 5).cdf,
}
INVERSES = {
    "inv_log_uniform_values, min: 1e-4, max: 1": log_uniform(1e-4, 1),
    "inv_log_uniform, min: -1, max: 2": log_uniform(math.exp(-2), math.exp(1)),
}


@pytest.mark.parametrize("spec", LAWS | INVERSES)
def test_a_continuous_distribution_follows_its_law(spec):
    assert stats.kstest(draws(f"distribution: {spec}"), (LAWS | INVERSES)[spec]).pvalue > 0.001


@pytest.mark.parametrize("spec", LAWS)
def test_a_quantized_distribution_is_its_law_rounded(spec):
    q = 0.15 if "beta" in spec else 1.5
    values = draws(f"distribution: q_{spec}, q: {q}")
    counts = collections.Counter(round(value / q) for value in values)
    assert all(value == pytest.approx(q * round(value / q)) for value in values)
    for n in range(min(counts) - 1, max(counts) + 2):
        chance = LAWS[spec]((n + 0.5) * q) - LAWS[spec]((n - 0.5) * q)
        assert stats.binomtest(counts[n], len(values), chance).pvalue > 1e-4


@pytest.mark.parametrize(
    ("spec", "chances"),
    [
        ("min: 2, max: 4", {2: 1 / 3, 3: 1 / 3, 4: 1 / 3}),
        ("min: '2', max: '3'", {2: 0.5, 3: 0.5}),
        ("values: [a, null]", {"a": 0.5, None: 0.5}),
        ("values: [a, b], probabilities: [0.9, 0.1]", {"a": 0.9, "b": 0.1}),
        ("value: 1e-4", {1e-4: 1}),
    ],
)
def test_a_discrete_distribution_has_its_chances(spec, chances):
    arguments = read(f"{HEAD}parameters:\n  x: {{{spec}}}\n  y: {{min: 0.0, max: 1.0}}")
    counts = collections.Counter(line["params"]["x"] for line in samples(arguments | {"seed": 0}, 2000))
    assert counts.keys() == chances.keys()
    assert all(stats.binomtest(counts[value], 2000, p).pvalue > 0.001 for value, p in chances.items())


def test_types_and_grid_steps():
    assert {type(value) for value in draws("distribution: q_uniform, min: 0, max: 900, q: 2", 20)} == {int}
    assert {type(value) for value in draws("distribution: q_uniform, min: 0, max: 900", 20)} == {float}
    grid = HEAD.replace("random", "grid")
    assert draws("distribution: q_uniform, min: 0.1, max: 0.4, q: 0.1", head=grid) == [0.1, 0.2, 0.3]
    assert draws("values: [1e-4, 1_000, !!float 1e-3, None, '1e-4']", head=grid) == [
        1e-4,
        1000,
        1e-3,
        "None",
        "1e-4",
    ]


@pytest.mark.parametrize(
    ("early", "rungs"),
    [
        ("min_iter: '2'", [2, 6, 18]),
        ("max_iter: 27, s: 2, min_iter: 1", [3, 9]),
        ("max_iter: 5, s: 3, eta: 2", [1, 2]),
    ],
)
def test_early_termination_has_wandbs_rungs(early, rungs):
    text = f"{HEAD}parameters: {{x: {{value: 1}}}}\nearly_terminate: {{type: hyperband, {early}}}"
    assert read(text)["pruner"].at[:3] == rungs


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("${args}", ["--lr=1e-05", "--aug=True", "--amp=False", "--opt={'b': 0.9}"]),
        ("${args_no_hyphens}", ["lr=1e-05", "aug=True", "amp=False", "opt.b=0.9"]),
        ("${args_append_hydra}", ["+lr=1e-05", "+aug=True", "+amp=False", "+opt.b=0.9"]),
        ("${args_override_hydra}", ["++lr=1e-05", "++aug=True", "++amp=False", "++opt.b=0.9"]),
        ("${args_no_equals}", ["--lr", "1e-05", "--aug", "True", "--amp", "False", "--opt", "{'b': 0.9}"]),
        ("${args_no_boolean_flags}", ["--lr=1e-05", "--aug", "--opt={'b': 0.9}"]),
        ("${args_json}", ['{"lr": 1e-05, "aug": true, "amp": false, "opt": {"b": 0.9}}']),
        ("a${envvar:COLOUR}/${lr}/${run_id}/${other}", ["ared/1e-05/sample-0/${other}"]),
        ("${interpreter}", [sys.executable]),
    ],
)
def test_macros(item, expected, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    space = {"lr": 1e-5, "aug": True, "amp": False, "opt": {"b": 0.9}}
    (line,) = samples({"objective": ["run", item], "space": space}, 1)
    assert line["command"] == ["run", *expected]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("program: a.py\nmethod: bayess\nparameters: {x: {value: 1}}", "line 2: .*Did you mean 'bayes'"),
        (f"{HEAD}parameters:\n  x:\n    min: 3\n    max: 1", "line 4: parameter 'x'.*Swap them"),
        (f"{HEAD}parameters:\n  x: [1, 2]", r"line 4: .*values: \[1, 2\]"),
        (f"{HEAD}parameters:\n  x:\n    distribution: unifrom", "line 4: .*Did you mean 'uniform'"),
        (f"{HEAD}parameters:\n\tx: 1", "line 4: .*not tabs"),
        (f"{HEAD}parameters:\n  x: {{value: 1}}\n  x: {{value: 2}}", "line 5: .*line 4"),
        (
            f"{HEAD}command: [run, '${{arg}}']\nparameters: {{x: {{value: 1}}}}",
            "line 3: .*Did you mean 'args'",
        ),
        ("method: grid\nparameters: {x: {value: 1}}", "give --program"),
        (f"{HEAD}parameters: !!python/object/apply:os.mkdir [hacked]", "line 3"),
        (f"{HEAD}{ONE}metric: {{name: a, goal: up}}", "line 4: .*`goal: maximize`"),
        (f"{HEAD}{ONE}metric: {{name: a, direction: maximize}}", "line 4: 'direction'.*goal"),
        (f"{HEAD}{ONE}early_terminat: {{min_iter: 1}}", "line 4: .*Did you mean 'early_terminate'"),
        (f"{HEAD}{ONE}count: 5", "line 4: .*`run_cap:`"),
        (f"{HEAD}{ONE}y: {{values: [1]}}", "line 4: .*Indent it"),
        (f"{HEAD}parameters: {{x: {{min: 1, max: 9, distrbution: uniform}}}}", "Did you mean 'distribution'"),
        (f"{HEAD}parameters: {{x: {{min: 1, max: 9, q: 2}}}}", "`distribution: q_uniform`"),
        (f"{HEAD}parameters: {{x: {{distribution: log_uniform, min: 0.1, max: 10}}}}", "log_uniform_values"),
        (
            f"{HEAD}parameters: {{x: {{distribution: q_log_uniform, min: 16, max: 64}}}}",
            "q_log_uniform_values",
        ),
        ("", "the file is empty"),
        (f"```yaml\n{HEAD}```", "line 1: .*Remove the lines of ```"),
        ("program:\xa0a.py\nmethod: grid", "non-breaking spaces"),
        ("x: " + "[" * 5000, "nested more than 32"),
        ("#" * (2 << 20), "larger than 1 MB"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases expanded",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_names_the_file_the_line_and_the_fix(text, words):
    with pytest.raises(js.SweepError, match=f"sweep.yaml.*{words}"):
        read(text)
    assert not Path("hacked").exists()


def test_a_key_that_cannot_change_the_search_is_only_a_warning():
    with pytest.warns(UserWarning, match="'foo' is not a known key"):
        assert read(f"{HEAD}{ONE}metric: {{name: a, goal: Max}}\nfoo: 1\n")["maximize"] == "a"


def test_a_changed_file_is_a_new_sweep_and_an_earlier_one_goes_on():
    write("train.py", "import sys; sys.argv[1]; print('a: 1')")
    for value, goal, cap in ((1, "min", 1), (2, "min", 1), (1, "max", 1), (1, "min", 2)):
        more = f"name: s\nrun_cap: {cap}\nmetric: {{name: a, goal: {goal}}}"
        cli("run", write("sweep.yaml", f"{HEAD}parameters: {{x: {{min: 0.0, max: {value}}}}}\n{more}"))
    assert {path.name: len(js.open(path).trials) for path in Path("sweeps").glob("s*")} == {
        "s": 2,
        "s-2": 1,
        "s-3": 1,
    }


@pytest.mark.parametrize(
    "saved", [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    text = f"# Größe\n{HEAD}parameters:\n  größe:\n    values: [é, 1e-4]  \n"
    Path("saved.yaml").write_bytes(text.replace("\n", saved[1]).encode(saved[0]))
    assert read_sweep_file(Path("saved.yaml")) == read(text)


def test_a_grid_of_a_billion_points_starts():
    write("train.py", "import sys; sys.argv[1]; print('value: 1')")
    write(
        "sweep.yaml",
        "program: train.py\nmethod: grid\nparameters:\n"
        + "".join(f"  {n}: {{min: 1, max: 1000}}\n" for n in "abc"),
    )
    cli("run", "sweep.yaml", "--trials", 3, "--name", "s")
    assert [trial.params for trial in js.open("s").trials] == [{"a": 1, "b": 1, "c": c} for c in (1, 2, 3)]
