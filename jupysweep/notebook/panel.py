"""The live panel. A thread reads the folder and sets widgets' values; it never prints or displays."""

import collections
import contextlib
import importlib
import math
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from IPython.display import HTML

from jupysweep.errors import explain
from jupysweep.notebook import listings, widgets
from jupysweep.notebook.controls import Controls
from jupysweep.notebook.surface import Picture, Surface
from jupysweep.notebook.trial_detail import TrialDetail
from jupysweep.notebook.trial_table import PAGE_ROWS, TrialTable
from jupysweep.operations.steer import Control
from jupysweep.record.steering import find_trial
from jupysweep.spec.formats.text import read_value
from jupysweep.views import markup
from jupysweep.views.filters import Filter
from jupysweep.views.summary import TABS, Summary, metrics_of, plots_for
from jupysweep.views.tables import Table

if TYPE_CHECKING:
    from jupysweep.views.marks import Marks

LIVE_S, AT_REST_S = 0.25, 1.0  # Between looks at the folder.
CLOCK_S = 5.0  # Between updates that only the passing of time calls for.
SNAPSHOT_S = 10.0
MAX_CANDIDATES = 200
_TABS_WITHOUT_PLOT = ("events", "versions", "candidates", "steer")
_DRAWING = '<div class="js-empty js-drawing">Drawing…</div>'

# A saved notebook has no widget to show, only an error where it was.
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .js-snapshot):not(:has(.js-card)) { display: none; }"
)


