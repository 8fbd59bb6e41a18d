"""A sweep's plots. To add one, write a function of a `PlotData` and name it here and in `summary.plots_for`."""

from collections.abc import Callable, Mapping

from matplotlib.figure import Figure

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.sweep import State
from jupysweep.views.canvas import GREY, Blank, Plot, new_figure
from jupysweep.views.plots import parameters, progress, schedule
from jupysweep.views.plots.data import PlotData as PlotData
from jupysweep.views.summary import TABS, metrics_of

PLOTS: dict[str, Callable[[PlotData], Plot]] = {
    "history": progress.history,
    "curves": progress.curves,
    "parallel": parameters.parallel,
    "slices": parameters.slices,
    "importances": parameters.importances,
    "pareto": progress.pareto,
    "timeline": schedule.timeline,
    "lineage": schedule.lineage,
}


def draw(kind: str, state: State, live: Mapping[str, DriverRecord], metric: str | None = None) -> Figure:
    """A plot; or, where there is nothing to plot, a figure that says why."""
    if not isinstance(kind, str) or not isinstance(metric, str | None):
        raise BadInput(
            f'plot() takes names, as in plot("history", "loss"); not {brief(kind)} and {brief(metric)}.'
        )
    kind = next((name for name, tab in TABS.items() if tab.lower() == kind), kind)
    for what, given, known in (("plot", kind, list(PLOTS)), ("metric", metric, metrics_of(state))):
        if given is not None and given not in known:
            hint = did_you_mean(given, known)
            raise BadInput(f"there is no {what} {brief(given)}.{hint} Choose from {', '.join(known[:20])}.")
    try:
        return PLOTS[kind](PlotData(state, live, metric))
    except Blank as reason:
        figure = new_figure(1)
        figure.text(0.5, 0.5, str(reason), color=GREY, ha="center", va="center", parse_math=False)
        return figure
