"""The results of a sweep, or of one of its groups, as users read them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jupysweep.errors import BadInput, see
from jupysweep.spec.values import Json, flag
from jupysweep.views import summary, tables
from jupysweep.views.candidate import Candidate
from jupysweep.views.trial import Trial
from jupysweep.views.view import SweepView

if TYPE_CHECKING:
    import optuna
    import pandas
    from matplotlib.figure import Figure


class Results:
    """What a sweep and a group both have. Each is read when it is asked for."""

    view: SweepView

    @property
    def trials(self) -> list[Trial]:
        """Every trial, in the order of their numbers."""
        with self.view.reading() as state:
            return self.view.trials(state.trials)

    @property
    def best(self) -> Trial | None:
        """The best complete trial, by the first objective. With repeats, the best candidate's median trial.

        Raises:
            SweepError: The sweep has several groups, each of which has its own best.
        """
        with self.view.reading() as state:
            if len(state.groups) > 1:
                example = ", ".join(f"{name}={value!r}" for name, value in state.groups[0].params.items())
                raise BadInput(
                    f"the sweep has {len(state.groups):,} groups, and each has its own best. Use "
                    f"sweep.group({example}).best, sweep.groups, or js.compare(sweep). "
                    f"{see('experiments')}"
                )
            return next(iter(self.view.trials(state.bests)), None)

    @property
    def candidates(self) -> list[Candidate]:
        """The candidates that have a result, best first within each group. One that lacks a repeat comes last."""
        return self.view.candidates()

    @property
    def pareto(self) -> list[Trial]:
        """The complete trials that no other of their group beats in every objective."""
        with self.view.reading() as state:
            return self.view.trials(summary.pareto_front(state))

    @property
    def study(self) -> optuna.Study:
        """A copy of the trials as an Optuna study."""
        from jupysweep.views.study import to_study

        with self.view.reading() as state:
            return to_study(state, self.view.folder.name)

    def to_dataframe(self, history: bool = False) -> pandas.DataFrame:
        """Return a DataFrame with a row for each trial, and a column for each metric and parameter.

        Args:
            history: Give a row for each report instead.
        """
        with self.view.reading() as state:
            live = self.view.summary().live
            return tables.to_dataframe(state, live, flag(history, "history"))  # type: ignore[no-any-return]

    def plot(
        self,
        kind: str = "history",
        metric: str | None = None,
        *,
        by: Sequence[str] | str | None = None,
        x: str | None = None,
    ) -> Figure:
        """Return a plot as a matplotlib Figure.

        Args:
            kind: "history", "curves", "effect", "parallel", "slices", "importances", "pareto", "timeline" or
                "lineage".
            metric: The metric to plot. The default is the objective.
            by: A parameter, or a list of them. "curves" and "effect" have a line for each value, with the mean and a
                95% band over repeats. Other plots have a colour for each.
            x: The parameter that "effect" has along its axis.
        """
        from jupysweep.views.plots import draw

        with self.view.reading() as state:
            return draw(kind, state, self.view.summary().live, metric, by, x)


class Group(Results):
    """One combination of the values of `each`, which is a search of its own.

    Attributes:
        params: Its values, by name.
    """

    def __init__(self, view: SweepView, key: str, params: Json) -> None:
        self.view, self.params = view.of_group(key), copy.deepcopy(params)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and (self.view.folder.id, self.params) == (
            other.view.folder.id,
            other.params,
        )

    def __hash__(self) -> int:
        return hash(self.view.folder.id)

    def __repr__(self) -> str:
        with self.view.reading() as state:
            return f"<Group {summary.group_name(state) or 'of all trials'}: {summary.group_line(state)}>"
