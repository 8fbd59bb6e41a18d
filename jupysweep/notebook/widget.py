"""The one widget. It shows a `Page`, passes on the user's actions, and has a thread that keeps the page current."""

import collections
import secrets
import threading
import time
from importlib import resources
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import HTML

from jupysweep.spec.values import Json
from jupysweep.views import markup
from jupysweep.views.panel import drawing
from jupysweep.views.panel.page import Page

LIVE_S, AT_REST_S = 0.25, 1.0  # Between updates.
BEAT_S = 2.0  # A page that shows something running is told this often that it is still true.

# A saved notebook has no widget to show, only an error where it was.
_HIDE_DEAD_WIDGET = (
    ".jp-OutputArea-child:has(+ .jp-OutputArea-child .js-snapshot):not(:has(.js-card)) { display: none; }"
)


def _own_file(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


class Feed(ipywidgets.Widget):  # type: ignore[misc]
    """All that the kernel tells the browser.

    anywidget gives its model two seconds to start, and a model that misses them hears nothing ever after. A plain
    model has no such limit.
    """

    page = traitlets.Dict().tag(sync=True)  # The `html`, and each browser's last message that it has `heard`.
    pictures = traitlets.Dict().tag(sync=True)
    beat = traitlets.Int().tag(sync=True)  # 0 while nothing runs, so that an idle kernel can be culled.
    saved = traitlets.Unicode().tag(sync=True)


class PageWidget(anywidget.AnyWidget):
    """A page in the browser. Call `follow` once it is displayed.

    Attributes:
        copies: The handles of the outputs that hold the page's saved copy.
    """

    _esm = _own_file("widget.js")
    _css = markup.STYLE + _own_file("widget.css")
    feed_id = traitlets.Unicode().tag(sync=True)
    copy_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, page: Page) -> None:
        self._page, self._feed = page, Feed()
        super().__init__(feed_id=self._feed.model_id, copy_id=secrets.token_hex(8))
        self.copies: collections.deque[Any] = collections.deque(maxlen=3)
        self._heard: dict[str, int] = {}
        self._told: dict[str, dict[int, object]] = {}  # The tooltips that have been sent, by page.
        self._wake, self._publishing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._follow, name="jupysweep-panel", daemon=True)
        self._feed.on_msg(lambda _, message, __: self._hear(message))
        self.publish()

    def __repr__(self) -> str:
        return "<A live jupysweep panel>"

    def follow(self) -> None:
        if self._thread.ident is None:
            drawing.load_libraries()
            self._thread.start()

    def update(self, paced: bool = False) -> None:
        for page in list(self._page.family()):
            for _ in page.update(paced):
                self.publish()
            if tips := page.tips(self._told.setdefault(page.id, {})):
                self._feed.send({"page": page.id, "tips": tips})

    def publish(self) -> None:
        """Send what has changed."""
        feed = self._feed
        with self._publishing:
            heard = dict(self._heard)  # First, so that the page shows at least what these messages did.
            pages, saved = list(self._page.family()), self.saved_copy().data
            if saved != feed.saved:
                for handle in list(self.copies):
                    handle.update(HTML(saved))
            with feed.hold_sync():
                feed.page = {"html": self._page.html(), "heard": heard}
                feed.pictures = {each.id: each.content for page in pages for each in page.pictures()}
                feed.beat = (
                    int(time.monotonic() // BEAT_S) + 1 if any(each.is_moving for each in pages) else 0
                )
                feed.saved = saved

    def saved_copy(self) -> HTML:
        style = f"<style>{markup.STYLE}{_HIDE_DEAD_WIDGET}</style>"
        return HTML(f'<div class="js-snapshot" data-copy="{self.copy_id}">{style}{self._page.saved()}</div>')

    def _hear(self, message: Json) -> None:
        if message["act"] == "hello":  # A browser has loaded the page anew.
            self._told = {}
        for page in list(self._page.family()):
            if page.id == message.get("page"):
                page.act(message["act"], message.get("value"))
                break
        self._heard[message["browser"]] = message["number"]
        self.publish()
        self._wake.set()

    def _follow(self) -> None:
        asked = True
        # marimo closes the comm, and not the widget, when its cell runs again.
        while self.comm is not None and not getattr(self.comm, "_closed", False):
            self._wake.clear()
            self.update(paced=not asked)
            asked = self._wake.wait(LIVE_S if self._feed.beat else AT_REST_S)
