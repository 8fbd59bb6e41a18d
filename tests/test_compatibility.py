"""The two promises: released programs keep working, and released folders keep opening."""

import ast
import inspect
import json
import shutil
from pathlib import Path

import pytest
from support import REPOSITORY, states, steps

import jupysweep as js
from jupysweep.cli.commands import cli
from jupysweep.notebook.magic import _PARSER
from jupysweep.trial.process.api import Current

FIXTURES = Path(__file__).with_name("fixtures")


def arguments(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        by_position = (
            f" at {position}" if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
        )
        default = f" = {each.default!r}" if isinstance(each.default, None | int | str | tuple) else ""
        yield f"{name} takes {each.name}{by_position}{default}"


def public(trial):
    for name in js.__all__:
        yield f"js.{name}"
        yield from arguments(f"js.{name}", getattr(js, name)) if name != "SweepError" else ()
    for name in (name for name in dir(js.Sweep) if not name.startswith("_")):
        yield f"sweep.{name}"
        yield from (
            arguments(f"sweep.{name}", getattr(js.Sweep, name)) if callable(getattr(js.Sweep, name)) else ()
        )
    yield from (f"trial.{name}" for name in dir(trial) if not name.startswith("_"))
    yield from (f"status --json has {name}" for name in trial.to_json())
    yield from (f"current().{name}" for name in [*Current.__annotations__, "params"] if name[0] != "_")
    for name, command in {**cli.commands, "%sweep": _PARSER}.items():
        yield f"command {name}"
        yield from (
            f"command {name} {flag}"
            for param in command.params
            for flag in param.opts
            if flag.startswith("--")
        )


@pytest.fixture
def old():
    return shutil.copytree(FIXTURES / "format-1", Path("sweeps/old"))


def test_the_public_names_arguments_and_flags_are_the_pinned_ones(old):
    assert sorted(public(js.open(old).best)) == (FIXTURES / "public.txt").read_text().splitlines()


def test_a_folder_of_format_1_opens_whole(old):
    sweep = js.open(old)
    assert (sweep.status, states(sweep)) == ("idle", ["complete", "pruned", "failed", "waiting"])
    best, _, failed, waiting = sweep.trials
    assert (sweep.best, best.params, best.metrics) == (best, {"x": 2, "net": {"depth": 1}}, {"loss": 2.25})
    assert (steps(best), best.restore(), best.log) == ([1, 2, 3, 4], 4, "x is 2\n")
    assert (best.dir / "note.txt").read_text() == "kept"
    assert "ValueError: four" in failed.error
    assert (steps(waiting), waiting.restore()) == ([1, 2], 2)


def test_a_folder_of_format_1_goes_on(old):
    def train(x, net):
        for step in range((js.restore() or 0) + 1, 5):
            js.report(loss=x + 1 / step, resumed=True, checkpoint=step)

    space = {"x": [2, 3, 4, 1, 5], "net": {"depth": 1}}
    with pytest.warns(UserWarning, match="changed code"):
        sweep = js.Sweep(train, space, name="old", minimize="loss", sampler="grid", pruner="asha")
    assert states(sweep.run()) == ["complete", "pruned", "failed", "complete", "pruned"]
    assert ["resumed" in row for row in sweep.best.history] == [False, False, True, True]


def test_a_newer_format_is_refused_by_name(old):
    (old / "sweep.json").write_text(json.dumps({"format": 99, "id": "x"}))
    with pytest.raises(js.SweepError, match=r"format 99.*Upgrade jupysweep"):
        js.open(old)


def test_imports_point_one_way():
    layers = [
        "notebook cli __main__ lightning",
        "sweep waiting",
        "driver views",
        "clusters search",
        "record trial",
        "spec",
        "errors permissions",
    ]
    depth = {name: n for n, names in enumerate(layers) for name in names.split()}
    upward = set()
    for path in (REPOSITORY / "jupysweep").rglob("*.py"):
        own = path.relative_to(REPOSITORY / "jupysweep").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("jupysweep."):
                other = node.module.split(".")[1]
                upward |= {(own, other)} if depth[other] < depth.get(own, 0) else set()
    assert upward == {("sweep", "notebook"), ("spec", "clusters")}
