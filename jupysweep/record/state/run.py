"""The fold of how a sweep is being run: where, whether it is paused, and how its last start ended."""

from collections.abc import Iterable

from jupysweep.record import entries, facts
from jupysweep.record.state.hardware import Hardware
from jupysweep.record.state.trials import TrialRecord
from jupysweep.spec.values import Json


class Run:
    """A sweep's steering and its outcome.

    Attributes:
        place: Where it was last started. None for a user's own cluster.
        halted: The keys of the groups in which a trial has called `study.stop()` since the last start.
        failed: The trials that have failed since the last start or edit.
        edits_met: The files that have changed under running trials since the last start.
        sizing: Rises when the resources change.
        array: The last job array.
        arrays: The sizing that each job array was submitted for.
        stopped_arrays: The job arrays whose tasks leave as soon as they start.
    """

    def __init__(self) -> None:
        self.place: Json | None = None
        self.paused = False
        self.halted: set[str] = set()
        self.outcome: entries.SweepOutcome | None = None
        self.error: str | None = None
        self.failed: list[TrialRecord] = []
        self.edits_met: list[str] = []
        self.hardware = Hardware()
        self.sizing = 0
        self.array: entries.Array | None = None
        self.arrays: dict[str, int] = {}
        self.stopped_arrays: set[str] = set()
        self.stack_requests: list[int] = []
        self.stacks: list[facts.Stack] = []
        self._has_news = True  # It was started, or given more to do, after the user was last notified.
        self._notified: tuple[int, str | None] | None = None

    def start(self) -> None:
        self.outcome, self.error = None, None
        self.failed = []
        self.halted = set()
        self.edits_met = []
        self.hardware = Hardware()
        self._has_news = True

    def submit(self, array: entries.Array) -> None:
        self.array, self.place = array, array["place"]
        self.arrays[array["id"]] = self.sizing
        self.stopped_arrays.discard(array["id"])
        self.start()

    def stop(self, arrays_of_drivers: Iterable[str]) -> None:
        self.paused = False
        self.outcome = self.outcome or "stopped"
        self.stopped_arrays.update(self.arrays, arrays_of_drivers)

    def left(self, entry: entries.Leave, array: str | None) -> None:
        """Take the outcome from a driver that has left. `array` is the job array that it was a task of."""
        # A task of a stopped array may come long after the sweep has been started again.
        is_late = array in self.stopped_arrays and entry.get("outcome") == "stopped"
        if entry.get("outcome") and not is_late:
            self.outcome, self.error = entry["outcome"], entry.get("error")

    def add_work(self) -> None:
        self.halted, self._has_news = set(), True
        if self.outcome in ("finished", "failed"):
            self.outcome, self.error = None, None

    def notified(self, claims: int, error: str | None) -> None:
        self._has_news, self._notified = False, (claims, error)

    def is_news(self, claims: int, error: str | None) -> bool:
        """Whether the user has yet to be told that it ended after so many attempts, with this error."""
        return self._has_news and self._notified != (claims, error)
