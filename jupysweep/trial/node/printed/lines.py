"""Cut output into lines, and tell what a script says from what it only draws or quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from jupysweep.spec.values import ESCAPE_CODE

MAX_LINE_BYTES = 16_384

_BREAK = re.compile(r"(\r*\n|\r|\x08+|\x1b\[\d*[AFG])")
_GLYPHS = "█▉▊▋▌▍▎▏━╸╺░▒▓■"
_BAR = re.compile(
    rf"\d+(?:\.\d+)?% ?(?:\||[{_GLYPHS}─]{{2}})"  # tqdm
    rf"|\d+/\d+ (?:[{_GLYPHS}]{{3}}|\[[=>.]{{5}})"  # Keras
    rf"|[{_GLYPHS}]{{3}}[-| ]*\d+(?:\.\d+)?[/%]"  # rich, fastprogress
    r"|\[[#=>. -]{5,80}\] +\d+[/%]|\d+it \[\d+:\d\d"
)
_COUNT = re.compile(r"(\d{1,12})/(\d{1,12})\b")
_PERCENT = re.compile(r"(\d{1,3}(?:\.\d+)?)%")
_WARNING = re.compile(r"\.pyx?:\d+: |^<\w+>:\d+: \w*Warning")
_CODE = re.compile(r"  \S.*(?:\S [-+*/]?= \S|\w\()")
# Where a logger says that a line comes from: `main.py:47`, `main.py[line:47]`, `(main.py 47)`, `__main__:fit:47 -`.
_LOG_PLACE = re.compile(
    r"(?<![\w./-])(?:[\w./-]{1,200}\.py(?:\[line:|:| )\d+\b(?!\.\d)|[\w.]{1,200}:[\w<>]{1,200}:\d+(?= - )"
    r"|[\w.]{1,200}:\d+(?=[ |\]\[-]+(?:DEBUG|INFO|WARNING|ERROR)\b))"
)
_MAX_WARNING_LINES = 20


@dataclass(frozen=True, slots=True)
class Line:
    """A line of output, or one drawing of a progress bar.

    Attributes:
        overdrawn: The cursor went back after it, so what follows takes its place.
        title: Of a progress bar, the text before the bar; None for any other line.
        total: What a bar counts up to, as it is written.
        finished: Whether a bar is full.
    """

    text: str
    overdrawn: bool = False
    title: str | None = None
    total: str = ""
    finished: bool = False


def split_whole(data: bytes) -> tuple[bytes, bytes]:
    """The output up to its last break, and the rest. A last carriage return may yet be followed by a newline."""
    end = len(data.rstrip(b"\r"))
    cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, end), data.rfind(b"\b")) + 1
    return data[:cut], data[cut:][-MAX_LINE_BYTES:]


class Lines:
    """Cuts output into lines, less warnings, tracebacks and a shell's echo, which are full of `loss = 0.5`."""

    def __init__(self) -> None:
        self._since_warning = _MAX_WARNING_LINES
        self._in_traceback = self._in_boxed_traceback = False

    def of(self, output: str) -> Iterator[Line]:
        pieces = _BREAK.split(output)
        for piece, ending in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
            text = ESCAPE_CODE.sub("", piece[-MAX_LINE_BYTES:])
            if text and not self._is_quoted(text):
                if ".py" in text or " - " in text or "INFO" in text:
                    text = _LOG_PLACE.sub("-", text)
                yield _line(text, overdrawn=bool(ending) and "\n" not in ending)

    def _is_quoted(self, text: str) -> bool:
        self._since_warning += 1
        bare = re.sub(r"^\[rank\d+\]: ?", "", text) if text[0] == "[" else text
        if "Traceback (most recent" in text or bare.startswith('  File "'):
            self._in_boxed_traceback = "╭" in text
            self._in_traceback = not self._in_boxed_traceback
        elif self._in_boxed_traceback:
            self._in_boxed_traceback, self._in_traceback = "╰" not in text, "╰" in text
        elif self._in_traceback:
            self._in_traceback = bare.startswith(" ")
            return self._in_traceback or bool(re.match(r"[\w.]+(Error|Exception|Warning)\b", bare))
        elif _WARNING.search(text) and ("Warning" in text or text[0] == "/"):
            self._since_warning = 0
        elif self._since_warning < _MAX_WARNING_LINES and _CODE.match(text):
            self._since_warning = _MAX_WARNING_LINES
        else:
            return text.startswith(("+ ", "++ "))
        return True


def _line(text: str, overdrawn: bool) -> Line:
    bar = _BAR.search(text)
    if bar is None:
        return Line(text, overdrawn)
    title = text[: bar.start()].rstrip(" :|-" + _GLYPHS)
    count, percent = _COUNT.search(text, bar.start()), _PERCENT.search(text, bar.start())
    if percent and (not count or percent.start() < count.start()):
        # Rounded, a bar of a thousand steps says 100% five steps early.
        finished = float(percent[1]) >= 100 and (not count or int(count[1]) >= int(count[2]))
    else:
        finished = bool(count and int(count[1]) >= int(count[2]))
    return Line(text, overdrawn, title, count[2] if count else "", finished)
