"""The panel's table: filtered, sorted by a click on a heading, and shown a page at a time."""

import math
from collections.abc import Callable, Iterable

from jupysweep.errors import BadInput
from jupysweep.record.state.sweep import State
from jupysweep.views import markup
from jupysweep.views.filters import Filter
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, button
from jupysweep.views.panel.page import Actions
from jupysweep.views.summary import Summary
from jupysweep.views.tables import Table

PAGE_ROWS = 8


class TrialTable:
    """The table of trials. `go_to` is called with what the user types for a trial.

    Attributes:
        only: The numbers of the trials that pass the filter, if there is one.
    """

    def __init__(self, go_to: Callable[[str], object]) -> None:
        self.chosen: int | None = None
        self.only: set[int] | None = None
        self._column: str | None = None
        self._descending = self._seeks = self._can_narrow = False
        self._page = 0
        hint = "Filter, as in lr<0.01 failed; or drag on a plot"
        self._filter = Field("filter", "Filter the trials", "", hint, changed=lambda: self._turn(-self._page))
        self._go_to = Field("go-to", "Go to trial", "", "Go to trial", 90, is_lazy=True)
        self._go_to.changed = lambda: self._go_to.text.strip() and go_to(self._go_to.text)
        self._cells = self._foot = ""

    @property
    def text(self) -> str:
        return self._filter.text

    @property
    def view(self) -> object:
        """What the user has asked to see."""
        return self._column, self._descending, self._page, self.chosen, self.text

    def fields(self) -> Iterable[Field]:
        return self._filter, self._go_to

    def actions(self) -> Actions:
        return {
            "toggle": lambda number: self.choose(None if int(number) == self.chosen else int(number)),
            "sort": self._sort,
            "turn": lambda pages: self._turn(int(pages)),
            "filter": self.filter_by,
        }

    def html(self) -> str:
        if not self._cells:
            return ""
        clear = button("filter", "Clear", kind="quiet") if self.text else ""
        here = button("search_here", "Search only here", title="New trials draw from this selection")
        return fields.block(
            "trials",
            fields.row(
                "filters", self._filter.html(), clear, here if self._can_narrow else "", self._go_to.html()
            ),
            fields.block("grid", self._cells),
            fields.row("pages", self._foot),
            kind="stack",
        )

    def update(self, state: State, summary: Summary) -> None:
        table = Table(state, summary.live)
        try:
            asked = Filter(self.text, table)
            self.only, mistake = asked.chosen(state), ""
            if self.only == set():
                mistake = markup.faint(f"No trial passes the filter.{asked.hint(state)}")
        except BadInput as error:
            self.only, mistake = None, fields.error(error)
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
        cells = markup.trial_cells(state, table, shown, columns, summary.now)
        rows = "".join(map(self._row, (trial.number for trial in shown), cells))
        head = "".join(f"<th>{self._heading(*each)}</th>" for each in columns.items())
        if state.trials:
            self._cells = (
                f'<div class="js-scroll"><table class="js-table"><tr>{head}</tr>{rows}</table></div>'
            )
        said = f"{first + 1:,}–{first + len(shown):,} of {len(ordered):,}" if shown else "None"
        if self.only is not None:
            said += f" that pass the filter, of {len(state.trials):,}"
        if self.chosen is None:
            said += " · click a row for its log"
        self._foot = f'<div class="js-grow">{mistake or markup.faint(said)}</div>'
        if pages > 1:
            self._foot += button("turn", "‹ Previous", -1, "quiet", disabled=self._page == 0 and "disabled")
            self._foot += button(
                "turn", "Next ›", 1, "quiet", disabled=self._page == pages - 1 and "disabled"
            )
        self._can_narrow = bool(self.only and state.definition.space.params)

    def choose(self, number: int | None) -> None:
        self.chosen = number
        self._seeks = number is not None
        self._go_to.text = ""

    def filter_by(self, text: str) -> None:
        self._filter.type(text)

    def _sort(self, column: str) -> None:
        """Sort by a column: up, then down, then back to the best first."""
        again = column == self._column
        self._column = None if again and self._descending else column
        self._descending, self._page = again and not self._descending, 0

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
