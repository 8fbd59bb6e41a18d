"""The example notebooks run, and each tunes its model."""

import re

import nbclient
import nbformat
import pytest
from support import REPOSITORY

import jupysweep as js
from jupysweep.record.folder import sweeps_in

pytestmark = pytest.mark.slow

MARKS = {
    "slurm": [pytest.mark.slurm, pytest.mark.torch],
    "lightning-ddp": [pytest.mark.torch],
    "transformers": [pytest.mark.model],
}
NOTEBOOKS = sorted((REPOSITORY / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", [pytest.param(p, marks=MARKS.get(p.stem, []), id=p.stem) for p in NOTEBOOKS])
def test_a_notebook_runs(path, request, workdir, monkeypatch):
    if path.stem == "slurm":
        request.getfixturevalue("cluster")
    monkeypatch.setenv("IPYTHONDIR", str(workdir / "ipython"))
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=workdir)
    *_, sweep = map(js.open, sweeps_in(workdir / "sweeps"))
    if path.stem == "result":
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        assert sum(bool(line) for cell in code for line in cell.source.splitlines()) < 20
        latex = code[-2].outputs[0].text
        assert len(re.findall(r"0\.9\d+ \\pm 0\.0\d+", latex)) == 9 and latex.count(r"\mathbf") >= 3
    if path.stem == "pictures":
        assert [len(trial.media) for trial in sweep.trials] == [4] * 6
    assert not [trial.error for trial in sweep.trials if trial.error]
    assert all(group.best.metrics[sweep.view.definition.metrics[0]] > 0.7 for group in sweep.groups)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    snapshots = [each.data["text/html"] for each in outputs if "js-snapshot" in str(each.get("data"))]
    # A gallery has no status, and a builder that was not started saves nothing.
    snapshots = [html for html in snapshots if 'class="js-card"' in html and 'class="js-shelf' not in html]
    assert all('js-finished">' in html and "<img" in html for html in snapshots)
    assert snapshots
    for cell in notebook.cells:
        if ".plot(" in cell.source.splitlines()[-1] and cell.cell_type == "code":
            assert "image/png" in cell.outputs[-1].data
