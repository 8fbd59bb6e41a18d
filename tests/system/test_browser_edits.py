"""The loop of editing and running again in JupyterLab, with a count of the trials that are paid for."""

import pytest
from rigs.sweep_notebook import Notebook

pytestmark = pytest.mark.browser

TRAIN = "def fit(x):\n    %s\n"
FIRST = "total = sum(DATA)\n    return (x - total) ** 2"
SWEEP = "%sweep fit x=1,2,3 --on-edit ask --slots 2"
EDITS = {
    "print": TRAIN % f"print('hello')\n    {FIRST}",
    "rename": TRAIN % "print('hello')\n    goal = sum(DATA)\n    return (x - goal) ** 2",
    "data": "DATA = [1, 2]",
    "fix": TRAIN % "return abs(x - sum(DATA) / 2)",
}


def test_a_print_a_rename_new_data_and_a_real_fix():
    cells = [
        f"DATA = [1, 1]\n{TRAIN % FIRST}",
        SWEEP,
        *(each for edit in EDITS.values() for each in (edit, SWEEP)),
    ]
    with Notebook(*cells) as lab:
        lab.run(1), lab.run(2)
        sweep = lab.sweep("fit-1")
        lab.shows("3 of 3 done", 2)

        def edit(index, *texts):
            lab.run(index - 1), lab.run(index)
            for text in ("Nothing starts until you choose", *texts):
                lab.shows(text, index)

        edit(4, "At stake: 3 trials", "+    print('hello')")
        lab.screenshot("question.png")
        lab.click("Keep results", 4)
        lab.until(lambda: sweep.status == "finished")

        edit(6, "+    goal = sum(DATA)")
        lab.click("Check the best trial", 6)
        lab.shows("the results are kept", 6)
        assert (len(sweep.trials), sweep.best.params) == (3, {"x": 2})

        edit(8, 'ignore=["DATA"]')
        lab.click("Check the best trial", 8)
        lab.shows("gave value 0 before the edit, and gives 1", 8)
        assert len(sweep.trials) == 3

        edit(10, "+    return abs(")
        lab.click("Discard results", 10)
        lab.click("Start", 10)
        lab.until(lambda: (sweep.status, len(sweep.trials)) == ("finished", 6))
        lab.click("Versions", 10)
        lab.shows("The edit that made", 10)
        lab.screenshot("versions.png")
        assert [len(each.trials) for each in sweep.versions] == [3, 3]


def test_the_line_beside_start_follows_cells_and_files():
    first = "open('helper.py', 'w').write('N = 1')\nimport helper\nDATA = 1\ndef fit(x=1): return x + DATA + helper.N"
    with Notebook(first, "%sweep fit --trials 2", "DATA = 2", "DATA = 1") as lab:
        lab.run(1), lab.run(2)
        lab.click("Start sweep", 2)
        lab.shows("2 of 2 done", 2)
        lab.click("Edit settings", 2)
        lab.shows("This shows fit-1", 2)
        lab.shows('name="fit-1"', 2)
        lab.run(3)
        lab.shows("DATA has changed. This runs fit-1 again, in place of its 2 trials", 2)
        lab.run(4)
        lab.shows("This shows fit-1", 2)
        (lab.root / "helper.py").write_text("N = 22")
        lab.shows("helper.py has changed", 2)
