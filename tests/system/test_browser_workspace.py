"""The gallery, the workspace and `jupysweep ui`, in a real browser."""

import re
import urllib.error
import urllib.request

import psutil
import pytest
from rigs.other_hosts import UI
from rigs.sweep_notebook import Notebook
from support import python, until

import jupysweep as js

pytestmark = pytest.mark.browser

PAINT = """
import os, time, numpy, jupysweep as js

def paint(lr, kind="adam"):
    while os.path.exists(".hold"):
        time.sleep(0.05)
    for epoch in (1, 2, 3):
        wave = numpy.sin(numpy.mgrid[:32, :32].sum(0) * lr * epoch)
        js.report(loss=lr + 1 / epoch + (kind == "sgd"), waves=js.Image(wave))

for name, kind, count in (("first", "adam", 40), ("second", "sgd", 3)):
    space = {"lr": js.uniform(0.05, 1), "kind": kind}
    js.Sweep(paint, space, name=name, minimize="loss", trials=count, sampler="random", note=f"with {kind}").run()
"""


def looks(lab, name, index):
    """Leave screenshots in both themes, wide and narrow."""
    for theme, width in (("Dark", 1280), ("Dark", 800), ("Light", 800), ("Light", 1280)):
        lab.set_theme(f"JupyterLab {theme}")
        lab.page.set_viewport_size({"width": width, "height": 1800})
        lab.screenshot(f"{name}-{theme}-{width}.png", index)


def test_the_gallery_and_the_workspace():
    cells = "js.open('first')", "js.open('first').gallery('waves', top=40)", "%sweep"
    with Notebook(*cells, files={"make.py": PAINT}) as lab:
        python("make.py", cwd=lab.root)
        lab.run(1)
        lab.click("Gallery")
        tiles = lab.cell(1).locator(".js-pictures .js-tile")
        lab.until(lambda: tiles.count() == 12 and tiles.first.locator("img").count())
        best, last = lab.sweep("first").best.number, tiles.first.locator("img").get_attribute("src")
        assert tiles.first.inner_text().split()[:4] == ["Trial", str(best), "step", "3"]
        lab.type("step", "0")
        lab.until(lambda: tiles.first.locator("img").get_attribute("src") != last)
        assert "step 1" in tiles.first.inner_text()
        lab.click(f"Trial {best}")
        lab.shows("3 files in")
        looks(lab, "gallery", 1)

        lab.run(2)
        tiles = lab.cell(2).locator(".js-live .js-tile")
        lab.until(lambda: tiles.count() == 40)
        tiles.first.scroll_into_view_if_needed()
        tiles.first.locator("img").wait_for()
        assert tiles.last.locator("img").count() == 0
        tiles.last.scroll_into_view_if_needed()
        tiles.last.locator("img").wait_for()

        lab.run(3)
        for name in ("first", "second"):
            lab.cell(3).get_by_role("checkbox", name=f"Compare {name}").click()
        lab.shows("Comparing first, second", 3)
        lab.wait_for(".js-workspace img[alt='The curves plot']")
        looks(lab, "workspace", 3)
        lab.click("Best against compute", 3)
        lab.wait_for(".js-workspace img[alt='The progress plot']")
        lab.click("Table", 3)
        lab.until(lambda: re.search(r"sweep\s+loss\s+n\s+first", lab.text(3)))
        lab.click("Differences", 3)
        lab.shows("second has the same code as first", 3)
        assert re.search(r"kind =\s+adam\s+sgd", lab.text(3))
        lab.cell(3).locator(".js-in-filter input").fill("SGD")
        lab.shows("1–1 of 1", 3)
        lab.click("second", 3)
        lab.shows("3 of 3 done", 3)
        assert lab.page_errors == []


def test_ui_needs_its_token_and_a_sweep_outlives_it(workdir):
    python("-c", PAINT.replace("40", "2"))
    js.open("second").update(trials=5)
    (workdir / ".hold").touch()
    with UI(workdir / "sweeps") as page:
        assert re.search(r"ssh -N -L (\d+):127.0.0.1:\1 ", page.server_log())
        server = psutil.Process(page._server.pid)
        sockets = [each for p in (server, *server.children(True)) for each in p.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        address = page.url.partition("?")[0]
        for path in ("", "?token=wrong", "api/kernels", "voila/files/jupysweep.ipynb"):
            try:
                assert "/login" in urllib.request.urlopen(address + path).url
            except urllib.error.HTTPError as error:
                assert error.code in (403, 404, 405)
        page.click("second")
        page.click("Start")
        page.shows("2 running")
        page.screenshot("ui.png")
        page._server.terminate()
        page._server.wait()
    (workdir / ".hold").unlink()
    until(lambda: js.open("second").status == "finished")
    assert len(js.open("second").trials) == 5
