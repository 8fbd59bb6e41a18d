"""The builder: a form that makes a sweep of a function, and starts it."""

import contextlib
import functools
import inspect
import json
import keyword
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from IPython.core.getipython import get_ipython

from jupysweep.cli import options
from jupysweep.errors import BadInput, OpenQuestion, brief
from jupysweep.notebook import code, guessing, showing
from jupysweep.notebook.plan import Plan, plan
from jupysweep.notebook.settings_form import SettingsForm, Texts
from jupysweep.operations.create import SameSearch
from jupysweep.operations.wait import in_notebook
from jupysweep.places.registry import check_place
from jupysweep.project.arguments import read_definition
from jupysweep.project.inspection import as_it_is_now
from jupysweep.project.objective import outline, read_objective
from jupysweep.record.folder import check_name, default_root, hide_from_git
from jupysweep.spec.objective import Objective
from jupysweep.spec.params import Choice
from jupysweep.spec.places import read_place
from jupysweep.spec.repeats import read_repeats
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, plural
from jupysweep.sweep import Sweep, read_warm
from jupysweep.views import markup
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field, button
from jupysweep.views.panel.page import Actions, Page
from jupysweep.views.panel.space_editor import SpaceEditor, fields_of
from jupysweep.views.panel.sweep_panel import Panel, panel_of

_IN_MARIMO = "In marimo, Start binds no variable. Use this builder's .sweep, or paste the code into a cell."


