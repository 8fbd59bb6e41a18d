"""Read the number, or the numbers, that stand at a place in a line."""

import re
from dataclasses import dataclass

_PLAIN = r"[-+−]?(?:(?:\d+(?:\.(?![a-df-z])\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)(?![\w-]))"
_DECIMAL = r"[-+−]?\d*\.\d+(?:[eE][-+]?\d+)?"
_WRAPPER = r"(?:[\w.]*(?:[tT]ensor|[aA]rray|float\d*|int\d*|Decimal)\(|<tf\.Tensor:[^>]*?numpy=)"
_OPENING = re.compile(rf"(?:{_WRAPPER}|[\[('\"$€£] *){{0,6}}")
_ONE = re.compile(_PLAIN)
_BLANK = re.compile(r"(?:null|None|N/A|n/a)\b")
_WITH_COMMAS = re.compile(r"[-+−]?\d+(?:\.\d{3})*(?:,\d+)+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\w=:])")
_NEXT_IN_LIST = re.compile(rf"['\")]*(?:, *| +)(?:{_WRAPPER}|['\"])?({_PLAIN})")
_BESIDE = re.compile(
    rf"%?(?: *\( *(?:[a-z]+[:=]? *)?| */ *| *[|│] *|,| +)({_DECIMAL})(?![\w/]|\.\d|%? ?[|│]?[█━])"
)
# An old value, or a sum's terms.
_LEADS_TO = re.compile(rf"%? *(?:-+>|=+>|→|(?:[-+*/] +{_PLAIN} *)+=) *(?={_PLAIN})")
_MORE_TIME = re.compile(r" ?(?:d|h|m|min) ?\d[\d.]* ?(?:h|m|min|s|sec)\b")
_OUT_OF = re.compile(r"/(\d+)(?: \((\d+\.?\d*)%\))?")
# The rest of a time, a date, a version, a file's name, a progress bar or a line of arithmetic.
_NOT_A_VALUE = re.compile(r"[.:-]\d|\.[a-z]|_|% ?(?:\|[^|]*\||[█━─╸]{2})|it \[| (?:\*|/) *[A-Za-z(*]| \* ")
_UNIT = re.compile(r" ?%|[^\W\d_]{1,3}(?:/[a-z]+)?(?!\w)")


@dataclass(frozen=True, slots=True)
class Numbers:
    """The numbers at one place in a line.

    Several `values` are a list, or a value beside its average. With none, `text` could mean two numbers.
    """

    values: list[float]
    text: str
    unit: str = ""
    is_blank: bool = False  # Such as null.


def numbers_at(line: str, start: int) -> Numbers | None:
    """The numbers that begin at `start`, or None if what stands there is not a value."""
    opening = _OPENING.match(line, start)
    assert opening is not None
    first = _ONE.match(line, opening.end())
    if first is None:
        blank = _BLANK.match(line, opening.end())
        return Numbers([], blank[0], is_blank=True) if blank else None
    if "[" in opening[0] or opening[0] == "(":
        return _list(line, start, first)
    if commas := _WITH_COMMAS.match(line, first.start()):
        unit = "%" if line.startswith("%", commas.end()) else ""
        return Numbers(_with_commas(commas[0]), commas[0], unit)
    if leads_to := _LEADS_TO.match(line, first.end()):
        return numbers_at(line, leads_to.end())
    if _NOT_A_VALUE.match(line, first.end()):
        return None
    return _with_what_follows(line, start, first)


def _list(line: str, start: int, first: re.Match[str]) -> Numbers | None:
    values, end = [_number(first[0])], first.end()
    while more := _NEXT_IN_LIST.match(line, end):
        values.append(_number(more[1]))
        end = more.end()
    return None if _NOT_A_VALUE.match(line, end) else Numbers(values, line[start : end + 1])


def _with_what_follows(line: str, start: int, first: re.Match[str]) -> Numbers | None:
    """A number with the rest of its duration, with its average, with its total, or with its unit."""
    value, end = _number(first[0]), first.end()
    if more_time := _MORE_TIME.match(line, end):
        return Numbers([], line[start : more_time.end()])
    if "." in first[0] and (beside := _BESIDE.match(line, end)):
        closed = beside.end() + 1 if line.startswith(")", beside.end()) else beside.end()
        return Numbers([value, _number(beside[1])], line[start:closed])
    if out_of := _OUT_OF.match(line, end):
        return Numbers(_percentage(value, out_of[1], out_of[2]), line[start : out_of.end()], "%")
    if unit := _UNIT.match(line, end):
        return Numbers([value], first[0], unit[0].strip())
    return None if line[end : end + 1].isalnum() else Numbers([value], first[0])


def _percentage(count: float, total: str, rounded: str | None) -> list[float]:
    """The exact value of a score such as "9876/10000 (99%)". "3/10" alone may be a count, and has none."""
    if not rounded or not float(total):
        return []
    share = 100 * count / float(total)
    return [share] if abs(share - float(rounded)) < 1 else []


def _number(text: str) -> float:
    return int(text) if text.isdecimal() and len(text) < 18 else float(text.replace("−", "-"))


def _with_commas(text: str) -> list[float]:
    """The value of a number with commas, which mark decimals or thousands. "1,234" could be either, so it has none."""
    grouped = re.fullmatch(r"[-+−]?[1-9]\d{0,2}((?:,\d{3})+)(\.\d+)?", text)
    if grouped:
        return [_number(text.replace(",", ""))] if grouped[2] or len(grouped[1]) > 4 else []
    head, _, decimals = text.partition(",")
    if "," in decimals or "." in decimals or ("." in head and head.lstrip("-+−").startswith("0")):
        return []
    return [_number(f"{head.replace('.', '')}.{decimals}")]
