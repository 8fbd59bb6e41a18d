"""The fold of a sweep's drivers: which are present, and their jobs and problems."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from jupysweep.record import entries, facts
from jupysweep.spec.values import Json


@dataclass
class DriverRecord:
    join: entries.Join
    leave: entries.Leave | None = None
    must_stop: bool = False
    jobs: dict[str, facts.Job] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    versions: dict[str | None, Json] = field(default_factory=dict)  # By host.
    last_time: float = 0.0  # When it was last heard from, by its own clock.
    _ended_s: dict[str, float] = field(default_factory=lambda: {"gpus": 0.0, "cpus": 0.0})

    @property
    def array(self) -> str | None:
        """The id of the job array that it is a task of."""
        array, is_task, _ = (self.join.get("slurm_job") or "").partition("_")
        return array if is_task else None

    def add_end(self, claim: entries.Claim, end: entries.End) -> None:
        """Count an ended attempt's time. Only an end that this driver wrote has a usage, and its clock's time."""
        if "usage" in end:
            self.last_time = max(self.last_time, end["time"])
            seconds = end["usage"]["seconds"]
        else:
            seconds = self.last_time - claim["time"]
        for kind in ("gpus", "cpus"):
            self._ended_s[kind] += claim[kind] * len(claim["hosts"]) * seconds

    def allocated_s(self, kind: str, running: Iterable[Json]) -> float:
        """The seconds of "gpus" or "cpus" that it has held. Its jobs are in its log, which may not have been read."""
        jobs: Iterable[Json] = self.jobs.values()  # type: ignore[assignment]
        held = sum(
            job[kind] * (job.get("ended", self.last_time) - job["started"])
            for job in jobs
            if "started" in job
        )
        used = sum(claim[kind] * len(claim["hosts"]) * (self.last_time - claim["time"]) for claim in running)
        return float(max(held, self._ended_s[kind] + used))


class Drivers(dict[str, DriverRecord]):
    """Every driver that has joined, by name.

    Attributes:
        present: The drivers that have not left.
    """

    def __init__(self) -> None:
        super().__init__()
        self.present: dict[str, DriverRecord] = {}

    def join(self, entry: entries.Join) -> DriverRecord:
        self[entry["driver"]] = self.present[entry["driver"]] = driver = DriverRecord(entry)
        return driver

    def leave(self, entry: entries.Leave) -> DriverRecord:
        driver = self.present.pop(entry["driver"])
        driver.leave = entry
        return driver

    def heard(self, name: str, time: float) -> DriverRecord:
        """Note that a driver was alive at this time by its own clock."""
        driver = self[name]
        driver.last_time = max(driver.last_time, time)
        return driver
