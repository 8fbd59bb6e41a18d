"""The two promises: released programs keep working, and released folders keep opening."""

import ast
import functools
import inspect
import io
import json
import pkgutil
import pydoc
import re
import shutil
import sys
import types
import zlib
from pathlib import Path

import cloudpickle
import pytest
from support import FIXTURES, REPOSITORY, cli, states, steps

import jupysweep as js
from jupysweep.cli.main import cli as commands
from jupysweep.notebook.magic import _PARSER
from jupysweep.project.pickles import Unpickler
from jupysweep.project.source_hash import source_hash
from jupysweep.trial.process.api import Current
from jupysweep.version import PROTOCOL

PINNED = (FIXTURES / "public.txt").read_text().splitlines()


def signature(function):
    """Each argument as it is pinned: `name@position=default`."""
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            place = "" if each.kind is each.KEYWORD_ONLY else f"@{position}"
            yield each.name + place + ("" if each.default is each.empty else f"={each.default!r}")
            yield each.name + place
            yield each.name


def is_kept(line, owners):
    name, *parts = line.split()
    if name == "command":
        command = _PARSER if parts[0] == "%sweep" else commands.commands[parts[0]]
        return set(parts[1:]) <= {flag for param in command.params for flag in param.opts}
    if name == "json":
        return set(parts) <= owners["json"].keys()
    first, *rest = name.split(".")
    found = functools.reduce(inspect.getattr_static if first == "current" else getattr, rest, owners[first])
    return not parts or set(parts) <= set(signature(found))


@pytest.fixture
def old():
    return shutil.copytree(FIXTURES / "format-1", Path("sweeps/old"))


def test_what_the_docs_have_shown_is_still_there(old):
    sweep = js.open(old)
    owners = {
        "js": js,
        "sweep": sweep,
        "trial": sweep.best,
        "usage": sweep.usage,
        "parameter": js.uniform(0, 1),
        "builder": js.Builder(lambda x=1: x),
        "current": Current(0, 0, "", Path(), 0, 1, {}),
        "json": json.loads(cli("status", "old", "--json").stdout)["best"],
    }
    assert [line for line in PINNED if not line.startswith("lightning") and not is_kept(line, owners)] == []


@pytest.mark.torch
def test_the_callback_is_still_there():
    from jupysweep import lightning

    assert [is_kept(line, {"lightning": lightning}) for line in PINNED if line.startswith("lightning")] == [
        True
    ]


@pytest.mark.torch
def test_only_what_the_docs_show_is_pinned():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    texts = [page.read_text() for page in pages]
    # The site's reference is generated from these.
    for name in re.findall(r"(?m)^::: (jupysweep\S+)", " ".join(texts)):
        texts.append(pydoc.render_doc(pkgutil.resolve_name(name), renderer=pydoc.plaintext))
    texts += [flag for each in commands.commands.values() for param in each.params for flag in param.opts]
    words = set(re.findall(r"\w+", " ".join(texts).replace("-", "_")))
    pinned = {
        word
        for line in PINNED
        for word in re.findall(r"[a-z]\w+", re.sub(r"=\S+", "", line).replace("-", "_"), re.I)
    }
    assert pinned - words - {word.lstrip("_") for word in words} == set()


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
    assert json.loads((old / "sweep.json").read_text())["format"] == 3
    assert ["resumed" in row for row in sweep.best.history] == [False, False, True, True]


def test_a_folder_of_format_2_opens_whole_and_goes_on():
    shutil.copytree(FIXTURES / "format-2", "project")
    sweep = js.open("project/sweeps/old")
    assert states(sweep) == ["complete"] * 4 + ["failed", "failed", "complete", "waiting"]
    assert [each.earlier for each in sweep.trials] == [True] * 2 + [False] * 6
    best, waiting = sweep.best, sweep.trials[-1]
    assert (best.params, best.metrics, best.best_step) == ({"size": [1, 1], "seed": 1}, {"loss": 3}, 2)
    assert (steps(best), best.restore(), best.log, (best.dir / "model.txt").read_text()) == (
        [1, 2, 3],
        2,
        "training\n",
        "2",
    )
    assert (sweep.note, sweep.candidates[0].mean, steps(waiting)) == (
        "a note",
        2.5,
        [1],
    ) and best.usage.peak_memory
    assert "ValueError: four" in sweep.trials[4].error
    if sys.version_info[:2] == (3, 4019401665):  # That pickled its objects.
        Path("project/model.py").write_text("raise SystemExit('not the frozen one')")
        resumed = sweep.run().trials[-1]
        assert (resumed.state, steps(resumed), resumed.metrics) == ("complete", [1, 2, 3], {"loss": 7})
        assert "old: finished" in Path("project/told").read_text()