class Builder(Page):
    """A form for a sweep of `objective`, with a row for each of its arguments. Display it in a notebook.

    Args:
        objective: The function to tune. The form guesses a range for each argument from its default.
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
        super().__init__()
        self._objective, self._variable = objective, variable
        self._name, self._is_named = _name_of(objective)
        self._outline = outline(objective)
        self._arguments = guessing.arguments(objective)
        self._more: Json = {}  # The magic's options that have no field.
        self._detach = False
        self._loaded = self._is_folded = False
        self._planned_until, self._about_host = 0.0, ""
        self._error = ""  # One that belongs to no field.
        self._described: Objective | None = None  # The function as the last cell has left it.
        # What the plan was made from.
        self._asked: tuple[Json, Callable[[], Objective], str | None] | None = None
        self._plan, self._about_space = Plan(""), ""
        self.code = ""
        self.sweep: Sweep | None = None
        self._editor = SpaceEditor(self._changed)
        self._editor.check_values = lambda *row: guessing.check_values(self._objective, *row)
        self._metrics, reports = guessing.metrics(objective)
        self._form = SettingsForm(self._metrics, reports, self._changed)
        self._recall()
        self._loaded = True
        self._read()

    def _ipython_display_(self) -> None:
        if not in_notebook():
            print(f"# The builder's form needs Jupyter. This is what it guesses.\n{self.code}")
            return
        showing.show(self)
        get_ipython().events.register("post_run_cell", self._after_cell)  # type: ignore[union-attr]

    def _display_(self) -> object:
        """What marimo shows."""
        self._about_host = markup.faint(_IN_MARIMO)
        return showing.new_widget(self)

    def html(self) -> str:
        title = f'<div class="js-grow"><span class="js-name">Sweep {markup.text(self._name)}</span></div>'
        if self._is_folded:
            parts = [fields.row("top", title, button("edit", "Edit settings")), self.notice_html()]
        else:
            shown = f'<pre class="js-code" title="Click to select it all">{markup.text(self.code)}</pre>'
            mistake = self._error or markup.faint("Fix the fields that are marked in red to see the code.")
            start = button("start", "Start sweep", kind="primary", disabled=not self.code and "disabled")
            said = markup.faint(self._plan.words + self._about_space)
            parts = [
                fields.row("top", title),
                self._editor.html(
                    button("guess", "Guess again", kind="quiet", title="Forget the edits to these rows")
                ),
                fields.heading("Search"),
                self._form.html(),
                fields.heading("The same in Python"),
                fields.block("python", shown if self.code else mistake),
                self.notice_html(),
                fields.row("go", start, f'<div class="js-grow">{said}</div>'),
            ]
        parts.append(fields.block("host", self._about_host))
        return self.card("builder", *parts) + "".join(page.html() for page in self.below)

    def fields(self) -> Iterable[Field]:
        return *self._editor.fields(), *self._form.fields()

    def actions(self) -> Actions:
        return self._editor.actions() | {
            "start": lambda _: self._start(),
            "edit": lambda _: self._edit(),
            "guess": lambda _: self._guess(),
            "direction": self._form.set_direction,
        }

    def worded(self, message: str) -> str:
        return self._form.worded(message)

    def update(self, paced: bool) -> Iterator[None]:
        """Follow the files that are edited outside the notebook, in at most a fiftieth of the time."""
        began, asked = time.monotonic(), self._asked
        if asked and self._plan.sweep and not self._is_folded and began > self._planned_until:
            with contextlib.suppress(OSError):
                found = plan(*asked)
                if asked is self._asked:
                    self._plan = found
            self._planned_until = began + max(2, 50 * (time.monotonic() - began))
        yield

    def saved(self) -> str:
        return self.below[0].saved() if self.below else ""

    def take(self, values: Json) -> None:
        """Start from the magic's options."""
        self._more, self._detach = self._form.take(values), bool(values.get("detach"))
        if groups := options.each(self._more.pop("each", [])):
            marked = {
                name: fields_of((name,), Choice(own)) | {"kind": "each"} for name, own in groups.items()
            }
            self._editor.load(
                [*marked.values(), *(row for row in self._editor.rows() if row["name"] not in marked)]
            )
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
        """Take up the last settings. What was typed stays, and what was only guessed is guessed anew."""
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
            form = last["form"]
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
            self.notice = ""
            self._read()

    def _read(self) -> tuple[Space, Json, Any] | None:
        """Check every field, and show the errors or the code."""
        self._form.look_around()
        found = asked = None
        try:
            space, arguments, place, given = self._checked(self._form.texts())
        except BadInput:
            self._blame()
        else:
            self._form.errors, self._error = {}, ""
            found = space, arguments, place
            asked = given, functools.cache(functools.partial(self._describe, space)), arguments.get("name")
        size = found[0].size if found and found[0].params and "each" not in found[1] else None
        self._asked = asked
        self._about_space = f" The space has {plural(size, 'point')}." if size else ""
        if found and given["each"]:
            self._about_space = (
                f" It has {plural(len(given['each']['groups']), 'group')}, each with its own trials."
            )
        self._plan = plan(*asked) if asked else Plan("")
        if not found:
            self.code = ""
            return None
        named = {"name": self._plan.sweep} | arguments if self._plan.sweep else arguments
        self.code = code.program(self._variable, self._name, space, named, place, self._detach)
        return found

    def _checked(self, texts: Texts) -> tuple[Space, Json, Any, Json]:
        """The space, the other arguments of `Sweep`, the place and the definition that these texts give."""
        arguments, place = self._form.read(texts, self._more)
        # Only for an Optuna objective is that not the default.
        if arguments.get("pruner") == "none" and not self._outline.trial:
            del arguments["pruner"]
        space = self._editor.space(read_repeats(arguments.get("repeats")))
        if each := self._editor.each():
            arguments = {"each": each} | arguments
        given, _ = read_definition(
            self._outline, space=space, warm=read_warm(arguments.get("warm_start"), None), **arguments
        )
        if "name" in arguments:
            check_name(arguments["name"])
        return space, arguments, place, given

    def _blame(self) -> None:
        """Show each error beside the field or the row that causes it."""
        error, self._error = self._form.blame(self._checked), ""
        try:
            self._editor.space()
        except BadInput:
            return
        if error and not self._editor.blame(error):
            self._error = fields.error(self.worded(str(error)))

    def _describe(self, space: Space) -> Objective:
        with warnings.catch_warnings(action="ignore"):
            self._described = self._described or read_objective(self._objective, space)[0]
        return self._described

    # Starting

    def _start(self) -> None:
        was_shown = self._plan.pays_again
        self._after_cell()
        found = self._read()
        if found is None:
            return
        if self._plan.pays_again and not was_shown:
            raise BadInput(f"{self._plan.words} Press Start again to go ahead.")
        space, arguments, place = found
        check_place(read_place(place), arguments.get("resources"), self._detach)
        sweep = Sweep(self._objective, space, **Json(name=SameSearch()) | arguments)
        with contextlib.suppress(OpenQuestion):  # The panel asks.
            sweep.launch_or_vanish(read_place(place), self._detach)
        self._remember()
        self._read()  # The code now names the sweep.
        self.sweep, panel = sweep, panel_of(sweep)
        if shell := get_ipython():
            shell.user_ns[self._variable] = sweep
        others = (each for each in self.below if isinstance(each, Panel) and each is not panel)
        self.below = [panel, *(each for each in others if each.sweep.status in ("running", "paused"))]
        self._is_folded = True

    def _edit(self) -> None:
        self._read()
        self._is_folded = False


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
