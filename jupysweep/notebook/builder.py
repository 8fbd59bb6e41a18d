"""The builder: a form that makes a sweep of a function, and starts it."""

import contextlib
import inspect
import json
import keyword
import re
import warnings
from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython
from IPython.display import HTML, display

from jupysweep.clusters.registry import check_place
from jupysweep.errors import BadInput, brief, explain
from jupysweep.notebook import code, guessing, widgets
from jupysweep.notebook.settings_form import SettingsForm
from jupysweep.notebook.showing import panel_of
from jupysweep.notebook.space_editor import SpaceEditor, fields_of
from jupysweep.record.folder import check_name, default_root, hide_from_git
from jupysweep.spec.definition import read_definition
from jupysweep.spec.objective import outline
from jupysweep.spec.places import read_place
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, plural
from jupysweep.sweep import Sweep, in_notebook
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
        self._loaded = False
        self._snapshot: Any = None
        self.code = ""
        self.sweep: Sweep | None = None
        self._editor = SpaceEditor(self._changed)
        self._metrics, reports = guessing.metrics(objective)
        self._form = SettingsForm(self._metrics, reports, self._changed)
        self._code, self._notice, self._size = widgets.html(), widgets.html(), widgets.html("grow")
        self._start = widgets.button("Start sweep", self._on_start, "primary")
        self._reopen = widgets.button("Edit settings", lambda: self._fold(False))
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
        self._snapshot = display(HTML("<span></span>"), display_id=True)

    def take(self, values: Json) -> None:
        """Start from the magic's options."""
        self._more, self._detach = self._form.take(values), bool(values.get("detach"))
        self._read()

    # Memory

    @property
    def _file(self) -> Any:
        return default_root() / ".builder" / f"{re.sub(r'[^A-Za-z0-9_]', '_', self._name)[:100]}.json"

    def _guesses(self) -> dict[str, Json]:
        return {
            name: fields_of((name,), guess)
            | ({"kind": "choice"} if guess is None and default is inspect.Parameter.empty else {})
            for name, (default, guess) in self._arguments.items()
        }

    def _guess(self) -> None:
        self._editor.load(list(self._guesses().values()))

    def _recall(self) -> None:
        """Take up the last settings. An argument that is new since then, or has a new default, is guessed."""
        guesses = self._guesses()
        try:
            last = json.loads(self._file.read_bytes())
            stale = {
                name
                for name in {*guesses, *last["guesses"]}
                if guesses.get(name) != last["guesses"].get(name)
            }
            rows = [row for row in last["rows"] if row["name"] not in stale]
            self._editor.load(rows + [row for name, row in guesses.items() if name in stale])
            same_metrics = last["metrics"] == self._metrics
            forget = () if same_metrics else ("metric", "direction", "pruner")
            self._form.load({name: value for name, value in last["form"].items() if name not in forget})
        except (OSError, ValueError, KeyError, TypeError):
            self._guess()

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
        space = found = None
        with contextlib.suppress(BadInput):
            space = self._editor.space()
        with contextlib.suppress(BadInput):
            arguments, place = self._form.read(self._more)
            if (
                arguments.get("pruner") == "none" and not self._outline.trial
            ):  # Only there is it not the default.
                del arguments["pruner"]
            if space is not None:
                self._check(space, arguments)
                found = space, arguments, place
        self.code = code.program(self._variable, self._name, *found, self._detach) if found else ""
        shown = f'<pre class="js-code" title="Click to select it all">{markup.text(self.code)}</pre>'
        self._code.value = shown if found else markup.faint("Mend what is marked in red to see the code.")
        self._start.disabled = found is None
        size = found[0].size if found and found[0].params else None
        self._size.value = markup.faint(f"The space has {plural(size, 'point')}." if size else "")
        return found

    def _check(self, space: Space, arguments: Json) -> None:
        try:
            read_definition(self._outline, space=space, **arguments)
            if "name" in arguments:
                check_name(arguments["name"])
        except BadInput as error:
            if not self._editor.blame(error):
                self._form.blame(error)
            raise

    # Starting

    def _on_start(self) -> None:
        found = self._read()
        if found is None:
            return
        space, arguments, place = found
        shell: Any = get_ipython()
        # The function may have been mended in its own cell since the builder was shown.
        objective = shell.user_ns.get(self._name, self._objective) if self._is_named else self._objective
        try:
            check_place(read_place(place), arguments.get("resources"), self._detach)
            with warnings.catch_warnings(record=True, action="always") as caught:
                sweep = Sweep(objective, space, **arguments)
            sweep.launch(read_place(place), detach=self._detach)
        except Exception as error:
            widgets.say(self._notice, markup.problem(explain(error)))
            return
        self._remember()
        self.sweep, panel = sweep, panel_of(sweep)
        if shell:
            shell.user_ns[self._variable] = sweep
        if self._snapshot:
            panel.snapshots.append(self._snapshot)
        widgets.say(self._notice, "<br>".join(markup.faint(str(each.message)) for each in caught or ()))
        self.widget.children = [self._card, panel.widget]
        self._fold(True)
        panel.poke()

    def _fold(self, folded: bool) -> None:
        for part in (self._fields, self._code, self._actions):
            widgets.reveal(part, not folded)
        widgets.reveal(self._reopen, folded)


def _name_of(objective: Any) -> tuple[str, bool]:
    """What to call it in code, and whether that is a variable of the notebook's that holds it."""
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
