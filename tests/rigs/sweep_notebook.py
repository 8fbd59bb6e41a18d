"""A notebook that has an objective, and the means to click through a panel."""

import os

import jupysweep as js
from rigs.lab import Lab

SETUP = """
%load_ext jupysweep
import os, time, jupysweep as js
from typing import Literal

def train(lr=1e-3, width=64, kind: Literal["adam", "sgd"] = "adam", epochs=3):
    number = js.current().number
    for epoch in range(1, epochs + 1):
        print("epoch", epoch, "<i>of</i>", number)
        js.report(loss=lr + 1 / epoch, acc=epoch / width, pid=os.getpid())
        while number >= os.path.getsize(".gate"):
            time.sleep(0.02)
    if os.path.exists(f"fail-{number}"):
        raise ValueError("<b>bad</b> luck")
"""
SWEEP = "%sweep train lr=loguniform(1e-5,1e-1) width=32,64 --minimize loss --slots 2 --name s"


class Notebook(Lab):
    """Cell 0 defines `train`, whose trials from number `gate` on wait after their first report."""

    def __init__(self, *cells, gate=0, viewport=(1280, 1800), files=(), **options):
        super().__init__(
            [SETUP, *cells], files={".gate": "x" * gate, **dict(files)}, viewport=viewport, **options
        )

    def __enter__(self):
        super().__enter__().run(0)
        return self

    def __exit__(self, kind, *rest):
        if kind:
            self.screenshot("failure.png")
            print(self.page.locator("body").inner_text())
        super().__exit__(kind, *rest)

    def open_gate(self, number=999):
        os.truncate(self.root / ".gate", number)

    def sweep(self, name="s"):
        self.wait_until(lambda: list(self.root.glob(f"sweeps/{name}/ledger/1.json")), "the sweep to start")
        return js.open(self.root / "sweeps" / name)

    def click(self, name, index=1):
        self.cell(index).get_by_role("button", name=name, exact=True).click()

    def type(self, field, text, nth=0):
        self.cell(1).locator(f".js-in-{field} input").nth(nth).fill(text)

    def choose(self, field, option, nth=0):
        self.cell(1).locator(f".js-in-{field} select").nth(nth).select_option(label=option)

    def until(self, check):
        self.wait_until(check, f"line {check.__code__.co_firstlineno}")

    def shows(self, text, index=1):
        self.wait_for_text(index, text)

    def picture(self):
        return self.cell(1).locator(".js-plot .js-content").inner_html()

    def column(self, position):
        rows = "rows => rows.map(row => [...row.cells].map(each => each.innerText))"
        return [row[position] for row in self.cell(1).locator(".js-grid tr[data-act]").evaluate_all(rows)]

    def plot(self, tab, kind):
        self.click(tab)
        self.wait_for(f".js-live img[alt='The {kind} plot']")

    def mark(self):
        """Where on the page the chosen trial's point is."""
        find = "() => document.querySelector('circle.js-marked')?.getBoundingClientRect().toJSON()"
        box = self.page.wait_for_function(find).json_value()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def edit(self, index, old, new):
        self.page.evaluate(
            """([index, old, now]) => {
                const cell = window.jupyterapp.shell.currentWidget.content.widgets[index].model.sharedModel;
                cell.setSource(cell.getSource().replace(old, now));
            }""",
            [index, old, new],
        )
