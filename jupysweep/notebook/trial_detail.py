"""The trial that is chosen in the panel's table: its parameters, curve, log and error."""

import re
import threading
from collections.abc import Callable

from jupysweep.control import Control
from jupysweep.errors import SweepError, tail
from jupysweep.notebook import widgets
from jupysweep.spec.values import Json, duration_text
from jupysweep.views import markup
from jupysweep.views.trial import Trial, log_heading

LOG_LINES, LOG_FILES = 100, 4

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _pairs(values: Json) -> str:
    pairs = (f"<span>{markup.faint(name)} {markup.cell(value)}</span>" for name, value in values.items())
    return f'<div class="js-pairs">{"".join(pairs)}</div>'


def _log(trial: Trial) -> str:
    files = trial.log_files
    parts = (
        (log_heading(path) if len(files) > 1 else "", tail(path, LOG_LINES)) for path in files[-LOG_FILES:]
    )
    return _ESCAPES.sub("", "\n".join(heading + words for heading, words in parts if words))


class TrialDetail:
    def __init__(
        self,
        sweep: Control,
        act: Callable[[Callable[[], object]], None],
        close: Callable[[], object],
    ) -> None:
        self._sweep = sweep
        self._number: int | None = None
        self._title, self._facts, self._stack = widgets.html("grow"), widgets.html(), widgets.html("log")
        self.curve, self._log = widgets.html(), widgets.html("log")
        self._ask = widgets.button(
            "Show stack", self._fetch_stack, tooltip="Where its Python threads are now"
        )
        self._stop = widgets.button("Stop trial", lambda: act(lambda: sweep.stop_trial(self._number or 0)))
        top = widgets.row(
            self._title, self._ask, self._stop, widgets.button("✕", close, "quiet close", "Close")
        )
        self.widget = widgets.stack(top, self._facts, self.curve, self._stack, self._log, classes="detail")

    def update(self, trial: Trial | None) -> None:
        widgets.reveal(self.widget, trial)
        if trial is None or trial.number != self._number:
            widgets.say(self._stack, "")
        self._number = None if trial is None else trial.number
        if trial is None:
            return
        devices = [device for each in trial.provenance["devices"] or () for device in each]
        about = [f"on {trial.host}" if trial.host else "", f"GPU {', '.join(devices)}" if devices else ""]
        about += [f"attempt {trial.attempts}" if trial.attempts > 1 else ""]
        about += ["" if trial.parent is None else f"from trial {trial.parent}"]
        about += ["" if trial.silent_s is None else f"silent for {duration_text(int(trial.silent_s))}"]
        heading = markup.title(f"Trial {trial.number}", trial.state)
        self._title.value = f"{heading} &ensp;{markup.faint(' · '.join(filter(None, about)))}"
        error = markup.problem(trial.error) if trial.error else ""
        self._facts.value = _pairs(trial.params) + _pairs(trial.metrics) + error
        log = _log(trial)
        self._log.value = f"<pre>{markup.text(log)}</pre>" if log else markup.faint("It has printed nothing.")
        widgets.reveal(self._ask, trial.state == "running")
        widgets.reveal(self._stop, trial.state in ("running", "waiting"))

    def _fetch_stack(self) -> None:
        def fetch(number: int) -> None:
            try:
                words = self._sweep.stack(number)
            except SweepError as error:
                words = str(error)
            if number == self._number:
                widgets.say(self._stack, f"<pre>{markup.text(words)}</pre>")

        threading.Thread(target=fetch, args=(self._number,), daemon=True).start()
