"""Letters that matplotlib's own font lacks, which it would draw as boxes."""

import contextlib
import functools

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_OWN = "DejaVu Sans"


@functools.cache
def _fonts() -> list[tuple[str, FT2Font]]:
    files = {
        each.name: each.fname for each in font_manager.fontManager.ttflist if "Last Resort" not in each.name
    }
    found = []
    for name in sorted(files, key=lambda each: (each != _OWN, "Sans" not in each, each)):
        with contextlib.suppress(OSError, RuntimeError):
            found.append((name, FT2Font(font_manager.findfont(name) if name == _OWN else files[name])))
    return found


@functools.cache
def _family(char: str) -> str | None:
    return next((name for name, font in _fonts() if font.get_char_index(ord(char))), None)


def drawable(char: str) -> str:
    """A character, if any installed font has it; else its escape."""
    if char.isascii() or char == "…" or _family(char):
        return char
    return char.encode("ascii", "backslashreplace").decode()


def choose_fonts(figure: Figure) -> None:
    for text in figure.findobj(Text):
        others = {_family(char) for char in text.get_text() if char > "\u2100"} - {_OWN, None}
        if others:
            text.set_fontfamily([_OWN, *sorted(filter(None, others))])
