"""The panel's table: sorted by a click on a heading, a page at a time."""

import functools
import math
from collections.abc import Callable

import ipywidgets

from jupysweep.notebook import widgets
from jupysweep.record.state import State
from jupysweep.views import markup
from jupysweep.views.summary import Summary
from jupysweep.views.tables import Table

PAGE_ROWS = 8
ROW_PX = 25  # As in widgets.css.


class TrialTable:
    """`changed` is called when the user sorts, turns a page or chooses a trial."""

    def __init__(self, changed: Callable[[], object]) -> None:
        self._changed = changed
        self.chosen: int | None = None
        self._column: str | None = None
        self._descending = False
        self._page = 0
        self._numbers: list[int] = []
        self._headings: dict[str, widgets.Widget] = {}
        self._cells = widgets.html()
        self._picks = [widgets.button("", functools.partial(self._pick, n), "pick") for n in range(PAGE_ROWS)]
        for n, pick in enumerate(self._picks):
            pick.layout.top = f"{(n + 1) * ROW_PX}px"
        self._grid = ipywidgets.GridBox()
        self._range = widgets.html("grow")
        self._back = widgets.button("‹ Previous", lambda: self._turn(-1), "quiet")
        self._next = widgets.button("Next ›", lambda: self._turn(1), "quiet")
        scroller = widgets.classed(ipywidgets.VBox([self._grid]), "grid")
        self.widget = widgets.stack(scroller, widgets.row(self._range, self._back, self._next))

    @property
    def view(self) -> object:
        """What the user has asked to see."""
        return self._column, self._descending, self._page, self.chosen

    def update(self, state: State, summary: Summary) -> None:
        table = Table(state, summary.live)
        columns = markup.shown_columns(state, table)
        ordered = table.ordered(self._column if self._column in columns else None, self._descending)
        pages = max(1, math.ceil(len(ordered) / PAGE_ROWS))
        self._page = min(max(self._page, 0), pages - 1)
        first = self._page * PAGE_ROWS
        shown = ordered[first : first + PAGE_ROWS]
        self._numbers = [trial.number for trial in shown]
        for column, heading in columns.items():
            if column not in self._headings:
                self._headings[column] = widgets.button("", functools.partial(self._sort, column), "sort")
            arrow = (" ▾" if self._descending else " ▴") if column == self._column else ""
            self._headings[column].description = heading[: markup.MAX_CELL_CHARS] + arrow
        self._cells.value = "".join(
            f'<div class="js-cell{" js-chosen" * (trial.number == self.chosen)}">{cell}</div>'
            for trial in shown
            for cell in markup.trial_cells(table, trial, columns)
        )
        for pick, number in zip(self._picks, self._numbers, strict=False):
            pick.description = f"Show trial {number}"
        self._grid.layout.grid_template_columns = f"repeat({len(columns)}, auto)"
        self._grid.children = (*map(self._headings.get, columns), self._cells, *self._picks[: len(shown)])
        hint = " · click a row for its log" if self.chosen is None else ""
        self._range.value = markup.faint(f"{first + 1:,}–{first + len(shown):,} of {len(ordered):,}{hint}")
        self._back.disabled, self._next.disabled = self._page == 0, self._page == pages - 1
        for turner in (self._back, self._next):
            widgets.reveal(turner, pages > 1)
        widgets.reveal(self.widget, ordered)

    def choose(self, number: int | None) -> None:
        self.chosen = number
        self._changed()

    def _pick(self, position: int) -> None:
        if position < len(self._numbers):
            self.choose(None if self._numbers[position] == self.chosen else self._numbers[position])

    def _sort(self, column: str) -> None:
        """Up, then down, then back to the best first."""
        again = column == self._column
        self._column = None if again and self._descending else column
        self._descending, self._page = again and not self._descending, 0
        self._changed()

    def _turn(self, pages: int) -> None:
        self._page += pages
        self._changed()
