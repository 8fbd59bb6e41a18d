"""Carry out the instructions that need the policy or a trial's history. Unlike the machine, these read files."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, assert_never

from jupysweep.driver.machine import events as ev
from jupysweep.driver.machine import instructions as do
from jupysweep.driver.machine.sizes import TrialSizes
from jupysweep.errors import SweepError
from jupysweep.record.entries import Start
from jupysweep.record.state import resuming
from jupysweep.record.state.sweep import State
from jupysweep.record.state.trials import TrialRecord
from jupysweep.search.policy import Policy
from jupysweep.trial.node.steps import position_of
from jupysweep.trial.protocol import History

Work = Callable[[], ev.Event]


class Deletion(NamedTuple):
    """The checkpoints to delete, as `record.checkpoints.superseded` takes them."""

    trial: int
    attempt: int
    keep: list[str]
    ended: bool


class Consultant:
    """The owner of a driver's policy. The real loop and the tests' simulation share it.

    Args:
        load_policy: Makes the policy that the state now names.
        run_slowly: Does a slow sampler's work on its thread. It returns the event only if that is ready at once.
    """

    def __init__(
        self,
        state: State,
        load_policy: Callable[[], Policy],
        sizes: TrialSizes,
        run_slowly: Callable[[Work], ev.Event | None],
    ) -> None:
        self._state, self._load_policy, self._run_slowly = state, load_policy, run_slowly
        self.policy, self._sizes = load_policy(), sizes

    def look_ahead(self) -> None:
        """Call the user's code for what the machine may need at its next event."""
        self.policy.look_ahead()
        self._sizes.look_ahead()

    def answer(self, question: do.Question) -> ev.Event | None:
        """The event that answers a question; or None, if the sampler's thread will post it."""
        if isinstance(question, do.LoadPolicy):
            self.policy = self._load_policy()
            return ev.PolicyLoaded(self.policy)
        if isinstance(question, do.LoadHistories):
            return self._load_histories(question)
        work = self._work_for(question)
        return self._run_slowly(work) if self.policy.slow else work()

    def judge(self, judge: do.Judge) -> ev.Judged:
        trial, message = self._state.trials[judge.trial], judge.heard.message
        if message["op"] == "report":
            return ev.Judged(judge.heard, self.policy.judge(trial, message["row"], "checkpoint" in message))
        return ev.Judged(judge.heard, "pruned" if self.policy.should_prune(trial) else None)

    def orders(self, launch: do.Launch) -> list[do.Send]:
        """The order for each slot, with the trial's history filled in."""
        history = _history(self._state.trials[launch.trial])
        return [
            do.Send(slot, {"op": "run", "order": order | {"history": history}})
            for slot, order in launch.orders.items()
        ]

    def deletions(self, delete: do.DeleteCheckpoints | do.DeleteFreedCheckpoints) -> list[Deletion]:
        trials = self._state.trials
        if isinstance(delete, do.DeleteFreedCheckpoints):
            return [Deletion(n, len(trials[n].attempts), [], ended=True) for n in self.policy.freed()]
        keep = trials[delete.trial].kept_checkpoints + delete.still_read
        return [Deletion(delete.trial, delete.attempt, keep, delete.ended)]

    def _load_histories(self, load: do.LoadHistories) -> ev.HistoriesLoaded:
        trials = self._state.trials
        for number in load.tally:
            _ = trials[number].tally
        for number in load.find_checkpoint:
            trials[number].attempts[-1].last_checkpoint()
        began_anew = [n for n in load.check_steps if resuming.began_anew(self._state, trials[n])]
        return ev.HistoriesLoaded([*load.tally, *load.find_checkpoint, *load.check_steps], began_anew)

    def _work_for(self, question: do.ForSampler) -> Work:
        """Have the policy read the state now, and return the work that remains."""
        policy, trials = self.policy, self._state.trials
        match question:
            case do.Propose(count):
                return _proposing(policy.propose(count))
            case do.Complete(trial):
                return _proposing(policy.complete(trials[trial]))
            case do.Suggest(trial, _, name, distribution):
                return _suggesting(question, policy.suggest(trials[trial], name, distribution))
            case do.Tell(trial):
                return _telling(policy.tell(trials[trial]))
            case _:
                assert_never(question)


def _proposing(sample: Callable[[], list[Start]]) -> Work:
    def work() -> ev.Proposed:
        try:
            return ev.Proposed(sample())
        except Exception:
            raise SweepError(f"The sampler failed.\n{traceback.format_exc()}") from None

    return work


def _suggesting(asked: do.Suggest, sample: Callable[[], Any]) -> Work:
    def work() -> ev.Suggested:
        about = asked.trial, asked.attempt, asked.name, asked.distribution
        try:
            return ev.Suggested(*about, value=sample())
        except Exception as error:
            return ev.Suggested(*about, error=f"{type(error).__name__}: {error}")

    return work


def _telling(tell: Callable[[], None]) -> Work:
    def work() -> ev.Told:
        tell()
        return ev.Told()

    return work


def _history(trial: TrialRecord) -> History:
    claim = trial.attempts[-1].claim
    history = History(last=trial.restart_step, kept=claim.get("kept", 0), earlier=[])
    if not claim.get("checkpoint"):
        for report in trial.earlier_reports():
            row = report["row"]
            history["earlier"].append((row["step"], position_of(row) | report.get("at", {})))
    return history
