"""The panel's tabs that are tables: events, versions and jobs."""

import collections
import time

from jupysweep.record.state import State
from jupysweep.spec.values import duration_text, plural
from jupysweep.views import markup
from jupysweep.views.events import sentence
from jupysweep.views.view import SweepView

MAX_ROWS = 200


def _listed(headings: list[str], rows: list[list[str]], count: int) -> str:
    rest = markup.faint(f"{len(rows):,} of {count:,} are shown.") if count > len(rows) else ""
    return markup.table(headings, rows, words=True) + rest if rows else ""


def events(state: State) -> str:
    latest = state.events[: -MAX_ROWS - 1 : -1]
    rows = [
        [time.strftime("%a %H:%M:%S", time.localtime(e["time"])), markup.with_links(sentence(e))]
        for e in latest
    ]
    return _listed(["when", "what"], rows, len(state.events))


def versions(state: State) -> str:
    by_code = collections.defaultdict(list)
    for trial in state.trials:
        by_code[trial.code].append(trial)
    rows = []
    for code, trials in list(by_code.items())[: -MAX_ROWS - 1 : -1]:
        best = min(filter(state.is_sound, trials), key=state.score, default=None)
        value = (
            markup.action("choose", best.number, markup.cell(best.metrics[state.goal.name])) if best else ""
        )
        git = next((each.attempts[0].claim["git"] for each in trials if each.attempts), None) or {}
        commit = git.get("commit", "")[:8] + ", edited" * git.get("dirty", False)
        keep = "counts" if code in state.family else markup.action("keep", code, "Keep results")
        rows.append([markup.text(code), markup.text(commit), plural(len(trials), "trial"), value, keep])
    return _listed(["code", "commit", "has", f"best {state.goal.name}", ""], rows, len(by_code))


def jobs(view: SweepView) -> str:
    every, usage = view.jobs(), view.usage()
    held = [job for job in every if job["state"] != "ended"]
    figures = [
        f"<span>{kind.upper()} hours <b>{used:,.2f}</b> "
        f"{markup.faint(f'used of {given:,.2f} allocated ({used / given:.0%})')}</span>"
        for kind in ("gpu", "cpu")
        for used, given in [(usage[f"{kind}_hours_used"], usage[f"{kind}_hours_allocated"])]
        if given
    ]
    figures += [markup.faint(f"Jobs: {len(held)} pending or running, {len(every) - len(held)} ended")] * bool(
        every
    )
    rows = [
        [
            *map(markup.text, (job["id"], job["state"], job.get("hosts") or job.get("reason") or "")),
            duration_text(time.time() - job["started"]) if "started" in job else "",
        ]
        for job in held[:MAX_ROWS]
    ]
    listed = _listed(["job", "state", "where, or why not", "for"], rows, len(held))
    return f'<div class="js-figures">{"".join(figures)}</div>{listed}' if figures else ""
