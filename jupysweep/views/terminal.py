"""Progress on standard error: a live bar and table in a terminal, plain lines in a log."""

import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from jupysweep.record.state.sweep import State
from jupysweep.spec.values import Json, duration_text, printable
from jupysweep.views.summary import Summary, number_text
from jupysweep.views.tables import Table

LINE_EVERY_S = 5.0
_COLOURS = {"running": "blue", "complete": "green", "pruned": "dim", "failed": "red", "stopped": "yellow"}


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def plain_grid(headings: list[str], rows: list[list[object]]) -> Grid:
    grid = Grid(box=None, header_style="dim", pad_edge=False)
    for heading in headings:
        grid.add_column(Text(one_line(heading)), justify="right")
    for row in rows:
        grid.add_row(*(Text(one_line(number_text(value))[:30]) for value in row))
    return grid


def trial_grid(
    state: State, summary: Summary, limit: int, width: int, silences: dict[int, float] | None = None
) -> Grid:
    """The running trials and the best ones, with as many parameters as there is room for."""
    table = Table(state, summary.live)
    shown = list(table.metrics.values())[
        : len(state.definition.metrics) if state.definition.needs_metric else 4
    ]
    columns = ["number", "state", *shown]
    columns += [*table.extra, *table.varied]
    rows = _shown_rows(table, summary, limit, all_running=bool(silences))
    grid = Grid(box=None, header_style="dim", pad_edge=False)
    cells: list[list[Text]] = []
    for column in columns:
        texts = [_cell_text(table, row, column, silences or {}) for row in rows]
        width -= 2 + max(map(len, [column, *texts]))
        if width < 0 and len(cells) > 2:
            break
        if column == "state":
            grid.add_column(Text(column), justify="left")
            colours = [_COLOURS.get(row["state"].removesuffix(", out of memory"), "") for row in rows]
            cells.append(list(map(Text, texts, colours)))
        else:
            grid.add_column(Text("trial" if column == "number" else one_line(column)), justify="right")
            cells.append(list(map(Text, texts)))
    for line in zip(*cells, strict=True):
        grid.add_row(*line)
    return grid


def _shown_rows(table: Table, summary: Summary, limit: int, all_running: bool) -> list[Json]:
    """The rows of the running trials, up to half the limit unless `all_running`, and then of the best."""
    ordered = table.ordered()
    running = [trial for trial in ordered if trial.owner in summary.live]
    shown = running if all_running else running[: limit // 2]
    best = ordered[len(running) :][: max(5, limit - len(shown))]
    rows = [table.row(trial) for trial in shown + best]
    for row, trial in zip(rows, shown + best, strict=True):
        if trial.is_out_of_memory:
            row["state"] += ", out of memory"
        if row["earlier"]:
            row["state"] += ", earlier code"
    return rows


def _cell_text(table: Table, row: Json, column: str, silences: dict[int, float]) -> str:
    if column in table.extra and row[column] is None:
        return ""
    text = one_line(number_text(row.get(column, "")))[:30]
    if column == "state" and row["number"] in silences:
        text += f", silent {duration_text(silences[row['number']])}"
    return text


class Progress:
    """A sweep's progress on standard error. With `lines`, it writes a line now and then where there is no terminal."""

    def __init__(self, name: str, lines: bool) -> None:
        self._name, self._lines = name, lines
        self._console = Console(stderr=True, force_jupyter=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._shown_at, self._last = 0.0, ""

    def show(self, state: State, summary: Summary, final: bool = False) -> None:
        terminal = self._console.is_terminal
        if not final and time.monotonic() < self._shown_at + (0.25 if terminal else LINE_EVERY_S):
            return
        self._shown_at = time.monotonic()
        line = one_line(f"{self._name}: {summary.line}")
        if terminal:
            self._live.start()
            bar = ProgressBar(summary.total, summary.done, width=min(self._console.width, 80))
            parts: list[RenderableType] = [
                Text(line),
                bar,
                Text("\n"),
                trial_grid(state, summary, 8, self._console.width),
            ]
            self._live.update(Group(*parts), refresh=True)
        elif self._lines and line != self._last:
            print(line, file=sys.stderr, flush=True)
            self._last = line

    def close(self) -> None:
        self._live.stop()
