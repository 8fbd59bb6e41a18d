"""What kind of file a path is, to whoever freezes a project and to the trials that run it."""

from __future__ import annotations

import os
import re
import sys

SETTINGS = (
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".gin",
    ".jsonnet",
    ".libsonnet",
    ".j2",
    ".jinja",
)
MAYBE_DATA = (".json", ".txt")
CONFIGS = SETTINGS + MAYBE_DATA
DATA = (
    ".csv", ".tsv", ".jsonl", ".parquet", ".feather", ".arrow", ".xlsx", ".svm", ".libsvm", ".npy", ".npz", ".mat",
    ".h5", ".hdf5", ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".pkl", ".pickle", ".joblib", ".gz", ".zip",
    *MAYBE_DATA,
)  # fmt: skip

INSTALLED = (os.path.dirname(os.__file__) + "/", __file__.rpartition("/trial/site/")[0] + "/")

_WRITING = (
    r"(?:>|\bsed +-i\b.* |\b(?:cp|mv|tee|yq +-i)\b.* |-(?:o|-out\w*|-save\w*)[ =]) *"
    r"""['"]?([\w./-]*\w\.\w+)(?=$|['"\s;&|)])"""
)


def is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(INSTALLED)


def written_by(shell_text: str) -> list[str]:
    """The files that lines of a shell write, and do not only append to."""
    return re.findall(_WRITING, shell_text.replace(">>", " "), re.MULTILINE)


def packages() -> dict[str, str]:
    """The versions of this Python and of what is installed for it."""
    found = {}
    for folder in reversed(sys.path):
        for name in os.listdir(folder) if folder.endswith("-packages") and os.path.isdir(folder) else ():
            if name.endswith(".dist-info"):
                package, _, version = name[: -len(".dist-info")].partition("-")
                found[re.sub(r"[_.]+", "-", package).lower()] = version
    return {"python": sys.version.split()[0], **dict(sorted(found.items()))}


def settings_among(names: list[str]) -> bytes:
    """What a version holds of a folder that a trial has listed."""
    return os.fsencode("/".join(sorted(name for name in names if name.endswith(SETTINGS) and name[0] != ".")))


def shape(path: str) -> str:
    """What the names of a series of files have in common: those of each epoch's checkpoint, say."""
    return re.sub(r"[-_=]?v?\d[\d.e-]*(?<![.e-])", "", path)


# What libraries look for in any folder, and can do without.
OPTIONAL = re.compile(
    r"(?:^|/)(?:\.(?!env)|__pycache__|wandb(?:/|$)|mlruns|lightning_logs|pyvenv\.cfg)|\.pyc?$"
)
