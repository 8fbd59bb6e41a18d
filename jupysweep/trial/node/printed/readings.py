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
_WHOLE = ("all", "total", "overall")  # A row that sums up the others.


@dataclass(frozen=True, slots=True)
class Reading:
    """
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
        indent = len(text) - len(text.lstrip(" " + _BORDERS))
        if self._heading and indent <= self._heading[0]:
            self._heading = None
        heading = _HEADING.fullmatch(text)
        if heading and heading[3].strip(": "):  # A section of a table, or a key of indented JSON.
            self._heading = indent, heading[2] + ("/" if heading[3] == "/" else ".")
        elif heading and _PHASE.search(heading[2]):
            self._heading = indent, _last_phase(heading[2])
        found: list[Reading] = []
        phase, searched = self._heading[1] if self._heading else "", 0
        phrases = [each for each in self._phrase.finditer(text) if numbers_at(text, each.end())]
        pairs = (
            m for m in self._pair.finditer(text) if not any(p.start() <= m.start() < p.end() for p in phrases)
        )
        for match in sorted([*phrases, *pairs], key=re.Match.start):
            if numbers := numbers_at(text, match.end()):
                lead = text[max(0, match.start() - 100) : match.start()]
                words = _WORDS_BEFORE.search(lead)
                before = _NO_NAME.sub("", words[0]) if words else ""
                if not re.match(_PART, match[0] + numbers.text, re.IGNORECASE):
                    phase, searched = _last_phase(text[searched : match.start()]) or phase, match.end()
                after = _PHASE_AFTER.match(text, match.end())
                own = f"{after[1]} " if after else phase
                own = own if own.endswith(("/", ".")) else _unless_named(own, before + match["name"])
                if re.search(r"(?:^|[^\w:= ] ?)[a-z_]+, ?$", lead) and re.match(
                    r"[-+\d.e]+, ?\d", text[match.end() :]
                ):
                    numbers = Numbers([], text[match.end() :])  # Names, and then their values.
                more = match.groupdict().get("after") or ""
                alone = bool(match["gap"] and _ALONE.match(text, match.end()))
                found.append(Reading(match["name"], numbers, before, own, bool(match["gap"]), more, alone))
        return found

    def _row(self, text: str) -> list[Reading]:
        """A row of the last header. A header itself gives nothing, and is remembered."""
        cells = _cells(text, self._splitter)
        extra = len(cells) - len(self.header)
        if self.header and extra in (0, 1):
            numbers = [numbers_at(cell, 0) if " " not in cell.strip("% ") else None for cell in cells]
            numeric = sum(
                any(map(str.isdigit, cell[:2])) or bool(n) for cell, n in zip(cells, numbers, strict=True)
            )
            if any(numbers) and 2 * numeric >= len(cells):
                labelled = extra or not any(map(str.isdigit, cells[0][:1]))
                label = f"{cells[0]} " if (labelled and not numbers[0]) or extra else ""
                label = "" if label.strip().lower() in _WHOLE else label
                # A name and its value, under headings that say so.
                if len(cells) == 2 and label and not extra:
                    return [Reading(cells[0], numbers[1])] if numbers[1] else []
                pairs = zip(self.header, numbers[extra:], strict=True)
                return [Reading(name, value, phase=label) for name, value in pairs if value]
        for splitter in (_CELL_BREAK, re.compile(" *[,;] *"), re.compile(" +")):
            cells = _cells(text, splitter)
            if len(cells) > 1:
                wide = splitter is _CELL_BREAK
                if all(map(_is_heading, cells)) and (
                    wide or not self.header or self._splitter is not _CELL_BREAK
                ):
                    self.header, self._splitter = [_balanced(cell) for cell in cells], splitter
                break
        return []


def _cells(text: str, splitter: re.Pattern[str]) -> list[str]:
    return [cell for cell in splitter.split(text.strip()) if cell]


def _is_heading(cell: str) -> bool:
    named = cell == "#" or (cell[0].isalpha() and not numbers_at(cell, 0))
    return named and len(cell) < 40 and not re.search(r"[:=]| [-+]?\d*\.\d", cell)


def _balanced(cell: str) -> str:
    """In "Box(P  R  mAP50)" the brackets span columns."""
    return cell if ("(" in cell) == (")" in cell) else cell.rpartition("(")[2].rstrip(")")


def _last_phase(text: str) -> str:
    return "".join(f"{word} " for word in _PHASE.findall(text)[-1:])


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
    """A name that stands twice in one line has both values, and so is no single number."""
    counts = Counter(each.full_name for each in readings)
    if len(counts) == len(readings):
        return readings
    merged: dict[str, Reading] = {}
    for each in readings:
        first = merged.setdefault(each.full_name, each)
        if each.phase and each.before + each.name not in counts and first.before != each.before:
            merged[each.before + each.name] = Reading(each.name, each.numbers, each.before)
        elif first.numbers.values != each.numbers.values:
            values, text = (
                first.numbers.values + each.numbers.values,
                f"{first.numbers.text}, {each.numbers.text}",
            )
            merged[each.full_name] = Reading(
                each.name, Numbers(values, text), each.before, each.phase, each.loose
            )
    return list(merged.values())
