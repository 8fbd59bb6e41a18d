"""A row of fields for each parameter of a space. A row's fields are text, and `read_param` reads them."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable
from typing import Any

from jupysweep.errors import BadInput
from jupysweep.spec import params
from jupysweep.spec.formats import text
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform
from jupysweep.spec.space import Leaves, Space
from jupysweep.spec.values import Json, is_number, plain
from jupysweep.views import markup
from jupysweep.views.panel import fields as forms
from jupysweep.views.panel.fields import Field, button, menu_of
from jupysweep.views.panel.page import Actions
from jupysweep.views.summary import number_text, scientific

_RANGES: dict[str, Callable[..., Param]] = {
    "log range": params.loguniform,
    "range": params.uniform,
    "integers": params.integer,
    "log integers": lambda low, high: params.integer(low, high, log=True),
}
_EXAMPLES = {
    "choice": "32, 64, 128",
    "each": "wine, iris",
    "fixed": "a value",
    "formula": "uniform(0, 1, step=0.1)",
}
KINDS = (*_RANGES, *_EXAMPLES, "its default")
_BLANK = {"name": "", "kind": "log range", "low": "", "high": "", "values": "", "when": ""}
ALIGNED_LETTERS = 24  # A longer name widens only its own row.
_DRAWS = (0.1, 0.38, 0.63, 0.9)


def _bound(value: float) -> str:
    short = scientific(value, 3)
    return short if 0 < abs(value) < 0.01 and float(short) == value else repr(value)


def fields_of(path: tuple[str, ...], param: Param | None) -> Json:
    fields: Json = _BLANK | {"name": ".".join(path), "path": list(path)}
    if param is None:
        return fields | {"kind": "its default"}
    conditions = param.conditions
    named = all(name.replace(".", "_").isidentifier() for name in conditions)
    pairs = ", ".join(f"{name}={text.value_text(value)}" for name, value in conditions.items())
    fields["when"] = pairs if named else repr(conditions)
    if isinstance(param, Constant):
        return fields | {"kind": "fixed", "values": text.value_text(param.value)}
    if isinstance(param, Choice) and not param.weights:
        return fields | {"kind": "choice", "values": ", ".join(map(text.value_text, param.values))}
    if isinstance(param, Uniform | Integer) and param.step == (1 if isinstance(param, Integer) else None):
        kind = "integers" if isinstance(param, Integer) else "range"
        if param.log:
            kind = f"log {kind}"
        return fields | {"kind": kind, "low": _bound(param.low), "high": _bound(param.high)}
    return fields | {"kind": "formula", "values": repr(dataclasses.replace(param, conditions={}))}


def read_param(fields: Json) -> Param | None:
    kind, values = fields["kind"], fields["values"].strip()
    if kind == "its default":
        return None
    if kind in _RANGES:
        if not (fields["low"].strip() and fields["high"].strip()):
            raise BadInput("Give the lowest and the highest value.")
        param = _RANGES[kind](text.read_number(fields["low"]), text.read_number(fields["high"]))
    elif not values:
        raise BadInput(f"Type {'a value' if kind == 'fixed' else 'something like ' + _EXAMPLES[kind]}.")
    elif kind in ("choice", "each"):
        param = text.read_choice(values)
    elif kind == "fixed":
        param = Constant(plain(text.read_fixed(values), "it"))
    else:
        param = text.parameter(values)
    return param.when(text.read_conditions(fields["when"])) if fields["when"].strip() else param


def _preview(param: Param | None) -> str:
    if param is None:
        return "left to the function"
    if param.size == 1:
        return "the same in every trial"
    few = param.size is not None and param.size <= len(_DRAWS)
    draws = map(param.nth, range(param.size or 0)) if few else map(param.at, _DRAWS)
    shown = " · ".join(
        number_text(float(f"{v:.2g}") if isinstance(v, float) and not few else v) for v in draws
    )
    return shown if few else f"e.g. {shown}"


def _is_number(typed: str) -> bool:
    try:
        return is_number(text.read_number(typed))
    except BadInput:
        return False


def _width(letters: int) -> float:
    return max(140, 7.5 * letters + 24)


class _Row:
    def __init__(self, fields: Json, changed: Callable[[], object], on_enter: str) -> None:
        self._path = fields.get("path", [])
        owner = fields["name"] or "New parameter"
        self.inputs = {
            "name": Field("name", f"{owner}: name", fields["name"], "name", 140),
            "kind": Field("kind", f"{owner}: kind", fields["kind"], width=112, options=menu_of(KINDS)),
            "low": Field("low", f"{owner}: lowest", fields["low"], "lowest", 96),
            "high": Field("high", f"{owner}: highest", fields["high"], "highest", 96),
            "values": Field("values", f"{owner}: values", fields["values"], width=200),
            "when": Field("when", f"{owner}: condition", fields["when"], "a condition", 200),
        }
        for each in self.inputs.values():
            each.changed, each.on_enter = changed, on_enter
        self.id, self.is_conditional = self.inputs["name"].id, bool(fields["when"])
        self._note = ""
        self._marked: Collection[str] = ()  # The fields that are wrong.

    def fields(self) -> Json:
        fields = {name: each.text for name, each in self.inputs.items()}
        name = fields["name"].strip()
        path = self._path if ".".join(self._path) == name else [name]
        if not self.is_conditional:
            fields["when"] = ""
        return fields | {"path": path}

    @property
    def name(self) -> str:
        return self.inputs["name"].text.strip()

    def html(self, letters: int) -> str:
        inputs, kind = self.inputs, self.inputs["kind"].text
        inputs["name"].width, inputs["when"].width = (
            _width(max(letters, len(self.name))),
            _width(len(inputs["when"].text)),
        )
        inputs["values"].placeholder = _EXAMPLES.get(kind, "")
        hidden = {"values"} if kind in _RANGES else {"low", "high"}
        if not self.is_conditional:
            hidden.add("when")
        *before, when = (
            f'<span data-key="{key}" style="display:{"none" if key in hidden else "contents"}">'
            f"{each.html(False, key in self._marked, key == 'values' and kind == 'its default')}</span>"
            for key, each in inputs.items()
        )
        pressed, why = str(self.is_conditional).lower(), "Only when another parameter has some value"
        return (
            f'<div class="js-row js-param{" js-invalid" if self._marked else ""}" data-key="{self.id}">'
            f"{''.join(before)}{button('condition', 'if', self.id, 'toggle', aria_pressed=pressed, title=why)}{when}"
            f'<div class="js-grow js-preview">{self._note}</div>'
            f"{button('remove_row', '✕', self.id, 'quiet', title='Remove')}</div>"
        )

    def read(
        self, taken: set[str], check_values: Callable[[str, list[Any], str], None]
    ) -> tuple[tuple[str, ...], Param | None]:
        """The row's path and parameter. Shows a preview, or the error that it raises."""
        fields, name = self.fields(), self.name
        suspects: Collection[str] = ["name"]
        try:
            if not name:
                raise BadInput("Give it a name.")
            if name in taken:
                raise BadInput("Another row has this name.")
            taken.add(name)
            ends = [end for end in ("low", "high") if not _is_number(fields[end])]
            suspects = (ends or ["low", "high"]) if fields["kind"] in _RANGES else ["values"]
            if isinstance(listed := read_param(fields | {"when": ""}), Choice | Constant):
                check_values(name, [listed.nth(n) for n in range(listed.size)], fields["values"])
            suspects = ["when"]
            if self.is_conditional and not fields["when"].strip():
                raise BadInput('Type a condition, such as optimizer=sgd; or click "if" again.')
            param = read_param(fields)
        except BadInput as error:
            self.blame(error, suspects)
            raise BadInput(f"{name or 'a row'}: {error}") from None
        self.say("a search of its own for each value" if fields["kind"] == "each" else _preview(param))
        return tuple(fields["path"]), param

    def say(self, words: str) -> None:
        self._note, self._marked = markup.faint(words), ()

    def blame(self, error: BadInput, marked: Collection[str]) -> None:
        self._note, self._marked = forms.error(error), marked


