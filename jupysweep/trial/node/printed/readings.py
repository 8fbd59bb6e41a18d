"""The named numbers in a line: pairs, JSON, and the rows of a table under its header."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jupysweep.spec.values import is_number
from jupysweep.trial.node.printed.lines import Line
from jupysweep.trial.node.printed.numbers import Numbers, numbers_at

MAX_READINGS = 1000

_PHASES = "train|training|val|valid|validation|validating|eval|evaluation|evaluating|test|testing|dev"
# What says which of several series a line belongs to: a phase, or a numbered part such as a fold.
_PART = r"(?:fold|class|seed|split|run|task|client|label|rank)[ #:=]{1,2}\d+"
_PHASE = re.compile(
    rf"(?<![\w/.-])(?:(?:{_PHASES})(?: \([a-z]+\))?|{_PART})(?![\w]|[.-]\w|/[a-z ]|/$)", re.IGNORECASE
)
_PHASE_AFTER = re.compile(rf"[-+\d.e]+%? *(?:[(\[]|on (?:the )?)({_PHASES})\b", re.IGNORECASE)
_WHEN = r"(?:at|after|in) (?:(?:epoch|step|iter|iteration|round) \d+|\d+ (?:epochs|steps|iterations|rounds))"
_NAMES_A_PHASE = re.compile(rf"(?<![a-z])(?:{_PHASES})(?![a-z])", re.IGNORECASE)
_NAME = r"[^\W\d][\w./@-]{0,80}(?:\(\w{1,8}\)|\(%\))?"
_WORDS_BEFORE = re.compile(r"(?:(?<![\w=./-])(?:[^\W\d_][\w'-]{0,30}|\([a-zA-Z ]{2,30}\)) ){1,3}$")
_NO_NAME = re.compile(r"^(?:.* )?(?:INFO|DEBUG|WARNING|with|and|is|of|at|to|for|the|a) ")
_BORDERS = "|│┃║"
_CELL_BREAK = re.compile(rf" *[{_BORDERS}\t][ \t]*| {{2,}}")
_HEADING = re.compile(rf"([ {_BORDERS}]*)['\"]?([^\W\d][\w ]{{0,40}})['\"]?(/|: *\{{?)[ {_BORDERS}]*")
_ALONE = re.compile(
    rf"[-+−]?\d*\.\d+(?:[eE][-+]?\d+)?%?(?: *(?:$|[,;\t{_BORDERS}])| +[^\W\d][\w/ ]* +[-+−]?\d*\.\d)"
)
# In "loss, acc 0.3, 0.9", the names come first and then their values.
_AFTER_A_NAME = re.compile(r"(?:^|[^\w:= ] ?)[a-z_]+, ?$")
_TWO_VALUES = re.compile(r"[-+\d.e]+, ?\d")
_SPLITTERS = (_CELL_BREAK, re.compile(" *[,;] *"), re.compile(" +"))
_WHOLE = ("all", "total", "overall")  # A row that sums up the others.


@dataclass(frozen=True, slots=True)
class Reading:
    """A name in a line, with the numbers that it is given.

    Attributes:
        name: The last word of its name, or the whole of a name that was looked for.
        before: The words that lead up to that, each with its space: "best val ".
        after: The words between it and its colon: " of the dogs".
        phase: Words such as "train " from further back, from a heading or from a row's label.
        loose: Only a space parts it from its number, as it does in "using 4 GPUs".
        alone: It is loose, but has a decimal point and ends its part of the line: "| test loss 1.34 |".
    """

    name: str
    numbers: Numbers
    before: str = ""
    phase: str = ""
    loose: bool = False
    after: str = ""
    alone: bool = False

    @property
    def full_name(self) -> str:
        return self.phase + self.before + self.name + self.after


class Reader:
    """Reads lines in order. `wanted` names are found whatever characters they hold."""

    def __init__(self, wanted: list[str]) -> None:
        tails = {name.rpartition(" ")[2] for name in wanted}
        names = "|".join([*(rf"{re.escape(tail)}(?![\w/@(-])" for tail in tails if tail), _NAME])
        link = rf"['\"]?(?: *(?::|=>?) *| *[{_BORDERS}] *(?=[^{_BORDERS}]*[{_BORDERS}]? *$)|(?P<gap>[ \t]+(?:is )?))"
        self._pair = re.compile(rf"(?<![\w./@-])(?P<name>{names}){link}\t*")
        self._phrase = re.compile(
            rf"(?<![\w./@-])(?P<name>{'|'.join(map(re.escape, tails))})"
            rf"(?P<gap>)(?: {_WHEN}| \(%\)|(?P<after> (?:of|on|for) [\w '-]{{1,60}}?)) ?[:=] *"
        )
        self.header: list[str] = []
        self._splitter = _CELL_BREAK
        self._heading: tuple[int, str] | None = None  # Its indent, and what it adds to the names under it.

    def read(self, line: Line) -> list[Reading]:
        found = self._json(line.text) or self._row(line.text if line.title is None else line.title)
        return _told_apart((found or self._pairs(line.text))[:MAX_READINGS])

    def _json(self, text: str) -> list[Reading]:
        if (start := text.find('{"')) < 0:
            return []
        try:
            data = json.JSONDecoder().raw_decode(text, start)[0]
            found = list(_flat(data, ""))
        except (ValueError, RecursionError):
            return []
        said = [
            text[:start],
            *(value for value in data.values() if isinstance(value, str) and len(value) < 12),
        ]
        phase = _last_phase(" ".join(said))
        return [Reading(name, numbers, phase=_unless_named(phase, name)) for name, numbers in found]

    def _pairs(self, text: str) -> list[Reading]:
        self._track_heading(text)
        found: list[Reading] = []
        phase = self._heading[1] if self._heading else ""
        searched = 0  # How far the line has been searched for a phase.
        for match in self._names_in(text):
            numbers = numbers_at(text, match.end())
            if numbers is None:
                continue
            if not re.match(_PART, match[0] + numbers.text, re.IGNORECASE):
                phase = _last_phase(text[searched : match.start()]) or phase
                searched = match.end()
            found.append(_reading(text, match, numbers, phase))
        return found

    def _track_heading(self, text: str) -> None:
        """Forget a heading whose indented lines have ended, and remember a new one."""
        indent = len(text) - len(text.lstrip(" " + _BORDERS))
        if self._heading and indent <= self._heading[0]:
            self._heading = None
        heading = _HEADING.fullmatch(text)
        if heading and heading[3].strip(": "):  # A section of a table, or a key of indented JSON.
            self._heading = indent, heading[2] + ("/" if heading[3] == "/" else ".")
        elif heading and _PHASE.search(heading[2]):
            self._heading = indent, _last_phase(heading[2])

    def _names_in(self, text: str) -> list[re.Match[str]]:
        """The names that a number may follow, in order. A phrase such as "loss at epoch 3:" is one name."""
        phrases = [each for each in self._phrase.finditer(text) if numbers_at(text, each.end())]
        pairs = [
            pair
            for pair in self._pair.finditer(text)
            if not any(phrase.start() <= pair.start() < phrase.end() for phrase in phrases)
        ]
        return sorted([*phrases, *pairs], key=re.Match.start)

    def _row(self, text: str) -> list[Reading]:
        """The readings in a row under the last header. A header itself gives none, and is remembered."""
        cells = _cells(text, self._splitter)
        if self.header and len(cells) - len(self.header) in (0, 1):
            numbers = [numbers_at(cell, 0) if " " not in cell.strip("% ") else None for cell in cells]
            if _is_numeric(cells, numbers):
                return _row_readings(self.header, cells, numbers)
        self._track_header(text)
        return []

    def _track_header(self, text: str) -> None:
        """Remember a line as the header if it is all names. One with wide gaps yields only to another such."""
        for splitter in _SPLITTERS:
            cells = _cells(text, splitter)
            if len(cells) > 1:
                has_wide_header = bool(self.header) and self._splitter is _CELL_BREAK
                if all(map(_is_heading, cells)) and (splitter is _CELL_BREAK or not has_wide_header):
                    self.header = [_balanced(cell) for cell in cells]
                    self._splitter = splitter
                return


def _reading(text: str, match: re.Match[str], numbers: Numbers, phase: str) -> Reading:
    """The reading for the name that `match` found, with the words around it."""
    lead = text[max(0, match.start() - 100) : match.start()]
    words = _WORDS_BEFORE.search(lead)
    before = _NO_NAME.sub("", words[0]) if words else ""
    if phase_after := _PHASE_AFTER.match(text, match.end()):
        phase = f"{phase_after[1]} "
    if not phase.endswith(("/", ".")):
        phase = _unless_named(phase, before + match["name"])
    if _AFTER_A_NAME.search(lead) and _TWO_VALUES.match(text, match.end()):
        numbers = Numbers([], text[match.end() :])
    is_loose = bool(match["gap"])
    after = match.groupdict().get("after") or ""
    is_alone = is_loose and bool(_ALONE.match(text, match.end()))
    return Reading(match["name"], numbers, before, phase, is_loose, after, is_alone)


def _is_numeric(cells: list[str], numbers: list[Numbers | None]) -> bool:
    """Whether a line has a number, and at least half of its cells begin like one."""
    pairs = zip(cells, numbers, strict=True)
    count = sum(1 for cell, found in pairs if found or any(map(str.isdigit, cell[:2])))
    return any(numbers) and 2 * count >= len(cells)


def _row_readings(header: list[str], cells: list[str], numbers: list[Numbers | None]) -> list[Reading]:
    """The readings in a table's row. It may have one more cell than its header, which is then its label."""
    extra = len(cells) - len(header)
    is_labelled = extra or not (cells[0][:1].isdigit() or numbers[0])
    label = f"{cells[0]} " if is_labelled and cells[0].strip().lower() not in _WHOLE else ""
    if len(cells) == 2 and label and not extra:  # A name and its value, under headings that say so.
        return [Reading(cells[0], numbers[1])] if numbers[1] else []
    pairs = zip(header, numbers[extra:], strict=True)
    return [Reading(name, value, phase=label) for name, value in pairs if value]


