"""A trial and its attempts, as the fold has them."""

from __future__ import annotations

import json
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, cast

from jupysweep.errors import SweepError
from jupysweep.record.entries import Claim, End, Lineage, NoteKind, Start, TrialState
from jupysweep.record.facts import Row, Verdict
from jupysweep.record.scoring import Goal
from jupysweep.spec.values import Json

FINAL = ("complete", "pruned", "stopped", "failed")


def parse_lines(lines: list[bytes], where: object) -> list[Any]:
    try:
        return json.loads(b"[" + b",".join(lines) + b"]")  # type: ignore[no-any-return]
    except ValueError as error:
        raise SweepError(f"{where} is damaged ({error}). Restore it from a backup.") from None


def without_rungs(attrs: Json) -> Json:
    """Optuna's attributes of a trial, less what its reports put there."""
    return {key: value for key, value in attrs.items() if "rung" not in key}


@dataclass(slots=True)
class Attempt:
    """Its facts may be read before its claim, which is empty until then. `began` and `ended` count entries."""

    claim: Claim = field(default_factory=lambda: cast(Claim, {}))
    end: End | None = None
    began: int = 0
    ended: int = 0
    notes: dict[NoteKind, Json] = field(default_factory=dict)
    verdict: Verdict | None = None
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

    def add(self, report: Row) -> None:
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


@dataclass(slots=True, eq=False)
class TrialRecord:
    number: int
    given: Json  # The parameters that it was enqueued or claimed with.
    code: str = ""  # The version that it belongs to.
    is_earlier: bool = False  # That version is not the current one, nor joined to it.
    fresh_from: int = 0  # The first attempt that counts.
    state: TrialState = "waiting"
    tags: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    error: str | None = None
    failures: int = 0
    losses: int = 0
    must_stop: bool = False
    goal: Goal = field(default_factory=Goal)
    repeat: Json = field(default_factory=dict)  # Its own seed, say.
    repeats: list[TrialRecord] = field(
        default_factory=list, repr=False
    )  # Its candidate's, if that has repeats.
    inherited: Start | None = None  # What it was enqueued to go on from.

    @property
    def first(self) -> TrialRecord:
        """Of its candidate's trials."""
        return self.repeats[0] if self.repeats else self

    @property
    def is_held(self) -> bool:
        """Whether it is a repeat that must wait for the first one's result."""
        first = self.first
        return first is not self and first.attempts[0].claim.get("holds", False) and first.state != "complete"

    def notes(self, kind: NoteKind) -> Json:
        if not self.attempts:
            return {}
        last = self.attempts[-1]
        return {**last.claim.get("notes", {}).get(kind, {}), **last.notes.get(kind, {})}

    @property
    def params(self) -> Json:
        return self.point | self.repeat

    @property
    def point(self) -> Json:
        """Its candidate's parameters."""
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
        for attempt in self.attempts[self.fresh_from :]:
            first, kept = attempt.beginning()
            if attempt.counted() or attempt is self.attempts[-1]:
                rows = rows[:kept] + attempt.rows[first : attempt.counted()]
        return rows

    @property
    def positions(self) -> list[tuple[Json, Json]]:
        """The history before its last attempt, each row with the script's own counters."""
        found: list[tuple[Json, Json]] = []
        for attempt in (each for each in self.attempts[self.fresh_from : -1] if each.counted()):
            first, kept = attempt.beginning()
            own = [(attempt.rows[n], attempt.positions.get(n, {})) for n in range(first, attempt.counted())]
            found = found[:kept] + own
        return found

    @property
    def metrics(self) -> Json:
        if self.state in FINAL and self.end and "metrics" in self.end:
            return self.end["metrics"]
        rows = self.history
        if self.scores_best and (best := self.goal.best_row(rows)) is not None:
            return self.goal.metrics(rows, best)
        return {name: value for row in rows for name, value in row.items() if name != "step"}

    @property
    def scores_best(self) -> bool:
        """A script can choose that for itself, through W&B's `define_metric`."""
        return self.goal.is_best or (
            bool(self.attempts) and "score" in self.attempts[-1].notes.get("run", ())
        )

    def best(self, count: int | None = None) -> tuple[int, str | None] | None:
        """If it is scored so, the step of the best of its first `count` rows, and that step's checkpoint."""
        if count is None and self.state in FINAL and self.end and "metrics" in self.end:
            return (self.end["best_step"], self.end.get("best")) if "best_step" in self.end else None
        rows = self.history[:count] if self.scores_best else []
        if (best := self.goal.best_row(rows)) is None:
            return None
        saved: dict[int, str] = {}
        for attempt in self.attempts[self.fresh_from :]:
            first, kept = attempt.beginning()
            if attempt.counted():
                own = ((n - 1, path) for n, path in attempt.checkpoints if first < n <= attempt.counted())
                saved = {n: path for n, path in saved.items() if n < kept} | {
                    kept + n - first: p for n, p in own
                }
        return rows[best]["step"], next((saved[n] for n in self.goal.span(rows, best) if n in saved), None)

    @property
    def restart(self) -> tuple[int, str | None]:
        """Where another attempt would go on from: the rows that it keeps, and their checkpoint."""
        if not self.attempts:
            return 0, None
        if self.starts_afresh:
            return 0, self.attempts[0].claim.get("checkpoint")
        claim = self.attempts[-1].claim
        if own := self.attempts[-1].last_checkpoint():
            first, kept = self.attempts[-1].beginning()
            return kept + max(0, own[0] - first), own[1]
        return claim.get("kept", 0), claim.get("checkpoint")

    @property
    def starts_afresh(self) -> bool:
        """Whether its next attempt takes nothing over from those that it has had."""
        return 0 < len(self.attempts) == self.fresh_from

    @property
    def end(self) -> End | None:
        """Of its last attempt."""
        return self.attempts[-1].end if self.attempts else None

    @property
    def cause(self) -> str | None:
        return self.end["cause"] if self.end else None

    @property
    def is_drawn(self) -> bool:
        """Whether a sampler made it; else it was enqueued."""
        return bool(self.attempts) and "draw" in self.attempts[0].claim

    @property
    def lineage(self) -> Lineage | None:
        return self.attempts[0].claim.get("lineage") if self.attempts else None

    @property
    def kept_checkpoints(self) -> list[str]:
        """Those that outlast its attempts, the latest first."""
        kept, latest = self.restart
        best = self.best(None if self.state in FINAL else kept)  # Later rows may yet be dropped.
        resumed = self.best(kept) if self.state in ("failed", "stopped") else None
        return [path for path in dict.fromkeys((latest, best and best[1], resumed and resumed[1])) if path]

    @property
    def restart_step(self) -> int:
        """The step that its last attempt counts on from."""
        kept = self.attempts[-1].claim.get("kept", 0)
        start = self.lineage["start"] if self.lineage else self.attempts[0].claim.get("step", 0)
        return int(self.history[kept - 1]["step"]) if kept else start

    @property
    def owner(self) -> str | None:
        return self.attempts[-1].claim["driver"] if self.state == "running" else None

    def seen_state(self, live: Container[str]) -> str:
        """Its state for a user: with its driver dead it waits, and one of earlier code waits for nothing."""
        if self.state == "waiting" or (self.state == "running" and self.owner not in live):
            return "stopped" if self.is_earlier else "waiting"
        return self.state
