"""A sweep's state: the fold of its ledger's entries and its drivers' facts. No I/O.

Entries come in one order that every reader agrees on. Facts belong to an attempt, and may be read before or
after the entries around them; the fold gives the same state either way.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from jupysweep.errors import SweepError
from jupysweep.spec.definition import Definition, essence
from jupysweep.spec.values import Json

FINAL = ("complete", "pruned", "stopped", "failed")


def parse_lines(lines: list[bytes], where: object) -> list[Json]:
    try:
        return json.loads(b"[" + b",".join(lines) + b"]")  # type: ignore[no-any-return]
    except ValueError as error:
        raise SweepError(f"{where} is damaged ({error}). Restore it from a backup.") from None


@dataclass(slots=True)
class Attempt:
    claim: Json = field(default_factory=dict)
    end: Json | None = None
    notes: dict[str, Json] = field(default_factory=dict)  # By kind: "suggested", "system", "user", "run".
    verdict: str | None = None  # "pruned", or "stretch" when a PBT interval is over.
    unparsed: list[bytes] = field(default_factory=list)  # Reports, as lines of a log, that nobody has needed.
    _rows: list[Json] = field(default_factory=list)
    _checkpoints: list[tuple[int, str]] = field(default_factory=list)
    _beginnings: list[tuple[int, int]] = field(default_factory=list)
    positions: dict[int, Json] = field(default_factory=dict)  # A script's own counters, by row.

    @property
    def rows(self) -> list[Json]:
        self._parse()
        return self._rows

    @property
    def checkpoints(self) -> list[tuple[int, str]]:
        """How many rows each covers, and its path."""
        self._parse()
        return self._checkpoints

    def add(self, report: Json) -> None:
        self._parse()
        if "kept" in report:
            self._beginnings.append((len(self._rows), report["kept"]))
        if "at" in report:
            self.positions[len(self._rows)] = report["at"]
        self._rows.append(report["row"])
        if "checkpoint" in report:
            self._checkpoints.append((len(self._rows), report["checkpoint"]))

    def _parse(self) -> None:
        if self.unparsed:
            reports, self.unparsed = parse_lines(self.unparsed, "a log in the sweep's drivers/"), []
            for report in reports:
                self.add(report)

    def counted(self) -> int:
        """How many rows count. What a driver says after another has ended its attempt does not."""
        return len(self.rows) if self.end is None else self.end.get("reports", len(self.rows))

    def beginning(self) -> tuple[int, int]:
        """Its first row that stands, and how many rows of earlier attempts lead up to that."""
        counted = self.counted() if self.rows else 0
        found = (each for each in reversed(self._beginnings) if each[0] < counted)
        return next(found, (0, self.claim.get("kept", 0)))

    def last_checkpoint(self) -> tuple[int, str] | None:
        counted = self.counted()
        return next((each for each in reversed(self.checkpoints) if each[0] <= counted), None)


@dataclass(slots=True)
class TrialRecord:
    number: int
    given: Json  # The parameters that it was enqueued or claimed with.
    state: str = "waiting"
    tags: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    error: str | None = None
    failures: int = 0
    losses: int = 0
    must_stop: bool = False

    def notes(self, kind: str) -> Json:
        if not self.attempts:
            return {}
        last = self.attempts[-1]
        return {**last.claim.get("notes", {}).get(kind, {}), **last.notes.get(kind, {})}

    @property
    def params(self) -> Json:
        return self.given | {name: each["value"] for name, each in self.notes("suggested").items()}

    @property
    def constraints(self) -> Json:
        """Optuna's, by the names of their attributes. Each is a list, and is met if none of it is above 0."""
        found = {k: v for k, v in self.notes("system").items() if k.partition(":")[0] == "constraints"}
        return {
            key: value if isinstance(value, list) else [value]
            for key, value in found.items()
            if value is not None
        }

    @property
    def history(self) -> list[Json]:
        rows: list[Json] = []
        for attempt in self.attempts:
            first, kept = attempt.beginning()
            if attempt.counted() or attempt is self.attempts[-1]:
                rows = rows[:kept] + attempt.rows[first : attempt.counted()]
        return rows

    @property
    def positions(self) -> list[tuple[Json, Json]]:
        """The history before its last attempt, each row with the script's own counters."""
        found: list[tuple[Json, Json]] = []
        for attempt in (each for each in self.attempts[:-1] if each.counted()):
            first, kept = attempt.beginning()
            own = [(attempt.rows[n], attempt.positions.get(n, {})) for n in range(first, attempt.counted())]
            found = found[:kept] + own
        return found

    @property
    def metrics(self) -> Json:
        if self.state in FINAL and self.attempts and "metrics" in (end := self.attempts[-1].end or {}):
            return end["metrics"]  # type: ignore[no-any-return]
        return {name: value for row in self.history for name, value in row.items() if name != "step"}

    @property
    def restart(self) -> tuple[int, str | None]:
        """Where another attempt would go on from: the rows that it keeps, and their checkpoint."""
        if not self.attempts:
            return 0, None
        claim = self.attempts[-1].claim
        if own := self.attempts[-1].last_checkpoint():
            first, kept = self.attempts[-1].beginning()
            return kept + max(0, own[0] - first), own[1]
        return claim.get("kept", 0), claim.get("checkpoint")

    @property
    def lineage(self) -> Json:
        """Under PBT: the trial's `member` and `parent`, and the steps that it runs, `start` to `until`."""
        return self.attempts[0].claim.get("lineage", {}) if self.attempts else {}

    @property
    def owner(self) -> str | None:
        return self.attempts[-1].claim["driver"] if self.state == "running" else None

    def seen_state(self, live: Container[str]) -> str:
        """Its state for a user: with its driver dead it waits, though nobody has written that yet."""
        return "waiting" if self.state == "running" and self.owner not in live else self.state


