"""A table for a paper, as LaTeX, Markdown, HTML or plain text."""

import re
import unicodedata
from dataclasses import dataclass, field

from jupysweep.spec.values import printable
from jupysweep.views import markup

_LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {each: f"{{{each}}}" for each in "[]*"}
_LATEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", '"': "''", "`": "{}`"}
_LATEX |= {"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$", "→": r"$\to$", "−": "$-$"}


@dataclass
class PaperTable:
    """Rows of text, the headings first.

    Attributes:
        labels: How many columns at the left hold names, and not numbers.
        bold: The row and the column of each cell that is the best of its column.
    """

    rows: list[list[str]]
    labels: int = 1
    bold: set[tuple[int, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.rows = [[" ".join(printable(cell).split()) for cell in row] for row in self.rows]

    def latex(self) -> str:
        def cell(y: int, x: int, text: str) -> str:
            return _latex(text) if y == 0 or x < self.labels else _latex_number(text, (y, x) in self.bold)

        first, *rest = (
            " & ".join(cell(y, x, text) for x, text in enumerate(row)) + r" \\"
            for y, row in enumerate(self.rows)
        )
        begin = rf"\begin{{tabular}}{{{'l' * self.labels}{'r' * (len(self.rows[0]) - self.labels)}}}"
        return "\n".join(
            [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", ""]
        )

    def _marked(self, escape: "re.Pattern[str] | None", bold: str) -> list[list[str]]:
        def cell(y: int, x: int, text: str) -> str:
            escaped = escape.sub(r"\\\g<0>", text) if escape else text
            return bold.format(escaped) if (y, x) in self.bold else escaped

        return [[cell(y, x, text) for x, text in enumerate(row)] for y, row in enumerate(self.rows)]

    def markdown(self) -> str:
        head, *rows = self._marked(re.compile(r"[\\`*\[\]<>|$~&]|\b_|_\b"), "**{}**")
        lines = [head, [":--"] * self.labels + ["--:"] * (len(head) - self.labels), *rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def plain(self) -> str:
        """The best of a column has a star."""
        rows = self._marked(None, "*{}")
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                text.ljust(widths[x]) if x < self.labels else text.rjust(widths[x])
                for x, text in enumerate(row)
            )
            for row in rows
        )

    def html(self) -> str:
        cells = (
            [
                f"<b>{markup.text(text)}</b>" if (y, x) in self.bold else markup.text(text)
                for x, text in enumerate(row)
            ]
            for y, row in enumerate(self.rows[1:], 1)
        )
        return markup.table(self.rows[0], cells)


def _latex(text: str) -> str:
    def letter(char: str) -> str:
        words = unicodedata.name(char, "").replace("LAMDA", "LAMBDA").split()
        if words[:3] == ["GREEK", "SMALL", "LETTER"] and len(words) == 4 and words[3] != "OMICRON":
            return f"$\\{words[3].lower()}$"
        if char in "ΓΔΘΛΞΠΣΦΨΩ":
            return f"$\\{words[3].title()}$"
        # pdflatex stops at a character that it has no glyph for.
        return (
            char if char.isascii() or (char in "–—" or ("À" <= char <= "ÿ" and char not in "ÐÞðþ")) else "?"
        )

    return "".join(_LATEX.get(char) or letter(char) for char in text).replace("--", "-{}-")


def _latex_number(text: str, is_bold: bool) -> str:
    if not re.search(r"\d", text):
        return {"–": "--", "inf": r"$\infty$", "-inf": r"$-\infty$"}.get(text, text)
    math = re.sub(r"e(-?\d+)$", r" \\times 10^{\1}", text).replace("±", r"\pm")
    return rf"$\mathbf{{{math}}}$" if is_bold else f"${math}$"
