"""A function objective, with all that its trials need of the process that has it."""

import contextlib
import inspect
import json
import linecache
import re
import textwrap
import tokenize
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from jupysweep.errors import BadInput, warn
from jupysweep.project import chosen_devices, parameter_use, settings, statements, variables
from jupysweep.project.fingerprint import Fingerprint
from jupysweep.project.pickles import pickled, pickled_setting
from jupysweep.project.select import KINDS
from jupysweep.project.source_hash import DOCSTRINGS
from jupysweep.project.walk import own_import_path
from jupysweep.spec.resources import names_gpu
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, pickle_name
from jupysweep.trial.startup.installed import is_installed

_PATH = re.compile(r"[\w./-]{1,200}")
_READS_ARGUMENTS = r"\b(?:argv|parse_args|parse_known_args)\b"


def packed(function: Callable[..., Any], name: str, space: Space) -> tuple[Json, dict[str, bytes]]:
    """The fields of its `Objective`, and the pickles that they name."""
    fingerprint = fingerprint_of(function, name, space)
    if ("get_ipython" in fingerprint.names and "run_line_magic" in fingerprint.names) or {
        "get_ipython",
        "system",
    } <= fingerprint.names:
        raise BadInput(
            f"{name} has a line with % or !, which only a notebook runs. Write it in plain Python."
        )
    parameter_use.check(function, name, space, fingerprint)
    code, parts, sources = pickled(function, name, fingerprint), fingerprint.parts, fingerprint.source_files
    changed, values, fields = {}, dict(fingerprint.values), fingerprint.fields()

    def is_used(module: str) -> bool:
        return module.partition(".")[0] in fingerprint.modules or _is_mentioned(module, sources)

    for place, value in settings.of_own_modules(is_used).items():
        own = Fingerprint(value, label := ".".join(place))
        if data := pickled_setting(value, label, own):
            changed[place] = data
        else:
            warn(f"{label} cannot be sent to a trial, so each trial has the one that its own import makes.")
            continue
        parts, values, fields = parts | own.parts, values | own.values, fields | own.fields()
    if {"__doc__", "getdoc"} & fingerprint.names:
        parts[DOCSTRINGS] = Fingerprint([each.__doc__ for each in fingerprint.held]).version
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
    source = _source(fingerprint, values | {name: value for name, (_, value) in fields.items()})
    source_name = pickle_name(source).replace(".pickle", ".json")
    return {
        "source": source_name,
        "values": sorted({*values, *fields}),
        "fields": {name: digest for name, (digest, _) in fields.items()},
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
        "without_gpu": chosen_devices.without_gpu(function, fingerprint.held),
        "names_gpu": any(map(names_gpu, fingerprint.texts | set(_texts_among(values.values())))),
        "mentions": sorted(
            text for text in fingerprint.texts if text.endswith(KINDS) and _PATH.fullmatch(text)
        ),
    }, {pickle_name(each): each for each in (code, made_pickle)} | {source_name: source}


def fingerprint_of(function: Callable[..., Any], name: str, space: Space) -> Fingerprint:
    values = (value for param in space.params.values() for value in getattr(param, "values", [param.at(0.5)]))
    return Fingerprint(function, name, {value for value in values if isinstance(value, str)})


def _source(fingerprint: Fingerprint, values: Json) -> bytes:
    """The text of each function that the pickle holds, and the numbers among its variables. Text may be a secret."""
    texts = {name: f"{name} = {value!r}\n" for name, value in values.items() if _is_short_number(value)}
    for function in (each for each in fingerprint.held if inspect.isfunction(each)):
        code = function.__code__
        if is_installed(code.co_filename):
            continue
        with contextlib.suppress(OSError, TypeError, IndexError, SyntaxError, tokenize.TokenError):
            lines = linecache.getlines(code.co_filename)
            is_cell = code.co_name == "cell" and not "".join(lines).lstrip().startswith(("def ", "@"))
            text = "".join(lines) if is_cell and code.co_firstlineno == 1 else inspect.getsource(code)
            texts.setdefault(f"{function.__qualname__}()", textwrap.dedent(text).rstrip("\n") + "\n")
    return json.dumps(texts, sort_keys=True).encode()


def _texts_among(values: Iterable[Any]) -> Iterator[str]:
    """Those that are text, and the texts in those that are dicts of settings."""
    for value in values:
        items = value.values() if type(value) is dict and len(value) < 1000 else [value]
        yield from (each for each in items if type(each) is str)


def _is_short_number(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and abs(value) < 10**30)


def _is_mentioned(module: str, sources: list[str]) -> bool:
    """Whether one of these files may import it as it runs."""
    return any(module.rpartition(".")[2].encode() in Path(each).read_bytes() for each in sources)


def _parses_at_import(source: str) -> bool:
    text = Path(source).read_text(encoding="utf-8", errors="replace")
    return bool(re.search(_READS_ARGUMENTS, re.split(r"(?m)^if __name__ *==", text)[0]))
