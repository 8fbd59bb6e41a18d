"""Which of a trial's reports counts, under `score="best"`."""

import itertools
from dataclasses import dataclass

from jupysweep.spec.values import Json, is_number

_CHECKPOINT = ""  # Stands for the names of a row that has nothing but a checkpoint.


@dataclass
class Goal:
    """The first objective. All of a sweep's trials share one."""

    name: str = "value"
    sign: int = 1
    is_best: bool = False

    def best_row(self, rows: list[Json]) -> int | None:
        """The first of the best. NaN never is."""
        values = ((row.get(self.name), index) for index, row in enumerate(rows))
        return min(((self.sign * v, n) for v, n in values if is_number(v) and v == v), default=(0, None))[1]  # type: ignore[operator]

    def span(self, rows: list[Json], best: int) -> list[int]:
        """That row, then those after and before it which belong to it.

        They have its step. Where steps only count the reports, an epoch's come in the order of the first epoch's.
        """

        def names(row: Json) -> set[str]:
            return row.keys() - {"step"} or {_CHECKPOINT}

        first = next(index for index, row in enumerate(rows) if self.name in row)
        is_counted = all(row["step"] == rows[0]["step"] + n for n, row in enumerate(rows[: best + 2]))
        leading = {name for row in rows[:first] for name in names(row)} if is_counted else set()
        found, seen = [best], set(leading)
        for index in itertools.takewhile(lambda n: self.name not in rows[n], range(best + 1, len(rows))):
            own = names(rows[index])
            is_next = own.isdisjoint(seen) and (is_counted or own == {_CHECKPOINT})
            if rows[index]["step"] != rows[best]["step"] and not is_next:
                break
            found.append(index)
            seen |= own
        before = itertools.takewhile(lambda n: self.name not in rows[n], reversed(range(best)))
        return found + [n for n in before if _CHECKPOINT in leading or rows[n]["step"] == rows[best]["step"]]

    def metrics(self, rows: list[Json], best: int) -> Json:
        """Each as it stood then; and those that came only once training was over, such as a test score."""
        over = max(index for index, row in enumerate(rows) if self.name in row) + 1
        during = {name for row in rows[:over] for name in row}
        closing = {name: value for row in rows[over:] for name, value in row.items() if name not in during}
        then = {name: value for row in rows[: max(self.span(rows, best)) + 1] for name, value in row.items()}
        return {name: value for name, value in (then | closing).items() if name != "step"}
