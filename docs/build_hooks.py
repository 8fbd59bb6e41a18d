"""Bring the files that the manual links to outside docs/ into the MkDocs site."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    outside = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "LICENSE", *ROOT.glob("notebooks/*.ipynb")]
    for path in outside:
        name = str(path.relative_to(ROOT)).replace("README", "index")
        files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\((\.\./|docs/)", "](", markdown)
