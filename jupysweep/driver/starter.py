"""Fill a driver's free slots: choose a trial, claim it and launch it."""

from __future__ import annotations

import dataclasses
import functools
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jupysweep.driver import decisions
from jupysweep.driver.decisions import Slot
from jupysweep.errors import SweepError
from jupysweep.record.state import State, TrialRecord
from jupysweep.spec.values import Json

if TYPE_CHECKING:
    from jupysweep.driver.loop import Driver

_UNBOUNDED = 1 << 20


@dataclass(frozen=True)
class AgentScope:
    """Which of a sweep's trials a driver takes. An `agent` leaves rather than wait for work."""

    agent: bool = False
    count: int | None = None
    tag: str | None = None
    shard: tuple[int, int] = (0, 1)

    def less(self, ran: int) -> AgentScope:
        return dataclasses.replace(self, count=self.count and self.count - ran)


class Starter:
    def __init__(self, driver: Driver, scope: AgentScope) -> None:
        self._driver, self._state, self._scope = driver, driver.store.state, scope
        self._began_at = time.monotonic()
        self.git: Json | None = None  # What each claim records of the code's repository.
        self.proposing = False
        self.launched = 0

    @property
    def timed_out(self) -> bool:
        return time.monotonic() - self._began_at >= (self._state.definition.timeout or math.inf)

    @property
    def heeds_results(self) -> bool:
        """Whether a good result can change what starts next. If not, its end and the next claim share a write."""
        search = self._driver.search
        return search.slow or bool(search.population) or self._state.definition.target is not None

    def startable(self) -> int:
        if self.timed_out:
            return 0
        own = self._scope.count - self.launched if self._scope.count else _UNBOUNDED
        return int(min(own, decisions.room(self._state), len(self._waiting()) + self._new()))

    def _new(self) -> float:
        """How many new trials this driver could create."""
        if self._scope.tag is not None:
            return 0
        return min(decisions.budget_left(self._state), self._driver.search.available())

    def fill(self) -> None:
        driver = self._driver
        while not self.proposing and driver.outcome is None:
            if driver.slots.free and len(self._state.present) > 1:
                driver.store.refresh()
            if not driver.search.is_current:
                if driver.sampler.pending:
                    return
                driver.renew_search()
            if driver.flights.over and self.heeds_results:
                driver.flights.write_ends()
                continue
            if not driver.slots.free or not self.startable():
                return
            trial = next(iter(self._waiting()), None)
            if not self._pick(trial):
                return
            if trial and trial.attempts:
                self._claim(trial, len(trial.attempts), _resumption(trial))
            else:
                self.proposing = True
                number = trial.number if trial else len(self._state.trials)
                then = functools.partial(self._proposed, trial, number)
                driver.sampler.run(driver.search.propose(trial), then)

    def _waiting(self) -> list[TrialRecord]:
        trials = (self._state.trials[number] for number in sorted(self._state.waiting))
        return [trial for trial in trials if self._scope.tag is None or self._scope.tag in trial.tags]

    def _pick(self, trial: TrialRecord | None) -> list[Slot] | None:
        needs_whole_job = bool(trial and decisions.outgrew_a_job(trial))
        return self._driver.slots.pick(self._state.definition.resources.nodes, needs_whole_job)

    def _proposed(self, trial: TrialRecord | None, number: int, get: Callable[[], Json]) -> None:
        self.proposing = False
        try:
            fields = get()
        except Exception:
            raise SweepError(f"The sampler failed.\n{traceback.format_exc()}") from None
        claimed = self._driver.outcome is None and self._claim(trial or number, 0, fields)
        self._driver.search.settle(number, claimed)

    def _claim(self, which: TrialRecord | int, attempt: int, fields: Json) -> bool:
        """Claim a waiting trial, or a new one by its number, and launch it. False if the chance has passed."""
        driver = self._driver
        trial = None if isinstance(which, int) else which
        gang = self._pick(trial)
        definition = self._state.definition

        def entries(state: State, ends: list[Json]) -> list[Json]:
            if any(end["state"] not in ("complete", "pruned") or end.get("halts") for end in ends):
                return []  # A trial that waits goes first, and a failure may mean that nothing does.
            if trial is None:
                # The sampler may have found, since it was asked, that it has tried everything.
                still_open = len(state.trials) == which and self._new() > 0
            else:
                still_open = trial.state == "waiting" and len(trial.attempts) == attempt
            allowed = driver.name in state.present and not state.present[driver.name].must_stop
            current = driver.search.is_current and state.definition is definition
            if not (gang and still_open and allowed and current and decisions.room(state)):
                return []
            where = {"hosts": [slot.host for slot in gang], "devices": [slot.devices for slot in gang]}
            size = {"gpus": definition.resources.gpus, "cpus": definition.resources.cores}
            size["ranks"] = definition.resources.world_size
            code = {"code": definition.objective.version, "epoch": state.epoch, "git": self.git}
            about = {"trial": trial.number if trial else which, "attempt": attempt, "driver": driver.name}
            return [{"op": "claim", **about, **fields, **where, **size, **code}]

        driver.log_search()
        if self.heeds_results:
            driver.store.flush()
            claims = driver.store.publish(lambda state: entries(state, []))
        else:
            claims = driver.flights.write_ends(entries)
        if not claims or not gang:
            driver.obey()
            return False
        self.launched += 1
        driver.flights.launch(self._state.trials[claims[0]["trial"]], gang)
        return True


def _resumption(trial: TrialRecord) -> Json:
    """What a new attempt carries over. Its claim fixes this, whatever an earlier attempt may yet say."""
    kept, checkpoint = trial.restart
    notes = {kind: found for kind in ("suggested", "system", "user") if (found := trial.notes(kind))}
    return {"kept": kept, "checkpoint": checkpoint, "notes": notes}
