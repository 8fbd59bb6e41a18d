"""Write a sweep's results for other programs: CSV, one HTML page, TensorBoard's events or an Optuna storage."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from jupysweep.errors import BadInput, require
from jupysweep.record.state.sweep import State
from jupysweep.views import markup, tables
from jupysweep.views.summary import TABS, Summary, last_line, metrics_of, plots_for
from jupysweep.views.tensorboard import write_events

MAX_REPORT_ROWS = 10_000

_THEME = """
:root { color-scheme: light dark; }
body { display: grid; grid-template-columns: minmax(0, 940px); justify-content: center; margin: 24px; }
.js-card img.js-paper { max-width: 100%; border-radius: 4px; }
.js-card .js-wrapped td { white-space: normal !important; overflow-wrap: anywhere; vertical-align: top; }
.js-card .js-wrapped td:first-child { min-width: 7em; }
@media screen and (prefers-color-scheme: dark) {
  :root { --jp-ui-font-color1: #eee; --jp-ui-font-color2: #a0a0a0; --jp-border-color2: #424242; }
}
@media print, (max-width: 640px) {
  body { margin: 12px; }
  .js-card { padding: 0; border: 0; }
  .js-card .js-table :is(td, th) { padding: 3px 5px; }
}
@media print {
  :root { color-scheme: light; }
  body { display: block; }
  .js-scroll { overflow: visible; }
  @page { margin: 16mm; }
  h2, div:has(+ .js-shelf) { break-after: avoid; }
  tr, img { break-inside: avoid; }
}
"""


def export(
    state: State,
    name: str,
    summary: Summary,
    csv: Path | None,
    html: Path | None,
    tensorboard: Path | None,
    optuna: str | None,
) -> None:
    if csv:
        with writing(csv) as file:
            tables.write_csv(state, summary.live, file)
    if html:
        page = report(state, name, summary)
        with writing(html) as file:
            file.write(page)
    if tensorboard:
        require("--tensorboard", "tensorboard")
        with _naming_the_file():
            write_events(state, summary, tensorboard)
    if optuna:
        _copy_to_storage(state, name, optuna)


@contextlib.contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"cannot write {error.filename}: {error.strerror}. Choose another path.") from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """A file opened for writing. The path "-" is standard output."""
    is_standard = str(path) == "-"
    target = sys.stdout.fileno() if is_standard else path
    with (
        _naming_the_file(),
        open(
            target, "w", newline="", encoding="utf-8", errors="backslashreplace", closefd=not is_standard
        ) as file,
    ):
        yield file


def document(title: str, body: str) -> str:
    """A whole HTML page, which has no script and fetches nothing."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{markup.text(title)}</title><style>{markup.STYLE}{_THEME}</style><body>{body}</body></html>"
    )


def report(state: State, name: str, summary: Summary) -> str:
    """A sweep as one HTML page."""
    parts = [markup.group_table(state, MAX_REPORT_ROWS), *_plots(state, summary)]
    if state.trials.repeated:
        parts += ["<h2>Candidates</h2>", markup.candidate_table(state, MAX_REPORT_ROWS)]
    parts += ["<h2>Trials</h2>", markup.trial_table(state, summary, MAX_REPORT_ROWS)]
    failed = [trial for trial in state.trials if trial.error][:MAX_REPORT_ROWS]
    if failed:
        parts.append("<h2>Errors</h2>")
    for trial in failed:
        line = markup.text(f"Trial {trial.number}: {last_line(trial.error)}")
        parts.append(f"<details><summary>{line}</summary>{markup.problem(trial.error or '')}</details>")
    return document(name, markup.card(name, state, summary, parts))


def _plots(state: State, summary: Summary) -> list[str]:
    """The plots that have something to show, as HTML under their headings."""
    from jupysweep.views.canvas import Blank, png
    from jupysweep.views.plots import PLOTS, PlotData

    parts = []
    for kind in plots_for(state):
        metrics = state.definition.metrics if state.definition.needs_metric else metrics_of(state)[:3]
        if kind in ("pareto", "timeline"):  # These are the same for every metric.
            metrics = metrics[:1]
        for metric in metrics:
            heading = TABS.get(kind, kind.title())
            if len(metrics) > 1:
                heading += f" of {metric}"
            with contextlib.suppress(Blank):
                picture = png(PLOTS[kind](PlotData(state, summary.live, metric)))
                parts.append(f"<h2>{markup.text(heading)}</h2>{markup.picture(picture, kind)}")
    return parts


def _copy_to_storage(state: State, name: str, url: str) -> None:
    import optuna
    import sqlalchemy.exc

    from jupysweep.views.study import to_study

    try:
        to_study(state, name, url)
    except optuna.exceptions.DuplicatedStudyError:
        raise BadInput(
            f"that storage has a study {name!r} already. Export to another, "
            "or remove it with `optuna delete-study`."
        ) from None
    except (sqlalchemy.exc.SQLAlchemyError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"cannot open the storage: {cause}. Give a URL such as sqlite:///sweep.db.") from None
