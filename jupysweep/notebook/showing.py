"""Put a page into the cell that is running, in Jupyter or in marimo."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from jupysweep.notebook import voila
from jupysweep.notebook.widget import PageWidget
from jupysweep.operations.steer import Control
from jupysweep.operations.wait import StoppedWaiting, in_marimo
from jupysweep.views import markup
from jupysweep.views.panel.page import Page
from jupysweep.views.panel.sweep_panel import panel_of, panels

# A widget's click waits for the running cell to end. JupyterLab itself handles this one.
_INTERRUPT = (
    '<button class="js-button" data-commandlinker-command="notebook:interrupt-kernel" '
    'title="The sweep keeps running, and the controls work again">Stop waiting</button>'
)

_widgets: dict[Page, PageWidget] = {}
_shown_in: dict[Page, object] = {}


def new_widget(page: Page) -> PageWidget:
    """A widget for marimo, where each belongs to the cell that made it."""
    _widgets[page] = widget = PageWidget(page)
    widget.follow()
    return widget


def show(page: Page) -> None:
    """Display a page, once in a cell: `sweep.start()` shows its panel, and is also the cell's value."""
    if in_marimo():
        sys.modules["marimo"].output.replace(new_widget(page))
        return
    shell: Any = get_ipython()
    cell = shell.get_parent()["header"]["msg_id"]
    if _shown_in.get(page) == cell:
        return
    _shown_in[page] = cell
    if page not in _widgets:
        _widgets[page] = PageWidget(page)
    widget = _widgets[page]
    display(widget)
    widget.copies.append(display(widget.saved_copy(), display_id=True))
    widget.follow()


def show_panel(sweep: Control) -> None:
    show(panel_of(sweep))


def is_wait_deferred(sweep: Control, wait: Callable[[], object]) -> bool:
    """Whether the panel is shown, and `wait` is left to the next cell. See `voila.defer`."""
    if is_deferred := voila.defer(wait):
        show_panel(sweep)
    return is_deferred


@contextlib.contextmanager
def while_waiting(sweep: Control) -> Iterator[None]:
    """Keep the panel in sight of a cell that waits, and make an interrupt end only the waiting."""
    if sweep.status in ("running", "paused"):
        show_panel(sweep)
    panel = panels.get((str(sweep.path), sweep.view.folder.id))
    try:
        if panel:
            panel.waiting = markup.faint("Interrupt the cell to steer.") if in_marimo() else _INTERRUPT
        yield
    except KeyboardInterrupt:
        raise StoppedWaiting(
            f"Stopped waiting. Sweep {sweep.name!r} keeps running; sweep.stop() ends it."
        ) from None
    finally:
        if panel:
            panel.waiting = ""
    for page, widget in list(_widgets.items()):
        if panel and panel in page.family():
            widget.update()  # The notebook may be saved as soon as the cell ends.
