"""What an edit has put at stake, and whether the user must be asked. These are functions of the state alone."""

from typing import NamedTuple

from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord

COSTLY_S = 300.0
WAITING = "keep or discard the results from before an edit"  # Why a driver leaves.


class Stakes(NamedTuple):
    trials: int
    seconds: float


def of_trials(state: State, trials: list[TrialRecord]) -> Stakes:
    """How many results these trials have, and how long they took. A failed trial has no result to lose."""
    sound = [trial for trial in trials if trial.attempts and trial.state != "failed"]
    seconds = 0.0
    for attempt in (each for trial in sound for each in trial.attempts):
        ended = attempt.end["time"] if attempt.end else state.drivers[attempt.claim["driver"]].last_time
        seconds += max(0.0, ended - attempt.claim["time"])
    return Stakes(len(sound), seconds)


def is_costly(stakes: Stakes, on_edit: str) -> bool:
    return bool(stakes.trials) and (on_edit == "ask" or (on_edit == "auto" and stakes.seconds > COSTLY_S))


def unanswered(state: State) -> Stakes | None:
    """The stakes of an edit for which the sweep must wait for the user's answer; else None."""
    if state.versions.undecided is None:
        return None
    stakes = of_trials(state, state.trials_of(state.versions.undecided))
    return stakes if is_costly(stakes, state.definition.on_edit) else None
