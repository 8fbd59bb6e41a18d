"""The shape of the package, as docs/architecture.md gives it."""

import ast
import graphlib
import re

import pytest
from support import REPOSITORY

# Each package imports only from those on later lines.
LAYERS = [
    "__init__ __main__ lightning transformers keras xgboost lightgbm sklearn",
    "notebook",
    "cli",
    "workspace",
    "sweep",
    "operations",
    "driver",
    "views",
    "places search",
    "remote",
    "record",
    "trial",
    "project",
    "spec",
    "integrations trial.startup",
    "disk",
    "errors permissions version",
]
UPWARD = {
    ("sweep", "notebook.showing"),
    ("spec.places.slurm", "places.registry"),
    ("record.folder", "remote.mirror"),
}
SOURCES = {
    ".".join(path.relative_to(REPOSITORY / "jupysweep").with_suffix("").parts): ast.parse(path.read_bytes())
    for path in (REPOSITORY / "jupysweep").rglob("*.py")
}


def imports_of(own):
    """The package's modules that one imports, lazily too. Imports that are only for types do not count."""
    found, pending = set(), [SOURCES[own]]
    while pending:
        node = pending.pop()
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("jupysweep")):
            base = own.split(".")[: -node.level] if node.level else []
            parts = [*base, *(node.module or "").removeprefix("jupysweep").split(".")]
            module = ".".join(filter(None, parts))
            found |= {module, *(f"{module}.{each.name}".lstrip(".") for each in node.names)}
    return found & SOURCES.keys()


def package_of(module):
    return "trial.startup" if module.startswith("trial.startup.") else module.partition(".")[0]


def test_imports_point_one_way():
    depth = {name: n for n, names in enumerate(LAYERS) for name in names.split()}
    pairs = {(own, other) for own in SOURCES for other in imports_of(own)}
    assert {(a, b) for a, b in pairs if depth[package_of(b)] < depth[package_of(a)]} == UPWARD
    graph = {own: {b for a, b in pairs - UPWARD if a == own} for own in SOURCES}
    graphlib.TopologicalSorter(graph).prepare()  # Raises on a circle.


@pytest.mark.parametrize("page", ["architecture", "format"])
def test_the_files_that_a_page_names_are_there(page):
    text = (REPOSITORY / f"docs/{page}.md").read_text()
    paths = [str(path) for folder in ("jupysweep", "tests") for path in (REPOSITORY / folder).rglob("*")]
    named = re.findall(r"`([\w/]+\.(?:py|js))`", text)
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_every_docstring_starts_with_a_summary_line():
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
    nodes = (
        (name, node) for name, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kinds)
    )
    assert [
        name for name, node in nodes if (ast.get_docstring(node, clean=False) or "").startswith("\n")
    ] == []
