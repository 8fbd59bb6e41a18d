"""The panel's tabs that are tables: the paper's table, events, versions, candidates and jobs."""

import time

from jupysweep.errors import BadInput
from jupysweep.record import inputs
from jupysweep.record.folder import Folder
from jupysweep.record.state.sweep import State
from jupysweep.spec.values import Json, duration_text, plural
from jupysweep.views import markup
from jupysweep.views import versions as version_views
from jupysweep.views.cells import CHANGE, SEED
from jupysweep.views.comparison import Comparison
from jupysweep.views.events import sentences
from jupysweep.views.panel.fields import button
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
    if state.definition.each or (state.definition.origin or {}).get("how") in ("confirm", "ablate"):
        tabs.append("table")
    if state.trials.repeated:
        tabs.append("candidates")
    if state.trials.earlier or len(state.family) > 1:
        tabs.append("versions")
    return tabs


def of_tab(view: SweepView, tab: str, summary: Summary, version: str | None, metric: str) -> str:
    """The HTML table that a tab shows; empty for a tab with none."""
    with view.reading(refresh=False) as state:
        if tab == "table":
            return paper_table(view.of_group(""), metric)
        if tab == "events":
            return events(state)
        if tab == "versions":
            return versions(view.folder, state, version)
        if tab == "candidates":
            return markup.candidate_table(state, MAX_ROWS, is_live=True)
        if tab == "timeline":
            return jobs(view, summary.now)
        return ""


def links(folder: Folder, state: State) -> str:
    """The sweeps that this one takes checkpoints from, and gives them to."""
    said = [
        f"Uses trial {each.trial} of {each.sweep}." for each in inputs.sources(state.definition.objects)[:5]
    ]
    said += [f"Trial {each.trial} is an input of {each.sweep}." for each in inputs.users(folder)[:5]]
    return f"<div>{markup.faint(' '.join(said))}</div>" if said else ""


def paper_table(view: SweepView, metric: str) -> str:
    """The table for a paper, with its LaTeX and the call that makes it."""
    names = [name for name in view.definition.group_names if name != SEED]
    if (view.definition.origin or {}).get("how") == "ablate":
        names.insert(0, CHANGE)
    asked: Json = {"rows": names[0] if names else "sweep", "columns": names[1:] or None, "metrics": [metric]}
    try:
        table = Comparison([view], None, is_quiet=True, **asked).table()
    except BadInput as error:
        return f'<div class="js-empty">{markup.text(f"There is no table: {error}")}</div>'
    call = ", ".join(f"{name}={value!r}" for name, value in asked.items() if value)
    parts = table.latex(), f"js.compare({view.folder.name!r}, {call})"
    return table.html() + "".join(
        f'<div class="js-exact"><pre class="js-code">{markup.text(text)}</pre>{button("copy", words, words)}</div>'
        for text, words in zip(parts, ("Copy LaTeX", "Copy Python"), strict=True)
    )


def events(state: State) -> str:
    own = {trial.number for trial in state.trials}
    said = sentences([each for each in state.events if "trial" not in each or each["trial"] in own])  # type: ignore[typeddict-item]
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
    headings = ["code", "date", "commit", "changes", "has", f"best {state.goal.name}", "results"]
    lines = version_views.diff(folder, state, shown)
    title = markup.faint(f"The edit that made {version_views.find(state, shown)}:") if lines else ""
    return _listed(headings, rows, len(every)) + title + markup.diff(lines[:MAX_DIFF_LINES])


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.1 else f"{hours:.2g}"


def jobs(view: SweepView, now: float) -> str:
    every, usage = view.jobs(), view.usage()
    held = [job for job in every if job["state"] != "ended"]
    figures = []
    for kind in ("gpu", "cpu"):
        used, given = usage[f"{kind}_hours_used"], usage[f"{kind}_hours_allocated"]
        if given:
            share = markup.faint(f"used of {_hours(given)} allocated ({used / given:.0%})")
            figures.append(f"<span>{kind.upper()} hours <b>{_hours(used)}</b> {share}</span>")
    if every:
        figures.append(markup.faint(f"Jobs: {len(held)} pending or running, {len(every) - len(held)} ended"))
    rows = [
        [
            *map(
                markup.text,
                (job["id"], job["state"], job.get("size", ""), job.get("hosts") or job.get("reason") or ""),
            ),
            duration_text(now - job["started"]) if "started" in job else "",
        ]
        for job in held[:MAX_ROWS]
    ]
    listed = _listed(["job", "state", "each trial gets", "where, or why not", "for"], rows, len(held))
    return f'<div class="js-figures">{"".join(figures)}</div>{listed}' if figures else ""
