"""Have the loop load what the machine needs of trials' histories, where that is only in the logs."""

from collections.abc import Container, Iterable

from jupysweep.driver.machine.events import HistoriesLoaded
from jupysweep.driver.machine.instructions import LoadHistories, Outbox
from jupysweep.record.state.trials import TrialRecord


class Histories:
    """What has been loaded for the decision in hand. A trial's first attempt normally needs nothing.

    Each `load_` method returns whether it has asked the loop, whose answer must then come first.
    """

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._loaded: set[int] = set()  # Not asked for twice, even if a damaged log has left something out.
        self._began_anew: set[int] = set()

    def load_for_ends(self, trials: Iterable[TrialRecord], complete: Container[int] = ()) -> bool:
        """Load what `decisions.ending` reads of running trials. Those in `complete` have run to their end."""
        asked = LoadHistories()
        for trial in trials:
            if trial.number in self._loaded:
                continue
            if not trial.is_tally_in_memory:
                asked.tally.append(trial.number)
            if trial.number in complete and trial.attempts[-1].continues_history:
                asked.check_steps.append(trial.number)
        return self._ask(asked)

    def load_for_claims(self, trials: Iterable[TrialRecord]) -> bool:
        """Load the last checkpoints of trials that wait for another attempt."""
        asked = LoadHistories()
        for trial in trials:
            if trial.number in self._loaded or not trial.attempts:
                continue
            is_needed = not trial.starts_afresh or trial.cause == "walltime"  # See `outgrew_a_job`.
            if is_needed and not trial.attempts[-1].is_checkpoint_in_memory:
                asked.find_checkpoint.append(trial.number)
        return self._ask(asked)

    def _ask(self, asked: LoadHistories) -> bool:
        if not (asked.tally or asked.check_steps or asked.find_checkpoint):
            return False
        self._out.add(asked)
        return True

    def loaded(self, event: HistoriesLoaded) -> None:
        self._loaded.update(event.trials)
        self._began_anew.update(event.began_anew)

    def began_anew(self, trial: TrialRecord) -> bool:
        return trial.number in self._began_anew

    def forget(self) -> None:
        """Drop the answers, since the state may have moved on."""
        self._loaded.clear()
        self._began_anew.clear()