class _Pace:
    """Lets a job take no more than a share of one core, beyond a first second or so."""

    def __init__(self, share: float) -> None:
        self._share, self._free_at = share, -math.inf

    def is_due(self) -> bool:
        return time.monotonic() >= self._free_at

    @contextlib.contextmanager
    def charge(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        now = time.monotonic()
        self._free_at = max(self._free_at, now - 1) + min((time.thread_time() - began) / self._share, 60)


class Panel:
    """A sweep's live panel. A kernel has one for each sweep, however often it is displayed."""

    def __init__(self, sweep: Control) -> None:
        self.sweep = sweep
        self.snapshots: collections.deque[Any] = collections.deque(maxlen=3)  # Display handles.
        self.waiting = False  # Whether a cell is blocked in wait().
        self._wake, self._updating = threading.Event(), threading.Lock()
        self._paces = {"top": _Pace(0.02), "table": _Pace(0.03), "plot": _Pace(0.08), "advice": _Pace(0.01)}
        self._seen: dict[str, object] = {}
        self._history = ""
        self._snapshot_at = -math.inf
        self._tab, self._loads = "history", 0
        self._version: str | None = None  # Whose diff the Versions tab shows.
        self._checking = threading.Lock()
        self._title, self._notice, self._trouble = widgets.html("grow"), widgets.html(), widgets.html()
        self._standing, self._tabs = Surface(self._handle), Surface(self._handle, "grow")
        self._advice = Surface(self._handle)
        self._plot, self._listing = Picture(self._handle), Surface(self._handle, "listing")
        self._controls = Controls(sweep, self._act, self._show_below)
        self._table = TrialTable(self._wake.set, self._handle, lambda: self._act(self._search_here))
        self._detail = TrialDetail(sweep, self._handle)
        self._metric = widgets.menu("plotted", sweep.view.definition.metrics, width=120)
        self._metric.description, self._below = "The metric to plot", widgets.stack()
        self._plot.show(_DRAWING)
        widgets.on_change(lambda: self._open_tab(self._tab), self._metric)
        for widget in (
            self._notice,
            self._trouble,
            self._advice,
            self._listing,
            self._controls.tab,
            self._detail.widget,
            self._below,
        ):
            widgets.reveal(widget, False)
        self.widget = widgets.stack(
            widgets.style(),
            widgets.row(self._title, *self._controls.buttons),
            self._standing,
            self._advice,
            self._trouble,
            widgets.row(self._tabs, self._metric, classes="tabs"),
            self._listing,
            self._plot,
            self._controls.tab,
            self._notice,
            self._table.widget,
            self._detail.widget,
            self._below,
            classes="card live",
        )
        self.update(plots=False)
        threading.Thread(target=self._follow, name="jupysweep-panel", daemon=True).start()

    def poke(self) -> None:
        self._wake.set()

    def update(self, paced: bool = False, plots: bool = True) -> Summary:
        """Bring up to date what has changed. If `paced`, a costly part waits for its turn."""
        with self._updating:
            with self._paces["top"].charge():
                summary = self.sweep.view.summary()
            with self.sweep.view.reading(refresh=False) as state:
                revision = state.revision
                epoch = state.search.epoch
                begun = bool(state.trials)
                sizing = state.run.sizing
            clock = time.monotonic() // CLOCK_S if summary.live or summary.status == "running" else None
            trials = revision, summary.status, clock
            looking_at = self._tab, self._metric.value, self._table.chosen, self._table.text, self._loads
            results = summary.done, summary.status, epoch, begun, summary.earlier
            moving = (
                self._tab in ("curves", "timeline", "events", "versions") or self._table.chosen is not None
            )
            parts = [
                ("top", self._update_top, (trials, summary.problems, self.waiting, looking_at)),
                ("table", self._update_table, (trials, self._table.view)),
                ("plot", self._update_plots, (trials if moving else results, looking_at)),
                ("advice", self._update_advice, (results, sizing, clock and clock // 12)),
            ]
            for name, work, key in parts if plots else parts[:2]:
                pace = self._paces[name]
                if key != self._seen.get(name) and (not paced or clock is None or pace.is_due()):
                    with pace.charge():
                        work(summary)
                    self._seen[name] = key
            stale = self._seen.get("snapshot") != self._snapshot_key(results)
            if plots and stale and (clock is None or time.monotonic() > self._snapshot_at + SNAPSHOT_S):
                with self._paces["plot"].charge():
                    self._update_snapshots(summary)
                self._seen["snapshot"] = self._snapshot_key(results)
            return summary

    def _snapshot_key(self, results: object) -> object:
        """A value that changes when the saved copies need an update: with new results, or a new copy."""
        return results, id(self.snapshots[-1]) if self.snapshots else 0

    def snapshot(self, summary: Summary | None = None) -> HTML:
        """The panel as plain HTML, which a saved notebook shows with no kernel."""
        summary = summary or self.sweep.view.summary()
        with self.sweep.view.reading() as state:
            parts = [self._history, markup.trial_table(state, summary, PAGE_ROWS)]
            card = markup.card(self.sweep.name, state, summary, parts)
        return HTML(f'<div class="js-snapshot"><style>{markup.STYLE}{_HIDE_DEAD_WIDGET}</style>{card}</div>')

    def _follow(self) -> None:
        # Loaded here, matplotlib neither delays start() nor counts as the cost of a plot.
        importlib.import_module("jupysweep.views.plots")
        asked = True
        while self.widget.comm is not None:
            self._wake.clear()
            try:
                moving = self.update(paced=not asked).status in ("running", "paused")
                widgets.say(self._trouble, "")
            except Exception as error:
                widgets.say(
                    self._trouble, markup.problem(f"The panel cannot follow the sweep: {explain(error)}")
                )
                if not self.sweep.path.exists():
                    return
                moving = False
            asked = self._wake.wait(LIVE_S if moving else AT_REST_S)

    def _act(self, action: Callable[[], object]) -> None:
        try:
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                said = action()
            widgets.say(
                self._notice, (markup.faint(said) if isinstance(said, str) else "") + widgets.warned(caught)
            )
        except Exception as error:
            widgets.say(self._notice, markup.problem(explain(error)))
        self._wake.set()

    def _handle(self, name: str, value: Any) -> None:
        """Act on a click in a `Surface`."""
        actions: dict[str, Callable[[], object]] = {
            "tab": lambda: self._open_tab(value),
            "choose": lambda: self._table.choose(self._number(value)),
            "toggle": lambda: self._table.choose(None if int(value) == self._table.chosen else int(value)),
            "sort": lambda: self._table.sort(value),
            "brush": lambda: self._brush(**value),
            "keep": lambda: self.sweep.keep_results(value),
            "check": self._check_edit,
            "discard": self.sweep.discard_results,
            "diff": lambda: self._show_diff(value),
            "apply": lambda: self._apply(value),
            "stop": lambda: self.sweep.stop_trial(int(value)),
            "stack": lambda: self._detail.fetch_stack(int(value)),
            "rerun": lambda: self._show_below(self.sweep.rerun(int(value))),
        }
        if name == "hello":
            self._plot.forget()
            self._loads += 1
            self._wake.set()
        else:
            self._act(actions[name])

    def _check_edit(self) -> str:
        """Run the best trials again, on a thread, since they may take hours."""

        def check() -> str:
            try:
                self.sweep.keep_results(check=True)
            finally:
                self._checking.release()
            return "The best trial gives the same result, so the results are kept."

        def work() -> None:
            try:
                said = markup.faint(check())
            except Exception as error:
                said = markup.problem(explain(error))
            widgets.say(self._notice, said)
            self._wake.set()

        if self._checking.acquire(blocking=False):
            threading.Thread(target=work, name="jupysweep-check", daemon=True).start()
        return "The best trial is running again, with the edit."

    def _show_diff(self, code: str) -> None:
        self._version = code
        self._open_tab("versions")

    def _number(self, given: Any) -> int:
        with self.sweep.view.reading() as state:
            is_best = given == "best" and state.results.best
            return (is_best or find_trial(state, read_value(str(given).lstrip("#")))).number

    def _open_tab(self, tab: str) -> None:
        """Switch to a tab, and drop whatever is being drawn for the last one."""
        self._tab, self._loads = tab, self._loads + 1
        self._plot.show(_DRAWING)
        self._listing.say("")
        self._update_tabs()
        self._wake.set()

    def _brush(self, frame: int, box: list[float], trials: list[int]) -> None:
        if (marks := self._plot.marks_of(frame)) and (clauses := marks.selected(box, trials)):
            self._table.filter_by(" ".join([*filter(None, [self._table.text.strip()]), *map(str, clauses)]))

    def _search_here(self) -> str:
        with self.sweep.view.reading() as state:
            space = Filter(self._table.text, Table(state, ())).space(state)
        self._controls.add_work(lambda: self.sweep.update(space=space))
        more = (
            " Raise the trials in all, under Steer, to run some." if self.sweep.status == "finished" else ""
        )
        return f"New trials draw from {space}.{more}"

    def _apply(self, fix: str) -> str:
        apply = next((each.apply for each in self.sweep.advice if each.fix == fix), None)
        made: list[Any] = []
        if apply is None:
            return "That advice no longer holds."
        self._controls.add_work(lambda: made.append(apply()))
        return self._show_below(made[0]) if made[0] else f"Done: {fix[0].lower()}{fix[1:]}."

    def _update_advice(self, summary: Summary) -> None:
        self._advice.say(markup.advice(self.sweep.advice))

    def _show_below(self, made: Control) -> str:
        if (widget := panel_of(made).widget) not in self._below.children:
            self._below.children += (widget,)
        widgets.reveal(self._below, True)
        return f"{made.name} is below, and runs when you start it. In Python it is js.open({made.name!r})."

    def _update_tabs(self) -> None:
        with self.sweep.view.reading(refresh=False) as state:
            plots = plots_for(state)
            lists = []
            if state.trials.repeated:
                lists.append("candidates")
            if len(state.trials.current) < len(state.trials) or len(state.family) > 1:
                lists.append("versions")
        self._tabs.html = "".join(
            markup.action("tab", k, TABS.get(k, k.title()), "tab", aria_pressed=str(k == self._tab).lower())
            for k in (*plots, *lists, "events", "steer")
        )
        self._metric.disabled = self._tab not in plots or self._tab in ("timeline", "pareto")
        widgets.reveal(self._controls.tab, self._tab == "steer")
        widgets.reveal(self._plot, self._tab in plots)

    def _update_top(self, summary: Summary) -> None:
        self._update_tabs()
        with self.sweep.view.reading(refresh=False) as state:
            self._title.value = markup.heading(self.sweep.name, summary, is_live=True)
            self._standing.html = markup.standing(state, summary, is_live=True)
            self._controls.update(state, summary, self.waiting)
            if self._tab == "steer":
                self._controls.update_tab(state)
            _offer(self._metric, [(name[:60], name) for name in metrics_of(state)])
        widgets.reveal(self._metric, len(self._metric.options) > 1)

    def _update_table(self, summary: Summary) -> None:
        self._plot.chosen = chosen = self._table.chosen
        with self.sweep.view.reading(refresh=False) as state:
            self._table.update(state, summary)
            self._detail.update(None if chosen is None else self.sweep.view.trials([state.trials[chosen]])[0])

    def _update_plots(self, summary: Summary) -> None:
        tab, metric, chosen, loads = self._tab, self._metric.value, self._table.chosen, self._loads
        listing = self._listing_of(tab)
        drawn = None
        if tab not in _TABS_WITHOUT_PLOT:
            drawn = self._picture(tab, summary, metric, only=self._table.only)
        if loads == self._loads:
            self._listing.say(listing)
            if drawn:
                self._plot.show(*drawn)
        with self.sweep.view.reading(refresh=False) as state:
            tips = self._plot.untold(state)
        if tips:
            self._plot.send(tips)
        if chosen is not None:
            curve, marks = self._picture("curves", summary, metric, chosen)
            widgets.say(self._detail.curve, curve if marks and chosen == self._table.chosen else "")

    def _listing_of(self, tab: str) -> str:
        """The HTML table that a tab shows; empty for a tab with none."""
        view = self.sweep.view
        with view.reading(refresh=False) as state:
            if tab == "events":
                return listings.events(state)
            if tab == "versions":
                return listings.versions(view.folder, state, self._version)
            if tab == "candidates":
                return markup.candidate_table(state, MAX_CANDIDATES, is_live=True)
            if tab == "timeline":
                return listings.jobs(view)
            return ""

    def _update_snapshots(self, summary: Summary) -> None:
        first = self.sweep.view.definition.metrics[0]
        picture = self._plot.html
        is_on_screen = (self._tab, self._metric.value, self._table.only) == ("history", first, None)
        if not (is_on_screen and "history" in picture[:40]):
            picture = self._picture("history", summary, first)[0]
        self._history = picture if picture.startswith("<img") else ""
        self._snapshot_at = time.monotonic()
        snapshot = self.snapshot(summary)
        for handle in list(self.snapshots):
            handle.update(snapshot)

    def _picture(
        self,
        kind: str,
        summary: Summary,
        metric: str,
        chosen: int | None = None,
        only: set[int] | None = None,
    ) -> "tuple[str, Marks | None]":
        from jupysweep.views.canvas import Blank, png
        from jupysweep.views.plots import PLOTS, PlotData

        try:
            with self.sweep.view.reading(refresh=False) as state:
                figure = PLOTS[kind](PlotData(state, summary.live, metric, chosen, only))
            return markup.picture(png(figure), kind), figure.marks
        except Blank as reason:
            return f'<div class="js-empty">{markup.text(reason)}</div>', None
        except Exception:
            return markup.problem(f"The plot cannot be drawn.\n{traceback.format_exc()}"), None


panels: dict[tuple[str, str], Panel] = {}


def panel_of(sweep: Control) -> Panel:
    key = str(sweep.path), sweep.view.folder.id
    if key not in panels:
        panels[key] = Panel(sweep)
    panels[key].sweep.learn_from(sweep)
    return panels[key]


def _offer(widget: widgets.Widget, options: list[tuple[str, str]]) -> None:
    """Change a widget's options, and keep what is selected."""
    if list(widget.options) != options:
        selected = widget.value
        widget.options = options
        widget.value = selected if selected in dict(options).values() else options[0][1]
