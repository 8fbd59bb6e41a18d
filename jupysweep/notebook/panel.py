"""The live panel. A thread reads the folder and sets widgets' values; it never prints or displays."""

import collections
import contextlib
import importlib
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets
from IPython.display import HTML

from jupysweep.control import Control
from jupysweep.errors import explain
from jupysweep.notebook import widgets
from jupysweep.notebook.controls import Controls
from jupysweep.notebook.trial_detail import TrialDetail
from jupysweep.notebook.trial_table import PAGE_ROWS, TrialTable
from jupysweep.spec.values import duration_text
from jupysweep.views import markup
from jupysweep.views.summary import TABS, Summary, kinds_for, metrics_of

LIVE_S, AT_REST_S = 0.25, 1.0  # Between looks at the folder.
CLOCK_S = 5.0  # Between updates that only the passing of time calls for.
SNAPSHOT_S = 10.0
MAX_JOBS = 12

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
    """One for each sweep in a kernel, however often it is displayed."""

    def __init__(self, sweep: Control) -> None:
        self.sweep = sweep
        self.snapshots: collections.deque[Any] = collections.deque(maxlen=3)  # Display handles.
        self.waiting = False  # Whether a cell is blocked in wait().
        self._wake, self._updating = threading.Event(), threading.Lock()
        self._paces = {"top": _Pace(0.02), "table": _Pace(0.03), "plot": _Pace(0.08)}
        self._seen: dict[str, object] = {}
        self._history = ""
        self._snapshot_at = -math.inf
        self._title, self._standing, self._notice = widgets.html("grow"), widgets.html(), widgets.html()
        self._trouble = widgets.html()
        self._controls = Controls(sweep, self._act)
        self._table = TrialTable(self._wake.set)
        self._detail = TrialDetail(sweep, self._act, lambda: self._table.choose(None))
        self._tabs = widgets.classed(ipywidgets.ToggleButtons(options=[("History", "history")]), "grow")
        self._metric = widgets.menu("plotted", sweep.view.definition.metrics, width=120)
        self._plot, self._cluster = widgets.html("plot", '<div class="js-empty">&nbsp;</div>'), widgets.html()
        widgets.on_change(self._wake.set, self._tabs, self._metric)
        for widget in (self._notice, self._trouble, self._cluster, self._controls.tab, self._detail.widget):
            widgets.reveal(widget, False)
        self.widget = widgets.stack(
            widgets.style(),
            widgets.row(self._title, *self._controls.buttons),
            self._standing,
            self._trouble,
            widgets.row(self._tabs, self._metric, classes="tabs"),
            self._cluster,
            self._plot,
            self._controls.tab,
            self._notice,
            self._table.widget,
            self._detail.widget,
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
                revision, epoch, begun = state.revision, state.epoch, bool(state.trials)
            clock = time.monotonic() // CLOCK_S if summary.live or summary.status == "running" else None
            trials = revision, summary.status, clock
            looking_at = self._tabs.value, self._metric.value, self._table.chosen
            results = summary.done, summary.status, epoch, begun
            moving = self._tabs.value in ("curves", "timeline") or self._table.chosen is not None
            parts = [
                ("top", self._update_top, (trials, summary.problems, self.waiting, looking_at)),
                ("table", self._update_table, (trials, self._table.view)),
                ("plot", self._update_plots, (trials if moving else results, looking_at)),
            ]
            for name, work, key in parts[: 3 if plots else 2]:
                pace = self._paces[name]
                if key != self._seen.get(name) and (not paced or clock is None or pace.is_due()):
                    with pace.charge():
                        work(summary)
                    self._seen[name] = key
            stale = self._seen.get("snapshot") != (results, len(self.snapshots) and id(self.snapshots[-1]))
            if plots and stale and (clock is None or time.monotonic() > self._snapshot_at + SNAPSHOT_S):
                with self._paces["plot"].charge():
                    self._update_snapshots(summary)
                self._seen["snapshot"] = results, len(self.snapshots) and id(self.snapshots[-1])
            return summary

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
            said = action()
            widgets.say(self._notice, markup.faint(said) if isinstance(said, str) else "")
        except Exception as error:
            widgets.say(self._notice, markup.problem(explain(error)))
        self._wake.set()

    def _update_top(self, summary: Summary) -> None:
        tab = self._tabs.value
        with self.sweep.view.reading(refresh=False) as state:
            self._title.value = markup.title(self.sweep.name, summary.status)
            self._standing.value = markup.standing(state, summary)
            self._controls.update(state, summary, self.waiting)
            if tab == "steer":
                self._controls.update_tab(state)
            _offer(self._tabs, [(TABS.get(k, k.title()), k) for k in (*kinds_for(state), "steer")])
            _offer(self._metric, [(name[:60], name) for name in metrics_of(state)])
        widgets.reveal(self._metric, len(self._metric.options) > 1)
        self._metric.disabled = tab in ("timeline", "pareto", "steer")
        widgets.reveal(self._controls.tab, tab == "steer")
        widgets.reveal(self._plot, tab != "steer")

    def _update_table(self, summary: Summary) -> None:
        chosen = self._table.chosen
        with self.sweep.view.reading(refresh=False) as state:
            self._table.update(state, summary)
            self._detail.update(None if chosen is None else self.sweep.view.trials([state.trials[chosen]])[0])

    def _update_plots(self, summary: Summary) -> None:
        tab, metric, chosen = self._tabs.value, self._metric.value, self._table.chosen
        widgets.say(self._cluster, self._jobs() if tab == "timeline" else "")
        if tab != "steer":
            self._plot.value = self._picture(tab, summary, metric)
        if chosen is not None:
            curve = self._picture("curves", summary, metric, chosen)
            widgets.say(self._detail.curve, curve if curve.startswith("<img") else "")

    def _update_snapshots(self, summary: Summary) -> None:
        first = self.sweep.view.definition.metrics[0]
        on_screen = (self._tabs.value, self._metric.value) == ("history", first)
        picture = self._plot.value if on_screen else self._picture("history", summary, first)
        self._history = picture if picture.startswith("<img") else ""
        self._snapshot_at = time.monotonic()
        snapshot = self.snapshot(summary)
        for handle in list(self.snapshots):
            handle.update(snapshot)

    def _picture(self, kind: str, summary: Summary, metric: str, chosen: int | None = None) -> str:
        from jupysweep.views.canvas import Blank, png
        from jupysweep.views.plots import PLOTS, PlotData

        try:
            with self.sweep.view.reading(refresh=False) as state:
                figure = PLOTS[kind](PlotData(state, summary.live, metric, chosen))
            return markup.picture(png(figure), kind)
        except Blank as reason:
            return f'<div class="js-empty">{markup.text(reason)}</div>'
        except Exception:
            return markup.problem(f"The plot cannot be drawn.\n{traceback.format_exc()}")

    def _jobs(self) -> str:
        jobs, usage = self.sweep.view.jobs(), self.sweep.view.usage()
        held = [job for job in jobs if job["state"] != "ended"]
        figures = [
            f"<span>{kind.upper()} hours <b>{used:,.2f}</b> "
            f"{markup.faint(f'used of {given:,.2f} allocated ({used / given:.0%})')}</span>"
            for kind in ("gpu", "cpu")
            for used, given in [(usage[f"{kind}_hours_used"], usage[f"{kind}_hours_allocated"])]
            if given
        ]
        figures += (
            [markup.faint(f"Jobs: {len(held)} pending or running, {len(jobs) - len(held)} ended")]
            if jobs
            else []
        )
        rows = [
            map(
                markup.cell,
                (
                    job["id"],
                    job["state"],
                    job.get("hosts") or job.get("reason"),
                    duration_text(time.time() - job["started"]) if "started" in job else "",
                ),
            )
            for job in held[:MAX_JOBS]
        ]
        listed = markup.table(("job", "state", "where, or why not", "for"), rows, words=True) if rows else ""
        return f'<div class="js-figures">{"".join(figures)}</div>{listed}' if figures else ""


def _offer(widget: widgets.Widget, options: list[tuple[str, str]]) -> None:
    """Change a widget's options, and keep what is selected."""
    if list(widget.options) != options:
        selected = widget.value
        widget.options = options
        widget.value = selected
