"""Run the tutorial in JupyterLab, and save its pictures. Usage: PYTHONPATH=tests python docs/take_pictures.py"""

import re
from pathlib import Path

from rigs.lab import Lab

DOCS = Path(__file__).parent.absolute()
first, search, _, edit, table = re.findall(r"(?ms)^```python\n(.*?)^```", (DOCS / "tutorial.md").read_text())
asking = edit.partition("search.keep_results")[0] + "search"
figure = f"{table}final.plot('curves', by='solver').savefig({str(DOCS / 'curves.png')!r}, dpi=200)"

with Lab([first, search, asking, figure], viewport=(1280, 2400), scale=1.5) as lab:
    lab.run(0)
    for index, name in ((1, "panel"), (2, "question")):
        lab.run(index)
        lab.sleep(4)
        card = lab.cell(index).locator(".js-live").first
        card.evaluate("element => element.scrollIntoView()")
        box = card.bounding_box()
        lab.page.screenshot(path=DOCS / f"{name}.png", clip=box | {"height": min(box["height"], 720)})
    print(lab.run(3))
