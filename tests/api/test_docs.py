"""The manual's examples run, and its links lead somewhere.

A page's `python` and `sh` blocks run in order in one folder. A block that starts with a file's name is that file.
"""

import inspect
import itertools
import re
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY, python, write

import jupysweep as js
from jupysweep.record.folder import sweeps_in
from jupysweep.views.trial import Trial

pytestmark = pytest.mark.slow

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
MARKS = {
    "slurm": pytest.mark.slurm,
    "arrays": pytest.mark.slurm,
    "tutorial": pytest.mark.slurm,
    "gpus": pytest.mark.torch,
    "ssh": pytest.mark.ssh,
}


def blocks(page):
    return re.findall(r"(?ms)^```(python|sh|yaml)\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.fixture
def gpu_hosts(hosts):
    config = hosts.home / ".ssh/config"
    config.write_text(re.sub(r"Host h(\d)", r"Host gpu\1", config.read_text()))


@pytest.mark.parametrize(
    "page", [pytest.param(p, marks=MARKS.get(p.stem, []), id=p.stem) for p in PAGES if blocks(p)]
)
def test_a_pages_examples_run(page, request):
    if needs := {"slurm": "cluster", "arrays": "cluster", "tutorial": "cluster", "ssh": "gpu_hosts"}.get(
        page.stem
    ):
        request.getfixturevalue(needs)
    programs = []
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.(py|yaml))\n", text):
            write(named[1], text)
        elif language != "yaml":
            programs.append((language, text))
    for language, group in itertools.groupby(programs, lambda block: block[0]):
        text = "\n".join(text for _, text in group)
        python(write("example.py", text)) if language == "python" else subprocess.run(
            ["bash", "-ec", text], check=True
        )
    sweeps = [js.open(path) for path in sweeps_in(Path("sweeps"))]
    assert sweeps
    errors = [trial.error for sweep in sweeps for trial in sweep.trials if trial.error]
    assert len(errors) == (page.stem == "troubleshooting"), errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8")


def test_each_page_that_a_message_names_exists():
    source = " ".join(file.read_text(encoding="utf-8") for file in (REPOSITORY / "jupysweep").rglob("*.py"))
    named = set(re.findall(r"""\bsee\(["'](\w+)["']\)""", source))
    assert len(named) > 10 and named <= {page.stem for page in PAGES}


def test_every_public_name_is_in_the_reference_and_says_what_each_argument_does():
    reference = (REPOSITORY / "docs/reference.md").read_text()
    hidden = "|".join(re.findall(r"!\^\((.*)\)\$", reference)).split("|")
    named = [getattr(js, name) for name in js._HOMES]
    assert not [each for each in named if f"::: {each.__module__}.{each.__name__}\n" not in reference]
    for owner in (js.Sweep, Trial):
        members = inspect.getmembers(owner, inspect.isfunction)
        named += [each for name, each in members if name[0] != "_" and name not in hidden]
    for each in set(named) - {js.SweepError, js.SlurmArray}:
        described = re.findall(r"(?m)^    \**(\w+): ", inspect.getdoc(each))
        assert set(inspect.signature(each).parameters) - {"self"} <= set(described), each