class SpaceEditor:
    """The rows of a space.

    Attributes:
        fixed: The parameters of a sweep's `each`, which conditions may name.
        check_values: Given a row's name, values and text, it raises if the objective cannot take those.
    """

    def __init__(self, changed: Callable[[], object], on_enter: str = "") -> None:
        self._changed, self._on_enter = changed, on_enter
        self.check_values: Callable[[str, list[Any], str], None] = lambda *_: None
        self.fixed: Leaves = {}
        self._rows: list[_Row] = []

    def actions(self) -> Actions:
        return {
            "add_row": lambda _: self._set([*self._rows, _Row(_BLANK, self._check, self._on_enter)]),
            "remove_row": lambda gone: self._set([row for row in self._rows if row.id != gone]),
            "condition": self._toggle_condition,
        }

    def fields(self) -> Iterable[Field]:
        return [each for row in self._rows for each in row.inputs.values()]

    def html(self, *buttons: str) -> str:
        """The rows, and under them the button that adds one, with these others."""
        rows = self._rows
        letters = max((len(row.name) for row in rows if len(row.name) <= ALIGNED_LETTERS), default=0)
        foot = forms.row("editing", button("add_row", "+ Add parameter"), *buttons)
        return forms.block("params", *(row.html(letters) for row in rows), foot, kind="stack")

    def load(self, rows: list[Json]) -> None:
        self._set([_Row(fields, self._check, self._on_enter) for fields in rows])

    def rows(self) -> list[Json]:
        return [row.fields() for row in self._rows]

    def space(self, repeated: Collection[str] = ()) -> Space:
        """The space that the rows describe. Raises the first row's error, once every row shows its own.

        Args:
            repeated: The names among the repeats, which take the place of a fixed value.
        """
        leaves = dict(self.fixed)
        errors = []
        taken: set[str] = set()
        for row in self._rows:
            try:
                path, param = row.read(taken, self.check_values)
            except BadInput as error:
                errors.append(error)
                continue
            if row.name in repeated and (param is None or param.size == 1):
                row.say("set by Repeats")
            elif param is not None:
                leaves[path] = param
        if errors:
            raise errors[0]
        try:
            return Space(leaves)
        except BadInput as error:
            self.blame(error, "when")
            raise

    def each(self) -> Json:
        """The values of the rows that are marked as "each", by name. Call `space` first."""
        marked = {
            row.name: read_param(row.fields()) for row in self._rows if row.inputs["kind"].text == "each"
        }
        return {
            name: param if param.conditions else list(param.values)
            for name, param in marked.items()
            if isinstance(param, Choice)
        }

    def blame(self, error: BadInput, field: str = "name") -> bool:
        """Show an error of the whole space beside the row that it names first. Returns whether it names one."""
        named = {str(error).find(repr(row.name)): row for row in self._rows}
        named.pop(-1, None)
        if named:
            named[min(named)].blame(error, [field])
        return bool(named)

    def _toggle_condition(self, row_id: str) -> None:
        for row in self._rows:
            row.is_conditional ^= row.id == row_id
        self._check()

    def _set(self, rows: list[_Row]) -> None:
        self._rows = rows
        self._check()

    def _check(self) -> None:
        with contextlib.suppress(BadInput):
            self.space()
        self._changed()
