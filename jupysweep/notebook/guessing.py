"""A first search, guessed from a function's signature and source."""

import ast
import enum
import inspect
import re
import textwrap
import typing
from collections.abc import Callable
from typing import Any

from jupysweep.errors import BadInput, did_you_mean
from jupysweep.project.inspection import trial_argument
from jupysweep.spec.objective import SPECIAL
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform
from jupysweep.spec.values import is_number


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[_/])({pattern})($|_|\d)", re.IGNORECASE)


_FIXED = _words(
    "epochs?|steps|iters?|iterations|seed|random_state|path|dir|file|folder|root|device|gpus?|workers|jobs"
    "|verbose|debug|log|logging|save|resume|classes|patience|port"
)
_LEARNING_RATE = _words("lr|learning_rate|eta|step_size")
_PENALTY = _words("rate|decay|wd|alpha|lambda|lam|l|reg|eps|epsilon|c|tol|gamma")
_SHARE = _words("dropout|drop|smoothing")
_NEAR_ONE = _words("momentum|beta|discount")
_MORE_IS_BETTER = re.compile(r"acc|score|f1|auc|reward|return|precision|recall|bleu|iou|dice|map\b|r2", re.I)


def _times(value: float, factor: float) -> float:
    return float(f"{value * factor:.3g}")


def _for_float(name: str, value: float | None) -> Param | None:
    if _SHARE.search(name) and (value is None or 0 <= value < 1):
        return Uniform(0.0, max(0.5, value or 0))
    if (_NEAR_ONE.search(name) and value is None) or (value and 0.8 <= value < 1):
        return Uniform(0.8, max(0.99, value or 0))
    if _LEARNING_RATE.search(name) and (value is None or value > 0):
        value = value or 1e-3
        return Uniform(_times(value, 0.01), max(min(_times(value, 100), 1.0), _times(value, 2)), log=True)
    if _PENALTY.search(name) and (value is None or value >= 0):
        value = value or 1e-4
        return Uniform(_times(value, 0.01), _times(value, 100), log=True)
    return None if value is None else _around(value)


def _around(value: float) -> Param:
    """A range for a float whose name says nothing."""
    if 0 < value < 0.05:
        return Uniform(_times(value, 0.1), _times(value, 10), log=True)
    low, high = sorted((_times(value, 0.5), _times(value, 2))) if value else (0.0, 1.0)
    return Uniform(low, high)


def guess(name: str, default: Any, annotation: Any) -> Param | None:
    """A parameter for an argument; None where it is best left to its default, or to the user."""
    if typing.get_origin(annotation) is typing.Literal:
        return Choice.of(typing.get_args(annotation))
    for kind in (annotation, type(default)):
        if isinstance(kind, enum.EnumType):
            return Choice.of(list(kind.__members__))
    finite = is_number(default) and abs(default) < 1e100
    if not (finite or isinstance(default, str | bool) or default is inspect.Parameter.empty):
        return None
    known = default is not inspect.Parameter.empty
    if isinstance(default, str) or (_FIXED.search(name) and not _LEARNING_RATE.search(name)):
        return Constant(default) if known else None
    if isinstance(default, bool) or annotation is bool:
        return Choice([True, False])
    if isinstance(default, int) and annotation is not float and not _is_named_as_float(name):
        return _for_integer(default)
    if annotation is int:
        return None
    return _for_float(name, float(default) if known else None)


def _is_named_as_float(name: str) -> bool:
    return any(each.search(name) for each in (_LEARNING_RATE, _SHARE, _NEAR_ONE))


def _for_integer(value: int) -> Param:
    if value >= 8 and value.bit_count() == 1:
        return Choice([value // 2, value, value * 2])
    return Integer(max(1, value // 2), value * 2) if value > 0 else Constant(value)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except Exception:  # An annotation may name what only a type checker imports.
        return inspect.signature(function)


def check_values(function: Callable[..., Any], name: str, values: list[Any], typed: str) -> None:
    """Refuse a value that the argument's `Literal` lacks, and text without quotes where its default is a number."""
    argument = _signature(function).parameters.get(name)
    if argument is None:
        return
    is_literal = typing.get_origin(argument.annotation) is typing.Literal
    allowed = typing.get_args(argument.annotation)
    for value in values:
        if is_literal and value not in allowed:
            hint = did_you_mean(value, map(str, allowed))
            raise BadInput(f"The function takes {', '.join(map(str, allowed))}; not {value}.{hint}")
        is_bare = isinstance(value, str) and not re.search(f"['\"]{re.escape(value)}", typed)
        if (
            is_bare
            and not is_literal
            and (is_number(argument.default) or argument.annotation in (int, float))
        ):
            raise BadInput(f"{value} is not a number. If it is meant as text, put it in quotes.")


def arguments(function: Callable[..., Any]) -> dict[str, tuple[Any, Param | None]]:
    """The arguments that a space could give, each with its default and a guess."""
    signature = _signature(function)
    trial = trial_argument(function, ())
    return {
        name: (each.default, guess(name, each.default, each.annotation))
        for name, each in signature.parameters.items()
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        and not (name in SPECIAL and each.default is each.empty)
        and name != trial
        and name not in getattr(function, "keywords", {})
    }


def metrics(function: Callable[..., Any]) -> tuple[list[str], bool]:
    """The metrics that a function's source names, the likeliest objective first; and whether it reports as it goes."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(getattr(function, "func", function))))
    except (OSError, TypeError, SyntaxError):
        return [], False
    names: list[Any] = []
    reports = False
    for node in ast.walk(tree):
        given: list[Any] = [node.value] if isinstance(node, ast.Return) else []
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "report":
            reports, given = True, node.args
            names += [each.arg for each in node.keywords if each.arg not in (None, "step", "checkpoint")]
        for each in given:
            if isinstance(each, ast.Dict):
                names += [getattr(key, "value", None) for key in each.keys]

    def unlikeliness(name: str) -> tuple[bool, bool, bool]:
        judges = bool(_MORE_IS_BETTER.search(name) or re.search("loss|err|mse", name))
        return not judges, not name.startswith(("val", "dev", "eval")), name.startswith("train")

    return sorted(dict.fromkeys(name for name in names if isinstance(name, str)), key=unlikeliness), reports


def direction(metric: str) -> str:
    return "maximize" if _MORE_IS_BETTER.search(metric) and "loss" not in metric else "minimize"
