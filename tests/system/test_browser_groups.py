"""A grid of experiments in the panel, in a real browser."""

import pytest
from rigs.sweep_notebook import Notebook

pytestmark = pytest.mark.browser

GRID = "%sweep train lr=loguniform(1e-4,1) --each kind=adam,sgd --each width=32,64 --minimize loss --trials 3 --name s"


def test_from_the_grid_to_one_group_and_to_the_table():
    with Notebook(GRID, gate=999) as lab:
        lab.run(1)
        lab.shows("12 of 12 done")
        lab.click("kind=sgd, width=32")
        lab.until(lambda: sorted(map(int, lab.column(0))) == [2, 6, 10])
        lab.click("Show all groups")
        lab.until(lambda: len(lab.column(0)) == 8)
        lab.click("Confirm")
        lab.click("Start")
        lab.shows("20 of 20 done")
        lab.click("Show the table")
        assert r"\toprule" in lab.wait_for(".js-listing .js-code").inner_text()
        lab.screenshot("groups.png", 1)
        assert lab.page_errors == []
