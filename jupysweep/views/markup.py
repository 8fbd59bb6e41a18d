"""A sweep as pieces of HTML. Every text of a user's passes through `escape` here."""

import base64
import re
import shlex
import time
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from typing import Any

from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import duration_text
from jupysweep.views.advice import Advice
from jupysweep.views.question import Question
from jupysweep.views.summary import Summary, best_text, number_text, pareto_front, tie_text
from jupysweep.views.tables import Table, candidate_rows, group_rows
from jupysweep.views.usage import HEADINGS, trial_usage, usage_texts

STYLE = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")

MAX_CELL_CHARS, MAX_METRICS = 40, 12


def text(value: Any) -> str:
    return escape(str(value).encode(errors="backslashreplace").decode())


def shortened(words: str, limit: int) -> str:
    """Text of at most `limit` characters. It keeps both ends, since long names often differ only in the last."""
    return words if len(words) <= limit else f"{words[: limit // 2 - 1]}…{words[-(limit // 2) :]}"


def cell(value: Any, digits: int = 4) -> str:
    """A value as HTML for a table, with a tooltip if it is rounded or cut off."""
    words = '""' if value == "" else number_text(value, digits)
    short = shortened(words, MAX_CELL_CHARS)
    whole = repr(value) if isinstance(value, float) else words[:2000]
    return text(short) if short == whole else f'<span title="{text(whole)}">{text(short)}</span>'


def attributes(**given: object) -> str:
    """HTML attributes, each with a space before it. One that is None or False is left out."""
    kept = {key: value for key, value in given.items() if value is not None and value is not False}
    return "".join(f' {key.replace("_", "-")}="{text(value)}"' for key, value in kept.items())


def action(name: str, value: object, content: str, classes: str = "link", **more: object) -> str:
    """A button that the panel acts on. It carries what it is for, since the page may have changed by then."""
    about = attributes(data_act=name, data_value=value, **more)
    return f'<button type="button" class="js-{classes}"{about}>{content}</button>'


def with_links(words: str) -> str:
    """Text as HTML, in which a trial that the first line names can be clicked."""
    first, newline, rest = text(words).partition("\n")
    return (
        re.sub(r"\bTrial (\d+)\b", lambda match: action("choose", match[1], match[0]), first) + newline + rest
    )


def faint(words: str) -> str:
    return f'<span class="js-faint">{text(words)}</span>'


def problem(words: str, links: bool = False) -> str:
    first, _, rest = words.partition("\n")
    details = f"<code>\n{text(rest)}</code>" if rest else ""
    return f'<div class="js-problem">{with_links(first) if links else text(first)}{details}</div>'


def name(words: str) -> str:
    return f'<div class="js-name">{text(words)}</div>'


def title(name: str, status: str) -> str:
    return f'<span class="js-name">{text(name)}</span><span class="js-pill js-{status}">{status}</span>'


def _now_text() -> str:
    return time.strftime("%a %d %b, %H:%M:%S")


def live_heading(name: str, summary: Summary) -> str:
    """A sweep's name and status; and what the page shows in place of that, once updates stop."""
    if summary.as_of:
        now = f'<span class="js-pill js-now">{summary.word} {summary.as_of}</span>'
    else:
        now = f'<span class="js-pill js-now js-{summary.status}">{summary.word}</span>'
    when = summary.as_of or f"as of {_now_text()}"
    past = f'<span class="js-pill js-past">disconnected: {summary.word} {when}</span>'
    gone = (
        "This panel gets no more updates, so the kernel has ended or does not answer. "
        + ("The sweep may still be running. " if summary.status in ("running", "paused") else "")
        + f"To see or steer it, run js.open({name!r}) in a live kernel, or `jupysweep status {shlex.quote(name)}`."
    )
    return f'<span class="js-name">{text(name)}</span>{now}{past}<div class="js-past js-question">{text(gone)}</div>'


def _best(state: State) -> str:
    if len(state.groups) > 1 or not (only := state.groups[0]).results.best:
        return ""
    metric = state.definition.metrics[0]
    return f"<span>Best {cell(metric)} <b>{text(best_text(only, metric))}</b>{text(tie_text(only))}</span>"


def bar(done: int, running: int, total: int | None) -> str:
    whole = total or max(1, done + running)
    parts = "".join(f'<span style="width:{count / whole:.1%}"></span>' for count in (done, running))
    return f'<span class="js-bar">{parts}</span>'


def standing(state: State, summary: Summary, is_live: bool = False) -> str:
    """The bar, the best so far, the counts and the problems."""
    figures = _best(state) + faint(summary.progress)
    if is_live:
        figures += f'<span class="js-faint js-stamp">updated {time.strftime("%a %H:%M:%S")}</span>'
    parts = [bar(summary.done, summary.running, summary.total), f'<div class="js-figures">{figures}</div>']
    problems = summary.problems
    if is_live and summary.question:  # It has buttons, in place of its text among the problems.
        parts.append(question(summary.question))
        problems = [each for each in problems if each != str(summary.question)]
    if is_live:
        problems = [
            each.replace(budget.FIX_AND_RETRY, "Fix the cause, and click Retry.") for each in problems
        ]
    parts += [problem(each, is_live) for each in problems]
    return "".join(parts)


