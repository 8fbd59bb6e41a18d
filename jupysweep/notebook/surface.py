"""HTML whose buttons reach the kernel, and a picture whose marks can be hovered, clicked and dragged over."""

import collections
from collections.abc import Callable, Iterable
from importlib import resources
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from jupysweep.notebook import widgets
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views.summary import number_text

if TYPE_CHECKING:
    from jupysweep.views.marks import Marks

Handler = Callable[[str, Any], object]  # Takes an action's name, and its value.
MAX_TIP_VALUES = 10


class Surface(anywidget.AnyWidget):
    """HTML whose buttons call a handler in the kernel. `markup.action` makes such buttons."""

    _esm = (resources.files(__package__) / "surface.js").read_text(encoding="utf-8")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, handle: Handler, classes: str = "") -> None:
        super().__init__()
        widgets.classed(self, f"surface {classes}")
        self.on_msg(lambda _, message, __: handle(message["act"], message.get("value")))

    def say(self, html: str) -> None:
        """Set the HTML. An empty surface takes no room."""
        self.html = html
        widgets.reveal(self, html)


class Picture(Surface):
    """A plot with marks. Each trial's tooltip is sent ahead, once, so that hovering asks nothing of the kernel."""

    marks = traitlets.Bytes().tag(sync=True)
    frame = traitlets.Int().tag(sync=True)
    chosen = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self, handle: Handler) -> None:
        super().__init__(handle, "plot")
        self._told: dict[int, str] = {}
        self._frames: collections.deque[tuple[int, Marks | None]] = collections.deque(maxlen=4)

    def show(self, html: str, marks: "Marks | None" = None) -> None:
        packed = marks.packed() if marks else b""
        self._frames.append((self.frame + 1, marks))
        with self.hold_sync():
            self.html, self.marks, self.frame = html, packed, self.frame + 1

    def marks_of(self, frame: int) -> "Marks | None":
        return dict(self._frames).get(frame)

    def forget(self) -> None:
        """Forget which tooltips were sent, since a page has been loaded anew."""
        self._told = {}

    def untold(self, state: State) -> list[tuple[int, str]]:
        """The tooltips that are new or have changed, to pass to `send`."""
        news = [trial for trial in state.trials if self._told.get(trial.number) != trial.state]
        self._told |= {trial.number: trial.state for trial in news}
        return [(trial.number, "\n".join(_tip(state, trial))) for trial in news]


def _tip(state: State, trial: TrialRecord) -> Iterable[str]:
    definition = state.definition
    yield f"Trial {trial.number}, {trial.state}"
    metrics = trial.metrics if trial.state != "running" else {}
    fixed = {label for label, param in definition.space.params.items() if param.size == 1}
    params = [each for each in definition.full_space.flatten(trial.params).items() if each[0] not in fixed]
    shown = [
        (name, metrics[name]) for name in dict.fromkeys([*definition.metrics, *metrics]) if name in metrics
    ]
    yield from (
        f"{name[:60]} = {number_text(value, 5)[:60]}"
        for name, value in [*shown[:4], *params[:MAX_TIP_VALUES]]
    )
