"""The trial that is chosen in the panel's table: its parameters, curve, log and error."""

import math
import re
import threading
from typing import TYPE_CHECKING, Any

from jupysweep.errors import SweepError, tail
from jupysweep.spec.formats.text import literal
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json, duration_text, plural, size_text
from jupysweep.views import markup, thumbnails
from jupysweep.views.media import files_of, latest, media_of
from jupysweep.views.panel import fields
from jupysweep.views.panel.page import Actions, Picture
from jupysweep.views.trial import Trial, log_heading
from jupysweep.views.usage import HEADINGS, usage_texts

if TYPE_CHECKING:
    from jupysweep.operations.steer import Control

LOG_LINES, LOG_FILES = 100, 4
MAX_PICTURES, MAX_LISTED = 8, 300

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _as_python(name: str, values: Json) -> str:
    def exact(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{literal(key)}: {exact(item)}' for key, item in value.items())}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(exact, value))}]"
        return (
            f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else literal(value)
        )

    if not values:
        return ""
    button = markup.action("copy", name, "Copy", "button", aria_label=f"Copy the {name} as Python")
    return f'<div class="js-exact"><pre class="js-code">{markup.text(exact(values))}</pre>{button}</div>'


def _about(trial: Trial) -> str:
    """The line beside a trial's title: where it ran, and what it used."""
    parts = []
    if trial.host:
        parts.append(f"on {trial.host}")
    if devices := [device for each in trial.provenance["devices"] or () for device in each]:
        parts.append(f"GPU {', '.join(devices)}")
    if trial.resources and trial.resources != Resources():
        parts.append(f"with {trial.resources.describe()}")
    if trial.discarded:
        parts.append(trial.discarded)
    if trial.attempts > 1:
        parts.append(f"attempt {trial.attempts}")
    if trial.parent is not None:
        parts.append(f"from trial {trial.parent}")
    if (silent_s := trial.silent_s) is not None:
        parts.append(f"silent for {duration_text(int(silent_s))}")
    if trial.best_step is not None:
        parts.append(f"best at step {trial.best_step}")
    parts += [f"{HEADINGS[name]} {words}" for name, words in usage_texts(trial.usage).items()]
    return " · ".join(parts)


def _buttons(trial: Trial) -> str:
    buttons = []
    if trial.state == "running":
        buttons.append(markup.action("stack", trial.number, "Show stack", "button"))
    if trial.state in ("running", "waiting"):
        buttons.append(markup.action("stop_trial", trial.number, "Stop trial", "button"))
    elif trial.attempts:
        buttons.append(markup.action("rerun", trial.number, "Rerun", "button"))
        if trial.discarded is None:
            why = "Keep the trial on record, but leave it out of all results"
            buttons.append(markup.action("discard_trial", trial.number, "Discard", "button", title=why))
    if trial.discarded is not None:
        buttons.append(markup.action("undiscard", trial.number, "Count it again", "button"))
    buttons.append(markup.action("toggle", trial.number, "✕", "button", aria_label="Close"))
    return "".join(buttons)


def _endings(trial: Trial) -> str:
    """Why each of the last ten attempts ended; nothing for a trial that is over after one."""
    if len(trial.endings) == 1 and trial.state not in ("running", "waiting"):
        return ""
    endings = list(enumerate(trial.endings, 1))[-10:]
    return "".join(f"<div>{markup.faint(f'Attempt {n} ended: {words}')}</div>" for n, words in endings)


def _log(trial: Trial) -> str:
    try:
        files = trial.log_files
    except SweepError as error:  # It is on a cluster that cannot be reached.
        return str(error)
    parts = (
        (log_heading(path) if len(files) > 1 else "", tail(path, LOG_LINES)) for path in files[-LOG_FILES:]
    )
    return _ESCAPES.sub("", "\n".join(heading + words for heading, words in parts if words))


class TrialDetail:
    def __init__(self, sweep: "Control") -> None:
        self._sweep = sweep
        self._shown: tuple[int, int, str] | None = None  # The trial's number, its attempts and its state.
        self._stack: tuple[object, str] = None, ""  # What was shown when it was asked for, and its text.
        self._top = self._log = ""
        self.curve, self.media = Picture(), Picture()

    def actions(self) -> Actions:
        return {"stack": lambda number: self._fetch_stack(int(number))}

    def html(self) -> str:
        if self._shown is None:
            return ""
        asked_of, words = self._stack
        stack = f"<pre>{markup.text(words)}</pre>" if asked_of == self._shown else ""
        return fields.block(
            "detail",
            self._top,
            self.curve.html("curve"),
            self.media.html("files"),
            fields.block("threads", stack, kind="log"),
            fields.block("output", self._log, kind="log"),
            kind="stack",
        )

    def update(self, trial: Trial | None) -> None:
        if trial is None or self._shown is None or trial.number != self._shown[0]:
            self.curve.show("")
            self.media.show("")
        if trial is None:
            self._shown = None
            return
        heading = markup.title(f"Trial {trial.number}", trial.state)
        said = f"{heading} &ensp;{markup.faint(_about(trial))}"
        error = markup.problem(trial.error) if trial.error else ""
        exact = _as_python("parameters", trial.params) + _as_python("metrics", trial.metrics)
        title = f'<div class="js-exact"><div class="js-grow">{said}</div>{_buttons(trial)}</div>'
        self._top = fields.block("facts", title, exact, _endings(trial), error)
        log = _log(trial)
        self._log = f"<pre>{markup.text(log)}</pre>" if log else markup.faint("It has printed nothing.")
        self._shown = trial.number, trial.attempts, trial.state

    def update_media(self, number: int) -> None:
        """Show the latest picture of each name, and list the trial's files."""
        folder = self._sweep.view.folder
        files = files_of(folder, number)
        items = list(latest(media_of(folder, number, files)).values())
        tiles = (
            thumbnails.captioned(
                thumbnails.thumbnail(each, 420),
                f"{markup.cell(each.name)} {markup.faint(thumbnails.step_text(each))}",
            )
            for each in items[:MAX_PICTURES]
        )
        html = f'<div class="js-shelf js-small">{"".join(tiles)}</div>' if items else ""
        if files:
            listed = "\n".join(
                f"{size_text(size):>7}  {name}" for name, (size, _) in list(files.items())[:MAX_LISTED]
            )
            heading = markup.text(f"{plural(len(files), 'file')} in {folder.trial_dir(number)}")
            lines = f'<div class="js-log"><pre>{markup.text(listed)}</pre></div>'
            html += f"<details><summary>{heading}</summary>{lines}</details>"
        if html != self.media.content["html"] and self._shown and self._shown[0] == number:
            self.media.show(html)

    def _fetch_stack(self, number: int) -> None:
        shown = self._shown

        def fetch() -> None:
            try:
                words = self._sweep.stack(number)
            except SweepError as error:
                words = str(error)
            self._stack = shown, words

        threading.Thread(target=fetch, daemon=True).start()
