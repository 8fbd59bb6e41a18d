"""The panel's table: filtered, sorted by a click on a heading, and shown a page at a time."""

import math
from collections.abc import Callable

from jupysweep.errors import BadInput
from jupysweep.notebook import widgets
from jupysweep.notebook.surface import Handler, Surface
from jupysweep.record.state.sweep import State
from jupysweep.views import markup
from jupysweep.views.filters import Filter
from jupysweep.views.summary import Summary
from jupysweep.views.tables import Table

PAGE_ROWS = 8


class TrialTable:
    """The table of trials. `changed` is called when the user asks to see something else.

    Attributes:
        only: The numbers of the trials that pass the filter, if there is one.
    """

    def __init__(
        self, changed: Callable[[], object], handle: Handler, search_here: Callable[[], object]
    ) -> None:
        self._changed = changed
        self.chosen: int | None = None
        self.only: set[int] | None = None
        self._column: str | None = None
        self._descending = self._seeks = False
        self._page = 0
        self._filter = widgets.classed(
            widgets.entry("filter", "", "Filter, as in lr<0.01 failed; or drag on a plot"), "grow"
        )
        self._go_to = widgets.entry("go-to", "", "Go to trial", 90)
        self._filter.description, self._go_to.description = "Filter the trials", "Go to trial"
        self._go_to.continuous_update = False
        self._here = widgets.button(
            "Search only here", search_here, tooltip="New trials draw from this selection"
        )
        self._clear = widgets.button("Clear", lambda: self.filter_by(""), "quiet")
        self._cells, self._range = Surface(handle, "grid"), widgets.html("grow")
        self._back = widgets.button("‹ Previous", lambda: self._turn(-1), "quiet")
        self._next = widgets.button("Next ›", lambda: self._turn(1), "quiet")
        widgets.on_change(lambda: self._turn(-self._page), self._filter)
        widgets.on_change(
            lambda: self._go_to.value.strip() and handle("choose", self._go_to.value), self._go_to
        )
        top = widgets.row(self._filter, self._clear, self._here, self._go_to)
        self.widget = widgets.stack(top, self._cells, widgets.row(self._range, self._back, self._next))

    @property
    def text(self) -> str:
        return str(self._filter.value)

    @property
    def view(self) -> object:
        """What the user has asked to see."""
        return self._column, self._descending, self._page, self.chosen, self.text

    def update(self, state: State, summary: Summary) -> None:
        table = Table(state, summary.live)
        try:
            self.only, mistake = Filter(self.text, table).chosen(state), ""
        except BadInput as error:
            self.only, mistake = None, widgets.error(error)
        columns = markup.shown_columns(state, table)
        ordered = table.ordered(self._column if self._column in columns else None, self._descending)
        if self.only is not None:
            ordered = [trial for trial in ordered if trial.number in self.only]
        if self._seeks:
            places = (n // PAGE_ROWS for n, trial in enumerate(ordered) if trial.number == self.chosen)
            self._page, self._seeks = next(places, self._page), False
        pages = max(1, math.ceil(len(ordered) / PAGE_ROWS))
        self._page = min(max(self._page, 0), pages - 1)
        first = self._page * PAGE_ROWS
        shown = ordered[first : first + PAGE_ROWS]
        rows = map(
            self._row, (trial.number for trial in shown), markup.trial_cells(state, table, shown, columns)
        )
        head = "".join(f"<th>{self._heading(*each)}</th>" for each in columns.items())
        self._cells.html = (
            f'<div class="js-scroll"><table class="js-table"><tr>{head}</tr>{"".join(rows)}</table></div>'
        )
        said = f"{first + 1:,}–{first + len(shown):,} of {len(ordered):,}" if shown else "None"
        if self.only is not None:
            said += f" that pass the filter, of {len(state.trials):,}"
        if self.chosen is None:
            said += " · click a row for its log"
        self._range.value = mistake or markup.faint(said)
        self._back.disabled, self._next.disabled = self._page == 0, self._page == pages - 1
        for widget, is_shown in ((self._back, pages > 1), (self._next, pages > 1), (self._clear, self.text)):
            widgets.reveal(widget, is_shown)
        widgets.reveal(self._here, self.only and state.definition.space.params)
        widgets.reveal(self.widget, state.trials)

    def choose(self, number: int | None) -> None:
        self.chosen = number
        self._seeks = number is not None
        self._go_to.value = ""
        self._changed()

    def filter_by(self, text: str) -> None:
        self._filter.value = text

    def sort(self, column: str) -> None:
        """Sort by a column: up, then down, then back to the best first."""
        again = column == self._column
        self._column = None if again and self._descending else column
        self._descending, self._page = again and not self._descending, 0
        self._changed()

    def _heading(self, column: str, words: str) -> str:
        arrow = ""
        if column == self._column:
            arrow = " ▾" if self._descending else " ▴"
        return markup.action("sort", column, markup.cell(words) + arrow, "sort")

    def _row(self, number: int, cells: list[str]) -> str:
        first = markup.action("toggle", number, cells[0], "pick", aria_label=f"Show trial {number}")
        content = "".join(f'<td class="js-cell">{each}</td>' for each in (first, *cells[1:]))
        chosen = "js-chosen" if number == self.chosen else ""
        return f'<tr data-act="toggle" data-value="{number}" class="{chosen}">{content}</tr>'

    def _turn(self, pages: int) -> None:
        self._page += pages
        self._changed()
