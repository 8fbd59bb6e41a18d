"""What a sweep has held, and how much of that its trials used."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from jupysweep.record.entries import Claim
from jupysweep.record.facts import Job
from jupysweep.record.state import DriverRecord, State
from jupysweep.record.trials import TrialRecord


def jobs(state: State, live: Mapping[str, DriverRecord]) -> list[Job]:
    """Every job, oldest first. Those of a driver that died ended when it was last heard from."""
    found = []
    for name, driver in state.drivers.items():
        for job in driver.jobs.values():
            over = job["state"] != "ended" and name not in live
            found.append(
                job | {"state": "ended", "reason": "its driver died", "ended": driver.last_time}
                if over
                else job
            )
    return found


def attempt_spans(
    state: State, live: Mapping[str, DriverRecord], now: float
) -> list[tuple[TrialRecord, Claim, float, float]]:
    """Each attempt's trial, claim, start and end, all by the clock of the driver that ran it."""
    spans = []
    for trial in state.trials:
        for attempt in trial.attempts:
            driver = state.drivers[attempt.claim["driver"]]
            end = attempt.end["time"] if attempt.end else now
            if attempt.claim["driver"] not in live and (driver.leave is None or driver.leave.get("died")):
                end = min(end, driver.last_time)
            spans.append((trial, attempt.claim, attempt.claim["time"], max(end, attempt.claim["time"])))
    return spans


@dataclass(frozen=True)
class Usage(Mapping[str, float]):
    """Hours that jobs held, against hours in which trials ran. On a user's own cluster the two are equal."""

    gpu_hours_allocated: float
    gpu_hours_used: float
    cpu_hours_allocated: float
    cpu_hours_used: float

    def __getitem__(self, name: str) -> float:
        return float(vars(self)[name])

    def __iter__(self) -> Any:
        return (each.name for each in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


def usage(state: State, live: Mapping[str, DriverRecord], now: float) -> Usage:
    allocated = [
        (job["gpus"], job["cpus"], max(0, job.get("ended", now) - job["started"]))
        for job in jobs(state, live)
        if "started" in job
    ]
    used = []
    for _, claim, start, end in attempt_spans(state, live, now):
        used.append((claim["gpus"], claim["cpus"], len(claim["hosts"]) * (end - start)))
        allocated += [] if state.drivers[claim["driver"]].jobs else used[-1:]
    return Usage(
        *(
            sum(each[kind] * each[2] for each in spans) / 3600
            for kind in (0, 1)
            for spans in (allocated, used)
        )
    )
