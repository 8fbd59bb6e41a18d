"""The controls of a form, as HTML. A field holds what the user has typed or chosen."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from jupysweep.views import markup

_IDS = itertools.count()


@dataclass(eq=False)
class Field:
    """A line of text; or a menu, if it has `options`. Numbers are typed as text too.

    Attributes:
        name: Its class in the page is `js-in-NAME`.
        label: Its caption, or its name for a screen reader.
        positions: If not 0, it is a slider, whose text is a number below this.
        width: In pixels. With none, it takes the room that is left.
        options: The words for each value of a menu.
        suggestions: What a line of text offers.
        is_lazy: Whether its text counts only on Enter, or when the user leaves it.
        on_enter: The action that Enter takes.
    """

    name: str
    label: str
    text: str = ""
    placeholder: str = ""
    width: float | None = None
    options: Mapping[str, str] | None = None
    suggestions: Sequence[str] = ()
    positions: int = 0
    is_lazy: bool = False
    on_enter: str = ""
    changed: Callable[[], object] = lambda: None
    id: str = field(default_factory=lambda: f"js-field-{next(_IDS)}")

    def type(self, text: str) -> None:
        if self.options is None or text in self.options:
            self.text = text
            self.changed()

    def html(self, caption: bool = False, is_invalid: bool = False, is_disabled: bool = False) -> str:
        common = markup.attributes(
            data_field=self.id,
            data_text=self.text,
            aria_label=self.label,
            aria_invalid=is_invalid and "true",
            disabled=is_disabled and "disabled",
        )
        if self.positions:
            control = f'<input type="range" min="0" max="{self.positions - 1}"{common}>'
        elif self.options is None:
            control = self._line(common)
        else:
            options = "".join(
                f'<option value="{markup.text(value)}">{markup.text(words)}</option>'
                for value, words in self.options.items()
            )
            control = f"<select{common}>{options}</select>"
        size = f'style="width:{self.width:.0f}px"' if self.width else 'style="flex:1 1 160px"'
        words = f"<span>{markup.text(self.label)}</span>" if caption else ""
        return (
            f'<label class="js-field js-in-{self.name}" data-key="{self.id}" {size}>{words}{control}</label>'
        )

    def _line(self, common: str) -> str:
        own = markup.attributes(
            placeholder=self.placeholder,
            list=bool(self.suggestions) and f"{self.id}-list",
            data_lazy=self.is_lazy and "true",
            data_enter=self.on_enter,
        )
        offered = "".join(f'<option value="{markup.text(each)}"></option>' for each in self.suggestions)
        listed = f'<datalist id="{self.id}-list">{offered}</datalist>' if offered else ""
        return f'<input type="text" spellcheck="false" autocomplete="off"{common}{own}>{listed}'


def menu_of(values: Iterable[str]) -> dict[str, str]:
    return {value: value for value in values}


def button(action: str, words: str, value: object = "", kind: str = "", **attributes: object) -> str:
    classes = f"button js-{kind}" if kind else "button"
    return markup.action(action, value, markup.text(words), classes, **attributes)


def block(name: str, *parts: str, kind: str = "") -> str:
    """A part of a page, which takes no room while it is empty. It keeps its state when what is around it changes."""
    classes = " ".join(f"js-{each}" for each in (name, *kind.split()))
    return f'<div class="{classes}" data-key="{name}">{"".join(parts)}</div>'


def row(name: str, *parts: str) -> str:
    return block(name, *parts, kind="row")


def heading(words: str) -> str:
    return f'<div class="js-heading">{markup.text(words)}</div>'


def error(words: object) -> str:
    return f'<span class="js-error" role="alert">{markup.text(words)}</span>'
