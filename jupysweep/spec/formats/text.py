"""Parameters as text, as in `lr=loguniform(1e-5,1e-1)`. It is parsed, and never evaluated."""

import ast
import functools
import json
import re
import shlex
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.spec import params
from jupysweep.spec.distributions import Distribution, ScipyDistribution, WandbDistribution
from jupysweep.spec.params import MAX_CONDITIONS, Choice, Constant, Param
from jupysweep.spec.space import Space
from jupysweep.spec.values import MAX_DEPTH, Json, finite, plain

MAX_CHARS = 100_000

_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
# Not 007 or 2024_01, which are names.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_CALL = re.compile(r"(?:js\.)?([A-Za-z_]\w*)\s*([(\[])")


def _choice(*values: Any, weights: Any = None) -> Choice:
    if weights is not None and (not isinstance(weights, list) or len(weights) != len(values)):
        raise BadInput("weights must be a list with a number for each value.")
    return Choice.of(values, weights and [finite(weight, "a weight") for weight in weights])


def _wandb(name: str, a: Any, b: Any, q: Any = None) -> Param:
    return WandbDistribution(name, finite(a, name), finite(b, name), None if q is None else finite(q, "q"))


FUNCTIONS: dict[str, Callable[..., Param]] = {
    "uniform": params.uniform,
    "loguniform": params.loguniform,
    "integer": params.integer,
    "choice": _choice,
    "constant": params.constant,
    **{name: functools.partial(_wandb, name) for name in WandbDistribution.NAMES},
    "scipy": ScipyDistribution.of,
}


def split(text: str, separators: str) -> list[str]:
    """Split at the separators that are outside brackets and quotes. Pieces keep their quotes."""
    if len(text) > MAX_CHARS:
        raise BadInput(f"the text is longer than {MAX_CHARS:,} characters. Use a sweep file.")
    pieces, start, depth, quote, escaped = [], 0, 0, "", False
    for position, char in enumerate(text):
        if quote:
            if char == quote and not escaped:
                quote = ""
            escaped = char == "\\" and not escaped
        elif char in "'\"" and not text[position - 1 : position].isalnum():  # Not the one in "it's".
            quote = char
        elif char in "([{":
            depth += 1
        elif char in ")]}":
            depth -= 1
        elif char in separators and depth == 0:
            pieces.append(text[start:position])
            start = position + 1
        if not 0 <= depth <= MAX_DEPTH:
            break
    if depth > MAX_DEPTH:
        raise BadInput(f"{text[:40]!r} is nested more than {MAX_DEPTH} deep.")
    if quote or depth:
        raise BadInput(
            f"{text[:80]!r} has an unmatched {'quote' if quote else 'bracket'}. Quote text that has one."
        )
    return [*pieces, text[start:]]


def read_value(text: str) -> Any:
    """A number, a boolean, None, a list or dict of them, or else the text itself. Quotes keep text as text."""
    text = text.strip()
    if text in _WORDS:
        return _WORDS[text]
    if not text:
        raise BadInput("a value is missing. Remove the stray comma, or write '' for empty text.")
    if text[0] + text[-1] in ("[]", "()"):
        items = split(text[1:-1], ",")
        return read_values(items if items[-1].strip() else items[:-1])
    if text[0] + text[-1] == "{}":
        pairs = [split(item, ":") for item in split(text[1:-1], ",") if item.strip()]
        if any(len(pair) < 2 for pair in pairs):
            raise BadInput(f"{text!r} is not a dict. Write {{name: value}}, or put it in quotes.")
        return {str(read_value(pair[0])): read_value(":".join(pair[1:])) for pair in pairs}
    if _NUMBER.fullmatch(text):
        is_whole = len(text) < 300 and text.strip("+-0123456789_") == ""
        return finite(int(text) if is_whole else float(text), text[:20])
    if text[0] not in "'\"":
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        value = None
    if not isinstance(value, str):
        raise BadInput(f"{text[:80]} is not one piece of quoted text.")
    return value


def read_one(text: str) -> Any:
    """A value where there is room for only one."""
    if len(_items(text.strip())) > 1:
        raise BadInput(
            f"{text.strip()} is several values, and one goes here. If it is text, put it in quotes."
        )
    return read_value(text)


def read_number(text: str) -> Any:
    """A value where there is room for only one number, so that a comma separates no values."""
    text = text.strip()
    if _THOUSANDS.fullmatch(text):
        return read_value(text.replace(",", ""))
    if re.fullmatch(r"-?\d+,\d+", text):
        raise BadInput(f"write decimals with a point, as in {text.replace(',', '.')}.")
    return read_value(text)


def read_fixed(text: str) -> Any:
    """The one value of a form's field."""
    return read_number(text) if re.fullmatch(r"\s*[-+]?[\d,]+(\.\d+)?\s*", text) else read_one(text)


