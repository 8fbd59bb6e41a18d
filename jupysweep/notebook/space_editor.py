"""A row of widgets for each parameter of a space. A row's fields are text, and `read_param` reads them."""

import contextlib
import dataclasses
from collections.abc import Callable

import ipywidgets

from jupysweep.errors import BadInput
from jupysweep.notebook import widgets
from jupysweep.spec import params
from jupysweep.spec.formats import text
from jupysweep.spec.params import Choice, Constant, Integer, Param, Uniform
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, plain
from jupysweep.views import markup
from jupysweep.views.summary import number_text, scientific

_RANGES: dict[str, Callable[..., Param]] = {
    "log range": params.loguniform,
    "range": params.uniform,
    "integers": params.integer,
    "log integers": lambda low, high: params.integer(low, high, log=True),
}
_EXAMPLES = {"choice": "32, 64, 128", "fixed": "a value", "formula": "uniform(0, 1, step=0.1)"}
KINDS = (*_RANGES, *_EXAMPLES, "its default")
_BLANK = {"name": "", "kind": "log range", "low": "", "high": "", "values": "", "when": ""}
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
        param = _RANGES[kind](text.read_value(fields["low"]), text.read_value(fields["high"]))
    elif not values:
        raise BadInput(f"Type {'a value' if kind == 'fixed' else 'something like ' + _EXAMPLES[kind]}.")
    elif kind == "choice":
        param = text.read_choice(values)
    elif kind == "fixed":
        param = Constant(plain(text.read_one(values), "it"))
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


class _Row:
    def __init__(
        self, fields: Json, changed: Callable[[], object], remove: Callable[["_Row"], object]
    ) -> None:
        self._path = fields.get("path", [])
        self._inputs = {
            "name": widgets.entry("name", fields["name"], "name", 140),
            "kind": widgets.menu("kind", KINDS, fields["kind"], 112),
            "low": widgets.entry("low", fields["low"], "lowest", 96),
            "high": widgets.entry("high", fields["high"], "highest", 96),
            "values": widgets.entry("values", fields["values"], width=200),
            "when": widgets.entry("when", fields["when"], "a condition", 200),
        }
        labels = {"low": "lowest", "high": "highest", "when": "condition"}
        for key, widget in self._inputs.items():
            widget.description = f"{fields['name'] or 'New parameter'}: {labels.get(key, key)}"
        self._conditional = ipywidgets.ToggleButton(
            bool(fields["when"]), description="if", tooltip="Only when another parameter has some value"
        )
        self._note = widgets.html("grow preview")
        widgets.on_change(changed, self._conditional, *self._inputs.values())
        *before, when = self._inputs.values()
        cross = widgets.button("✕", lambda: remove(self), "quiet", "Remove")
        self.widget = widgets.row(
            *before, widgets.classed(self._conditional, "quiet"), when, self._note, cross, classes="param"
        )

    def fields(self) -> Json:
        fields = {name: widget.value for name, widget in self._inputs.items()}
        name = fields["name"].strip()
        path = self._path if ".".join(self._path) == name else [name]
        if not self._conditional.value:
            fields["when"] = ""
        return fields | {"path": path}

    def read(self, taken: set[str]) -> tuple[tuple[str, ...], Param | None]:
        """The row's path and parameter. Shows a preview, or the error that it raises."""
        fields = self.fields()
        kind, name = fields["kind"], fields["name"].strip()
        for key in ("low", "high", "values"):
            widgets.reveal(self._inputs[key], (kind in _RANGES) == (key != "values"))
        widgets.reveal(self._inputs["when"], self._conditional.value)
        self._inputs["when"].layout.width = f"{min(max(140, 7.5 * len(fields['when']) + 24), 560)}px"
        self._inputs["values"].disabled = kind == "its default"
        self._inputs["values"].placeholder = _EXAMPLES.get(kind, "\u200b")
        try:
            if not name:
                raise BadInput("Give it a name.")
            if name in taken:
                raise BadInput("Another row has this name.")
            taken.add(name)
            if self._conditional.value and not fields["when"].strip():
                raise BadInput('Type a condition, such as optimizer=sgd; or click "if" again.')
            param = read_param(fields)
        except BadInput as error:
            self.blame(error)
            raise BadInput(f"{name or 'a row'}: {error}") from None
        widgets.flag(self.widget, False)
        self._note.value = markup.faint(_preview(param))
        return tuple(fields["path"]), param

    def make_room(self, letters: int) -> None:
        self._inputs["name"].layout.width = f"{min(max(140, 7.5 * letters + 24), 340)}px"

    def blame(self, error: BadInput) -> None:
        widgets.flag(self.widget, True)
        self._note.value = widgets.error(error)


class SpaceEditor:
    def __init__(self, changed: Callable[[], object]) -> None:
        self._changed = changed
        self._rows: list[_Row] = []
        self.widget = widgets.stack()
        self.add_button = widgets.button(
            "+ Add parameter", lambda: self._set([*self._rows, self._row(_BLANK)])
        )

    def load(self, rows: list[Json]) -> None:
        self._set([self._row(fields) for fields in rows])

    def rows(self) -> list[Json]:
        return [row.fields() for row in self._rows]

    def space(self) -> Space:
        """The space that the rows describe. Raises the first row's error, once every row shows its own."""
        leaves: dict[tuple[str, ...], Param] = {}
        errors = []
        taken: set[str] = set()
        for row in self._rows:
            try:
                path, param = row.read(taken)
                if param is not None:
                    leaves[path] = param
            except BadInput as error:
                errors.append(error)
        if errors:
            raise errors[0]
        try:
            return Space(leaves)
        except BadInput as error:
            self.blame(error)
            raise

    def blame(self, error: BadInput) -> bool:
        """Show an error of the whole space beside the row that it names first. Returns whether it names one."""
        named = {str(error).find(repr(row.fields()["name"].strip())): row for row in self._rows}
        named.pop(-1, None)
        if named:
            named[min(named)].blame(error)
        return bool(named)

    def _row(self, fields: Json) -> _Row:
        return _Row(
            fields, self._check, lambda gone: self._set([row for row in self._rows if row is not gone])
        )

    def _set(self, rows: list[_Row]) -> None:
        self._rows = rows
        self._check()
        self.widget.children = [row.widget for row in rows]

    def _check(self) -> None:
        longest = max((len(row.fields()["name"]) for row in self._rows), default=0)
        for row in self._rows:
            row.make_room(longest)
        with contextlib.suppress(BadInput):
            self.space()
        self._changed()
