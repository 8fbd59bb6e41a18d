"""Choose trials by a line of text, such as `lr<0.01 optimizer=adam,sgd failed`. A drag on a plot writes such a line."""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jupysweep.errors import BadInput, did_you_mean
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec import narrowing
from jupysweep.spec.formats.text import read_number, read_value, split, value_text
from jupysweep.spec.params import Choice, Integer, Param
from jupysweep.spec.space import Space
from jupysweep.spec.values import Json, is_number, seconds
from jupysweep.views.tables import Table

MAX_LISTED = 10_000  # A parameter with more values is narrowed by its ends alone.

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CLAUSE = re.compile(r"""('[^']*'|"[^"]*"|[^<>=!]+)(<=|>=|!=|==?|<|>)(.+)""")


@dataclass(frozen=True)
class Clause:
    """A condition on a column. With no `column`, its one value is a word to find in any of a trial's texts."""

    column: str | None
    sign: str
    values: list[Any]

    def holds(self, value: Any) -> bool:
        if self.sign in _ORDERS:
            return is_number(value) and _ORDERS[self.sign](value, self.values[0])
        return (value in self.values) != (self.sign == "!=")

    def matches(self, row: Json) -> bool:
        """Whether a row of the table meets the clause."""
        if self.column:
            return self.column in row and self.holds(row[self.column])
        return any(self.values[0] in value.casefold() for value in row.values() if isinstance(value, str))

    def __str__(self) -> str:
        return f"{value_text(self.column)}{self.sign}{','.join(map(value_text, self.values))}"


def _words(text: str) -> Iterator[str]:
    """The clauses of a filter as text. `0.1<x<0.2` is two."""
    for word in filter(None, split(re.sub(r"\s*(<=|>=|!=|==?|<|>|,)\s*", r"\1", text), " ")):
        if word.lower() in ("or", "|", "||"):
            raise BadInput(
                "A trial must meet every part of a filter. For either of two values, write name=a,b."
            )
        if between := re.fullmatch(r"([^<>=]+)<(=?)([^<>=]+)(<=?[^<>=]+)", word):
            yield from (f"{between[3]}>{between[2]}{between[1]}", between[3] + between[4])
        elif word.lower() not in ("and", "&", "&&"):
            yield word


class Filter:
    def __init__(self, text: str, table: Table) -> None:
        self._table = table
        self.clauses: list[Clause] = []
        columns = {"trial": "number", "time": "duration_s"} | {each: each for each in table.columns}
        for word in _words(text):
            if not (match := _CLAUSE.fullmatch(word)):
                self.clauses.append(Clause(None, "", [word.strip("'\"").casefold()]))
                continue
            name, sign, rest = match[1].strip("'\""), match[2].replace("==", "="), match[3].rstrip(",")
            if name not in columns:
                raise BadInput(f"There is no column {name!r}.{did_you_mean(name, columns)}")
            values = (
                [read_number(rest)] if sign in _ORDERS else [read_value(each) for each in split(rest, ",")]
            )
            if sign in _ORDERS and name == "time" and isinstance(values[0], str):
                values = [seconds(values[0], name)]
            if sign in _ORDERS and not is_number(values[0]):
                raise BadInput(f"{name}{sign} needs one number.")
            self.clauses.append(Clause(columns[name], sign, values))

    def hint(self, state: State) -> str:
        """A guess at what was meant, if a value that the filter names is much like one that trials have."""
        rows = [self._table.row(trial) for trial in state.trials[-1000:]]
        for clause in (each for each in self.clauses if each.sign == "="):
            known = {value for row in rows if isinstance(value := row.get(clause.column or ""), str)}
            if missing := [value for value in clause.values if isinstance(value, str) and value not in known]:
                return did_you_mean(missing[0], known)
        return ""

    def chosen(self, state: State) -> set[int] | None:
        """The numbers of the trials that pass; None if the filter is empty."""
        return {trial.number for trial in state.trials if self._passes(trial)} if self.clauses else None

    def _passes(self, trial: TrialRecord) -> bool:
        row = self._table.row(trial)
        return all(each.matches(row) for each in self.clauses)

    def space(self, state: State) -> Space:
        """The part of the space that the filter describes.

        Only the parameters that it names are narrowed. If it names none, all are, to what its trials span.
        """
        space, chosen = state.definition.space, self.chosen(state)
        labels = {column: label for label, column in self._table.params.items() if label in space.params}
        if not chosen:
            raise BadInput("No trial is in this selection. Widen it.")
        narrowed = {}
        for column in {each.column for each in self.clauses} & labels.keys():
            clauses, label = [each for each in self.clauses if each.column == column], labels[str(column)]
            narrowed[label] = _narrowed(label, space.params[label], clauses)
        if narrowed:
            return narrowing.with_params(space, space.params | narrowed)
        points = [state.trials[number].point for number in chosen]
        if not (inside := [space.flatten(point) for point in points if space.key(point)]):
            raise BadInput(
                "No trial in this selection lies in the space as it is now. Edit the space under Steer."
            )
        return narrowing.around(space, inside, 0.01)


def _narrowed(label: str, param: Param, clauses: list[Clause]) -> Param:
    """The part of a parameter that meets these clauses."""
    if param.size is not None and param.size <= MAX_LISTED:
        values = map(param.nth, range(param.size))
        kept = {n: value for n, value in enumerate(values) if all(each.holds(value) for each in clauses)}
        if kept and max(kept) - min(kept) >= len(kept):  # It has gaps, which a range cannot.
            return Choice(list(kept.values()), conditions=param.conditions)
        found = list(kept.values())
    else:
        low, high = param.at(0.0), param.at(1 - 1e-12)
        named = [
            value for each in clauses for value in each.values if is_number(value) and low <= value <= high
        ]
        if isinstance(param, Integer):
            near = (param.snap(value + n * param.step) for value in named for n in (-1, 0, 1))
            found = [value for value in (low, high, *near) if all(each.holds(value) for each in clauses)]
        else:  # The bound of `x<3` is kept too, since a range includes its ends.
            found = [
                value
                for value in (low, high, *named)
                if all(
                    each.holds(value) or (each.sign in _ORDERS and value in each.values) for each in clauses
                )
            ]
    if not found:
        raise BadInput(
            f"{label} is now {param!r}, and none of that passes the filter. Edit the space under Steer."
        )
    return narrowing.narrowed(param, found)
