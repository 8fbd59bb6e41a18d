"""An attempt's metrics on its node: what the trial reports, logs or prints becomes reports for the driver."""

import collections
from typing import get_args

from jupysweep.errors import see
from jupysweep.spec.values import Json
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.printed.scraper import Ambiguous
from jupysweep.trial.node.steps import COUNTERS, Steps
from jupysweep.trial.protocol import FailureCause, Metrics, Order, Outcome, Report, Source

SOURCES = get_args(Source)


class Mistake(Exception):
    """A failure after which no number of the trial's can be trusted, and which another try would repeat."""

    def __init__(self, error: str, cause: FailureCause = "mistake") -> None:
        self.outcome: Outcome = {"state": "failed", "error": error, "cause": cause, "mistake": True}


class Reports:
    """The reports of one attempt, from whichever source gives each metric.

    Its methods take the `address` of rank 0's runner socket, beside which that rank leaves its event files.
    """

    def __init__(self, order: Order, files: Files, command: Command | None) -> None:
        self._files, self._command = files, command
        self._objective = order["call"]["metrics"][0]
        self._steps = Steps(**order["history"])
        self._checked = False
        self.summary: Json = {}  # Results that came outside its steps, and after the last of their names.
        self._owners: dict[str, int] = {}  # For each name, the first among SOURCES that has given it.
        self._own: set[str] = set()  # The names that it has given `js.report`.
        self._models = 0
        self._media: dict[str, collections.Counter[int]] = {}  # For each name, its items at each step.
        self._values: list[float] = []  # The objective's first two, from its owner.

    def summarized(self, row: Json) -> None:
        """Take values that come outside any step. They do not replace what the trial has reported itself."""
        self.summary |= {name: value for name, value in row.items() if name not in self._own}

    def reported(self, metrics: Metrics, address: str) -> Report | None:
        """The report for a trial's metrics, or None if other sources give all of them."""
        source = SOURCES.index(metrics.get("logged", "report"))
        owner_before = self._owners.get(self._objective)
        row = self._claim(metrics, source)
        if row is None:
            return None
        step = metrics["step"]
        has_objective = self._objective in row
        if has_objective:
            self._models = metrics.get("models", 0)
            if owner_before not in (None, source):
                step = self._change_owner(row, step)
            if len(self._values) < 2:
                self._values.append(metrics["row"][self._objective])
            if self._command:
                self._check_params(address)
                self._command.heard_report()
        is_step = has_objective or "logged" not in metrics
        report = self._steps.reported(row, step, metrics.get("at", {}), is_step)
        self.keep_media(metrics.get("media", {}), report["row"]["step"])
        self._add_details(report, metrics)
        if self.summary:
            self.summary = {name: value for name, value in self.summary.items() if name not in row}
        return report

    def keep_media(self, drafts: dict[str, str], step: int | None) -> None:
        """With no step, an item belongs to the last report. Before any report, the items of a name count from 0."""
        for name, draft in drafts.items():
            counts = self._media.setdefault(name, collections.Counter())
            own = (self._steps.last or len(counts)) if step is None else step
            self._files.keep_media(name, f"{own}-{counts[own]}" if counts[own] else str(own), draft)
            counts[own] += 1

    def _claim(self, metrics: Metrics, source: int) -> Json | None:
        """Make a source the owner of the names that no better one gives. Returns their row, unless it is no news."""
        row = {
            name: value for name, value in metrics["row"].items() if self._owners.get(name, source) >= source
        }
        has_only_counters = all(name.rpartition("/")[2] in COUNTERS for name in row)
        if "logged" in metrics and has_only_counters and self._objective not in row:
            return None
        self._owners |= dict.fromkeys(row, source)
        if "logged" not in metrics and "models" not in metrics:
            self._own.update(row)
        return row

    def _change_owner(self, row: Json, step: int | None) -> int | None:
        """Start the objective's history again, since a better source now gives it. Returns the row's step.

        If the row only repeats the one value so far, the history stands, and the value is taken out of the row.
        """
        if self._values == [row[self._objective]] and step in (None, self._steps.last):
            del row[self._objective]
            return self._steps.last
        self._values = []
        self._steps.withdraw()
        return step

    def _add_details(self, report: Report, metrics: Metrics) -> None:
        """Give a report the flags of its metrics, and commit their draft as its checkpoint."""
        if "logged" in metrics:
            report["logged"] = True
        if "id" in metrics:
            report["id"] = metrics["id"]
        if "advisory" in metrics:
            report["advisory"] = True
        if "draft" in metrics:
            step = report["row"]["step"]
            report["checkpoint"] = self._files.commit(metrics["draft"], metrics.get("source"), step)

    def completed(self, returned: Json) -> Outcome:
        result = self.summary | returned
        if self._models > 1 and self._objective not in returned:
            error = (
                f"The trial trained {self._models} models that each reported {self._objective!r}, so it is not clear "
                "which report is its result. Return or report the value that counts, such as their mean; "
                "or use repeats= for folds. "
                f"{see('frameworks')}"
            )
            return Mistake(error).outcome
        if self._command:  # What it has reported, logged or printed comes first.
            given = {*self._owners, *self._command.rest, *self._command.in_rows}
            result = {k: v for k, v in self._command.returned().items() if k not in given} | result
        if self._command and self._command.is_scraped:
            return {
                "state": "complete",
                "result": self._command.rest | result,
                "printed": self._command.printed_names,
            }
        return {"state": "complete", "result": result}

    def printed(self, address: str, ended: bool, well: bool) -> list[Report]:
        """New reports from a command's output."""
        assert self._command is not None
        try:
            rows = self._command.read_output(ended, well)
        except Ambiguous as error:
            raise Mistake(
                f"{error} js.report() takes any number, however it is printed.", "no metric"
            ) from None
        if rows or well:
            self._check_params(address, again=well)
        return [self._steps.printed(row.values, row.count, row.position, row.follows) for row in rows]

    def _check_params(self, address: str, again: bool = False) -> None:
        """Raise if the script has not used its parameters. It has read them by the time that it has a metric."""
        if self._command and (again or not self._checked):
            if error := self._command.misread(address):
                raise Mistake(error)
            if error := self._command.why_unused(address):
                raise Mistake(error, "unused")
            self._checked = True
