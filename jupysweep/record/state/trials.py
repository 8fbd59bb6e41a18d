"""A trial and its attempts, as the fold has them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from jupysweep.record.entries import Cause, Claim, End, Lineage, NoteKind, Start, TrialState
from jupysweep.record.facts import Row, Verdict
from jupysweep.record.reports import Reports
from jupysweep.record.state.scoring import Best, Fold, Goal, Tally
from jupysweep.spec.resources import Resources
from jupysweep.spec.values import Json

FINAL = ("complete", "pruned", "stopped", "failed")

_Fold = TypeVar("_Fold", bound=Fold)


def without_rungs(attrs: Json) -> Json:
    """Optuna's attributes of a trial, less what its reports put there."""
    return {key: value for key, value in attrs.items() if "rung" not in key}


@dataclass(slots=True)
class Attempt:
    """A run of a trial.

    Its facts may be read before its claim, which is empty until then. `began` and `ended` count entries.
    """

    claim: Claim = field(default_factory=lambda: cast(Claim, {}))
    end: End | None = None
    began: int = 0
    ended: int = 0
    notes: dict[NoteKind, Json] = field(default_factory=dict)
    verdict: Verdict | None = None
    reports: Reports = field(default_factory=Reports)
    _beginnings: tuple[tuple[int, int], ...] = ()
    _searched: int = 0  # How many reports have been searched for a checkpoint.
    _saved: tuple[int, str] | None = None

    def add(self, report: Row) -> None:
        count = len(self.reports)
        if "kept" in report:
            self._beginnings += ((count, report["kept"]),)
        self.reports.add(report)
        if self._searched == count:
            self._search(report)

    def _search(self, report: Row) -> None:
        self._searched += 1
        if "checkpoint" in report:
            self._saved = self._searched, report["checkpoint"]

    def counted(self) -> int:
        """How many rows count. What a driver says after another has ended its attempt does not."""
        count = len(self.reports)
        return count if self.end is None else min(count, self.end.get("reports", count))

    def beginning(self) -> tuple[int, int]:
        """The attempt's first row that stands, and how many rows of earlier attempts lead up to that."""
        found = (each for each in reversed(self._beginnings) if each[0] < self.counted())
        return next(found, (0, self.claim.get("kept", 0)))

    @property
    def continues_history(self) -> bool:
        """Whether the attempt resumed from a checkpoint that rows of earlier attempts lead up to."""
        return bool(self.claim.get("checkpoint") and self.beginning()[1])

    def last_checkpoint(self) -> tuple[int, str] | None:
        """The attempt's last checkpoint: how many rows it covers, and its path."""
        counted = self.counted()
        if self._saved and self._saved[0] > counted:
            self._searched, self._saved = 0, None
        if self._searched < counted:
            for report in self.reports.read(self._searched, counted):
                self._search(report)
        return self._saved

    @property
    def is_checkpoint_in_memory(self) -> bool:
        """Whether `last_checkpoint` can do without the log. It always can until the attempt has ended."""
        counted = self.counted()
        searched = 0 if self._saved and self._saved[0] > counted else self._searched
        return searched >= counted or self.reports.holds_from(searched)

    def last_step(self) -> int | None:
        if self.end and "last_step" in self.end:
            return self.end["last_step"]
        counted = self.counted()
        return next((each["row"]["step"] for each in self.reports.read(max(0, counted - 1), counted)), None)


Span = tuple[Attempt, int, int]  # Its reports from one index up to another.


def read_spans(spans: list[Span], skip: int = 0) -> Iterator[Row]:
    for attempt, start, stop in _after(spans, skip):
        yield from attempt.reports.read(start, stop)


def _after(spans: list[Span], skip: int) -> list[Span]:
    """The spans without their first `skip` reports."""
    rest = []
    for attempt, start, stop in spans:
        if start + skip < stop:
            rest.append((attempt, start + skip, stop))
        skip = max(0, skip - (stop - start))
    return rest


def _spans(attempts: list[Attempt], last: Attempt) -> list[Span]:
    spans: list[Span] = []
    for attempt in attempts:
        if attempt.counted() or attempt is last:
            first, kept = attempt.beginning()
            before, spans = spans, []
            for earlier, start, stop in before:
                if kept > 0:
                    spans.append((earlier, start, min(stop, start + kept)))
                kept -= stop - start
            spans.append((attempt, first, attempt.counted()))
    return spans


