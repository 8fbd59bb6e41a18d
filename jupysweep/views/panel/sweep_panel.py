"""A sweep's live panel."""

import math
import re
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from jupysweep.errors import explain
from jupysweep.record.steering import find_trial
from jupysweep.spec.formats.text import read_value
from jupysweep.views import markup
from jupysweep.views.filters import Filter
from jupysweep.views.panel import drawing, fields, group_grid, listings
from jupysweep.views.panel.controls import Controls
from jupysweep.views.panel.fields import Field
from jupysweep.views.panel.gallery import Gallery
from jupysweep.views.panel.pace import Pace
from jupysweep.views.panel.page import DRAWING, Actions, Page, Picture
from jupysweep.views.panel.trial_detail import TrialDetail
from jupysweep.views.panel.trial_table import PAGE_ROWS, TrialTable
from jupysweep.views.summary import TABS, Summary, group_name, metrics_of, plots_for
from jupysweep.views.tables import Table
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    from jupysweep.operations.steer import Control

CLOCK_S = 5.0  # Between updates that only the passing of time calls for.
SAVE_S = 10.0


class Panel(Page):
    """A sweep's live panel. A process has one for each sweep, however often it is shown: see `panel_of`.

    Attributes:
        waiting: HTML to show in place of the buttons, while a cell is blocked in `wait()`.
    """

    def __init__(self, sweep: "Control") -> None:
        super().__init__()
        self.sweep, self.waiting = sweep, ""
        self._updating = threading.Lock()
        self._paces = {"top": Pace(0.02), "table": Pace(0.03), "plot": Pace(0.08), "advice": Pace(0.01)}
        self._paces |= {"grid": Pace(0.02), "media": Pace(0.005)}
        self._seen: dict[str, object] = {}  # What each part was last made from.
        self._saved_at = -math.inf
        self._tab, self._turns = "history", 0  # The open tab, and how often it has been changed.
        self._plots: list[str] = []
        self._lists: list[str] = []
        self._version: str | None = None  # Whose diff the Versions tab shows.
        self._was_cut_off = False
        self._group = self._grid = ""  # The key of the group that every tab is narrowed to; the grid of all.
        self._title = self._standing = self._advice = self._trouble = self._listing = self._saved = ""
        self._plot = Picture(DRAWING)
        self._controls = Controls(sweep, self._show_below, self._tell)
        self._table = TrialTable(self._choose)
        self._detail = TrialDetail(sweep)
        self._gallery, self._has_pictures = Gallery(sweep.view), False
        self._gallery.is_tab = True
        self._metric = Field("plotted", "The metric to plot", width=140, options={}, changed=self._redraw)
        for _ in self._update(paced=False, plots=False):
            pass

    # Rendering

    def html(self) -> str:
        tab = self._tab
        return self.card(
            "panel",
            fields.row(
                "top", f'<div class="js-grow">{self._title}</div>', self.waiting or self._controls.buttons
            ),
            fields.block("standing", self._standing),
            fields.block("groups", self._grid),
            fields.block("advices", self._advice),
            fields.block("trouble", self._trouble),
            self._tabs_html(),
            fields.block("listing", self._listing),
            fields.block("wide", self._plot.html("plot", self._table.chosen) if tab in self._plots else ""),
            fields.block("pictures", self._gallery.tab_html(), kind="stack") if tab == "gallery" else "",
            self._controls.tab_html() if tab == "steer" else "",
            self.notice_html(),
            self._table.html(),
            self._detail.html(),
        ) + "".join(page.html() for page in self.below)

    def _tabs_html(self) -> str:
        tab, gallery = self._tab, ["gallery"] if self._has_pictures else []
        tabs = "".join(
            markup.action("tab", k, TABS.get(k, k.title()), "tab", aria_pressed=str(k == tab).lower())
            for k in (*self._plots, *gallery, *self._lists, "events", "steer")
        )
        is_idle = tab not in (*self._plots, "table") or tab in ("timeline", "pareto")
        metric = self._metric.html(is_disabled=is_idle) if len(self._metric.options or ()) > 1 else ""
        return fields.row("tabs", f'<div class="js-grow">{tabs}</div>', metric)

    def saved(self) -> str:
        return self._saved

    def fields(self) -> Iterable[Field]:
        return self._metric, *self._table.fields(), *self._controls.fields(), *self._gallery.fields()

    def pictures(self) -> Iterable[Picture]:
        thumbnails = self._gallery.pictures() if self._tab == "gallery" else ()
        return self._plot, self._detail.curve, self._detail.media, *thumbnails

    def see(self, keys: list[str]) -> None:
        self._gallery.see(keys)

    def tips(self, told: dict[int, object]) -> list[tuple[int, str]]:
        with self.sweep.view.reading(refresh=False) as state:
            return drawing.new_tips(state, told)

    # Actions

    def actions(self) -> Actions:
        own: Actions = {
            "tab": self._open_tab,
            "choose": self._choose,
            "brush": lambda value: self._brush(**value),
            "search_here": lambda _: self._search_here(),
            "diff": self._show_diff,
            "group": self._narrow,
        }
        return own | self._table.actions() | self._detail.actions() | self._controls.actions()

    def worded(self, message: str) -> str:
        return re.sub(r"^concurrency\b", "“At once”", message)

    def _tell(self, work: Any) -> None:
        """Show what comes of some work that has run on a thread of its own."""
        self.notice = self.outcome_of(work)

    def _open_tab(self, tab: str) -> None:
        drawing.load_libraries(tab)
        self._tab = tab
        self._redraw()

    def _redraw(self) -> None:
        """Drop whatever is being drawn, since the user has asked for something else."""
        self._turns += 1
        self._plot.show(DRAWING)
        self._listing = ""

    def _narrow(self, key: str) -> None:
        self._group = key
        self._table.choose(None)
        self._redraw()

    @property
    def _view(self) -> SweepView:
        """What the tabs and the table show."""
        return self.sweep.view.of_group(self._group)

    def _show_diff(self, code: str) -> None:
        self._version = code
        self._open_tab("versions")

    def _choose(self, given: Any) -> None:
        with self.sweep.view.reading() as state:
            best = given == "best" and next(iter(state.group(self._group).bests), None)
            self._table.choose((best or find_trial(state, read_value(str(given).lstrip("#")))).number)

    def _brush(self, frame: int, box: list[float], trials: list[int]) -> None:
        if (marks := self._plot.marks_of(frame)) and (clauses := marks.selected(box, trials)):
            self._table.filter_by(" ".join([*filter(None, [self._table.text.strip()]), *map(str, clauses)]))

    def _search_here(self) -> str:
        with self.sweep.view.reading() as state:
            space = Filter(self._table.text, Table(state, ())).space(state)
            before = state.definition.space.params
        changes = [
            f"{label}: {param!r}" for label, param in space.params.items() if param != before.get(label)
        ]
        self._controls.add_work(lambda: self.sweep.update(space=space))
        more = (
            " To run more, raise the number of trials under Steer." if self.sweep.status == "finished" else ""
        )
        return f"New trials draw from {'; '.join(changes) or 'the same space'}.{more}"

    def _show_below(self, made: "Control") -> str:
        made.detaches = self.sweep.detaches
        if (panel := panel_of(made)) not in self.below and self not in panel.family():
            self.below = [*self.below, panel]
        when = "" if made.status == "finished" else ", and runs when you start it"
        return f"{made.name} is below{when}. In Python it is js.open({made.name!r})."

    # Following the sweep

    def update(self, paced: bool) -> Iterator[None]:
        try:
            yield from self._update(paced, plots=True)
            self._trouble = ""
        except Exception as error:
            self._trouble = markup.problem(f"The panel cannot follow the sweep: {explain(error)}")
            self._title, self.is_moving = markup.title(self.sweep.name, "unknown"), False
            self._seen.clear()
        yield

    def _update(self, paced: bool, plots: bool) -> Iterator[None]:
        with self._updating:
            with self._paces["top"].charge():
                summary = self.sweep.view.summary()
            self.is_moving = bool(summary.live) or summary.status == "running"
            with self.sweep.view.reading(refresh=False) as state:
                results = (
                    summary.done,
                    summary.word,
                    state.search.epoch,
                    bool(state.trials),
                    state.versions.generation,
                )
                revision, sizing = state.revision, state.run.sizing
            clock = summary.now // CLOCK_S if self.is_moving else None
            trials = revision, summary.status, clock
            table = self._table
            looking_at = self._tab, self._metric.text, table.chosen, table.text, self._turns
            moving = self._tab in ("curves", "timeline", "events", "versions") or table.chosen is not None
            parts = [
                ("top", self._update_top, (trials, summary.problems, looking_at)),
                ("grid", self._update_grid, (results, summary.running, summary.total, self._group)),
                ("table", self._update_table, (trials, table.view, self._group)),
                ("plot", self._update_plots, (trials if moving else results, looking_at)),
                ("media", self._look_for_pictures, (results, clock)),
                ("advice", self._update_advice, (results, sizing, clock and clock // 12)),
            ]
            for name, work, key in parts if plots else parts[:3]:
                pace = self._paces[name]
                if key != self._seen.get(name) and (not paced or clock is None or pace.is_due()):
                    with pace.charge():
                        work(summary)
                    self._seen[name] = key
                    yield
            if self._tab == "gallery":
                self._gallery.view, self._gallery.only = self._view, table.only
                yield from self._gallery.update(paced)
            is_due = clock is None or time.monotonic() > self._saved_at + SAVE_S
            if self._seen.get("saved") != results and is_due:
                with self._paces["plot"].charge():
                    self._save(summary, plots)
                if plots:
                    self._seen["saved"], self._saved_at = results, time.monotonic()

    def _update_top(self, summary: Summary) -> None:
        if self._was_cut_off and not summary.as_of:  # What was refused for want of a link is no longer so.
            self.notice = ""
        self._was_cut_off = bool(summary.as_of)
        with self.sweep.view.reading(refresh=False) as state:
            self._title = markup.live_heading(self.sweep.name, summary)
            self._standing = markup.standing(state, summary, is_live=True) + listings.links(
                self.sweep.view.folder, state
            )
            self._controls.update(state, summary, self._tab == "steer")
            self._plots, self._lists = plots_for(state), listings.tabs_for(state)
            self._metric.options = {name: markup.shortened(name, 60) for name in metrics_of(state)}
        if self._metric.text not in self._metric.options:
            self._metric.text = next(iter(self._metric.options), "")

    def _update_grid(self, summary: Summary) -> None:
        with self.sweep.view.reading(refresh=False) as state:
            if self._group not in state.trials.groups:
                self._group = ""
            grid = group_grid.grid(state, self._group)
            if self._group:
                said = markup.faint(f"Every tab shows only {group_name(state.group(self._group))}. ")
                grid += said + markup.action("group", "", "Show all groups")
            self._grid = grid

    def _update_table(self, summary: Summary) -> None:
        view, chosen = self._view, self._table.chosen
        with view.reading(refresh=False) as state:
            self._table.update(state, summary)
            self._detail.update(None if chosen is None else view.trials([state.trials[chosen]])[0])

    def _update_plots(self, summary: Summary) -> None:
        turns, view = self._turns, self._view
        tab, metric, chosen = self._tab, self._metric.text, self._table.chosen
        listing = listings.of_tab(view, tab, summary, self._version, metric)
        drawn = None
        if tab in self._plots:
            drawn = drawing.picture(view, tab, summary, metric=metric, only=self._table.only)
        if turns == self._turns:
            self._listing = listing
            if drawn:
                self._plot.show(*drawn)
        if chosen is not None:
            curve, marks = drawing.picture(view, "curves", summary, metric=metric, chosen=chosen)
            self._detail.curve.show(curve if marks and chosen == self._table.chosen else "")
            self._detail.update_media(chosen)

    def _look_for_pictures(self, summary: Summary) -> None:
        with self.sweep.view.reading(refresh=False) as state:
            self._has_pictures = self._gallery.has_pictures(state)

    def _update_advice(self, summary: Summary) -> None:
        self._advice = markup.advice(self.sweep.advice)

    def _save(self, summary: Summary, with_plot: bool) -> None:
        view, picture = self.sweep.view, self._plot.content["html"]
        is_usual = self._metric.text == next(iter(self._metric.options or [""])) and self._table.only is None
        is_usual = is_usual and not self._group
        if with_plot and not (is_usual and "history" in picture[:40]):
            picture = drawing.picture(view, "history", summary, metric=None)[0]
        with view.reading(refresh=False) as state:
            parts = [
                picture if picture.startswith("<img") else "",
                markup.trial_table(state, summary, PAGE_ROWS),
            ]
            self._saved = markup.card(
                self.sweep.name, state, summary, [markup.group_table(state, 30), *parts]
            )


panels: dict[tuple[str, str], Panel] = {}


def panel_of(sweep: "Control") -> Panel:
    key = str(sweep.path), sweep.view.folder.id
    if key not in panels:
        panels[key] = Panel(sweep)
    panels[key].sweep.learn_from(sweep)
    return panels[key]
