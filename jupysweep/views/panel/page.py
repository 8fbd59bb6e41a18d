"""What the widget needs of anything that it shows."""

import collections
import itertools
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from jupysweep.errors import explain
from jupysweep.spec.values import Json
from jupysweep.views import markup
from jupysweep.views.panel import fields
from jupysweep.views.panel.fields import Field

if TYPE_CHECKING:
    from jupysweep.views.marks import Marks

Actions = dict[str, Callable[[Any], object]]  # Each takes its button's value, and may return words to show.
DRAWING = '<div class="js-empty js-drawing">Drawing…</div>'

_FRAMES = itertools.count()


class Picture:
    """A plot, with the marks that say which trial is where. It is sent apart from the page's HTML."""

    def __init__(self, html: str = "") -> None:
        self.id = secrets.token_hex(4)
        self._frames: collections.deque[tuple[int, Marks | None]] = collections.deque(maxlen=4)
        self.show(html)

    def show(self, html: str, marks: "Marks | None" = None) -> None:
        self._frames.append((frame := next(_FRAMES), marks))
        self.content: Json = {"html": html, "marks": marks.packed() if marks else b"", "frame": frame}

    def marks_of(self, frame: int) -> "Marks | None":
        """The marks of the frame that the user acted on, which may have been replaced since."""
        return dict(self._frames).get(frame)

    def html(self, classes: str, chosen: int | None = None) -> str:
        about = markup.attributes(data_picture=self.id, data_key=self.id, data_chosen=chosen)
        return f'<div class="js-picture js-{classes}"{about}></div>'


class Page:
    """A card of HTML that takes named actions.

    One thread calls `update`, which may be slow. Any thread calls `html`, which reads no file. Neither may print.

    Attributes:
        notice: What came of the last action, as HTML.
        below: The pages that are shown under this one.
        is_moving: Whether it shows something that runs, so that it is false unless it is updated.
    """

    def __init__(self) -> None:
        self.id = secrets.token_hex(4)
        self.notice = ""
        self.below: list[Page] = []
        self.is_moving = False

    def html(self) -> str:
        raise NotImplementedError

    def update(self, paced: bool) -> Iterator[None]:
        """Bring the page up to date, and yield when there is something to show. If `paced`, costly parts wait."""
        raise NotImplementedError

    def actions(self) -> Actions:
        raise NotImplementedError

    def saved(self) -> str:
        """The page as plain HTML, which a saved notebook shows with no kernel."""
        return ""

    def fields(self) -> Iterable[Field]:
        return ()

    def pictures(self) -> Iterable[Picture]:
        return ()

    def tips(self, told: dict[int, object]) -> list[tuple[int, str]]:
        """The tooltips of marks, where they are new or have changed. `told` notes what has been sent."""
        return []

    def see(self, keys: list[str]) -> None:
        """Learn which of the elements that have `data-see` are in view."""

    def family(self) -> Iterator["Page"]:
        yield self
        for page in self.below:
            yield from page.family()

    def act(self, name: str, value: Any) -> None:
        """Take an action, and make a notice of what it returns, warns of or raises."""
        if name == "type":
            self._type(*value)
        elif name == "see":
            self.see(value)
        elif name == "dismiss":
            self.notice = ""
        else:
            # A warning would go to the log console, which is closed.
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                said = self.outcome_of(lambda: self.actions()[name](value))
            warned = dict.fromkeys(str(each.message) for each in caught or () if each.category is UserWarning)
            self.notice = said + "".join(markup.problem(self.worded(each)) for each in warned)

    def _type(self, field_id: str, text: str) -> None:
        for each in list(self.fields()):
            if each.id == field_id and (said := self.outcome_of(lambda field=each: field.type(text))):  # type: ignore[misc]
                self.notice = said

    def outcome_of(self, action: Callable[[], object]) -> str:
        """The words that an action returns, or its error, as HTML."""
        try:
            said = action()
        except Exception as error:
            return markup.problem(self.worded(explain(error)))
        return markup.faint(said) if isinstance(said, str) else ""

    def worded(self, message: str) -> str:
        """A message in the words of this page."""
        return message

    def card(self, classes: str, *parts: str) -> str:
        about = markup.attributes(data_page=self.id, data_key=self.id)
        return f'<div class="js-card js-live js-{classes}"{about}>{"".join(parts)}</div>'

    def notice_html(self) -> str:
        if not self.notice:
            return fields.row("notice")
        close = fields.button("dismiss", "✕", kind="quiet", aria_label="Dismiss the message")
        return fields.row("notice", f'<div class="js-grow" role="status">{self.notice}</div>', close)
