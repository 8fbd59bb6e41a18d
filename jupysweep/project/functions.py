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
    """The fields of a function's `Objective`, and the pickles that they name."""
    fingerprint = fingerprint_of(function, name, space)
    _refuse_magics(name, fingerprint)
    parameter_use.check(function, name, space, fingerprint)
    code = pickled(function, name, fingerprint)
    parts, values, fields = dict(fingerprint.parts), dict(fingerprint.values), fingerprint.fields()
    changed = {}
    for place, data, setting in _module_settings(fingerprint):
        changed[place] = data
        parts |= setting.parts
        values |= setting.values
        fields |= setting.fields()
    libraries = settings.of_libraries()
    argv = settings.arguments()
    known = variables.of_caller(fingerprint.names if {"environ", "getenv"} & fingerprint.names else ())
    parts |= _parts_of_process(fingerprint, libraries, argv, known)
    _warn_of_kept_variables(function, name)
    made = {
        "modules": changed,
        "libraries": {library: pickled(each, library) for library, each in libraries.items()},
        "argv": argv,
        "logging": settings.of_logging(),
    }
    made_pickle = pickled(made, "the settings")
    source = _source(fingerprint, values | {name: value for name, (_, value) in fields.items()})
    source_name = pickle_name(source).replace(".pickle", ".json")
    described = {
        "source": source_name,
        "values": sorted({*values, *fields}),
        "fields": {name: digest for name, (digest, _) in fields.items()},
        "file": pickle_name(code),
        "settings": pickle_name(made_pickle),
        "parts": parts,
        "sources": dict.fromkeys(fingerprint.source_files, ""),
        "variables": known,
        "import_path": own_import_path(),
        "imports": fingerprint.slow_imports,
        "modules": fingerprint.modules,
        "packages": fingerprint.packages,
        "imported": fingerprint.imported,
        "without_gpu": chosen_devices.without_gpu(
            function,
            fingerprint.held,
            {label: each.nth(0) for label, each in space.params.items() if each.size == 1},
        ),
        "names_gpu": any(map(names_gpu, fingerprint.texts | set(_texts_among(values.values())))),
        "mentions": sorted(
            text for text in fingerprint.texts if text.endswith(KINDS) and _PATH.fullmatch(text)
        ),
    }
    return described, {pickle_name(code): code, pickle_name(made_pickle): made_pickle, source_name: source}


def _refuse_magics(name: str, fingerprint: Fingerprint) -> None:
    if "get_ipython" in fingerprint.names and {"run_line_magic", "system"} & fingerprint.names:
        raise BadInput(
            f"{name} has a line with % or !, which only a notebook runs. Write it in plain Python."
        )


def _module_settings(fingerprint: Fingerprint) -> Iterator[tuple[tuple[str, ...], bytes, Fingerprint]]:
    """The place, pickle and fingerprint of each value that the caller has changed in the objective's modules."""

    def is_used(module: str) -> bool:
        return module.partition(".")[0] in fingerprint.modules or _is_mentioned(
            module, fingerprint.source_files
        )

    for place, value in settings.of_own_modules(is_used).items():
        label = ".".join(place)
        setting = Fingerprint(value, label)
        if data := pickled_setting(value, label, setting):
            yield place, data, setting
        else:
            warn(
                f"{label} cannot be sent to a trial, so each trial uses the value that importing the module gives."
            )


def _parts_of_process(
    fingerprint: Fingerprint, libraries: dict[str, Json], argv: list[str] | None, known: Json
) -> dict[str, str]:
    """A version's parts for the docstrings, library settings, arguments and variables that the code depends on."""
    parts = {}
    if {"__doc__", "getdoc"} & fingerprint.names:
        parts[DOCSTRINGS] = Fingerprint([each.__doc__ for each in fingerprint.held]).version
    for library, each in libraries.items():
        parts[f"the settings of {library}"] = Fingerprint(repr(each)).version
    if argv and _reads_arguments(fingerprint):
        parts["sys.argv"] = Fingerprint(argv[1:]).version
    for variable, digest in variables.hashes(known).items():
        if variable in fingerprint.names:
            parts[f"${variable}"] = digest
    return parts


def _reads_arguments(fingerprint: Fingerprint) -> bool:
    if re.search(_READS_ARGUMENTS, " ".join(fingerprint.names)):
        return True
    return any(_parses_at_import(each) for each in fingerprint.source_files)


def _warn_of_kept_variables(function: Callable[..., Any], name: str) -> None:
    for kept in statements.kept_between_calls(function)[:3]:
        warn(
            f"{name} changes {kept!r}, but each trial is a process with its own copy of that: the next trial will "
            "not see the change, nor will you. Return or report what you want to keep, and read it from the sweep."
        )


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
    """The values that are text, and the texts in any dicts of settings among them."""
    for value in values:
        items = value.values() if type(value) is dict and len(value) < 1000 else [value]
        yield from (each for each in items if type(each) is str)


def _is_short_number(value: Any) -> bool:
    return type(value) in (bool, float) or (type(value) is int and abs(value) < 10**30)


def _is_mentioned(module: str, sources: list[str]) -> bool:
    """Whether one of these files may import the module as it runs."""
    return any(module.rpartition(".")[2].encode() in Path(each).read_bytes() for each in sources)


def _parses_at_import(source: str) -> bool:
    text = Path(source).read_text(encoding="utf-8", errors="replace")
    return bool(re.search(_READS_ARGUMENTS, re.split(r"(?m)^if __name__ *==", text)[0]))