@dataclass(slots=True, eq=False)
class TrialRecord:
    number: int
    given: Json  # The parameters that it was enqueued or claimed with.
    code: str = ""  # The version that it belongs to.
    is_earlier: bool = False  # That version is not the current one, nor joined to it.
    is_left_out: bool = (
        False  # It is of earlier code, its candidate is discarded, or its group has been taken out.
    )
    discarded: str | None = None  # The user's reason.
    group: str = ""  # Its group's key.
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
    # Its candidate's, if that has repeats.
    repeats: list[TrialRecord] = field(default_factory=list, repr=False)
    inherited: Start | None = None  # What it was enqueued to go on from.
    drawn: Claim | None = None  # Its start, with its `epoch`, if that was settled before it had a slot.
    ooms: int = 0  # How often it has run out of memory, and been given more.
    folds: dict[object, Any] = field(default_factory=dict, repr=False)  # For whoever keeps one here.

    @property
    def first(self) -> TrialRecord:
        """The first of the trials of this trial's candidate."""
        return self.repeats[0] if self.repeats else self

    @property
    def is_held(self) -> bool:
        """Whether the trial is a repeat that must wait for the first one's result."""
        first = self.first
        return first is not self and first.attempts[0].claim.get("holds", False) and first.state != "complete"

    def take_end(self, end: End, position: int) -> None:
        """Take in the end of an attempt, which is the entry at this position in the ledger."""
        attempt = self.attempts[end["attempt"]]
        attempt.end, attempt.ended = end, position
        if "metrics" in end:
            attempt.reports.let_go(keep=0)
            self.folds.clear()
        if end.get("afresh"):
            self.fresh_from = len(self.attempts)
        self.error = end.get("error") if end["state"] == "failed" else None
        if end.get("saved"):
            self.losses = 0
        if end["cause"] == "failed":
            self.failures += 1
        elif end["cause"] == "lost":
            self.losses += 1
        elif end["cause"] == "memory" and end["state"] == "waiting":
            self.ooms += 1

    @property
    def first_claim(self) -> Claim | None:
        """What the trial began with; or will, if its parameters are settled."""
        return self.attempts[0].claim if self.attempts else self.drawn

    @property
    def is_out_of_memory(self) -> bool:
        return self.state == "failed" and bool(self.end and self.end.get("out_of_memory"))

    @property
    def resources(self) -> Resources | None:
        """What its last attempt had."""
        if not self.attempts:
            return None
        claim = self.attempts[-1].claim
        if "resources" in claim:
            return Resources(**claim["resources"])
        nodes = len(claim["hosts"])
        return Resources(claim["gpus"], claim["cpus"], None, claim["ranks"] // nodes, nodes)

    def notes(self, kind: NoteKind) -> Json:
        if not self.attempts:
            return dict(self.drawn.get("notes", {}).get(kind, {})) if self.drawn else {}
        last = self.attempts[-1]
        return {**last.claim.get("notes", {}).get(kind, {}), **last.notes.get(kind, {})}

    @property
    def params(self) -> Json:
        return self.point | self.repeat

    @property
    def point(self) -> Json:
        """The parameters of the trial's candidate."""
        return self.given | {name: each["value"] for name, each in self.notes("suggested").items()}

    @property
    def constraints(self) -> Json:
        """Optuna's constraints, by their attributes' names. Each is a list, and is met if none of it is above 0."""
        found = {k: v for k, v in self.notes("system").items() if k.partition(":")[0] == "constraints"}
        return {
            key: value if isinstance(value, list) else [value]
            for key, value in found.items()
            if value is not None
        }

    def spans(self) -> list[Span]:
        """Where the trial's history lies."""
        return _spans(self.attempts[self.fresh_from :], self.attempts[-1]) if self.attempts else []

    @property
    def length(self) -> int:
        return sum(stop - start for _, start, stop in self.spans())

    def rows(self, skip: int = 0) -> Iterator[Json]:
        return (report["row"] for report in read_spans(self.spans(), skip))

    def earlier_reports(self) -> Iterator[Row]:
        """The history before the trial's last attempt."""
        return read_spans(_spans(self.attempts[self.fresh_from : -1], self.attempts[-1]))

    def caught_up(self, fold: _Fold | None, make: Callable[[], _Fold]) -> _Fold:
        """The fold, with what is new in the history; or a new one, if that has taken another course."""
        spans = self.spans()
        start, length = self._course(spans)
        if fold is None or fold.start != start or fold.read > length:
            fold = make()
            fold.start = start
        if fold.read < length:
            for report in read_spans(spans, fold.read):
                fold.add(report)
                fold.read += 1
        return fold

    def _course(self, spans: list[Span]) -> tuple[object, int]:
        """What the last attempt's reports follow on from, as a fold's `start`; and the history's length."""
        start = len(self.attempts), [each[1:] for each in spans[:-1]], spans and spans[-1][1]
        return start, sum(stop - first for _, first, stop in spans)

    @property
    def is_tally_in_memory(self) -> bool:
        """Whether `tally` can do without the logs."""
        spans, tally = self.spans(), self.folds.get((self.goal.name, self.goal.sign))
        start, length = self._course(spans)
        read = tally.read if tally and tally.start == start and tally.read <= length else 0
        return all(attempt.reports.holds_from(first) for attempt, first, _ in _after(spans, read))

    @property
    def tally(self) -> Tally:
        key = self.goal.name, self.goal.sign
        tally: Tally = self.caught_up(self.folds.get(key), lambda: Tally(*key, self.goal.window))
        self.folds[key] = tally
        return tally

    @property
    def is_settled(self) -> bool:
        """Whether the trial's end says all that its reports come to."""
        return self.state in FINAL and "metrics" in (self.end or ())

    @property
    def metrics(self) -> Json:
        if self.is_settled and (end := self.end):
            return end["metrics"]
        return self.tally.metrics(self.scores_best) if self.attempts else {}

    @property
    def scores_best(self) -> bool:
        """Whether the trial is scored by its best step. A script can choose that, through W&B's `define_metric`."""
        return self.goal.is_best or (
            bool(self.attempts) and "score" in self.attempts[-1].notes.get("run", ())
        )

    def best(self) -> Best | None:
        """The trial's best step and that step's checkpoint, if it is scored by that."""
        if self.is_settled and (end := self.end):
            return (end["best_step"], end.get("best")) if "best_step" in end else None
        return self.tally.best if self.scores_best else None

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
        """Whether the trial's next attempt takes nothing over from those that it has had."""
        return 0 < len(self.attempts) == self.fresh_from

    @property
    def end(self) -> End | None:
        """The end of the trial's last attempt."""
        return self.attempts[-1].end if self.attempts else None

    @property
    def cause(self) -> Cause | None:
        return self.end["cause"] if self.end else None

    @property
    def is_drawn(self) -> bool:
        """Whether a sampler made the trial; else it was enqueued."""
        return "draw" in (self.first_claim or ())

    @property
    def lineage(self) -> Lineage | None:
        return claim.get("lineage") if (claim := self.first_claim) else None

    @property
    def kept_checkpoints(self) -> list[str]:
        """The checkpoints that outlast the trial's attempts, the latest first."""
        latest, best = self.restart[1], self.best() if self.state in FINAL else None
        may_go_on = self.scores_best and self.state != "complete"  # Its later rows would then be dropped.
        resumed = self.tally.best_when_saved if may_go_on else None
        return [path for path in dict.fromkeys((latest, best and best[1], resumed and resumed[1])) if path]

    @property
    def restart_step(self) -> int:
        """The step that the trial's last attempt counts on from."""
        kept = self.attempts[-1].claim.get("kept", 0)
        start = self.lineage["start"] if self.lineage else self.attempts[0].claim.get("step", 0)
        return int(next(self.rows(kept - 1))["step"]) if kept else start

    @property
    def owner(self) -> str | None:
        return self.attempts[-1].claim["driver"] if self.state == "running" else None

    def seen_state(self, live: Container[str]) -> str:
        """The state that a user sees. A dead driver's trial waits, and one of earlier code waits for nothing."""
        if self.discarded is not None and self.owner not in live:
            return "discarded"
        if self.state == "waiting" or (self.state == "running" and self.owner not in live):
            return "stopped" if self.is_left_out else "waiting"
        return self.state
