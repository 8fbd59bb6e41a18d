"""A comparison as one HTML page, for someone who has no Python."""

from __future__ import annotations

import base64
import contextlib
import io
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from jupysweep.errors import BadInput
from jupysweep.views import exports, markup, settings, thumbnails
from jupysweep.views.media import latest, media_of
from jupysweep.views.paper import Line, figure_of
from jupysweep.views.plots.bands import mean_curve
from jupysweep.views.summary import number_text

if TYPE_CHECKING:
    from jupysweep.views.comparison import Comparison

MAX_PICTURES, MAX_NAMES = 120, 6

_ABOUT = "Each cell is its best candidate. Over n repeats, that is the mean ± the standard deviation."


def page(comparison: Comparison) -> str:
    title = markup.shortened(", ".join(view.folder.name for view in comparison.views), 120)
    notes = (
        f"{view.folder.name}: {view.definition.note}" for view in comparison.views if view.definition.note
    )
    stale = {name: by for _, _, cell in comparison.results() for name, by in cell.sweeps.items() if by}
    sections = {
        "Results": comparison.table().html() + markup.faint(_ABOUT),
        "Figures": "".join(_figures(comparison)),
        "Pictures": "".join(_pictures(comparison)),
        "The best parameters": _parameters(comparison),
        "Settings": settings.table(comparison.views),
    }
    parts = [
        markup.name(title),
        *(f"<div>{markup.faint(each)}</div>" for each in (time.strftime("%d %B %Y"), *notes)),
    ]
    parts += [markup.problem(f"{name} ran code that {by} has since replaced.") for name, by in stale.items()]
    parts += [f"<h2>{heading}</h2>{html}" for heading, html in sections.items() if html]
    return exports.document(title, f'<div class="js-card">{"".join(parts)}</div>')


def _figures(comparison: Comparison) -> Iterator[str]:
    by_metric: dict[str, dict[str, dict[str, Line]]] = {}
    for column, row, cell in comparison.results():
        if cell.best and (line := mean_curve(cell.best[0].trials, cell.objective)):
            by_metric.setdefault(cell.objective, {}).setdefault(column, {})[row] = line
    with contextlib.suppress(BadInput):  # It has too many lines to read.
        for metric, panels in by_metric.items():
            yield _figure(
                figure_of(panels, "step", metric), "Learning curves. With repeats, each has a 95% band."
            )
        if any(point[2] == point[2] for _, _, cell in comparison.results() for point in cell.progress):
            yield _figure(comparison.plot(), "The best result so far, against the compute that trials used.")


def _figure(figure: Figure, caption: str) -> str:
    figure.savefig(stream := io.BytesIO(), format="png", dpi=240)
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    width = round(130 * figure.get_figwidth())
    image = f'<img class="js-paper" style="width:{width}px" alt="{caption}" src="{source}">'
    return f"<p>{image}{markup.faint(caption)}</p>"


def _pictures(comparison: Comparison) -> Iterator[str]:
    """The last picture of each name, from one trial of each cell's best candidate."""
    by_name: dict[str, list[str]] = {}
    for column, row, cell in comparison.results():
        if cell.best is None or sum(map(len, by_name.values())) >= MAX_PICTURES:
            continue
        result, view = cell.best
        number = result.trials[0].number
        items = [each for each in latest(media_of(view.folder, number)).values() if each.kind != "file"]
        for item in items[:MAX_NAMES]:
            about = markup.faint(", ".join(filter(None, [f"trial {number}", thumbnails.step_text(item)])))
            caption = f"<b>{markup.text(', '.join(filter(None, [row, column])))}</b> {about}"
            by_name.setdefault(item.name, []).append(
                thumbnails.captioned(thumbnails.thumbnail(item, 700), caption)
            )
    for name, tiles in by_name.items():
        yield f'<div>{markup.text(name)}</div><div class="js-shelf">{"".join(tiles)}</div>'


def _parameters(comparison: Comparison) -> str:
    rows = []
    for column, row, cell in comparison.results():
        if cell.best:
            result, view = cell.best
            point = view.definition.space.flatten(result.firsts[0].point)
            own = (f"{k}={number_text(v)}" for k, v in point.items() if k not in view.definition.group_names)
            name = ", ".join(filter(None, [row, column]))
            rows.append([markup.text(name), markup.text(", ".join(own)), f"{cell.trials:,}"])
    return f'<div class="js-wrapped">{markup.table(["", "parameters", "trials"], rows, words=True)}</div>'
