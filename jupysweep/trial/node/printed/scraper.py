"""Choose, among all that a script prints, the numbers that are its objective; and make a row of each."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from jupysweep.errors import SweepError
from jupysweep.spec.values import Json
from jupysweep.trial.node.printed.lines import MAX_LINE_BYTES, Line, Lines, split_whole
from jupysweep.trial.node.printed.numbers import Numbers
from jupysweep.trial.node.printed.readings import Reader, Reading
from jupysweep.trial.node.steps import COUNTERS

FLOOD_ROWS = 10_000
# In one piece: eight times what a pipe holds, so no stall of the reader gathers as much.
FLOOD_BYTES = 1 << 19
MAX_NAMES = 64
_KEPT_ROWS = 10_000  # Of each source, in case it is chosen later.

_COUNTER = re.compile(
    rf"(?<![\w/])({'|'.join(COUNTERS)})['\" :=\[#|]+(\d{{1,15}}(?:\.\d+)?)|^\[?(\d{{1,15}})[\]:]\t", re.I
)
# An object as Python prints it, such as `Namespace(gpu=0` or `Linear(in_features=8`; or a dict that holds text.
_SETTINGS = re.compile(
    r"""\b[A-Z]\w{0,80}\((?:\d+, )*\w+=|\{.*["']\w+["']: *(?:["'][^\d.-]|True|False|true|false)"""
)


class Ambiguous(SweepError):
    """The output gives the objective in a way that could mean two things."""


@dataclass(frozen=True, slots=True)
class Row:
    """A row of printed metrics. If its `count` goes back, the rows from that place on are withdrawn."""

    count: int
    values: Json
    position: Json  # The script's own counters, such as its epoch.
    follows: bool = False  # It adds other values to the row that has its count.


@dataclass
class _Source:
    """The rows that one name gives, either in plain lines or in progress bars."""

    name: str
    exact: bool
    drawn: bool
    unit: str
    rows: list[Row] = field(default_factory=list)
    count: int = 0
    given: int = 0  # How many of `rows` have been given out.
    leading: set[str] = field(default_factory=set)  # The names that were printed before its first row.
    doubt: str = ""  # Why its latest line cannot be read.
    overtaken: bool = False  # A bar has been drawn since its one plain line, which was only a first look.

    @property
    def rank(self) -> int:
        """How much the source is trusted: plain lines most, then bars, then one line that came before a bar."""
        if self.drawn:
            return 1
        return 0 if self.overtaken and self.count == 1 else 2


class Scraper:
    """Turns a script's output into rows of metrics.

    The objective's own name outranks a longer one that ends in it, and a plain line outranks a progress bar.
    A bar gives one row, when it is full. Other pairs since the last row join the next.

    Args:
        scores_best: The best row is the result. So pairs that come after a row in the first epoch's order stay
            with it, and none may be skipped.
        settings: Gives the names and values that the script is known to run with. Printed before its first step,
            they are no metrics.
    """

    def __init__(
        self,
        objectives: list[str],
        scores_best: bool = False,
        settings: Callable[[], Container[tuple[str, float]]] = set,
    ) -> None:
        self._settings = settings
        self._objectives, self._scores_best = objectives, scores_best
        self._hints = [re.split(r"[ ./]", name.partition("[")[0])[-1] for name in objectives]
        self._lines, self._reader = Lines(), Reader([name.partition("[")[0] for name in objectives])
        self._partial = b""
        self._sources: dict[tuple[str, str, bool], _Source] = {}
        self._chosen: _Source | None = None
        self._offset = 0  # Rows before those of the chosen source.
        self._position: Json = {}
        # It may yet be drawn again, or erased.
        self._full_bar: tuple[Line, list[Reading], Json] | None = None
        # The latest drawing with the objective, unless that was a full bar.
        self._last_drawn: Line | None = None
        self._previous: Line | None = None
        self._erased = self._flooded = False
        self._others: Json = {}
        self.in_rows: set[str] = set()
        self.names: dict[str, None] = {}  # Some of those that it has printed, for a message.
        self.count = 0

    def feed(self, data: bytes) -> list[Row]:
        """The rows that more output makes certain."""
        whole, self._partial = split_whole(self._partial + data)
        text = whole.decode(errors="replace")
        self._read(kept := self._thinned(text))
        rows = self._release(final=False)
        for source in self._sources.values():
            del source.rows[_KEPT_ROWS:-1]
            source.given = min(source.given, len(source.rows))
        return rows if kept is text else rows[-1:]

    def finish(self) -> tuple[list[Row], Json]:
        """The last rows of a script that has ended well, and the values that are not in them."""
        self._read(self._partial.decode(errors="replace").rstrip("\r"))
        self._commit_bar()
        if self._last_drawn:
            self._take(self._reader.read(self._last_drawn), self._position, drawn=True)
        rows, rest = self._release(final=True), self._others
        for objective in self._objectives:
            source = self._best(objective, final=True)
            if source and source.doubt:
                raise Ambiguous(source.doubt)
            if source and objective != self._objectives[0]:
                rest[objective] = source.rows[-1].values[objective]
            if source is None and self._erased:
                raise Ambiguous(
                    f"The script shows {objective!r} only in a progress bar that it erases, so its last value is "
                    "unknown. Print it in a line of its own."
                )
        return rows, {k: v for k, v in rest.items() if not (self._scores_best and k in self.in_rows)}

    def _thinned(self, text: str) -> str:
        """The part of the output that is read. That is only its end if it comes faster than it can be read."""
        if len(text) <= 4 * MAX_LINE_BYTES:
            return text
        is_wanted = self._wanted(text) or self._wanted(" ".join(self._reader.header))
        self._flooded |= is_wanted and self.count >= FLOOD_ROWS and len(text) > FLOOD_BYTES
        if is_wanted and not self._flooded:
            return text
        if is_wanted and self._scores_best:
            raise Ambiguous(
                f"The script prints {self._objectives[0]!r} faster than it can be read, so its best value is "
                "unknown. Print it less often, or give it to js.report."
            )
        if not (self._wanted(text) and self._chosen):
            return _last_lines(text)
        end = text.find("\n", text.rfind(self._hints[0])) + 1 or len(text)
        kept = "".join(_last_lines(text[:end]).splitlines(keepends=True)[-8:])
        self._chosen.count += text.count(self._hints[0], 0, end - len(kept))
        return kept + _last_lines(text[end:])

    def _wanted(self, text: str) -> bool:
        return any(hint in text for hint in self._hints)

    def _read(self, text: str) -> None:
        for line in self._lines.of(text):
            if line.text.isspace():
                self._erase()
            elif line.title is not None or line.overdrawn:
                self._draw(line)
            else:
                self._say(line)
            self._previous = line

    def _say(self, line: Line) -> None:
        before, self._position = self._position, self._position | _counters(line.text)
        readings = self._reader.read(line)
        has_objective = any(map(self._objective_of, readings))
        # Keras names the epoch in a line before its bar, which in a short epoch is only ever drawn full.
        untitled = self._full_bar and not self._full_bar[0].title
        if has_objective or (untitled and self._position.get("epoch") != before.get("epoch")):
            self._commit_bar()
        if has_objective or self._sources or not _SETTINGS.search(line.text):
            self._take(readings, self._position, drawn=False)
        if has_objective:
            self._last_drawn = None

    def _draw(self, line: Line) -> None:
        full = self._full_bar[0] if self._full_bar else None
        same = full and (line.title, line.total) == (full.title, full.total)
        if full and not line.finished and (same or (self._wanted(line.text) and line.total == full.total)):
            self._commit_bar()
        if not line.finished:
            if self._wanted(line.text):
                self._last_drawn = line
            return
        readings = self._reader.read(line)
        if any(self._objective_of(each) for each in readings):
            if not same:
                self._commit_bar()
            self._position = self._position | _counters(line.title or "")
            self._full_bar, self._last_drawn = (line, readings, self._position), None

    def _erase(self) -> None:
        if self._previous and self._previous.overdrawn:
            if self._previous is self._last_drawn:
                self._last_drawn, self._erased = None, True
            elif self._full_bar and self._previous is self._full_bar[0]:
                self._full_bar, self._erased = None, True

    def _commit_bar(self) -> None:
        if self._full_bar:
            (_, readings, position), self._full_bar = self._full_bar, None
            self._take(readings, position, drawn=True)

    def _objective_of(self, reading: Reading) -> str | None:
        name = reading.full_name
        for objective in self._objectives:
            stem = objective if "[" in name else objective.partition("[")[0]
            forms = (name, reading.name, reading.phase + reading.before + reading.name)
            if stem in forms or name.endswith(f" {stem}"):
                return objective
        return None

    def _take(self, readings: list[Reading], position: Json, drawn: bool) -> None:
        matched = [(objective, each) for each in readings if (objective := self._objective_of(each))]
        if matched and not self._sources:
            self._forget_settings()
        self.names |= dict.fromkeys(r.full_name for r in readings if not r.loose or "." in r.numbers.text)
        pairs = self._other_pairs(readings, matched)
        if self._scores_best and not (matched or self._full_bar):
            pairs = self._follow(pairs, position)
        self._others |= pairs
        self._others, self.names = _latest(self._others), _latest(self.names)
        beside = {
            objective: each.numbers.values[0] for objective, each in matched if len(each.numbers.values) == 1
        }
        for objective, reading in matched:
            self._add(objective, reading, self._others | beside, position, drawn)
        if any(objective == self._objectives[0] and r.full_name == objective for objective, r in matched):
            self._others = {}

    def _forget_settings(self) -> None:
        """Drop the pairs so far that only repeat a setting of the script's."""
        settings = self._settings()
        self._others = {
            name: value
            for name, value in self._others.items()
            if (re.split("[ .]", name)[-1], value) not in settings
        }

    def _other_pairs(self, readings: list[Reading], matched: list[tuple[str, Reading]]) -> Json:
        """The plain numbers of a line by name, other than the objectives and the step."""
        in_prose = not any(each.loose for _, each in matched)
        pairs: Json = {}
        for each in readings:
            name = each.full_name if (self._objective_of(each), each) in matched else each.before + each.name
            plain = len(each.numbers.values) == 1 and each.numbers.unit in ("", "%")
            # Before the first step, such a line is as likely to be "CUDA version 12.1".
            is_pair = not (each.loose and in_prose) or (each.alone and bool(self._sources or matched))
            if plain and is_pair and name not in (*self._objectives, "step") and len(pairs) < MAX_NAMES:
                pairs[name] = each.numbers.values[0]
        return pairs

    def _follow(self, pairs: Json, position: Json) -> Json:
        """Give the last row the pairs that are its own. Returns the others."""
        source = max(self._sources.values(), key=lambda each: (each.exact, each.rank), default=None)
        if not (source and source.rows) or source.rows[-1].position != position:
            return pairs
        if own := {name: value for name, value in pairs.items() if name not in source.leading}:
            source.rows.append(Row(source.count, own, position, follows=True))
        return {name: value for name, value in pairs.items() if name not in own}

    def _add(self, objective: str, reading: Reading, others: Json, position: Json, drawn: bool) -> None:
        name, numbers = reading.full_name, reading.numbers
        stem, _, index = objective.partition("[") if "[" not in name else (objective, "", "")
        if index:
            if not index[:-1].isdecimal() or len(numbers.values) <= max(1, int(index[:-1])):
                return
            numbers = Numbers([numbers.values[int(index[:-1])]], numbers.text)
        key = objective, name, drawn
        if key not in self._sources and (
            numbers.is_blank or (len(self._sources) >= MAX_NAMES and name != stem)
        ):
            return
        source = self._sources.setdefault(key, _Source(name, name == stem, drawn, numbers.unit))
        if len(numbers.values) != 1:
            source.doubt = _doubt(name, numbers)
            return
        if source.count and numbers.unit != source.unit:
            units = " and ".join(repr(unit) if unit else "no unit" for unit in (source.unit, numbers.unit))
            source.doubt = (
                f"The script prints {name!r} with {units}. Print it in one unit, or under two names."
            )
            return
        source.count, source.unit, source.doubt = source.count + 1, numbers.unit, ""
        if drawn and (plain := self._sources.get((objective, name, False))):
            plain.overtaken = True
        if source.count == 1:
            source.leading.update(others)
        values = {key: value for key, value in others.items() if key != name} | {objective: numbers.values[0]}
        source.rows.append(Row(source.count, values, position))

    def _best(self, objective: str, final: bool) -> _Source | None:
        """The source that counts. While the script runs, a doubtful one counts only once it has repeated itself."""
        sources = [each for key, each in self._sources.items() if key[0] == objective]
        exact = [each for each in sources if each.exact]
        rivals = exact or sources
        names = list(dict.fromkeys(each.name for each in rivals))
        if len(names) > 1:
            if final or sum(each.count > 1 for each in rivals) > 1:
                raise Ambiguous(
                    f"The script prints {' and '.join(map(repr, names[:12]))}, and {objective!r} could mean either. "
                    "Name one of them to minimize or maximize."
                )
            return None
        best = max(rivals, key=lambda each: each.rank, default=None)
        return best if best and (final or best.count > 1 or (best.exact and not best.drawn)) else None

    def _release(self, final: bool) -> list[Row]:
        source = self._best(self._objectives[0], final)
        if source is None or not source.rows:
            return []
        if source is not self._chosen:
            # One plain line after an epoch's bars sums them up. A second shows that the bars were batches.
            sums_up = self._chosen and self._chosen.name == source.name and source.count == 1
            if sums_up and not final:
                return []
            self._chosen = source
            self._offset = self.count if sums_up else 0
            source.given = 0
        new, source.given = source.rows[source.given :], len(source.rows)
        self.count = self._offset + source.rows[-1].count
        self.in_rows.update(*(row.values for row in new))
        return [Row(self._offset + row.count, row.values, row.position, row.follows) for row in new]


def _latest(found: Json) -> Json:
    """The last `MAX_NAMES` entries, so that what a script prints at its start does not crowd out its metrics."""
    return found if len(found) <= MAX_NAMES else dict(list(found.items())[-MAX_NAMES:])


def _doubt(name: str, numbers: Numbers) -> str:
    said = f"The script prints {name!r} as {numbers.text[:60]!r}"
    if numbers.is_blank:
        return f"{said} in the end, so its last value is not a number."
    if not numbers.values:
        return f"{said}, which could mean two numbers. Print one number, with a decimal point."
    choices = " or ".join(repr(f"{name}[{index}]") for index in range(min(4, len(numbers.values))))
    return f"{said}, which is {len(numbers.values)} numbers. Name {choices} to minimize or maximize."


def _counters(text: str) -> Json:
    return {
        (name or "iteration").lower(): float(value or bare) for name, value, bare in _COUNTER.findall(text)
    }


def _last_lines(text: str) -> str:
    return text if len(text) <= MAX_LINE_BYTES else text[-MAX_LINE_BYTES:].partition("\n")[2]
