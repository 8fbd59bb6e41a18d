"""The environment variables that a trial must have: those that the caller set, and those that the code names.

A description has a `hash` of the value unless it may be a secret, the `value` if it plainly is none, and whether the
caller `set` it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping

import psutil

from jupysweep.spec.values import Json

_READ = re.compile(
    rb"""(?:environ(?:\.\w+)?|getenv)[\[(]\s*["']([A-Za-z_]\w*)|\$\{?(?:oc\.env:|env:)?([A-Z_][A-Z\d_]+)"""
)
_IN_TEST = re.compile(rb"""["'](\w+)["'] +(?:not +)?in +(?:os\.)?environ""")
_SECRET = re.compile(r"(?i)token(?!iz)|key|secret|pass|cred|auth|cookie|session|(?:^|_)(?:pin|pw|pwd)$")
_MACHINE = re.compile(
    r"(?:SLURM|SBATCH|SRUN|PBS|SSH|XDG|LC|CONDA|JUPYSWEEP|JPY|JUPYTER|PYTEST|PYDEVD|DASK|KMP|QT|PET|TORCHELASTIC|PMIX?|OMPI"
    r"|NCCL_SOCKET|GLOO|MASTER|LD|DYLD|VIRTUAL|MODULES?|LMOD|BASH|GIT|CLICOLOR)(?:_.*)?|.*(?:_NUM_THREADS|_VISIBLE_DEVICES)"
    r"|(?:LOCAL_|GROUP_|NODE_)?(?:RANK|WORLD_SIZE)|(?:PYTHON)?(?:PATH|HOME)|USER(?:NAME)?|LOGNAME|HOST(?:NAME)?|(?:OLD)?PWD"
    r"|TE?MP(?:DIR)?|SHELL|SHLVL|TERM|LANG|DISPLAY|PAGER|LINES|COLUMNS|FORCE_COLOR|MPLBACKEND|CUDA_HOME|_.*"
    r"|TORCHINDUCTOR_CACHE_DIR|WANDB_SERVICE|MALLOC_.*|(?i:.*_proxy)"
)
_PLAIN = re.compile(r"(?i)[-+]?\d{1,9}(?:\.\d*)?(?:e[-+]?\d+)?|true|false|yes|no|on|off|none|")


def named_in(text: bytes) -> set[str]:
    if b"env" not in text and b"$" not in text:
        return set()
    read = {(a or b).decode() for a, b in _READ.findall(text)}
    return read | {each.decode() for each in _IN_TEST.findall(text)}


def of_caller(names: Iterable[str]) -> Json:
    """Describe the variables in `names`, and those that this process has set itself."""
    first = psutil.Process().environ()
    changed = {name for name, value in os.environ.items() if first.get(name) != value}
    return {n: _description(n, n in changed) for n in sorted({*names, *changed}) if _goes_along(n)}


def described(known: Json, texts: Iterable[bytes]) -> Json:
    """The `known` descriptions, and those of the variables that these files name."""
    names = {name for text in texts for name in named_in(text)}
    return {name: _description(name, False) for name in sorted(names) if _goes_along(name)} | known


def hashes(variables: Json) -> dict[str, str]:
    return {name: each["hash"] for name, each in variables.items() if "hash" in each}


def is_as_described(name: str, description: Json) -> bool:
    """Whether a trial that this process starts would have that value."""
    if "value" in description and (description["set"] or name not in os.environ):
        return True
    return "hash" not in description or (
        name in os.environ and description["hash"] == _hash(os.environ[name])
    )


def for_trials(variables: Json, environ: Mapping[str, str], is_set: bool) -> dict[str, str]:
    """The variables for a trial: if `is_set`, those that outrank a node's own; else inherited paths and secrets."""
    values = {
        name: each.get("value", environ.get(name))
        for name, each in variables.items()
        if (each["set"] or "hash" in each) == is_set
    }
    return {name: value for name, value in values.items() if value is not None}


def _goes_along(name: str) -> bool:
    return name in os.environ and not _MACHINE.fullmatch(name)


def _description(name: str, is_set: bool) -> Json:
    value = os.environ[name]
    found: Json = {"set": is_set}
    if _SECRET.search(name) or re.search(r"://\S*@", value):
        return found
    if value.startswith("/") and os.path.exists(value):  # Where a thing lies differs by machine, and by job.
        found["value"] = value
        if is_set:
            found["hash"] = _hash(value)
    else:
        found["hash"] = _hash(value)
        if _PLAIN.fullmatch(value):
            found["value"] = value
    return found


def _hash(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:4]  # Too short to test guesses against.
