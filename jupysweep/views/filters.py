"""Choose trials by a line of text, such as `lr<0.01 optimizer=adam,sgd failed`. A drag on a plot writes such a line."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, did_you_mean
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec import narrowing
from jupysweep.spec.formats.text import read_value, split, value_text
from jupysweep.spec.params import Choice
from jupysweep.spec.space import Space
from jupysweep.spec.values import is_number
from jupysweep.views.tables import Table

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CLAUSE = re.compile(r"""('[^']*'|"[^"]*"|[^<>=!]+)(<=|>=|!=|==?|<|>)(.+)""")


@dataclass(frozen=True)
class Clause:
    """With no `column`, its one value is a word in the trial's state, error or values."""

    column: str | None
    sign: str
    values: list[Any]

    def holds(self, value: Any) -> bool:
        if self.sign in _ORDERS:
            return is_number(value) and _ORDERS[self.sign](value, self.values[0])
        return (value in self.values) != (self.sign == "!=")

    def __str__(self) -> str:
        return f"{value_text(self.column)}{self.sign}{','.join(map(value_text, self.values))}"


def between(column: str, low: float, high: float) -> list[Clause]:
    """An end that is infinite is open. The others have as many digits as the gap calls for."""
    size, gap = max(abs(each) for each in (low, high, 0) if math.isfinite(each)), high - low
    digits = 3 + (max(0, math.floor(math.log10(size / gap))) if 0 < gap < math.inf and size else 1)
    ends = ((">=", low), ("<=", high))
    return [Clause(column, sign, [float(f"{end:.{digits}g}")]) for sign, end in ends if math.isfinite(end)]


class Filter:
    def __init__(self, text: str, table: Table) -> None:
        self._table, self.clauses = table, list[Clause]()
        columns = {"trial": "number", "time": "duration_s"} | {each: each for each in table.columns}
        for word in filter(None, split(re.sub(r"\s*(<=|>=|!=|==?|<|>|,)\s*", r"\1", text), " ")):
            if not (match := _CLAUSE.fullmatch(word)):
                self.clauses.append(Clause(None, "", [word.strip("'\"").casefold()]))
                continue
            name, values = (
                match[1].strip("'\""),
                [read_value(each) for each in split(match[3].rstrip(","), ",")],
            )
            if name not in columns:
                raise BadInput(f"There is no column {name!r}.{did_you_mean(name, columns)}")
            if match[2] in _ORDERS and not (len(values) == 1 and is_number(values[0])):
                raise BadInput(f"{name}{match[2]} needs one number.")
            self.clauses.append(Clause(columns[name], match[2].replace("==", "="), values))

    def chosen(self, state: State) -> set[int] | None:
        """None if it lets every trial through."""
        return {trial.number for trial in state.trials if self._passes(trial)} if self.clauses else None

    def _passes(self, trial: TrialRecord) -> bool:
        row = self._table.row(trial)
        return all(
            each.column in row and each.holds(row[each.column])
            if each.column
            else any(each.values[0] in value.casefold() for value in row.values() if isinstance(value, str))
            for each in self.clauses
        )

    def space(self, state: State) -> Space:
        """The part of the space that it describes. If it goes by results, the part that its trials span."""
        space, chosen = state.definition.space, self.chosen(state)
        labels = {column: label for label, column in self._table.params.items() if label in space.params}
        if not chosen:
            raise BadInput("No trial is in this selection. Widen it.")
        points = [space.flatten(state.trials[number].point) for number in chosen]
        if any(each.column not in labels for each in self.clauses):
            return narrowing.around(space, points, 0.01)
        values = {}
        for column in {str(each.column) for each in self.clauses}:
            param, own = (
                space.params[labels[column]],
                [each for each in self.clauses if each.column == column],
            )
            ends = param.values if isinstance(param, Choice) else [param.at(0.0), param.at(1 - 1e-12)]
            named = [value for each in own for value in each.values if not isinstance(param, Choice)]
            values[labels[column]] = [
                v
                for v in (*ends, *named)
                if all(c.holds(v) or (c.sign in _ORDERS and v in c.values and v in named) for c in own)
            ]
        return narrowing.spanning(space, values)
