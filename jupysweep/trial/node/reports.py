"""An attempt's metrics on its node: what the trial reports, logs or prints becomes reports for the driver."""

from jupysweep.spec.values import Json
from jupysweep.trial.node.command import Command
from jupysweep.trial.node.files import Files
from jupysweep.trial.node.printed.scraper import Ambiguous
from jupysweep.trial.node.steps import Steps
from jupysweep.trial.protocol import Metrics, Order, Outcome, Report


class Mistake(Exception):
    """No number of this trial's can be trusted, and another try would end the same way."""

    def __init__(self, error: str, cause: str = "mistake") -> None:
        self.outcome: Outcome = {"state": "failed", "error": error, "cause": cause, "mistake": True}


class Reports:
    """Its methods take the `address` of rank 0's runner socket, beside which that rank leaves its evidence."""

    def __init__(self, order: Order, files: Files, command: Command | None) -> None:
        self._files, self._command = files, command
        self._objective = order["call"]["metrics"][0]
        self._steps = Steps(**order["history"])
        self._checked = False
        self.summary: Json = {}  # What it has put in W&B's summary since it last logged that name.

    def reported(self, metrics: Metrics, address: str) -> Report:
        row = metrics["row"]
        judged = self._objective in row
        if self._command and judged:
            self._check_params(address)
            self._command.heard_report()
        report = self._steps.reported(
            row, metrics["step"], metrics.get("at", {}), judged or "logged" not in metrics
        )
        if "id" in metrics:
            report["id"] = metrics["id"]
        if "advisory" in metrics:
            report["advisory"] = True
        if "draft" in metrics:
            report["checkpoint"] = self._files.commit(
                metrics["draft"], metrics.get("source"), report["row"]["step"]
            )
        if self.summary:
            self.summary = {name: value for name, value in self.summary.items() if name not in row}
        return report

    def printed(self, address: str, ended: bool, well: bool) -> list[Report]:
        """New reports from a command's output."""
        assert self._command is not None
        try:
            rows = self._command.read_output(ended, well)
        except Ambiguous as error:
            raise Mistake(str(error), "no metric") from None
        if rows or well:
            self._check_params(address, again=well)
        return [self._steps.printed(row.values, row.count, row.position) for row in rows]

    def _check_params(self, address: str, again: bool = False) -> None:
        """A script has read its arguments by the time that it has a metric."""
        if self._command and (again or not self._checked):
            if error := self._command.misread(address):
                raise Mistake(error)
            self._checked = True
