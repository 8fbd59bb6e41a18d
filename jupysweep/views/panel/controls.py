"""The panel's steering: its buttons, and the tab that changes the budget and the space."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from jupysweep.errors import BadInput, OpenQuestion
from jupysweep.record import steering
from jupysweep.record.state import budget
from jupysweep.record.state.sweep import State
from jupysweep.spec.formats.text import read_fixed, read_number, read_value, value_text, values_of, words
from jupysweep.spec.values import plural
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, button
from jupysweep.views.panel.page import Actions
from jupysweep.views.panel.space_editor import SpaceEditor, fields_of
from jupysweep.views.summary import Summary

if TYPE_CHECKING:
    from jupysweep.operations.steer import Control

_LIMITS = {
    "trials": ("trials", "Trials in all", "no limit"),
    "patience": ("patience", "Patience", "no limit"),
    "concurrency": ("at-once", "At once", "any"),
    "gpu_hours": ("gpu-hours", "GPU-hours", "no limit"),
    "cpu_hours": ("cpu-hours", "CPU-hours", "no limit"),
}


class Controls:
    """The panel's buttons and its Steer tab.

    Args:
        show: Shows a new sweep.
        tell: Runs some work, and shows what it returns or raises.

    Attributes:
        buttons: Those that apply now, as HTML.
    """

    def __init__(
        self, sweep: "Control", show: Callable[["Control"], str], tell: Callable[[Callable[[], str]], None]
    ) -> None:
        self._sweep, self._show, self._tell = sweep, show, tell
        self.buttons = ""
        self._limits = {
            name: Field(css, label, placeholder=placeholder, width=110, on_enter="set_limits")
            for name, (css, label, placeholder) in _LIMITS.items()
        }
        self._params = Field("exact", "Exact parameters to try", on_enter="enqueue")
        self._editor = SpaceEditor(lambda: None, on_enter="set_space")
        self._shown: dict[str, object] = {}
        self._is_list = False
        self._checking = threading.Lock()

    def actions(self) -> Actions:
        sweep, show = self._sweep, self._show
        return self._editor.actions() | {
            "retry_failed": lambda _: self.add_work(sweep.retry_failed),
            "retry_stopped": lambda _: self.add_work(sweep.retry_stopped),
            "refine": lambda _: show(sweep.refine()),
            "confirm": lambda top: show(sweep.confirm(int(top))),
            "again": lambda _: show(sweep.again()),
            "rerun": lambda number: show(sweep.rerun(int(number))),
            "keep": lambda code: sweep.keep_results(code or None),
            "check": lambda _: self._check_edit(),
            "discard": lambda _: sweep.discard_results(),
            "pause": lambda _: sweep.pause(),
            "resume": lambda _: self._resume(),
            "start": lambda _: self._start(),
            "stop": lambda _: sweep.stop(wait=False),
            "stop_trial": lambda number: sweep.stop_trial(int(number)),
            "apply": self._apply,
            "discard_trial": lambda number: sweep.discard_trial(int(number), "by hand, in the panel"),
            "undiscard": lambda number: sweep.discard_trial(int(number), None),
            "set_limits": lambda _: self._set_limits(),
            "enqueue": lambda _: self._enqueue(),
            "set_space": lambda _: self._set_space(),
        }

    def fields(self) -> Iterable[Field]:
        return *self._limits.values(), self._params, *self._editor.fields()

    def tab_html(self) -> str:
        space = fields.heading("Edit the space"), self._editor.html(button("set_space", "Apply space"))
        limits = (each.html(caption=True) for each in self._limits.values())
        return fields.block(
            "steer",
            fields.block("limits", *limits, button("set_limits", "Set limits"), kind="row fields"),
            fields.heading("Try exact parameters"),
            fields.row("try", self._params.html(), button("enqueue", "Try these")),
            *(() if self._is_list else space),
            kind="stack",
        )

    def update(self, state: State, summary: Summary, is_tab_open: bool) -> None:
        self.buttons = "".join(self._buttons(state, summary))
        if is_tab_open:
            self._update_tab(state)

    def _buttons(self, state: State, summary: Summary) -> Iterable[str]:
        driven = summary.status == "running" or bool(summary.live)
        if failed := state.trials.counts["failed"]:
            kind = "primary" if summary.status == "failed" else ""
            yield button(
                "retry_failed", f"Retry {failed:,} failed", "", kind, title="With the code as it is now"
            )
        if stopped := steering.stopped_by_hand(state):
            yield button("retry_stopped", f"Retry {len(stopped):,} stopped")
        if not driven:
            yield from self._next_steps(state, summary)
        if summary.earlier and not summary.question:
            why = "The last edit does not change results: count the earlier trials again"
            yield button("keep", "Keep results", title=why)
        if summary.status == "running":
            yield button("pause", "Pause")
        if summary.status == "paused":
            yield button("resume", "Resume")
        if summary.status in ("idle", "failed") and not summary.question and self._knows_where():
            kind = "" if failed and summary.status == "failed" else "primary"
            yield button("start", "Start", "", kind, title=f"On {self._sweep.last_place() or 'this machine'}")
        if driven:
            yield button("stop", "Stop")

    def _next_steps(self, state: State, summary: Summary) -> Iterable[str]:
        """The buttons that make another sweep from one that is at rest."""
        definition = state.definition
        if state.bests and (definition.origin or {}).get("how") in ("confirm", "ablate"):
            yield button("tab", "Show the table", "table", "primary")
        elif state.bests and not definition.pbt:
            whose, top = (" of each group", 1) if definition.each else (" three", 3)
            if definition.space.params and definition.space.points is None:
                yield button("refine", "Refine", title="A new sweep of 20 trials, around the best five")
            yield button(
                "confirm", "Confirm", top, title=f"A new sweep of the best{whose}, on five fresh seeds"
            )
        if summary.status == "finished" and not definition.origin:
            yield button("again", "Run again", title="A new sweep of the same search")

    def _update_tab(self, state: State) -> None:
        """Fill in the Steer tab. A field is set only when the sweep changes, so that nothing is typed over."""
        space, names = state.definition.space, state.definition.group_names
        self._limits["trials"].label = "Trials a group" if names else "Trials in all"
        self._editor.fixed, self._is_list = state.definition.group_leaves, space.points is not None
        for name, field in self._limits.items():
            value = getattr(state.definition, name)
            if self._shown.get(name, field) != value:
                self._shown[name], field.text = value, str(value or "")
        if self._shown.get("space") != state.search.epoch:
            self._shown["space"] = state.search.epoch
            self._editor.load(
                [
                    fields_of(space.paths[label], param)
                    for label, param in space.params.items()
                    if label not in names
                ]
            )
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
        self._sweep.launch(
            self._sweep.last_place(), detach=self._sweep.detaches or bool(joins and joins[-1]["detach"])
        )

    def _resume(self) -> str | None:
        self._sweep.resume()
        if self._sweep.status != "idle":
            return None
        if not self._knows_where():
            return (
                "The sweep is no longer paused, and nothing runs it. Start its agents, or call start(on=…)."
            )
        self._start()
        return None

    def add_work(self, steer: Callable[[], object]) -> None:
        """Call `steer`, and start the sweep again if it had run out of work and now has some."""
        before = self._sweep.status
        steer()
        if before in ("finished", "failed") and self._sweep.status == "idle" and self._knows_where():
            with contextlib.suppress(OpenQuestion):  # The panel shows it.
                self._start()

    def _check_edit(self) -> str:
        """Run the best trials again, on a thread, since they may take hours."""

        def check() -> str:
            try:
                self._sweep.keep_results(check=True)
            finally:
                self._checking.release()
            return "The best trial gives the same result, so the results are kept."

        if self._checking.acquire(blocking=False):
            # A moment later, so that an error does not come before the words below.
            timer = threading.Timer(0.1, self._tell, [check])
            timer.daemon = True
            timer.start()
        return "The best trial is running again, with the edit."

    def _apply(self, fix: str) -> str:
        apply = next((each.apply for each in self._sweep.advice if each.fix == fix), None)
        made: list[Any] = []
        if apply is None:
            return "That advice no longer holds."
        self.add_work(lambda: made.append(apply()))
        return self._show(made[0]) if made[0] else f"Done: {fix[0].lower()}{fix[1:]}."

    def _set_limits(self) -> str:
        given = {
            name: read_number(each.text) if each.text.strip() else None for name, each in self._limits.items()
        }
        self.add_work(lambda: self._sweep.update(**given))
        with self._sweep.view.reading() as state:
            planned, size = budget.planned(state), len(state.definition.repeat_points) * len(state.groups)
            why = "PBT's population and steps make" if state.definition.pbt else "the space has"
        trials, said = given["trials"], "The limits are set."
        if planned and trials and planned > trials * size:
            said = f"The sweep has {plural(planned, 'trial')} already, so no more will start."
        elif planned and trials and planned < trials * size:
            said = f"A limit of {plural(trials, 'trial')} changes nothing more, since {why} only {planned:,}."
        if given["concurrency"]:
            said += " “At once” is an upper limit. It adds no slots or jobs."
        return said

    def _enqueue(self) -> str:
        text = self._params.text.strip()
        params = read_value(text) if text.startswith("{") else values_of(words(text), read_fixed)
        if not (params and isinstance(params, dict)):
            raise BadInput(f"write each parameter as name=value, such as {self._params.placeholder}.")
        numbers: list[int] = []
        self.add_work(lambda: numbers.append(self._sweep.enqueue(params)))
        self._params.text = ""
        return f"Trial {numbers[0]} will try those."

    def _set_space(self) -> str:
        space = self._editor.space()
        if self._editor.each():
            raise BadInput("groups cannot be added here. Define the sweep again, with more values in each.")
        self.add_work(lambda: self._sweep.update(space=space))
        return "New trials draw from this space. The earlier ones are kept."
