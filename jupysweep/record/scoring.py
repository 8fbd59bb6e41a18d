"""Which of a trial's reports counts, under `score="best"`."""

from dataclasses import dataclass

from jupysweep.spec.values import Json, is_number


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

    def span(self, rows: list[Json], best: int) -> range:
        """That row, and those after it which belong to it: with its step, or with nothing but a checkpoint."""
        end = best + 1
        while end < len(rows) and self.name not in rows[end]:
            if rows[end]["step"] != rows[best]["step"] and len(rows[end]) > 1:
                break
            end += 1
        return range(best, end)

    def metrics(self, rows: list[Json], best: int) -> Json:
        """Each as it stood then; and those that came only once training was over, such as a test score."""
        over = max(index for index, row in enumerate(rows) if self.name in row) + 1
        during = {name for row in rows[:over] for name in row}
        closing = {name: value for row in rows[over:] for name, value in row.items() if name not in during}
        then = {name: value for row in rows[: self.span(rows, best).stop] for name, value in row.items()}
        return {name: value for name, value in (then | closing).items() if name != "step"}
