"""The panel's plots as HTML, and the tooltips of their marks."""

import importlib
import importlib.util
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.views import markup
from jupysweep.views.summary import Summary, number_text
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    from jupysweep.views.marks import Marks

MAX_TIP_VALUES = 10


def load_libraries(kind: str = "") -> None:
    """Import what drawing needs. Call this on the user's thread, before another draws.

    A cell that runs meanwhile would otherwise find a half-imported NumPy or scikit-learn in `sys.modules`.
    """
    names = ["jupysweep.views.plots.overlay", "scipy.special"]
    if kind == "importances" and importlib.util.find_spec("sklearn"):
        names += ["scipy.stats", "sklearn.ensemble"]
    for name in names:
        importlib.import_module(name)
    importlib.import_module("PIL.Image").init()


def picture(view: SweepView, kind: str, summary: Summary, **shown: Any) -> "tuple[str, Marks | None]":
    """A plot and its marks; or why there is none. `shown` has the arguments of `PlotData`."""
    from jupysweep.views.canvas import Blank, png
    from jupysweep.views.plots import PLOTS, PlotData

    try:
        if shown.get("only") == set():
            raise Blank("No trial passes the filter.")
        with view.reading(refresh=False) as state:
            figure = PLOTS[kind](PlotData(state, summary.live, now=summary.now, **shown))
        return markup.picture(png(figure), kind), figure.marks
    except Blank as reason:
        return f'<div class="js-empty">{markup.text(reason)}</div>', None
    except Exception:
        return markup.problem(f"The plot cannot be drawn.\n{traceback.format_exc()}"), None


def new_tips(state: State, told: dict[int, object]) -> list[tuple[int, str]]:
    """Each trial's tooltip is sent ahead, once for each state, so that hovering asks nothing of the kernel."""
    news = [trial for trial in state.trials if told.get(trial.number) != trial.state]
    told.update({trial.number: trial.state for trial in news})
    return [(trial.number, "\n".join(_tip(state, trial))) for trial in news]


def _tip(state: State, trial: TrialRecord) -> Iterator[str]:
    definition = state.definition
    yield f"Trial {trial.number}, {trial.state}"
    metrics = trial.metrics if trial.state != "running" else {}
    fixed = {label for label, param in definition.space.params.items() if param.size == 1}
    params = [each for each in definition.full_space.flatten(trial.params).items() if each[0] not in fixed]
    shown = [
        (name, metrics[name]) for name in dict.fromkeys([*definition.metrics, *metrics]) if name in metrics
    ]
    for name, value in [*shown[:4], *params[:MAX_TIP_VALUES]]:
        yield f"{markup.shortened(name, 60)} = {markup.shortened(number_text(value, 5), 60)}"
