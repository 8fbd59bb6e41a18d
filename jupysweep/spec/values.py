"""The plain values that a sweep is made of: JSON, counts, durations and sizes."""

import datetime
import decimal
import enum
import hashlib
import json
import math
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from jupysweep.errors import BadInput, brief

Json = dict[str, Any]

MAX_DEPTH = 32
MAX_VALUES = 100_000  # In one value, or in one choice.

ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")

_UNITS_S = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS_S |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_AMOUNT = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"


def plain(value: Any, what: str) -> Any:
    """`value` as JSON data. Arrays and tuples become lists, paths text, and enum members their names."""
    return _plain(value, what, 0, [MAX_VALUES])


def _plain(value: Any, what: str, depth: int, room: list[int]) -> Any:
    _check_limits(value, what, depth, room)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(item, what, depth + 1, room) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, what, depth + 1, room) for key, item in value.items()}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _plain(value.tolist(), what, depth + 1, room)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise BadInput(
        f"{what} is a {type(value).__name__}, which is not JSON. Use numbers, text, booleans, None, "
        "lists and dicts with text keys; or give an object in a list or js.constant(), or with functools.partial."
    )


def _check_limits(value: Any, what: str, depth: int, room: list[int]) -> None:
    """Refuse a value that is too deep or too large. `room` holds how many more values may come, and is lowered."""
    if depth > MAX_DEPTH:
        raise BadInput(f"{what} is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.")
    room[0] -= 1
    if isinstance(value, str):
        room[0] -= len(value) // 10
    shape = getattr(value, "shape", ())
    if room[0] < 0 or (isinstance(shape, tuple) and math.prod(n or 1 for n in shape) > room[0] + 1):
        raise BadInput(f"{what} holds more than {MAX_VALUES:,} values. Bind data with functools.partial.")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise BadInput(f"{what} is {brief(value)}, which is too large for a float.")


def canonical(value: Any) -> str:
    """Text that is equal exactly when two JSON values are: unlike `==`, it tells True from 1."""
    return json.dumps(value, sort_keys=True)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _scalar(value: Any) -> Any:
    try:
        return plain(value, "")
    except BadInput:
        return None


def finite(value: Any, what: str) -> float:
    """`value` as a finite number. An int stays an int."""
    number = _scalar(value)
    if not is_number(number) or not abs(number) < 1e308:
        raise BadInput(f"{what} must be a finite number, not {brief(value)}.")
    return number  # type: ignore[no-any-return]


def whole(value: Any, what: str, least: int | None = None, most: int | None = None) -> int:
    number = _scalar(value)
    if not is_number(number) or not abs(number) < 1e308 or number != int(number):
        raise BadInput(f"{what} must be a whole number, not {brief(value)}.")
    if least is not None and number < least:
        raise BadInput(f"{what} must be at least {least}, not {brief(value)}.")
    if most is not None and number > most:
        raise BadInput(f"{what} must be at most {most:,}, not {brief(value)}.")
    return int(number)


def flag(value: Any, what: str) -> bool:
    if _scalar(value) not in (True, False):
        raise BadInput(f"{what} must be True or False, not {brief(value)}.")
    return bool(value)


def path_text(value: Any, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.isprintable() or len(text.encode()) > 2000:
        raise BadInput(f"{what} must be a name or a path, not {brief(value)}.")
    if any(len(part.encode()) > 255 for part in text.split("/")):
        raise BadInput(f"{what} is too long for a file's name: {brief(value)}.")
    return text


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey: control characters are written out, lines and tabs aside."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def clock_s(text: str) -> int | None:
    """Seconds in one of Slurm's time formats (M, M:S, H:M:S, D-H, D-H:M, D-H:M:S), else None."""
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)
    if not match:
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def seconds(value: Any, what: str) -> float:
    """A positive duration, from seconds, a timedelta, or text such as "1h30m" or "2:00:00"."""
    total: float | None = None
    if isinstance(value, datetime.timedelta):
        total = value.total_seconds()
    elif not isinstance(value, str):
        total = finite(value, what)
    elif len(value) > 100:
        pass
    elif re.fullmatch(r"\d+(\.\d*)?|\.\d+", text := value.strip().lower()):
        total = float(text)
    elif re.fullmatch(f"(?:{_AMOUNT})+", text):
        total = sum(
            float(amount) * _UNITS_S.get(unit, _UNITS_S.get(unit.removesuffix("s"), math.nan))
            for amount, unit in re.findall(_AMOUNT, text)
        )
    else:
        total = clock_s(text)
    if total is None or not 0 < total < 1e10:
        raise BadInput(f'{what} must be a positive duration such as 90, "15m" or "2h", not {brief(value)}.')
    return float(total)


def size_bytes(value: Any, what: str) -> int:
    """An amount of memory, from bytes or text such as "16GB". Units are binary, as Slurm's are."""
    total = value
    if isinstance(value, str) and (
        match := re.fullmatch(r"(\d{1,20}(?:\.\d*)?) *([KMGT])(?:I?B)?", value.upper())
    ):
        total = float(match[1]) * 1024 ** ("KMGT".index(match[2]) + 1)
    if not is_number(total) or not 2**20 <= total < 2**60:
        raise BadInput(f'{what} must be a size with its unit, such as "16GB" or "500MB", not {brief(value)}.')
    return math.ceil(float(total))


def duration_text(duration_s: float) -> str:
    if duration_s < 90:
        return f"{duration_s:.0f} s" if duration_s >= 2 else f"{duration_s:.1f} s"
    if duration_s < 5400:
        return f"{duration_s / 60:.0f} min"
    return f"{duration_s / 3600:.1f} h"


def size_text(count: float) -> str:
    power = min(4, max(0, (int(count).bit_length() - 1) // 10))
    value, unit = count / 1024**power, ("B", "KB", "MB", "GB", "TB")[power]
    return f"{value:.1f} {unit}" if power and value < 10 else f"{value:.0f} {unit}"


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def pickle_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16] + ".pickle"