def diff(lines: list[str]) -> str:
    kinds = {"+++ ": "file", "@@ ": "place", "+": "added", "-": "removed", "": "same"}
    spans = []
    for line in lines:
        kind = next(name for start, name in kinds.items() if line.startswith(start))
        spans.append(f'<span class="js-diff-{kind}">{text(line.removeprefix("+++ "))}</span>')
    return f'<pre class="js-diff">{"".join(spans)}</pre>' if lines else ""


def question(asked: Question) -> str:
    answers = (
        action("keep", asked.code, "Keep results", "answer", title="The edit does not change results"),
        action(
            "check",
            "",
            "Check the best trial",
            "answer",
            title="Run it again, and keep all if it gives the same",
        ),
        action("discard", "", "Discard results", "answer", title="Start the budget again"),
    )
    call = faint(
        f'In Python: sweep.keep_results("{asked.code}"), keep_results(check=True) or discard_results().'
    )
    notes = "".join(f"<div>{each}</div>" for each in (call, faint(asked.hint)))
    return f'<div class="js-question">{text(asked.head)}{diff(asked.diff)}<div>{"".join(answers)}</div>{notes}</div>'


def advice(items: Iterable[Advice]) -> str:
    return "".join(
        f'<div class="js-advice"><span>{with_links(each.text)}</span>'
        f"{action('apply', each.fix, text(each.fix), 'button') if each.fix else ''}</div>"
        for each in items
    )


def picture(png: bytes, kind: str) -> str:
    return f'<img alt="The {kind} plot" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def table(headings: Iterable[str], rows: Iterable[Iterable[str]], words: bool = False) -> str:
    """An HTML table. The cells of `rows` are HTML already."""
    head = "".join(f"<th>{heading and cell(heading)}</th>" for heading in headings)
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
    known = {name for trial in state.trials[-50:] for name in usage_texts(trial_usage(trial))}
    used = {name: heading for name, heading in HEADINGS.items() if name in known}
    return {"number": "trial", "state": "state", **middle, "duration_s": "time", **used}


def _digits(values: Iterable[Any]) -> int:
    """The number of digits that tells most of these values apart, from 4 to 8."""
    numbers = {value for value in values if isinstance(value, float)}
    return next(
        (n for n in range(4, 9) if len({number_text(each, n) for each in numbers}) >= 0.8 * len(numbers)), 4
    )


def trial_cells(
    state: State, trials: Table, shown: Sequence[TrialRecord], columns: Iterable[str], now: float
) -> list[list[str]]:
    rows = [trials.row(trial) for trial in shown]
    digits = {column: _digits(row.get(column) for row in rows) for column in columns}
    front = {trial.first for trial in pareto_front(state)} if len(state.definition.metrics) > 1 else ()
    found = []
    for trial, row in zip(shown, rows, strict=True):
        seen = row["state"]
        spent_s = row["duration_s"]
        if seen == "running":
            spent_s += now - trial.attempts[-1].claim["time"]
        marks = ""
        if trial.is_earlier:
            marks += faint(" · earlier code")
        elif trial.is_left_out and trial.discarded is None:
            marks += faint(" · in no group")
        if trial.is_out_of_memory:
            marks += faint(" · out of memory")
        if trial.first in front:
            marks += ' <span class="js-front">· Pareto</span>'
        special = {name: "–" for name in trials.extra if row[name] is None} | {
            "state": f'<span class="js-{seen}">{seen}</span>{marks}',
            "duration_s": duration_text(max(0.1, spent_s)) if trial.attempts else "",
        }
        special |= dict.fromkeys(HEADINGS, faint("–")) | usage_texts(row)
        found.append([special.get(c, cell(row[c], digits[c]) if c in row else faint("–")) for c in digits])
    return found


def trial_table(state: State, summary: Summary, limit: int) -> str:
    """A table for a page that is not updated. It leaves out the trials that run, which will soon have ended."""
    trials = Table(state, summary.live)
    columns = shown_columns(state, trials)
    ordered = [trial for trial in trials.ordered() if trial.seen_state(summary.live) != "running"]
    if not ordered:
        return ""
    rest = faint(f"The first {limit:,} of {len(ordered):,} trials.") if len(ordered) > limit else ""
    return table(columns.values(), trial_cells(state, trials, ordered[:limit], columns, summary.now)) + rest


def group_table(state: State, limit: int) -> str:
    """Each group's best result, for a page that is not updated."""
    if len(state.groups) < 2:
        return ""
    headings, rows = group_rows(state, limit)
    return table(headings, ([cell(each) for each in row] for row in rows))


def candidate_table(state: State, limit: int, is_live: bool = False) -> str:
    headings, rows = candidate_rows(state, limit)
    return table(
        headings,
        ([action("choose", row[0], row[0]) if is_live else row[0], *map(cell, row[1:])] for row in rows),
    )


def card(name: str, state: State, summary: Summary, parts: Sequence[str]) -> str:
    """A sweep on a page that is not updated. Unless the sweep is over, that says nothing of how it stands."""
    if summary.status in ("finished", "failed"):
        top = title(name, summary.status) + faint(f" as of {_now_text()}") + standing(state, summary)
    else:
        results = f"These are the results up to {_now_text()}" if summary.done else "This copy has no results"
        note = faint(f"{results}. js.open({name!r}) shows how the sweep stands now.")
        top = (
            f'<span class="js-name">{text(name)}</span><span class="js-pill">a saved copy</span>'
            f'<div class="js-figures">{_best(state)}{note}</div>'
        )
    return f'<div class="js-card">{top}{"".join(parts)}</div>'