def read_choice(text: str) -> Choice:
    """The values of a form's field, with commas between them, in brackets or not."""
    text = text.strip().removesuffix(",")
    if re.fullmatch(r"-?0,\d+", text):
        raise BadInput(
            f"{text} could be one value or two. Write {text.replace(',', '.')}, or {text.replace(',', ', ')}."
        )
    groups = re.split(r"[,;]?\s+", text)
    if re.search(r",0\d\d\b", text) and all(_THOUSANDS.fullmatch(g) or _NUMBER.fullmatch(g) for g in groups):
        return Choice.of([read_number(group) for group in groups])  # No number starts with that zero.
    items = _items(text)
    if len(items) == 1 and items[0][:1] + items[0][-1:] == "[]":
        items = _items(items[0][1:-1].strip().removesuffix(","))
    if len(items) == 1 and len(split(items[0], " ")) > 1:
        raise BadInput(f"put commas between the values of {items[0]}; or quotes around it, if it is one.")
    return Choice.of(read_values(items))


def _items(text: str) -> list[str]:
    """Split a list. Refuses what would run, and is unlikely to be what was meant."""
    items, words = split(text, ","), text.replace(";", " ").split()
    if len(items) == 1 and len(words) > 1 and all(map(_NUMBER.fullmatch, words)):
        return words
    groups = re.split(r"[,;]\s+", text)
    if (
        len(groups) > 1
        and all(re.fullmatch(r"-?\d+(,\d+)?", each) for each in groups)
        and re.search(r"(^|[ -])0,\d", text)
    ):
        raise BadInput(
            f"write decimals with a point, as in {', '.join(each.replace(',', '.') for each in groups)}."
        )
    ends = re.split(r"\s*(?::|\.\.+|\bto\b|–)\s*", text)
    if len(ends) == 2 and all(map(_NUMBER.fullmatch, ends)) and float(ends[0]) < float(ends[1]):
        kinds = f"uniform({ends[0]},{ends[1]})"
        if float(ends[0]) > 0:
            kinds += f" or loguniform({ends[0]},{ends[1]})"
        raise BadInput(f"write the range {text} as {kinds}. If it is text, put it in quotes.")
    return items


def read_values(items: list[str]) -> list[Any]:
    """Values that are listed together. Versions stay text."""
    texts = [item.strip() for item in items]
    odd = [
        each
        for each in texts
        if re.match(r"[-+.]?\d", each) and not re.fullmatch(rf"{_NUMBER.pattern}|[\d_.]+", each)
    ]
    if odd and sum(bool(_NUMBER.fullmatch(each)) for each in texts) >= len(odd):
        raise BadInput(
            f"{odd[0]} is not a number, but the other values are. Fix the typo, or put it in quotes."
        )
    return [item.strip() for item in items] if are_versions(items) else [read_value(item) for item in items]


def are_versions(items: list[str]) -> bool:
    """Whether a list such as 3.9, 3.10 would lose its meaning as numbers: its order shows a last zero to be a digit."""
    found = [re.fullmatch(r"\s*([1-9]\d?)\.(\d\d?)\s*", item) for item in items]
    if not all(found) or not any(match and re.fullmatch(r"[1-9]0", match[2]) for match in found):
        return False
    versions, numbers = [(int(m[1]), int(m[2])) for m in found if m], [float(item) for item in items]
    return len(set(numbers)) < len(set(versions)) or (
        versions == sorted(versions) and numbers != sorted(numbers)
    )


def value_text(value: Any) -> str:
    """The inverse of `read_value`, with no quotes where none are needed."""
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value not in _WORDS:
        return value
    return repr(value)


def _arguments(text: str, separator: str, is_list: bool = False) -> tuple[list[Any], Json]:
    if not text.strip():
        return [], {}
    args, keywords = [], {}
    for item in split(text, separator):
        if match := re.match(r"\s*([A-Za-z_][\w.]*)\s*==?(.*)", item, re.DOTALL):
            keywords[match[1]] = read_value(match[2])
        else:
            args.append(item)
    values = read_values(args) if is_list else [read_value(item) for item in args]
    return values, keywords


def read_conditions(text: str) -> Json:
    """Read conditions such as `optimizer=sgd, layers=[2,3]`, or the same as a dict."""
    args, keywords = _arguments(text, ",")
    if not all(isinstance(each, dict) for each in args) or not (args or keywords):
        raise BadInput(f"write a condition as optimizer=sgd, or optimizer=[sgd,adam]; not {text!r}.")
    return {name: value for each in (*args, keywords) for name, value in each.items()}


