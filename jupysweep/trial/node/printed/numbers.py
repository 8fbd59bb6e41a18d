"""Read the number, or the numbers, that stand at a place in a line."""

import re
from dataclasses import dataclass

_PLAIN = r"[-+−]?(?:(?:\d+(?:\.(?![a-df-z])\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)(?![\w-]))"
_DECIMAL = r"[-+−]?\d*\.\d+(?:[eE][-+]?\d+)?"
_WRAPPER = r"(?:[\w.]*(?:[tT]ensor|[aA]rray|float\d*|int\d*|Decimal)\(|<tf\.Tensor:[^>]*?numpy=)"
_OPENING = re.compile(rf"(?:{_WRAPPER}|[\[('\"$€£] *){{0,6}}")
_ONE = re.compile(_PLAIN)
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
    """Several `values` are a list, or a value beside its average. With none, `text` could mean two numbers."""

    values: list[float]
    text: str
    unit: str = ""
    is_blank: bool = False  # Such as null.


def numbers_at(line: str, start: int) -> Numbers | None:
    opening = _OPENING.match(line, start)
    assert opening is not None
    first = _ONE.match(line, opening.end())
    if first is None:
        blank = re.compile(r"(?:null|None|N/A|n/a)\b").match(line, opening.end())
        return Numbers([], blank[0], is_blank=True) if blank else None
    values, end = [_number(first[0])], first.end()
    if "[" in opening[0] or opening[0] == "(":
        while more := _NEXT_IN_LIST.match(line, end):
            values.append(_number(more[1]))
            end = more.end()
        return None if _NOT_A_VALUE.match(line, end) else Numbers(values, line[start : end + 1])
    if commas := _WITH_COMMAS.match(line, first.start()):
        return Numbers(_with_commas(commas[0]), commas[0], "%" * line.startswith("%", commas.end()))
    if leads_to := _LEADS_TO.match(line, end):
        return numbers_at(line, leads_to.end())
    if _NOT_A_VALUE.match(line, end):
        return None
    if more_time := _MORE_TIME.match(line, end):
        return Numbers([], line[start : more_time.end()])
    if "." in first[0] and (beside := _BESIDE.match(line, end)):
        closed = beside.end() + line.startswith(")", beside.end())
        return Numbers([*values, _number(beside[1])], line[start:closed])
    if out_of := _OUT_OF.match(line, end):  # "9876/10000 (99%)" is a score; "3/10" alone may be a count.
        share = 100 * values[0] / float(out_of[1]) if out_of[2] and float(out_of[1]) else -9
        exact = abs(share - float(out_of[2] or 0)) < 1
        return Numbers([share] if exact else [], line[start : out_of.end()], "%")
    unit = _UNIT.match(line, end)
    if not unit and line[end : end + 1].isalnum():
        return None
    return Numbers(values, first[0], unit[0].strip() if unit else "")


def _number(text: str) -> float:
    return int(text) if text.isdecimal() and len(text) < 18 else float(text.replace("−", "-"))


def _with_commas(text: str) -> list[float]:
    """A comma is a decimal mark or parts thousands. In "1,234" it could be either."""
    grouped = re.fullmatch(r"[-+−]?[1-9]\d{0,2}((?:,\d{3})+)(\.\d+)?", text)
    if grouped:
        return [_number(text.replace(",", ""))] if grouped[2] or len(grouped[1]) > 4 else []
    head, _, decimals = text.partition(",")
    if "," in decimals or "." in decimals or ("." in head and head.lstrip("-+−").startswith("0")):
        return []
    return [_number(f"{head.replace('.', '')}.{decimals}")]