@dataclass
class DriverRecord:
    join: Json
    leave: Json | None = None
    must_stop: bool = False
    jobs: dict[str, Json] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    versions: Json = field(default_factory=dict)
    last_time: float = 0.0  # When it was last heard from, by its own clock.


class State:
    definition: Definition

    def __init__(self) -> None:
        self.settings: Json = {}
        self.given: Json = {}  # What the constructor was last called with.
        self.trials: list[TrialRecord] = []
        self.counts: Counter[str] = Counter()
        self.waiting: set[int] = set()
        self.running: set[int] = set()
        self.drivers: dict[str, DriverRecord] = {}
        self.present: dict[str, DriverRecord] = {}  # Those that have joined and not left.
        self.place: Json | None = None  # Where it was last started; None for a user's own cluster.
        self.array: Json | None = None  # The last job array.
        self.study_attrs: Json = {}
        self.paused = False
        self.halted = False  # By a trial's `study.stop()`, until the next start.
        self.outcome: str | None = None  # Why it last came to rest: "finished", "failed" or "stopped".
        self.error: str | None = None
        self.epoch = 0  # Rises when the space, the sampler or the seed changes.
        self.draws = 0  # Trials that a sampler made.
        self.drawn: set[int] = set()  # Their numbers, which start afresh in each epoch. Shards leave gaps.
        self.best: TrialRecord | None = None  # By the first objective.
        self.failed_since_start: list[TrialRecord] = []
        self.working_code: set[str] = set()  # Versions that have given a report or a result.
        self.metric_names: dict[str, None] = {}
        self.last_steps: set[int] = set()  # At which complete trials ended.
        self.suggests = False  # Whether trials add parameters of their own.
        self.stack_requests: list[int] = []
        self.stacks: list[Json] = []
        self.changed: set[int] = set()  # Trials that changed; whoever mirrors them empties it.
        self.revision = 0
        self._attempts: dict[tuple[int, int], Attempt] = {}

    def apply(self, event: Json) -> None:
        getattr(self, "_on_" + event["op"])(event)
        self.revision += 1

    def apply_fact(self, driver: str, fact: Json) -> None:
        if fact["op"] in ("job", "problem", "versions", "alive"):
            record = self.drivers[driver]
            record.last_time = max(record.last_time, fact["time"])
            if fact["op"] == "job":
                record.jobs.setdefault(fact["id"], {}).update(fact)
            elif fact["op"] == "problem":
                record.problems[fact["key"]] = fact["text"]
            elif fact["op"] == "versions":
                record.versions = fact["versions"]
            self.revision += 1
        else:
            self.apply(fact)

    def is_settled(self, about: Json) -> bool:
        """Whether an attempt's end already says all that the fold needs of its reports."""
        return "metrics" in (self._attempt(about).end or ())

    def shelve(self, about: Json, reports: list[bytes]) -> None:
        """Keep a settled attempt's reports as lines, until somebody asks for them."""
        attempt = self._attempt(about)
        attempt.unparsed += reports
        self.working_code.add(attempt.claim["code"])
        self.changed.add(about["trial"])
        self.revision += 1

    def _on_define(self, entry: Json) -> None:
        self.given = entry["given"]
        self._on_update(entry)

    def _on_update(self, entry: Json) -> None:
        new = {
            key for key, value in entry["set"].items() if essence(value) != essence(self.settings.get(key))
        }
        self.settings = self.settings | entry["set"]
        self.definition = Definition.from_json(self.settings)
        if new & {"space", "sampler", "seed"}:
            self.epoch += 1
            self.drawn = set()
        if new & {"space", "sampler", "trials", "target"}:
            self._more_work()
        if new & {"objective", "objects"}:
            self.failed_since_start = []

    def _on_pause(self, entry: Json) -> None:
        self.paused = True

    def _on_resume(self, entry: Json) -> None:
        self.paused = False

    def _on_stop(self, entry: Json) -> None:
        self.paused = False
        self.outcome = self.outcome or "stopped"
        for driver in self.present.values():
            driver.must_stop = True

    def _on_stop_trial(self, entry: Json) -> None:
        trial = self.trials[entry["trial"]]
        trial.must_stop = True
        if trial.state == "waiting":
            self._move(trial, "stopped")

    def _on_enqueue(self, entry: Json) -> None:
        self._add(entry["params"]).tags = entry["tags"]
        self._more_work()

    def _on_retry(self, entry: Json) -> None:
        for number in entry["trials"]:
            trial = self.trials[number]
            trial.error, trial.failures, trial.losses = None, 0, 0
            self._move(trial, "waiting")
        self.failed_since_start = []
        self._more_work()

    def _on_ask_stack(self, entry: Json) -> None:
        self.stack_requests.append(entry["trial"])

    def _on_join(self, entry: Json) -> None:
        self.drivers[entry["driver"]] = self.present[entry["driver"]] = DriverRecord(entry)
        self.place = entry.get("place", self.place)
        if entry["starts"]:
            self._start()

    def _on_array(self, entry: Json) -> None:
        self.array, self.place = entry, entry["place"]
        self._start()

    def _start(self) -> None:
        self.outcome, self.error, self.failed_since_start, self.halted = None, None, [], False

    def _on_leave(self, entry: Json) -> None:
        self.present.pop(entry["driver"]).leave = entry
        if entry.get("outcome"):
            self.outcome, self.error = entry["outcome"], entry.get("error")

    def _on_claim(self, entry: Json) -> None:
        number = entry["trial"]
        trial = self._add({}) if number == len(self.trials) else self.trials[number]
        trial.given = entry.get("params", trial.given)
        attempt = self._attempt(entry)
        attempt.claim = entry
        driver = self.drivers[entry["driver"]]
        driver.last_time = max(driver.last_time, entry["time"])
        trial.attempts.append(attempt)
        self._move(trial, "running")
        if "draw" in entry:
            self.draws += 1
            self.drawn.add(entry["draw"])
        if attempt.rows:
            self.working_code.add(entry["code"])

    def _on_end(self, entry: Json) -> None:
        trial, attempt = self.trials[entry["trial"]], self._attempt(entry)
        attempt.end = entry
        self.halted = self.halted or entry.get("halts", False)
        trial.error = entry.get("error") if entry["state"] == "failed" else None
        trial.failures += entry["cause"] == "failed"
        trial.losses = (0 if entry.get("saved") else trial.losses) + (entry["cause"] == "lost")
        self._move(trial, "stopped" if trial.must_stop and entry["state"] == "waiting" else entry["state"])
        self.metric_names.update(dict.fromkeys(entry.get("metrics", ())))
        if trial.state == "complete" and "last_step" in entry:
            self.last_steps.add(entry["last_step"])
        if trial.state == "failed":
            self.failed_since_start.append(trial)
        elif trial.state in ("complete", "pruned"):
            self.working_code.add(attempt.claim["code"])
        better = self.has_result(trial) and (self.best is None or self.score(trial) < self.score(self.best))
        if better and self.may_be_best(trial):
            self.best = trial

    def _on_report(self, fact: Json) -> None:
        attempt = self._attempt(fact)
        row = fact["row"]
        if not attempt.rows and attempt.claim:
            self.working_code.add(attempt.claim["code"])
        attempt.add(fact)
        if not row.keys() <= self.metric_names.keys():
            self.metric_names.update(dict.fromkeys(row))
        self.changed.add(fact["trial"])

    def _on_verdict(self, fact: Json) -> None:
        self._attempt(fact).verdict = fact["verdict"]

    def _on_note(self, fact: Json) -> None:
        self._attempt(fact).notes.setdefault(fact["kind"], {})[fact["key"]] = fact["value"]
        self.suggests = self.suggests or fact["kind"] == "suggested"
        if self.best and self.best.number == fact["trial"] and not self.may_be_best(self.best):
            self.best = min(filter(self.may_be_best, self.trials), key=self.score, default=None)
        self.changed.add(fact["trial"])

    def _on_study_attr(self, fact: Json) -> None:
        self.study_attrs[fact["key"]] = fact["value"]

    def _on_stack(self, fact: Json) -> None:
        self.stacks.append(fact)

    def has_result(self, trial: TrialRecord) -> bool:
        return trial.state == "complete" and self.definition.metrics[0] in trial.metrics

    def may_be_best(self, trial: TrialRecord) -> bool:
        return self.has_result(trial) and all(x <= 0 for each in trial.constraints.values() for x in each)

    def score(self, trial: TrialRecord) -> Any:
        """A complete trial's first objective, signed so that lower is better."""
        return self.definition.signs[0] * trial.metrics[self.definition.metrics[0]]

    def _attempt(self, event: Json) -> Attempt:
        key = event["trial"], event["attempt"]
        return self._attempts.get(key) or self._attempts.setdefault(key, Attempt())

    def _add(self, params: Json) -> TrialRecord:
        trial = TrialRecord(len(self.trials), params)
        self.trials.append(trial)
        self.counts["waiting"] += 1
        self._move(trial, "waiting")
        return trial

    def _move(self, trial: TrialRecord, state: str) -> None:
        self.counts[trial.state] -= 1
        self.counts[state] += 1
        trial.state = state
        for name, numbers in (("waiting", self.waiting), ("running", self.running)):
            (numbers.add if state == name else numbers.discard)(trial.number)
        self.changed.add(trial.number)

    def _more_work(self) -> None:
        self.halted = False
        if self.outcome in ("finished", "failed"):
            self.outcome, self.error = None, None
