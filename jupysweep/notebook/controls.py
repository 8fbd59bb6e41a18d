"""The panel's steering: its buttons, and the tab that changes the budget and the space."""

import contextlib
from collections.abc import Callable

from jupysweep.cli.options import values_of, words
from jupysweep.errors import BadInput, OpenQuestion
from jupysweep.notebook import widgets
from jupysweep.notebook.space_editor import SpaceEditor, fields_of
from jupysweep.operations.steer import Control
from jupysweep.record import steering
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.spec.formats.text import read_value, value_text
from jupysweep.spec.values import plural
from jupysweep.views.summary import Summary

# A widget's click waits for the running cell to end. JupyterLab itself handles this one.
_INTERRUPT = (
    '<button class="jupyter-button" data-commandlinker-command="notebook:interrupt-kernel" '
    'title="The sweep goes on, and the controls work again">Stop waiting</button>'
)


class Controls:
    """The panel's buttons and its Steer tab.

    Args:
        act: Runs an action, and shows what it returns or the error that it raises.
        show: Shows a new sweep.
    """

    def __init__(
        self, sweep: Control, act: Callable[[Callable[[], object]], None], show: Callable[[Control], object]
    ) -> None:
        self._sweep = sweep

        def button(text: str, action: Callable[[], object], classes: str = "") -> widgets.Widget:
            return widgets.button(text, lambda: act(action), classes)

        self._buttons = {
            "retry": button("Retry failed", lambda: self.add_work(sweep.retry_failed)),
            "stopped": button("Retry stopped", lambda: self.add_work(sweep.retry_stopped)),
            "refine": button("Refine", lambda: show(sweep.refine())),
            "confirm": button("Confirm", lambda: show(sweep.confirm())),
            "again": button("Run again", lambda: show(sweep.again())),
            "keep": button("Keep results", sweep.keep_results),
            "pause": button("Pause", sweep.pause),
            "resume": button("Resume", sweep.resume),
            "start": button("Start", self._start, "primary"),
            "stop": button("Stop", lambda: sweep.stop(wait=False)),
        }
        self._interrupt = widgets.html(value=_INTERRUPT)
        self.buttons = (*self._buttons.values(), self._interrupt)
        self._limits = {
            "trials": widgets.entry("trials", "", "no limit"),
            "concurrency": widgets.entry("at-once", "", "any"),
            "gpu_hours": widgets.entry("gpu-hours", "", "no limit"),
            "cpu_hours": widgets.entry("cpu-hours", "", "no limit"),
        }
        self._params = widgets.classed(widgets.entry("exact"), "grow")
        self._params.description = "Exact parameters to try"
        self._editor = SpaceEditor(lambda: None)
        self._shown: dict[str, object] = {}
        self.tab = widgets.stack(
            widgets.row(
                widgets.field("Trials in all", self._limits["trials"]),
                widgets.field("At once", self._limits["concurrency"]),
                widgets.field("GPU-hours", self._limits["gpu_hours"]),
                widgets.field("CPU-hours", self._limits["cpu_hours"]),
                button("Set limits", self._set_limits, "low"),
                classes="fields",
            ),
            widgets.html("heading", "Try exact parameters"),
            widgets.row(self._params, button("Try these", self._enqueue)),
            widgets.html("heading", "Edit the space"),
            self._editor.widget,
            widgets.row(self._editor.add_button, button("Apply space", self._set_space)),
        )

    def update(self, state: State, summary: Summary, waiting: bool) -> None:
        driven = summary.status == "running" or bool(summary.live)
        has_result = state.results.best and not driven and not state.definition.pbt
        visible: dict[str, object] = {
            "retry": state.trials.counts["failed"],
            "stopped": len(stopped := steering.stopped_by_hand(state)),
            "refine": has_result and state.definition.space.params,
            "confirm": has_result,
            "again": summary.status == "finished" and not state.definition.origin,
            "keep": summary.earlier and not summary.question,
            "pause": summary.status == "running",
            "resume": summary.status == "paused",
            "start": summary.status in ("idle", "failed") and not summary.question and self._knows_where(),
            "stop": driven,
        }
        for name, widget in self._buttons.items():
            widgets.reveal(widget, visible[name] and not waiting)
        widgets.reveal(self._interrupt, waiting)
        self._buttons["retry"].description = f"Retry {state.trials.counts['failed']:,} failed"
        keep = self._buttons["keep"]
        keep.tooltip = "The last edit does not change results: count the earlier trials again"
        self._buttons["stopped"].description = f"Retry {len(stopped):,} stopped"
        self._buttons["refine"].tooltip = "A new sweep of 20 trials, around the best five"
        self._buttons["confirm"].tooltip = "A new sweep of the best three, on five fresh seeds"
        self._buttons["again"].tooltip = "A new sweep of the same search"
        self._buttons["start"].tooltip = f"On {self._sweep.last_place() or 'this machine'}"

    def update_tab(self, state: State) -> None:
        """Fill in the Steer tab. A field is set only when the sweep changes, so that nothing is typed over."""
        space = state.definition.space
        for name, widget in self._limits.items():
            value = getattr(state.definition, name)
            if self._shown.get(name, widget) != value:
                self._shown[name], widget.value = value, str(value or "")
        if self._shown.get("space") != state.search.epoch:
            self._shown["space"] = state.search.epoch
            self._editor.load([fields_of(space.paths[label], param) for label, param in space.params.items()])
            examples = ((label, param.at(0.5)) for label, param in space.params.items() if param.size != 1)
            short = (f"{k}={f'{v:.2g}' if isinstance(v, float) else value_text(v)}" for k, v in examples)
            self._params.placeholder = " ".join(short) or "name=value"

    def _knows_where(self) -> bool:
        """Whether the place to start on is known: not if only agents or another process's Dask cluster ran it."""
        with self._sweep.view.reading(refresh=False) as state:
            return bool(self._sweep.last_place()) or not state.drivers

    def _start(self) -> None:
        with self._sweep.view.reading() as state:
            joins = [each.join for each in state.drivers.values() if each.join["kind"] == "dask"]
        self._sweep.launch(self._sweep.last_place(), detach=bool(joins and joins[-1]["detach"]))

    def add_work(self, steer: Callable[[], object]) -> None:
        """Call `steer`, and start the sweep again if it had run out of work and now has some."""
        before = self._sweep.status
        steer()
        if before in ("finished", "failed") and self._sweep.status == "idle" and self._knows_where():
            with contextlib.suppress(OpenQuestion):  # The panel shows it.
                self._start()

    def _set_limits(self) -> str:
        given = {
            name: read_value(each.value) if each.value.strip() else None
            for name, each in self._limits.items()
        }
        self.add_work(lambda: self._sweep.update(**given))
        with self._sweep.view.reading() as state:
            planned, size = budget.planned(state), len(state.definition.repeat_points)
            why = "PBT's population and steps make" if state.definition.pbt else "the space has"
        trials = given["trials"]
        if not (planned and trials) or planned == trials * size:
            return "The limits are set."
        reason = f"it has {planned:,} already" if planned > trials * size else f"{why} only {planned:,}"
        return f"A limit of {plural(trials, 'trial')} changes nothing more, since {reason}."

    def _enqueue(self) -> str:
        if not (params := values_of(words(self._params.value))):
            raise BadInput(f"write each parameter as name=value, such as {self._params.placeholder}.")
        numbers: list[int] = []
        self.add_work(lambda: numbers.append(self._sweep.enqueue(params)))
        self._params.value = ""
        return f"Trial {numbers[0]} will try those."

    def _set_space(self) -> str:
        self.add_work(lambda: self._sweep.update(space=self._editor.space()))
        return "New trials draw from this space. The earlier ones are kept."
