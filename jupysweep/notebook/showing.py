"""Put a sweep's panel into the cell that is running."""

import contextlib
from collections.abc import Iterator
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from jupysweep.notebook.panel import Panel, panel_of, panels
from jupysweep.operations.steer import Control
from jupysweep.operations.wait import StoppedWaiting

_shown_in: dict[Panel, object] = {}


def show(sweep: Control) -> Panel:
    """Display the panel, once in a cell: `sweep.start()` shows it, and is also the cell's value."""
    shell: Any = get_ipython()
    panel, cell = panel_of(sweep), shell.get_parent()["header"]["msg_id"]
    if _shown_in.get(panel) != cell:
        _shown_in[panel] = cell
        display(panel.widget)
        panel.snapshots.append(display(panel.snapshot(), display_id=True))
        panel.poke()
    return panel


@contextlib.contextmanager
def while_waiting(sweep: Control) -> Iterator[None]:
    """Keep the panel in sight of a cell that waits, and make an interrupt end only the waiting."""
    shown = (str(sweep.path), sweep.view.folder.id) in panels
    panel = None
    if sweep.status in ("running", "paused"):
        panel = show(sweep)
    elif shown:
        panel = panel_of(sweep)
    try:
        if panel:
            panel.waiting = True
            panel.poke()
        yield
    except KeyboardInterrupt:
        raise StoppedWaiting(
            f"Stopped waiting. Sweep {sweep.name!r} goes on; sweep.stop() ends it."
        ) from None
    finally:
        if panel:
            panel.waiting = False
            panel.poke()
    if panel:
        panel.update()  # The notebook may be saved as soon as the cell ends.
