"""A sweep's plots. To add one, write a function of a `PlotData` and name it here and in `summary.plots_for`."""

from collections.abc import Callable, Mapping, Sequence

from matplotlib.figure import Figure

from jupysweep.errors import BadInput, brief, did_you_mean
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.sweep import State
from jupysweep.views.canvas import GREY, Blank, Plot, new_figure
from jupysweep.views.cells import CHANGE
from jupysweep.views.plots import bands, parameters, progress, schedule
from jupysweep.views.plots.data import PlotData as PlotData
from jupysweep.views.summary import TABS, metrics_of
from jupysweep.views.tables import Table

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
_COLOURED = ("history", "parallel", "slices", "pareto")  # The plots that take `by` as their colour.


def draw(
    kind: str,
    state: State,
    live: Mapping[str, DriverRecord],
    metric: str | None = None,
    by: Sequence[str] | str | None = None,
    x: str | None = None,
) -> Figure:
    """A plot; or, where there is nothing to plot, a figure that says why."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not (isinstance(kind, str) and all(isinstance(each, str | None) for each in (metric, x, *names))):
        raise BadInput(
            f'plot() takes names, as in plot("history", "loss"); not {brief([kind, metric, by, x])}.'
        )
    kind = next((name for name, tab in TABS.items() if tab.lower() == kind), kind)
    params = [*Table(state, live).params, CHANGE]
    asked = [("plot", kind, [*PLOTS, "effect"]), ("metric", metric, metrics_of(state))]
    for what, given, known in (*asked, *(("parameter", name, params) for name in (x, *names))):
        if given is not None and given not in known:
            hint = did_you_mean(given, known)
            raise BadInput(f"there is no {what} {brief(given)}.{hint} Choose from {', '.join(known[:20])}.")
    if (kind == "effect") != (x is not None):
        raise BadInput(
            '"effect" needs x, and no other plot takes it, as in plot("effect", x="lr", by="method").'
        )
    if names and kind not in (*_COLOURED, "curves", "effect"):
        raise BadInput(f'the plot "{kind}" cannot be coloured with by=. Leave by out, or plot one group.')
    if repeated := state.definition.repeats.keys() & {x, *names} if kind in ("curves", "effect") else None:
        raise BadInput(
            f"{min(map(str, repeated))!r} is among the repeats, and the band already shows their spread. "
            f"Name another parameter."
        )
    data = PlotData(state, live, metric, by=names)  # type: ignore[arg-type]
    try:
        if x is not None:
            return bands.effect(state, data.metric, x, data.by if names else [])
        return bands.curves(state, data.metric, data.by) if kind == "curves" and names else PLOTS[kind](data)
    except Blank as reason:
        figure = new_figure(1)
        figure.text(0.5, 0.5, str(reason), color=GREY, ha="center", va="center", parse_math=False)
        return figure