def test_a_folder_of_format_3_opens_whole_and_resumes():
    shutil.copytree(FIXTURES / "format-3", "project")
    sweep = js.open("project/sweeps/old")
    assert states(sweep) == ["complete"] * 4 + ["waiting"]
    assert [(each.trials, each.counts, each.changes) for each in sweep.versions] == [
        ([0, 1], False, []),
        ([2, 3, 4], True, ["model.py"]),
    ]
    assert "+SCALE = 1" in cli("diff", sweep.path).stdout
    assert (sweep.best.metrics, (sweep.best.dir / "model.txt").read_text()) == ({"loss": 6}, "1")
    assert [each.read_text() for each in (sweep.path / "originals").iterdir()] == ["by hand"]
    resumed = sweep.run().trials[-1]
    assert (steps(resumed), resumed.metrics, len(sweep.trials)) == ([1, 2], {"loss": 8}, 5)


def test_the_experiments_of_format_3_open_whole_and_resume():
    shutil.copytree(FIXTURES / "format-3-experiments", "project")
    search, fine = js.open("project/sweeps/search"), js.open("project/sweeps/fine")
    assert states(search) == ["complete"] * 7 + ["discarded"]
    assert [(each.params, each.candidates[0].mean) for each in search.groups] == [
        ({"method": "a"}, 2.5),
        ({"method": "bb"}, 3.5),
    ]
    first = search.trials[0]
    assert (first.restore(), first.resources.memory) == ({"loss": 2}, "1GB")
    assert [(each.name, each.path.read_bytes()[1:4]) for each in first.media] == [("picture", b"PNG")]
    with pytest.raises(js.SweepError, match="is an input of"):
        search.delete()
    fine.update(trials=2)
    assert [trial.metrics["loss"] for trial in fine.run().trials] == [6, 9]


def test_source_has_the_same_hash_in_each_python():
    code = (
        b"from a import b\nclass C:\n    def f(self, x=None, *y):\n        return [x or 0, f'{x!r} {y}', '']"
    )
    assert source_hash("model.py", code) == "3f6e74ddcb1e"


def test_a_pickle_of_format_1_finds_what_it_took_from_jupysweep():
    assert Unpickler(io.BytesIO(b"cjupysweep.trial.api\nreport\n.")).load() is js.report


def test_a_newer_format_is_refused_by_name(old):
    (old / "sweep.json").write_text(json.dumps({"format": 99, "id": "x"}))
    with pytest.raises(js.SweepError, match=r"format 99.*Upgrade jupysweep"):
        js.open(old)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"op": "teleport"}, "entry 'teleport' in .*12.json"),
        ({"op": "update", "set": {"mood": 1}}, "setting 'mood'"),
    ],
)
def test_a_later_releases_entry_is_refused_by_name_and_its_fact_is_skipped(old, entry, words):
    before = js.open(old).to_dataframe()
    with next(old.glob("drivers/*.jsonl")).open("a") as log:
        log.write('{"op": "weather", "trial": 0}\n')
    assert js.open(old).to_dataframe().equals(before)
    (old / "ledger/12.json").write_text(json.dumps([entry]))
    with pytest.raises(js.SweepError, match=f"{words}.*Upgrade jupysweep"):
        js.open(old)


def test_the_protocol_number_follows_the_messages():
    """If this fails, raise `PROTOCOL` unless no release has had its number, and put the new hash here."""
    tree = ast.parse((REPOSITORY / "jupysweep/trial/protocol.py").read_text())
    fields = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]
    assert (PROTOCOL, zlib.crc32(" ".join(sorted(fields)).encode())) == (3, 4019401665)


def test_the_entries_in_a_pack_are_upgraded_too(monkeypatch, old):
    before = js.open(old).to_dataframe()
    lines = [(old / f"ledger/{number}.json").read_bytes() for number in range(4)]
    (old / "ledger/0-3.jsonl").write_bytes(b"\n".join(lines))
    for number in range(4):
        (old / f"ledger/{number}.json").unlink()
    for module in ("layout", "store"):
        monkeypatch.setattr(f"jupysweep.record.{module}.PACK", 4)
    sweep = js.open(old)
    assert sweep.to_dataframe().equals(before)
    with sweep.view.reading() as state:
        assert state.settings["objective"]["parts"] == {}


def test_a_pickle_that_only_happens_to_name_a_module_which_has_gone_loads(monkeypatch):
    clusters = [1, 2]

    def train():
        return js.current() or len(clusters)

    train.__code__ = train.__code__.replace(co_names=(*train.__code__.co_names, "clusters"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "jupysweep.clusters", types.ModuleType("jupysweep.clusters"))
        data = cloudpickle.dumps(train)
    assert b"jupysweep.clusters" in data and Unpickler(io.BytesIO(data)).load()() == 2