def _cells(text: str, splitter: re.Pattern[str]) -> list[str]:
    return [cell for cell in splitter.split(text.strip()) if cell]


def _is_heading(cell: str) -> bool:
    named = cell == "#" or (cell[0].isalpha() and not numbers_at(cell, 0))
    return named and len(cell) < 40 and not re.search(r"[:=]| [-+]?\d*\.\d", cell)


def _balanced(cell: str) -> str:
    """A heading less its half of any brackets that span columns, as in "Box(P  R  mAP50)"."""
    return cell if ("(" in cell) == (")" in cell) else cell.rpartition("(")[2].rstrip(")")


def _last_phase(text: str) -> str:
    phases = _PHASE.findall(text)
    return f"{phases[-1]} " if phases else ""


def _unless_named(phase: str, name: str) -> str:
    return "" if _NAMES_A_PHASE.match(phase) and _NAMES_A_PHASE.search(name) else phase


def _flat(data: dict[str, Any], prefix: str) -> Iterator[tuple[str, Numbers]]:
    for name, value in data.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is None or is_number(value) or (isinstance(value, str | list) and value):
            text = value if isinstance(value, str) else json.dumps(value)
            if (numbers := numbers_at(text, 0)) and (not isinstance(value, str) or " " not in value):
                yield prefix + name, numbers


def _told_apart(readings: list[Reading]) -> list[Reading]:
    """The readings with each name once. A name that stands twice has both values, and so is no single number."""
    counts = Counter(each.full_name for each in readings)
    if len(counts) == len(readings):
        return readings
    merged: dict[str, Reading] = {}
    for each in readings:
        first = merged.setdefault(each.full_name, each)
        if each.phase and each.before + each.name not in counts and first.before != each.before:
            merged[each.before + each.name] = Reading(each.name, each.numbers, each.before)
        elif first.numbers.values != each.numbers.values:
            values = first.numbers.values + each.numbers.values
            text = f"{first.numbers.text}, {each.numbers.text}"
            merged[each.full_name] = Reading(
                each.name, Numbers(values, text), each.before, each.phase, each.loose
            )
    return list(merged.values())
