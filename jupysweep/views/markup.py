"""A sweep as pieces of HTML. Every text of a user's passes through `escape` here."""

import base64
import time
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from typing import Any

from jupysweep.record.state import State
from jupysweep.record.trials import TrialRecord
from jupysweep.spec.values import duration_text
from jupysweep.views.summary import Summary, best_text, number_text, tie_text
from jupysweep.views.tables import Table, candidate_rows

STYLE = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")

MAX_CELL_CHARS, MAX_METRICS = 40, 12


def text(value: Any) -> str:
    return escape(str(value).encode(errors="backslashreplace").decode())


def cell(value: Any) -> str:
    words = "" if value is None else number_text(value)
    if len(words) <= MAX_CELL_CHARS:
        return text(words)
    return f'<span title="{text(words[:2000])}">{text(words[: MAX_CELL_CHARS - 1])}…</span>'


def faint(words: str) -> str:
    return f'<span class="js-faint">{text(words)}</span>'


def problem(words: str) -> str:
    return f'<div class="js-problem">{text(words)}</div>'


def title(name: str, status: str) -> str:
    return f'<span class="js-name">{text(name)}</span><span class="js-pill js-{status}">{status}</span>'


def standing(state: State, summary: Summary) -> str:
    """The bar, the best so far, the counts and the problems."""
    total = summary.total or max(1, summary.done + summary.running)
    bar = "".join(
        f'<span style="width:{count / total:.2%}"></span>' for count in (summary.done, summary.running)
    )
    best = ""
    if state.best:
        metric = state.definition.metrics[0]
        best = (
            f"<span>Best {cell(metric)} <b>{text(best_text(state, metric))}</b>{text(tie_text(state))}</span>"
        )
    stamp = f'<span class="js-faint js-stamp">updated {time.strftime("%a %H:%M:%S")}</span>'
    return (
        f'<div class="js-bar">{bar}</div><div class="js-figures">{best}{faint(summary.progress)}{stamp}</div>'
        + "".join(map(problem, summary.problems))
    )


def picture(png: bytes, kind: str) -> str:
    return f'<img alt="The {kind} plot" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def table(headings: Iterable[str], rows: Iterable[Iterable[str]], words: bool = False) -> str:
    """`rows` hold HTML."""
    head = "".join(f"<th>{cell(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{each}</td>' for each in row)}</tr>" for row in rows)
    kind = "js-table js-words" if words else "js-table"
    return f'<div class="js-scroll"><table class="{kind}"><thead><tr>{head}</tr></thead>{body}</table></div>'


def shown_columns(state: State, trials: Table) -> dict[str, str]:
    """The columns that are worth their room on a screen, each with its heading."""
    metrics = list(trials.metrics.values())[:MAX_METRICS]
    first = len(state.definition.metrics)
    middle = {
        column: column for column in (*metrics[:first], *trials.extra, *trials.varied, *metrics[first:])
    }
    return {"number": "trial", "state": "state", **middle, "duration_s": "time"}


def trial_cells(trials: Table, trial: TrialRecord, columns: Iterable[str]) -> list[str]:
    row = trials.row(trial)
    state = row["state"]
    spent_s = row["duration_s"] + (
        time.time() - trial.attempts[-1].claim["time"] if state == "running" else 0
    )
    special = {
        "state": f'<span class="js-{state}">{state}</span>' + faint(" · earlier code") * trial.is_earlier,
        "duration_s": duration_text(max(0.1, spent_s)) if trial.attempts else "",
    }
    return [special[column] if column in special else cell(row.get(column)) for column in columns]


def trial_table(state: State, summary: Summary, limit: int) -> str:
    trials = Table(state, summary.live)
    columns, ordered = shown_columns(state, trials), trials.ordered()
    rows = (trial_cells(trials, trial, columns) for trial in ordered[:limit])
    rest = faint(f"The first {limit:,} of {len(ordered):,} trials.") if len(ordered) > limit else ""
    return table(columns.values(), rows) + rest if ordered else ""


def candidate_table(state: State, limit: int) -> str:
    headings, rows = candidate_rows(state, limit)
    return table(headings, (map(cell, row) for row in rows))


def card(name: str, state: State, summary: Summary, parts: Sequence[str]) -> str:
    return (
        f'<div class="js-card">{title(name, summary.status)}{standing(state, summary)}{"".join(parts)}</div>'
    )
