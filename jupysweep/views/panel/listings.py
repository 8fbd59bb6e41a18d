"""The panel's tabs that are tables: events, versions, candidates and jobs."""

import time

from jupysweep.record.folder import Folder
from jupysweep.record.state.sweep import State
from jupysweep.spec.values import duration_text, plural
from jupysweep.views import markup
from jupysweep.views import versions as version_views
from jupysweep.views.events import sentences
from jupysweep.views.summary import Summary
from jupysweep.views.view import SweepView

MAX_ROWS, MAX_DIFF_LINES = 200, 1000


def _listed(headings: list[str], rows: list[list[str]], count: int) -> str:
    if not rows:
        return ""
    rest = markup.faint(f"{len(rows):,} of {count:,} are shown.") if count > len(rows) else ""
    return markup.table(headings, rows, words=True) + rest


def tabs_for(state: State) -> list[str]:
    """The tabs that only some sweeps have."""
    tabs = []
    if state.trials.repeated:
        tabs.append("candidates")
    if len(state.trials.current) < len(state.trials) or len(state.family) > 1:
        tabs.append("versions")
    return tabs


def of_tab(view: SweepView, tab: str, summary: Summary, version: str | None) -> str:
    """The HTML table that a tab shows; empty for a tab with none."""
    with view.reading(refresh=False) as state:
        if tab == "events":
            return events(state)
        if tab == "versions":
            return versions(view.folder, state, version)
        if tab == "candidates":
            return markup.candidate_table(state, MAX_ROWS, is_live=True)
        if tab == "timeline":
            return jobs(view, summary.now)
        return ""


def events(state: State) -> str:
    said = sentences(state.events)
    rows = [
        [time.strftime("%a %H:%M:%S", time.localtime(when)), markup.with_links(words)]
        for when, words in said[: -MAX_ROWS - 1 : -1]
    ]
    return _listed(["when", "what"], rows, len(said))


def versions(folder: Folder, state: State, shown: str | None) -> str:
    """The table of versions, and the diff of the one that is `shown`; by default, of the current one."""
    every, rows = version_views.versions(state), []
    for each in every[: -MAX_ROWS - 1 : -1]:
        sound = filter(state.is_sound, (state.trials[number] for number in each.trials))
        best = min(sound, key=state.score, default=None)
        value = (
            markup.action("choose", best.number, markup.cell(best.metrics[state.goal.name])) if best else ""
        )
        changes = markup.text(", ".join(each.changes[:4]) + (" and more" if len(each.changes) > 4 else ""))
        rows.append(
            [
                *map(markup.text, (each.code, f"{each.date:%Y-%m-%d %H:%M}", each.commit)),
                markup.action("diff", each.code, changes) if changes else "",
                plural(len(each.trials), "trial"),
                value,
                "counts" if each.counts else markup.action("keep", each.code, "Keep results"),
            ]
        )
    headings = ["code", "date", "commit", "changes", "has", f"best {state.goal.name}", ""]
    lines = version_views.diff(folder, state, shown)
    title = markup.faint(f"The edit that made {version_views.find(state, shown)}:") if lines else ""
    return _listed(headings, rows, len(every)) + title + markup.diff(lines[:MAX_DIFF_LINES])


def jobs(view: SweepView, now: float) -> str:
    every, usage = view.jobs(), view.usage()
    held = [job for job in every if job["state"] != "ended"]
    figures = []
    for kind in ("gpu", "cpu"):
        used, given = usage[f"{kind}_hours_used"], usage[f"{kind}_hours_allocated"]
        if given:
            share = markup.faint(f"used of {given:,.2f} allocated ({used / given:.0%})")
            figures.append(f"<span>{kind.upper()} hours <b>{used:,.2f}</b> {share}</span>")
    if every:
        figures.append(markup.faint(f"Jobs: {len(held)} pending or running, {len(every) - len(held)} ended"))
    rows = [
        [
            *map(markup.text, (job["id"], job["state"], job.get("hosts") or job.get("reason") or "")),
            duration_text(now - job["started"]) if "started" in job else "",
        ]
        for job in held[:MAX_ROWS]
    ]
    listed = _listed(["job", "state", "where, or why not", "for"], rows, len(held))
    return f'<div class="js-figures">{"".join(figures)}</div>{listed}' if figures else ""
