"""All the sweeps of a root together, and a comparison as a page."""

import json
import re
import shutil

import numpy
import pytest
from support import cli, main_program

import jupysweep as js
from jupysweep.record.store import Store


def made(name, offset=0, **more):
    def train(x):
        for step in (1, 2):
            js.report(value=offset + x / step, scan=js.Image(numpy.eye(4)))

    return js.Sweep(train, {"x": [2, 4]}, name=name, sampler="grid", **more).run()


def test_sweeps_come_newest_first_and_a_summary_follows_every_change(monkeypatch):
    first, _ = made("res-a", note="<b>first"), made("vit", 5)
    assert (js.sweeps().names, js.sweeps("res*").names) == (["vit", "res-a"], ["res-a"])
    assert js.sweeps()[1].path == js.sweeps()["res-a"].path == first.path

    def rows():
        return js.sweeps().to_dataframe()[["name", "value", "done", "note"]].fillna("").values.tolist()

    with monkeypatch.context() as patched:
        patched.delattr(Store, "__init__")  # No ledger is read.
        assert rows() == [["vit", 6, 2, ""], ["res-a", 1, 2, "<b>first"]]
    first.enqueue({"x": 1})
    first.update(trials=3)
    first.run()
    shutil.rmtree("sweeps/vit")
    made("vit", 7)
    assert rows() == [["vit", 8, 2, ""], ["res-a", 0.5, 3, "<b>first"]]
    (first.path.parent / ".summaries/vit.json").write_text("[")
    (first.path / "sweep.json").write_text("[")
    assert [row["status"] for row in json.loads(cli("list", "--json").stdout)] == ["unreadable", "finished"]


def test_results_of_code_that_was_replaced_are_marked():
    program = "s = js.Sweep(lambda x, seed=0: x + seed + {}, {{'x': [1, 2]}}, name='s')\n"
    main_program(program.format(0) + "s.run().confirm(top=1, repeats=2).run()")
    assert js.sweeps().to_dataframe().superseded_by.isna().all()
    main_program(program.format(9) + "s.discard_results()")
    assert "its code was replaced in s" in cli("list").stdout
    assert "code replaced in s" in js.sweeps()._page().html()


def test_viewing_unpickles_nothing(monkeypatch):
    made("a"), made("b", 1)
    for name in ("pickle.loads", "pickle.load", "pickle.Unpickler", "cloudpickle.loads"):
        monkeypatch.setattr(name, lambda *_, **__: pytest.fail("it unpickled"))
    page = js.sweeps()._page()
    for action, value in (("tick", "a"), ("tick", "b"), ("open", "a"), ("tab", "differences")):
        page.act(action, value)
    for each in page.family():
        list(each.update(False))
    assert "offset" in page.html() and "2 of 2 done" in page.html()


def test_a_comparison_is_one_page_that_fetches_nothing(workdir):
    made("a", note="the <i>baseline"), made("b", 1, seed=3)
    cli("compare", "a", "b", "--html", "out.html")
    page = (workdir / "out.html").read_text()
    headings = ["Results", "Figures", "Pictures", "The best parameters", "Settings"]
    assert re.findall("<h2>(.*?)</h2>", page) == headings and "the &lt;i&gt;baseline" in page
    assert re.findall('(?:src|href)="(.{11})', page) == ["data:image/"] * 4
