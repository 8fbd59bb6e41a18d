"""Number an attempt's reports, going on from those of the attempts before it."""

from jupysweep.spec.values import Json, is_number
from jupysweep.trial.protocol import Report

# What scripts count their progress in, the coarsest first.
COUNTERS = (
    "fold",
    "epoch",
    "round",
    "episode",
    "iteration",
    "iterations",
    "iter",
    "update",
    "global_step",
    "step",
)


def position_of(row: Json) -> Json:
    return {name: row[name] for name in COUNTERS[:-1] if is_number(row.get(name))}


class Steps:
    """The steps of an attempt's reports.

    With no checkpoint of ours, a trial may still resume itself. Its own counters then show where it resumes.

    Args:
        last: The step of the checkpoint that this attempt restores.
        kept: How many earlier rows lead up to that.
        earlier: With no such checkpoint, the step and the position of each row so far.
    """

    def __init__(self, last: int, kept: int, earlier: list[tuple[int, Json]]) -> None:
        self._restored, self._earlier = (last, kept), earlier
        self._start = self.last = last
        self._source: str | None = None
        self._count = 0

    def reported(self, row: Json, step: int | None, position: Json, counts: bool) -> Report:
        """A report that the trial made. It takes the place of what the trial had printed."""
        kept = None
        if self._source != "reported" and (counts or not self._source):
            self._source = "reported" if counts or position_of(row) else None
            kept = self._begin(step, position_of(row) | position)
        step = self.last + 1 if step is None else step
        if counts:
            self.last = step
        return _report(row, step, position, kept)

    def withdraw(self) -> None:
        """Have the next report take the place of all so far."""
        self._source, self._count = None, 1

    def printed(self, row: Json, count: int, position: Json, follows: bool) -> Report:
        kept = None
        if self._source is None or (count <= self._count and not follows):
            self._source = "printed"
            kept = self._begin(None, position)
        self._count = count
        return _report(row, self._start + count, position, kept) | {"printed": True}

    def _begin(self, step: int | None, position: Json) -> int | None:
        """Find the step that the attempt resumes from, given its first report's step and position.

        Returns how many earlier rows stand, or None if the attempt's claim has said as much.
        """
        self.last, kept = self._restored
        for count, (old_step, old) in enumerate(self._earlier, 1):
            if step is None:
                names = [name for name in COUNTERS if name in old and name in position]
                before = [old[name] for name in names] < [position[name] for name in names]
            else:
                before = old_step < step
            if not before and (old or step is not None):
                break
            if before:
                self.last, kept = old_step, count
        withdrawn, self._count, self._start = self._count, 0, self.last
        return kept if withdrawn or kept != self._restored[1] else None


def _report(row: Json, step: int, position: Json, kept: int | None) -> Report:
    report: Report = {"op": "report", "row": {"step": step, **row}}
    if position:
        report["at"] = position
    if kept is not None:
        report["kept"] = kept
    return report
