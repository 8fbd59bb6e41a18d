"""Results explored in the panel, in a real browser."""

import ast

import pytest
from rigs.sweep_notebook import SWEEP, Notebook

import jupysweep as js

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("app", ["jupyterlab", "notebook"])
def test_hover_click_drag_and_search_only_here(app):
    busy = "while not os.path.exists('enough'): time.sleep(0.05)"
    with Notebook(SWEEP + " --trials 16 --sampler random --seed 1", busy, gate=999, app=app) as lab:
        (lab.root / "fail-3").touch()
        lab.run(1)
        lab.shows("16 of 16 done")
        sweep = lab.sweep()
        lab.plot("History", "history")
        lab.click("Trial 3")
        lab.wait_for(".js-detail .js-problem")
        lab.type("go-to", "7")
        lab.page.keyboard.press("Enter")
        lab.wait_for(".js-detail .js-name:has-text('Trial 7')")
        assert ast.literal_eval(lab.wait_for(".js-detail .js-code").inner_text()) == sweep.trials[7].params
        lab.wait_for(".js-chosen[data-value='7']")
        point = lab.mark()
        lab.click("Close")
        lab.until(lambda: not lab.cell(1).locator(".js-detail").is_visible())

        lab.start(2)  # So the kernel can answer nothing.
        lab.page.mouse.move(*point)
        assert "Trial 7, complete\nloss = " in lab.wait_for(".js-tip").inner_text()
        (lab.root / "enough").touch()
        lab.finish(2)
        lab.page.mouse.click(*point)
        lab.wait_for(".js-detail .js-name:has-text('Trial 7')")

        x, y = lab.mark()
        lab.page.mouse.move(x - 8, y - 8)
        lab.page.mouse.down()
        lab.page.mouse.move(x + 8, y + 8, steps=3)
        lab.page.mouse.up()
        lab.until(lambda: lab.column(0) == ["7"])
        lab.type("filter", "")
        lab.page.keyboard.type("lr<0.001 width=32")  # Key by key: none is a shortcut, or is typed over.
        chosen = {str(t.number) for t in sweep.trials if t.params["lr"] < 0.001 and t.params["width"] == 32}
        lab.until(lambda: set(lab.column(0)) == chosen)
        lab.click("Search only here")
        lab.shows("New trials draw from")
        params = lab.sweep().view.definition.space.params
        assert (params["lr"].low, params["lr"].high, params["width"].size) == (1e-5, 0.001, 1)
        assert [each for each in lab.page_errors if "'schema'" not in each] == []  # That is Notebook's own.


def test_candidates_versions_and_the_sweeps_that_buttons_make():
    with Notebook(SWEEP + " --trials 2 --repeats 2", gate=999) as lab:
        lab.run(1)
        lab.shows("4 of 4 done")
        lab.click("Candidates")
        lab.wait_for(".js-listing td:has-text('±')")
        lab.click("Show trial 1")
        for button, name in {"Rerun": "s-rerun-1", "Refine": "s-refine", "Confirm": "s-confirm"}.items():
            lab.cell(1).get_by_role("button", name=button, exact=True).first.click()
            lab.shows(f"{name} is below")
            assert js.open(lab.root / "sweeps" / name).status == "idle"
        lab.edit(0, "lr + 1", "lr + 2")
        lab.run(0)
        lab.run(1)
        lab.shows("4 of 4 done · 2 candidates · 4 of earlier code")
        lab.cell(1).get_by_role("button", name="Versions").first.click()
        lab.wait_for(".js-listing [data-act=keep]").click()
        lab.shows("8 of 8 done")


UNNAMED = """root => [...root.querySelectorAll("input, select, button")]
    .filter(each => each.offsetParent)
    .filter(each => !(each.getAttribute("aria-label") || each.labels[0]?.textContent.trim()))
    .filter(each => !(each.tagName == "BUTTON" && each.innerText.trim()))
    .map(each => each.outerHTML)"""
CLIPPED = """root => [...root.querySelectorAll(".js-card, .js-param")]
    .filter(each => each.offsetParent && each.scrollWidth > each.clientWidth + 1).map(each => each.className)"""


def test_every_control_has_a_label_and_a_key_and_a_narrow_page_is_legible():
    name = "a_parameter_whose_name_has_forty_letters"
    with Notebook("%sweep train --trials 3", gate=999, viewport=(700, 2200)) as lab:
        lab.page.evaluate("() => window.jupyterapp.shell.collapseLeft()")
        lab.run(1)
        lab.type("name", name, 1)
        error = lab.wait_for(".js-param.js-invalid .js-error")
        field = lab.cell(1).locator(".js-in-name input").nth(1)
        assert error.bounding_box()["width"] > 300
        assert field.evaluate("each => each.scrollWidth <= each.clientWidth")
        assert lab.cell(1).evaluate(UNNAMED) == lab.cell(1).evaluate(CLIPPED) == []
        lab.type("name", "width", 1)
        lab.until(lambda: lab.cell(1).get_by_role("button", name="Start sweep").is_enabled())
        for words in ("Start sweep", "Steer", "Show trial 1"):
            lab.cell(1).get_by_role("button", name=words, exact=True).press("Enter")
            lab.shows("3 of 3 done")
        lab.shows("Edit the space")
        lab.wait_for(".js-detail .js-name:has-text('Trial 1')")
        assert lab.cell(1).evaluate(UNNAMED) == lab.cell(1).evaluate(CLIPPED) == []
