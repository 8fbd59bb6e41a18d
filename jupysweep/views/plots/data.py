"""What a plot is drawn from."""

import math
import time
from collections.abc import Container, Mapping, Sequence
from typing import Any, TypeVar

from jupysweep.record.state import candidates
from jupysweep.record.state.drivers import DriverRecord
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import canonical
from jupysweep.views.canvas import GREY, PALETTE, STATE_COLOURS, Blank
from jupysweep.views.cells import CHANGE, value_text
from jupysweep.views.filters import Clause
from jupysweep.views.marks import Span
from jupysweep.views.scales import ABSENT, Scale, for_parameter, is_drawable, label, labels
from jupysweep.views.summary import metrics_of
from jupysweep.views.tables import Table

T = TypeVar("T")


def thinned(items: Sequence[T], limit: int) -> list[T]:
    """At most about `limit` items, evenly spread, with the last among them."""
    return list(items[:: -max(1, math.ceil(len(items) / limit))][::-1])


class PlotData:
    """The trials and the metric that a plot shows.

    Attributes:
        sign: 1 for a metric that is minimized, -1 for one that is maximized, and 0 for any other.
        trials: The trials to draw: the current ones, or `only` some of them.
        best: The best trial; by this metric, if it is an objective. Several groups have none between them.
        by: The parameters whose values have colours. With several groups, by default the first name of `each`.
    """

    def __init__(
        self,
        state: State,
        live: Mapping[str, DriverRecord],
        metric: str | None,
        chosen: int | None = None,
        only: Container[int] | None = None,
        now: float | None = None,
        by: Sequence[str] = (),
    ) -> None:
        state = state.groups[0] if len(state.groups) == 1 else state
        definition = state.definition
        self.by = list(by) or definition.group_names[:1]
        self.state, self.live, self.chosen = state, live, chosen
        self.metric = metric or (metrics_of(state) or definition.metrics)[0]
        self.title = label(self.metric)
        self.sign = dict(zip(definition.metrics, definition.signs, strict=True)).get(self.metric, 0)
        self.only, self.now = only, now or time.time()
        self.trials = state.trials.current
        if only is not None:
            self.trials = [each for each in self.trials if each.number in only]
        self.best = state.results.best
        if self.metric in definition.metrics[1:] and not definition.each:
            first = min(
                candidates.ranked(state),
                key=lambda t: self.sign * candidates.mean(state, t, self.metric),
                default=None,
            )
            self.best = first and candidates.median(state, first)
        if self.best and not self.shows(self.best):
            self.best = None

    def shows(self, trial: TrialRecord) -> bool:
        return self.only is None or trial.number in self.only

    def selected(self, name: str, scale: Scale, span: Span, is_param: bool = False) -> list[Clause]:
        """What a drag along the axis of a metric or a parameter chooses, by the table's name for it."""
        table = Table(self.state, self.live)
        return scale.selected((table.params if is_param else table.metrics).get(name, name), *span)

    def ended(self, state: str) -> list[tuple[TrialRecord, float]]:
        """The trials in a state that have the metric, each with its value."""
        found = (
            (trial, trial.metrics.get(self.metric)) for trial in self.trials if trial.seen_state(()) == state
        )
        return [(trial, value) for trial, value in found if is_drawable(value)]  # type: ignore[misc]

    def results(self) -> tuple[list[tuple[TrialRecord, float]], list[tuple[TrialRecord, float]]]:
        """The complete trials and the pruned."""
        complete, pruned = self.ended("complete"), self.ended("pruned")
        if not complete and not pruned:
            raise Blank(f"This plot fills in as trials finish with a number for {self.metric}.")
        return complete, pruned

    def colours(self, trials: Sequence[TrialRecord]) -> list[tuple[str, str, list[int]]]:
        """For each colour: its name in the legend, the colour, and the places of its trials in this list.

        Colours go by the values of `by`, or else by the state. Values beyond the palette are grey.
        """
        if not self.by:
            states = ("pruned", "complete")
            return [(s, STATE_COLOURS[s], [n for n, t in enumerate(trials) if t.state == s]) for s in states]
        names = list(dict.fromkeys(map(self._colour_name, self.state.trials.current)))[: len(PALETTE)]
        places: dict[str, list[int]] = {name: [] for name in names}
        for n, trial in enumerate(trials):
            places.setdefault(name if (name := self._colour_name(trial)) in names else "others", []).append(n)
        # A leading space keeps a name that starts with an underscore in the legend.
        shown = [f" {each}" for each in labels(list(places), 20)]
        return list(zip(shown, [*PALETTE[: len(names)], GREY], places.values(), strict=False))

    def _colour_name(self, trial: TrialRecord) -> str:
        point = ({CHANGE: trial.tags[0]} if trial.tags else {}) | self.state.definition.space.flatten(
            trial.params
        )
        return ", ".join(value_text(point.get(name, "absent")) for name in self.by)

    def scale(self, values: Sequence[float]) -> Scale:
        return Scale(values, sign=self.sign)

    def columns(self, trials: Sequence[TrialRecord]) -> dict[str, tuple[Scale, list[Any]]]:
        """The parameters that vary, each with its scale and its value in each of the trials."""
        space = self.state.definition.space
        points = [space.flatten(trial.params) for trial in trials]
        found = {}
        for name in dict.fromkeys([*space.params, *(name for point in points for name in point)]):
            values, param = [point.get(name, ABSENT) for point in points], space.params.get(name)
            present = [value for value in values if value is not ABSENT]
            searched = param is not None and param.size != 1
            if present and (searched or len(set(map(canonical, present))) > 1):
                found[name] = for_parameter(param, values), values
        if not found:
            raise Blank("No parameter varies.")
        return found
