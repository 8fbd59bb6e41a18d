"""The builder: a form that makes a sweep of a function, and starts it."""

import contextlib
import functools
import inspect
import json
import keyword
import re
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import HTML, display

from jupysweep.errors import BadInput, OpenQuestion, brief, explain
from jupysweep.notebook import code, guessing, widgets
from jupysweep.notebook.panel import Panel, panel_of
from jupysweep.notebook.plan import Plan, plan
from jupysweep.notebook.settings_form import SettingsForm
from jupysweep.notebook.space_editor import SpaceEditor, fields_of
from jupysweep.operations.create import SameSearch
from jupysweep.places.registry import check_place
from jupysweep.project.arguments import read_definition
from jupysweep.project.inspection import as_it_is_now
from jupysweep.project.objective import outline, read_objective
from jupysweep.record.folder import check_name, default_root, hide_from_git
from jupysweep.spec.objective import Objective
from jupysweep.spec.places import read_place
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, plural
from jupysweep.sweep import Sweep, in_notebook, read_warm
from jupysweep.views import markup


class Builder:
    """A form for a sweep of `objective`, with a row for each of its arguments. Display it in a notebook.

    Args:
        variable: The notebook's variable that Start binds the sweep to.

    Attributes:
        code: The Python that makes and starts the same sweep; empty while a field is wrong.
        sweep: The sweep that it last started.
    """

    def __init__(self, objective: Callable[..., Any], *, variable: str = "sweep") -> None:
        if not callable(objective):
            raise BadInput(
                f"the builder takes a function, not {brief(objective)}. Pass it without calling it."
            )
        if not isinstance(variable, str) or not variable.isidentifier() or keyword.iskeyword(variable):
            raise BadInput(f"variable must be a variable's name, not {brief(variable)}.")
        self._objective, self._variable = objective, variable
        self._name, self._is_named = _name_of(objective)
        self._outline = outline(objective)
        self._arguments = guessing.arguments(objective)
        self._more: Json = {}  # The magic's options that have no field.
        self._detach = False
        self._loaded = self._is_folded = False
        self._snapshot: Any = None
        self._panels: list[Panel] = []
        self._described: Objective | None = None  # The function as the last cell has left it.
        # What the plan was made from.
        self._asked: tuple[Json, Callable[[], Objective], str | None] | None = None
        self._plan, self._about_space = Plan(""), ""
        self.code = ""
        self.sweep: Sweep | None = None
        self._editor = SpaceEditor(self._changed)
        self._metrics, reports = guessing.metrics(objective)
        self._form = SettingsForm(self._metrics, reports, self._changed)
        self._code, self._notice, self._size = widgets.html(), widgets.html(), widgets.html("grow")
        self._start = widgets.button("Start sweep", self._on_start, "primary")
        self._reopen = widgets.button("Edit settings", self._edit)
        self._reset = widgets.button("Guess again", self._guess, "quiet", "Forget the edits to these rows")
        self._fields = widgets.stack(
            self._editor.widget,
            widgets.row(self._editor.add_button, self._reset),
            widgets.html("heading", "Search"),
            self._form.widget,
            widgets.html("heading", "The same in Python"),
        )
        self._actions = widgets.row(self._start, self._size)
        title = widgets.html("grow", f'<span class="js-name">Sweep {markup.text(self._name)}</span>')
        parts = (widgets.row(title, self._reopen), self._fields, self._code, self._notice, self._actions)
        self._card = widgets.stack(widgets.style(), *parts, classes="card live builder")
        self.widget = ipywidgets.VBox([self._card])
        self._recall()
        self._fold(False)
        widgets.say(self._notice, "")
        self._loaded = True
        self._read()

    def _ipython_display_(self) -> None:
        if not in_notebook():
            print(f"# The builder's form needs Jupyter. This is what it guesses.\n{self.code}")
            return
        display(self.widget)
        get_ipython().events.register("post_run_cell", self._after_cell)  # type: ignore[union-attr]
        self._snapshot = display(HTML("<span></span>"), display_id=True)
        threading.Thread(target=self._follow_files, name="jupysweep-builder", daemon=True).start()

    def take(self, values: Json) -> None:
        """Start from the magic's options."""
        self._more, self._detach = self._form.take(values), bool(values.get("detach"))
        self._read()

    # Memory

    @property
    def _file(self) -> Any:
        return default_root() / ".builder" / f"{re.sub(r'[^A-Za-z0-9_]', '_', self._name)[:100]}.json"

    def _guesses(self) -> dict[str, Json]:
        rows = {}
        for name, (default, guess) in self._arguments.items():
            rows[name] = fields_of((name,), guess)
            if guess is None and default is inspect.Parameter.empty:
                rows[name]["kind"] = "choice"
        return rows

    def _guess(self) -> None:
        self._editor.load(list(self._guesses().values()))

    def _recall(self) -> None:
        """Take up the last settings, less the name. What was typed stays, and what was only guessed is guessed anew."""
        guesses = self._guesses()
        try:
            last = json.loads(self._file.read_bytes())
            rows = [
                guesses.get(row["name"]) if row == last["guesses"].get(row["name"]) else row
                for row in last["rows"]
            ]
            known = {*last["guesses"], *(row["name"] for row in last["rows"])}
            self._editor.load(
                [*filter(None, rows), *(row for name, row in guesses.items() if name not in known)]
            )
            form = {name: value for name, value in last["form"].items() if name != "name"}
            if (
                form["metric"] in [*last["metrics"], ""]
                and form["metric"] not in self._metrics
                and last["metrics"] != self._metrics
            ):
                first = self._metrics[0] if self._metrics else ""
                form |= {"metric": first, "direction": guessing.direction(first)}
            self._form.load(form)
        except (OSError, ValueError, KeyError, TypeError):
            self._guess()

    def _after_cell(self, *_: object) -> None:
        """Follow the function, which the last cell may have defined again."""
        self._described, shell = None, get_ipython()
        now = shell.user_ns.get(self._name) if shell and self._is_named else as_it_is_now(self._objective)
        if now is not self._objective and callable(now) and (self._is_named or inspect.isfunction(now)):
            with contextlib.suppress(BadInput):
                self._remember()
                self._outline, self._objective, self._loaded = outline(now), now, False
                self._arguments, self._metrics = guessing.arguments(now), guessing.metrics(now)[0]
                self._form.offer(self._metrics)
                self._recall()
                self._loaded = True
                self._changed()
        elif not self._is_folded:
            self._read()

    def _remember(self) -> None:
        settings = {"guesses": self._guesses(), "rows": self._editor.rows(), "form": self._form.texts()}
        with contextlib.suppress(OSError):  # Start says so if the root cannot be written.
            self._file.parent.mkdir(parents=True, exist_ok=True)
            hide_from_git(self._file.parent)
            self._file.write_text(json.dumps(settings | {"metrics": self._metrics}))

    # Reading the form

    def _changed(self) -> None:
        if self._loaded:
            self._remember()
            widgets.say(self._notice, "")
            self._read()

    def _read(self) -> tuple[Space, Json, Any] | None:
        """Check every field, and show the errors or the code."""
        space = found = asked = None
        with contextlib.suppress(BadInput):
            space = self._editor.space()
        with contextlib.suppress(BadInput):
            arguments, place = self._form.read(self._more)
            # Only for an Optuna objective is that not the default.
            if arguments.get("pruner") == "none" and not self._outline.trial:
                del arguments["pruner"]
            if space is not None:
                given = self._check(space, arguments)
                found = space, arguments, place
                describe = functools.cache(functools.partial(self._describe, space))
                asked = given, describe, arguments.get("name")
        size = found[0].size if found and found[0].params else None
        self._asked = asked
        self._about_space = f" The space has {plural(size, 'point')}." if size else ""
        self._show_plan(plan(*asked) if asked else Plan(""))
        self.code = ""
        if found:
            named = {"name": self._plan.sweep} | found[1] if self._plan.sweep else found[1]
            self.code = code.program(self._variable, self._name, found[0], named, found[2], self._detach)
        shown = f'<pre class="js-code" title="Click to select it all">{markup.text(self.code)}</pre>'
        self._code.value = shown if found else markup.faint("Mend what is marked in red to see the code.")
        self._start.disabled = found is None
        return found

    def _describe(self, space: Space) -> Objective:
        with warnings.catch_warnings(action="ignore"):
            self._described = self._described or read_objective(self._objective, space)[0]
        return self._described

    def _show_plan(self, found: Plan) -> None:
        self._plan, self._size.value = found, markup.faint(found.words + self._about_space)

    def _follow_files(self) -> None:
        """Update the plan when files are edited outside the notebook, in at most a fiftieth of the time."""
        while self.widget.comm is not None:
            began, asked = time.monotonic(), self._asked
            if asked and self._plan.sweep and not self._is_folded:
                with contextlib.suppress(OSError):
                    found = plan(*asked)
                    if asked is self._asked:
                        self._show_plan(found)
            time.sleep(max(2, 50 * (time.monotonic() - began)))

    def _check(self, space: Space, arguments: Json) -> Json:
        try:
            given, _ = read_definition(
                self._outline, space=space, warm=read_warm(arguments.get("warm_start"), None), **arguments
            )
            if "name" in arguments:
                check_name(arguments["name"])
        except BadInput as error:
            if not self._editor.blame(error):
                self._form.blame(error)
            raise
        return given

    # Starting

    def _on_start(self) -> None:
        was_shown = self._plan.pays_again
        self._after_cell()
        found = self._read()
        if found is None:
            return
        if self._plan.pays_again and not was_shown:
            widgets.say(self._notice, markup.problem(f"{self._plan.words} Press Start again to go ahead."))
            return
        space, arguments, place = found
        shell: Any = get_ipython()
        try:
            check_place(read_place(place), arguments.get("resources"), self._detach)
            with warnings.catch_warnings(record=True, action="always") as caught:
                sweep = Sweep(self._objective, space, **Json(name=SameSearch()) | arguments)
                with contextlib.suppress(OpenQuestion):  # The panel asks.
                    sweep.launch_or_vanish(read_place(place), self._detach)
        except Exception as error:
            widgets.say(self._notice, markup.problem(widgets.in_the_forms_words(explain(error))))
            return
        self._remember()
        self._read()  # The code now names the sweep.
        self.sweep, panel = sweep, panel_of(sweep)
        if shell:
            shell.user_ns[self._variable] = sweep
        if self._snapshot:
            panel.snapshots.append(self._snapshot)
        widgets.say(self._notice, widgets.warned(caught))
        still_going = (
            each for each in self._panels if each is not panel and each.sweep.status in ("running", "paused")
        )
        self._panels = [panel, *still_going]
        self.widget.children = [self._card, *(each.widget for each in self._panels)]
        self._fold(True)
        panel.poke()

    def _edit(self) -> None:
        self._read()
        self._fold(False)

    def _fold(self, folded: bool) -> None:
        self._is_folded = folded
        for part in (self._fields, self._code, self._actions):
            widgets.reveal(part, not folded)
        widgets.reveal(self._reopen, folded)


def _name_of(objective: Any) -> tuple[str, bool]:
    """The objective's name in code, and whether that is a variable of the notebook."""
    variables = getattr(get_ipython(), "user_ns", {})
    own = getattr(objective, "__name__", "")
    names = [name for name, value in variables.items() if value is objective and not name.startswith("_")]
    if names:
        return own if own in names else names[0], True
    modules = {name: value for name, value in variables.items() if inspect.ismodule(value)}
    homes = [name for name, module in modules.items() if vars(module).get(own) is objective]
    if homes:
        return f"{homes[0]}.{own}", False
    return own if own.isidentifier() and own not in variables else "YOUR_OBJECTIVE", False
