"""The one rule for which files are a project's own. Freezing and sending both follow it.

A file is left out if it is in a folder that a tool keeps, if it may hold a secret, or if git ignores it (`ignored.py`).
Of the rest, `snapshot.py` freezes the code and the configs, and `listing.py` lists all for another machine.
"""

import os
import re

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
SHELL = (".sh", ".bash", ".sbatch", ".slurm")
KINDS = (".py", *SHELL, *CONFIGS)

_CACHES = (".git", "__pycache__", ".ipynb_checkpoints")
_MARKERS = ("pyvenv.cfg", "conda-meta", "ledger/0.json")  # Of an environment, or of a sweep's folder.
_MAX_SECRET_BYTES = 1 << 20  # A larger file is data, whatever its name.
_SECRET_NAME = re.compile(
    r"(?i)(?:.*[._-])?(?:secrets?|credentials?|creds|tokens?|passwords?|(?:api_?)?keys?|kaggle|service.?account)"
    r"(?:[._-].*)?\.(?!py$)\w+|(?:secrets?|credentials)\.py|\.env.*|.*\.(?:pem|key|p12|env)|\.netrc|id_[a-z\d]+"
)
_SECRET_TEXT = re.compile(
    rb"(?i)PRIVATE KEY-|(?:api_?key|secret(?:_?\w*key)?|password|(?:access|auth|api|hf)_?token)['\"]?"
    rb" *[:=] *['\"]?[^\s'\"$<{]{8}"
)
_PRIVATE = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|docker|kaggle|git-credentials|pypirc|npmrc|pgpass|s3cfg|boto)|gcloud"
)
_PLURAL = re.compile(r"(?i).+[._-](tokens|keys)[._-].*|(tokens?|keys?)[_-].*")  # Such as a tokenizer has.


def is_kept_by_a_tool(path: str | os.PathLike[str]) -> bool:
    """Whether a path is git's own folder, a cache of Python's or Jupyter's, an environment, or a sweep's folder."""
    return os.path.basename(path) in _CACHES or any(os.path.exists(f"{path}/{each}") for each in _MARKERS)


def has_secret_name(path: str | os.PathLike[str]) -> bool:
    """Whether a path's name, or that of the file that it links to, is one that credentials have."""
    real = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    names = {os.path.basename(path), os.path.basename(real)}
    if any(map(_PRIVATE.fullmatch, (*names, os.path.basename(os.path.dirname(real))))):
        return True
    is_named = any(_SECRET_NAME.fullmatch(name) and not _PLURAL.fullmatch(name) for name in names)
    return is_named and _is_small_file(path)


def has_secret_text(path: str, data: bytes) -> bool:
    """Whether a file is a config that holds a token, a password or a key."""
    return path.endswith(CONFIGS) and bool(_SECRET_TEXT.search(data))


def may_hold_secret(path: str | os.PathLike[str]) -> bool:
    """Whether a path has a secret's name or a secret's text. It reads the file if it must."""
    if has_secret_name(path):
        return True
    if not (os.fspath(path).endswith(CONFIGS) and _is_small_file(path)):
        return False
    with open(path, "rb") as file:
        return has_secret_text(os.fspath(path), file.read())


def _is_small_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= _MAX_SECRET_BYTES