def parameter(text: str) -> Param:
    """Read a parameter from text, as the command line does.

    Args:
        text: Such as `loguniform(1e-5,1e-1)`, `32,64,128` or one value. Guild's `[32,64]` and `loguniform[1e-5:1e-1]`
            also work.
    """
    if not isinstance(text, str):
        raise BadInput(f'parameter() takes text, such as "loguniform(1e-5,1e-1)", not {brief(text)}.')
    pieces, conditions = split(text.strip(), "."), []
    while len(pieces) > 1 and pieces[-1].startswith("when(") and pieces[-1].endswith(")"):
        conditions.append(read_conditions(pieces.pop()[5:-1]))
        if len(conditions) > MAX_CONDITIONS:
            raise BadInput(f"a parameter may have at most {MAX_CONDITIONS} conditions.")
    return functools.reduce(Param.when, reversed(conditions), _unconditional(".".join(pieces).strip()))


def _unconditional(text: str) -> Param:
    if len(items := _items(text)) > 1:
        return Choice.of(read_values(items))
    call = _CALL.match(text)
    if call and text[-1] in ")]":
        name, inner = call[1], text[call.end() : -1]
        if name not in FUNCTIONS:
            hint = (
                did_you_mean(name, FUNCTIONS)
                or f" Use {', '.join(list(FUNCTIONS)[:5])}, or put text in quotes."
            )
            raise BadInput(f"{name} is not a kind of parameter.{hint}")
        args, keywords = _arguments(inner, ":" if call[2] == "[" else ",", is_list=name == "choice")
        try:
            return FUNCTIONS[name](*args, **keywords)
        except TypeError:
            example = "constant(3)" if name == "constant" else f"{name}(1, 8)"
            raise BadInput(f"{text} has the wrong arguments. Write it like {example}.") from None
    if text.startswith("[") and len(split(text[1:-1], ":")) == 2 and len(split(text[1:-1], ",")) == 1:
        return parameter(f"uniform{text}")
    value = plain(read_value(text), "a value")
    return Choice.of(value) if text.startswith("[") and isinstance(value, list) else Constant(value)


def read_assignments(given: Iterable[str], base: Space | None = None) -> Space:
    """A space from `name=spec` items, on top of a base. A dotted name is the base's nested one, or just a name."""
    leaves = {base.paths[label]: param for label, param in base.params.items()} if base else {}
    named, assignments = set(), list(given)
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not name.strip():
            raise BadInput(f"{assignment!r} is not a parameter. Write name=values, such as width=32,64.")
        if name in named:
            raise BadInput(f"the parameter {name!r} is given twice. List its values once, with commas.")
        named.add(name)
        if assignment is not assignments[-1]:
            text = text.removesuffix(",")
        path = base.paths[name] if base and name in base.paths else (name,)
        try:
            leaves[path] = parameter(text)
        except BadInput as error:
            raise BadInput(f"parameter {name!r}: {error}") from None
    return Space(leaves)


def python_text(param: Param) -> str:
    """The parameter as Python, for a program that has imported jupysweep as js."""
    conditions = param.conditions
    if not conditions and isinstance(param, Constant) and not isinstance(param.value, list | dict):
        return literal(param.value)
    if isinstance(param, Distribution) or (isinstance(param, Choice) and param.weights):
        return f"js.parameter({literal(repr(param))})"
    if isinstance(param, Choice):
        lone_list = param.size == 1 and isinstance(param.values[0], list)
        call = f"js.{'constant' if lone_list else 'choice'}({', '.join(map(literal, param.values))})"
    else:
        call = f"js.{param.function}({', '.join(param.arguments())})"
    if conditions and all(name.isidentifier() and name != "conditions" for name in conditions):
        return f"{call}.when({', '.join(f'{name}={literal(value)}' for name, value in conditions.items())})"
    return f"{call}.when({conditions!r})" if conditions else call


def literal(value: Any) -> str:
    """A value as Python, with text in double quotes."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def values_of(assignments: Iterable[str], read: Callable[[str], Any] = read_one) -> Json:
    found = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not (name and equals) or name in found:
            raise BadInput(
                f"{assignment!r} is not a new name with its value. Write name=value, such as lr=0.01."
            )
        found[name] = read(text.removesuffix(","))
    return found


def words(line: str) -> list[str]:
    """Split a magic's line. Spaces may stand inside brackets and after commas, and a spec keeps its quotes."""
    found: list[str] = []
    for piece in filter(None, split(line, " \t\n")):
        if piece.startswith("#"):
            break
        if found and found[-1].endswith(",") and re.match(r"[A-Za-z_][\w.]*=|--", piece):
            found[-1:] = found[-1].removesuffix(","), piece
        elif found and found[-1].endswith(","):
            found[-1] += f" {piece}"
        else:
            found.append(piece)
    return [shlex.split(each)[0] if each[0] in "'\"-" and each[-1] in "'\"" else each for each in found]
