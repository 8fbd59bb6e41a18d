"""The workspace: a list of sweeps, in which some can be chosen to compare, and one opened."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from jupysweep.errors import BadInput, explain
from jupysweep.spec.values import Json, plural
from jupysweep.views import differences, markup, settings
from jupysweep.views.catalog import Catalog
from jupysweep.views.comparison import Comparison
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, button, menu_of
from jupysweep.views.panel.listings import MAX_DIFF_LINES
from jupysweep.views.panel.page import DRAWING, Actions, Page, Picture
from jupysweep.views.panel.sweep_panel import panel_of
from jupysweep.views.summary import metrics_of, number_text
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    from jupysweep.operations.steer import Control

PAGE_ROWS, MAX_CHOSEN = 12, 16
_TABS = {
    "curves": "Curves",
    "progress": "Best against compute",
    "table": "Table",
    "differences": "Differences",
}
_HEADINGS = ("sweep", "status", "date", "best", "trials", "hours", "note")


class Workspace(Page):
    """The sweeps in a root whose names match a pattern. `open_sweep` gives the handle that a panel steers."""

    def __init__(self, catalog: Catalog, pattern: str, open_sweep: "Callable[[Path], Control]") -> None:
        super().__init__()
        self._catalog, self._pattern, self._open_sweep = catalog, pattern, open_sweep
        self._filter = Field("filter", "Filter the sweeps", "", "Filter by name, note, status or date")
        self._filter.changed = lambda: self._turn(-self._page)
        self._metric = Field("plotted", "The metric to plot", width=140, options={})
        self._chosen: dict[str, Control] = {}
        self._tab, self._page = "curves", 0
        self._plot, self._listing, self._trouble = Picture(), "", ""
        self._compared: object = None
        self._list()

    def _list(self) -> None:
        began = time.monotonic()
        self._rows = sorted(self._catalog.rows(self._pattern), key=lambda row: -row["created"])
        self.is_moving = any(row["status"] == "running" for row in self._rows)
        self._list_at = time.monotonic() + max(2, 30 * (time.monotonic() - began))

    # Rendering

    def html(self) -> str:
        words = self._filter.text.casefold().split()
        rows = [row for row in self._rows if all(word in _searched(row) for word in words)]
        pages = max(1, math.ceil(len(rows) / PAGE_ROWS))
        self._page = page = min(max(self._page, 0), pages - 1)
        shown = rows[page * PAGE_ROWS :][:PAGE_ROWS]
        cells = ([self._tick(row), *_cells(row, is_live=True)] for row in shown)
        said = (
            f"{page * PAGE_ROWS + 1:,}–{page * PAGE_ROWS + len(shown):,} of {len(rows):,}"
            if shown
            else "None"
        )
        foot = [
            f'<div class="js-grow">{markup.faint(f"{said} · tick some to compare them, or click a name")}</div>'
        ]
        if pages > 1:
            foot.append(button("turn", "‹ Previous", -1, "quiet", disabled=page == 0 and "disabled"))
            foot.append(button("turn", "Next ›", 1, "quiet", disabled=page == pages - 1 and "disabled"))
        gone = "This list gets no more updates, so the kernel has ended or does not answer."
        parts = [
            fields.row("filters", self._filter.html()),
            fields.block("sweeps", markup.table(["", *_HEADINGS], cells, words=True) if shown else ""),
            fields.row("pages", *foot),
        ]
        return self.card(
            "workspace",
            self._title(),
            f'<div class="js-past js-question">{gone}</div>',
            *(parts if self._rows else [self._nothing()]),
            fields.block("trouble", self._trouble),
            self.notice_html(),
            self._comparison_html(),
        ) + "".join(each.html() for each in self.below)

    def _title(self) -> str:
        name = f'<span class="js-name">{plural(len(self._rows), "sweep")}</span>'
        return f"<div>{name}{markup.faint(f'in {self._catalog.root}')}</div>"

    def _nothing(self) -> str:
        return '<div class="js-empty">No sweeps are here yet. Start one with js.Sweep or jupysweep run.</div>'

    def _tick(self, row: Json) -> str:
        is_chosen = row["name"] in self._chosen
        about = {
            "role": "checkbox",
            "aria_checked": str(is_chosen).lower(),
            "aria_label": f"Compare {row['name']}",
        }
        return markup.action("tick", row["name"], "✓" if is_chosen else "", "tick", **about)

    def _comparison_html(self) -> str:
        if not self._chosen:
            return ""
        tabs = "".join(
            markup.action("tab", key, words, "tab", aria_pressed=str(key == self._tab).lower())
            for key, words in _TABS.items()
        )
        metric = self._metric.html(is_disabled=self._tab == "differences") if self._metric.options else ""
        names = f'<div class="js-grow">Comparing {markup.text(", ".join(self._chosen))}</div>'
        return fields.block(
            "comparison",
            fields.block("chosen", names, button("clear", "Clear", kind="quiet"), kind="row heading"),
            fields.row("tabs", f'<div class="js-grow">{tabs}</div>', metric),
            fields.block("wide", self._plot.html("overlay-plot")),
            fields.block("compared", self._listing),
            kind="stack",
        )

    def saved(self) -> str:
        rows = (_cells(row, is_live=False) for row in self._rows[:PAGE_ROWS])
        table = markup.table(_HEADINGS, rows, words=True) if self._rows else self._nothing()
        return f'<div class="js-card">{self._title()}{table}{markup.faint("This is a saved copy.")}</div>'

    def fields(self) -> Iterable[Field]:
        return self._filter, self._metric

    def pictures(self) -> Iterable[Picture]:
        return [self._plot]

    # Actions

    def actions(self) -> Actions:
        return {
            "tick": self._toggle,
            "open": self._open,
            "tab": self._open_tab,
            "turn": lambda pages: self._turn(int(pages)),
            "clear": lambda _: setattr(self, "_chosen", {}),
        }

    def _handle(self, name: str) -> "Control":
        path = next((row["path"] for row in self._rows if row["name"] == name), None)
        if path is None:
            raise BadInput(f"sweep {name!r} is no longer there.")
        return self._open_sweep(Path(path))

    def _toggle(self, name: str) -> None:
        if name in self._chosen:
            self._chosen = {key: each for key, each in self._chosen.items() if key != name}
        elif len(self._chosen) < MAX_CHOSEN:
            self._chosen = self._chosen | {name: self._handle(name)}
        else:
            raise BadInput(f"up to {MAX_CHOSEN} sweeps can be compared here. js.compare takes more.")

    def _open(self, name: str) -> None:
        self.below = [panel_of(self._handle(name))]

    def _open_tab(self, tab: str) -> None:
        self._tab, self._listing = tab, ""
        self._plot.show(DRAWING)
        self._compared = None

    def _turn(self, pages: int) -> None:
        self._page += pages

    # Following the sweeps

    def update(self, paced: bool) -> Iterator[None]:
        try:
            if time.monotonic() >= self._list_at:
                self._list()
            yield
            chosen, tab = self._chosen, self._tab
            rows = [(row["done"], row["code"], row["best"]) for row in self._rows if row["name"] in chosen]
            if chosen and self._compared != (list(chosen), rows, tab, self._metric.text):
                metric = self._compare([each.view for each in chosen.values()], tab)
                self._compared = list(chosen), rows, tab, metric
            self._trouble = ""
        except Exception as error:
            self._trouble = markup.problem(explain(error))
        yield

    def _compare(self, views: list[SweepView], tab: str) -> str:
        """Fill in the open tab, and return the metric that it shows."""
        from jupysweep.views.canvas import Blank, png
        from jupysweep.views.plots import overlay

        names: list[str] = []
        for view in views:
            with view.reading() as state:
                names += metrics_of(state)
        self._metric.options = menu_of(names)
        metric = self._metric.text = (
            self._metric.text if self._metric.text in names else next(iter(names), "")
        )
        picture = listing = ""
        try:
            if tab == "differences":
                listing = _differences(views)
            elif tab == "table":
                listing = Comparison(views, None, [metric], is_quiet=True).table().html()
            else:
                draw = overlay.curves if tab == "curves" else overlay.progress
                picture = markup.picture(png(draw(Comparison(views, None, None, is_quiet=True), metric)), tab)
        except (Blank, BadInput) as reason:
            listing = f'<div class="js-empty">{markup.text(str(reason)[:1].upper() + str(reason)[1:])}</div>'
        self._plot.show(picture)
        self._listing = listing
        return metric


def _searched(row: Json) -> str:
    return " ".join(
        str(row[key] or "") for key in ("name", "word", "date", "best", "note", "made_from")
    ).casefold()


def _cells(row: Json, is_live: bool) -> list[str]:
    name = (
        markup.action("open", row["name"], markup.cell(row["name"])) if is_live else markup.cell(row["name"])
    )
    status = (
        f'<span class="js-{row["status"]}">{row["word"]}</span>'
        if is_live or row["status"] != "running"
        else ""
    )
    best = markup.text(row["best"]) or markup.faint(
        plural(len(row["groups"]), "group") if row.get("groups") else "–"
    )
    if row["superseded_by"]:
        best += f'<br><span class="js-stale">code replaced in {markup.text(row["superseded_by"])}</span>'
    if row["status"] == "unreadable":
        return [name, status, "", markup.faint(markup.shortened(row["progress"], 200)), "", "", ""]
    trials = f"{row['done']:,}" + (f" of {row['total']:,}" if row["total"] not in (None, row["done"]) else "")
    kind = "gpu" if row["usage"]["gpu_hours_allocated"] else "cpu"
    hours = f"{number_text(round(row['usage'][f'{kind}_hours_allocated'], 2), 3)} {kind.upper()}"
    made = f"{row['made_by']} of {row['made_from']}" if row["made_from"] else ""
    note = markup.text(markup.shortened(row["note"], 160)) if row["note"] not in (None, made) else ""
    return [name, status, row["date"], best, trials, hours, " ".join([note, markup.faint(made)])]


def _differences(views: list[SweepView]) -> str:
    if len(views) < 2:
        return settings.table(views)
    parts = [settings.table(views, only_differences=True) or markup.faint("Their settings are the same.")]
    versions = []
    for view in views:
        with view.reading(refresh=False) as state:
            versions.append(state.versions[state.definition.objective.version])
    for view, version in zip(views[1:], versions[1:], strict=True):
        lines = differences.between(views[0].folder, versions[0], view.folder, version)
        first, other = views[0].folder.name, view.folder.name
        said = f"The code, from {first} to {other}:" if lines else f"{other} has the same code as {first}."
        parts.append(f"<div>{markup.faint(said)}</div>{markup.diff(lines[:MAX_DIFF_LINES])}")
    return "".join(parts)
