"""A function objective, with all that its trials need of the process that has it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, warn
from jupysweep.spec.code import settings, statements, variables
from jupysweep.spec.code.fingerprint import Fingerprint
from jupysweep.spec.code.pickles import pickled
from jupysweep.spec.code.project import KINDS, own_import_path
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, pickle_name

_PATH = re.compile(r"[\w./-]{1,200}")
_READS_ARGUMENTS = r"\b(?:argv|parse_args|parse_known_args)\b"


def packed(function: Callable[..., Any], name: str, space: Space) -> tuple[Json, dict[str, bytes]]:
    """The fields of its `Objective`, and the pickles that they name."""
    values = (value for param in space.params.values() for value in getattr(param, "values", [param.at(0.5)]))
    fingerprint = Fingerprint(function, name, {value for value in values if isinstance(value, str)})
    if ("get_ipython" in fingerprint.names and "run_line_magic" in fingerprint.names) or {
        "get_ipython",
        "system",
    } <= fingerprint.names:
        raise BadInput(
            f"{name} has a line with % or !, which only a notebook runs. Write it in plain Python."
        )
    code, parts, sources = pickled(function, name, fingerprint), fingerprint.parts, fingerprint.source_files
    changed = {}
    for place, value in settings.of_own_modules(function).items():
        own = Fingerprint(value, label := ".".join(place))
        if place[0].partition(".")[0] in fingerprint.modules or _is_mentioned(place[0], sources):
            changed[place], parts = (
                pickled(value, f"{label}, which has been changed here,", own),
                parts | own.parts,
            )
    libraries, argv = settings.of_libraries(), settings.arguments()
    parts |= {f"the settings of {k}": Fingerprint(repr(v)).version for k, v in libraries.items()}
    text = " ".join(fingerprint.names)
    if argv and (re.search(_READS_ARGUMENTS, text) or any(_parses_at_import(each) for each in sources)):
        parts["sys.argv"] = Fingerprint(argv[1:]).version
    known = variables.of_caller(fingerprint.names if {"environ", "getenv"} & fingerprint.names else ())
    parts |= {f"${key}": each for key, each in variables.hashes(known).items() if key in fingerprint.names}
    for kept in statements.kept_between_calls(function)[:3]:
        warn(
            f"{name} changes {kept!r}, but each trial is a process with its own copy of that: the next trial will "
            "not see the change, nor will you. Return or report what you want to keep, and read it from the sweep."
        )
    made = {"modules": changed, "libraries": {k: pickled(v, k) for k, v in libraries.items()}}
    made_pickle = pickled(made | {"argv": argv, "logging": settings.of_logging()}, "the settings")
    return {
        "file": pickle_name(code),
        "settings": pickle_name(made_pickle),
        "parts": parts,
        "sources": dict.fromkeys(sources, ""),
        "variables": known,
        "import_path": own_import_path(),
        "imports": fingerprint.slow_imports,
        "modules": fingerprint.modules,
        "packages": fingerprint.packages,
        "imported": fingerprint.imported,
        "mentions": sorted(
            text for text in fingerprint.texts if text.endswith(KINDS) and _PATH.fullmatch(text)
        ),
    }, {pickle_name(each): each for each in (code, made_pickle)}


def _is_mentioned(module: str, sources: list[str]) -> bool:
    """Whether one of these files may import it as it runs."""
    return any(module.rpartition(".")[2].encode() in Path(each).read_bytes() for each in sources)


def _parses_at_import(source: str) -> bool:
    text = Path(source).read_text(encoding="utf-8", errors="replace")
    return bool(re.search(_READS_ARGUMENTS, re.split(r"(?m)^if __name__ *==", text)[0]))
