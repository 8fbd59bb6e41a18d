"""The panel's grid of groups: the first name of `each` down the side, and the others along the top."""

from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import FINAL
from jupysweep.views import markup
from jupysweep.views.cells import value_text
from jupysweep.views.summary import best_text, group_name


def grid(state: State, chosen: str) -> str:
    """Each group's best result and progress. A click on one chooses it, or lets it go."""
    if not state.definition.each:
        return ""
    down, *across = state.definition.group_names
    cells: dict[str, dict[str, str]] = {}
    for group in state.groups:
        column = ", ".join(value_text(group.params[name]) for name in across)
        cells.setdefault(value_text(group.params[down]), {})[column] = _cell(group, group.key == chosen)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    if not across or (
        len(columns) == len(state.groups) > 3
    ):  # With paired values, most of a table would be empty.
        tiles = (_cell(group, group.key == chosen, is_named=True) for group in state.groups)
        return f'<div class="js-scroll js-tiles">{"".join(tiles)}</div>'
    rows = ([markup.cell(name), *(row.get(column, "") for column in columns)] for name, row in cells.items())
    return markup.table([down, *columns], rows, words=True)


def _cell(group: State, is_chosen: bool, is_named: bool = False) -> str:
    counts, running = group.trials.counts, len(group.trials.running)
    done = sum(counts[name] for name in FINAL)
    total = done + running if budget.is_over(group) else budget.planned(group)
    best = f"<b>{markup.text(best_text(group, group.goal.name))}</b>" if group.results.best else ""
    words = markup.faint(f"{done:,} of {total:,}" if total else f"{done:,} done")
    if counts["failed"]:
        words += f' <span class="js-failed">{counts["failed"]:,} failed</span>'
    name = f"<span>{markup.cell(group_name(group))}</span>" if is_named else ""
    content = f"{name}<span>{best} {words}</span>{markup.bar(done, running, total)}"
    about = {"aria_pressed": str(is_chosen).lower(), "aria_label": group_name(group)}
    return markup.action("group", "" if is_chosen else group.key, content, "group", **about)
