"""A driver's attempts in flight, and the writing of their checkpoints and their ends."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from jupysweep.driver import decisions
from jupysweep.driver.decisions import Slot
from jupysweep.driver.flight import Flight
from jupysweep.errors import SweepError
from jupysweep.record import checkpoints
from jupysweep.record.state import State, TrialRecord
from jupysweep.spec.values import Json

if TYPE_CHECKING:
    from jupysweep.driver.loop import Driver


class Flights:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._store, self._slots = driver, driver.store, driver.slots
        self.by_trial: dict[int, Flight] = {}
        self.by_slot: dict[str, Flight] = {}
        self.over: dict[int, Flight] = {}  # Those whose ends are not written yet.
        self._commits: list[tuple[Flight, Callable[[], None]]] = []

    def launch(self, trial: TrialRecord, gang: list[Slot]) -> None:
        self._slots.take(gang)
        flight = Flight(self._driver, trial, gang, self._slots.is_fresh(gang[0].job))
        self.by_trial[trial.number] = flight
        self.by_slot |= {slot.name: flight for slot in gang}
        flight.launch()

    def commit_checkpoint(self, flight: Flight, then: Callable[[], None]) -> None:
        """Call `then` once the report just noted is on disk."""
        self._commits.append((flight, then))

    def write_commits(self) -> None:
        if not self._commits:
            return
        self._store.flush(sync=True)
        self._store.refresh()  # If another driver has taken a trial over, its checkpoints are not ours.
        commits, self._commits = self._commits, []
        for flight, then in commits:
            if flight.trial.owner == self._driver.name:
                self._drop_checkpoints(flight, ended=False)
            then()

    def write_ends(self, then: Callable[[State, list[Json]], list[Json]] = lambda *_: []) -> list[Json]:
        """End the attempts that are over. `then` sees the ends, and gives entries to share their one write."""
        driver, flights = self._driver, list(self.over.values())
        outcomes = [self._outcome(flight) for flight in flights]

        def entries(state: State) -> list[Json]:
            ends = [
                {"op": "end", "trial": flight.trial.number, "attempt": flight.attempt}
                | decisions.ending(state, flight.trial, flight.told, outcome, flight.began_fresh)
                | ({"halts": True} if flight.halts else {})
                for flight, outcome in zip(flights, outcomes, strict=True)
                if flight.trial.owner == driver.name
            ]
            return ends + then(state, ends)

        if full := next((each for each in outcomes if each["state"] == "full"), None):
            driver.fail(SweepError(full["error"]), full=True)
        self._store.flush(sync=any(flight.trial.attempts[flight.attempt].rows for flight in flights))
        written = self._store.publish(entries)
        ended = {entry["trial"] for entry in written if entry["op"] == "end"}
        for flight in flights:
            self._forget(flight, flight.trial.number in ended)
        if driver.search.population and ended:
            self._tend_population(flights)
        return written[len(ended) :]

    def abandon(self) -> None:
        """End every attempt where it stands, without waiting for its runners."""
        for flight in self.by_trial.values():
            for slot in flight.slots:
                flight.landed(slot.name, {"state": "ended"})
        self.over |= self.by_trial
        self.write_ends()

    def _outcome(self, flight: Flight) -> Json:
        outcome = decisions.combine(list(flight.outcomes.values()))
        if decisions.ran_to_its_end(outcome):
            flight.admit_late_rows()
        if outcome["state"] in ("ended", "terminated") and self._slots.left_s(flight.job) <= 1:
            return outcome | {"cause": "walltime", "words": f"job {flight.job} reached its time limit"}
        return outcome

    def _forget(self, flight: Flight, ended_here: bool) -> None:
        trial = flight.trial
        del self.by_trial[trial.number], self.over[trial.number]
        for slot in flight.slots:
            del self.by_slot[slot.name]
        self._slots.give_back(flight.job)
        if ended_here:
            if flight.checkpoint_gap_s or trial.state == "complete":
                self._slots.learn(flight.checkpoint_gap_s or time.monotonic() - flight.began_at)
            self._drop_checkpoints(flight, ended=True)
            self._driver.sampler.run(self._driver.search.tell(trial))

    def _drop_checkpoints(self, flight: Flight, ended: bool) -> None:
        trial = flight.trial
        keep = [trial.restart[1], None if ended else flight.still_restoring]
        if old := checkpoints.superseded(self._store.folder, trial.number, flight.attempt, keep, ended):
            self._driver.chores.run(functools.partial(checkpoints.remove, old))

    def _tend_population(self, flights: list[Flight]) -> None:
        population = self._driver.search.population
        assert population is not None
        for trial in (flight.trial for flight in flights):
            if trial.state == "complete" and not trial.restart[1] and not trial.lineage["parent"]:
                words = (
                    f"PBT copies checkpoints, and trial {trial.number} wrote none. "
                    "Pass checkpoint= to js.report(), and go on from js.restore()."
                )
                self._driver.fail(SweepError(words))
        spare = [self._store.folder.checkpoints(trial.number) for trial in population.spare()]
        self._driver.chores.run(functools.partial(checkpoints.remove, spare))
