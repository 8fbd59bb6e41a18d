"""The few kinds of widget that the builder and the panel are made of."""

import re
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any

import ipywidgets

from jupysweep.views import markup

Widget = Any

_STYLE = markup.STYLE + (resources.files(__package__) / "widgets.css").read_text(encoding="utf-8")

_FIELDS = {
    "gpus": "GPUs a trial", "cpus": "CPUs a trial", "memory": "Memory", "ranks": "Ranks a node",
    "nodes": "Nodes a trial", "walltime": "Walltime",
    "partition": "Partition", "account": "Account", "max_jobs": "Most jobs", "slots": "Slots",
    "include": "Also send",
}  # fmt: skip


def classed(widget: Widget, classes: str) -> Widget:
    for name in classes.split():
        widget.add_class(f"js-{name}")
    return widget


def style() -> Widget:
    return ipywidgets.HTML(f"<style>{_STYLE}</style>", layout={"display": "none"})


def html(classes: str = "", value: str = "") -> Widget:
    return classed(ipywidgets.HTML(value), classes)


def row(*children: Widget, classes: str = "") -> Widget:
    return classed(ipywidgets.HBox(children), f"row {classes}")


def stack(*children: Widget, classes: str = "") -> Widget:
    return classed(ipywidgets.VBox(children), f"stack {classes}")


def button(words: str, action: Callable[[], object], classes: str = "", tooltip: str | None = None) -> Widget:
    made = classed(ipywidgets.Button(description=words, tooltip=tooltip), classes)
    made.on_click(lambda _: action())
    return made


def entry(name: str, value: Any = "", placeholder: str = "", width: int | None = None) -> Widget:
    """A line of text. Numbers are typed as text too, since FloatText shows 1e-5 as 0.00001."""
    layout = {"width": f"{width}px"} if width else {}
    return classed(
        ipywidgets.Text(str(value), placeholder=placeholder or "\u200b", layout=layout), f"in-{name}"
    )


def menu(name: str, options: Any, value: Any = None, width: int | None = None) -> Widget:
    made = classed(
        ipywidgets.Dropdown(options=options, layout={"width": f"{width}px"} if width else {}), f"in-{name}"
    )
    if value is not None:
        made.value = value
    return made


def field(words: str, control: Widget, width: int = 110) -> Widget:
    """A control under its caption."""
    control.description, control.layout.width = words, f"{width}px"
    return classed(control, "field")


def on_change(action: Callable[[], object], *widgets: Widget) -> None:
    for widget in widgets:
        widget.observe(lambda _: action(), "value")


def reveal(widget: Widget, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def say(widget: Widget, value: str) -> None:
    """Fill an HTML widget, which takes no room while it is empty."""
    widget.value = value
    reveal(widget, value)


def flag(widget: Widget, invalid: object) -> None:
    if invalid:
        widget.add_class("js-invalid")
    else:
        widget.remove_class("js-invalid")


def in_the_forms_words(words: object) -> str:
    """A message, with the names of the form's fields in place of Python's arguments."""
    pattern = rf"(?:Resources\(|Slurm\()?\b({'|'.join(_FIELDS)})=(?:\)|(?=[ ,.;]|$))"
    return re.sub(pattern, lambda match: f"“{_FIELDS[match[1]]}”", str(words)).replace(
        "Resources()", "a trial's size"
    )


def warned(caught: Iterable[Any] | None) -> str:
    """The warnings that a click caused, as HTML. They would otherwise go to the log console, which is closed."""
    said = dict.fromkeys(str(each.message) for each in caught or () if each.category is UserWarning)
    return "".join(markup.problem(in_the_forms_words(each)) for each in said)


def error(words: object) -> str:
    return f'<span class="js-error" role="alert">{markup.text(in_the_forms_words(words))}</span>'
